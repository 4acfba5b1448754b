"""Playing one script on one connection. Whatever the server does on it is legal."""

import asyncio
import contextlib
import errno
import socket
import struct
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import cast

from tbus.common.address import Address
from tbus.conformance.engine.target import Target
from tbus.conformance.transport.dialing import dial
from tbus.conformance.transport.trace import Endpoints, EventKind, Trace

from .script import Ending, Script, Step

_MOST_KEPT = 1 << 16  # of the bytes received
_SLOWEST_READING = 500_000  # bytes a second that a server is given time for
_NO_LINGER = struct.pack("ii", 1, 0)


class Connection(asyncio.Protocol):
    ends: Endpoints

    def __init__(self, name: str = "client", trace: Trace | None = None) -> None:
        self._name = name
        self.trace = trace or Trace()
        self.kept = bytearray()  # the start of what it has received
        self.received = 0  # bytes
        self._sent = 0
        self.is_over = False
        self.has_eof = False  # the server has closed it in good order, not with a reset
        self._changed = asyncio.Event()

    @property
    def reaction_seconds(self) -> float | None:
        """From the last thing that we did, until the server first answered or closed."""
        reactions = (EventKind.RECEIVED, EventKind.SERVER_CLOSED)
        pairs = pairwise(self.trace.events)
        return next((then.time - last.time for last, then in pairs if then.what in reactions), None)

    async def open(self, target: Target, seconds: float) -> None:
        """Raises OSError, of which TimeoutError is a kind."""
        while True:
            try:
                async with asyncio.timeout(seconds):
                    return await dial(self, target.address, target.tls)
            except OSError as error:
                if error.errno != errno.EADDRNOTAVAIL or not target.answers_connect:
                    raise
            await asyncio.sleep(1)  # this machine has no free port, until old connections expire

    async def play(
        self, script: Script, *, pause: float, last_pause: float, wait: float, is_probe: bool
    ) -> None:
        """After each write it pauses, unless an answer comes. At the end it waits for the close."""
        try:
            # Some servers drop what they have not handled when they see the end.
            lingers = script.ending is Ending.HALF_CLOSE
            await self.send(script.steps, pause, last_pause if lingers else 0)
            await self.end(script.ending, pause, wait, is_probe=is_probe)
        except BaseException:
            self.close()
            raise

    async def send(self, steps: Iterable[Step], pause: float, last_pause: float) -> None:
        writes = list(_writes(steps))
        for number, data in enumerate(writes, 1):
            if self._transport.is_closing():
                break
            self.trace.add(self.ends, EventKind.SENT, data)
            self._transport.write(data)
            self._sent += len(data)
            if seconds := pause if number < len(writes) else last_pause:
                await self._until_answered(seconds)

    async def end(self, how: Ending, pause: float, wait: float, *, is_probe: bool = False) -> None:
        if how is Ending.HALF_CLOSE:
            self._half_close()
            wait += self._sent / _SLOWEST_READING
            await self.until(lambda: is_probe and self.received, wait)
        else:
            self.close(how)
            await asyncio.sleep(pause)

    async def until(self, condition: Callable[[], object], seconds: float) -> None:
        """It also returns when the connection is over."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not (self.is_over or condition()):
                    self._changed.clear()
                    await self._changed.wait()

    async def _until_answered(self, seconds: float) -> None:
        before = self.received
        await self.until(lambda: self.received > before, seconds)

    def _half_close(self) -> None:
        if not self._transport.is_closing():
            self.trace.add(self.ends, EventKind.HALF_CLOSED)
            with contextlib.suppress(OSError):  # a reset has just arrived
                self._transport.write_eof()

    def close(self, ending: Ending = Ending.CLOSE) -> None:
        if not self._transport.is_closing():
            if ending is Ending.RESET:
                own = self._transport.get_extra_info("socket")
                own.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _NO_LINGER)
            self.trace.add(
                self.ends, EventKind.RESET if ending is Ending.RESET else EventKind.CLOSED
            )
        self.is_over = True
        self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        # A peer that has hung up already has no name.
        names = (
            transport.get_extra_info(each) or ("0.0.0.0", 0) for each in ("sockname", "peername")
        )
        ours, theirs = (Address(*name[:2]) for name in names)
        self.ends = Endpoints(self._name, ours, theirs)
        self.trace.add(self.ends, EventKind.OPENED)

    def data_received(self, data: bytes) -> None:
        if self.received < _MOST_KEPT:
            self.trace.add(self.ends, EventKind.RECEIVED, data)
            self.kept += data
        self.received += len(data)
        self._changed.set()

    def eof_received(self) -> None:
        self.has_eof = True
        self.connection_lost(None)

    def connection_lost(self, exc: Exception | None) -> None:
        if not self.is_over:
            self.trace.add(self.ends, EventKind.SERVER_CLOSED)
        self.is_over = True
        self._changed.set()


def _writes(steps: Iterable[Step]) -> Iterator[bytes]:
    pending = b""
    for step in steps:
        size = step.piece_size or max(1, len(step.data))
        for at in range(0, len(step.data), size):
            if pending and (at or not step.is_pipelined):
                yield pending
                pending = b""
            pending += step.data[at : at + size]
    if pending:
        yield pending
