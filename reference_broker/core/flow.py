"""Back-pressure (MSG-3, MSG-7): no live message is dropped, and no queue grows without bound."""

from collections.abc import Callable
from dataclasses import dataclass

from .. import wire
from .connection import Connection
from .context import Context
from .limits import MIB

WATCHED_BACKLOG = 1 * MIB  # above this, the reader must keep the pace
SLOWING_BACKLOG = 8 * MIB  # above this, whoever adds to it is paused after each read
FULL_BACKLOG = 32 * MIB  # above this, the pause lasts until there is room
PAUSE_SECONDS = 0.04  # so a stopped reader is found before its backlog is full
FREE_OVERDRAFT = 64 * 1024  # lets a light publisher, and its pings, pass a full queue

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


class Flow:
    """Writes out each batch, slows the senders to a long queue, and reports stopped readers."""

    def __init__(self, context: Context, on_stopped: Callable[[Connection], None]) -> None:
        self._unflushed = context.unflushed
        self._timers = context.timers
        self._log = context.log
        self._on_stopped = on_stopped
        self._paces: dict[Connection, _Pace] = {}

    def flush(self, sender: Connection | None = None) -> None:
        """Write what was queued while input from `sender` was handled."""
        long_queues = []
        largest = 0
        while self._unflushed:
            reader, _ = self._unflushed.popitem()
            added = reader.flush()
            if reader.congested and (backlog := reader.backlog()) > WATCHED_BACKLOG:
                self._watch(reader)
                if backlog > SLOWING_BACKLOG:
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
            self._timers.start(PAUSE_SECONDS, self._end_pause, (sender, readers))

    def _end_pause(self, pause: tuple[Connection, list[Connection]]) -> None:
        sender, readers = pause
        if sender.state == "closed":
            return
        sender.last_heard = self._timers.now  # CONN-8: this silence is of the broker's making
        if any(self._is_full(reader, sender) for reader in readers):
            self._timers.start(PAUSE_SECONDS, self._end_pause, pause)
        else:
            sender.paused = False
            sender.overdraft = 0
            sender.transport.resume_reading()

    @staticmethod
    def _is_full(reader: Connection, sender: Connection) -> bool:
        # Two brokers that flood each other must not both stop reading over acknowledgements.
        own_link = reader is sender and sender.state == "neighbor"
        limit = 2 * FULL_BACKLOG if own_link else FULL_BACKLOG
        return reader.state != "closed" and reader.backlog() > limit

    def _watch(self, reader: Connection) -> None:
        if reader not in self._paces:
            seconds = wire.SLOWEST_READER_SECONDS * (
                _NEIGHBOR_GRACE if reader.state == "neighbor" else 1
            )
            self._paces[reader] = _Pace(reader.taken(), self._timers.now + seconds, seconds)
            self._timers.start(_SAMPLE_SECONDS, self._check_pace, reader)

    def _check_pace(self, reader: Connection) -> None:
        pace = self._paces.pop(reader)
        if reader.state == "closed" or reader.backlog() <= WATCHED_BACKLOG:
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
            self._paces[reader] = pace
            self._timers.start(_SAMPLE_SECONDS, self._check_pace, reader)
