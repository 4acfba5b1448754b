"""Back-pressure (MSG-3, MSG-7): no live message is dropped, and no queue grows without bound.

There are two kinds of slow reader. One that still reads at the minimum rate of MSG-3 is protected:
its publishers are slowed as its queue grows, and paused when the queue is full.

One that reads below that rate is *lagging*. It must not hold up the bus, so its publishers go on
and its queue grows. It is disconnected only when the queue overflows. Slowness alone is never a
reason, because TCP can hide a reader's progress for any length of time.

A publisher is slowed by not reading from its socket for a moment, and only after it has added
`FREE_BURST_BYTES` to long queues.
"""

from collections.abc import Callable
from dataclasses import dataclass

from tbus.codec import wire

from .connection import Connection
from .context import Context
from .early_pingresp import EarlyPingresp
from .limits import MIB

WATCHED_BACKLOG = 1 * MIB  # above this, the reader's rate is measured
_SLOWING_SHARE = 8  # publishers are slowed once a queue is an eighth full
FREE_BURST_BYTES = 64 * 1024  # lets a light publisher, and its pings, pass a full queue
_SHUTDOWN_BURST_BYTES = 16 * MIB  # room for what waits in the socket buffers of both sides

# Bytes a second that a publisher may add as a queue begins to be long, and from when it is half
# full. At the lower rate a ping still gets through the kernel's buffers in time (CONN-7).
_FIRST_RATE, _LOWEST_RATE = 16 * MIB, 1.5 * MIB
_LONGEST_PAUSE = 0.5
_TICK = 0.01

# TCP shows a slow reader's progress in large steps. So a reader that is ahead of the minimum rate
# may save up time, to at most this many measuring periods.
_LONGEST_GRACE = 1.5
# A neighbour may itself be waiting for its slowest subscriber.
_NEIGHBOR_GRACE = 4
_SAMPLE_SECONDS = 0.25


@dataclass(slots=True)
class _Pace:
    taken: int
    deadline: float
    seconds: float
    backlog: int = 0
    is_lagging: bool = False
    overflow: int = 0  # bytes added while it lagged and was full


@dataclass(slots=True)
class _Pause:
    sender: Connection
    readers: list[Connection]
    until: float


