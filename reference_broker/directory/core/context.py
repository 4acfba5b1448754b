"""The directory's limits, and what it needs from the world around it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

from tbus.codec.direct_stream import IP

from ...core.log import Log
from ...core.timers import Timers


@dataclass(frozen=True, kw_only=True)
class Settings:
    cache_seconds: float = 60
    hello_seconds: float = 10  # for a connection's first message
    max_connections: int = 10_000  # those of the relay count too
    max_subscriptions: int = 500_000  # held ones too
    max_watches: int = 500_000  # cached answers and subscriptions to subscriptions
    max_trie_places: int = 1_000_000  # in each table
    max_waiting: int = 1_000  # of one node: Subscribes before it is reached, and LookupExacts
    max_relayed_requests: int = 65_536  # unanswered, for one node
    max_backlog_bytes: int = 64 << 20  # unsent, on one connection


class Link(Protocol):
    """One connection's socket."""

    @property
    def peer_ip(self) -> IP | None:
        """None on a Unix socket."""

    @property
    def own_ip(self) -> IP:
        """The address at which this peer reaches the directory by TCP."""

    def write(self, data: bytes) -> None: ...

    def backlog(self) -> int:
        """The bytes written that the system has not taken."""

    def undelivered(self) -> int:
        """The bytes written that have not reached the peer's socket."""

    def set_reading(self, is_reading: bool) -> None: ...

    def close(self) -> None: ...


class Network(Protocol):
    @property
    def port(self) -> int:
        """The directory's own."""

    def probe(self, ip: IP, port: int, then: Callable[[bool], None]) -> None:
        """Connect and close. Later, `then` is told whether that worked."""

    def open_port(self, accept: Callable[[Link], Any]) -> tuple[int, Callable[[], None]]:
        """A new port, and what closes it. `accept` makes each `Connection`. Raises OSError."""

    def secret(self) -> int:
        """64 bits that nobody can guess."""


@dataclass
class Context:
    settings: Settings
    network: Network
    log: Log
    timers: Timers = field(default_factory=Timers)
    connections: int = 0
