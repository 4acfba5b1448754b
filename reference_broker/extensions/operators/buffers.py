"""What a statistic is taken over: last values, a window, or a period.

A buffer that lacks a reading, be it unreadable or past a limit, gives `Missing` in place of its
result for as long as that reading would have counted (OP-19).
"""

import heapq
import math
from abc import ABC, abstractmethod
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from decimal import Context, Decimal
from functools import reduce
from typing import NamedTuple

from tbus.spec.protocols.tbus.extensions.operators import MEAN_DIGITS, syntax

from .packed import Entry, PackedQueue
from .payloads import Missing

# Wide enough that no sum is rounded, so taking a reading out again leaves no trace of it.
_EXACT = Context(prec=2 * (syntax.LARGEST_EXPONENT + syntax.LONGEST_NUMBER + MEAN_DIGITS))
_MEAN = Context(prec=MEAN_DIGITS)
_ZERO = Decimal(0)
_ENTRY_SIZE = 512  # beside its topic
_TICKS_A_SECOND = 64  # a window keeps the readings of one tick as one entry
_EXTREMES = ("MIN", "MAX")


class Summary(NamedTuple):
    size: int = 0
    total: Decimal = _ZERO
    lowest: Decimal | None = None
    highest: Decimal | None = None

    @classmethod
    def of(cls, value: Decimal) -> "Summary":
        return cls(1, value, value, value)

    def merged(self, other: "Summary") -> "Summary":
        if self.lowest is None or self.highest is None:
            return other
        if other.lowest is None or other.highest is None:
            return self
        total = _EXACT.add(self.total, other.total)
        extremes = min(self.lowest, other.lowest), max(self.highest, other.highest)
        return Summary(self.size + other.size, total, *extremes)

    def statistic(self, name: str) -> Decimal | Missing:
        """Of nothing, there is only a count."""
        if name == "COUNT":
            return Decimal(self.size)
        if self.lowest is None or self.highest is None:
            return Missing("there are no readings to take the statistic of")
        if name == "AVG":
            return _MEAN.divide(self.total, self.size)
        return {"SUM": self.total, "MIN": self.lowest, "MAX": self.highest}[name]


def pooled(summaries: Iterable[Summary]) -> Summary:
    return reduce(Summary.merged, summaries, Summary())


@dataclass(slots=True)
class BufferLimits:
    """The limits that all buffers share."""

    most_topics: int | None
    most_readings: int | None
    most_bytes: int
    used: int = 0
    # Hook: free some bytes for this buffer, and say whether there were any to free.
    make_room: "Callable[[Buffer], bool]" = lambda _: False


class Reading(NamedTuple):
    time: float
    topic: str  # empty if it stands for missing readings of any topic
    value: Decimal | Missing


class Buffer(ABC):
    def __init__(self, room: BufferLimits) -> None:
        self._room = room
        self.used = 0

    @abstractmethod
    def add(self, reading: Reading) -> Missing | None:
        """Says which limit cost the reading, if one did."""

    def release(self) -> None:
        self._charge(-self.used)

    def _admit(self, size: int, topics: int = 0, readings: int = 0) -> Missing | None:
        """Take `size` more bytes, to hold that many topics and readings, or say why not."""
        room = self._room
        if room.most_topics and topics > room.most_topics:
            return Missing(f"the broker's limit of {room.most_topics} topics was reached")
        if room.most_readings and readings > room.most_readings:
            return Missing(f"the broker's limit of {room.most_readings} readings was reached")
        # A buffer may take half of what the others leave, so that a newcomer finds room.
        while size > 0 and room.used + self.used + 2 * size > room.most_bytes:
            if not room.make_room(self):
                return Missing(f"the broker's buffers were near their {room.most_bytes} bytes")
        self._charge(size)
        return None

    def _charge(self, size: int) -> None:
        self.used += size
        self._room.used += size


class Sliding(Buffer):
    """Readings that count for `seconds`, that moment included."""

    def __init__(self, room: BufferLimits, statistic: str, seconds: float) -> None:
        super().__init__(room)
        self.seconds = seconds
        self.topics: OrderedDict[str, Reading] = OrderedDict()  # the last of each, oldest first
        self.revision = 0  # changes whenever the set of `topics` does
        self._statistic = statistic
        self._total = _ZERO
        self._loss: tuple[float, Missing] | None = None  # the latest that no new reading mends

    def expire(self, now: float) -> list[Reading]:
        """Returns the last readings of the topics that have none left."""
        limit, expired = now - self.seconds, []
        while self.topics and (oldest := next(iter(self.topics.values()))).time < limit:
            self.remove(oldest.topic)
            expired.append(oldest)
        if self._loss and self._loss[0] < limit:
            self._loss = None
        return expired

    def remove(self, topic: str) -> None:
        del self.topics[topic]
        self._charge(-_size(topic))
        self.revision += 1

    def result(self, now: float) -> Decimal | Missing:
        if not self._loss:
            return self._result()
        time, missing = self._loss
        left = math.ceil(time + self.seconds - now)
        return Missing(f"{missing.why}; the statistic lacks a reading for {left} s more")

    @abstractmethod
    def _result(self) -> Decimal | Missing: ...

    def _note_topic(self, reading: Reading) -> Missing | None:
        topic = reading.topic
        if topic not in self.topics:
            if objection := self._admit(_size(topic), topics=len(self.topics) + 1):
                return objection
            self.revision += 1
        self.topics[topic] = reading
        self.topics.move_to_end(topic)
        return None


