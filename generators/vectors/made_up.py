"""Makes up a valid packet from a schema alone, with readable values and one wish fulfilled.

Fields are written in wire order. When a length, a condition or a check needs another value of an
earlier field, the fuzzer's `Variables` finds one. So each step returns a function that writes its
bytes, and those are called at the end. The codec confirms the result.
"""

import random
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from tbus.codec.loading import load
from tbus.codec.runtime import InvalidPacket, MalformedPacket, fitted, terminated
from tbus.codec.tree import Part, encode_number
from tbus.fuzz.packets import scalars
from tbus.fuzz.packets.solving import is_refused, is_taken
from tbus.fuzz.packets.variables import DeadEnd, Variables
from tbus.spec.protocol import Protocol
from tbus.spec.schema import model
from tbus.spec.schema.analysis import bit_fields, bit_size, content, fixed_size, value_type, walk
from tbus.spec.schema.expressions import (
    ITEM,
    MORE,
    TRUE,
    Expr,
    Literal,
    Ref,
    binary,
    leaves,
    negated,
)

from .spots import Place, Spot, case_step, is_below, path_of

# The first attempt has every field, the second little, the third the least. Later ones are random.
PLAIN_ATTEMPTS, ALL_ATTEMPTS = range(3), range(60)
MOST_BYTES = 1 << 16  # in one string; also the most numbers in one list
_MOST_RECORDS = 256
_DISTINCT_ITEMS = 8  # a longer list repeats an item
_Write = Callable[[], bytes]


class Wish(NamedTuple):
    """The packet is to have the spot, unless `is_absent`."""

    spot: Spot
    value: Any = None
    size: int | None = None  # in characters, bytes or items
    is_absent: bool = False


class MadeUp(NamedTuple):
    content: bytes
    places: frozenset[Place]  # those that it has
    attempt: int


def made_up(
    protocol: Protocol, message: model.Message, wish: Wish, attempts: Iterable[int] = ALL_ATTEMPTS
) -> MadeUp | None:
    codec = load(protocol).CODEC
    for attempt in attempts:
        writer = _Writer(protocol, message, wish, attempt)
        with suppress(DeadEnd, InvalidPacket, MalformedPacket):
            data = writer.of(message.struct, ())()
            if (wish.spot.place in writer.places) != wish.is_absent:
                packet = codec.decode(data)
                with suppress(InvalidPacket):
                    data = codec.encode(packet)  # with the true value of each Rebuild
                return MadeUp(data, frozenset(writer.places), attempt)
    return None


def most_items(list_: model.List) -> int:
    return MOST_BYTES if isinstance(list_.item, model.Scalar) else _MOST_RECORDS


