"""The server under test, and how to tell that it still serves.

Nothing is known of what it ought to do. So it is held only to what it has been seen to do, on a
new connection, when all our others are closed. The best sign of life is an answer to a probe. The
next best is that it closes a connection that we have ended, for which it has to accept and read.
The last is that it listens.
"""

import asyncio
import contextlib
import os
import socket
import time
from dataclasses import dataclass, field
from enum import StrEnum

from tbus.common.errors import CannotDo
from tbus.common.text import quote
from tbus.conformance.engine.target import Target
from tbus.conformance.transport.dialing import HandshakeFailed

from .connection import Connection
from .plan import MOST_PACKETS
from .script import Script

PROBE_PAUSE = 0.025  # between the packets of a probe, unless they are answered
FIRST_WAIT = 0.5  # for a sign of life that has not been seen before
REPEATS = 3  # how often a sign must be seen before it is relied on
_BRIEF_WAIT = 0.25
_SETTLING = 0.02  # a process closes its connections a moment before it is gone


class Sign(StrEnum):
    ANSWERS = "answers"
    CLOSES = "closes"
    LISTENS = "listens"


@dataclass(kw_only=True)
class Server(Target):
    probes: list[Script] = field(default_factory=list)
    closes: bool = False  # a connection that the client has ended
    may_refuse: bool = False  # it stops listening while it serves a connection
    was_refused: bool = False  # our latest try to connect

    @property
    def sign(self) -> Sign:
        return Sign.ANSWERS if self.probes else Sign.CLOSES if self.closes else Sign.LISTENS

    @property
    def patience(self) -> float:
        """A slow server may first have to work through a whole script."""
        return self.timeout + 2 * MOST_PACKETS * self.round_trip

    @property
    def has_exited(self) -> bool:
        return bool(self.launcher and any(each.ending for each in self.launcher.servers))

    async def connect(
        self, seconds: float, unopened: Connection | None = None
    ) -> Connection | None:
        deadline = time.monotonic() + seconds
        while True:
            try:
                await (connection := unopened or Connection()).open(self, seconds)
            except OSError as error:
                # For a name with several addresses, asyncio merges the errors into a bare one.
                is_merged = type(error) is OSError and error.errno is None
                self.was_refused = is_merged or isinstance(error, ConnectionRefusedError)
            else:
                self.was_refused = False
                return connection
            if self._is_down() or time.monotonic() > deadline:
                return None
            await asyncio.sleep(0.01)

    def _is_down(self) -> bool:
        """Without our own process to look at, waiting would hide a crash and a quick restart."""
        return self.has_exited if self.launcher else self.was_refused and not self.may_refuse

    async def examine(self, wait: float) -> None:
        """Raises CannotDo if nothing is there."""
        with contextlib.closing(await self._first_connection(wait)):
            self.answers_connect = True
            await asyncio.sleep(0.05)
            if second := await self.connect(0.05):
                second.close()
            self.may_refuse = self.was_refused
        await asyncio.sleep(_SETTLING)
        closed = 0
        while closed < REPEATS and await self._shows_life(None, FIRST_WAIT * (1 + (not closed))):
            closed += 1
        self.closes = closed == REPEATS

    async def _first_connection(self, wait: float) -> Connection:
        deadline = time.monotonic() + wait
        while True:
            try:
                await (connection := Connection()).open(self, self.timeout)
                return connection
            except HandshakeFailed as error:
                why = f"no TLS connection to {self.address}: {error}"
            except TimeoutError:
                why = f"{self.address} did not accept a connection within {self.timeout:g} s"
            except (socket.gaierror, ValueError):
                why = f"the host name {quote(self.address.host)} cannot be resolved"
            except OSError as error:
                detail = f" ({os.strerror(error.errno)})" if error.errno else ""
                why = f"nothing is listening on {self.address}{detail}"
            if time.monotonic() >= deadline:
                raise CannotDo(why)
            await asyncio.sleep(0.1)

    async def is_alive(self, short_wait: float | None = None) -> bool:
        """With a `short_wait`, it may take a slow server for a dead one."""
        if short_wait or self.sign is Sign.LISTENS:
            await asyncio.sleep(_SETTLING)
        brief = max(_BRIEF_WAIT, short_wait or 0) + 4 * self.round_trip
        patience = brief if short_wait else self.patience
        if self.sign is Sign.LISTENS:
            if connection := await self.connect(patience):
                connection.close()
            return not self.was_refused  # a full queue of connections proves nothing
        probes: list[Script | None] = [*self.probes] or [None]
        deadline, pause = time.monotonic() + patience, 0.01
        # One probe may have lost its answer to what a script has changed, so each gets a try.
        for probe in probes[: 1 if short_wait else None]:
            if await self._shows_life(probe, brief):
                self.probes.sort(key=lambda each: each is not probe)
                return True
            if self._is_down():
                return False
        # A server that is full closes at once, so the probe is repeated.
        while (left := deadline - time.monotonic()) > 0 and not self._is_down():
            await asyncio.sleep(min(pause := 2 * pause, left))
            if await self._shows_life(probes[0], max(left, brief), lingers=True):
                return True
        return False

    async def answers(self, probe: Script) -> bool:
        """Whether a probe of an earlier campaign works on this server."""
        return await self._shows_life(probe, self.patience, lingers=True)

    async def _shows_life(
        self, probe: Script | None, seconds: float, *, lingers: bool = False
    ) -> bool:
        """Whether it answers the probe. Without one, whether it closes when we do.

        Some servers answer only before our half-close, and some only after it. With `lingers`,
        each gets half the time.
        """
        half = seconds / 2 if lingers and probe else 0
        if not (connection := await self.connect(seconds)):
            return False
        with contextlib.closing(connection):
            await connection.play(
                probe or Script(),
                pause=PROBE_PAUSE,
                last_pause=half or PROBE_PAUSE + 2 * self.round_trip,
                wait=seconds - half,
                is_probe=probe is not None,
            )
            if connection.received and self.closes:  # so that the next one finds room
                await connection.until(lambda: False, PROBE_PAUSE)
        return connection.has_eof if probe is None else connection.received > 0
