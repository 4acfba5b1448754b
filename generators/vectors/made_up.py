"""Makes up valid packets from a schema alone.

Most fields get a fixed, readable value. A field that a length, a condition or a check depends on
gets a random one. When such a value turns out not to fit, the packet is written again with new
values for only the fields that were to blame. The codec confirms each result.
"""

import random
import struct
from collections.abc import Iterator
from functools import cache
from typing import Any

from tbus.codec.loading import load
from tbus.codec.runtime import InvalidPacket, MalformedPacket
from tbus.codec.tree import Part, encode_number
from tbus.spec.protocol import Protocol
from tbus.spec.schema import model
from tbus.spec.schema.analysis import bit_fields, bit_size, expressions, value_type, variables, walk
from tbus.spec.schema.expressions import (
    ITEM,
    Binary,
    Expr,
    Literal,
    Path,
    Ref,
    Unary,
    Value,
    evaluate,
    leaves,
)

_ATTEMPTS, _MOST_EXAMPLES, _ITEMS = 400, 8, 2
_LARGEST = 512  # of a size or a count that depends on other fields
# A field's path, and the index of each list item on the way to it.
_Place = tuple[Path, tuple[int, ...]]


@cache
def made_up(protocol: Protocol, message: model.Message) -> tuple[bytes, ...]:
    """A few short packets that between them show the optional fields and the cases of switches."""
    codec, dice = load(protocol).CODEC, random.Random(0)
    found: dict[bytes, set[object]] = {}
    drawn: dict[_Place, Any] = {}
    for _ in range(_ATTEMPTS if variables(message.struct) else 1):
        writer = _Writer(protocol, message, dice, drawn)
        try:
            written = writer.write(message.struct, (), None)
            found[codec.encode(codec.decode(written))] = writer.shown
        except _Misfit as misfit:
            # Now and then all is drawn again, since the blame can miss the real cause.
            is_kept = misfit.places and dice.random() < 0.9
            drawn = {at: drawn[at] for at in drawn if is_kept and at not in misfit.places}
            continue
        except (MalformedPacket, InvalidPacket, UnicodeError):
            pass
        drawn = {}
    return tuple(_covering(found))


def _covering(found: dict[bytes, set[object]]) -> Iterator[bytes]:
    shown: set[object] = set()
    for _ in range(_MOST_EXAMPLES):
        if not (new := [packet for packet in found if found[packet] - shown]):
            return
        best = max(new, key=lambda packet: (len(found[packet] - shown), -len(packet)))
        shown |= found[best]
        yield best


@cache
def _candidates(record: model.Struct) -> dict[Ref, list[Value]]:
    """For each variable, the constants that it is used with."""
    found: dict[Ref, list[Value]] = {variable: [] for variable in variables(record)}
    uses = [(expr, [*_literals(expr)]) for expr in expressions(record)]
    for _, type_ in walk(record):
        if isinstance(type_, model.Switch):
            uses.append((type_.on, [value for case in type_.cases for value in case.values]))
    for expr, constants in uses:
        for leaf in leaves(expr):
            if isinstance(leaf, Ref):
                found[leaf] += (each for each in constants if Literal(each).type == leaf.type)
    return found


def _literals(expr: Expr) -> Iterator[Value]:
    match expr:
        case Literal(value):
            yield value
        case Unary(_, operand):
            yield from _literals(operand)
        case Binary(_, left, right):
            yield from (*_literals(left), *_literals(right))


class _Misfit(Exception):
    def __init__(self, places: set[_Place]) -> None:
        self.places = places


