"""Whole packets and records: reading them, and the header that tells their type and size."""

from __future__ import annotations

from typing import Any, NamedTuple

from scapy.packet import Packet

from .reader import Expression, Reader, State
from .schema import DissectionError
from .values import Part


class Decoded(NamedTuple):
    """What a layer is made from. Making one is slow, and often only validity matters."""

    layer: Any
    field_values: dict[str, Any]
    data: bytes


def decode(layer: Any, reader: Reader) -> Decoded:
    """A packet, or a record that stands alone."""
    start, state = reader.at, State()
    state.variant, state.field_values = layer.VARIANT, {}
    layer.LAYOUT.read(reader, state)
    return Decoded(layer, state.field_values, reader.data[start : reader.at])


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

    def size_at(self, reader: Reader) -> int:
        """The size of a whole packet, which need not be valid. It leaves the reader where it is."""
        assert self.size
        start, state = reader.at, State()
        self.up_to_tag.read(reader, state)
        self.rest.read(reader, state)
        end, reader.at = reader.end_after(self.size(state)), start
        return end - start


class Variant:
    """The packets of one side or of one version. Most protocols have a single variant."""

    def __init__(
        self, frame: Frame, layers: dict[int, Any], names: dict[int, str], sender: str = ""
    ) -> None:
        self.frame, self.layers, self.names, self.sender = frame, layers, names, sender
        for layer in layers.values():
            layer.VARIANT = self

    def decode(self, reader: Reader) -> Decoded:
        tag = self.frame.tag_at(reader)
        if tag not in self.layers:
            raise DissectionError(f"reserved {self.frame.tag.rpartition('.')[2]} {tag}")
        return decode(self.layers[tag], reader)


class Record(Part):
    """A layer as the value of a field.

    Expressions name fields by their path from the packet. So a layer that stands in several places
    may need another `layout` in each.
    """

    is_layer = True

    def __init__(self, layer: Any, layout: Part | None = None) -> None:
        self.layer, self.layout = layer, layout or layer.LAYOUT

    def blank(self) -> Any:
        return self.layer()

    def read(self, reader: Reader, state: State) -> Decoded:
        start, outer_values = reader.at, state.field_values
        values = state.field_values = {}
        self.layout.read(reader, state)
        state.field_values = outer_values
        return Decoded(self.layer, values, reader.data[start : reader.at])

    def write(self, value: Any, state: State) -> bytes:
        if not isinstance(value, self.layer):
            raise ValueError(f"{state.field_name} is a {self.layer.__name__}, not {value!r}")
        state.layers.append(value if value.explicit else next(iter(value)))
        data = self.layout.write(None, state)
        state.layers.pop()
        return data


class AnyPacket(Part):
    """A whole packet of the same protocol inside another."""

    is_layer = True

    def __init__(self, excluded: tuple[str, ...]) -> None:
        self.excluded = excluded

    def read(self, reader: Reader, state: State) -> Any:
        variant = state.variant
        name = variant.names.get(variant.frame.tag_at(reader))
        if name in self.excluded:
            raise DissectionError(f"a {name} is not allowed here")
        return variant.decode(reader)

    def write(self, value: Packet | None, state: State) -> bytes:
        return b"" if value is None else bytes(value)
