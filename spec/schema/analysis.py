"""What follows from a model: its members, variables and sizes."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile

from .expressions import ITEM, MORE, TRUE, Expr, Literal, Path, Ref, ValueType, leaves
from .model import (
    Aligned,
    AnyMessage,
    Bits,
    Bool,
    Bytes,
    Computed,
    Entry,
    Field,
    Float,
    Frame,
    Given,
    Int,
    List,
    Message,
    Nothing,
    Record,
    Schema,
    Sized,
    Struct,
    Switch,
    Tagged,
    Text,
    ToEnd,
    Type,
    Until,
    VarInt,
)


def content(type_: Type) -> Type:
    """The type of the value, without the sizes around it."""
    while isinstance(type_, Sized):
        type_ = type_.content
    return type_


def has_value(type_: Type) -> bool:
    return not isinstance(content(type_), Nothing | Computed)


def fields_of(type_: Type) -> tuple[Field, ...]:
    """The fields of a record or the properties of a block, in wire order."""
    inner = content(type_)
    if isinstance(inner, Tagged):
        return tuple(entry.field for entry in inner.entries)
    return inner.fields if isinstance(inner, Record) else ()


def walk(type_: Type, path: Path = ()) -> Iterator[tuple[Path, Type]]:
    """This type and every type below it, in wire order."""
    yield path, type_
    if isinstance(type_, Sized):
        yield from walk(type_.content, path)
    elif isinstance(type_, List):
        yield from walk(type_.item, (*path, ITEM))
    elif isinstance(type_, Switch):
        for case in type_.cases:
            yield from walk(case.type, path)
    else:
        for field in fields_of(type_):
            yield from walk(field.type, (*path, field.name))


@dataclass(frozen=True)
class Member:
    """A value that a user gives and gets."""

    field: Field
    path: Path  # from the record that has it; longer than one name below an inline field
    entry: Entry | None = None  # if it is a property

    @property
    def name(self) -> str:
        return self.field.name

    @property
    def type(self) -> Type:
        return content(self.field.type)

    @property
    def optional(self) -> bool:
        """Whether a valid message can be without it."""
        return self.entry.required != TRUE if self.entry else self.field.when is not None


def is_member(field: Field) -> bool:
    is_derived = field.const is not None or field.rebuild is not None or field.hidden
    return not (is_derived or field.inline or isinstance(field.type, Nothing | Computed))


def members(type_: Type, path: Path = ()) -> tuple[Member, ...]:
    """Those of a record's class.

    Inline flags are listed from bit 0 up, and properties by name, so that a class stays the same
    when an extension takes a spare bit or a dialect changes an id.
    """
    inner = content(type_)
    if isinstance(inner, Tagged):
        entries = sorted(inner.entries, key=lambda entry: entry.field.name)
        return tuple(Member(each.field, (*path, each.field.name), each) for each in entries)
    found: list[Member] = []
    for field in fields_of(inner):
        if field.inline:
            found += members(field.type, (*path, field.name))
        elif is_member(field):
            found.append(Member(field, (*path, field.name)))
    return tuple(reversed(found) if isinstance(inner, Bits) and path else found)


def route(record: Type, path: Path) -> tuple[Field, ...]:
    """The fields that a path goes through. Those that are not inline are attributes to follow."""
    if not path:
        return ()
    field = next(each for each in fields_of(record) if each.name == path[0])
    return (field, *route(field.type, path[1:]))


def bit_fields(bits: Bits) -> Iterator[tuple[Field, int, int]]:
    """Each field with its shift and its width."""
    shift = bit_size(bits)
    for field in bits.fields:
        shift -= bit_size(field.type)
        yield field, shift, bit_size(field.type)


def bit_size(type_: Type) -> int:
    if isinstance(type_, Bits):
        return sum(bit_size(field.type) for field in type_.fields)
    assert isinstance(type_, Int | Bool | Float)
    return type_.bits


def fixed_size(type_: Type) -> int | None:
    """How many bytes it takes, if that is always the same."""
    match type_:
        case Int() | Bool() | Float() | Bits():
            return bit_size(type_) // 8
        case Nothing() | Computed():
            return 0
        case Sized(Given(Literal(int(size)))):
            return size
        case Sized(Aligned(modulus), inner) if (taken := fixed_size(inner)) is not None:
            return taken + -taken % modulus
        case List(item, Given(Literal(int(count)))) if (each := fixed_size(item)) is not None:
            return count * each
        case Struct(_, fields):
            sizes = [None if field.when else fixed_size(field.type) for field in fields]
            return None if None in sizes else sum(filter(None, sizes))
        case Switch(_, cases) if len(distinct := {fixed_size(case.type) for case in cases}) == 1:
            return distinct.pop()
    return None


def takes_rest(type_: Type) -> bool:
    """Whether it can run to the end of its container."""
    match type_:
        case Bytes() | Text() | Tagged() | List(_, ToEnd()):
            return True
        case Sized(Aligned(), inner) | List(inner):
            return takes_rest(inner)
        case Struct(_, fields):
            return any(field.when == MORE or takes_rest(field.type) for field in fields)
        case Switch(_, cases):
            return any(takes_rest(case.type) for case in cases)
    return False


def uses_all(type_: Type) -> bool:
    """Whether it always runs to the end of its container."""
    if isinstance(type_, Struct):
        return any(not field.when and uses_all(field.type) for field in type_.fields)
    if isinstance(type_, List):
        return isinstance(type_.repeat, ToEnd)
    return isinstance(type_, Bytes | Text | Tagged)


def value_type(type_: Type) -> ValueType | None:
    """The type that expressions see, if they can use such a value."""
    match content(type_):
        case Int() | VarInt():
            return "int"
        case Bool():
            return "bool"
        case Text():
            return "str"
        case Bytes():
            return "bytes"
        case Computed(value):
            return value.type
    return None


def expressions(type_: Type) -> Iterator[Expr]:
    """All that stand in or below a type."""
    for _, each in walk(type_):
        match each:
            case Sized(Given(expr)) | List(_, Given(expr) | Until(expr)):
                yield expr
            case Switch(expr) | Computed(expr):
                yield expr
            case Tagged(_, entries):
                yield from (entry.required for entry in entries)
            case Struct(_, fields) | Bits(_, fields):
                for field in fields:
                    yield from filter(None, (field.when, field.check, field.rebuild))


def variables(type_: Type) -> tuple[Ref, ...]:
    """The values that a reader or a writer of a message has to remember."""
    found = (leaf for expr in expressions(type_) for leaf in leaves(expr))
    return tuple(dict.fromkeys(leaf for leaf in found if isinstance(leaf, Ref)))


def excluded_from(message: Message) -> tuple[str, ...] | None:
    """The messages that this one may not hold, or None if it holds no messages at all."""
    inner = (each for _, each in walk(message.struct) if isinstance(each, AnyMessage))
    return next((each.excluded for each in inner), None)


def tag_field(schema: Schema) -> Field | None:
    """The field of the frame's header that tells messages apart."""
    frame = schema.frame
    return route(frame.header, frame.tag.path)[-1] if frame.tag else None


