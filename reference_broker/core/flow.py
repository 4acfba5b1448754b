"""Back-pressure (MSG-3, MSG-7): no live message is dropped, and no queue grows without bound."""

from collections.abc import Callable
from dataclasses import dataclass

from .. import wire
from .connection import Connection
from .context import Context
from .limits import MIB

WATCHED_BACKLOG = 1 * MIB  # above this, the reader must keep the pace
_SLOWING_SHARE = 8  # above this part of the most that may be queued, whoever adds to it is paused
FREE_OVERDRAFT = 64 * 1024  # lets a light publisher, and its pings, pass a full queue

# Bytes a second that a publisher may add as a queue begins to be long, and from when it is half
# full. At the lower rate a ping still gets through the kernel's buffers in time (CONN-7).
_FIRST_RATE, _LOWEST_RATE = 16 * MIB, 1.5 * MIB
_LONGEST_PAUSE = 0.5
_TICK = 0.01
# A full queue stops its publishers, and the pings behind their messages, for as long as it takes.
_REASSURANCE_SECONDS = 1.5

# TCP shows a slow reader's progress in lumps, so being ahead of the pace earns a little time.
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


@dataclass(slots=True)
class _Pause:
    sender: Connection
    readers: list[Connection]
    until: float


class Flow:
    """Writes out each batch, slows the senders to a long queue, and reports stopped readers."""

    def __init__(self, context: Context, on_stopped: Callable[[Connection], None]) -> None:
        self._unflushed = context.unflushed
        self._timers = context.timers
        self._log = context.log
        self._on_stopped = on_stopped
        self._pingresp = context.codec.encode(wire.Pingresp())
        self._full = context.settings.max_queued
        self._slowing = self._full // _SLOWING_SHARE
        self._watched = min(WATCHED_BACKLOG, self._slowing)
        self._most_in_all = context.settings.max_total
        self._paces: dict[Connection, _Pace] = {}
        self._in_all = 0  # the backlogs of the watched readers, as last seen
        # Readers whose transport keeps their backlog itself, and has no room. It adds and removes.
        self.overfull: set[Connection] = set()

    def flush(self, sender: Connection | None = None) -> None:
        """Write what was queued while input from `sender` was handled."""
        long_queues = []
        largest = 0
        while self._unflushed:
            reader, _ = self._unflushed.popitem()
            added = reader.flush()
            if reader.congested and (backlog := reader.backlog()) > self._watched:
                self._watch(reader, backlog)
                if backlog > self._slowing or self._in_all > self._most_in_all:
                    long_queues.append(reader)
                    largest = max(largest, added)
            elif reader in self.overfull:
                long_queues.append(reader)
                largest = max(largest, added)
        if long_queues and sender is not None:
            self._charge(sender, largest, long_queues)

    def _charge(self, sender: Connection, size: int, readers: list[Connection]) -> None:
        sender.overdraft += size
        if sender.overdraft > FREE_OVERDRAFT and not sender.paused and sender.state != "closed":
            self._log.trace("publisher paused", id=sender.id, reader=readers[0].id)
            sender.paused = True
            sender.transport.pause_reading()
            excess = max(0, max(map(Connection.backlog, readers)) - self._slowing)
            rate = _FIRST_RATE * (_LOWEST_RATE / _FIRST_RATE) ** min(1, 2 * excess / self._full)
            until = self._timers.now + min(sender.overdraft / rate, _LONGEST_PAUSE)
            self._timers.start(_TICK, self._check_pause, _Pause(sender, readers, until))

    def _check_pause(self, pause: _Pause) -> None:
        sender, now = pause.sender, self._timers.now
        if sender.state == "closed":
            return
        sender.last_heard = now  # CONN-8: this silence is of the broker's making
        readers = [reader for reader in pause.readers if reader.state != "closed"]
        if any(self._is_full(reader, sender) for reader in readers):
            if now >= pause.until:
                self._reassure(sender)
        elif now >= pause.until or all(reader.backlog() <= self._slowing for reader in readers):
            sender.paused = False
            sender.overdraft = 0
            sender.transport.resume_reading()
            return
        self._timers.start(_TICK, self._check_pause, pause)

    def _reassure(self, sender: Connection) -> None:
        """Answer the PINGREQ that may be waiting behind what we cannot read yet."""
        if sender.dialed is None and self._timers.now >= sender.reassured + _REASSURANCE_SECONDS:
            sender.reassured = self._timers.now
            sender.send_control(self._pingresp)

    def _is_full(self, reader: Connection, sender: Connection) -> bool:
        if reader in self.overfull:
            return True
        # Two brokers that flood each other must not both stop reading over acknowledgements.
        if reader is sender and sender.state == "neighbor":
            return reader.backlog() > 2 * self._full
        is_crowded = self._in_all > self._most_in_all
        return reader.backlog() > (self._watched if is_crowded else self._full)

    def _watch(self, reader: Connection, backlog: int) -> None:
        pace = self._paces.get(reader)
        if pace is None:
            seconds = wire.SLOWEST_READER_SECONDS * (
                _NEIGHBOR_GRACE if reader.state == "neighbor" else 1
            )
            pace = self._paces[reader] = _Pace(reader.taken(), self._timers.now + seconds, seconds)
            self._timers.start(_SAMPLE_SECONDS, self._check_pace, reader)
        self._in_all += backlog - pace.backlog
        pace.backlog = backlog

    def _check_pace(self, reader: Connection) -> None:
        pace = self._paces.pop(reader)
        self._in_all -= pace.backlog
        if reader.state == "closed" or reader.backlog() <= self._watched:
            return
        now, taken = self._timers.now, reader.taken()
        if reader.dialed is not None and taken > pace.taken:
            reader.last_heard = now  # it is alive, though our ping may be stuck behind data
        earned = (taken - pace.taken) / wire.SLOWEST_READER_BYTES * pace.seconds
        pace.deadline = min(pace.deadline + earned, now + _LONGEST_GRACE * pace.seconds)
        pace.taken = taken
        if now > pace.deadline:
            self._on_stopped(reader)
        else:
            self._paces[reader], pace.backlog = pace, reader.backlog()
            self._in_all += pace.backlog
            self._timers.start(_SAMPLE_SECONDS, self._check_pace, reader)
