"""Draws one valid packet of any schema.

It draws the fields of a message in wire order, and has the codec decode their bytes. A later field
may still change an earlier one (see `variables`), so each step returns a function that writes its
bytes, and those are called at the end.
"""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile
from typing import Any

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

Given = Mapping[str, Callable[[], Any]]  # by member, at any depth: gives its next value
_Writer = Callable[[], bytes]

_ANY: Any = object()  # in place of a value that the caller or the schema has fixed
# The longest string in each attempt. A packet may fail because its content is too long.
_ATTEMPTS = (scalars.LONGEST_USUAL, scalars.LONGEST_USUAL, 3, 1, 0)
_USUAL_ITEMS = 4
_MOST_ITEMS = 300  # if other fields do not allow fewer
_MOST_BYTES = 1 << 16
_MOST_REPEATED_BYTES = 1 << 22


class Chooser(ABC):
    """Makes the choices that a schema leaves open, in one attempt at one packet."""

    longest: int  # of a string or a list, as a rule
    distinct_items = _MOST_ITEMS  # a longer list repeats one of them

    @abstractmethod
    def below(self, limit: int) -> int: ...

    @abstractmethod
    def value(self, type_: model.Scalar) -> Any:
        """A later field may need another value in its place."""

    @abstractmethod
    def is_present(self, path: Path) -> bool: ...

    @abstractmethod
    def count(self, path: Path, least: int, most: int) -> int:
        """`most` is only the usual limit."""

    def first_case(self, switch: model.Switch) -> int:
        """If that one cannot be had, the next ones are tried."""
        return self.below(len(switch.cases))

    def exact_value(self, type_: model.Scalar, path: Path) -> Any:
        """A value that nothing may change, or None."""
        return None


def draw_packet(
    schema: model.Schema,
    codec: Codec,
    name: str,
    chooser_for: Callable[[int], Chooser],
    given: Given,
) -> tuple[Any, bytes] | None:
    """A packet of that message, and its bytes. None if each attempt fails."""
    for longest in _ATTEMPTS:
        chooser = chooser_for(longest)
        drawing = _Drawing(chooser, schema, codec, given, Variables(chooser.below))
        with contextlib.suppress(DeadEnd, InvalidPacket, MalformedPacket):
            packet = codec.decode(drawing.of(schema.message(name).struct, ())())
            return packet, codec.encode(packet)  # a Rebuild may have no room for its true value
    return None