class Flow:
    """Writes out each batch, slows the senders to a long queue, and reports overflowing ones."""

    def __init__(
        self,
        context: Context,
        early_pingresp: EarlyPingresp,
        on_overflow: Callable[[Connection], None],
    ) -> None:
        self._unflushed = context.unflushed
        self._timers = context.timers
        self._log = context.log
        self._early_pingresp = early_pingresp
        self._on_overflow = on_overflow
        self._full = context.settings.max_queued
        self._slowing = self._full // _SLOWING_SHARE
        self._watched = min(WATCHED_BACKLOG, self._slowing)
        self._max_total = context.settings.max_total
        self._free_burst = FREE_BURST_BYTES
        self._paces: dict[Connection, _Pace] = {}
        self._total = 0  # the backlogs of the watched readers, as last seen
        # Full readers whose backlog an extension keeps, such as sessions. It maintains this set.
        self.overfull: set[Connection] = set()
        context.after_freeze.append(self._extend_deadlines)

    def flush(self, sender: Connection | None = None) -> None:
        """Write what was queued while input from `sender` was handled."""
        long_queues = []
        largest = 0
        while self._unflushed:
            reader, _ = self._unflushed.popitem()
            added = reader.flush()
            if reader.congested and (backlog := reader.backlog()) > self._watched:
                if self._is_long(reader, backlog, added):
                    long_queues.append(reader)
                    largest = max(largest, added)
            elif reader in self.overfull:
                long_queues.append(reader)
                largest = max(largest, added)
        if long_queues and sender is not None:
            self._slow_down(sender, largest, long_queues)

    def prepare_to_stop(self) -> None:
        """The broker is about to stop: take in what publishers have sent already."""
        self._free_burst = _SHUTDOWN_BURST_BYTES

    def _is_long(self, reader: Connection, backlog: int, added: int) -> bool:
        pace = self._watch(reader, backlog)
        if not pace.is_lagging:
            return backlog > self._slowing or self._total > self._max_total
        if backlog - added > self._full or self._total - added > self._max_total:
            pace.overflow += added
            if pace.overflow > self._free_burst:
                self._make_room(reader)
        else:
            pace.overflow = 0
        # Publishers fill the last eighth slowly, which leaves the reader time to catch up.
        return backlog > self._full - self._slowing

    def _make_room(self, reader: Connection) -> None:
        if reader.backlog() > self._full:
            self._disconnect(reader)
            return
        lagging = (each for each, pace in self._paces.items() if pace.is_lagging)
        for each in sorted(lagging, key=Connection.backlog, reverse=True):
            if self._total <= self._max_total:
                break
            self._disconnect(each)

    def _disconnect(self, reader: Connection) -> None:
        self._count(self._paces[reader], 0)
        if reader.state != "closed":
            self._on_overflow(reader)

    def _slow_down(self, sender: Connection, size: int, readers: list[Connection]) -> None:
        sender.burst += size
        if sender.burst > self._free_burst and not sender.paused and sender.state != "closed":
            self._log.trace("publisher paused", id=sender.id, reader=readers[0].id)
            sender.paused = True
            sender.transport.pause_reading()
            excess = max(0, max(map(Connection.backlog, readers)) - self._slowing)
            rate = _FIRST_RATE * (_LOWEST_RATE / _FIRST_RATE) ** min(1, 2 * excess / self._full)
            until = self._timers.now + min(sender.burst / rate, _LONGEST_PAUSE)
            self._timers.start(_TICK, self._check_pause, _Pause(sender, readers, until))

    def _check_pause(self, pause: _Pause) -> None:
        sender, now = pause.sender, self._timers.now
        if sender.state == "closed":
            return
        sender.last_heard = now  # CONN-8: the broker's own pause is not the peer's silence
        readers = [reader for reader in pause.readers if reader.state != "closed"]
        if sender.burst <= self._free_burst:
            is_over = True
        elif any(self._holds_back(reader, sender) for reader in readers):
            is_over = False
            if now >= pause.until:
                self._early_pingresp.send_if_due(sender)
        else:
            is_over = now >= pause.until or all(each.backlog() <= self._slowing for each in readers)
        if is_over:
            sender.paused = False
            sender.burst = 0
            sender.transport.resume_reading()
        else:
            self._timers.start(_TICK, self._check_pause, pause)

    def _holds_back(self, reader: Connection, sender: Connection) -> bool:
        if reader in self.overfull:
            return True
        if (pace := self._paces.get(reader)) and pace.is_lagging:
            return False
        # Two brokers that flood each other must not both stop reading over acknowledgements.
        if reader is sender and sender.state == "neighbor":
            return reader.backlog() > 2 * self._full
        is_over_total = self._total > self._max_total
        return reader.backlog() > (self._watched if is_over_total else self._full)

    def _watch(self, reader: Connection, backlog: int) -> _Pace:
        pace = self._paces.get(reader)
        if pace is None:
            seconds = wire.SLOWEST_READER_SECONDS * (
                _NEIGHBOR_GRACE if reader.state == "neighbor" else 1
            )
            pace = self._paces[reader] = _Pace(reader.taken(), self._timers.now + seconds, seconds)
            self._timers.start(_SAMPLE_SECONDS, self._check_pace, reader)
        self._count(pace, backlog)
        return pace

    def _count(self, pace: _Pace, backlog: int) -> None:
        self._total += backlog - pace.backlog
        pace.backlog = backlog

    def _check_pace(self, reader: Connection) -> None:
        pace = self._paces[reader]
        if reader.state == "closed" or reader.backlog() <= self._watched:
            self._count(self._paces.pop(reader), 0)
            return
        now, taken = self._timers.now, reader.taken()
        if reader.dialed is not None and taken > pace.taken:
            reader.last_heard = now  # it is alive, though our ping may be stuck behind data
        earned = (taken - pace.taken) / wire.SLOWEST_READER_BYTES * pace.seconds
        deadline = max(pace.deadline, now - pace.seconds) + earned  # at most one period behind
        pace.deadline = min(deadline, now + _LONGEST_GRACE * pace.seconds)
        pace.taken, pace.is_lagging = taken, now > deadline
        self._count(pace, reader.backlog())
        self._timers.start(_SAMPLE_SECONDS, self._check_pace, reader)

    def _extend_deadlines(self, seconds: float) -> None:
        for pace in self._paces.values():
            pace.deadline += seconds
