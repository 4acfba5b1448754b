"""The statements that append a value to a buffer, or refuse it where no reader would take it."""

from contextlib import nullcontext
from dataclasses import replace

from tbus.spec.schema.analysis import bit_fields, bit_size, content, is_member, route
from tbus.spec.schema.expressions import (
    FALSE,
    ITEM,
    MORE,
    TRUE,
    Length,
    Literal,
    Path,
    Ref,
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
    Nothing,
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

from .function import (
    Function,
    Place,
    byte_order,
    is_plain_varint,
    joint_format,
    may_be_empty,
    plus,
    runs,
    varint_name,
)
from .source import Source, attribute, class_name, literal

NO_VALUE = "None"


class Encoder(Function):
    """A `value` is a Python expression; for an inline type, the object that has its members."""

    def __init__(self, source: Source, root: Type, encoded_items: str | None = None) -> None:
        """`encoded_items` is a variable with the bytes of the message's list, in place of it."""
        super().__init__(source, root)
        self._encoded_items = encoded_items
        self._records: dict[Path, tuple[str, Record]] = {}
        self.out = self.local("out")
        self.reset((), ": Any")
        source(f'{self.out} = b""')

    def write(self, type_: Type, value: str, out: str, place: Place) -> None:
        source = self.source
        match type_:
            case Int() | Float() if layout := joint_format([type_]):
                self._numbers(layout, layout, f"({value},)", value, out, [place])
                self._remember(type_, value, place)
            case Int() | VarInt() | Bool() | Text():
                source.append_to(out, _packed(type_, value, place))
                self._remember(type_, value, place)
            case Bytes():
                error = f'wrong_type({value}, "bytes", {place.quoted})'
                source("try:", f"    {out} += {value}")
                source("except TypeError:", f"    raise {error} from None")
                self._remember(type_, value, place)
            case Computed(expr):
                self._remember(type_, self.python(expr), place)
            case Nothing() if value != NO_VALUE:
                error = f'wrong_type({value}, "None", {place.quoted})'
                source.raise_if(f"{value} is not None", error)
            case Struct() | Bits():
                self._record(type_, value, out, place)
            case Sized():
                self._sized(type_, value, out, place)
            case List() if self._encoded_items:
                source(f"{out} += {self._encoded_items}")
            case List():
                self._list(type_, value, out, place)
            case Switch():
                self._switch(type_, value, out, place)
            case Tagged():
                self._tagged(type_, value, out, place)
            case AnyMessage(excluded):
                source(f"{out} += _encode_inner({value}, {literal(excluded)}, {place.quoted})")

    def _remember(self, type_: Type, value: str, place: Place) -> None:
        if variable := self.variable(type_, place):
            self.source(f"{variable} = {value}")

    def _numbers(
        self, layout: str, items: str, values: str, arguments: str, out: str, places: list[Place]
    ) -> None:
        """`items` is the format of the `values`, without any count that `layout` has."""
        labels = literal(tuple(place.label for place in places))
        self.source("try:", f"    {out} += pack({layout}, {arguments})", "except UNFIT:")
        self.source(f"    raise unfit_number({values}, {items}, {labels}) from None")

    def _run(self, run: list[Field], owner: str, out: str, outer: Place) -> None:
        values, places = [self._value(each, owner) for each in run], [*map(outer.of, run)]
        layout, listed = joint_format(field.type for field in run) or "", ", ".join(values)
        self._numbers(layout, layout, f"({listed})", listed, out, places)
        for field, value, place in zip(run, values, places, strict=True):
            self._remember(field.type, value, place)

    def _refuse_if(self, condition: str, why: str, label: str) -> None:
        self.source.raise_if(condition, f"InvalidPacket({literal(why)}, {literal(label)})")

    def leaf(self, leaf: Literal | Ref | Length) -> str:
        if not isinstance(leaf, Length):
            return super().leaf(leaf)
        around = max((at for at in self._records if leaf.path[: len(at)] == at), key=len)
        value, record = self._records[around]
        fields = route(record, leaf.path[len(around) :])
        for field in fields:
            if not field.inline:
                value = f"getattr({value}, {literal(attribute(field.name))}, None)"
        if fields[-1].const is not None:
            value = literal(fields[-1].const)
        encoding = getattr(content(fields[-1].type), "encoding", "utf-8")
        return f"length_of({value}, {literal(encoding)}, {literal(fields[-1].name)})"

    def _record(self, record: Record, value: str, out: str, place: Place) -> None:
        owner = value
        if record.name and place.path:
            owner = self.local(f"{place.name}_record")
            name = class_name(record.name)
            error = f'wrong_type({owner}, "a {name}", {place.quoted})'
            self.source(f"{owner}: Any = {value}")
            self.source.raise_if(f"not isinstance({owner}, {name})", error)
        self._records[place.path] = owner, record
        if isinstance(record, Bits):
            self._bits(record, owner, out, place)
        else:
            last = None
            for run in runs(record.fields):
                field = run[0]
                if len(run) > 1:
                    self._run(run, owner, out, place)
                elif field.when == MORE:
                    self._optional(field, last, owner, out, place)
                    last = field if is_member(field) else last
                else:
                    self._field(field, owner, out, place)
        del self._records[place.path]

    def _value(self, field: Field, owner: str) -> str:
        if field.const is not None:
            return literal(field.const)
        if field.rebuild:
            value = self.local(field.name)
            self.source(f"{value} = {self.python(field.rebuild)}")
            return value
        if is_member(field):
            return f"{owner}.{attribute(field.name)}"
        return owner if field.inline else NO_VALUE

    def _optional(
        self, field: Field, last: Field | None, owner: str, out: str, outer: Place
    ) -> None:
        """`last` is the one before it that may be absent. One that is no member goes with that."""
        deciding = field if is_member(field) else last
        test = f"if {self._value(deciding, owner)} is not None" if deciding else None
        with self.source.block(test) if test else nullcontext():
            if last and is_member(field):
                why = f"can be given only with {last.name}"
                self._refuse_if(f"{self._value(last, owner)} is None", why, outer.of(field).label)
            self._field(replace(field, when=None), owner, out, outer)

    def _check(self, field: Field, outer: Place) -> None:
        if field.check and field.complaint:
            label = outer.prefix + field.complaint.field
            self._refuse_if(self.python(negated(field.check)), field.complaint.refusal, label)

    def _field(self, field: Field, owner: str, out: str, outer: Place) -> None:
        place = outer.of(field)
        test = field.when and self.python(field.when)
        if field.when and is_member(field):
            given = f"{self._value(field, owner)} is not None"
            why = f"must be given exactly when: {in_words(field.when)}"
            if isinstance(content(field.type), Switch):  # a case may have no value
                self._refuse_if(f"{given} and not ({test})", why, place.label)
            else:
                self._refuse_if(f"({given}) != bool({test})", why, place.label)
                test = given
        with self.source.block(f"if {test}") if test else nullcontext():
            self.write(field.type, self._value(field, owner), out, place)
            self._check(field, outer)

    def _bits(self, bits: Bits, owner: str, out: str, place: Place) -> None:
        source, word = self.source, self.local(f"{place.name}_bits")
        parts = [part for part in bit_fields(bits) if not part[0].hidden]
        constant = sum(
            (int(field.const) & (1 << width) - 1) << shift
            for field, shift, width in parts
            if field.const is not None
        )
        source(f"{word} = 0x{constant:02X}")
        for field, shift, width in parts:
            value, type_ = self._value(field, owner), field.type
            if field.const is None and isinstance(type_, Int):
                number = (
                    f"in_range({value}, {type_.lowest}, {type_.highest}, {place.of(field).quoted})"
                )
                number = f"({number} & 0x{(1 << width) - 1:02X})" if type_.signed else number
                source(f"{word} |= {number}{f' << {shift}' if shift else ''}")
            elif field.const is None:
                source(f"if {value}:", f"    {word} |= 0x{1 << shift:02X}")
            self._remember(type_, value, place.of(field))
            self._check(field, place)
        size = bit_size(bits) // 8
        packed = (
            f"BYTE[{word}]" if size == 1 else f"{word}.to_bytes({size}, {byte_order(bits.little)})"
        )
        source(f"{out} += {packed}")

    def _sized(self, sized: Sized, value: str, out: str, place: Place) -> None:
        source, block = self.source, self.local(f"{place.name}_bytes")
        if isinstance(sized.content, Text):
            source(f"{block} = {_packed(sized.content, value, place)}")
            self._remember(sized.content, value, place)
        else:
            source(f'{block} = b""')
            self.write(sized.content, value, block, place)
        match sized.extent:
            case Given(size):
                block = f"fitted({block}, {self.python(size)}, {sized.padding}, {place.quoted})"
            case Terminated(terminator):
                block = f"terminated({block}, {literal(terminator)}, {place.quoted})"
            case Aligned(modulus):
                block += f" + BYTE[{sized.padding}] * (-len({block}) % {modulus})"
            case Prefixed() as prefix:
                self._prefix(prefix, block, out, place)
        source(f"{out} += {block}")

    def _prefix(self, prefix: Prefixed, measured: str, out: str, outer: Place) -> None:
        amount, place = f"len({measured})", outer.of_prefix(prefix)
        if isinstance(prefix.type, VarInt) and is_plain_varint(prefix):
            size, longer = self.local(f"{place.name}_size"), varint_name(prefix.type)
            longer += f".write_length({size}, {place.quoted})"
            self.source.append_to(out, f"BYTE[{size}] if ({size} := {amount}) < 0x80 else {longer}")
        else:
            amount += plus(prefix.surplus)
            label = f"{place.label}'s length" if not prefix.name else place.label
            self.write(prefix.type, amount, out, replace(place, label=label))

    def _list(self, list_: List, value: str, out: str, place: Place) -> None:
        source, repeat = self.source, list_.repeat
        items, item = self.local(f"{place.name}_items"), self.local(f"{place.name}_item")
        block, inside = self.local(f"{place.name}_buffer"), replace(place, path=(*place.path, ITEM))
        source(f"{items} = as_list({value}, {place.quoted})")
        if isinstance(repeat, Prefixed):
            self._prefix(repeat, items, out, place)
        elif isinstance(repeat, Given):
            why = f"must have as many items as: {in_words(repeat.amount)}"
            self._refuse_if(f"len({items}) != {self.operand(repeat.amount)}", why, place.label)
        if (layout := joint_format([list_.item])) and not isinstance(repeat, Until):
            counted = f'f"{layout[1]}{{len({items})}}{layout[2]}"'
            self._numbers(counted, layout, items, f"*{items}", out, [place])
            return
        loop = f"for {item} in {items}"
        if isinstance(repeat, Until):
            count = self.local(f"{place.name}_count")
            why = f"must end with its first item for which: {in_words(repeat.last)}"
            self._refuse_if(f"not {items}", why, place.label)
            loop = f"for {count}, {item} in enumerate({items}, 1)"
        source(f"{block} = bytearray()")
        with source.block(loop):
            self.reset(inside.path)
            before = self.local(f"{item}_start") if may_be_empty(list_.item) else None
            if before:
                source(f"{before} = len({block})")
            self.write(list_.item, item, block, inside)
            if before:
                self._refuse_if(f"len({block}) == {before}", "has an item of no bytes", place.label)
            if isinstance(repeat, Until):
                is_last = f"bool({self.python(repeat.last)})"
                self._refuse_if(f"{is_last} != ({count} == len({items}))", why, place.label)
        source(f"{out} += {block}")

    def _switch(self, switch: Switch, value: str, out: str, place: Place) -> None:
        chosen = self.local(f"{place.name}_value")
        self.source(f"{chosen}: Any = {value}")
        for case in switch.cases:
            with self.source.block(self.case_head(switch, case)):
                self.write(case.type, chosen, out, place)
        if switch.cases[-1].values:
            why = f'"has no case for " + ascii({self.python(switch.on)})'
            self.source("else:", f"    raise InvalidPacket({why}, {place.quoted})")

    def _tagged(self, block: Tagged, owner: str, out: str, outer: Place) -> None:
        for entry in block.entries:
            value, place = self._value(entry.field, owner), outer.of(entry.field)
            key = entry.id.to_bytes(block.key.bits // 8, "little" if block.key.little else "big")
            is_optional = entry.required != TRUE
            with self.source.block(f"if {value} is not None") if is_optional else nullcontext():
                self.source(f'{out} += b"' + "".join(f"\\x{byte:02x}" for byte in key) + '"')
                self.write(entry.field.type, value, out, place)
            if is_optional and entry.required != FALSE:
                why = literal(f"is required with {in_words(entry.required)}")
                self.source(f"elif {self.python(entry.required)}:")
                self.source(f"    raise InvalidPacket({why}, {place.quoted})")


def _packed(type_: Int | VarInt | Bool | Text, value: str, place: Place) -> str:
    match type_:
        case Int(bits, signed, little):
            return f"pack_int({value}, {bits // 8}, {byte_order(little)}, {signed}, {place.quoted})"
        case VarInt():
            return f"{varint_name(type_)}.write({value}, {place.quoted})"
        case Bool():
            return f"BYTE[1 if {value} else 0]"
    return f"pack_text({value}, {literal(type_.encoding)}, {place.quoted})"
