"""What both ends know of the TBus packets in a frame. `wire` is the module of those packets."""

from collections.abc import Iterator
from typing import Any, NamedTuple


class Refused(NamedTuple):
    """The payload of the message that returns a PUBLISH to its sender (RETCP-19)."""

    code: int
    why: str
    packet: bytes

    def encode(self, codec: Any) -> bytes:
        return bytes([self.code]) + bytes(codec.encode_string(self.why)) + self.packet

    @classmethod
    def decode(cls, codec: Any, payload: bytes) -> "Refused":
        why, length = codec.decode_string(payload[1:])
        return cls(payload[0], why, payload[1 + length :])


def packets_in(codec: Any, data: bytes) -> Iterator[bytes]:
    """The last may be unfinished."""
    start = 0
    while start < len(data):
        end = codec.frame_end(data, start)
        end = end if end > start else len(data)
        yield data[start:end]
        start = end


def single_packets_in(wire: Any, codec: Any, data: bytes) -> Iterator[bytes]:
    """With the content of each BULK in its place."""
    for packet in packets_in(codec, data):
        if codec.packet_type(packet) == wire.Bulk.TYPE and codec.frame_end(packet) == len(packet):
            yield from packets_in(codec, packet[codec.body_start(packet) :])
        else:
            yield packet


def dialect_sample(wire: Any, codec: Any) -> bytes:
    """Bytes that differ between any two dialects that would misread each other's store."""
    packets = (
        wire.Subscribe(packet_id=1, topic_filter="a"),
        wire.Disconnect(reason=0, reason_string="a"),
        wire.Publish(
            request=True, topic="a", payload=b"", timeout=1, packet_id=2, response_destination="b"
        ),
    )
    return b"".join([*map(codec.encode, packets), codec.encode_varint(0x80)])
