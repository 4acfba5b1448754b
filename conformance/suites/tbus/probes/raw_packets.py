"""Packets of a dialect that is only partly known: any property id can be written, and any is read.

A codec would refuse these packets. They are read with the tree decoder instead, through a copy of
the schema in which texts and property blocks are plain bytes.
"""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

from tbus.codec import codec_for, wire
from tbus.codec.tree import Part, dissect
from tbus.spec import Dialect
from tbus.spec.protocols.tbus.protocol import tbus
from tbus.spec.schema import model
from tbus.spec.schema.analysis import fields_of

# For each property that may be in a block, whether given bytes can be its value.
Plausible = Mapping[str, Callable[[bytes], object]]


@dataclass(frozen=True)
class Entry:
    id: int
    value: bytes


@dataclass(frozen=True)
class RawPacket:
    """A packet from the broker, with its fields as bytes and its properties left in one piece."""

    name: str
    flags: frozenset[str]
    fields: dict[str, bytes]  # as many as could be read
    is_whole: bool  # it has all of its fields, and nothing more

    @property
    def block(self) -> bytes:
        return self.fields.get("properties", b"")

    @property
    def payload(self) -> bytes:
        return self.fields.get("payload", b"")


def anything(value: bytes) -> bool:
    return True


class RawCodec:
    """All of a dialect but its property ids. Compiling a codec for each guess would be too slow."""

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self._codec = codec_for(dialect)
        self._schema = tbus(dialect).schema
        self._layouts = {each.tag: [*_layouts(each)] for each in self._schema.messages}

    def encode(self, packet: wire.Packet, ids: Mapping[str, int]) -> bytes:
        tree = dissect(self._schema, self._codec.encode(packet))
        for block in (part for part in tree.walk() if part.name == "properties"):
            for entry in block.parts:
                entry.data = bytes([ids[entry.name]])
            block.parts.sort(key=lambda entry: entry.data)
        return tree.encode()

    def decode(self, data: bytes) -> RawPacket | None:
        """The packet that `data` begins with, if all its bytes are there and its type is known."""
        for cut, layout in enumerate(self._layouts.get(self._codec.packet_type(data), ())):
            if tree := _dissect(layout, data):
                flags = frozenset(name for name, it in tree["header"].value.items() if it is True)
                fields = {part.name: part.data for part in tree["body"].parts}
                return RawPacket(tree.name, flags, fields, not (cut or tree["body"].trailer))
        return None

    def split(self, data: bytes, start: int = 0) -> tuple[list[RawPacket], int]:
        """The readable packets from `start`, with BULK unpacked, and where they end."""
        packets: list[RawPacket] = []
        for frame in self._frames(data, start):
            start += len(frame)
            is_bulk = self._codec.packet_type(frame) == wire.Bulk.TYPE
            inner = self._frames(frame, self._codec.body_start(frame)) if is_bulk else [frame]
            packets += filter(None, map(self.decode, inner))
        return packets, start

    def read(self, block: bytes, plausible: Plausible, *required: str) -> dict[str, Entry]:
        """The entries on which all ways to read the block agree."""
        allowed = [each.field for each in self._schema.entries if each.field.title in plausible]
        readings = [
            reading
            for reading in _readings(block, allowed, plausible)
            if all(name in reading for name in required)
        ]
        return {
            name: entry
            for name, entry in (readings[0] if readings else {}).items()
            if all(reading.get(name) == entry for reading in readings)
        }

    def _frames(self, data: bytes, start: int) -> Iterator[bytes]:
        with contextlib.suppress(wire.MalformedPacket):
            while start < (end := self._codec.frame_end(data, start)) <= len(data):
                yield data[start:end]
                start = end


raw_codec_for = cache(RawCodec)


def _readings(
    block: bytes, allowed: Sequence[model.Field], plausible: Plausible
) -> Iterator[dict[str, Entry]]:
    if not block:
        yield {}
    for each in allowed if block else ():
        tree = _dissect(_message(each.title, _as_bytes(each)), block[1:])
        if tree and plausible[each.title](value := tree.parts[0].data):
            others = [other for other in allowed if other is not each]
            for reading in _readings(block[1 + tree.end :], others, plausible):
                yield {each.title: Entry(block[0], value), **reading}


def _layouts(message: model.Message) -> Iterator[model.Message]:
    """The message with all fields of its body, then with ever fewer. Each allows a longer body."""
    header, body = message.struct.fields
    assert isinstance(body.type, model.Sized)
    fields = tuple(map(_as_bytes, fields_of(body.type)))
    for count in reversed(range(len(fields) + 1)):
        sized = replace(body.type, content=model.Struct("", fields[:count]), padding=0)
        yield _message(message.name, header, replace(body, type=sized))


def _as_bytes(field: model.Field) -> model.Field:
    if isinstance(field.type, model.Sized):
        return replace(field, type=replace(field.type, content=model.Bytes()))
    return replace(field, type=model.Bytes()) if isinstance(field.type, model.List) else field


def _message(name: str, *fields: model.Field) -> model.Message:
    return model.Message(name, "", None, model.Struct(name, fields))


def _dissect(message: model.Message, data: bytes) -> Part | None:
    schema = model.Schema(model.Frame(model.Struct("", ()), None, None), (message,), (), (), ())
    try:
        return dissect(schema, data)
    except wire.MalformedPacket:
        return None
