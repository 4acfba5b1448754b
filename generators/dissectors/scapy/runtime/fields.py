"""The parts that packets are declared with."""

from __future__ import annotations

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from scapy.fields import ConditionalField, Field, PacketListField, RawVal
from scapy.packet import Packet
from scapy.volatile import RandBin, RandNum, RandString

from .primitives import Reader, TBusError, encode_varint
from .schema import BYTE_ORDER, PROPERTY_TITLES, TYPE_NAMES, TYPE_SHIFT

Condition = Callable[[Any], Any]  # of a layer, or of the values read so far
LAYERS: dict[int, Any] = {}  # by type


def always(_: Any) -> bool:
    return True


def never(_: Any) -> bool:
    return False


class Part:
    """Parts nest as on the wire. Scapy is given their fields as one flat list."""

    def flattened(self) -> list[Any]:
        return [self]

    def read(self, reader: Reader, values: SimpleNamespace) -> None:
        raise NotImplementedError

    def write(self, layer: Packet) -> bytes:
        raise NotImplementedError


class Value(Part, Field[Any, Any]):
    def decode(self, reader: Reader) -> Any:
        raise NotImplementedError

    def encode(self, value: Any) -> bytes:
        raise NotImplementedError

    def read(self, reader: Reader, values: SimpleNamespace) -> None:
        setattr(values, self.name, self.decode(reader))

    def write(self, layer: Packet) -> bytes:
        value = layer.getfieldval(self.name)
        if value is None:
            return b""
        return bytes(value) if isinstance(value, RawVal) else self.encode(value)


class Uint(Value):
    """Takes the name of a code for its number."""

    def __init__(self, name: str, size: int, codes: dict[int, str] | None = None) -> None:
        self.codes = codes or {}
        super().__init__(name, 0)
        self.sz = size

    def any2i(self, pkt: Packet | None, x: Any) -> Any:
        if isinstance(x, list):
            return [self.any2i(pkt, each) for each in x]
        numbers = {name: number for number, name in self.codes.items()}
        if isinstance(x, str) and x not in numbers:
            raise ValueError(f"{self.name} is {' or '.join(['a number', *numbers])}, not {x!r}")
        return numbers[x] if isinstance(x, str) else x

    def i2repr(self, pkt: Packet | None, x: Any) -> str:
        return self.codes[x] if isinstance(x, int) and x in self.codes else repr(x)

    def randval(self) -> Any:
        return RandNum(0, 256**self.sz - 1)

    def decode(self, reader: Reader) -> int:
        return int.from_bytes(reader.take(self.sz), BYTE_ORDER)

    def encode(self, value: int) -> bytes:
        if not 0 <= value < 256**self.sz:
            raise ValueError(f"{self.name} is from 0 to {256**self.sz - 1}, not {value}")
        return value.to_bytes(self.sz, BYTE_ORDER)


class Bits(Uint):
    """Some bits of the first byte."""

    def __init__(
        self, name: str, mask: int, default: int = 0, codes: dict[int, str] | None = None
    ) -> None:
        super().__init__(name, 1, codes)
        self.default, self.mask, self.unit = default, mask, mask & -mask

    def randval(self) -> Any:
        return None  # fuzz() keeps a packet recognizable


class Flag(Bits):
    def randval(self) -> Any:
        return RandNum(0, 1)


class Measured(int):
    """A length that was dissected, not chosen: it is computed anew when the packet changes."""


class Length(Field[Any, Any]):
    def __init__(self, name: str) -> None:
        super().__init__(name, None)

    def enter(self, reader: Reader, values: SimpleNamespace) -> Reader:
        block = reader.block()
        setattr(values, self.name, Measured(block.left))
        return block

    def before(self, content: bytes, layer: Packet) -> bytes:
        length = layer.getfieldval(self.name)
        if length is None or isinstance(length, Measured):
            length = len(content)
        return (bytes(length) if isinstance(length, RawVal) else encode_varint(length)) + content


class Rest(Value):
    """The bytes to the end of the packet."""

    def __init__(self, name: str, default: str | bytes = b"") -> None:
        super().__init__(name, default)

    def i2repr(self, pkt: Packet | None, x: Any) -> str:
        return repr(x)

    def randval(self) -> Any:
        return RandBin(RandNum(0, 300))

    def decode(self, reader: Reader) -> Any:
        return reader.take(reader.left)

    def encode(self, value: str | bytes) -> bytes:
        return value.encode() if isinstance(value, str) else bytes(memoryview(value))


class Text(Rest):
    """Dissects as `str`. Takes `bytes` too, which need not be UTF-8."""

    def __init__(self, name: str) -> None:
        super().__init__(name, "")
        self.length = Length(f"{name}_length")

    def flattened(self) -> list[Any]:
        return [self.length, self]

    def randval(self) -> Any:
        return RandString(RandNum(0, 200))

    def read(self, reader: Reader, values: SimpleNamespace) -> None:
        try:
            setattr(values, self.name, self.decode(self.length.enter(reader, values)).decode())
        except UnicodeDecodeError:
            raise TBusError(f"bad UTF-8 in {self.name}") from None

    def write(self, layer: Packet) -> bytes:
        return self.length.before(super().write(layer), layer)


