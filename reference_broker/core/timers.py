"""Timers on a clock that the caller advances."""

import heapq
import math
from collections.abc import Callable
from typing import Any, TypeVar

_T = TypeVar("_T")
_TICKS_A_SECOND = 64  # a power of two, so that ticks and seconds convert exactly
_SPARE_SLOTS = 256


class Timer:
    """A pending call; `Timers.cancel` takes it back."""

    __slots__ = ("callback", "slot", "subject")

    def __init__(self, slot: "dict[Timer, None]", callback: Callable[[Any], None], subject: object):
        self.slot = slot
        self.callback = callback
        self.subject = subject


class Timers:
    """A sparse timer wheel: calls come never early, and at most one tick late."""

    def __init__(self) -> None:
        self.now = 0.0
        self._slots: dict[int, dict[Timer, None]] = {}
        self._ticks: list[int] = []  # a heap of the keys of _slots
        self._pending = 0

    def start(self, delay: float, callback: Callable[[_T], None], subject: _T) -> Timer:
        """Call `callback(subject)` in `delay` seconds."""
        tick = math.ceil((self.now + delay) * _TICKS_A_SECOND)
        slot = self._slots.get(tick)
        if slot is None:
            if len(self._slots) > 2 * self._pending + _SPARE_SLOTS:
                self._drop_empty_slots()
            slot = self._slots[tick] = {}
            heapq.heappush(self._ticks, tick)
        timer = Timer(slot, callback, subject)
        slot[timer] = None
        self._pending += 1
        return timer

    def cancel(self, timer: Timer | None) -> None:
        if timer is not None and timer in timer.slot:
            del timer.slot[timer]
            timer.subject = None  # the subject usually points back here
            self._pending -= 1

    def next_due(self) -> float | None:
        return self._ticks[0] / _TICKS_A_SECOND if self._ticks else None

    def run_due(self) -> None:
        while self._ticks and self._ticks[0] <= self.now * _TICKS_A_SECOND:
            slot = self._slots.pop(heapq.heappop(self._ticks))
            for timer in list(slot):
                if timer in slot:  # an earlier call may have canceled it
                    subject = timer.subject
                    self.cancel(timer)
                    timer.callback(subject)

    def _drop_empty_slots(self) -> None:
        self._slots = {tick: slot for tick, slot in self._slots.items() if slot}
        self._ticks = sorted(self._slots)
