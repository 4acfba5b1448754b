"""The statements that read a type from `data`, starting `at` an offset and moving it on."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

from tbus.spec.schema.analysis import bit_fields, bit_size, is_member, uses_all, walk
from tbus.spec.schema.expressions import FALSE, ITEM, MORE, TRUE, Literal, Ref, negated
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

from .classes import annotation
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


class Decoder(Function):
    """A `target` is what a value is assigned to; for an inline type, the object that it fills."""

    def __init__(
        self, source: Source, root: Type, more: tuple[Ref, ...] = (), known: Field | None = None
    ) -> None:
        """`known` is the tag, which the caller of the function has already looked at."""
        super().__init__(source, root, more)
        self._known = known
        # Missing properties are reported last and together, so that a reader can forgive one and
        # know that the rest is sound.
        blocks = (each for _, each in walk(root) if isinstance(each, Tagged))
        self._may_miss = any(entry.required != FALSE for each in blocks for entry in each.entries)
        source("at = start")
        self.reset(())
        if self._may_miss:
            source("missing: list[tuple[str, str, int]] = []")

    def finish(self, result: str) -> None:
        if self._may_miss:
            self.source.raise_if("missing", "missing_properties(missing)")
        self.source(f"return {result}")

    def read(self, type_: Type, target: str | None, place: Place) -> None:
        source = self.source
        match type_:
            case Int() | Bool() | Float():
                self._need(type_.bits // 8, place)
                self._assign(type_, target, place, _fixed(type_))
                source(f"at += {type_.bits // 8}")
            case VarInt():
                number, read = self.local("number"), f"{varint_name(type_)}.read"
                short = "data[at] >> 1 ^ -(data[at] & 1)" if type_.signed else "data[at]"
                source(f"if at < {place.end} and data[at] < 0x80:")
                source(f"    {number}, at = {short}, at + 1", "else:")
                source(f"    {number}, at = {read}(data, at, {place.end}, {place.quoted})")
                self._assign(type_, target, place, number)
            case Bytes():
                self._assign(type_, target, place, f"data[at:{place.end}]")
                source(f"at = {place.end}")
            case Text(encoding, strip):
                named = "" if encoding == "utf-8" else literal(encoding)
                text = f"data[at:{place.end}].decode({named})"
                with source.block("try"):
                    self._assign(type_, target, place, text + '.rstrip("\\0")' * strip)
                with source.block("except UnicodeDecodeError as error"):
                    source(f"raise bad_text(error, {place.quoted}, at) from None")
                source(f"at = {place.end}")
            case Computed(value):
                self._assign(type_, None, place, self.python(value))
                self._assign(Nothing(), target, place, "None")
            case Nothing():
                self._assign(type_, target, place, "None")
            case Struct() | Bits():
                self._record(type_, target, place)
            case Sized():
                self._sized(type_, target, place)
            case List():
                self._list(type_, target, place)
            case Switch():
                self._switch(type_, target, place)
            case Tagged():
                self._tagged(type_, target, place)
            case AnyMessage(excluded):
                read = f"_decode_packet(data, at, {place.end}, {literal(excluded)})"
                source(f"{target or '_'}, at = {read}")

    def _need(self, size: int, place: Place) -> None:
        short = f"at >= {place.end}" if size == 1 else f"at + {size} > {place.end}"
        self.source.raise_if(short, f"past_end({place.quoted}, at)")

    def _assign(self, type_: Type, target: str | None, place: Place, value: str) -> None:
        if targets := [*filter(None, (target, self.variable(type_, place)))]:
            self.source(" = ".join([*targets, value]))

    def _record(self, record: Record, target: str | None, place: Place) -> None:
        filled = target
        if record.name and target:
            filled = "packet" if target == "packet" else self.local(f"{place.name}_record")
            self.source(f"{filled} = object.__new__({class_name(record.name)})")
        if isinstance(record, Bits):
            self._bits(record, filled, place)
        else:
            for run in runs(record.fields):
                if filled and len(run) > 1:
                    self._run(run, filled, place)
                else:
                    for field in run:
                        self._field(field, filled, place)
        if filled != target:
            self.source(f"{target} = {filled}")

    def _run(self, run: list[Field], owner: str, outer: Place) -> None:
        sizes = tuple((outer.of(field).label, bit_size(field.type) // 8) for field in run)
        size, layout = sum(each for _, each in sizes), joint_format(field.type for field in run)
        targets = [f"{owner}.{attribute(field.name)}" for field in run]
        short = f"first_past_end({literal(sizes)}, at, {outer.end})"
        self.source.raise_if(f"at + {size} > {outer.end}", short)
        self.source(f"{', '.join(targets)} = unpack_from({layout}, data, at)", f"at += {size}")
        for field, target in zip(run, targets, strict=True):
            self._assign(field.type, None, outer.of(field), target)

    def _target(self, field: Field, owner: str | None) -> str | None:
        if field.const is not None and field is not self._known:
            return self.local(field.name)
        if owner and is_member(field):
            return f"{owner}.{attribute(field.name)}"
        return owner if field.inline else None

    def _field(self, field: Field, owner: str | None, outer: Place) -> None:
        source, target = self.source, self._target(field, owner)
        test = f"at < {outer.end}" if field.when == MORE else field.when and self.python(field.when)
        with source.block(f"if {test}") if test else nullcontext():
            first = "start"
            if field.complaint and field is not self._known and field.type != Nothing():
                first = self.local(f"{field.name}_start")
                source(f"{first} = at")
            self.read(field.type, target, outer.of(field))
            self._judge(field, target, outer, first)
        if field.when and target and is_member(field):
            source("else:", f"    {target} = None")

    def _judge(self, field: Field, value: str | None, outer: Place, offset: str) -> None:
        if field.complaint and (field.check or value):
            broken = (
                self.python(negated(field.check))
                if field.check
                else f"{value} != {literal(field.const)}"
            )
            why, label = field.complaint.why, outer.prefix + field.complaint.field
            self.source.raise_if(
                broken, f"MalformedPacket({literal(why)}, {literal(label)}, {offset})"
            )

    def _bits(self, bits: Bits, owner: str | None, place: Place) -> None:
        size, word = bit_size(bits) // 8, self.local(f"{place.name}_bits")
        named = [field for field in bits.fields if not field.hidden]
        self._need(size, place.of(named[0]) if named and not bits.name else place)
        if any(self._is_read(field, owner, place) for field in bits.fields):
            self.source(f"{word} = {_fixed(Int(8 * size, little=bits.little))}")
        for field, shift, width in bit_fields(bits):
            value = bit_value(field.type, word, shift, width, 8 * size)
            if field.const is None:
                self._assign(field.type, self._target(field, owner), place.of(field), value)
                self._judge(field, None, place, "at")
                continue
            self._assign(field.type, None, place.of(field), literal(field.const))
            if field is not self._known:
                self._judge(field, f"({value})", place, "at")
        self.source(f"at += {size}")

    def _is_read(self, field: Field, owner: str | None, outer: Place) -> bool:
        if field.const is not None:
            return field is not self._known
        return bool((owner and is_member(field)) or self.variable(field.type, outer.of(field)))

    def _sized(self, sized: Sized, target: str | None, place: Place) -> None:
        source, extent = self.source, sized.extent
        if isinstance(extent, Aligned):
            first = self.local(f"{place.name}_start")
            source(f"{first} = at")
            self.read(sized.content, target, place)
            padding = f"({first} - at) % {extent.modulus}"
            source(f"at = block_end(at, {padding}, {place.end}, {place.quoted}, at)")
            return
        stop = self.local(f"{place.name}_end")
        self._find_end(extent, stop, place)
        is_outermost = place.end == "end" and not isinstance(sized.content, Bytes | Text | Nothing)
        with source.block("try") if is_outermost else nullcontext():
            self.read(sized.content, target, replace(place, end=stop))
        if is_outermost:
            source("except MalformedPacket as error:", "    error.in_container()", "    raise")
        if not uses_all(sized.content):
            if sized.padding is None:
                source.raise_if(f"at != {stop}", f"left_over({place.quoted}, at)")
            else:
                source(f"at = {stop}")
        if isinstance(extent, Terminated):
            source(f"at += {len(extent.terminator)}")

    def _find_end(self, extent: Given | Prefixed | Terminated, stop: str, place: Place) -> None:
        source, end = self.source, place.end
        if isinstance(extent, Given):
            size = self.operand(extent.amount)
            self._end_after(size, stop, end, place.quoted, "at", is_signed=not size.isdigit())
        elif isinstance(extent, Terminated):
            terminator = literal(extent.terminator)
            if len(extent.terminator) > 1:
                source(f"{stop} = find_terminator(data, at, {end}, {terminator}, {place.quoted})")
            else:
                source(f"{stop} = data.find({terminator}, at, {end})")
                source.raise_if(f"{stop} < 0", f"past_end({place.quoted}, at)")
        elif isinstance(extent.type, VarInt) and is_plain_varint(extent):
            label, read = place.of_prefix(extent).quoted, f"{varint_name(extent.type)}.read_block"
            fits = f"({stop} := at + 1 + data[at]) <= {end}"
            source(f"if at < {end} and data[at] < 0x80 and {fits}:", "    at += 1")
            source("else:", f"    at, {stop} = {read}(data, at, {end}, {label})")
        else:
            size, first = self._prefix(extent, place)
            size += plus(-extent.surplus)
            label = place.of_prefix(extent).quoted
            self._end_after(
                size,
                stop,
                end,
                label,
                first,
                is_signed=extent.type.lowest < 0 or extent.counts_itself,
            )

    def _end_after(
        self, size: str, stop: str, end: str, label: str, first: str, *, is_signed: bool
    ) -> None:
        self.source(f"{stop} = at + {size}")
        if is_signed:
            error = f"bad_length({stop} - at, {label}, {first})"
            self.source.raise_if(f"not at <= {stop} <= {end}", error)
        else:
            self.source.raise_if(f"{stop} > {end}", f"past_end({label}, {first})")

    def _prefix(self, prefix: Prefixed, place: Place) -> tuple[str, str]:
        """The variables with its value and its offset."""
        amount = self.local(f"{place.name}_size")
        if isinstance(prefix.type, Int):
            first = f"at - {prefix.type.bits // 8}"
        elif not prefix.type.signed:
            first = "at"  # such a count is never at fault, and such a size is read in another way
        else:
            first = self.local(f"{place.name}_start")
            self.source(f"{first} = at")
        self.read(prefix.type, amount, place.of_prefix(prefix))
        return amount, first

    def _list(self, list_: List, target: str | None, place: Place) -> None:
        source = self.source
        items, item = self.local(f"{place.name}_items"), self.local(f"{place.name}_item")
        inside = Place((*place.path, ITEM), end=place.end)
        if (layout := joint_format([list_.item])) and isinstance(list_.repeat, Given | Prefixed):
            count = self._count(list_.repeat, place)
            read = f"read_array(data, at, {place.end}, {count}, {layout}, {place.quoted})"
            source(f"{items}, at = {read}")
            self._assign(list_, target, place, items)
            return
        source(f"{items}: {annotation(list_)} = []", f"{item}: {annotation(list_.item)}")
        loop = self._loop(list_, place)
        with source.block("try"), loop:
            self.reset(inside.path)
            first = self.local(f"{item}_start") if may_be_empty(list_.item) else None
            if first:
                source(f"{first} = at")
            self.read(list_.item, item, inside)
            if first:
                source.raise_if(f"at == {first}", "empty_item(at)")
            source(f"{items}.append({item})")
            if isinstance(list_.repeat, Until):
                source(f"if {self.python(list_.repeat.last)}:", "    break")
        with source.block("except MalformedPacket as error"):
            source(f"error.in_item({place.quoted}, len({items}))", "raise")
        self._assign(list_, target, place, items)

    def _loop(self, list_: List, place: Place) -> AbstractContextManager[None]:
        if isinstance(list_.repeat, Given | Prefixed):
            return self.source.block(f"for _ in range({self._count(list_.repeat, place)})")
        is_open = isinstance(list_.repeat, Until)
        return self.source.block("while True" if is_open else f"while at < {place.end}")

    def _count(self, repeat: Given | Prefixed, place: Place) -> str:
        match repeat:
            case Given(Literal(int(fixed))) if fixed >= 0:
                return str(fixed)
            case Given(amount):
                count, value, first = self.local(f"{place.name}_count"), self.python(amount), "at"
            case Prefixed():
                count, first = self._prefix(repeat, place)
                if repeat.type.lowest == 0:
                    return count
                value = count
        self.source(f"{count} = not_negative({value}, {place.quoted}, {first})")
        return count

    def _switch(self, switch: Switch, target: str | None, place: Place) -> None:
        for case in switch.cases:
            with self.source.block(self.case_head(switch, case)):
                self.read(case.type, target, place)
        if switch.cases[-1].values:
            why = f'"no case for " + ascii({self.python(switch.on)})'
            self.source("else:", f"    raise MalformedPacket({why}, {place.quoted}, at)")

    def _tagged(self, block: Tagged, owner: str | None, place: Place) -> None:
        source, key = self.source, self.local("property_id")
        targets = {entry: f"{owner}.{attribute(entry.field.name)}" for entry in block.entries}
        for entry, target in targets.items():
            source(f"{target} = None{'  # type: ignore[assignment]' * (entry.required == TRUE)}")
        allowed = literal(tuple(entry.id for entry in block.entries))
        offset = f"at - {block.key.bits // 8}"
        unwanted = f"unwanted_property({key}, _PROPERTIES, {allowed}, {place.quoted}, {offset})"
        with source.block(f"while at < {place.end}"):
            if block.key == Int(8):  # the loop has made sure of one byte
                source(f"{key} = data[at]", "at += 1")
            else:
                self.read(block.key, key, place)
            for index, (entry, target) in enumerate(targets.items()):
                test = f"{key} == 0x{entry.id:02X} and {target} is None"
                with source.block(f"{'elif' if index else 'if'} {test}"):
                    self.read(entry.field.type, target, place.of(entry.field))
            source(f"else:\n    raise {unwanted}" if targets else f"raise {unwanted}")
        for entry, target in targets.items():
            if entry.required != FALSE:
                needed = "" if entry.required == TRUE else f" and {self.operand(entry.required)}"
                title, label = literal(entry.field.title), place.of(entry.field).quoted
                source(
                    f"if {target} is None{needed}:", f"    missing.append(({title}, {label}, at))"
                )


def bit_value(type_: Type, word: str, shift: int, width: int, word_bits: int) -> str:
    """One field of the number in the variable `word`."""
    mask = (1 << width) - 1
    if isinstance(type_, Bool):
        return f"{word} & 0x{mask << shift:02X} != 0"
    value = word + (f" >> {shift}" if shift else "")
    value += f" & 0x{mask:02X}" if shift + width < word_bits else ""
    sign = 1 << width - 1
    return f"({value} ^ {sign}) - {sign}" if isinstance(type_, Int) and type_.signed else value


def _fixed(type_: Int | Bool | Float) -> str:
    if isinstance(type_, Bool):
        return f"{_fixed(Int(type_.bits))} != 0"
    if isinstance(type_, Float):
        return f"unpack_from({joint_format([type_])}, data, at)[0]"
    if type_.bits == 8 and not type_.signed:
        return "data[at]"
    if type_.bits == 16 and not type_.signed:
        return "data[at] | data[at + 1] << 8" if type_.little else "data[at] << 8 | data[at + 1]"
    if layout := joint_format([type_]):
        return f"unpack_from({layout}, data, at)[0]"
    signed = ", signed=True" if type_.signed else ""
    return f"int.from_bytes(data[at : at + {type_.bits // 8}], {byte_order(type_.little)}{signed})"