def tag_path(schema: Schema) -> Path | None:
    """Where every message has its tag, as a constant."""
    if schema.frame.tag is None:
        return None
    first, *others = map(_equal_to_tag, schema.messages)
    return next(path for path in first if all(path in each for each in others))


def _equal_to_tag(message: Message) -> list[Path]:
    return [
        (*path, field.name)
        for path, type_ in walk(message.struct)
        for field in fields_of(type_)
        if field.const == message.tag
    ]


def length_field(frame: Frame) -> tuple[str, int]:
    """The name and the offset at which an error about a message's size points."""
    first = next(leaves(frame.size), None) if frame.size else None
    if first is None:
        return "length", 0
    before = takewhile(lambda field: field.name != first.path[0], frame.header.fields)
    return first.path[-1], sum(fixed_size(field.type) or 1 for field in before)


def reserved_tags(schema: Schema) -> tuple[int, ...]:
    """The values that no message has, of a tag of up to one byte."""
    field = tag_field(schema)
    if field is None or not isinstance(field.type, Int) or field.type.bits > 8:
        return ()
    used = {message.tag for message in schema.messages}
    return tuple(tag for tag in range(field.type.lowest, field.type.highest + 1) if tag not in used)


def float_format(type_: Float) -> str:
    """As Python's `struct` writes it."""
    return ("<" if type_.little else ">") + {16: "e", 32: "f", 64: "d"}[type_.bits]
