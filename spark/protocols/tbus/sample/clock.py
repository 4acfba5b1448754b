"""Simulated time, in seconds since the capture began."""

import heapq
import itertools
from collections.abc import Callable, Iterator
from typing import TypeVarTuple

# A generator that yields how many seconds it wants to sleep.
Script = Iterator[float]

_Arguments = TypeVarTuple("_Arguments")


class Clock:
    """Scripts stop at `end`. What they set in motion runs on, so nothing is left in flight."""

    def __init__(self, end: float) -> None:
        self.now = 0.0
        self._end = end
        self._due: list[tuple[float, int, Callable[..., object], tuple[object, ...]]] = []
        self._order = itertools.count()

    def at(
        self, time: float, action: Callable[[*_Arguments], object], *arguments: *_Arguments
    ) -> None:
        heapq.heappush(self._due, (time, next(self._order), action, arguments))

    def after(
        self, seconds: float, action: Callable[[*_Arguments], object], *arguments: *_Arguments
    ) -> None:
        self.at(self.now + seconds, action, *arguments)

    def start(self, script: Script) -> None:
        seconds = next(script, None)
        if seconds is not None and self.now + seconds < self._end:
            self.after(seconds, self.start, script)

    def run(self) -> None:
        while self._due:
            self.now, _, action, arguments = heapq.heappop(self._due)
            action(*arguments)
