"""The broker under test, and what the run has learned about it."""

import asyncio
import itertools
import math
import secrets
from dataclasses import dataclass, field

from tbus.codec import codec_for
from tbus.codec.wire import DEFAULT_MEMORY_LIMIT, REPLY_SECONDS, SYSTEM_TOPIC_PREFIX, Codec
from tbus.common.address import Address
from tbus.conformance.engine.case import Feature
from tbus.conformance.engine.pace import DEPTH_SECONDS, Pace
from tbus.conformance.transport.credentials import Credentials, Secret
from tbus.conformance.transport.listener import Listeners
from tbus.conformance.transport.spawn import Launcher
from tbus.conformance.transport.tls import Tls
from tbus.spec import Dialect
from tbus.spec.model import Model
from tbus.spec.protocols.tbus.rules import Profile
from tbus.spec.walker import model_for

GENTLE_STORED_ITEMS = 8
_MOST_STORED_BY_A_CASE = 1500
_MOST_PACKETS_AHEAD = 400
_HANDSHAKES = 4  # the published broker stalls on many connects at once
_MORE_HANDSHAKES_WHEN_FAR = 8


@dataclass(kw_only=True)
class TBusTarget:
    address: Address
    tls: Tls | None = None
    credentials: Credentials = field(default_factory=Credentials)
    secret: Secret | None = None  # what an ordinary CONNECT carries
    dialect: Dialect = field(default_factory=Dialect)
    timeout: float = REPLY_SECONDS
    disruptive: bool = False
    profile: Profile = Profile.FULL
    depth_seconds: float = DEPTH_SECONDS
    client_limit: int | None = None
    launcher: Launcher | None = None  # with --spawn

    round_trip: float = 0
    pace: Pace = field(default_factory=Pace)
    reports_room: bool = False
    answers_connect: bool = False
    answers_pings: bool = False
    # Another client takes what matches `#`, so the run keeps to `$` topics.
    has_wildcard_subscriber: bool = False
    # Its clients suffer when a neighbour leaves, so each case that poses as one runs alone.
    fails_on_neighbour_loss: bool = False
    memory_limit: int = DEFAULT_MEMORY_LIMIT  # as found, and as it will be left
    capabilities: dict[str, dict[str, object]] = field(default_factory=dict)  # by extension
    broken: set[Feature] = field(default_factory=set)
    open_connections: int = 0
    handshakes: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_HANDSHAKES))
    listeners: Listeners = field(default_factory=Listeners)

    numbers: "itertools.count[int]" = field(default_factory=lambda: itertools.count(1))
    _run: str = field(default_factory=lambda: secrets.token_hex(4))
    _serial: "itertools.count[int]" = field(default_factory=itertools.count)

    @property
    def codec(self) -> Codec:
        return codec_for(self.dialect)

    @property
    def is_private(self) -> bool:
        """Whether a connection without TLS may go only to this machine."""
        return self.secret is not None and not self.credentials.allows_plain

    @property
    def model(self) -> Model:
        return model_for(self.dialect)

    @property
    def slack(self) -> float:
        """What the network and a busy machine may add to any deadline."""
        return 0.15 + 2 * self.round_trip

    @property
    def has_high_latency(self) -> bool:
        return self.round_trip > 0.05

    @property
    def item_timeout(self) -> int:
        """A Timeout that outlasts any case, and is short if the item is left behind."""
        waiting = 30 * self.round_trip + max(0, 3 * (self.timeout - REPLY_SECONDS))
        packets = _MOST_STORED_BY_A_CASE if self.disruptive else _MOST_PACKETS_AHEAD
        return math.ceil(10 + waiting + self.pace.is_slow * packets * self.pace.packet_seconds)

    @property
    def topic_prefix(self) -> str:
        return SYSTEM_TOPIC_PREFIX if self.has_wildcard_subscriber else ""

    def new_namespace(self) -> str:
        """A word that no other case, attempt or run has in its topics and client ids."""
        return f"tbc{self._run}{next(self._serial) % 0x10000:04x}"

    def set_round_trip(self, seconds: float) -> None:
        self.round_trip = seconds
        if (
            self.has_high_latency
        ):  # most of a handshake is then spent on the wire, not in the broker
            self.handshakes = asyncio.Semaphore(_HANDSHAKES + _MORE_HANDSHAKES_WHEN_FAR)
