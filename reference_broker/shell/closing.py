"""Connections that the core has closed, and whose peers have yet to take what was sent to them."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from ..core.broker import Broker

# Time is counted in samples, so a freeze of the broker counts as one.
_SAMPLE_SECONDS = 0.25
# TCP shows a slow reader's progress in steps of 64 KiB and more, which can be far apart.
_STALLED_SECONDS = 60
_URGENT_STALLED_SECONDS = 8  # when stopping; service managers kill after 10 s or more
_CLOSE_SECONDS = 5  # for the peer to close, once it has everything
_URGENT_CLOSE_SECONDS = 1
_DISCONNECT_BYTES = 128  # a DISCONNECT alone, to a peer that has vanished, is not worth a wait


class ClosedLink(Protocol):
    peer: str
    read: int  # bytes received so far

    def unsent(self) -> int: ...
    def undelivered(self) -> int: ...
    def abort(self) -> None: ...


@dataclass(slots=True)
class _Wait:
    buffered: int  # in this process, as last seen
    undelivered: int  # that, and what the peer has not acknowledged
    read: int
    stalled: float = 0  # seconds without progress
    silent: float = 0  # seconds with neither progress nor input
    was_behind: bool = False


class Closing:
    """Aborts a connection only if its peer reads nothing for a long time, or memory is short."""

    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        broker: Broker,
        is_short_of_descriptors: Callable[[], bool],
    ) -> None:
        self._loop = loop
        self._broker = broker
        self._is_short_of_descriptors = is_short_of_descriptors
        self._most_buffered = broker.context.settings.max_total
        self._waits: dict[ClosedLink, _Wait] = {}
        self._buffered = 0
        self._timer: asyncio.TimerHandle | None = None

    def add(self, link: ClosedLink) -> None:
        if link in self._waits:
            return
        self._waits[link] = _Wait(link.unsent(), link.undelivered(), link.read)
        self._buffered += link.unsent()
        # The last backlogs of a broker that stops were within its limits, and no more can come.
        is_bounded = self._broker.is_stopping
        while self._buffered > self._most_buffered and len(self._waits) > 1 and not is_bounded:
            self.give_up(max(self._waits, key=lambda each: self._waits[each].buffered))
        if self._timer is None:
            self._timer = self._loop.call_later(_SAMPLE_SECONDS, self._sample)

    def discard(self, link: ClosedLink) -> None:
        if wait := self._waits.pop(link, None):
            self._buffered -= wait.buffered

    def give_up(self, link: ClosedLink) -> None:
        if (wait := self._waits.get(link)) and wait.was_behind and (size := link.undelivered()):
            self._broker.context.log.warn("closed with a backlog", peer=link.peer, size=size)
        self.discard(link)
        link.abort()

    def _sample(self) -> None:
        for link, wait in list(self._waits.items()):
            self._update(link, wait)
            if self._has_run_out(wait):
                self.give_up(link)
        self._timer = None
        if self._waits:
            self._timer = self._loop.call_later(_SAMPLE_SECONDS, self._sample)

    def _update(self, link: ClosedLink, wait: _Wait) -> None:
        undelivered = link.undelivered()
        wait.stalled = 0 if undelivered < wait.undelivered else wait.stalled + _SAMPLE_SECONDS
        wait.silent = (
            0 if link.read > wait.read else min(wait.silent + _SAMPLE_SECONDS, wait.stalled)
        )
        wait.was_behind |= undelivered > _DISCONNECT_BYTES
        self._buffered += link.unsent() - wait.buffered
        wait.buffered, wait.undelivered, wait.read = link.unsent(), undelivered, link.read

    def _has_run_out(self, wait: _Wait) -> bool:
        is_urgent = self._broker.is_stopping or self._is_short_of_descriptors()
        if wait.stalled >= _STALLED_SECONDS:
            return True
        if wait.undelivered and wait.was_behind:
            return is_urgent and wait.silent >= _URGENT_STALLED_SECONDS
        seconds = _URGENT_CLOSE_SECONDS if is_urgent else _CLOSE_SECONDS
        # A slow reader still has its own buffer to read, and a closed socket resets its pings.
        return wait.silent >= 2 * seconds if wait.was_behind else wait.stalled >= seconds