class When(Part):
    def __init__(self, condition: Condition, value: Value) -> None:
        self.condition, self.value = condition, value

    def flattened(self) -> list[Any]:
        return [ConditionalField(field, self.condition) for field in self.value.flattened()]

    def read(self, reader: Reader, values: SimpleNamespace) -> None:
        if self.condition(values):
            self.value.read(reader, values)

    def write(self, layer: Packet) -> bytes:
        return self.value.write(layer) if self.condition(layer) else b""


class Property(When):
    """On the wire unless it is None, which is the default of one that is not always required."""

    def __init__(self, number: int, value: Value, required: Condition = never) -> None:
        super().__init__(lambda layer: layer.getfieldval(value.name) is not None, value)
        self.number, self.required = number, required
        if required is not always:
            value.default = None

    def write(self, layer: Packet) -> bytes:
        return bytes([self.number]) + self.value.write(layer) if self.condition(layer) else b""


class Properties(Part):
    def __init__(self, name: str, *allowed: Property) -> None:
        self.length = Length(f"{name}_length")
        self.allowed = {each.number: each for each in allowed}

    def flattened(self) -> list[Any]:
        return [
            self.length,
            *(field for each in self.allowed.values() for field in each.flattened()),
        ]

    def read(self, reader: Reader, values: SimpleNamespace) -> None:
        block, unseen = self.length.enter(reader, values), dict(self.allowed)
        while block.left:
            [number] = block.take(1)
            if number not in PROPERTY_TITLES:
                raise TBusError(f"unknown property 0x{number:02X}")
            if number not in unseen:
                why = "repeated property" if number in self.allowed else "property not allowed:"
                raise TBusError(f"{why} {PROPERTY_TITLES[number]}")
            unseen.pop(number).value.read(block, values)
        for number, each in unseen.items():
            if each.required(values):
                raise TBusError(f"missing property {PROPERTY_TITLES[number]}")

    def write(self, layer: Packet) -> bytes:
        content = b"".join(each.write(layer) for each in self.allowed.values())
        return self.length.before(content, layer)


class Packets(Part, PacketListField):
    """Reads the bytes of each packet; the layer makes layers of them."""

    def __init__(self, name: str, excluded: list[str]) -> None:
        super().__init__(name, [])
        self.excluded = excluded

    def read(self, reader: Reader, values: SimpleNamespace) -> None:
        packets = []
        while reader.left:
            name = TYPE_NAMES.get(reader.data[reader.at] >> TYPE_SHIFT)
            if name in self.excluded:
                raise TBusError(f"a {name} is not allowed here")
            packets.append(reader.packet())
            valid_layer(packets[-1])
        setattr(values, self.name, packets)

    def write(self, layer: Packet) -> bytes:
        packets = layer.getfieldval(self.name)
        return bytes(packets) if isinstance(packets, RawVal) else b"".join(map(bytes, packets))


class Layout(Part):
    """A whole packet."""

    def __init__(
        self,
        number: int,
        flags: dict[str, int] | None = None,
        forbidden: tuple[str, Condition] = ("", never),
        body: list[Part] | None = None,
    ) -> None:
        flags, low_bits = flags or {}, (1 << TYPE_SHIFT) - 1
        self.number, self.forbidden, self.body = number, forbidden, body or []
        self.reserved = low_bits - sum(flags.values())
        self.header = [
            Bits("type", 0xFF - low_bits, number, TYPE_NAMES),
            *([Bits("reserved", self.reserved)] if self.reserved else []),
            *(Flag(name, mask) for name, mask in flags.items()),
        ]
        self.length = Length("length")

    def flattened(self) -> list[Any]:
        return [
            *self.header,
            self.length,
            *(each for part in self.body for each in part.flattened()),
        ]

    def read(self, reader: Reader, values: SimpleNamespace) -> None:
        [header] = reader.take(1)
        if header >> TYPE_SHIFT != self.number:
            raise TBusError(f"not a {TYPE_NAMES[self.number]}")
        if header & self.reserved:
            raise TBusError("reserved flag bit")
        for bits in self.header:
            setattr(values, bits.name, (header & bits.mask) // bits.unit)
        conflict, is_forbidden = self.forbidden
        if is_forbidden(values):
            raise TBusError(f"flags that conflict: {conflict}")
        body = self.length.enter(reader, values)
        for part in self.body:
            part.read(body, values)
        if body.left:
            raise TBusError("bytes left over")

    def write(self, layer: Packet) -> bytes:
        header = sum(layer.getfieldval(bits.name) * bits.unit & bits.mask for bits in self.header)
        body = b"".join(part.write(layer) for part in self.body)
        return bytes([header]) + self.length.before(body, layer)


def valid_layer(data: bytes) -> Any:
    """The layer for the packet that `data` begins with. Raises TBusError if that is malformed."""
    [header] = Reader(data).take(1)
    layer = LAYERS.get(header >> TYPE_SHIFT)
    if layer is None:
        raise TBusError(f"reserved type {header >> TYPE_SHIFT}")
    layer.LAYOUT.read(Reader(data), SimpleNamespace())
    return layer
