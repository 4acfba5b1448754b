"""What the broker will never take, as its answer to CONN states it (RETCP-18)."""

from typing import NamedTuple

from tbus.codec import wire
from tbus.spec.protocols.retcp.constants import REFUSED_TOPIC

from ...errors import InvalidTopic

_RESERVED_PREFIXES = (wire.WATCH_PREFIX, wire.LISTEN_PREFIX, wire.LABEL_PREFIX)


class Limits(NamedTuple):
    packet: int
    topic_length: int
    topic_depth: int

    @property
    def largest_frame(self) -> int:
        """The payload of a larger one is never read."""
        return max(self.packet, wire.GUARANTEED_PACKET_BYTES)

    @property
    def largest_delivery(self) -> int:
        """The broker adds a destination or a label to a packet, or a reason if it returns one."""
        return 2 * (self.largest_frame + self.topic_length)

    def check_topic(self, topic: str) -> None:
        if 4 * len(topic) > self.topic_length and len(topic.encode()) > self.topic_length:
            raise InvalidTopic(f"a topic is over the broker's limit of {self.topic_length} bytes")
        if len(topic) >= self.topic_depth and topic.count(wire.LEVEL_SEPARATOR) >= self.topic_depth:
            raise InvalidTopic(f"a topic is over the broker's limit of {self.topic_depth} levels")
        if topic.startswith(_RESERVED_PREFIXES) or topic in (wire.LABELS_FILTER, REFUSED_TOPIC):
            raise InvalidTopic(f"the topic {topic[:80]!r} is reserved for the broker")
