"""Wakes the core for its timers, and notices when the process has been frozen.

If the alarm rings late, the process did not run for a while: it was stopped, suspended or swapped
out. That time does not count against any peer, and the sockets are read before any timer runs.
"""

import asyncio
import math
from collections.abc import Callable

from ..core.broker import Broker

_SLACK = 0.001  # an event loop may round a delay down
_LONGEST_SLEEP = 0.25  # a freeze that ends before the alarm is due cannot be seen
_SHORTEST_FREEZE = 0.1
_READING_SECONDS = 0.05


class Alarm:
    def __init__(
        self, loop: asyncio.AbstractEventLoop, broker: Broker, now: Callable[[], float]
    ) -> None:
        self._loop = loop
        self._broker = broker
        self._now = now
        self._handle: asyncio.TimerHandle | None = None
        self._time = math.inf

    def schedule(self) -> None:
        """Call this after each call to the broker."""
        due = self._broker.next_wake()
        if due is not None and due < self._time:
            self.cancel()
            now = self._now()
            self._time = min(due, now + _LONGEST_SLEEP)
            self._set(max(self._time - now, 0), has_read=False)

    def cancel(self) -> None:
        if self._handle is not None:
            self._handle.cancel()

    def _set(self, delay: float, has_read: bool) -> None:
        self._handle = self._loop.call_later(
            delay + _SLACK, self._ring, self._now() + delay, has_read
        )

    def _ring(self, expected: float, has_read: bool) -> None:
        now = self._now()
        if now - expected > _SHORTEST_FREEZE:
            self._broker.note_freeze(now - expected, now)
            if not has_read:
                self._time = -math.inf
                self._set(_READING_SECONDS, has_read=True)
                return
        self._time = math.inf
        try:
            self._broker.wake(now)
        finally:
            self.schedule()
