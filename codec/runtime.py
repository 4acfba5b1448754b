"""The part of a codec that no schema changes. It needs only the standard library."""

import struct
from collections.abc import Iterator, Sequence
from enum import Enum
from typing import Any, Final, Generic, Literal, Protocol, TypeVar

PacketT = TypeVar("PacketT", covariant=True)
BYTE: Final = [bytes([value]) for value in range(0x100)]
UNFIT: Final = (struct.error, OverflowError)  # what `struct.pack` raises for a bad number
_LONGEST_HEADER: Final = 64  # a stream that is this far into a packet may still owe its size


class Fault(Enum):
    """What is wrong with a malformed packet."""

    TRUNCATED = "the data ends before the packet does"
    OVERRUN = "a field runs past the end of what holds it"
    LEFT_OVER = "bytes are left after the last field"
    TOO_LARGE = "the packet is larger than the reader takes"
    BAD_LENGTH = "a length or a count is impossible"
    BAD_VARINT = "a varint is too long"
    BAD_TEXT = "text is not in its encoding"
    BAD_VALUE = "a constant, a check or a switch does not allow the value"
    UNKNOWN_TYPE = "no packet has this type"
    MISPLACED_PACKET = "this packet may not be inside that one"
    UNKNOWN_PROPERTY = "no property has this id"
    MISPLACED_PROPERTY = "this packet may not have this property"
    REPEATED_PROPERTY = "a property comes twice"
    MISSING_PROPERTY = "required properties are absent, and all else is sound"


class MalformedPacket(ValueError):
    """The peer's bytes are no packet: `why`, in which `field`, at which byte `offset`.

    `why` is for people. Code looks at `kind`, and at the names of the `missing` properties.
    """

    def __init__(
        self,
        why: str,
        field: str,
        offset: int,
        kind: Fault = Fault.BAD_VALUE,
        missing: tuple[str, ...] = (),
    ) -> None:
        super().__init__(why, field, offset)
        self.why = why
        self.field = field
        self.offset = offset
        self.kind = kind
        self.missing = missing
        # The name of the outermost packet, if its type is known.
        self.packet: str | None = None

    def __str__(self) -> str:
        where = f"{self.packet}.{self.field}" if self.packet else self.field
        return f"{self.why} in {where} at byte {self.offset}"

    def in_item(self, field: str, index: int) -> None:
        self.field = f"{field}[{index}].{self.field}".removesuffix(".")

    def in_container(self) -> None:
        """The end that a field ran into was that of a container, so more data would not help."""
        if self.kind is Fault.TRUNCATED:
            self.kind = Fault.OVERRUN


class PacketTooLarge(MalformedPacket):
    """A header announces more bytes than the reader will take."""


class InvalidPacket(ValueError):
    """Our own packet has no encoding: `why`, and in which `field`."""

    def __init__(self, why: str, field: str) -> None:
        super().__init__(why, field)
        self.why = why
        self.field = field

    def __str__(self) -> str:
        return f"{self.field} {self.why}"


class Decoder(Protocol[PacketT]):
    length_field: tuple[str, int]

    def frame_end(self, data: bytes | bytearray, start: int = 0) -> int: ...

    def decode(self, data: bytes) -> PacketT: ...


class Framer(Generic[PacketT]):
    """Cuts a byte stream into packets, however it arrives.

    `feed` it, then iterate for decoded packets or call `next_frame` for their bytes. Offsets in
    errors count from the start of the packet. After an error in a header the stream is lost.
    Where the header gives a packet's size, the time is linear in the stream's length.
    """

    def __init__(self, codec: Decoder[PacketT], max_packet: int = 16 << 20) -> None:
        self._codec = codec
        self.max_packet = max_packet
        self._buffer = bytearray()

    @property
    def pending(self) -> int:
        """How many bytes have been fed and not yet taken."""
        return len(self._buffer)

    def feed(self, data: bytes) -> None:
        self._buffer += data

    def next_frame(self) -> bytes | None:
        """The bytes of the next packet, or None until they have all arrived."""
        buffer = self._buffer
        end = self._codec.frame_end(buffer)
        if end > self.max_packet:
            raise self._too_large(f"{end} bytes")
        if not 0 < end <= len(buffer):
            if len(buffer) > max(self.max_packet, _LONGEST_HEADER):
                raise self._too_large(f"{len(buffer)} bytes and no end")
            return None
        frame = bytes(buffer[:end])
        del buffer[:end]  # a bytearray drops its head without moving its tail
        return frame

    def __iter__(self) -> Iterator[PacketT]:
        while (frame := self.next_frame()) is not None:
            yield self._codec.decode(frame)

    def _too_large(self, size: str) -> PacketTooLarge:
        why = f"{size}, over the limit of {self.max_packet}"
        return PacketTooLarge(why, *self._codec.length_field, Fault.TOO_LARGE)


