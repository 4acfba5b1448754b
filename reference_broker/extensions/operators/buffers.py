"""What a statistic is taken over: last values, a window, or a period. All are bounded (OP-17)."""

from abc import ABC, abstractmethod
from collections import Counter, OrderedDict, deque
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from decimal import Context, Decimal
from functools import reduce
from typing import NamedTuple

from tbus.spec.extensions.operators import MEAN_DIGITS, syntax

# Wide enough that no sum is rounded, so taking a reading out again leaves no trace of it.
_EXACT = Context(prec=2 * (syntax.LARGEST_EXPONENT + syntax.LONGEST_NUMBER + MEAN_DIGITS))
_MEAN = Context(prec=MEAN_DIGITS)
_ZERO = Decimal(0)
_ENTRY_SIZE = 512  # beside its topic


class Tally(NamedTuple):
    size: int = 0
    total: Decimal = _ZERO
    lowest: Decimal | None = None
    highest: Decimal | None = None

    @classmethod
    def of(cls, value: Decimal) -> "Tally":
        return cls(1, value, value, value)

    def merged(self, other: "Tally") -> "Tally":
        if self.lowest is None or self.highest is None:
            return other
        if other.lowest is None or other.highest is None:
            return self
        total = _EXACT.add(self.total, other.total)
        extremes = min(self.lowest, other.lowest), max(self.highest, other.highest)
        return Tally(self.size + other.size, total, *extremes)

    def statistic(self, name: str) -> Decimal | None:
        """Of nothing, there is only a count."""
        if name == "COUNT":
            return Decimal(self.size)
        if not self.size:
            return None
        if name == "AVG":
            return _MEAN.divide(self.total, self.size)
        return {"SUM": self.total, "MIN": self.lowest, "MAX": self.highest}[name]


def pooled(tallies: Iterable[Tally]) -> Tally:
    return reduce(Tally.merged, tallies, Tally())


@dataclass(slots=True)
class Room:
    """The limits that all buffers share."""

    most_topics: int
    most_readings: int
    most_bytes: int
    used: int = 0


class Reading(NamedTuple):
    time: float
    topic: str
    value: Decimal


class Buffer(ABC):
    def __init__(self, room: Room) -> None:
        self._room = room
        self._used = 0
        self.revision = 0  # changes whenever `topics` does

    @property
    @abstractmethod
    def topics(self) -> Collection[str]: ...

    @abstractmethod
    def add(self, reading: Reading) -> str | None:
        """Says which limit cost a reading, if one did."""

    def release(self) -> None:
        self._room.used -= self._used
        self._used = 0

    def _objection_to(self, topic: str) -> str | None:
        room = self._room
        if topic not in self.topics and len(self.topics) >= room.most_topics:
            return f"the limit of {room.most_topics} topics is reached"
        # A buffer may take half of what the others leave, so that a newcomer finds room.
        if room.used + self._used + 2 * _size(topic) > room.most_bytes:
            return f"buffers are near their limit of {room.most_bytes} bytes"
        return None

    def _charge(self, topic: str, entries: int) -> None:
        size = entries * _size(topic)
        self._used += size
        self._room.used += size


class Sliding(Buffer):
    """Readings that count for `seconds`, that moment included."""

    def __init__(self, room: Room, statistic: str, seconds: float) -> None:
        super().__init__(room)
        self._statistic = statistic
        self._seconds = seconds
        self._total = _ZERO
        self._pick = {"MIN": min, "MAX": max}.get(statistic)

    @abstractmethod
    def expire(self, now: float) -> None: ...

    @abstractmethod
    def result(self) -> Decimal | None: ...


