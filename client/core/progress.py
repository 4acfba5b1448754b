"""Whether bytes move on a link, where the socket's buffers hide that (CLI-2)."""

import math
from collections.abc import Callable
from typing import NamedTuple

_SAMPLE_SECONDS = 1.0


class SocketCounters(NamedTuple):
    """The state of a socket, in bytes."""

    acknowledged: int = 0  # by the peer, so far
    backlog: int = 0  # written, or being written, and not yet acknowledged
    unread: int = 0


class ProgressMonitor:
    """Samples the socket's counters once a second, but only while an answer is awaited."""

    def __init__(self, measure: Callable[[], SocketCounters] = SocketCounters) -> None:
        self.measure = measure
        self.sample_at = math.inf
        self._last = SocketCounters()

    @property
    def has_backlog(self) -> bool:
        return bool(self._last.backlog)

    def expect(self, now: float) -> None:
        self.sample_at = min(self.sample_at, now + _SAMPLE_SECONDS)

    def stop(self) -> None:
        if self.sample_at != math.inf:
            self.sample_at, self._last = math.inf, SocketCounters()

    def has_moved(self, now: float) -> bool:
        """What is acknowledged at once proves nothing: the kernel of a frozen peer does that."""
        before, self._last = self._last, self.measure()
        self.sample_at = now + _SAMPLE_SECONDS
        has_sent = before.backlog and self._last.acknowledged > before.acknowledged
        return bool(has_sent or self._last.unread)
