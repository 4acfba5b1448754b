"""What the layout of a message allows: reading it with NumPy, and ruling out a first byte."""

from collections.abc import Iterator, Mapping
from typing import Any

from tbus.spec.schema.analysis import (
    Member,
    bit_fields,
    bit_size,
    content,
    expressions,
    is_member,
    members,
    takes_rest,
    walk,
)
from tbus.spec.schema.expressions import (
    Binary,
    Expr,
    Literal,
    Path,
    Ref,
    Unary,
    evaluate,
    leaves,
)
from tbus.spec.schema.model import (
    AnyMessage,
    Bits,
    Bool,
    Bytes,
    Computed,
    Field,
    Float,
    Given,
    Int,
    List,
    Message,
    Nothing,
    Prefixed,
    Sized,
    Struct,
    Tagged,
    Text,
    ToEnd,
    Type,
    VarInt,
)

_SAFE_BITS = 62  # NumPy computes in 64 bits, and wraps round without a word


def is_flat(message: Message) -> bool:
    """Whether many such messages can be read in step, one field at a time.

    That rules out lists and switches, and whatever needs a search or a text conversion.
    """
    types = dict(walk(message.struct))
    # What is rebuilt matters only to a writer, and only there is a length among the leaves.
    read = (e for e in expressions(message.struct) if all(isinstance(x, Ref) for x in leaves(e)))
    held = _held_messages(message)
    return _is_flat(message.struct, held.type if held else None) and all(
        _bits(each, types) <= _SAFE_BITS for each in read
    )


def open_end(message: Message) -> Member | None:
    """The member that takes the rest of the message, such as a payload."""
    return next((each for each in members(message.struct) if takes_rest(each.field.type)), None)


def held_messages(message: Message) -> Member | None:
    """The list of messages in a container. Each of them gets a row of its own."""
    return _held_messages(message) if is_flat(message) else None


def first_bytes(message: Message) -> list[bool]:
    """For each byte, whether the message may begin with it."""
    fields, first = list(_unconditional(message.struct)), _leading(message.struct)
    if first is None:
        return [True] * 0x100
    if isinstance(first.const, bytes) and first.const and _is_bare(first.type):
        return [byte == first.const[0] for byte in range(0x100)]
    if isinstance(first.type, Int) and isinstance(first.const, int):
        shift = 0 if first.type.little else first.type.bits - 8
        return [byte == first.const >> shift & 0xFF for byte in range(0x100)]
    if not isinstance(first.type, Bits) or first.type.little:
        return [True] * 0x100
    path = next(path for path, field in fields if field is first)
    checks = [field.check for _, field in fields if field.check]
    return [_allows(first.type, path, checks, byte) for byte in range(0x100)]


def _held_messages(message: Message) -> Member | None:
    for member in members(message.struct):
        if isinstance(kind := member.type, List) and isinstance(kind.item, AnyMessage):
            return member if kind.repeat == ToEnd() else None
    return None


def _is_flat(type_: Type, held: Type | None) -> bool:
    match type_:
        case Int() | VarInt() | Bool() | Float() | Bytes() | Nothing() | Computed():
            return True
        case Text():
            return type_ == Text()
        case Sized(Prefixed() | Given(), inner):
            return _is_flat(inner, held)
        case Struct(_, fields) | Bits(_, fields):
            return all(_is_flat_field(each, held) for each in fields)
        case Tagged(_, entries):
            return all(_is_flat_field(each.field, held) for each in entries)
    return type_ is held


def _is_flat_field(field: Field, held: Type | None) -> bool:
    # Text is checked as its column is built, so all text must have a column.
    has_column = is_member(field) or field.inline
    if not has_column and isinstance(content(field.type), Text | Struct | Float):
        return False
    return _is_flat(field.type, held)


def _bits(expr: Expr, types: Mapping[Path, Type]) -> int:
    """A bound on the width of every number that comes up while computing the expression."""
    match expr:
        case Literal(int(value)):
            return value.bit_length()
        case Ref(path) if isinstance(kind := types.get(path), Int | VarInt | Bool):
            return kind.bits
        case Ref(path) if isinstance(kind := types.get(path), Computed):
            return _bits(kind.value, types)
        case Unary(_, operand):
            return _bits(operand, types)
        case Binary("<<" | ">>", left, Literal(int(places))):
            return _bits(left, types) + places
        case Binary("*", left, right):
            return _bits(left, types) + _bits(right, types)
        case Binary(_, left, right):
            return max(_bits(left, types), _bits(right, types)) + 1
    return _SAFE_BITS + 1  # text or bytes


def _unconditional(type_: Type, path: Path = ()) -> Iterator[tuple[Path, Field]]:
    inner = content(type_)
    for field in inner.fields if isinstance(inner, Struct) else ():
        if not field.when:
            yield (*path, field.name), field
            yield from _unconditional(field.type, (*path, field.name))


def _leading(struct: Struct) -> Field | None:
    """The field with which every such record begins."""
    first = struct.fields[0] if struct.fields and not struct.fields[0].when else None
    return _leading(first.type) if first and isinstance(first.type, Struct) else first


def _is_bare(type_: Type) -> bool:
    return isinstance(type_, Sized) and (type(type_.extent), type_.content) == (Given, Bytes())


def _allows(bits: Bits, path: Path, checks: list[Expr], byte: int) -> bool:
    """Whether the constants and checks that depend only on this first byte hold."""
    values: dict[Any, int] = {}
    later_bits = bit_size(bits) - 8
    for field, shift, width in bit_fields(bits):
        if shift < later_bits or getattr(field.type, "signed", False):
            continue
        value = byte >> shift - later_bits & (1 << width) - 1
        is_flag = isinstance(field.type, Bool)
        value = bool(value) if is_flag else value
        if field.const not in (None, value):
            return False
        values[Ref((*path, field.name), "bool" if is_flag else "int")] = value
    return all(evaluate(each, values) for each in checks if values.keys() >= set(leaves(each)))