class _Writer:
    """One attempt at one packet."""

    def __init__(
        self,
        protocol: Protocol,
        message: model.Message,
        dice: random.Random,
        drawn: dict[_Place, Any],
    ) -> None:
        self._protocol, self._message, self._dice, self._drawn = protocol, message, dice, drawn
        self._candidates = _candidates(message.struct)
        self._values: dict[Ref, Any] = {}
        self._sources: dict[object, set[_Place]] = {}  # by variable: the draws behind its value
        self._indexes: tuple[int, ...] = ()
        self.shown: set[object] = {message.name}  # and each field and case that has bytes

    def write(self, type_: model.Type, path: Path, fixed: Any, room: int | None = None) -> bytes:
        """`fixed` is its value, if it has no choice. `room` is a size that it should fill."""
        match type_:
            case model.Struct(_, fields):
                return b"".join(self._field(field, path) for field in fields)
            case model.Bits():
                return self._bits(type_, path)
            case model.Sized():
                return self._sized(type_, path, fixed)
            case model.List():
                return self._list(type_, path)
            case model.Switch(on, cases):
                key = evaluate(on, self._values)
                matching = [case for case in cases if key in case.values or not case.values]
                self._require(bool(matching), on)
                self.shown.add((path, matching[0].name))
                return self.write(matching[0].type, path, fixed, room)
            case model.Tagged(key_type, entries):
                return b"".join(
                    encode_number(key_type, entry.id) + self._field(entry.field, path)
                    for entry in entries
                )
            case model.AnyMessage(excluded):
                return _any_packet(self._protocol, excluded)
            case model.Computed(expr):
                self._values[Ref(path, expr.type)] = evaluate(expr, self._values)
                self._sources[Ref(path, expr.type)] = self._behind(expr)
                return b""
            case model.Nothing():
                return b""
        return _encode_scalar(type_, self._value(type_, path, fixed, room))

    def _field(self, field: model.Field, path: Path) -> bytes:
        if field.when and not evaluate(field.when, self._values):
            return b""
        written = self.write(field.type, (*path, field.name), _fixed_value(field))
        self._check(field)
        if written:
            self.shown.add((path, field))
        return written

    def _bits(self, bits: model.Bits, path: Path) -> bytes:
        word = 0
        for field, shift, width in bit_fields(bits):
            value = self._value(field.type, (*path, field.name), _fixed_value(field), None)
            self._check(field)
            word |= value % (1 << width) << shift
        return encode_number(model.Int(bit_size(bits), little=bits.little), word)

    def _sized(self, sized: model.Sized, path: Path, fixed: Any) -> bytes:
        extent, filler = sized.extent, bytes([sized.padding or 0])
        room = self._amount(extent.amount) if isinstance(extent, model.Given) else None
        inner = self.write(sized.content, path, fixed, room)
        match extent:
            case model.Given(amount):
                spare = self._amount(amount) - len(inner)
                self._require(spare == 0 or (spare > 0 and sized.padding is not None), amount)
                return inner + filler * spare
            case model.Prefixed():
                return Part("", inner, prefix=extent).encode()
            case model.Terminated(terminator):
                return inner + terminator
        return inner + filler * (-len(inner) % extent.modulus)

    def _list(self, list_: model.List, path: Path) -> bytes:
        repeat, inside, outer = list_.repeat, (*path, ITEM), self._indexes
        count = self._amount(repeat.amount) if isinstance(repeat, model.Given) else _ITEMS
        items = []
        for index in range(count):
            self._indexes = (*outer, index)
            for ref in [ref for ref in self._values if ref.path[: len(inside)] == inside]:
                del self._values[ref]
            items.append(self.write(list_.item, inside, None))
            if isinstance(repeat, model.Until):
                is_last = bool(evaluate(repeat.last, self._values))
                self._require(is_last or index < _ITEMS - 1, repeat.last)
                if is_last:
                    break
        self._indexes = outer
        if len(items) > 1:
            self.shown.add(inside)
        prefix = encode_number(repeat.type, count) if isinstance(repeat, model.Prefixed) else b""
        return prefix + b"".join(items)

    def _value(self, type_: model.Type, path: Path, fixed: Any, room: int | None) -> Any:
        variable, place = Ref(path, value_type(type_) or "int"), (path, self._indexes)
        value = self._readable(type_, path, room) if fixed is None else fixed
        if variable in self._candidates:
            self._sources[variable] = set()
            if fixed is None:
                if place not in self._drawn:
                    self._drawn[place] = self._draw(type_, self._candidates[variable], value)
                value, self._sources[variable] = self._drawn[place], {place}
            self._values[variable] = value
        return value

    def _draw(self, type_: model.Type, constants: list[Any], readable: Any) -> Any:
        if isinstance(type_, model.Bool):
            return self._dice.random() < 0.5
        if not isinstance(type_, model.Int | model.VarInt):
            return self._dice.choice([readable, *constants])
        near = [each + step for each in constants for step in (0, 0, -1, 1)]
        any_size = self._dice.getrandbits(self._dice.randint(1, min(type_.bits, 9)))
        options = self._dice.choice([near or [any_size], [0, 1, 2, 3, 4], [any_size]])
        return min(max(self._dice.choice(options), type_.lowest), type_.highest)

    def _readable(self, type_: model.Type, path: Path, room: int | None) -> Any:
        match type_:
            case model.Int(codes=codes) | model.VarInt(codes=codes):
                counting = 1 + sum(self._indexes[-1:])
                return (
                    codes.codes[0].value if codes and codes.codes else min(counting, type_.highest)
                )
            case model.Bool():
                return True
            case model.Float():
                return 1.5
            case model.Text(encoding):
                length = 4 if room is None else room // len("t".encode(encoding))
                return "text"[:length] if type_.strip else ("text" * length)[:length]
        if carried := self._protocol.carries.get((self._message.name, path[-1])):
            return _any_packet(carried, ())
        return b"hi" if room is None else (b"hi" * room)[:room]

    def _amount(self, expr: Expr) -> int:
        amount: int = evaluate(expr, self._values)
        self._require(isinstance(expr, Literal) or 0 <= amount <= _LARGEST, expr)
        return amount

    def _check(self, field: model.Field) -> None:
        if field.check:
            self._require(evaluate(field.check, self._values), field.check)

    def _require(self, holds: bool, expr: Expr) -> None:
        if not holds:
            raise _Misfit(self._behind(expr))

    def _behind(self, expr: Expr) -> set[_Place]:
        return {place for leaf in leaves(expr) for place in self._sources.get(leaf, ())}


def _fixed_value(field: model.Field) -> Value | None:
    return 0 if field.hidden and value_type(field.type) in ("int", "bool") else field.const


def _any_packet(protocol: Protocol, excluded: tuple[str, ...]) -> bytes:
    allowed = (each for each in protocol.schema.messages if each.name not in excluded)
    return next((packet for message in allowed for packet in made_up(protocol, message)), b"")


def _encode_scalar(type_: model.Scalar, value: Any) -> bytes:
    match type_:
        case model.Int() | model.VarInt():
            return encode_number(type_, value)
        case model.Bool(bits):
            return encode_number(model.Int(bits), int(value))
        case model.Float(bits, little):
            return struct.pack(("<" if little else ">") + ("f" if bits == 32 else "d"), value)
        case model.Text(encoding):
            return str(value).encode(encoding)
    return bytes(value)
