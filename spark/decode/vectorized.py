"""Reads many packets of one flat layout at once, with NumPy.

The reader walks the model as the codec does, but where the codec has one offset, it has an array
with an offset for each packet. A conditional field is read for only `some` of the packets. Nothing
is raised: a malformed packet is marked, its offset is held inside its bounds, and reading goes on.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tbus.spec.schema.analysis import bit_fields, bit_size, is_member
from tbus.spec.schema.expressions import (
    ARITHMETIC,
    COMPARISONS,
    FALSE,
    LOGIC,
    Binary,
    Expr,
    Literal,
    Path,
    Ref,
    Unary,
)
from tbus.spec.schema.model import (
    Bits,
    Bool,
    Bytes,
    Computed,
    Field,
    Float,
    Given,
    Int,
    List,
    Prefixed,
    Sized,
    Struct,
    Tagged,
    Text,
    Type,
    VarInt,
)

from ..common.arrays import Ints, Mask

Key = tuple[str, ...]  # a column, and then the fields of the structs inside it
Some = Ints | slice  # which of a reader's packets
ALL = slice(None)
_OPERATORS = {**ARITHMETIC, **COMPARISONS, **LOGIC}


class Found:
    """What readers found, in parts. Each part begins with the rows that it is about."""

    def __init__(self) -> None:
        # An unsigned number of 64 bits is held in the bits of a signed one. A record is a 1.
        self.numbers: dict[Key, list[tuple[Ints, Any]]] = defaultdict(list)
        self.spans: dict[Key, list[tuple[Ints, Ints, Ints]]] = defaultdict(list)
        self.texts: set[Key] = set()  # those of the spans that must be UTF-8


class _Place(NamedTuple):
    path: Path  # by which expressions know the value
    key: Key | None  # None if the value is not kept
    const: Any = None
    is_outermost: bool = False  # nothing but the packet itself bounds it


class VectorReader:
    def __init__(
        self, data: Ints, rows: Ints, found: Found, columns: Mapping[str, str] | None = None
    ) -> None:
        """`columns` names the column of each member. Without it, no value is kept in `found`."""
        self._data, self._rows, self._found, self._columns = data, rows, found, columns
        self._variables: dict[Path, list[tuple[Some, Any]]] = defaultdict(list)
        self._may_be_cut = False
        self.is_malformed: Mask = np.zeros(len(rows), bool)

    def read(self, struct: Struct, starts: Ints, ends: Ints, may_be_cut: bool = False) -> Ints:
        """Gives where each packet ends. If it `may_be_cut`, its own length may reach further."""
        self._may_be_cut = may_be_cut
        place = _Place((), None if self._columns is None else (), is_outermost=True)
        return self._read(struct, place, ALL, starts, ends)

    def evaluate(self, expr: Expr, some: Some = ALL) -> Any:
        return np.broadcast_to(self._evaluate(expr), len(self._rows))[some]

    def _evaluate(self, expr: Expr) -> Any:
        match expr:
            case Literal(value):
                return np.array(value)
            case Unary("not", operand):
                return ~self._evaluate(operand)
            case Unary(op, operand):
                return self._evaluate(operand).astype(np.int64) * (-1 if op == "-" else 1)
            case Binary(op, left, right):
                return _OPERATORS[op](self._evaluate(left), self._evaluate(right))
        assert isinstance(expr, Ref)
        parts = self._variables[expr.path]
        if parts and parts[-1][0] is ALL:
            return parts[-1][1]
        values = np.zeros(len(self._rows), bool if expr.type == "bool" else np.int64)
        for some, part in parts:
            values[some] = part
        return values

    def _read(self, type_: Type, place: _Place, some: Some, at: Ints, end: Ints) -> Ints:
        """Reads a value that starts `at` and must not pass `end`. Gives where it ends."""
        match type_:
            case Int() | VarInt() | Bool() | Float():
                value, at = self._number(type_, some, at)
                self._keep(place, some, value)
                return self._within(some, at, end)
            case Computed(value):
                self._keep(place, some, self.evaluate(value, some))
            case Bytes() | Text() | List():
                self._keep_span(place, some, at, end, isinstance(type_, Text))
                return end
            case Struct() | Bits():
                if type_.name:
                    self._keep(place, some, True)
                if isinstance(type_, Bits):
                    return self._bits(type_, place, some, at, end)
                for field in type_.fields:
                    at = self._field(field, place, some, at, end)
            case Sized():
                return self._sized(type_, place, some, at, end)
            case Tagged():
                self._tagged(type_, place, some, at, end)
                return end
        return at

    def _place_of(self, field: Field, outer: _Place) -> _Place:
        key = outer.key
        if key is not None and not field.inline:
            if not is_member(field):
                key = None
            elif self._columns is not None:
                key = (*key, field.name) if key else (self._columns[field.name],)
        return _Place((*outer.path, field.name), key, field.const, outer.is_outermost)

    def _field(self, field: Field, outer: _Place, some: Some, at: Ints, end: Ints) -> Ints:
        place = self._place_of(field, outer)
        if field.when:
            chosen = np.flatnonzero(self.evaluate(field.when, some))
            some, at = _among(some, chosen), at.copy()
            at[chosen] = self._read(field.type, place, some, at[chosen], end[chosen])
        else:
            at = self._read(field.type, place, some, at, end)
        if field.check:
            self._refuse(some, ~self.evaluate(field.check, some))
        return at

    def _bits(self, bits: Bits, place: _Place, some: Some, at: Ints, end: Ints) -> Ints:
        size = bit_size(bits) // 8
        word = self._word(at, size, bits.little)
        for field, shift, width in bit_fields(bits):
            if not field.hidden:
                value = word if width == 8 * size else word >> shift & (1 << width) - 1
                self._keep(self._place_of(field, place), some, _interpreted(field.type, value))
        return self._within(some, at + size, end)

    def _sized(self, sized: Sized, place: _Place, some: Some, at: Ints, end: Ints) -> Ints:
        extent = sized.extent
        if isinstance(extent, Prefixed):
            size, at = self._number(extent.type, some, at)
            size = size - extent.surplus if extent.surplus else size
        else:
            assert isinstance(extent, Given)
            size = self.evaluate(extent.amount, some)
        room = end - at
        if self._may_be_cut and place.is_outermost:
            size = np.minimum(size, room)
        is_wrong = (size > room) | (size < 0)
        stop: Ints = at + size
        if is_wrong.any():
            self._refuse(some, is_wrong)
            at, stop = np.minimum(at, end), np.where(is_wrong, end, stop)
        reached = self._read(sized.content, place._replace(is_outermost=False), some, at, stop)
        if sized.padding is None and reached is not stop:
            self._refuse(some, reached != stop)
        return stop

    def _tagged(self, block: Tagged, place: _Place, some: Some, at: Ints, end: Ints) -> None:
        """Each round reads the next property of every packet that has one more."""
        seen = {entry.id: np.zeros(len(at), bool) for entry in block.entries}
        at = at.copy()
        active = np.flatnonzero(at < end)
        for _ in block.entries:
            if not len(active):
                break
            ids, after = self._number(block.key, _among(some, active), at[active])
            is_known, has_id = np.zeros(len(active), bool), after <= end[active]
            for entry in block.entries:
                matches = (ids == entry.id) & has_id & ~seen[entry.id][active]
                if len(chosen := active[matches]):
                    is_known |= matches
                    seen[entry.id][chosen] = True
                    own, field = _among(some, chosen), entry.field
                    at[chosen] = self._read(
                        field.type, self._place_of(field, place), own, after[matches], end[chosen]
                    )
            active = active[is_known & (at[active] < end[active])]
        self._refuse(some, at < end)
        for entry in block.entries:
            if entry.required != FALSE:
                self._refuse(some, self.evaluate(entry.required, some) & ~seen[entry.id])

    def _number(self, type_: Int | VarInt | Bool | Float, some: Some, at: Ints) -> tuple[Any, Ints]:
        """The value and its end, which the caller has to check."""
        if isinstance(type_, VarInt):
            return self._varint(type_, some, at)
        size = type_.bits // 8
        word = self._word(at, size, not isinstance(type_, Bool) and type_.little)
        return _interpreted(type_, word), at + size

    def _word(self, at: Ints, size: int, little: bool) -> Ints:
        first, *others = reversed(range(size)) if little else range(size)
        word = self._byte(at + first if first else at)
        for place in others:
            word = word.astype(np.int64, copy=False) << 8 | self._byte(at + place)
        return word

    def _varint(self, type_: VarInt, some: Some, at: Ints) -> tuple[Ints, Ints]:
        first = self._byte(at)
        value, at = (first & 0x7F).astype(np.int64), at + 1
        active = np.flatnonzero(first >= 0x80)
        wrong = [active[first[active] == 0x80]] if type_.shortest_only and type_.high_first else []
        for place in range(1, type_.max_bytes):
            if not len(active):
                break
            byte = self._byte(at[active]).astype(np.int64)
            at[active] += 1
            if type_.high_first:
                wrong.append(active[value[active] >> 57 != 0])
                value[active] = value[active] << 7 | byte & 0x7F
            else:
                wrong.append(active[(byte & 0x7F) >> min(7, max(0, 64 - 7 * place)) != 0])
                wrong += [active[byte == 0]] * type_.shortest_only
                value[active] |= (byte & 0x7F) << min(7 * place, 63)
            active = active[byte >= 0x80]
        self.is_malformed[_among(some, np.concatenate([active, *wrong]))] = True
        if type_.signed:
            value = (value.view(np.uint64) >> np.uint64(1)).view(np.int64) ^ -(value & 1)
        return value, at

    def _keep(self, place: _Place, some: Some, value: Any) -> None:
        self._variables[place.path].append((some, value))
        if place.const is not None:
            self._refuse(some, value != as_int64(place.const))
        if place.key:
            self._found.numbers[place.key].append((self._rows[some], value))

    def _keep_span(self, place: _Place, some: Some, at: Ints, end: Ints, is_text: bool) -> None:
        if place.const is not None:
            self._refuse(some, end - at != len(place.const))
            for offset, byte in enumerate(place.const):
                self._refuse(some, self._byte(at + offset) != byte)
        if place.key:
            self._found.spans[place.key].append((self._rows[some], at, end))
            if is_text:
                self._found.texts.add(place.key)

    def _byte(self, at: Ints) -> Ints:
        found: Ints = self._data.take(at, mode="clip")
        return found

    def _within(self, some: Some, at: Ints, end: Ints) -> Ints:
        is_past = at > end
        if not is_past.any():
            return at
        self._refuse(some, is_past)
        clipped: Ints = np.minimum(at, end)
        return clipped

    def _refuse(self, some: Some, is_wrong: Mask) -> None:
        self.is_malformed[some] |= is_wrong


def as_int64(value: int) -> int:
    """The number as the reader holds it."""
    return value - (1 << 64) if value >= 1 << 63 else value


def _among(some: Some, chosen: Ints) -> Ints:
    return chosen if isinstance(some, slice) else some[chosen]


def _interpreted(type_: Type, word: Ints) -> Any:
    if isinstance(type_, Bool):
        return word != 0
    value = word.astype(np.int64, copy=False)
    if isinstance(type_, Float):
        return value.astype(f"u{type_.bits // 8}").view(f"f{type_.bits // 8}")
    if isinstance(type_, Int) and type_.signed and type_.bits < 64:
        sign = 1 << type_.bits - 1
        return (value ^ sign) - sign
    return value
