"""A valid packet, taken apart so that one piece of it can be damaged."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from tbus.codec.tree import Part, dissect, encode_number
from tbus.spec.schema import model
from tbus.spec.schema.analysis import bit_fields, bit_size, value_type, walk
from tbus.spec.schema.expressions import ITEM, Path, Ref, leaves

from . import scalars
from .codec import Codec

T = TypeVar("T")


class Picker(Protocol):
    def __call__(self, choices: Sequence[T], /) -> T: ...


@dataclass
class Scalar:
    """A number, a flag or a string. If it is a bit field, `part` holds its neighbours too."""

    part: Part
    ref: Ref
    type: model.Scalar
    value: Any
    const: Any = None
    shift: int = 0

    def set(self, value: Any) -> None:
        if isinstance(bits := self.part.type, model.Bits):
            word = int.from_bytes(self.part.data, "little" if bits.little else "big")
            mask = (1 << bit_size(self.type)) - 1 << self.shift
            whole = model.Int(bit_size(bits), little=bits.little)
            self.part.data = encode_number(whole, word & ~mask | value << self.shift & mask)
        else:
            self.part.data = scalars.encoded(self.type, value)


@dataclass
class Length:
    """A size or a count: the prefix of `part`, or an earlier field."""

    part: Part
    type: model.Int | model.VarInt
    value: int
    field: Scalar | None = None

    def set(self, value: int) -> None:
        if self.field:
            self.field.set(value)
        else:
            self.write(encode_number(self.type, value))

    def write(self, data: bytes) -> None:
        if self.field:
            self.part.data = data
        else:
            self.part.false_length = data


class Editor:
    def __init__(self, packet: Any, schema: model.Schema, codec: Codec, pick: Picker) -> None:
        self.tree = dissect(schema, codec.encode(packet))
        self.schema = schema
        self.codec = codec
        self.pick = pick
        self._structs = {id(each.struct) for each in schema.messages}

    def messages(self) -> list[Part]:
        """The packet, and any packets inside it."""
        return [part for part in self.tree.walk() if id(part.type) in self._structs]

    def bodies(self) -> list[Part]:
        """Of each message, the outermost part that has its size in front of it."""
        found = (
            next((it for it in message.walk() if it.prefix and not it.counts_parts), None)
            for message in self.messages()
        )
        return list(filter(None, found))

    def blocks(self) -> list[Part]:
        """The blocks of properties."""
        return [part for part in self.tree.walk() if isinstance(part.type, model.Tagged)]

    def texts(self) -> list[Part]:
        return [part for part in self.tree.walk() if isinstance(part.type, model.Text)]

    def lengths(self) -> list[Length]:
        found = []
        for part in self.tree.walk():
            if prefix := part.prefix:
                amount = len(part.parts if part.counts_parts else part.content())
                amount += prefix.surplus
                found.append(Length(part, prefix.type, amount))
        for message in self.messages():
            measures = set(_measures(self.schema.message(message.name).struct))
            for each in self.scalars(message):
                if each.ref in measures and isinstance(each.type, model.Int | model.VarInt):
                    found.append(Length(each.part, each.type, each.value, each))
        return found

    def scalars(self, part: Part, path: Path = ()) -> Iterator[Scalar]:
        """Those of one message, without the messages inside it."""
        if isinstance(part.type, model.Bits):
            for field, shift, _ in bit_fields(part.type):
                assert isinstance(field.type, model.Int | model.Bool)
                ref = Ref((*path, field.name), value_type(field.type) or "int")
                yield Scalar(part, ref, field.type, part.value[field.name], field.const, shift)
        elif isinstance(part.type, model.Scalar) and (kind := value_type(part.type)):
            const = part.field and part.field.const
            yield Scalar(part, Ref(path, kind), part.type, part.value, const)
        for inner in part.parts:
            if id(inner.type) not in self._structs:
                step = (ITEM,) if isinstance(part.type, model.List) else ()
                yield from self.scalars(
                    inner, path + ((inner.field.name,) if inner.field else step)
                )


def _measures(type_: model.Type) -> Iterator[object]:
    """The fields from which a size or a count follows."""
    for _, each in walk(type_):
        match each:
            case model.Sized(model.Given(expr)) | model.List(_, model.Given(expr)):
                yield from leaves(expr)
