"""A message as a tree of its encoded parts, each with its place and its meaning.

It serves annotated examples, and writing what a strict encoder refuses to: edit a part, and
`encode` the tree. Length prefixes follow the edits. The bytes are taken to be well-formed, as a
codec would find them; constants, checks and required properties are not looked at.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from dataclasses import field as dataclass_field
from typing import Any

from tbus.spec.schema import model
from tbus.spec.schema.analysis import bit_fields, fixed_size, float_format, value_type
from tbus.spec.schema.expressions import ITEM, MORE, More, Path, Ref, evaluate

from . import runtime
from .runtime import Fault, MalformedPacket


@dataclass
class Part:
    """On the wire: the `prefix`, `data`, the `parts`, and the `trailer`."""

    name: str
    data: bytes = b""
    parts: list["Part"] = dataclass_field(default_factory=list)
    prefix: model.Prefixed | None = None
    counts_parts: bool = False  # the prefix is a count, not a size
    false_length: bytes | None = None  # written in place of the true prefix
    trailer: bytes = b""  # a terminator, or padding
    # The rest describes the bytes as they were read, and does not follow edits.
    field: model.Field | None = None
    type: model.Type | None = None  # without the sizes around it
    value: Any = None  # of a number or a string; of `Bits`, a dict by field
    start: int = 0
    end: int = 0

    def content(self) -> bytes:
        return self.data + b"".join(part.encode() for part in self.parts)

    def length(self) -> bytes:
        """The bytes of the prefix."""
        return self._length(self.content())

    def encode(self) -> bytes:
        content = self.content()
        return self._length(content) + content + self.trailer

    def walk(self) -> Iterator["Part"]:
        yield self
        for part in self.parts:
            yield from part.walk()

    def __getitem__(self, name: str) -> "Part":
        """The first part of that name: a field, a property's title, or a message inside."""
        for part in self.walk():
            if part.name == name:
                return part
        raise KeyError(name)

    def _length(self, content: bytes) -> bytes:
        if self.false_length is not None or self.prefix is None:
            return self.false_length or b""
        amount = len(self.parts) if self.counts_parts else len(content) + len(self.trailer)
        return encode_number(self.prefix.type, max(amount + self.prefix.surplus, 0))


