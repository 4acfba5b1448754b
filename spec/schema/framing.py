"""Works out from the messages how a stream of them is cut.

The header is the shortest run of plain fields, from the start, that tells the message's tag and
its size. All messages must agree on it. If they agree only as far as the tag, there is no size.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby

from . import SchemaError
from .analysis import bit_size, fixed_size, value_type
from .expressions import MORE, Expr, Literal, Path, Ref, Unary, binary, leaves, substituted
from .model import (
    Bits,
    Bool,
    Computed,
    Field,
    Frame,
    Given,
    Int,
    List,
    Nothing,
    Prefixed,
    Sized,
    Struct,
    Type,
    VarInt,
)
from .names import unused

Step = tuple[Path, Field]


def infer(structs: Mapping[str, Struct]) -> tuple[Frame, dict[str, int | None]]:
    """The frame of these messages, and the tag of each."""
    steps = {name: list(_steps(struct)) for name, struct in structs.items()}
    tag, tags = _tags(steps)
    for with_size in True, False:
        frames = {_frame(each, tag, with_size) for each in steps.values()}
        if len(frames) == 1 and (frame := frames.pop()):
            return frame, tags
    raise SchemaError("the field that tells the messages apart must be in the same place in each")


def _steps(struct: Struct, path: Path = ()) -> Iterator[Step]:
    for field in struct.fields:
        if isinstance(field.type, Struct) and not field.when:
            yield from _steps(field.type, (*path, field.name))
        else:
            yield from _uncounted((*path, field.name), field) or [((*path, field.name), field)]


def _uncounted(path: Path, field: Field) -> list[Step] | None:
    """A record whose size leaves out its first fields, as that size, those fields and the rest."""
    match field.type:
        case Sized(Prefixed() as prefix, Struct() as record) if prefix.leaves_out:
            first, size = [], 0
            for step in _steps(record, path):
                if size < prefix.leaves_out:
                    first.append(step)
                    size += fixed_size(step[1].type) or 0
            counted = Sized(replace(prefix, leaves_out=0), Nothing())
            opened = _opened(path, replace(field, type=counted))
            assert opened and size == prefix.leaves_out, "a size leaves out whole fields"
            return [opened[0], *first, (path, opened[1])]
    return None


def _numbers(steps: Sequence[Step]) -> Iterator[Step]:
    for path, field in steps:
        if isinstance(field.type, Bits):
            yield from (((*path, part.name), part) for part in field.type.fields)
        elif isinstance(field.type, Int | VarInt | Bool):
            yield path, field


def _plain_start(steps: Sequence[Step]) -> int:
    """How many steps at the start could be part of a header."""
    for count, (_, field) in enumerate(steps):
        if field.when or not (isinstance(field.type, VarInt) or fixed_size(field.type) is not None):
            return count
    return len(steps)


def _tags(steps: Mapping[str, Sequence[Step]]) -> tuple[Path | None, dict[str, int | None]]:
    if len(steps) == 1:
        return None, dict.fromkeys(steps)
    constants = {
        name: {
            path: field.const
            for path, field in _numbers(each[: _plain_start(each)])
            if type(field.const) is int
        }
        for name, each in steps.items()
    }
    for path in next(iter(constants.values())):
        tags = {name: each.get(path) for name, each in constants.items()}
        if None not in tags.values() and len(set(tags.values())) == len(tags):
            return path, tags
    raise SchemaError("the messages need a constant number near their start that differs in each")


def _frame(steps: Sequence[Step], tag: Path | None, with_size: bool) -> Frame | None:
    computed: dict[Ref, Expr] = {}
    for path, field in steps:
        if isinstance(field.type, Computed) and not field.when:
            value = field.type.value
            computed[Ref(path, value.type)] = substituted(value, computed)
    for cut in range(_plain_start(steps) + 1):
        header, rest = list(steps[:cut]), [field for _, field in steps[cut:]]
        if tag and tag not in dict(_numbers(header)):
            continue
        if not with_size:
            return _reduced(header, None, tag)
        if rest and (opened := _opened(*steps[cut])):
            header.append(opened[0])
            rest[0] = opened[1]
        if size := _size_of_all(rest):
            size = substituted(size, computed)
            if {each.path for each in leaves(size)} <= set(dict(_numbers(header))):
                return _reduced(header, size, tag)
    return None


def _opened(path: Path, field: Field) -> tuple[Step, Field] | None:
    """A field with a prefix, as a step for the prefix and a field that it measures."""
    match field.type:
        case Sized(Prefixed() as prefix) | List(_, Prefixed() as prefix) if not field.when:
            name = prefix.name or ("length" if isinstance(field.type, Sized) else "count")
            amount = Given(binary("-", Ref((*path, "", name), "int"), Literal(prefix.surplus)))
            measured = (
                replace(field.type, extent=amount)
                if isinstance(field.type, Sized)
                else List(field.type.item, amount)
            )
            return ((*path, "", name), Field(name, prefix.type)), replace(field, type=measured)
    return None


def _size_of_all(fields: Sequence[Field]) -> Expr | None:
    total: Expr = Literal(0)
    for field in fields:
        if field.when == MORE or (size := _size(field.type)) is None:
            return None
        total = binary(
            "+", total, binary("*", Unary("int", field.when), size) if field.when else size
        )
    return total


def _size(type_: Type) -> Expr | None:
    if (fixed := fixed_size(type_)) is not None:
        return Literal(fixed)
    match type_:
        case Sized(Given(size)):
            return size
        case List(item, Given(count)) if each := _size(item):
            return binary("*", count, each)
        case Struct(_, fields):
            return _size_of_all(fields)
    return None


def _reduced(steps: Sequence[Step], size: Expr | None, tag: Path | None) -> Frame:
    """The frame, with a header in which all that `size` and `tag` do not need is hidden."""
    needed = {tag, *(each.path for each in leaves(size or Literal(0)))}
    names: set[str] = set()
    moved: dict[Ref, Ref] = {}

    def kept(path: Path, field: Field, *above: str) -> Field:
        name, kind = unused(field.name, names), value_type(field.type) or "int"
        moved[Ref(path, kind)] = Ref((*above, name), kind)
        return Field(name, field.type, hidden=path not in needed)

    def bits(path: Path, whole: Bits) -> Field:
        name = unused(path[-1], names)
        parts: list[Field] = []
        for is_needed, run in groupby(whole.fields, lambda part: (*path, part.name) in needed):
            if is_needed:
                parts += [kept((*path, part.name), part, name) for part in run]
            else:
                width = sum(bit_size(part.type) for part in run)
                parts.append(Field(unused("skipped", names), Int(width), hidden=True))
        return Field(name, Bits("", tuple(parts), whole.little), inline=True)

    def matters(step: Step) -> bool:
        return isinstance(step[1].type, VarInt) or not needed.isdisjoint(dict(_numbers([step])))

    fields: list[Field] = []
    for is_read, run in groupby(steps, matters):
        if is_read:
            fields += [
                bits(path, field.type) if isinstance(field.type, Bits) else kept(path, field)
                for path, field in run
            ]
        elif skipped := sum(fixed_size(field.type) or 0 for _, field in run):
            padding = Sized(Given(Literal(skipped)), Nothing(), 0)
            fields.append(Field(unused("skipped", names), padding, hidden=True))
    return Frame(
        Struct("", tuple(fields)),
        size and substituted(size, moved),
        moved[Ref(tag, "int")] if tag else None,
    )
