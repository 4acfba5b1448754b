"""The store: what waits for a subscriber or a requester, and what is dropped when it is full."""

import itertools
import math
from collections import OrderedDict
from collections.abc import Callable
from typing import Protocol

from tbus.codec import wire

from .connection import Connection
from .limits import RECORD_SIZE
from .log import Log
from .timers import Timers
from .topics import TopicIndex

_SECONDS_BETWEEN_WARNINGS = 5.0


class Owner(Protocol):
    """Whoever stored an item, and decides what happens to it."""

    def restore(self, item: "Item", subscriber: Connection) -> None: ...
    def offer(self, item: "Item", neighbor: Connection) -> None: ...
    def evicted(self, item: "Item") -> None: ...


class Item:
    """A stored PUBLISH: a message, a request or a response."""

    __slots__ = ("owner", "packet", "rank", "sequence", "since", "size")

    def __init__(self, packet: wire.Publish, owner: Owner, sequence: int, since: float) -> None:
        self.since = since
        self.packet = packet
        self.owner = owner
        self.sequence = sequence
        texts = len(packet.topic or "") + len(packet.response_destination or "")
        self.size = RECORD_SIZE + texts + len(packet.payload)
        # The lowest rank is dropped first (STORE-5, STORE-7).
        self.rank = 2 * packet.priority + (packet.request or packet.response)

    def delivery_order(self) -> tuple[bool, int]:
        return not self.packet.priority, self.sequence  # STORE-8


class Store:
    def __init__(self, timers: Timers, log: Log, byte_limit: int) -> None:
        self.limit = wire.DEFAULT_MEMORY_LIMIT
        self.byte_limit = byte_limit
        self.size = 0
        self._too_large: Item | None = None
        self._timers = timers
        self._log = log
        self._ranks: list[OrderedDict[Item, None]] = [OrderedDict() for _ in range(4)]
        self._by_topic: TopicIndex[Item] = TopicIndex()
        self._sequence = itertools.count()
        self.evictions = 0
        self.on_added: list[Callable[[Item], None]] = []
        self.on_discarded: list[Callable[[Item], None]] = []
        self._warned_at = -math.inf

    def __len__(self) -> int:
        return sum(map(len, self._ranks))

    def __contains__(self, item: Item) -> bool:
        return item in self._ranks[item.rank]

    def count_by_rank(self) -> list[int]:
        return [len(rank) for rank in self._ranks]

    def add(self, packet: wire.Publish, owner: Owner) -> Item:
        """Take an item even beyond the limit; the owner calls `trim` once it is ready."""
        packet.payload = bytes(packet.payload)  # it may have come as shared memory
        item = Item(packet, owner, next(self._sequence), self._timers.now)
        self._ranks[item.rank][item] = None
        self.size += item.size
        if item.size > self.byte_limit:
            self._too_large = item
        if packet.topic is not None:
            self._by_topic.add(packet.topic, item)
        for observer in self.on_added:
            observer(item)
        return item

    def discard(self, item: Item) -> None:
        if item in self:
            del self._ranks[item.rank][item]
            self.size -= item.size
            if item.packet.topic is not None:
                self._by_topic.remove(item.packet.topic, item)
            for observer in self.on_discarded:
                observer(item)

    def match(self, topic_filter: str) -> list[Item]:
        return sorted(self._by_topic.match(topic_filter), key=Item.delivery_order)

    def trim(self) -> None:
        """Evict down to the limit; among equals, the oldest goes (STORE-10)."""
        while len(self) > self.limit or self.size > self.byte_limit:
            # What could never fit must not push out the rest.
            victim = self._too_large or next(iter(next(rank for rank in self._ranks if rank)))
            self._too_large = None
            self.discard(victim)
            self._count_eviction()
            victim.owner.evicted(victim)

    def _count_eviction(self) -> None:
        self.evictions += 1
        if self._timers.now >= self._warned_at + _SECONDS_BETWEEN_WARNINGS:
            self._warned_at = self._timers.now
            self._log.warn(
                "store full",
                limit=self.limit,
                byte_limit=self.byte_limit,
                evicted_so_far=self.evictions,
            )
