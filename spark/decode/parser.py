"""Questions about the bytes at one place in a stream, answered by the codec."""

import re
from dataclasses import fields
from typing import Any

from tbus.codec.runtime import MalformedPacket
from tbus.spec.model import VARINT_BYTES, Kind, Model

from ..protocols.tbus.plan import Schema

INCOMPLETE = -1
TEXT = re.compile(r"[^\x00-\x1f]+")  # such as people choose for topics and ids
_LONGEST_LIKELY_PACKET = 32 << 20
_HEAD_BYTES = 1024  # enough of a packet to hold all but its payload


class Grammar:
    openings = ("CONNACK", "CONNECT")  # of the broker, and of the client

    def __init__(self, schema: Schema) -> None:
        self.codec = schema.codec
        self.model = model = schema.model
        by_type = {packet.type: packet for packet in model.packets}
        self.packet_types = [by_type.get(header >> model.type_shift) for header in range(0x100)]
        self.may_begin = first_bytes(model)

    def decode(self, data: bytes) -> Any:
        return self.codec.decode(data)

    def end_of(self, data: bytes, at: int, stop: int) -> int:
        """Where the packet at `at` says that it ends, reading nothing from `stop` on."""
        size = self.codec.frame_end(data[at : min(at + 1 + VARINT_BYTES, stop)])
        return INCOMPLETE if size < 0 else at + size

    def read(self, data: bytes, at: int, stop: int) -> tuple[Any, int]:
        """The packet at `at` and its end; None if it is not whole. Raises MalformedPacket."""
        end = self.end_of(data, at, stop)
        if at < end <= stop:
            return self.decode(data[at:end]), end
        if not self.may_begin[data[at]]:
            self.codec.decode(data[at : at + 1] + b"\0")  # raises, and says why
        return None, end

    def walk(self, data: bytes, at: int, stop: int, starts: list[int]) -> int:
        """Add the starts of the whole packets from `at` on, unchecked. Gives where they stop."""
        add, last = starts.append, stop - 1
        try:
            while at < last:
                size = data[at + 1]
                end = at + 2 + size if size < 0x80 else self.end_of(data, at, stop)
                if not at < end <= stop:
                    break
                add(at)
                at = end
        except MalformedPacket:
            pass
        return at

    def is_telling(self, data: bytes, at: int, stop: int) -> bool:
        """Whether a whole packet with text is at `at`, which no other protocol would make."""
        try:
            packet = self.read(data, at, stop)[0] if at < stop else None
        except MalformedPacket:
            return False
        if inside := getattr(packet, "packets", None):
            packet = inside[0]
        values = [getattr(packet, each.name) for each in fields(packet)] if packet else []
        return any(isinstance(value, str) and TEXT.fullmatch(value) for value in values)

    def could_begin(self, data: bytes, at: int, stop: int) -> bool:
        """Whether the packet at `at` is worth waiting for, judged by its first bytes."""
        if self.end_of(data, at, stop) - at > _LONGEST_LIKELY_PACKET:
            return False
        if stop - at <= _HEAD_BYTES:
            return True
        packet_type = self.packet_types[data[at]]
        last = packet_type.body[-1].kind if packet_type and packet_type.body else None
        body = self.codec.body_start(data, at)
        try:
            if last is Kind.PACKETS:
                packet, _ = self.read(data, body, stop)
                return packet is not None or self.could_begin(data, body, stop)
            head = data[body : at + _HEAD_BYTES]
            length = self.codec.encode_varint(len(head))
            packet = self.codec.decode(data[at : at + 1] + length + head)
        except (MalformedPacket, RecursionError):
            return False
        return last is Kind.BYTES and is_credible(packet)


def first_bytes(model: Model) -> list[bool]:
    """For each byte, whether a packet may begin with it."""
    may_begin = [False] * 0x100
    for packet in model.packets:
        for header in range(packet.header, packet.header + (1 << model.type_shift)):
            may_begin[header] = not header & packet.reserved_mask | packet.forbidden.holds(header)
    return may_begin


def is_credible(packet: Any) -> bool:
    """Zeros read as an empty topic, which nobody sends."""
    return getattr(packet, "topic", None) != ""
