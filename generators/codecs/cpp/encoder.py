"""The statements that write a value to the Writer `out`, or refuse one that is malformed."""

from contextlib import nullcontext
from dataclasses import replace
from functools import partial, reduce

from tbus.codec.compiler.function import Place, may_be_empty
from tbus.spec.schema.analysis import bit_fields, bit_size, content, is_member, route
from tbus.spec.schema.expressions import (
    FALSE,
    ITEM,
    MORE,
    TRUE,
    Expr,
    Length,
    Literal,
    Path,
    Ref,
    binary,
    in_words,
    negated,
)
from tbus.spec.schema.model import (
    Aligned,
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
    Prefixed,
    Record,
    Sized,
    Struct,
    Switch,
    Tagged,
    Terminated,
    Text,
    Type,
    Until,
    VarInt,
)

from .function import Function, Header, Owner
from .names import type_name
from .spelling import alternatives, encoding_argument, literal, string, value_type

# What is written: an expression, the struct around an inline type, or nothing.
Value = str | Owner | None


class Encoder(Function):
    def __init__(self, header: Header, root: Type, encoded_items: str = "") -> None:
        """`encoded_items` is a variable with the bytes of the message's list, in place of it."""
        super().__init__(header, root)
        self._encoded_items = encoded_items
        self._owners: dict[Path, tuple[Owner, Record]] = {}
        self._packet_items: set[str] = set()  # any other inner packet is behind a pointer

    def write(self, type_: Type, value: Value, place: Place) -> None:
        match type_:
            case Computed(expr):
                self.compute(expr, place)
            case Struct() | Bits():
                assert value
                self._record(type_, Owner(value, type_) if isinstance(value, str) else value, place)
            case Sized():
                self._sized(type_, value, place)
            case Tagged():
                assert isinstance(value, Owner)
                self._tagged(type_, value, place)
            case List() if self._encoded_items:
                self.source(f"out.bytes({self._encoded_items});")
            case _ if isinstance(value, str):
                self._write_value(type_, value, place)

    def _write_value(self, type_: Type, value: str, place: Place) -> None:
        match type_:
            case Int() | VarInt() | Float():
                self._number(type_, value, place)
            case Bool(bits):
                self._number(Int(bits), value, place)
            case Bytes():
                self.source(f"out.bytes({value});")
            case Text():
                self.source(f"out.text({value}, {encoding_argument(type_)}{place.quoted});")
            case List():
                self._list(type_, value, place)
            case Switch():
                self._switch(type_, value, place)
            case AnyMessage():
                self._packet(type_, value, place)
        self.remember(type_, place, value)

    def _number(self, type_: Int | VarInt | Float, value: str, place: Place) -> None:
        self.source(f"out.number<{self.header.format(type_)}>({value}, {place.quoted});")

    def _refuse_if(self, condition: str, why: str, place: Place) -> None:
        self.source.when(condition, f"invalid({place.quoted}, {literal(why)});")

    def leaf(self, leaf: Ref | Length) -> str:
        if isinstance(leaf, Ref):
            return super().leaf(leaf)
        around = max((at for at in self._owners if leaf.path[: len(at)] == at), key=len)
        owner, record = self._owners[around]
        value, given = owner.value, []
        for field in route(record, leaf.path[len(around) :]):
            inner = content(field.type)
            if field.const is not None:
                value = f"{value_type(inner)}({literal(field.const)})"
            elif not field.inline:
                value = owner.member(field)
                if owner.is_optional(field):
                    given.append(value)
                    value = f"(*{value})"
                owner = Owner(value, inner) if isinstance(inner, Record) else owner
        if isinstance(inner, Text) and (encoding := encoding_argument(inner)):
            value = f"encodedText({value}, {encoding}{literal(field.name)})"
        size = f"{' && '.join(given)} ? {value}.size() : 0" if given else f"{value}.size()"
        return f"static_cast<std::int64_t>({size})"

    def _record(self, record: Record, owner: Owner, place: Place) -> None:
        self._owners[place.path] = owner, record
        if isinstance(record, Bits):
            self._bits(record, owner, place)
        else:
            last = None
            for field in record.fields:
                if field.when == MORE:
                    self._trailing(field, last, owner, place)
                    last = field if is_member(field) else last
                else:
                    self._field(field, owner, place)
        del self._owners[place.path]

    def _value(self, field: Field, owner: Owner, place: Place) -> Value:
        if field.const is not None:
            return literal(field.const)
        if field.rebuild:
            return self._rebuilt(field.rebuild, content(field.type), place)
        if is_member(field):
            return self._given(owner.member(field), place) if field.when else owner.member(field)
        return owner if field.inline else None

    def _given(self, optional: str, place: Place) -> str:
        return self.source.declare("const auto&", self.local(place, "Given"), f"*{optional}")

    def _rebuilt(self, expr: Expr, type_: Type, place: Place) -> str:
        if isinstance(type_, Int | VarInt):
            low, high = self.expressions.bounds(expr)
            tests = [binary("<", expr, Literal(type_.lowest))] * (low < type_.lowest)
            tests += [binary(">", expr, Literal(type_.highest))] * (high > type_.highest)
            if tests:
                is_outside = self.spell(reduce(partial(binary, "or"), tests))
                self._refuse_if(is_outside, f"cannot hold {in_words(expr)}", place)
        value = f"static_cast<{value_type(type_)}>({self.spell(expr)})"
        return self.source.declare("const auto", self.local(place, "Built"), value)

    def _field(self, field: Field, owner: Owner, outer: Place) -> None:
        place, test = outer.of(field), field.when and self.spell(field.when)
        if field.when and is_member(field):
            test = owner.member(field)
            differs = f"{test}.has_value() != {self.expressions.operand(field.when)}"
            self._refuse_if(differs, f"must be given exactly when: {in_words(field.when)}", place)
        with self.source.block(f"if ({test})") if test else nullcontext():
            self.write(field.type, self._value(field, owner, place), place)
            self._check(field, outer)

    def _trailing(self, field: Field, last: Field | None, owner: Owner, outer: Place) -> None:
        """`last` is the optional member before it. A field that is no member goes with that."""
        place, deciding = outer.of(field), field if is_member(field) else last
        with self.source.block(f"if ({owner.member(deciding)})") if deciding else nullcontext():
            if last and is_member(field):
                why = f"can be given only with {last.name}"
                self._refuse_if(f"!{owner.member(last)}", why, place)
            self.write(field.type, self._value(field, owner, place), place)
            self._check(field, outer)

    def _check(self, field: Field, outer: Place) -> None:
        if field.check and (complaint := field.complaint):
            blamed = replace(outer, label=outer.prefix + complaint.field)
            self._refuse_if(self.spell(negated(field.check)), complaint.refusal, blamed)

    def _bits(self, bits: Bits, owner: Owner, place: Place) -> None:
        source, word = self.source, self.local(place, "Bits")
        parts = [part for part in bit_fields(bits) if not part[0].hidden]
        constant = sum(
            (int(field.const) & (1 << width) - 1) << shift
            for field, shift, width in parts
            if field.const is not None
        )
        source(f"std::uint64_t {word} = 0x{constant:02X};")
        for field, shift, width in parts:
            value = str(self._value(field, owner, place.of(field)))
            if field.const is None and isinstance(field.type, Int):
                packed = f"BitField<{value_type(field.type)}, {width}>::toBits"
                packed += f"({value}, {place.of(field).quoted})"
                source(f"{word} |= {packed}{f' << {shift}' if shift else ''};")
            elif field.const is None:
                source.when(value, f"{word} |= 0x{1 << shift:02X};")
            self.remember(field.type, place.of(field), value)
            self._check(field, place)
        whole = Int(bit_size(bits), little=bits.little)
        self._number(whole, f"static_cast<{value_type(whole)}>({word})", place)

    def _start(self, place: Place, call: str = "out.offset()") -> str:
        return self.source.declare("const std::size_t", self.local(place, "Start"), call)

    def _sized(self, sized: Sized, value: Value, place: Place) -> None:
        source, extent = self.source, sized.extent
        if isinstance(extent, Prefixed):
            self._prefixed(extent, sized.content, value, place)
            return
        start = self._start(place)
        self.write(sized.content, value, place)
        match extent:
            case Given(size) if sized.padding is None:
                source(f"out.endExact({start}, toSize({self.spell(size)}), {place.quoted});")
            case Given(size):
                room = f"toSize({self.spell(size)}), {sized.padding}"
                source(f"out.endPadded({start}, {room}, {place.quoted});")
            case Terminated(terminator):
                source(f"out.endTerminated({start}, {string(terminator)}, {place.quoted});")
            case Aligned(modulus):
                source(f"out.endAligned({start}, {modulus}, {sized.padding});")

    def _prefixed(self, prefix: Prefixed, inner: Type, value: Value, place: Place) -> None:
        name, label = self.header.format(prefix.type), place.of_prefix(prefix).quoted
        surplus = f", {prefix.surplus}" if prefix.surplus else ""
        start = self._start(place, f"out.beginPrefixed<{name}>()")
        self.write(inner, value, place)
        self.source(f"out.endPrefixed<{name}>({start}, {label}{surplus});")

    def _list(self, list_: List, items: str, place: Place) -> None:
        source, repeat, item = self.source, list_.repeat, self.local(place, "Item")
        label, index = f"{place.label}[]", self.local(place, "Index")
        inside = Place((*place.path, ITEM), label, f"{label}.")
        if isinstance(repeat, Prefixed):
            source(
                f"out.length<{self.header.format(repeat.type)}>({items}.size(), {place.quoted});"
            )
        elif isinstance(repeat, Given):
            why = f"must have as many items as: {in_words(repeat.amount)}"
            self._refuse_if(f"{items}.size() != toSize({self.spell(repeat.amount)})", why, place)
        elif isinstance(repeat, Until):
            why = f"must end with its first item for which: {in_words(repeat.last)}"
            self._refuse_if(f"{items}.empty()", why, place)
        if isinstance(content(list_.item), AnyMessage):
            self._packet_items.add(item)
        with source.block(f"for (std::size_t {index} = 0; {index} < {items}.size(); ++{index})"):
            source.declare("const auto&", item, f"{items}[{index}]")
            self.reset(inside.path)
            start = self._start(inside) if may_be_empty(list_.item) else None
            self.write(list_.item, item, inside)
            if start:
                self._refuse_if(f"out.offset() == {start}", "has an item of no bytes", place)
            if isinstance(repeat, Until):
                is_last = self.expressions.operand(repeat.last)
                self._refuse_if(f"{is_last} != ({index} + 1 == {items}.size())", why, place)

    def _switch(self, switch: Switch, value: str, place: Place) -> None:
        for case, block in self.cases(switch):
            with block:
                chosen = value
                if len(alternatives(switch)) > 1:
                    wanted = value_type(case.type, self.header.scope)
                    why = f"must hold a {value_type(case.type)} here"
                    self._refuse_if(f"!std::holds_alternative<{wanted}>({value})", why, place)
                    chosen = self.local(place, "Case")
                    self.source.declare("const auto&", chosen, f"std::get<{wanted}>({value})")
                self.write(case.type, chosen, place)
        if switch.cases[-1].values:
            with self.source.block("else"):
                why = f"has no case for this value of: {in_words(switch.on)}"
                self.source(f"invalid({place.quoted}, {literal(why)});")

    def _packet(self, any_: AnyMessage, value: str, place: Place) -> None:
        if value not in self._packet_items:
            self._refuse_if(f"!{value}", "must be given", place)
            value = f"*{value}"
        for name in any_.excluded:
            kind = self.header.scope + type_name(self.header.schema.message(name).struct.name)
            is_held = f"std::holds_alternative<{kind}>({value})"
            self._refuse_if(is_held, f"may not be a {name}", place)
        self.source(f"writePacket(out, {value});")

    def _tagged(self, block: Tagged, owner: Owner, outer: Place) -> None:
        source = self.source
        for entry in block.entries:
            member, place = owner.member(entry.field), outer.of(entry.field)
            is_optional = entry.required != TRUE
            if is_optional and entry.required != FALSE:
                lacks = f"!{member} && {self.expressions.operand(entry.required)}"
                self._refuse_if(lacks, f"is required with {in_words(entry.required)}", place)
            with source.block(f"if ({member})") if is_optional else nullcontext():
                self._number(block.key, f"0x{entry.id:02X}", outer)
                value = self._given(member, place) if is_optional else member
                self.write(entry.field.type, value, place)