# The rest is what rendered codecs call.


def past_end(field: str, at: int) -> MalformedPacket:
    return MalformedPacket("field runs past its container", field, at, Fault.TRUNCATED)


def first_past_end(sizes: Sequence[tuple[str, int]], at: int, end: int) -> MalformedPacket:
    """For fields of these sizes that follow one another from `at`."""
    for field, size in sizes[:-1]:
        if at + size > end:
            return past_end(field, at)
        at += size
    return past_end(sizes[-1][0], at)


def left_over(field: str, at: int) -> MalformedPacket:
    return MalformedPacket("bytes left over", field, at, Fault.LEFT_OVER)


def empty_item(at: int) -> MalformedPacket:
    return MalformedPacket("an item of no bytes", "", at, Fault.BAD_LENGTH)


def bad_length(amount: int, field: str, at: int) -> MalformedPacket:
    if amount >= 0:
        return past_end(field, at)
    return MalformedPacket(f"a length of {amount}", field, at, Fault.BAD_LENGTH)


def not_negative(amount: int, field: str, at: int) -> int:
    if amount < 0:
        raise bad_length(amount, field, at)
    return amount


def block_end(first: int, size: int, end: int, field: str, at: int) -> int:
    """Where `size` bytes from `first` end. An error points `at` the field's start."""
    if first + not_negative(size, field, at) > end:
        raise past_end(field, at)
    return first + size


def find_terminator(data: bytes, at: int, end: int, terminator: bytes, field: str) -> int:
    found = data.find(terminator, at, end)
    while found >= 0 and (found - at) % len(terminator):
        found = data.find(terminator, found + 1, end)
    if found < 0:
        raise past_end(field, at)
    return found


def bad_text(error: UnicodeDecodeError, field: str, at: int) -> MalformedPacket:
    return MalformedPacket(f"bad {error.encoding.upper()}", field, at + error.start, Fault.BAD_TEXT)


def read_array(
    data: bytes, at: int, end: int, count: int, layout: str, field: str
) -> tuple[list[Any], int]:
    """`count` numbers, and where they end."""
    size = struct.calcsize(layout)
    if at + count * size > end:
        whole = (end - at) // size
        raise past_end(f"{field}[{whole}]", at + whole * size)
    return list(struct.unpack_from(f"{layout[0]}{count}{layout[1]}", data, at)), at + count * size


def unwanted_property(
    id_: int, titles: dict[int, str], allowed: tuple[int, ...], field: str, at: int
) -> MalformedPacket:
    if id_ not in titles:
        why, kind = f"unknown property 0x{id_:02X}", Fault.UNKNOWN_PROPERTY
    elif id_ in allowed:
        why, kind = f"repeated property {titles[id_]}", Fault.REPEATED_PROPERTY
    else:
        why, kind = f"property not allowed: {titles[id_]}", Fault.MISPLACED_PROPERTY
    return MalformedPacket(why, field, at, kind)


def missing_properties(missing: list[tuple[str, str, int]]) -> MalformedPacket:
    """Each is given by its title, its field and the end of its block."""
    titles, fields, offsets = zip(*missing, strict=True)
    why = f"missing property {' and '.join(titles)}"
    return MalformedPacket(why, fields[0], offsets[0], Fault.MISSING_PROPERTY, fields)


def wrong_type(value: object, wanted: str, field: str) -> InvalidPacket:
    return InvalidPacket(f"must be {wanted}, not {type(value).__name__}", field)


def in_range(value: object, lowest: int, highest: int, field: str) -> int:
    if not (isinstance(value, int) and lowest <= value <= highest):
        why = f"must be a whole number from {lowest} to {highest}, not {value!r}"
        raise InvalidPacket(why, field)
    return value


def pack_int(
    value: Any, size: int, order: Literal["big", "little"], signed: bool, field: str
) -> bytes:
    try:
        packed: bytes = value.to_bytes(size, order, signed=signed)
    except (AttributeError, OverflowError):
        raise _unfit_int(value, size, signed, field) from None
    return packed


def unfit_number(values: Sequence[Any], layout: str, fields: Sequence[str]) -> InvalidPacket:
    """For the first that `struct` refuses. If there are more values, the last field has them."""
    for index, value in enumerate(values):
        place = min(index, len(fields) - 1)
        one, field = layout[0] + layout[1 + place], fields[place]
        try:
            struct.pack(one, value)
        except UNFIT:
            break
    size = struct.calcsize(one)
    if one[1] in "efd":
        return InvalidPacket(f"must be a number that fits {size} bytes, not {value!r}", field)
    return _unfit_int(value, size, one[1].islower(), field)


