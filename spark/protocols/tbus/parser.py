"""What is likely in TBus traffic. It helps to find packets where a stream's start was missed."""

import re
from dataclasses import fields
from typing import Any

from tbus.codec.runtime import MalformedPacket
from tbus.spark.decode.layout import open_end
from tbus.spark.decode.parser import Parser
from tbus.spark.decode.wire import WireFormat
from tbus.spec.protocols.tbus.acknowledgements import HANDSHAKE
from tbus.spec.schema.model import Bytes

TEXT = re.compile(r"[^\x00-\x1f]+")  # such as people choose for topics and ids
_HEAD_BYTES = 1024  # enough of a packet to hold all but its payload


class TBusParser(Parser):
    def __init__(self, wire: WireFormat) -> None:
        super().__init__(wire)
        # By tag: the type of what takes the rest of a packet, a payload or a list of packets.
        ends = {message.tag: open_end(message) for message in wire.schema.messages}
        self._open_ends = {tag: member.type for tag, member in ends.items() if member}

    def is_opening(self, packet: Any, from_client: bool) -> bool:
        return bool((HANDSHAKE.packet if from_client else HANDSHAKE.answer) == packet.NAME)

    def is_malformed_opening(self, error: MalformedPacket) -> bool:
        return error.packet == HANDSHAKE.packet

    def is_likely(self, packet: Any, data: bytes, is_supported: bool) -> bool:
        return self.is_plausible(packet)

    def is_plausible(self, packet: Any) -> bool:
        """Zeros read as an empty topic, which nobody sends."""
        return getattr(packet, "topic", None) != ""

    def could_begin(self, data: bytes, at: int, stop: int) -> bool:
        if not super().could_begin(data, at, stop):
            return False
        if stop - at <= _HEAD_BYTES:
            return True
        rest = self._open_ends.get(self.codec.packet_type(data, at))
        try:
            if rest is None or isinstance(rest, Bytes):
                return rest is not None and self.is_plausible(self.head(data, at, _HEAD_BYTES))
            body = self.codec.body_start(data, at)
            return self.read(data, body, stop)[0] is not None or self.could_begin(data, body, stop)
        except (MalformedPacket, RecursionError):
            return False

    def head(self, data: bytes, at: int, size: int) -> Any:
        """The packet at `at`, as if its payload ended `size` bytes after the packet's start."""
        body = data[self.codec.body_start(data, at) : at + size]
        return self.codec.decode(data[at : at + 1] + self.codec.encode_varint(len(body)) + body)

    def has_text_packet(self, data: bytes, at: int, stop: int) -> bool:
        """Whether a whole packet with text is at `at`, which no other protocol would make."""
        try:
            packet = self.read(data, at, stop)[0] if at < stop else None
        except MalformedPacket:
            return False
        if inside := getattr(packet, "packets", None):
            packet = inside[0]
        values = [getattr(packet, each.name) for each in fields(packet)] if packet else []
        return any(isinstance(value, str) and TEXT.fullmatch(value) for value in values)
