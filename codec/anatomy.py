"""A packet as a tree of its encoded parts, for writing what the strict encoder refuses to."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from tbus.spec.model import Field, Kind, Model

from .wire import Codec, Packet


@dataclass
class Part:
    """Bytes, then more parts; if `sized`, all behind a length that follows every edit."""

    name: str
    data: bytes = b""
    parts: list["Part"] = field(default_factory=list)
    sized: bool = False
    # Written in place of the true length.
    false_length: bytes | None = None

    def content(self, codec: Codec) -> bytes:
        return self.data + b"".join(part.encode(codec) for part in self.parts)

    def encode(self, codec: Codec) -> bytes:
        content = self.content(codec)
        if self.false_length is not None:
            return self.false_length + content
        return codec.encode_varint(len(content)) + content if self.sized else content

    def walk(self) -> Iterator["Part"]:
        yield self
        for part in self.parts:
            yield from part.walk()

    def __getitem__(self, name: str) -> "Part":
        """The first part of that name: "header", "body", a field, or a property's title."""
        for part in self.walk():
            if part.name == name:
                return part
        raise KeyError(name)


def anatomy(packet: Packet, model: Model) -> Part:
    layout = model.packet(packet.NAME)
    header = layout.header + sum(flag.mask for flag in layout.flags if getattr(packet, flag.name))
    body = [
        _field(each, packet, model)
        for each in layout.body
        if each.kind is Kind.PROPERTIES or getattr(packet, each.name) is not None
    ]
    return Part(
        packet.NAME, parts=[Part("header", bytes([header])), Part("body", parts=body, sized=True)]
    )


def over_long_varint(value: int, model: Model, codec: Codec, size: int | None = None) -> bytes:
    """`value` padded with zero groups: by one, or to `size` bytes."""
    shortest = codec.encode_varint(value)
    padding = size - len(shortest) if size else 1
    if model.dialect.varint_order == "high-first":
        return b"\x80" * padding + shortest
    return bytes(group | 0x80 for group in shortest) + b"\x80" * (padding - 1) + b"\0"


def _field(layout: Field, packet: Packet, model: Model) -> Part:
    if layout.kind is not Kind.PROPERTIES:
        return _value(layout, getattr(packet, layout.name), model)
    entries = [
        Part(each.title, bytes([each.id]), [_value(each, value, model)])
        for each in layout.properties
        if (value := getattr(packet, each.name)) is not None
    ]
    return Part(layout.name, parts=entries, sized=True)


def _value(layout: Field, value: Any, model: Model) -> Part:
    if layout.kind is Kind.UINT:
        return Part(layout.name, value.to_bytes(layout.size, model.dialect.byte_order))
    if layout.kind is Kind.STRING:
        return Part(layout.name, value.encode(), sized=True)
    if layout.kind is Kind.PACKETS:
        return Part(layout.name, parts=[anatomy(inner, model) for inner in value])
    return Part(layout.name, value)
