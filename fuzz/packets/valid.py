"""A Hypothesis strategy for the valid packets of any schema.

It draws the fields of a message in wire order, and has the codec decode their bytes. A later field
may still change an earlier one (see `variables`), so each step returns a function that writes its
bytes, and those are called at the end.
"""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from hypothesis import reject
from hypothesis import strategies as st

from tbus.codec.compiler.source import attribute, class_name
from tbus.codec.runtime import InvalidPacket, MalformedPacket, fitted, terminated
from tbus.codec.tree import Part, encode_number
from tbus.spec.schema import model
from tbus.spec.schema.analysis import bit_fields, bit_size, content, is_member, members
from tbus.spec.schema.expressions import FALSE, ITEM, MORE, Expr, Literal, Path, binary

from . import scalars
from .codec import Codec
from .solving import is_refused, is_taken
from .variables import DeadEnd, Variables

Fields = Mapping[str, st.SearchStrategy[Any]]
_Writer = Callable[[], bytes]

_ANY: Any = object()  # in place of a value that the caller or the schema has fixed
# The longest string in each attempt. A packet may fail because its content is too long.
_ATTEMPTS = (scalars.LONGEST_USUAL, scalars.LONGEST_USUAL, 3, 1, 0)
_USUAL_ITEMS = 4
_MOST_ITEMS = 300  # if other fields do not allow fewer
_MOST_BYTES = 1 << 16


def valid_packets(
    schema: model.Schema, codec: Codec, types: Iterable[str] | None, fields: Fields
) -> st.SearchStrategy[Any]:
    """Packets of the named types, or of all. `fields` has strategies for members, at any depth."""
    names = [each.name for each in schema.messages]
    chosen = names if types is None else list(types)
    records = (*schema.records, *(each.struct for each in schema.messages))
    known = {attribute(member.name) for record in records for member in members(record)}
    if unknown := sorted({*chosen} - {*names}) + sorted({*fields} - known):
        raise ValueError(f"the schema has no packet or field named {', '.join(unknown)}")

    @st.composite
    def packet(draw: st.DrawFn, name: str) -> Any:  # Hypothesis would print a schema among these
        return _packet(draw, schema, codec, name, fields)

    return st.one_of([packet(name) for name in chosen])


def _packet(draw: st.DrawFn, schema: model.Schema, codec: Codec, name: str, fields: Fields) -> Any:
    for longest in _ATTEMPTS:
        drawing = _Drawing(draw, schema, codec, fields, longest, Variables(draw))
        with contextlib.suppress(DeadEnd, InvalidPacket, MalformedPacket):
            packet = codec.decode(drawing.of(schema.message(name).struct, ())())
            codec.encode(packet)  # a rebuilt field may have no room for its true value
            return packet
    reject()