class LastValues(Sliding):
    def __init__(self, room: Room, statistic: str, seconds: float) -> None:
        super().__init__(room, statistic, seconds)
        self._last: OrderedDict[str, Reading] = OrderedDict()  # oldest first
        self._extreme: Decimal | None = None  # None: to be searched for

    @property
    def topics(self) -> Collection[str]:
        return self._last

    def add(self, reading: Reading) -> str | None:
        if reading.topic in self._last:
            self._take_out(reading.topic)
        elif objection := self._objection_to(reading.topic):
            return objection
        else:
            self._charge(reading.topic, +1)
            self.revision += 1
        self._last[reading.topic] = reading
        self._total = _EXACT.add(self._total, reading.value)
        if self._pick and self._extreme is not None:
            self._extreme = self._pick(self._extreme, reading.value)
        return None

    def remove(self, topic: str) -> None:
        self._take_out(topic)
        self._charge(topic, -1)
        self.revision += 1

    def expire(self, now: float) -> None:
        while self._last and (oldest := next(iter(self._last.values()))).time < now - self._seconds:
            self.remove(oldest.topic)

    def result(self) -> Decimal | None:
        if self._pick and self._extreme is None and self._last:
            self._extreme = self._pick(each.value for each in self._last.values())
        tally = Tally(len(self._last), self._total, self._extreme, self._extreme)
        return tally.statistic(self._statistic)

    def _take_out(self, topic: str) -> None:
        value = self._last.pop(topic).value
        self._total = _EXACT.subtract(self._total, value)
        if value == self._extreme:
            self._extreme = None


class Window(Sliding):
    def __init__(self, room: Room, statistic: str, seconds: float) -> None:
        super().__init__(room, statistic, seconds)
        self._readings: deque[Reading] = deque()
        self._contenders: deque[Reading] = deque()  # those that no later one beats
        self._counts: Counter[str] = Counter()

    @property
    def topics(self) -> Collection[str]:
        return self._counts

    def add(self, reading: Reading) -> str | None:
        room, topic, loss = self._room, reading.topic, None
        if topic not in self._counts and len(self._counts) >= room.most_topics:
            return self._objection_to(topic)
        if len(self._readings) >= room.most_readings:
            loss = f"the limit of {room.most_readings} readings is reached"
            self._drop_oldest()
        while objection := self._objection_to(topic):
            loss = objection
            if not self._readings:
                return loss
            self._drop_oldest()
        self._readings.append(reading)
        self._charge(topic, +1)
        self._total = _EXACT.add(self._total, reading.value)
        self.revision += topic not in self._counts
        self._counts[topic] += 1
        if pick := self._pick:
            contenders, value = self._contenders, reading.value
            while contenders and pick(contenders[-1].value, value) == value:
                contenders.pop()
            contenders.append(reading)
        return loss

    def expire(self, now: float) -> None:
        while self._readings and self._readings[0].time < now - self._seconds:
            self._drop_oldest()

    def result(self) -> Decimal | None:
        extreme = self._contenders[0].value if self._contenders else None
        return Tally(len(self._readings), self._total, extreme, extreme).statistic(self._statistic)

    def _drop_oldest(self) -> None:
        oldest = self._readings.popleft()
        self._charge(oldest.topic, -1)
        self._total = _EXACT.subtract(self._total, oldest.value)
        if self._contenders and self._contenders[0] is oldest:
            self._contenders.popleft()
        self._counts[oldest.topic] -= 1
        if not self._counts[oldest.topic]:
            del self._counts[oldest.topic]
            self.revision += 1


class Period(Buffer):
    def __init__(self, room: Room) -> None:
        super().__init__(room)
        self._tallies: dict[str, Tally] = {}

    @property
    def topics(self) -> Collection[str]:
        return self._tallies

    def add(self, reading: Reading) -> str | None:
        topic = reading.topic
        if topic not in self._tallies:
            if objection := self._objection_to(topic):
                return objection
            self._charge(topic, +1)
        self._tallies[topic] = self._tallies.get(topic, Tally()).merged(Tally.of(reading.value))
        return None

    def close(self) -> dict[str, Tally]:
        tallies, self._tallies = self._tallies, {}
        self.release()
        return tallies


def _size(topic: str) -> int:
    return _ENTRY_SIZE + (len(topic) if topic.isascii() else 4 * len(topic))
