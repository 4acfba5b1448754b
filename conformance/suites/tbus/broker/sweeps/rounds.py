"""Takes a case through many items in rounds, for as long as the broker's pace allows."""

import itertools
import math
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TypeVar

from tbus.conformance.engine.outcome import Breach, Depth
from tbus.conformance.transport.trace import NOBODY, Event, EventKind

from ...harness.bus import Bus
from ...harness.describe import describe
from ...harness.values import COUNTS
from .replay import Recording

T = TypeVar("T")

# Plays one round with these item numbers, and leaves none of its packets in flight.
Turn = Callable[[range], Awaitable[None]]

# Each is some way past a power of two, as a fault may show only a little after it begins.
PAST = {count: count + count // 16 + 6 if count < 4096 else count + 464 for count in COUNTS}
_FIRST_ROUND, _FIRST_BATCH, _GROWTH = 4, 48, 4
_QUICK_ROUND_SECONDS = 0.1
_MOST_DIFFERENCES = 3
_SLOW_SHARE, _QUICK_SHARE = 0.3, 2
_SLOWDOWN_BESIDE_OTHERS = 4  # how many times as long a case may take beside others


def _waited() -> float:
    """A clock that stands still while the suite works, so that it measures the broker's pace."""
    return time.monotonic() - time.process_time()


class Rounds:
    def __init__(self, bus: Bus, goal: int, unit: str) -> None:
        self._bus = bus
        self._goal = goal
        self._unit = unit
        self._tags = (f"@{number:06}" for number in itertools.count())
        self._kept = 0  # of the trace's events: those of the preparation
        self._recording: Recording | None = None
        self._differences = 0
        self.done = 0

    async def run(
        self,
        turn: Turn,
        *,
        window: int,
        until: int = 0,
        renumber_at: int = 0,
        share: float = 1,
        further: Mapping[int, float] = {},
    ) -> None:
        """Rounds of at most `window` numbers, which go on from 1, up to `until` or the goal.

        From `renumber_at` on, every round has the same numbers, so that it can be replayed.

        The rounds may wait for the broker for a `share` of --depth-seconds. At each count in
        `further`, they go on to the next only if that is in reach within the share given there.
        """
        bus, seconds = self._bus, self._bus.target.depth_seconds
        # A second attempt goes as far as the first, unless these rounds only lead up to others.
        at_least = max(self.done + 1, bus.min_depth * (share >= 1 or not until))
        until = min(until or self._goal, self._goal)
        size = min(window, _FIRST_ROUND if bus.target.pace.is_slow or renumber_at else _FIRST_BATCH)
        before, waits = math.inf, list[float]()
        # A quick broker gets a larger share, which it uses only when the machine is busy.
        share *= _SLOW_SHARE if bus.target.pace.is_slow_or_distant else _QUICK_SHARE
        allowed, waiting_since, started = share * seconds, _waited(), time.monotonic()
        self._kept, self._recording, self._differences = len(bus.trace.events), None, 0

        def has_time() -> bool:
            in_time = time.monotonic() - started < _SLOWDOWN_BESIDE_OTHERS * allowed
            return in_time and _waited() - waiting_since < allowed

        try:
            while self.done < until and (self.done < at_least or has_time()):
                # A first round may do things that later ones need not.
                repeats = (
                    bool(waits) and 0 < renumber_at <= self.done + 1 < until and size == window
                )
                first = 1 if repeats else self.done % (0xFFF0 - window) + 1
                count = size if repeats else min(size, until - self.done)
                bus.depth = Depth(min(self.done + count, self._goal), self._goal, self._unit)
                began = _waited()
                await self._round(turn, range(first, first + count), repeats)
                waits.append((waited := _waited() - began) / count)
                if waited < max(_QUICK_ROUND_SECONDS, 1.5 * before):
                    size = min(window, size * _GROWTH)
                before = waited
                for mark, end in itertools.pairwise([*further, until]):
                    if self.done < mark <= self.done + count:
                        # Estimate from a quick recent round, since other load only slows rounds.
                        more = further[mark] * seconds
                        is_in_reach = sorted(waits[-5:])[:2][-1] * (end - mark) < more
                        allowed = allowed + 2 * more if is_in_reach else 0
                self.done += count
        except Breach as breach:
            if self.done and self._unit == "times":
                breach.observed += f" (after {self.done:,} successful repetitions)"
            raise
        finally:
            bus.round_tag, bus.numbers, bus.was_sent = "", bus.target.numbers, None
            for link in bus.links:
                link.held = None

    async def _round(self, turn: Turn, numbers: range, repeats: bool) -> None:
        bus = self._bus
        bus.round_tag, bus.numbers = next(self._tags), itertools.count(1)
        if self._recording:
            if await self._recording.replay(bus):
                self._differences = 0
                for link in bus.links:
                    link.forget()
                return
            self._differences += 1
        start, started = len(bus.trace.events), time.monotonic()
        await turn(numbers)
        self._recording = None
        if repeats and self._differences < _MOST_DIFFERENCES:
            self._recording = Recording.of(
                bus, bus.trace.events[start:], time.monotonic() - started
            )
        self._forget(start)

    def _forget(self, start: int) -> None:
        """Keep the events of this round and of the preparation, and nothing else that grows."""
        bus = self._bus
        for peer in bus.peers:
            for stray in () if peer.is_neighbour or peer.link.may_be_closed else peer.deliveries():
                raise Breach(f"{peer.name} gets nothing more", describe(stray), got=stray)
        bus.forget()
        bus.trace.events[self._kept : start] = self._gap(self._kept, start)
        bus.drop_closed()

    def _gap(self, start: int, end: int) -> list[Event]:
        """A marker to replace these events, and the opening of each connection still in use."""
        events = self._bus.trace.events
        if start == end:
            return []
        needed = {link.ends for link in self._bus.links if not link.closed}
        needed.update(event.connection for event in events[end:])
        opened = [
            e for e in events[start:end] if e.what is EventKind.OPENED and e.connection in needed
        ]
        return [Event(events[start].time, NOBODY, EventKind.LEFT_OUT, b"earlier rounds"), *opened]


async def in_batches(
    bus: Bus,
    items: Sequence[T],
    turn: Callable[[Sequence[T]], Awaitable[None]],
    *,
    window: int,
) -> None:
    """Give `turn` all of `items`, or as many as there is time for."""
    rounds = Rounds(bus, len(items), "values")
    await rounds.run(
        lambda numbers: turn(items[numbers.start - 1 : numbers.stop - 1]), window=window
    )
