"""The state that the parts of one broker share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from tbus.codec import wire

from .connection import Connection
from .delivery import Planner
from .log import Log
from .meter import Meter
from .routes import RouteCache
from .scanner import Scanner, native_scanner
from .settings import Settings
from .store import Store
from .timers import Timers
from .topics import FilterIndex
from .watching import Observers

_WARNINGS_A_SECOND = 20


@dataclass(slots=True)
class Counts:
    connections: int = 0
    refusals: int = 0
    open_requests: int = 0
    closed_bytes_in: int = 0
    closed_bytes_out: int = 0


@dataclass(slots=True)
class WantedNeighbor:
    """An address that this broker keeps itself linked to."""

    broker_id: str  # the address, until the broker's own id is known
    failures: int = 0


@dataclass(slots=True)
class LostNeighbor:
    """The end of the last link to a neighbour."""

    peer: str
    time: float
    why: str
    was_dialed: bool
    has_left: bool  # it said DISCONNECT 0, as a broker does that is stopped on purpose


class FilterOwner(Protocol):
    """What the core needs to know of an extension."""

    def reads(self, topic_filter: str) -> list[str] | None:
        """The plain filters behind one of its own filters, or None if this is not one of them."""


class Context:
    def __init__(self, broker_id: str, settings: Settings, log: Log) -> None:
        self.broker_id = broker_id
        self.settings = settings
        self.codec = settings.codec
        self.log = log
        self.started = 0.0
        self.timers = Timers()
        self.store = Store(self.timers, log, settings.max_stored)
        self.routes = RouteCache(settings)
        native = native_scanner(self.codec, self.routes.regions) if settings.speedups else None
        self.has_speedups = native is not None
        self.scanner = native or Scanner(self.codec, self.routes.regions)
        self.subscribers: FilterIndex[Connection] = FilterIndex(self.routes.note_filter)
        self.meter = Meter(self.scanner, self.timers, self.links) if settings.is_metered else None
        self.observers = Observers(self.codec.encode, self.meter, self.routes)
        # Hook: a subscriber that may not answer on a topic sees its requests, but does not count
        # as their responder.
        self.may_answer: Callable[[Connection, str], bool] | None = None
        self.planner = Planner()
        self.extensions: list[FilterOwner] = []  # in the order of their installation
        self.pending: dict[Connection, None] = {}  # without a CONNECT yet, oldest first
        self.clients: dict[str, Connection] = {}
        self.neighbors: dict[str, Connection] = {}
        self.wanted_neighbors: dict[str, WantedNeighbor] = {}
        # Oldest first, and only if there is a meter.
        self.lost_neighbors: dict[str, LostNeighbor] = {}
        self.unflushed: dict[Connection, None] = {}
        self.on_closed: list[Callable[[Connection], None]] = []  # once the core has forgotten it
        # Called with the seconds for which the process did not run, so that deadlines can move.
        self.after_freeze: list[Callable[[float], None]] = []
        self.counts = Counts()
        self._warnings = (0, 0)  # in which second, and how many

    def links(self) -> list[Connection]:
        return [*self.clients.values(), *self.neighbors.values()]

    def readers_of(self, topic: str) -> tuple[Connection, ...]:
        """The clients that get every message on a topic."""
        takers, listeners = self.subscribers.takers(topic), self.observers.listeners
        return tuple(dict.fromkeys(takers + listeners.match(topic))) if listeners else takers

    def note_refusal(self, event: str, **fields: object) -> None:
        """Count and log a refusal that leaves the connection open. The log is rate-limited."""
        self.counts.refusals += 1
        second = int(self.timers.now)
        count = self._warnings[1] + 1 if self._warnings[0] == second else 1
        self._warnings = second, count
        if count <= _WARNINGS_A_SECOND:
            self.log.warn(event, **fields)

    def excess_of(self, text: str, *, has_levels: bool = True) -> str | None:
        """Which limit a topic, filter or id is over, in words; None if it is within them."""
        longest, deepest = self.settings.max_topic_length, self.settings.max_topic_depth
        if 4 * len(text) > longest and len(text.encode()) > longest:
            return f"is over the limit of {longest} bytes"
        if has_levels and len(text) >= deepest and text.count(wire.LEVEL_SEPARATOR) >= deepest:
            return f"is over the limit of {deepest} levels"
        return None
