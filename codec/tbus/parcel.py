"""A large PUBLISH whose payload is kept apart, and its envelope in the extension `local`."""

from dataclasses import replace
from typing import TYPE_CHECKING

from tbus.spec.protocols.tbus.extensions.local import ENVELOPE, LOCAL_TOPIC, SMALLEST_SHARED_BYTES

from .. import wire

if TYPE_CHECKING:
    from tbus.common.memory import Memory


class Parcel:
    """It stands in a queue for the encoded packet, whose length, first byte and bytes it has."""

    def __init__(self, codec: wire.Codec, packet: wire.Publish, payload: "bytes | Memory") -> None:
        self.payload = payload
        self._codec, self._priority = codec, packet.priority
        self._bare = bare = codec.encode(replace(packet, payload=b""))
        body = bare[codec.body_start(bare, 0) :]
        length = codec.encode_varint(len(body) + len(payload))
        self._head = bare[: codec.length_field[1]] + length + body

    def __len__(self) -> int:
        return len(self._head) + len(self.payload)

    def __getitem__(self, index: int) -> int:
        return self._head[index]

    def __bytes__(self) -> bytes:
        return self._head + bytes(self.payload)

    def envelope(self, number: int) -> bytes:
        """What is sent in its place, once the payload has left as descriptor `number`."""
        content = ENVELOPE.pack(number, len(self.payload)) + self._bare
        packet = wire.Publish(topic=LOCAL_TOPIC, priority=self._priority, payload=content)
        return self._codec.encode(packet)


def open_envelope(codec: wire.Codec, content: bytes) -> tuple[int, int, wire.Publish]:
    """The descriptor's number, the payload's size, and the packet without it. Raises ValueError."""
    packet = codec.decode(content[ENVELOPE.size :])
    if not isinstance(packet, wire.Publish) or packet.payload or packet.topic == LOCAL_TOPIC:
        raise ValueError("it must hold a PUBLISH on another topic, without its payload")
    number, size = ENVELOPE.unpack_from(content)
    if size < SMALLEST_SHARED_BYTES:
        raise ValueError(f"a payload of {size} bytes must be sent as it is")
    return number, size, packet