class _Writer:
    """One attempt at one packet."""

    def __init__(
        self, protocol: Protocol, message: model.Message, wish: Wish, attempt: int
    ) -> None:
        self._protocol, self._message, self._wish, self._attempt = protocol, message, wish, attempt
        self._dice = random.Random(attempt)
        self._variables = Variables(lambda _: 0)  # takes the first solution
        self._index = 0  # of the current item
        self._written: set[Ref] = set()
        # Conditions that lie ahead. Each is met as soon as its fields are written, before some
        # choice that is free can rule it out.
        self._ahead = [*_needs(wish)]
        self.places: set[Place] = set()

    def of(
        self, type_: model.Type, place: Place, fixed: Any = None, room: int | None = None
    ) -> _Write:
        """`fixed` is its value, if it has no choice. `room` is a size that it should fill."""
        self.places.add(place)
        match type_:
            case model.Struct():
                return self._struct(type_, place)
            case model.Bits():
                return self._bits(type_, place)
            case model.Sized():
                return self._sized(type_, place, fixed)
            case model.List():
                return self._list(type_, place, room)
            case model.Switch():
                case = self._case(type_, place)
                return self.of(case.type, (*place, case_step(case)), fixed, room)
            case model.Tagged():
                return self._properties(type_, place)
            case model.AnyMessage(excluded):
                return _constant(_any_packet(self._protocol, excluded))
            case model.Computed(expr):
                self._variables.compute(path_of(place), expr)
                self._note(Ref(path_of(place), expr.type))
                return bytes
            case model.Nothing():
                return bytes
        value = self._scalar(type_, place, fixed, room)
        return lambda: scalars.encoded(type_, value())

    def _choose(self, full: Any, little: Any, least: Any) -> Any:
        options = full, little, least
        return self._dice.choice(options) if self._attempt > 2 else options[self._attempt]

    def _is_wished(self, place: Place) -> bool:
        """Whether the wish is about this place, or about one inside it."""
        return is_below(self._wish.spot.place, place) and not self._index

    def _wish_at(self, place: Place) -> Wish:
        is_here = place == self._wish.spot.place and not self._index
        return self._wish if is_here else Wish(self._wish.spot)

    def _wants(self, place: Place) -> bool:
        """Whether to write a field that may be left out."""
        if self._wish.is_absent and place == self._wish.spot.place:
            return False
        return self._is_wished(place) or bool(self._choose(True, False, False))

    def _expect(self, conditions: Iterable[Expr]) -> None:
        waiting, self._ahead = [*self._ahead, *conditions], []
        for condition in waiting:
            if self._written.issuperset(leaves(condition)):
                self._variables.require(condition)
            else:
                self._ahead.append(condition)

    def _note(self, written: Ref) -> None:
        self._written.add(written)
        self._expect(())

    def _check(self, field: model.Field) -> None:
        if field.check and not self._variables.require(field.check):
            raise DeadEnd

    def _struct(self, struct: model.Struct, place: Place) -> _Write:
        for field in struct.fields:
            if field.check and field.when != MORE:
                self._expect([binary("or", negated(field.when or TRUE), field.check)])
        parts = []
        for at, field in enumerate(struct.fields):
            here = (*place, field.name)
            if field.when == MORE:
                is_needed = any(self._is_wished((*place, f.name)) for f in struct.fields[at + 1 :])
                if not (is_needed or self._wants(here)):
                    break
            elif field.when:
                is_wanted = self._wants(here) and not is_refused(field)
                if not self._variables.decide(field.when, is_wanted):
                    continue
            parts.append(self.of(field.type, here, _fixed(field)))
            self._check(field)
        return _joined(parts)

    def _bits(self, bits: model.Bits, place: Place) -> _Write:
        parts = []
        for field, shift, width in bit_fields(bits):
            assert isinstance(field.type, model.Int | model.Bool)
            self.places.add(here := (*place, field.name))
            value = self._scalar(field.type, here, _fixed(field), None)
            parts.append((value, (1 << width) - 1, shift))
            self._check(field)
        word = model.Int(bit_size(bits), little=bits.little)
        return lambda: encode_number(word, sum((get() & mask) << at for get, mask, at in parts))

    def _properties(self, block: model.Tagged, place: Place) -> _Write:
        parts = []
        for entry in block.entries:
            here = (*place, entry.field.name)
            if self._wants(here) or self._variables.decide(entry.required, False):
                key = _constant(encode_number(block.key, entry.id))
                parts += [key, self.of(entry.field.type, here)]
        return _joined(parts)

    def _case(self, switch: model.Switch, place: Place) -> model.Case:
        """The items of a list take the cases in turn."""
        cases = switch.cases
        first = self._dice.randrange(len(cases)) if self._attempt > 2 else self._index % len(cases)
        wished = [case for case in cases if self._is_wished((*place, case_step(case)))]
        for case in wished or cases[first:] + cases[:first]:
            keys = [binary("==", switch.on, Literal(each)) for each in case.values]
            ways = [] if is_refused(case) else keys or [is_taken(switch, case)]
            if any(map(self._variables.require, ways)):
                return case
        raise DeadEnd

    def _amount(self, expr: Expr, wanted: int, least: int, most: int) -> int:
        """Settle a size or a count that earlier fields give: as wanted, if that can be done."""
        variables = self._variables
        if not variables.require(binary("==", expr, Literal(wanted))):
            is_enough = binary(">=", expr, Literal(least))
            is_modest = binary("and", is_enough, binary("<=", expr, Literal(most)))
            if not (isinstance(expr, Literal) or variables.require(is_modest)):
                raise DeadEnd
            variables.require(binary("==", expr, Literal(variables.value(expr))))
        amount: int = variables.value(expr)
        return amount

    def _sized(self, sized: model.Sized, place: Place, fixed: Any) -> _Write:
        extent, inner = sized.extent, sized.content
        room = fixed_size(sized) if isinstance(extent, model.Given) else None
        write = self.of(inner, place, fixed, room)
        match extent:
            case model.Given(amount):
                taken = len(write())
                is_free = fixed is None and self._wish_at(place).size is None
                if is_free and isinstance(inner, model.Bytes | model.Text):
                    size = self._amount(amount, taken, 0, MOST_BYTES)
                    return lambda: _resized(inner, write(), size).ljust(size, b"\0")
                size = self._amount(amount, taken, taken, MOST_BYTES)
                is_stripped = isinstance(inner, model.Text) and inner.strip
                return lambda: fitted(write(), size, 0 if is_stripped else sized.padding, "")
            case model.Terminated(terminator):
                return lambda: terminated(write(), terminator, "")
            case model.Aligned(modulus):
                padding = bytes([sized.padding or 0])
                return lambda: (data := write()) + padding * (-len(data) % modulus)
        return lambda: Part("", write(), prefix=extent).encode()

    def _count(self, list_: model.List, place: Place, room: int | None) -> int:
        switches = (each for _, each in walk(list_.item) if isinstance(each, model.Switch))
        full = min(max([2, *(len(each.cases) for each in switches)]), _DISTINCT_ITEMS)
        least = int(self._is_wished((*place, ITEM)) or isinstance(list_.repeat, model.Until))
        count: int = max(least, self._choose(full, 1, 0))
        if room and isinstance(list_.repeat, model.ToEnd) and (each := fixed_size(list_.item)):
            count = room // each
        wished = self._wish_at(place).size
        count = count if wished is None else wished
        if isinstance(list_.repeat, model.Given):
            count = self._amount(list_.repeat.amount, count, least, most_items(list_))
        if count < least or wished not in (None, count):
            raise DeadEnd
        return count

    def _list(self, list_: model.List, place: Place, room: int | None) -> _Write:
        repeat, outer_index, inside = list_.repeat, self._index, (*path_of(place), ITEM)
        count, items = self._count(list_, place, room), []
        distinct = min(count, _DISTINCT_ITEMS)
        if isinstance(repeat, model.Until) and self._is_wished((*place, ITEM)):
            distinct = count = max(count, 2)  # the wished item may not be one that ends the list
        for index in range(distinct):
            self._index = index or outer_index
            self._variables.forget(inside)
            self._written = {ref for ref in self._written if not is_below(ref.path, inside)}
            is_last = index == distinct - 1
            if isinstance(repeat, model.Until):
                self._expect([repeat.last if is_last else negated(repeat.last)])
            items.append(self.of(list_.item, (*place, ITEM)))
            if isinstance(repeat, model.Until) and self._variables.decide(repeat.last, is_last):
                break
        self._index = outer_index
        prefix = encode_number(repeat.type, count) if isinstance(repeat, model.Prefixed) else b""
        if count > distinct:
            return lambda: prefix + items[0]() * (count - distinct) + _joined(items)()
        return _joined([_constant(prefix), *items])

    def _scalar(
        self, type_: model.Scalar, place: Place, fixed: Any, room: int | None
    ) -> Callable[[], Any]:
        wish = self._wish_at(place)
        if fixed is None:
            fixed = wish.value if wish.size is None else _letters(type_, wish.size)
        value = self._readable(type_, place, room) if fixed is None else fixed
        if (kind := value_type(type_)) is None:  # no expression can use a float
            return lambda: value
        get = self._variables.add(
            path_of(place), value, lambda new: fixed is None and scalars.fits(type_, new)
        )
        self._note(Ref(path_of(place), kind))
        return get

    def _readable(self, type_: model.Scalar, place: Place, room: int | None) -> Any:
        match type_:
            case model.Int() | model.VarInt():
                if self._attempt > 2 and self._dice.random() < 0.5:
                    return self._dice.getrandbits(self._dice.randint(0, type_.highest.bit_length()))
                codes = type_.codes.codes if type_.codes else ()
                legal = [code.value for code in codes if scalars.fits(type_, code.value)]
                return legal[0] if legal else min(1 + self._index, type_.highest)
            case model.Bool():
                return self._choose(True, True, False)
            case model.Float():
                return 1.5
        if carried := self._protocol.carries.get((self._message.name, place[-1])):
            return _any_packet(carried, ())
        full = 4 if isinstance(type_, model.Text) else 2
        value = _letters(type_, self._choose(full, 1, int(place[-1] == ITEM)))
        if room is None:
            return value
        is_stripped = isinstance(type_, model.Text) and type_.strip
        return scalars.resized(type_, value if is_stripped else _letters(type_, room), room)