class LastValues(Sliding):
    """A topic whose last payload is unreadable has an unknown value until it sends another."""

    def __init__(self, room: BufferLimits, statistic: str, seconds: float) -> None:
        super().__init__(room, statistic, seconds)
        self._unknown: OrderedDict[str, Missing] = OrderedDict()
        # For an extreme: how often each value is held, and a heap that may have former ones too.
        self._counts: Counter[Decimal] = Counter()
        self._heap: list[Decimal] = []

    def add(self, reading: Reading) -> Missing | None:
        time, topic, value = reading
        if not topic and isinstance(value, Missing):
            self._loss = time, value
            return None
        if topic in self.topics:
            self._take_out(topic)
        if objection := self._note_topic(reading):
            self._loss = time, objection
            return objection
        if isinstance(value, Missing):
            self._unknown[topic] = value
        elif self._statistic in _EXTREMES:
            key = self._key(value)
            if key not in self._counts:
                heapq.heappush(self._heap, key)
            self._counts[key] += 1
            if len(self._heap) > 2 * len(self._counts):
                self._heap = sorted(self._counts)
        else:
            self._total = _EXACT.add(self._total, value)
        return None

    def remove(self, topic: str) -> None:
        self._take_out(topic)
        super().remove(topic)

    def _result(self) -> Decimal | Missing:
        if self._unknown:
            return next(reversed(self._unknown.values()))
        if not self.topics:
            return Summary().statistic(self._statistic)
        while self._heap and self._heap[0] not in self._counts:
            heapq.heappop(self._heap)
        extreme = self._key(self._heap[0]) if self._heap else _ZERO
        return Summary(len(self.topics), self._total, extreme, extreme).statistic(self._statistic)

    def _key(self, value: Decimal) -> Decimal:
        """The extreme has the lowest key. This is its own inverse."""
        return value.copy_negate() if self._statistic == "MAX" else value

    def _take_out(self, topic: str) -> None:
        value = self.topics[topic].value
        if isinstance(value, Missing):
            del self._unknown[topic]
        elif self._statistic in _EXTREMES:
            key = self._key(value)
            self._counts[key] -= 1
            if not self._counts[key]:
                del self._counts[key]
        else:
            self._total = _EXACT.subtract(self._total, value)


class Window(Sliding):
    """It keeps a sum for each tick, or for an extreme, the readings that no later one beats."""

    def __init__(
        self, room: BufferLimits, statistic: str, seconds: float, *, has_topics: bool
    ) -> None:
        super().__init__(room, statistic, seconds)
        self._has_topics = has_topics
        self._pick = {"MIN": min, "MAX": max}.get(statistic)
        self._entries = PackedQueue()
        self._tick: int | None = None  # of the last entry
        self._size = 0

    def add(self, reading: Reading) -> Missing | None:
        if isinstance(reading.value, Missing):
            self._lose(reading.time, reading.value)
            return None
        objection = self._enter(math.ceil(reading.time * _TICKS_A_SECOND), reading.value)
        if self._has_topics and not objection:
            objection = self._note_topic(reading)
        if objection:
            self._lose(reading.time, objection)
        return objection

    def expire(self, now: float) -> list[Reading]:
        entries, limit = self._entries, (now - self.seconds) * _TICKS_A_SECOND
        if self._tick is not None and entries.first.tick < limit:
            before = entries.size
            while entries and entries.first.tick < limit:
                oldest = entries.popleft()
                if not self._pick:
                    self._size -= oldest.size
                    self._total = _EXACT.subtract(self._total, oldest.value)
            self._charge(entries.size - before)
            if not entries:
                self._tick = None
        return super().expire(now)

    def _enter(self, tick: int, value: Decimal) -> Missing | None:
        entries, pick = self._entries, self._pick
        if not pick:
            self._size += 1
            self._total = _EXACT.add(self._total, value)
        if tick == self._tick:
            last = entries.last
            if not pick:
                entries.last = Entry(tick, last.size + 1, _EXACT.add(last.value, value))
                return None
            if pick(last.value, value) == last.value:
                return None  # it would leave together with one that is as good
        before = entries.size
        while pick and entries and pick(entries.last.value, value) == value:
            entries.pop()
        entries.append(Entry(tick, 1, value))
        self._tick = tick
        return self._admit(entries.size - before, readings=len(entries))

    def _lose(self, time: float, missing: Missing) -> None:
        """All that came before will have left the window by the time that it has a result again."""
        self._loss = time, missing
        self._entries, self._size, self._total = PackedQueue(), 0, _ZERO
        self._tick = None
        self.topics.clear()
        self.revision += 1
        self.release()

    def _result(self) -> Decimal | Missing:
        if self._tick is None:
            return Summary().statistic(self._statistic)
        extreme = self._entries.first.value
        if self._pick:
            return extreme
        return Summary(self._size, self._total, extreme, extreme).statistic(self._statistic)


class Period(Buffer):
    """A summary for each topic. That of the empty topic is of readings that are not kept apart."""

    def __init__(self, room: BufferLimits, *, has_topics: bool) -> None:
        super().__init__(room)
        self._has_topics = has_topics
        self._summaries: dict[str, Summary | Missing] = {}

    def add(self, reading: Reading) -> Missing | None:
        topic, value = reading.topic if self._has_topics else "", reading.value
        is_new = topic and topic not in self._summaries
        if is_new and (objection := self._admit(_size(topic), topics=len(self._summaries) + 1)):
            self._summaries[""] = objection
            return objection
        summary = self._summaries.get(topic, Summary())
        if isinstance(summary, Summary):
            merged = value if isinstance(value, Missing) else summary.merged(Summary.of(value))
            self._summaries[topic] = merged
        return None

    def close(self) -> dict[str, Summary | Missing]:
        summaries, self._summaries = self._summaries, {}
        self.release()
        return summaries


def _size(topic: str) -> int:
    return _ENTRY_SIZE + (len(topic) if topic.isascii() else 4 * len(topic))