def _unfit_int(value: object, size: int, signed: bool, field: str) -> InvalidPacket:
    lowest = -(256**size // 2) if signed else 0
    why = f"must be a whole number from {lowest} to {lowest + 256**size - 1}, not {value!r}"
    return InvalidPacket(why, field)


def pack_text(text: Any, encoding: str, field: str) -> bytes:
    try:
        packed: bytes = b"" if text == "" else text.encode(encoding)  # not even a byte order mark
    except AttributeError:
        raise wrong_type(text, "text", field) from None
    except UnicodeEncodeError as error:
        what = "a lone surrogate" if encoding.startswith("utf") else ascii(text[error.start])
        raise InvalidPacket(f"holds {what}, which {encoding.upper()} cannot carry", field) from None
    return packed


def fitted(block: bytes, size: int, padding: int | None, field: str) -> bytes:
    if len(block) == size:
        return block
    if padding is None or len(block) > size:
        raise InvalidPacket(f"takes {len(block)} bytes, and has room for {size}", field)
    return block.ljust(size, BYTE[padding])


def terminated(block: bytes, terminator: bytes, field: str) -> bytes:
    whole = block + terminator
    if len(block) % len(terminator) or find_terminator(
        whole, 0, len(whole), terminator, field
    ) < len(block):
        raise InvalidPacket(f"may not hold its terminator, {terminator!r}", field)
    return whole


def as_list(value: object, field: str) -> Sequence[Any]:
    if not isinstance(value, list | tuple):
        raise wrong_type(value, "a list", field)
    return value


def length_of(value: Any, encoding: str, field: str) -> int:
    """The items of a list, or the bytes of a string."""
    if isinstance(value, str):
        return len(pack_text(value, encoding, field))
    try:
        return 0 if value is None else len(value)
    except TypeError:
        raise wrong_type(value, "a string or a list", field) from None


class VarInt:
    """One kind of number with seven bits in each byte."""

    def __init__(self, max_bytes: int, high_first: bool, shortest_only: bool, signed: bool) -> None:
        self._places = range(max_bytes)
        self._high_first = high_first
        self._shortest_only = shortest_only
        self._signed = signed
        self._most = (1 << min(7 * max_bytes, 64)) - 1
        self._too_long = "five-byte varint" if max_bytes == 4 else "varint with too many bytes"

    def read(self, data: bytes | bytearray, at: int, end: int, field: str) -> tuple[int, int]:
        """The number, and where it ends."""
        value, high_first = 0, self._high_first
        is_usual = at + 1 < end and not (high_first or self._signed)
        if is_usual and 0 < data[at + 1] < 0x80 <= data[at] and self._most >= 0x3FFF:
            return data[at] & 0x7F | data[at + 1] << 7, at + 2
        for place in self._places:
            if at + place >= end:
                raise past_end(field, at)
            byte = data[at + place]
            value = value << 7 | byte & 0x7F if high_first else value | (byte & 0x7F) << 7 * place
            if byte < 0x80:
                if place and value >> 7 * place == 0 and self._shortest_only:
                    raise MalformedPacket("over-long varint", field, at, Fault.BAD_VARINT)
                if value > self._most:
                    raise MalformedPacket("varint of over 64 bits", field, at, Fault.BAD_VARINT)
                return value >> 1 ^ -(value & 1) if self._signed else value, at + place + 1
        raise MalformedPacket(self._too_long, field, at, Fault.BAD_VARINT)

    def read_block(self, data: bytes, at: int, end: int, field: str) -> tuple[int, int]:
        """Where the bytes behind an unsigned length begin and end."""
        size, first = self.read(data, at, end, field)
        if first + size > end:
            raise past_end(field, at)
        return first, first + size

    def write_length(self, size: int, field: str) -> bytes:
        """A faster `write`, for an unsigned length."""
        if 0 <= size < 0x80:
            return BYTE[size]
        if 0 < size < 0x4000 <= self._most and not self._high_first:
            return BYTE[size & 0x7F | 0x80] + BYTE[size >> 7]
        return self.write(size, field)

    def write(self, value: object, field: str) -> bytes:
        if not isinstance(value, int):
            raise wrong_type(value, "a whole number", field)
        rest = (value << 1 if value >= 0 else ~(value << 1)) if self._signed else value
        if not 0 <= rest <= self._most:
            lowest = -(self._most + 1) // 2 if self._signed else 0
            why = f"needs a varint of {value}, outside {lowest} to {lowest + self._most}"
            raise InvalidPacket(why, field)
        groups = bytearray([rest & 0x7F | 0x80])
        while rest := rest >> 7:
            groups.append(rest & 0x7F | 0x80)
        if self._high_first:
            groups.reverse()
        groups[-1] &= 0x7F
        return bytes(groups)
