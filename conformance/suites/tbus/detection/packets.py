"""Packets of a dialect that is only partly known: any id can be written, and any is read."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from tbus.codec import codec_for, wire
from tbus.codec.anatomy import anatomy
from tbus.spec import Dialect
from tbus.spec.model import Field, Kind, Property
from tbus.spec.walker import model_for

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
    fields: dict[str, bytes] = field(default_factory=dict)

    @property
    def block(self) -> bytes:
        return self.fields.get("properties", b"")

    @property
    def payload(self) -> bytes:
        return self.fields.get("payload", b"")


def anything(value: bytes) -> bool:
    return True


class Framing:
    """All of a dialect but its ids. Rendering a codec for each guess would take too long."""

    def __init__(self, dialect: Dialect) -> None:
        self._model = model_for(dialect)
        self.lengths = codec_for(Dialect(varint_order=dialect.varint_order))

    def encode(self, packet: wire.Packet, ids: Mapping[str, int]) -> bytes:
        tree = anatomy(packet, self._model)
        for block in (part for part in tree.walk() if part.name == "properties"):
            for entry in block.parts:
                entry.data = bytes([ids[entry.name]])
            block.parts.sort(key=lambda entry: entry.data)
        return tree.encode(self.lengths)

    def split(self, data: bytes, start: int = 0) -> tuple[list[RawPacket], int]:
        """The readable packets from `start`, with BULK unpacked, and where they end."""
        packets: list[RawPacket] = []
        for frame in self._frames(data, start):
            start += len(frame)
            is_bulk = self.lengths.packet_type(frame) == wire.Bulk.TYPE
            inner = self._frames(frame, self.lengths.body_start(frame)) if is_bulk else [frame]
            packets += filter(None, map(self._decode, inner))
        return packets, start

    def read(self, block: bytes, plausible: Plausible, *required: str) -> dict[str, Entry]:
        """The entries on which all ways to read the block agree."""
        allowed = [each for each in self._model.properties if each.title in plausible]
        readings = [
            reading
            for reading in self._readings(block, allowed, plausible)
            if all(name in reading for name in required)
        ]
        return {
            name: entry
            for name, entry in (readings[0] if readings else {}).items()
            if all(reading.get(name) == entry for reading in readings)
        }

    def _readings(
        self, block: bytes, allowed: Sequence[Property], plausible: Plausible
    ) -> Iterator[dict[str, Entry]]:
        if not block:
            yield {}
        for each in allowed if block else ():
            value, rest = self._take(each, block[1:])
            if value is not None and plausible[each.title](value):
                others = [other for other in allowed if other is not each]
                for reading in self._readings(rest, others, plausible):
                    yield {each.title: Entry(block[0], value), **reading}

    def _frames(self, data: bytes, start: int) -> Iterator[bytes]:
        try:
            while start < (end := self.lengths.frame_end(data, start)) <= len(data):
                yield data[start:end]
                start = end
        except wire.MalformedPacket:
            return

    def _decode(self, frame: bytes) -> RawPacket | None:
        number = self.lengths.packet_type(frame)
        layout = next((each for each in self._model.packets if each.type == number), None)
        if layout is None:
            return None
        flags = frozenset(flag.name for flag in layout.flags if frame[0] & flag.mask)
        received, rest = RawPacket(layout.name, flags), frame[self.lengths.body_start(frame) :]
        for each in layout.body:
            if each.when.holds(frame[0]):
                value, rest = self._take(each, rest)
                if value is None:
                    break
                received.fields[each.name] = value
        return received

    def _take(self, layout: Field, data: bytes) -> tuple[bytes | None, bytes]:
        """The value that `data` begins with, if it is all there, and what follows."""
        size, start = layout.size or len(data), 0
        if layout.kind in (Kind.STRING, Kind.PROPERTIES):
            try:
                size, start = self.lengths.decode_varint(data)
            except wire.MalformedPacket:
                return None, b""
        value = data[start : start + size]
        return value if len(value) == size else None, data[start + size :]
