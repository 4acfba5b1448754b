"""The statements that read a type. `Place.end` names the Reader of the block that holds it."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

from tbus.codec.compiler.function import Place, may_be_empty
from tbus.spec.schema.analysis import bit_fields, bit_size, content, fixed_size, is_member, walk
from tbus.spec.schema.expressions import FALSE, ITEM, MORE, TRUE, Expr, Literal, Ref, negated
from tbus.spec.schema.model import (
    Aligned,
    AnyMessage,
    Bits,
    Bool,
    Bytes,
    Computed,
    Entry,
    Field,
    Float,
    Given,
    Int,
    List,
    Nothing,
    Prefixed,
    Record,
    Scalar,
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
from .spelling import alternatives, encoding_argument, item_type, literal, string, value_type

# Where a value goes: a variable or a member, the struct around an inline type, or nowhere.
Target = str | Owner | None


class Decoder(Function):
    def __init__(
        self, header: Header, root: Type, more: tuple[Ref, ...] = (), visitor: str = ""
    ) -> None:
        """A `visitor` is called with the bytes of each inner packet, in place of decoding it."""
        super().__init__(header, root, more)
        self._visitor = visitor
        self._packet_items: set[str] = set()  # any other inner packet is behind a pointer
        blocks = (each for _, each in walk(root) if isinstance(each, Tagged))
        self._may_miss = any(entry.required != FALSE for each in blocks for entry in each.entries)
        if self._may_miss:
            self.source("MissingProperties missing;")

    def finish(self) -> None:
        if self._may_miss:
            self.source("missing.report();")

    def read(self, type_: Type, target: Target, place: Place) -> None:
        if value := self._scalar(type_, place):
            self._assign(type_, target, place, value)
            return
        match type_:
            case Computed(expr):
                self.compute(expr, place)
            case Struct() | Bits():
                self._record(type_, target, place)
            case Sized():
                self._sized(type_, target, place)
            case Tagged():
                assert isinstance(target, Owner)
                self._tagged(type_, target, place)
            case List():
                self._list(type_, self._or_local(type_, target, place), place)
            case Switch():
                self._switch(type_, self._or_local(type_, target, place), place)
            case AnyMessage():
                self._packet(type_, self._or_local(type_, target, place), place)

    def _or_local(self, type_: Type, target: Target, place: Place) -> str:
        if isinstance(target, str):
            return target
        declared = value_type(type_, self.header.scope)
        return self.source.declare(declared, self.local(place, "Read"), "{}")

    def _scalar(self, type_: Type, place: Place) -> str | None:
        """One expression that reads it, if there is one."""
        match type_:
            case Int() | VarInt() | Float():
                return f"{place.end}.number<{self.header.format(type_)}>({place.quoted})"
            case Bool(bits):
                return f"({self._scalar(Int(bits), place)} != 0)"
            case Bytes():
                return f"{place.end}.bytes()"
            case Text():
                text = f"{place.end}.text({encoding_argument(type_)}{place.quoted})"
                return f"withoutPadding({text})" if type_.strip else text
            case Sized(Given() | Prefixed() | Terminated() as extent, Bytes() | Text() as inner):
                return self._scalar(inner, replace(place, end=self._block(extent, place)))
        return None

    def _assign(self, type_: Type, target: Target, place: Place, value: str) -> None:
        if isinstance(target, str):
            self.source(f"{target} = {value};")
            self.remember(type_, place, target)
        elif self.variable(type_, place):
            self.remember(type_, place, value)
        else:
            self.source(f"static_cast<void>({value});")

    def _fail(self, kind: str, why: str, place: Place, back: int | None = 0) -> str:
        offset = f", {back}" if back else ""
        return f"{place.end}.fail(Fault::{kind}, {literal(why)}, {place.quoted}{offset});"

    def _record(self, record: Record, target: Target, place: Place) -> None:
        owner = Owner(target, record) if isinstance(target, str) else target
        if isinstance(record, Bits):
            self._bits(record, owner, place)
            return
        for field in record.fields:
            is_trailing = field.when == MORE
            test = f"!{place.end}.empty()" if is_trailing else field.when and self.spell(field.when)
            with self.source.block(f"if ({test})") if test else nullcontext():
                self.field(field, owner, place)

    def field(self, field: Field, owner: Owner | None, outer: Place) -> None:
        place = outer.of(field)
        if field.const is not None:
            value = self._or_local(field.type, None, place)
            self.read(field.type, value, place)
            self._judge(field, f"{value} != {literal(field.const)}", outer, fixed_size(field.type))
        else:
            self.read(field.type, self._target(field, owner, place, bool(field.when)), place)
        self._check(field, outer, fixed_size(field.type))

    def _check(self, field: Field, outer: Place, back: int | None) -> None:
        if field.check:
            self._judge(field, self.spell(negated(field.check)), outer, back)

    def _target(self, field: Field, owner: Owner | None, place: Place, optional: bool) -> Target:
        if owner is None or not is_member(field):
            return owner if field.inline else None
        is_plain = isinstance(content(field.type), Scalar) and not self.variable(field.type, place)
        if is_plain or not optional:
            return owner.member(field)
        return self._emplaced(f"{owner.member(field)}.emplace()", place)

    def _emplaced(self, call: str, place: Place) -> str:
        return self.source.declare("auto&", self.local(place, "Slot"), call)

    def _judge(self, field: Field, is_broken: str, outer: Place, back: int | None) -> None:
        if complaint := field.complaint:
            place = replace(outer, label=outer.prefix + complaint.field)
            self.source.when(is_broken, self._fail("BadValue", complaint.why, place, back))

    def _bits(self, bits: Bits, owner: Owner | None, place: Place) -> None:
        whole = self._scalar(Int(bit_size(bits), little=bits.little), place)
        word = self.source.declare("const std::uint64_t", self.local(place, "Bits"), str(whole))
        for field, shift, width in bit_fields(bits):
            shifted = f"{word} >> {shift}" if shift else word
            value = f"BitField<{value_type(field.type)}, {width}>::fromBits({shifted})"
            mask = (1 << width) - 1 << shift
            if isinstance(field.type, Bool):
                value = f"({word} & 0x{mask:02X}) != 0"
            if owner and is_member(field):
                self._assign(field.type, owner.member(field), place.of(field), value)
            else:
                self.remember(field.type, place.of(field), value)
            if field.const is not None:
                wanted = int(field.const) << shift & mask
                test = "== 0" if field.const is True else f"!= 0x{wanted:02X}"
                self._judge(field, f"({word} & 0x{mask:02X}) {test}", place, fixed_size(bits))
            self._check(field, place, fixed_size(bits))

    def _length(self, amount: Expr, place: Place) -> str:
        if isinstance(amount, Literal) and 0 <= int(amount.value) < 2**63:
            return self.spell(amount)
        return f"{place.end}.length({self.spell(amount)}, {place.quoted})"

    def _block(self, extent: Given | Prefixed | Terminated, place: Place) -> str:
        match extent:
            case Given(amount):
                return f"{place.end}.block({self._length(amount, place)}, {place.quoted})"
            case Terminated(terminator):
                return f"{place.end}.terminated({string(terminator)}, {place.quoted})"
        surplus = f", {extent.surplus}" if extent.surplus else ""
        label = place.of_prefix(extent).quoted
        return f"{place.end}.prefixed<{self.header.format(extent.type)}>({label}{surplus})"

    def _sized(self, sized: Sized, target: Target, place: Place) -> None:
        source, extent = self.source, sized.extent
        if isinstance(extent, Aligned):
            start = self._offset(place)
            self.read(sized.content, target, place)
            source(f"{place.end}.align({start}, {extent.modulus}, {place.quoted});")
        elif isinstance(sized.content, Nothing) and sized.padding is not None:
            source(f"{self._block(extent, place)};")
        else:
            block = source.declare("Reader", self.local(place, "Block"), self._block(extent, place))
            self.read(sized.content, target, replace(place, end=block))
            if sized.padding is None and not isinstance(sized.content, Tagged):
                source(f"{block}.finish({place.quoted});")

    def _offset(self, place: Place) -> str:
        name = self.local(place, "Start")
        return self.source.declare("const std::size_t", name, f"{place.end}.offset()")

    def _list(self, list_: List, items: str, place: Place) -> None:
        source, label = self.source, f"{place.label}[]"
        inside = Place((*place.path, ITEM), label, f"{label}.", place.end)
        with self._loop(list_, place):
            self.reset(inside.path)
            start = self._offset(inside) if may_be_empty(list_.item) else None
            item = self.local(place, "Item")
            if isinstance(content(list_.item), AnyMessage):
                self._packet_items.add(item)
            if self._visitor:
                self.read(list_.item, item, inside)
            elif (declared := item_type(list_.item, self.header.scope)) == "bool":
                source(f"bool {item} = false;")  # a vector<bool> has no references to its items
                self.read(list_.item, item, inside)
                source(f"{items}.push_back({item});")
            else:
                source.declare(f"{declared}&", item, f"{items}.emplace_back()")
                self.read(list_.item, item, inside)
            if start:
                empty = self._fail("BadLength", "an item of no bytes", inside)
                source.when(f"{place.end}.offset() == {start}", empty)
            if isinstance(list_.repeat, Until):
                source.when(self.spell(list_.repeat.last), "break;")

    def _loop(self, list_: List, place: Place) -> AbstractContextManager[None]:
        """It reserves nothing, so a count that lies costs no more than the items that follow."""
        match list_.repeat:
            case Given(amount):
                count = self._length(amount, place)
            case Prefixed() as prefix:
                number = self._scalar(prefix.type, place.of_prefix(prefix))
                count = f"{place.end}.length({number}, {place.quoted})"
            case Until():
                return self.source.block("while (true)")
            case _:
                return self.source.block(f"while (!{place.end}.empty())")
        left = self.local(place, "Left")
        self.source(f"std::uint64_t {left} = {count};")
        return self.source.block(f"for (; {left} > 0; --{left})")

    def _switch(self, switch: Switch, target: str, place: Place) -> None:
        for case, block in self.cases(switch):
            with block:
                slot = target
                if len(alternatives(switch)) > 1:
                    call = f"{target}.emplace<{value_type(case.type, self.header.scope)}>()"
                    slot = self._emplaced(call, place)
                self.read(case.type, slot, place)
        if switch.cases[-1].values:
            with self.source.block("else"):
                self.source(self._fail("BadValue", "a value that has no case", place))

    def _packet(self, any_: AnyMessage, target: str, place: Place) -> None:
        source, schema = self.source, self.header.schema
        if schema.frame.tag:
            kind = self.local(place, "Type")
            source.declare("const auto", kind, f"peekType({place.end})")
        for name in any_.excluded:
            refusal = self._fail("MisplacedPacket", f"a {name} is not allowed", place)
            tag = schema.message(name).tag
            source.when("true" if tag is None else f"{kind} == {literal(tag)}", refusal)
        if self._visitor:
            frame = source.declare(
                "const Reader", self.local(place, "Frame"), f"takeFrame({place.end})"
            )
            source(f"{self._visitor}({frame}.next(), {frame}.remaining());")
        elif target in self._packet_items:
            source(f"readPacket({place.end}, {target});")
        else:
            made = f"std::make_shared<{self.header.scope}Packet>()"
            packet = source.declare("const auto", self.local(place, "Packet"), made)
            source(f"readPacket({place.end}, *{packet});", f"{target} = {packet};")

    def _tagged(self, block: Tagged, owner: Owner, place: Place) -> None:
        source, reader = self.source, place.end
        seen = {
            entry: source.declare("bool", self.local(place.of(entry.field), "Seen"), "false")
            for entry in block.entries
        }
        with source.block(f"while (!{reader}.empty())"):
            key = self.local(place, "Id")
            source(f"const auto {key} = {self._scalar(block.key, place)};")
            with source.block(f"switch ({key})"):
                for entry in block.entries:
                    with source.block(f"case 0x{entry.id:02X}:"):
                        self._property(entry, seen[entry], owner, place)
                refuse = f"refuse{self.header.layer.title()}Property"
                source(f"default: {refuse}({reader}, {key}, {place.quoted});")
        for entry in block.entries:
            if entry.required != FALSE:
                needed = f" && {self.expressions.operand(entry.required)}" * (
                    entry.required != TRUE
                )
                label = place.of(entry.field).quoted
                source.when(f"!{seen[entry]}{needed}", f"missing.add({label}, {reader});")

    def _property(self, entry: Entry, seen: str, owner: Owner, outer: Place) -> None:
        place = outer.of(entry.field)
        self.source.when(seen, self._fail("RepeatedProperty", "repeated property", place))
        self.source(f"{seen} = true;")
        target = self._target(entry.field, owner, place, entry.required != TRUE)
        self.read(entry.field.type, target, place)
        self.source("break;")
