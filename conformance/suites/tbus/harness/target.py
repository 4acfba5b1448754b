"""What a run has learned about the broker under test."""

import asyncio
import contextlib
import itertools
import math
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Self

from tbus.codec import codec_for
from tbus.codec.wire import (
    DEFAULT_MEMORY_LIMIT,
    REPLY_SECONDS,
    SYSTEM_TOPIC_PREFIX,
    Codec,
    MalformedPacket,
)
from tbus.conformance.engine.case import Case, Stage
from tbus.conformance.engine.settings import Settings
from tbus.conformance.engine.target import Target
from tbus.conformance.transport.credentials import Secret
from tbus.conformance.transport.listener import Listeners
from tbus.spec import Dialect
from tbus.spec.protocols.tbus.extensions import Extension
from tbus.spec.protocols.tbus.rules import Profile

GENTLE_STORED_ITEMS = 8
_DISRUPTIVE_STORED_ITEMS = 400
_MOST_STORED_BY_A_CASE = 1500
_MOST_PACKETS_AHEAD = 400
_HANDSHAKES = 4  # the published broker stalls on many connects at once
_MORE_HANDSHAKES_WHEN_FAR = 8


@dataclass(kw_only=True)
class TBusTarget(Target):
    timeout: float = REPLY_SECONDS
    dialect: Dialect = field(default_factory=Dialect)
    vendors: tuple[Extension, ...] = ()
    profile: Profile = Profile.FULL
    secret: Secret | None = None  # what an ordinary CONNECT carries

    reports_room: bool = False
    answers_pings: bool = False
    # Another client takes what matches `#`, so the run keeps to `$` topics.
    has_wildcard_subscriber: bool = False
    # Its clients suffer when a neighbour leaves, so each case that simulates one runs alone.
    fails_on_neighbour_loss: bool = False
    memory_limit: int = DEFAULT_MEMORY_LIMIT  # as found, and as it will be left
    capabilities: dict[str, dict[str, object]] = field(default_factory=dict)  # by extension
    handshakes: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_HANDSHAKES))
    listeners: Listeners = field(default_factory=Listeners)
    numbers: "itertools.count[int]" = field(default_factory=lambda: itertools.count(1))

    @classmethod
    @contextlib.asynccontextmanager
    async def open(cls, settings: Settings) -> AsyncIterator[Self]:
        async with super().open(settings) as target:
            target.secret = settings.credentials.main
            with contextlib.closing(target.listeners):
                yield target

    @property
    def codec(self) -> Codec:
        return codec_for(self.dialect)

    @property
    def vendor_references(self) -> tuple[str, ...]:
        return tuple(each.reference for each in self.vendors)

    def has_added_meaning(self, data: bytes) -> bool:
        """Whether these bytes are malformed in plain TBus, and a packet to the vendors named."""
        if not self.vendors or _is_packet(self.codec, data):
            return False
        return _is_packet(codec_for(self.dialect, self.vendor_references), data)

    @property
    def is_private(self) -> bool:
        """Whether a connection without TLS may go only to this machine."""
        return self.secret is not None and not self.credentials.allows_plain

    @property
    def most_stored(self) -> int:
        allowed = _DISRUPTIVE_STORED_ITEMS if self.disruptive else GENTLE_STORED_ITEMS
        return min(allowed, self.memory_limit)

    def must_run_alone(self, case: Case) -> bool:
        return self.fails_on_neighbour_loss and (case.mesh or case.stage is Stage.STORE)

    @property
    def item_timeout(self) -> int:
        """A Timeout that outlasts any case, and is short if the item is left behind."""
        waiting = 30 * self.round_trip + max(0, 3 * (self.timeout - REPLY_SECONDS))
        packets = _MOST_STORED_BY_A_CASE if self.disruptive else _MOST_PACKETS_AHEAD
        return math.ceil(10 + waiting + self.pace.is_slow * packets * self.pace.packet_seconds)

    @property
    def topic_prefix(self) -> str:
        return SYSTEM_TOPIC_PREFIX if self.has_wildcard_subscriber else ""

    def set_round_trip(self, seconds: float) -> None:
        self.round_trip = seconds
        if self.has_high_latency:
            # Most of a handshake is then spent on the wire, not in the broker.
            self.handshakes = asyncio.Semaphore(_HANDSHAKES + _MORE_HANDSHAKES_WHEN_FAR)


def _is_packet(codec: Codec, data: bytes) -> bool:
    try:
        codec.decode(data)
    except MalformedPacket:
        return False
    return True
