"""Connections that the core has closed, and whose peers have yet to take what was sent to them."""

import asyncio
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .link import Link
    from .server import Server

# Time is counted in samples, so a freeze of the broker counts as one.
_SAMPLE_SECONDS = 0.25
# TCP shows a slow reader's progress in steps of 64 KiB and more, which can be far apart.
_STALLED_SECONDS = 60
_HURRIED_SECONDS = 8  # without input either; service managers kill after 10 s or more
_CLOSE_SECONDS = 5  # for the peer to close, once it has everything
_HURRIED_CLOSE_SECONDS = 1
_FAREWELL_BYTES = 128  # a DISCONNECT alone, to a peer that has vanished, is not worth a wait


@dataclass(slots=True)
class _Wait:
    buffered: int  # in this process, as last seen
    owed: int  # that, and what the peer has not acknowledged
    read: int
    stalled: float = 0  # seconds without progress
    silent: float = 0  # seconds with neither progress nor input
    was_behind: bool = False


class Closing:
    """Gives up on a peer only when it takes nothing for long, or memory is short."""

    def __init__(self, server: "Server") -> None:
        self._server = server
        self._most_buffered = server.broker.context.settings.max_total
        self._waits: dict[Link, _Wait] = {}
        self._buffered = 0
        self._timer: asyncio.TimerHandle | None = None

    def add(self, link: "Link") -> None:
        if link in self._waits:
            return
        self._waits[link] = _Wait(link.unsent(), link.owed(), link.read)
        self._buffered += link.unsent()
        # The last backlogs of a broker that stops were within its limits, and no more can come.
        is_bounded = self._server.broker.is_stopping
        while self._buffered > self._most_buffered and len(self._waits) > 1 and not is_bounded:
            self.give_up(max(self._waits, key=lambda each: self._waits[each].buffered))
        if self._timer is None:
            self._timer = self._server.loop.call_later(_SAMPLE_SECONDS, self._sample)

    def discard(self, link: "Link") -> None:
        if wait := self._waits.pop(link, None):
            self._buffered -= wait.buffered

    def give_up(self, link: "Link") -> None:
        if (wait := self._waits.get(link)) and wait.was_behind and (size := link.owed()):
            self._server.broker.context.log.warn("closed with a backlog", peer=link.peer, size=size)
        self.discard(link)
        link.abort()

    def _sample(self) -> None:
        for link, wait in list(self._waits.items()):
            self._update(link, wait)
            if self._has_run_out(wait):
                self.give_up(link)
        self._timer = None
        if self._waits:
            self._timer = self._server.loop.call_later(_SAMPLE_SECONDS, self._sample)

    def _update(self, link: "Link", wait: _Wait) -> None:
        owed = link.owed()
        wait.stalled = 0 if owed < wait.owed else wait.stalled + _SAMPLE_SECONDS
        wait.silent = (
            0 if link.read > wait.read else min(wait.silent + _SAMPLE_SECONDS, wait.stalled)
        )
        wait.was_behind |= owed > _FAREWELL_BYTES
        self._buffered += link.unsent() - wait.buffered
        wait.buffered, wait.owed, wait.read = link.unsent(), owed, link.read

    def _has_run_out(self, wait: _Wait) -> bool:
        is_hurried = self._server.broker.is_stopping or self._server.is_short_of_descriptors
        if wait.stalled >= _STALLED_SECONDS:
            return True
        if wait.owed and wait.was_behind:
            return is_hurried and wait.silent >= _HURRIED_SECONDS
        seconds = _HURRIED_CLOSE_SECONDS if is_hurried else _CLOSE_SECONDS
        # A slow reader still has its own buffer to read, and a closed socket resets its pings.
        return wait.silent >= 2 * seconds if wait.was_behind else wait.stalled >= seconds