@dataclass
class _Drawing:
    """One attempt at one message."""

    draw: st.DrawFn
    schema: model.Schema
    codec: Codec
    fields: Fields
    longest: int
    variables: Variables

    def of(self, type_: model.Type, path: Path, fixed: Any = _ANY) -> _Writer:
        if not _can_be(type_, fixed):
            raise DeadEnd
        match type_:
            case model.Struct() | model.Bits():
                return self._record(type_, path, fixed)
            case model.Sized():
                return self._sized(type_, path, fixed)
            case model.List():
                return self._list(type_, path, fixed)
            case model.Switch():
                return self._switch(type_, path, fixed)
            case model.Tagged():
                return _joined(self._properties(type_, path))
            case model.AnyMessage(excluded):
                return self._message(excluded, fixed)
            case model.Computed(expr):
                self.variables.compute(path, expr)
                return bytes
            case model.Nothing():
                return bytes
        value = self._scalar(type_, path, fixed)
        return lambda: scalars.encoded(type_, value())

    def _scalar(self, type_: model.Scalar, path: Path, fixed: Any) -> Callable[[], Any]:
        is_free = fixed is _ANY
        value = self.draw(scalars.values_of(type_, self.longest)) if is_free else fixed
        if isinstance(type_, model.Float):  # no expression can use one
            return lambda: value
        return self.variables.add(path, value, lambda new: is_free and scalars.fits(type_, new))

    def _fixed(self, field: model.Field) -> Any:
        if field.const is not None:
            return field.const
        given = self.fields.get(attribute(field.name)) if is_member(field) else None
        return _ANY if given is None else self.draw(given)

    def _record(self, record: model.Record, path: Path, fixed: Any) -> _Writer:
        if fixed is not _ANY:
            names = (attribute(member.name) for member in members(record))
            own = {name: st.just(getattr(fixed, name)) for name in names}
            return replace(self, fields=own).of(record, path)
        if isinstance(record, model.Bits):
            return self._bits(record, path)
        return _joined(self._fields(record.fields, path))

    def _fields(self, fields: tuple[model.Field, ...], path: Path) -> Iterator[_Writer]:
        has_ended = False  # an Optional was left out, and so are the ones after it
        for field in fields:
            fixed = self._fixed(field)
            if field.when:
                wanted = fixed is not None and not is_refused(field)
                if field.when == MORE:
                    wanted = wanted and (fixed is not _ANY or self._goes_on(field, fields))
                    if has_ended := has_ended or not wanted:
                        continue
                elif not self.variables.decide(field.when, wanted and self.draw(st.booleans())):
                    continue
            yield self.of(field.type, (*path, field.name), fixed)
            self._check(field)

    def _goes_on(self, optional: model.Field, fields: tuple[model.Field, ...]) -> bool:
        """One that is no member is always written, and so is one before a given value."""
        later = fields[fields.index(optional) + 1 :]
        is_needed = any(self._fixed(each) not in (_ANY, None) for each in later if is_member(each))
        return is_needed or not is_member(optional) or self.draw(st.booleans())

    def _check(self, field: model.Field) -> None:
        if field.check and not self.variables.require(field.check):
            raise DeadEnd

    def _bits(self, bits: model.Bits, path: Path) -> _Writer:
        parts = []
        for field, shift, width in bit_fields(bits):
            assert isinstance(field.type, model.Int | model.Bool)
            if not _can_be(field.type, fixed := self._fixed(field)):
                raise DeadEnd
            value = self._scalar(field.type, (*path, field.name), fixed)
            self._check(field)
            parts.append((value, (1 << width) - 1, shift))
        word = model.Int(bit_size(bits), little=bits.little)
        return lambda: encode_number(word, sum((get() & mask) << at for get, mask, at in parts))

    def _properties(self, block: model.Tagged, path: Path) -> Iterator[_Writer]:
        for entry in block.entries:
            fixed = self._fixed(entry.field)
            wanted = fixed is not None and self.variables.value(entry.required)
            is_required = entry.required != FALSE and self.variables.decide(entry.required, wanted)
            if is_required or (fixed is not None and self.draw(st.booleans())):
                yield _constant(encode_number(block.key, entry.id))
                yield self.of(entry.field.type, (*path, entry.field.name), fixed)

    def _message(self, excluded: tuple[str, ...], fixed: Any) -> _Writer:
        if fixed is not _ANY:
            return _constant(self.codec.encode(fixed))
        names = [each.name for each in self.schema.messages if each.name not in excluded]
        message = self.schema.message(self.draw(st.sampled_from(names)))
        return replace(self, variables=Variables(self.draw)).of(message.struct, ())

    def _switch(self, switch: model.Switch, path: Path, fixed: Any) -> _Writer:
        first = self.draw(st.integers(0, len(switch.cases) - 1))
        for case in switch.cases[first:] + switch.cases[:first]:
            is_possible = _can_be(case.type, fixed) and not is_refused(case)
            if is_possible and self.variables.require(is_taken(switch, case)):
                return self.of(case.type, path, fixed)
        raise DeadEnd

    def _amount(self, expr: Expr, wanted: int, least: int, most: int) -> int:
        """Settle a size or a count that earlier fields give: as wanted, if that can be done."""
        if self.variables.require(binary("==", expr, Literal(wanted))):
            return wanted
        is_enough = binary(">=", expr, Literal(least))
        is_modest = binary("and", is_enough, binary("<=", expr, Literal(max(most, least))))
        if not (self.variables.require(is_modest) or isinstance(expr, Literal)):
            raise DeadEnd
        amount: int = self.variables.value(expr)
        self.variables.require(binary("==", expr, Literal(amount)))
        return amount

    def _sized(self, sized: model.Sized, path: Path, fixed: Any) -> _Writer:
        extent, padding = sized.extent, bytes([sized.padding or 0])
        if isinstance(sized.content, model.Bytes | model.Text) and fixed is _ANY:
            if isinstance(extent, model.Given):
                return self._string_of_given_size(sized.content, extent.amount, path, padding)
            if isinstance(extent, model.Terminated):
                return self._terminated_string(sized.content, extent.terminator, path)
        write = self.of(sized.content, path, fixed)
        match extent:
            case model.Given(amount):
                taken = len(write())
                size = self._amount(amount, taken, taken, _MOST_BYTES)
                return lambda: fitted(write(), size, sized.padding, path[-1])
            case model.Terminated(terminator):
                return lambda: terminated(write(), terminator, path[-1])
            case model.Aligned(modulus):
                return lambda: (data := write()) + padding * (-len(data) % modulus)
        return lambda: Part("", write(), prefix=extent).encode()

    def _string_of_given_size(
        self, type_: model.Bytes | model.Text, amount: Expr, path: Path, padding: bytes
    ) -> _Writer:
        drawn, least = self.draw(scalars.values_of(type_, self.longest)), _least(path)
        wanted = max(least, len(scalars.encoded(type_, drawn)))
        size = self._amount(amount, wanted, least, _MOST_BYTES)

        def fits(new: Any) -> bool:
            return scalars.fits(type_, new) and scalars.resized(type_, new, size) == new

        value = self.variables.add(path, scalars.resized(type_, drawn, size), fits)
        return lambda: scalars.encoded(type_, value()).ljust(size, padding)

    def _terminated_string(
        self, type_: model.Bytes | model.Text, terminator: bytes, path: Path
    ) -> _Writer:
        end: bytes | str = terminator
        if isinstance(type_, model.Text):
            end = terminator.decode(type_.encoding, "replace")
        drawn = self.draw(scalars.values_of(type_, self.longest)).partition(end)[0]
        value = self.variables.add(path, drawn, lambda new: scalars.fits(type_, new))
        return lambda: scalars.encoded(type_, value()) + terminator

    def _list(self, list_: model.List, path: Path, fixed: Any) -> _Writer:
        repeat, inside = list_.repeat, (*path, ITEM)
        least = 1 if isinstance(repeat, model.Until) else _least(path)
        most = max(least, min(_USUAL_ITEMS, self.longest))
        count = self.draw(st.integers(least, most)) if fixed is _ANY else len(fixed)
        if isinstance(repeat, model.Given):
            count = self._amount(repeat.amount, count, least, _MOST_ITEMS)
        items: list[_Writer] = []
        while len(items) < count:
            if fixed is not _ANY and len(items) == len(fixed):
                raise DeadEnd
            self.variables.forget(inside)
            items.append(self.of(list_.item, inside, fixed if fixed is _ANY else fixed[len(items)]))
            if isinstance(repeat, model.Until):
                if self.variables.decide(repeat.last, len(items) == count):
                    break
                if len(items) == count and (count := count + 1) > _MOST_ITEMS:
                    raise DeadEnd
        if fixed is not _ANY and len(items) != len(fixed):
            raise DeadEnd
        if isinstance(repeat, model.Prefixed):
            items.insert(0, _constant(encode_number(repeat.type, count)))
        return _joined(items)


def _can_be(type_: model.Type, value: Any) -> bool:
    """Whether a fixed value is of this type, as far as its outermost layer shows."""
    if value is _ANY:
        return True
    match inner := content(type_):
        case model.Struct(name) | model.Bits(name):
            return type(value).__name__ == class_name(name)
        case model.List():
            return isinstance(value, list | tuple)
        case model.Nothing() | model.Computed():
            return value is None
        case model.Switch() | model.Tagged() | model.AnyMessage():
            return True
    return isinstance(inner, model.Scalar) and scalars.fits(inner, value)


def _least(path: Path) -> int:
    """The smallest size or count: a list's item must take at least one byte."""
    return int(path[-1:] == (ITEM,))


def _constant(data: bytes) -> _Writer:
    return lambda: data


def _joined(writers: Iterable[_Writer]) -> _Writer:
    drawn = list(writers)
    return lambda: b"".join(write() for write in drawn)
