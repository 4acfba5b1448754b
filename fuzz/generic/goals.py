"""What a packet is drawn for: to have some part of the schema, perhaps with a value or a size."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from tbus.spec.protocol import Protocol
from tbus.spec.schema import model
from tbus.spec.schema.analysis import content, fields_of, fixed_size, is_member
from tbus.spec.schema.expressions import ITEM, Literal, Path

from ..packets import scalars
from ..packets.solving import is_refused
from .boundaries import SWEPT, boundaries, boundary_sizes


@dataclass(frozen=True, eq=False)
class Goal:
    variant: Protocol
    message: model.Message
    type: model.Type
    path: Path = ()
    cases: tuple[model.Case, ...] = ()  # of the switches on the way to it
    value: Any = None
    size: int | None = None  # in characters, bytes or items

    @property
    def is_kind(self) -> bool:
        """Whether it is a whole message, or a whole case of a switch."""
        return self.type is (self.cases[-1].type if self.cases else self.message.struct)


def parts_of(variant: Protocol) -> Iterator[Goal]:
    """Each message, and each field, case and item below it."""
    for message in variant.schema.messages:
        yield from _from(Goal(variant, message, message.struct))


def _from(part: Goal) -> Iterator[Goal]:
    yield part
    match inner := content(part.type):
        case model.Switch(_, cases):
            for case in cases:
                if not is_refused(case):
                    yield from _from(replace(part, type=case.type, cases=(*part.cases, case)))
        case model.List(item):
            yield from _from(replace(part, type=item, path=(*part.path, ITEM)))
        case _:
            for field in fields_of(inner):
                if is_member(field) or field.inline:
                    yield from _from(replace(part, type=field.type, path=(*part.path, field.name)))


def at_boundaries(part: Goal, largest: int) -> list[Goal]:
    inner = content(part.type)
    values = boundaries(inner) if isinstance(inner, model.Scalar) else ()
    if isinstance(inner, model.Bytes | model.Text) and (size := fixed_size(part.type)):
        values = tuple(scalars.resized(inner, each, size) for each in values)
    goals = [replace(part, value=each) for each in values]
    most = min(largest, _largest_size(part.type))
    return goals + [replace(part, size=each) for each in boundary_sizes(most)]


def swept(part: Goal, amounts: range = SWEPT) -> list[Goal]:
    """With each of these values or sizes that it can have."""
    if isinstance(inner := content(part.type), model.Int | model.VarInt):
        return [replace(part, value=each) for each in amounts if each <= inner.highest]
    largest = _largest_size(part.type)
    return [replace(part, size=each) for each in amounts if each <= largest]


def _largest_size(type_: model.Type) -> int:
    """Of a string or a list whose size can vary. For any other type, -1."""
    match type_:
        case model.Sized(model.Given(Literal(int(size))), model.Text(strip=True)):
            return size
        case model.Sized(model.Given(Literal()), model.Bytes() | model.Text()):
            return -1
        case model.List(_, model.Given(Literal())):
            return -1
        case model.Sized(model.Prefixed(length), inner):
            return min(length.highest, _largest_size(inner))
        case model.Sized(_, inner):
            return _largest_size(inner)
        case model.List(_, model.Prefixed(count)):
            return count.highest
    return 1 << 32 if isinstance(type_, model.Bytes | model.Text | model.List) else -1