@dataclass
class _Drawing:
    """One attempt at one message."""

    chooser: Chooser
    schema: model.Schema
    codec: Codec
    given: Given
    variables: Variables

    def of(self, type_: model.Type, path: Path, fixed: Any = _ANY) -> _Writer:
        fixed = self._exact(type_, path, fixed)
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

    def _exact(self, type_: model.Type, path: Path, fixed: Any) -> Any:
        if fixed is _ANY and isinstance(inner := content(type_), model.Scalar):
            exact = self.chooser.exact_value(inner, path)
            fixed = _ANY if exact is None else exact
        if not _can_be(type_, fixed):
            raise DeadEnd
        return fixed

    def _scalar(self, type_: model.Scalar, path: Path, fixed: Any) -> Callable[[], Any]:
        is_free = fixed is _ANY
        value = self.chooser.value(type_) if is_free else fixed
        if isinstance(type_, model.Float):  # no expression can use one
            return lambda: value
        return self.variables.add(path, value, lambda new: is_free and scalars.fits(type_, new))

    def _fixed(self, field: model.Field) -> Any:
        if field.const is not None:
            return field.const
        given = self.given.get(attribute(field.name)) if is_member(field) else None
        return _ANY if given is None else given()

    def _record(self, record: model.Record, path: Path, fixed: Any) -> _Writer:
        if fixed is not _ANY:
            names = (attribute(member.name) for member in members(record))
            own = {name: partial(getattr, fixed, name) for name in names}
            return replace(self, given=own).of(record, path)
        if isinstance(record, model.Bits):
            return self._bits(record, path)
        return _joined(self._fields(record.fields, path))

    def _fields(self, fields: tuple[model.Field, ...], path: Path) -> Iterator[_Writer]:
        optionals = self._optionals(fields, path)
        for field in fields:
            if field.when == MORE and field not in optionals:
                continue
            fixed, inside = self._fixed(field), (*path, field.name)
            if field.when and field.when != MORE:
                is_possible = fixed is not None and not is_refused(field)
                wanted = is_possible and self.chooser.is_present(inside)
                if not self.variables.decide(field.when, wanted):
                    continue
            yield self.of(field.type, inside, fixed)
            self._check(field)

    def _optionals(self, fields: tuple[model.Field, ...], path: Path) -> list[model.Field]:
        """The Optionals that are present. They leave no gap."""
        found = [each for each in fields if each.when == MORE]
        found = list(
            takewhile(lambda it: self._fixed(it) is not None and not is_refused(it), found)
        )
        while found and self._fixed(found[-1]) is _ANY:
            if self.chooser.is_present((*path, found[-1].name)):
                break
            found.pop()
        return found

    def _check(self, field: model.Field) -> None:
        if field.check and not self.variables.require(field.check):
            raise DeadEnd

    def _bits(self, bits: model.Bits, path: Path) -> _Writer:
        parts = []
        for field, shift, width in bit_fields(bits):
            assert isinstance(field.type, model.Int | model.Bool)
            fixed = self._exact(field.type, (*path, field.name), self._fixed(field))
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
            inside = (*path, entry.field.name)
            if is_required or (fixed is not None and self.chooser.is_present(inside)):
                yield _constant(encode_number(block.key, entry.id))
                yield self.of(entry.field.type, inside, fixed)

    def _message(self, excluded: tuple[str, ...], fixed: Any) -> _Writer:
        if fixed is not _ANY:
            return _constant(self.codec.encode(fixed))
        names = [each.name for each in self.schema.messages if each.name not in excluded]
        message = self.schema.message(names[self.chooser.below(len(names))])
        return replace(self, variables=Variables(self.chooser.below)).of(message.struct, ())

    def _switch(self, switch: model.Switch, path: Path, fixed: Any) -> _Writer:
        first = self.chooser.first_case(switch)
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
        drawn, least = self.chooser.value(type_), _least(path)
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
        drawn = self.chooser.value(type_).partition(end)[0]
        value = self.variables.add(path, drawn, lambda new: scalars.fits(type_, new))
        return lambda: scalars.encoded(type_, value()) + terminator

    def _list(self, list_: model.List, path: Path, fixed: Any) -> _Writer:
        repeat, inside = list_.repeat, (*path, ITEM)
        least = 1 if isinstance(repeat, model.Until) else _least(path)
        most = max(least, min(_USUAL_ITEMS, self.chooser.longest))
        count = self.chooser.count(path, least, most) if fixed is _ANY else len(fixed)
        if isinstance(repeat, model.Given):
            count = self._amount(repeat.amount, count, least, _MOST_ITEMS)
        items: list[_Writer] = []
        # Items that are not drawn, and repeat the one before the last that is.
        repeats = max(0, count - self.chooser.distinct_items) if fixed is _ANY else 0
        drawn = count - repeats
        while len(items) < drawn:
            if fixed is not _ANY and len(items) == len(fixed):
                raise DeadEnd
            self.variables.forget(inside)
            items.append(self.of(list_.item, inside, fixed if fixed is _ANY else fixed[len(items)]))
            if isinstance(repeat, model.Until):
                if self.variables.decide(repeat.last, len(items) == drawn):
                    break
                if len(items) == drawn and (drawn := drawn + 1) > _MOST_ITEMS:
                    raise DeadEnd
        if fixed is not _ANY and len(items) != len(fixed):
            raise DeadEnd
        if repeats and len(items) > 1:
            items.insert(-1, partial(_repeated, items[-2], repeats))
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


def _repeated(write: _Writer, count: int) -> bytes:
    if len(item := write()) * count > _MOST_REPEATED_BYTES:
        raise DeadEnd
    return item * count


def _joined(writers: Iterable[_Writer]) -> _Writer:
    drawn = list(writers)
    return lambda: b"".join(write() for write in drawn)
