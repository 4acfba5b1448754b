"""The parts that hold one number or string."""

from __future__ import annotations

import struct
from typing import Any

from scapy.volatile import RandBin, RandFloat, RandNum, RandString

from .reader import Reader, State
from .schema import DissectionError


class Part:
    """A piece of a layout. Parts nest as on the wire; Scapy gets their fields as a flat list."""

    is_flag = False
    is_list = False
    is_layer = False

    def read(self, reader: Reader, state: State) -> Any:
        raise NotImplementedError

    def write(self, value: Any, state: State) -> bytes:
        raise NotImplementedError

    def scapy_fields(self) -> list[Any]:
        return []

    def blank(self) -> Any:
        """The value of a field that the user leaves out."""
        return None

    def random(self) -> Any:
        """The value that fuzz() uses, if it varies this part."""
        return None

    def accept(self, value: Any, name: str) -> Any:
        """The value to keep, of one that the user gives."""
        return value

    def describe(self, value: Any) -> str:
        return repr(value)


class Number(Part):
    """Takes the name of a code for its number."""

    def __init__(self, bits: int, signed: bool, codes: dict[int, str] | None) -> None:
        self.signed, self.codes = signed, codes or {}
        self.lowest = -(1 << bits - 1) if signed else 0
        self.highest = self.lowest + (1 << bits) - 1

    def blank(self) -> int:
        return 0

    def random(self) -> Any:
        return RandNum(self.lowest, self.highest)

    def accept(self, value: Any, name: str) -> Any:
        if isinstance(value, list):
            return [self.accept(each, name) for each in value]
        if not isinstance(value, str):
            return value
        numbers = {code: number for number, code in self.codes.items()}
        if value not in numbers:
            raise ValueError(f"{name} is {' or '.join(['a number', *numbers])}, not {value!r}")
        return numbers[value]

    def describe(self, value: Any) -> str:
        return self.codes[value] if isinstance(value, int) and value in self.codes else repr(value)


class Int(Number):
    def __init__(
        self,
        size: int,
        signed: bool = False,
        little: bool = False,
        codes: dict[int, str] | None = None,
    ) -> None:
        super().__init__(8 * size, signed, codes)
        self.size = size
        self.order: Any = "little" if little else "big"

    def read(self, reader: Reader, state: State) -> int:
        return int.from_bytes(reader.take(self.size), self.order, signed=self.signed)

    def write(self, value: int, state: State) -> bytes:
        if not self.lowest <= value <= self.highest:
            limits = f"from {self.lowest} to {self.highest}"
            raise ValueError(f"{state.field_name} is {limits}, not {value}")
        return value.to_bytes(self.size, self.order, signed=self.signed)


class Bool(Int):
    is_flag = True

    def random(self) -> Any:
        return RandNum(0, 1)

    def read(self, reader: Reader, state: State) -> int:
        return int(any(reader.take(self.size)))


class BitField(Number):
    """Some bits of a number. `Bits` reads that number, and joins what it writes."""

    def __init__(
        self, mask: int, signed: bool = False, codes: dict[int, str] | None = None
    ) -> None:
        self.mask, self.unit = mask, mask & -mask
        super().__init__((mask // self.unit).bit_length(), signed, codes)

    def read(self, reader: Reader, state: State) -> int:
        value = (state.word & self.mask) // self.unit
        return value + 2 * self.lowest if value > self.highest else value

    def write(self, value: int | None, state: State) -> bytes:
        return ((value or 0) * self.unit & self.mask).to_bytes(8, "big")


class Flag(BitField):
    is_flag = True


class VarInt(Number):
    """Seven bits in each of up to `size` bytes. The top bit says that another byte follows."""

    def __init__(
        self,
        size: int,
        high_first: bool = False,
        shortest_only: bool = False,
        signed: bool = False,
        codes: dict[int, str] | None = None,
    ) -> None:
        super().__init__(min(7 * size, 64), signed, codes)
        self.size, self.high_first, self.shortest_only = size, high_first, shortest_only

    def read(self, reader: Reader, state: State) -> int:
        at = reader.at
        if at < reader.end and reader.data[at] < 0x80 and not self.signed:
            reader.at += 1
            return reader.data[at]
        value = 0
        for count in range(self.size):
            [byte] = reader.take(1)
            group = byte & 0x7F
            value = value << 7 | group if self.high_first else value | group << 7 * count
            if byte < 0x80:
                if count and value >> 7 * count == 0 and self.shortest_only:
                    raise DissectionError("over-long varint")
                if value >> 64:
                    raise DissectionError("varint of over 64 bits")
                return value >> 1 ^ -(value & 1) if self.signed else value
        why = "five-byte varint" if self.size == 4 else "varint with too many bytes"
        raise DissectionError(why)

    def write(self, value: int, state: State) -> bytes:
        """With no upper limit, so that a test can send too much."""
        if self.signed:
            value = value << 1 if value >= 0 else ~(value << 1)
        if value < 0:
            raise ValueError(f"{state.field_name} cannot be {value}")
        groups = [value >> shift & 0x7F for shift in range(0, value.bit_length() or 1, 7)]
        *first, last = reversed(groups) if self.high_first else groups
        return bytes([*(group | 0x80 for group in first), last])


class Float(Part):
    def __init__(self, layout: str) -> None:
        self.layout = struct.Struct(layout)

    def blank(self) -> float:
        return 0.0

    def random(self) -> Any:
        most = 6e4 if self.layout.size == 2 else 1e9
        return RandFloat(-most, most)

    def read(self, reader: Reader, state: State) -> Any:
        return self.layout.unpack(reader.take(self.layout.size))[0]

    def write(self, value: float, state: State) -> bytes:
        return self.layout.pack(value)


class Bytes(Part):
    """The rest of its container, of which fuzz() fills at `most` so many bytes."""

    encoding = "utf-8"

    def __init__(self, most: int = 300) -> None:
        self.most = most

    def blank(self) -> Any:
        return b""

    def random(self) -> Any:
        return RandBin(RandNum(0, self.most))

    def read(self, reader: Reader, state: State) -> Any:
        return reader.take(reader.left)

    def write(self, value: str | bytes, state: State) -> bytes:
        if isinstance(value, str):
            return value.encode(self.encoding) if value else b""  # not even a byte order mark
        return bytes(memoryview(value))


class Text(Bytes):
    """Dissects as `str`. Takes `bytes` too, which need not be in its encoding."""

    def __init__(self, encoding: str, strip: bool = False, most: int = 400) -> None:
        super().__init__(most)
        self.encoding, self.strip = encoding, strip

    def blank(self) -> Any:
        return ""

    def random(self) -> Any:
        return RandString(RandNum(0, min(200, self.most // len("a".encode(self.encoding)))))

    def read(self, reader: Reader, state: State) -> Any:
        try:
            text = reader.take(reader.left).decode(self.encoding)
        except UnicodeDecodeError:
            raise DissectionError(f"bad {self.encoding.upper()} in {state.field_name}") from None
        return text.rstrip("\0") if self.strip else text