def _needs(wish: Wish) -> Iterable[Expr]:
    spot = wish.spot
    if wish.is_absent and spot.field and spot.field.when not in (None, MORE):
        return (*spot.needs[:-1], negated(spot.needs[-1]))
    match spot.type:
        case model.Sized(model.Given(amount), model.Bytes()) | model.List(_, model.Given(amount)):
            if wish.size is not None:
                return (*spot.needs, binary("==", amount, Literal(wish.size)))
    return spot.needs


def _fixed(field: model.Field) -> Any:
    return 0 if field.hidden and isinstance(content(field.type), model.Int) else field.const


def _letters(type_: model.Type, size: int) -> str | bytes:
    return (("text" if isinstance(type_, model.Text) else b"hi") * (size // 2 + 1))[:size]


def _resized(type_: model.Bytes | model.Text, data: bytes, size: int) -> bytes:
    if len(data) == size or not size:
        return data[:size]
    value = data.decode(type_.encoding) if isinstance(type_, model.Text) else data
    return scalars.encoded(type_, scalars.resized(type_, value, size))


def _any_packet(protocol: Protocol, excluded: tuple[str, ...]) -> bytes:
    allowed = (each for each in protocol.schema.messages if each.name not in excluded)
    found = (made_up(protocol, each, Wish(Spot((), each.struct))) for each in allowed)
    return next((each.content for each in found if each), b"")


def _constant(data: bytes) -> _Write:
    return lambda: data


def _joined(parts: list[_Write]) -> _Write:
    return lambda: b"".join(write() for write in parts)
