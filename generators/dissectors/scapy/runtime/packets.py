"""Whole packets and records: reading them, and finding where a packet ends."""

from __future__ import annotations

from typing import Any, NamedTuple

from scapy.packet import Packet

from .reader import Expression, Reader, State, Truncated
from .schema import FRAME, LAYERS, TYPE_NAMES, DissectionError
from .values import Part


class Decoded(NamedTuple):
    """What a layer is made from. Making one is slow, and often only validity matters."""

    layer: Any
    field_values: dict[str, Any]
    data: bytes


def decode(layer: Any, reader: Reader, state: State) -> Decoded:
    start, outer_values = reader.at, state.field_values
    values = state.field_values = {}
    layer.LAYOUT.read(reader, state)
    state.field_values = outer_values
    return Decoded(layer, values, reader.data[start : reader.at])


def decode_packet(reader: Reader) -> Decoded:
    tag = FRAME.tag_at(reader)
    if tag not in LAYERS:
        raise DissectionError(f"reserved {FRAME.tag.rpartition('.')[2]} {tag}")
    return decode(LAYERS[tag], reader, State())


class Frame:
    """The header that all packets share. Without a `size`, only reading a packet finds its end."""

    def __init__(
        self, up_to_tag: Part, rest: Part, tag: str = "", size: Expression | None = None
    ) -> None:
        self.up_to_tag, self.rest, self.tag, self.size = up_to_tag, rest, tag, size

    def tag_at(self, reader: Reader) -> Any:
        """It leaves the reader where it is. Where all packets are of one type, the tag is 0."""
        start, state = reader.at, State()
        self.up_to_tag.read(reader, state)
        reader.at = start
        return state[self.tag]

    def take(self, reader: Reader) -> bytes:
        """The bytes of one packet. Where the header has a size, they need not be valid."""
        if self.size is None:
            return decode_packet(reader).data
        start, state = reader.at, State()
        self.up_to_tag.read(reader, state)
        self.rest.read(reader, state)
        reader.skip(self.size(state))
        return reader.data[start : reader.at]


class Record(Part):
    """A layer as the value of a field."""

    is_layer = True

    def __init__(self, layer: Any) -> None:
        self.layer = layer

    def blank(self) -> Any:
        return self.layer()

    def read(self, reader: Reader, state: State) -> Decoded:
        return decode(self.layer, reader, state)

    def write(self, value: Any, state: State) -> bytes:
        if not isinstance(value, self.layer):
            raise ValueError(f"{state.field_name} is a {self.layer.__name__}, not {value!r}")
        state.layers.append(value if value.explicit else next(iter(value)))
        data: bytes = value.LAYOUT.write(None, state)
        state.layers.pop()
        return data


class AnyPacket(Part):
    """A whole packet of the same protocol inside another."""

    is_layer = True

    def __init__(self, excluded: tuple[str, ...]) -> None:
        self.excluded = excluded

    def read(self, reader: Reader, state: State) -> Decoded:
        name = TYPE_NAMES.get(FRAME.tag_at(reader))
        if name in self.excluded:
            raise DissectionError(f"a {name} is not allowed here")
        if FRAME.size is None:
            return decode_packet(reader)
        data = FRAME.take(reader)
        return decode_packet(Reader(data, 0, len(data)))

    def write(self, value: Packet | None, state: State) -> bytes:
        return b"" if value is None else bytes(value)


def first_packet(data: bytes, at: int = 0) -> bytes:
    """All the rest, if nothing tells where the packet ends."""
    try:
        return FRAME.take(Reader(data, at))
    except DissectionError:
        return data[at:]


def size_of_whole_packets(data: bytes) -> int:
    """Bytes that cannot begin a packet count too, because waiting would not make them valid."""
    reader = Reader(data)
    while reader.left:
        start = reader.at
        try:
            FRAME.take(reader)
        except Truncated:
            return start if may_begin_packet(data, start) else len(data)
        except DissectionError:
            break
    return len(data)


def may_begin_packet(data: bytes, at: int) -> bool:
    try:
        return FRAME.tag_at(Reader(data, at)) in LAYERS
    except Truncated:
        return True


def are_valid_packets(data: bytes) -> bool:
    reader = Reader(data)
    try:
        while reader.left:
            decode_packet(reader)
    except DissectionError:
        return False
    return bool(data)