def encode_number(type_: model.Int | model.VarInt, value: int) -> bytes:
    if isinstance(type_, model.VarInt):
        return _varint(type_).write(value, "value")
    order = "little" if type_.little else "big"
    return runtime.pack_int(value, type_.bits // 8, order, type_.signed, "value")  # type: ignore[arg-type]


def over_long_varint(type_: model.VarInt, value: int, size: int | None = None) -> bytes:
    """`value` padded with zero groups: by one, or to `size` bytes."""
    shortest = encode_number(type_, value)
    padding = size - len(shortest) if size else 1
    if type_.high_first:
        return b"\x80" * padding + shortest
    return bytes(group | 0x80 for group in shortest) + b"\x80" * (padding - 1) + b"\0"


def dissect(schema: model.Schema, data: bytes, start: int = 0) -> Part:
    """The message at `start`. Raises MalformedPacket where its layout cannot be followed."""
    return _Reader(schema, data, start).message(len(data))


def _varint(type_: model.VarInt) -> runtime.VarInt:
    return runtime.VarInt(type_.max_bytes, type_.high_first, type_.shortest_only, type_.signed)


class _Reader:
    def __init__(self, schema: model.Schema, data: bytes, start: int) -> None:
        self.schema = schema
        self.data = data
        self.at = start
        self.values: dict[Ref | More, Any] = {}

    def message(self, end: int) -> Part:
        frame, tag = self.schema.frame, None
        if frame.tag:
            header = _Reader(self.schema, self.data, self.at)
            header.part("header", frame.header, (), end)
            tag = header.values[frame.tag]
        message = next((each for each in self.schema.messages if each.tag == tag), None)
        if message is None:
            raise MalformedPacket(f"reserved type {tag}", "type", self.at, Fault.UNKNOWN_TYPE)
        return self.part(message.name, message.struct, (), end)

    def part(self, name: str, type_: model.Type, path: Path, end: int) -> Part:
        if isinstance(type_, model.AnyMessage):
            inner = _Reader(self.schema, self.data, self.at)
            message = inner.message(end)
            self.at = inner.at
            return message
        part = Part(name, start=self.at)
        self._fill(part, type_, path, end)
        part.end = self.at
        return part

    def _field(self, field: model.Field, path: Path, end: int) -> Part:
        part = self.part(field.name, field.type, (*path, field.name), end)
        part.field = field
        return part

    def _fill(self, part: Part, type_: model.Type, path: Path, end: int) -> None:
        part.type = type_
        match type_:
            case model.Struct(_, fields):
                for field in fields:
                    self.values[MORE] = self.at < end
                    if field.when is None or evaluate(field.when, self.values):
                        inner = self._field(field, path, end)
                        if not isinstance(field.type, model.Nothing | model.Computed):
                            part.parts.append(inner)
            case model.Sized():
                self._sized(part, type_, path, end)
            case model.List():
                self._list(part, type_, path, end)
            case model.Switch(on, cases):
                key = evaluate(on, self.values)
                case = next((each for each in cases if key in each.values or not each.values), None)
                if case is None:
                    raise MalformedPacket(f"no case for {key!a}", part.name, self.at)
                self._fill(part, case.type, path, end)
            case model.Tagged():
                self._tagged(part, type_, path, end)
            case model.AnyMessage():
                part.parts.append(self.part(part.name, type_, path, end))
            case _:
                first = self.at
                part.value = self._value(type_, part.name, path, end)
                part.data = self.data[first : self.at]
                if kind := value_type(type_):
                    self.values[Ref(path, kind)] = part.value

    def _take(self, size: int, name: str, end: int) -> bytes:
        first, self.at = self.at, runtime.block_end(self.at, size, end, name, self.at)
        return self.data[first : self.at]

    def _value(self, type_: model.Type, name: str, path: Path, end: int) -> Any:
        match type_:
            case model.Int(bits, signed, little):
                raw = self._take(bits // 8, name, end)
                return int.from_bytes(raw, "little" if little else "big", signed=signed)
            case model.VarInt():
                value, self.at = _varint(type_).read(self.data, self.at, end, name)
                return value
            case model.Bool(bits):
                return any(self._take(bits // 8, name, end))
            case model.Float(bits):
                return struct.unpack(float_format(type_), self._take(bits // 8, name, end))[0]
            case model.Bytes():
                return self._take(end - self.at, name, end)
            case model.Text(encoding, strip):
                try:
                    text = self.data[self.at : end].decode(encoding)
                except UnicodeDecodeError as error:
                    raise runtime.bad_text(error, name, self.at) from None
                self.at = end
                return text.rstrip("\0") if strip else text
            case model.Computed(expr):
                return evaluate(expr, self.values)
            case model.Bits():
                return self._bits(type_, name, path, end)
        return None

    def _bits(self, bits: model.Bits, name: str, path: Path, end: int) -> dict[str, int | bool]:
        whole = model.Int(8 * (fixed_size(bits) or 0), little=bits.little)
        word, found = self._value(whole, name, path, end), {}
        for field, shift, width in bit_fields(bits):
            value = word >> shift & (1 << width) - 1
            if isinstance(field.type, model.Bool):
                value = bool(value)
            elif isinstance(field.type, model.Int) and value > field.type.highest:
                value -= 1 << width
            found[field.name] = value
            self.values[Ref((*path, field.name), value_type(field.type) or "int")] = value
        return found

    def _prefix(self, part: Part, prefix: model.Prefixed, end: int) -> int:
        part.prefix = prefix
        amount: int = self._value(prefix.type, prefix.name or part.name, (), end)
        return amount - prefix.surplus

    def _sized(self, part: Part, sized: model.Sized, path: Path, end: int) -> None:
        first, stop, skipped = self.at, end, 0
        match sized.extent:
            case model.Given(size):
                stop = runtime.block_end(first, evaluate(size, self.values), end, part.name, first)
            case model.Prefixed() as prefix:
                amount = self._prefix(part, prefix, end)
                stop = runtime.block_end(self.at, amount, end, part.name, first)
            case model.Terminated(terminator):
                stop = runtime.find_terminator(self.data, first, end, terminator, part.name)
                skipped = len(terminator)
        if _has_own_frame(sized.content):
            part.parts.append(self.part(part.name, sized.content, path, stop))
        else:
            self._fill(part, sized.content, path, stop)
        if isinstance(sized.extent, model.Aligned):
            stop = self.at + (first - self.at) % sized.extent.modulus
        if self.at < stop and sized.padding is None:
            raise runtime.left_over(part.name, self.at)
        part.trailer = self._take(stop - self.at + skipped, part.name, end)

    def _list(self, part: Part, list_: model.List, path: Path, end: int) -> None:
        repeat, inside, count = list_.repeat, (*path, ITEM), None
        if isinstance(repeat, model.Prefixed):
            count, part.counts_parts = self._prefix(part, repeat, end), True
        elif isinstance(repeat, model.Given):
            count = evaluate(repeat.amount, self.values)
        runtime.not_negative(count or 0, part.name, self.at)
        while self.at < end if isinstance(repeat, model.ToEnd) else len(part.parts) != count:
            for ref in [each for each in self.values if isinstance(each, Ref)]:
                if ref.path[: len(inside)] == inside:
                    del self.values[ref]
            item = self.part(f"{part.name}[{len(part.parts)}]", list_.item, inside, end)
            if item.start == item.end:
                raise runtime.empty_item(self.at)
            part.parts.append(item)
            if isinstance(repeat, model.Until) and evaluate(repeat.last, self.values):
                break

    def _tagged(self, part: Part, block: model.Tagged, path: Path, end: int) -> None:
        by_id = {entry.id: entry.field for entry in block.entries}
        while (first := self.at) < end:
            key = self._value(block.key, part.name, path, end)
            if key not in by_id:
                titles = {entry.id: entry.field.title for entry in self.schema.entries}
                raise runtime.unwanted_property(key, titles, (), part.name, first)
            entry = Part(by_id[key].title, self.data[first : self.at], value=key, start=first)
            entry.parts.append(self._field(by_id[key], path, end))
            entry.end = self.at
            part.parts.append(entry)


def _has_own_frame(type_: model.Type) -> bool:
    """Whether it may need a prefix or a trailer, and so cannot share a part with a `Sized`."""
    if isinstance(type_, model.Switch):
        return any(_has_own_frame(case.type) for case in type_.cases)
    counted = isinstance(type_, model.List) and isinstance(type_.repeat, model.Prefixed)
    return counted or isinstance(type_, model.Sized)
