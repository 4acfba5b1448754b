"""How fast counters rise now. They are read once a second, which costs a message nothing."""

from collections import deque
from collections.abc import Callable, Hashable, Iterable
from typing import Generic, TypeVar

from .timers import Timers

WINDOW_SECONDS = 5
_Subject = TypeVar("_Subject", bound=Hashable)
Reading = tuple[int, ...]


class Rates(Generic[_Subject]):
    """The mean rise a second of each subject's counters, over the last few seconds."""

    def __init__(
        self,
        timers: Timers,
        subjects: Callable[[], Iterable[_Subject]],
        read: Callable[[_Subject], Reading],
    ) -> None:
        self._timers, self._subjects, self._read = timers, subjects, read
        self._samples: deque[tuple[float, dict[_Subject, Reading]]] = deque(maxlen=WINDOW_SECONDS)
        timers.start(0, self._sample, None)

    def of(self, subject: _Subject, since: float, now: float) -> tuple[float, ...]:
        """A subject that is newer than the window is measured from `since`, when it began."""
        reading = self._read(subject)
        then, earlier = self._samples[0] if self._samples else (since, {})
        before = earlier.get(subject)
        if before == reading:
            return (0.0,) * len(reading)
        if before is None:
            then, before = since, (0,) * len(reading)
        seconds = max(now - then, 1.0)
        return tuple((count - old) / seconds for count, old in zip(reading, before, strict=True))

    def _sample(self, _: None) -> None:
        readings = {each: self._read(each) for each in self._subjects()}
        self._samples.append((self._timers.now, readings))
        self._timers.start(1, self._sample, None)
