"""What the oracle knows: who is connected, with which filters, and what became of each PUBLISH."""

import math
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from tbus.codec import wire
from tbus.conformance.suites.tbus.harness.client import Client
from tbus.conformance.transport.listener import Listener


class Match(IntEnum):
    NO = 0
    MAYBE = 1
    YES = 2


def match(topic_filter: str, topic: str) -> Match:
    if not topic_filter.endswith(wire.WILDCARD):
        return Match.YES if topic_filter == topic else Match.NO
    prefix = topic_filter.removesuffix(wire.WILDCARD)
    if topic + wire.LEVEL_SEPARATOR == prefix:
        return Match.MAYBE  # SUB-9
    if not prefix and topic.startswith(wire.SYSTEM_TOPIC_PREFIX):
        return Match.MAYBE  # SUB-9
    return Match.YES if topic.startswith(prefix) else Match.NO


def matching_rule(topic_filter: str) -> str:
    return "SUB-4" if "+" in topic_filter else "SUB-3" if wire.WILDCARD in topic_filter else "SUB-2"


@dataclass(eq=False)
class Peer:
    """A client or a simulated neighbour, through all its connections."""

    name: str
    client_id: str = ""
    client: Client | None = None
    listener: Listener | None = None
    # How often each filter was subscribed. 0: it may be left from a second SUBSCRIBE (SUB-8).
    filters: dict[str, int] = field(default_factory=dict)
    # Filters that it does not hold, with the rule that says so.
    ended: dict[str, str] = field(default_factory=dict)
    has_left: bool = False

    @property
    def is_neighbour(self) -> bool:
        return self.name.startswith("n")

    @property
    def online(self) -> Client:
        assert self.client
        return self.client

    def match(self, topic: str) -> Match:
        best = Match.NO
        for each, count in self.filters.items():
            best = max(best, min(match(each, topic), Match.YES if count else Match.MAYBE))
        return best

    def gets_one_copy(self, topic: str) -> bool:
        return [count for each, count in self.filters.items() if match(each, topic)] == [1]


class Explanation(NamedTuple):
    """The rule to blame if an item comes out of the store, or stays in it, when it should not."""

    rule: str
    why: str


_NOT_STORED = Explanation("STORE-2", "it was not to be stored")
KEPT = "it is kept"  # as an explanation's `why`: the rule is one that promises to spare the item

Key = tuple[str | None, bytes, int | None]


def key_of(packet: wire.Publish) -> Key:
    is_numbered = packet.request or packet.response
    return packet.topic, packet.payload, packet.packet_id if is_numbered else None


@dataclass(eq=False)
class Item:
    """A message, request or response. A response's owner is its requester."""

    packet: wire.Publish
    owner: Peer
    serial: int
    explanation: Explanation = _NOT_STORED
    # A request's state in the life cycle, or "unknown" once a FREE choice decides it.
    state: str = "new"
    # The connections that got it, and how each saw it.
    holders: dict[Client, wire.Publish] = field(default_factory=dict)
    acknowledged_by: set[Client] = field(default_factory=set)
    released: set[Client] = field(default_factory=set)  # holders that are owed no cancel
    request: "Item | None" = None  # of a response
    # Its Timeout runs out between these two moments.
    earliest_end: float = math.inf
    latest_end: float = math.inf

    @property
    def topic(self) -> str:
        return self.packet.topic or ""
