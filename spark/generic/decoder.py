"""The codec's statements for reading a message, changed to give what Construct gives."""

from dataclasses import replace

from tbus.codec.compiler.decoder import Decoder
from tbus.codec.compiler.function import Place
from tbus.codec.compiler.source import Source, attribute, literal
from tbus.spec.schema.analysis import walk
from tbus.spec.schema.expressions import ITEM, Path, Ref, leaves
from tbus.spec.schema.model import (
    AnyMessage,
    Bits,
    Computed,
    Field,
    Formula,
    List,
    Message,
    Nothing,
    Prefixed,
    Record,
    Sized,
    Switch,
    Tagged,
    Type,
)

from ..common.tables import TEXT
from .nesting import Column
from .records import Slot, Values
from .scalars import Scalars, is_scalar


class FieldDecoder(Decoder):
    """Each field is read into a local variable. A scalar is converted only as it joins its record
    or its list, because constants and checks are compared with the value on the wire.

    If it `is_strict`, a length prefix may not cover bytes that no field reads.
    """

    def __init__(
        self,
        source: Source,
        message: Message,
        tag: Field | None,
        tables: dict[str, str],
        is_strict: bool,
    ) -> None:
        types = [each for _, each in walk(message.struct)]
        formulas = (each.formula for each in types if isinstance(each, Nothing) and each.formula)
        operands = [part for each in formulas for part in each.operands]
        used = (ref for each in operands if not isinstance(each, tuple) for ref in leaves(each))
        super().__init__(source, message.struct, tuple(r for r in used if isinstance(r, Ref)))
        # The values that only formulas use.
        self._kept = {each: self.local("kept") for each in operands if isinstance(each, tuple)}
        source(*(f"{name} = None" for name in self._kept.values()))
        self._message, self._tag, self._is_strict = message, tag, is_strict
        self._scalars = Scalars(tables)
        self._columns: dict[Path, Column | None] = {}  # None: the value stays as it is read
        self._outer: dict[Path, Values | None] = {}  # for an inline field, the record around it
        self._targets: dict[str, str] = {}
        self._conditions = 0  # how many lists, switches and conditions are around this place
        self._enums: dict[Path, str] = {}  # the names of those that every such packet has
        switches = (each.on for each in types if isinstance(each, Switch))
        self._deciding = {ref.path for each in switches for ref in leaves(each)}

    def read_message(self, column: Column) -> tuple[str, str]:
        """The expressions for the packet's type and for its fields."""
        self._columns[()], fields = column, self.local("fields")
        self.read(self._message.struct, fields, Place())
        if self._tag or not self._enums:
            return literal(self._message.name), fields
        return self._enums[max(self._enums, key=self._deciding.__contains__)], fields

    def read(self, type_: Type, target: str | None, place: Place) -> None:
        column = self._columns.get(place.path)
        if is_scalar(type_):
            self._scalars.note(type_, place.path)
        match type_:
            case Sized(Prefixed(), _, int()) if self._is_strict:
                self.read(replace(type_, padding=None), target, place)
            case Sized():
                super().read(type_, target, place)
            case List():
                self._shown_list(type_, target or "_", place)
            case Switch():
                self._conditions += 1
                super().read(type_, target, place)
                self._conditions -= 1
            case _ if is_scalar(type_):
                self._scalar(type_, target or "_", place)
                self._keep(target or "_", place)
                if column and target:
                    self._replace(target, self._scalars.shown(type_, target, column))
            case _:
                super().read(type_, target, place)

    def _scalar(self, type_: Type, target: str, place: Place) -> None:
        source = self.source
        match type_:
            case Computed(value):
                self._assign(type_, target, place, self.python(value))
            case Nothing(Formula(text, operands)):
                parts = (
                    self._kept[each] if isinstance(each, tuple) else self.operand(each)
                    for each in operands
                )
                source("try:", f"    {target} = {text.format(*parts)}")
                source("except (ArithmeticError, TypeError):", f"    {target} = None")
            case AnyMessage():
                source(f"{target} = at")
                super().read(type_, None, place)
                source(f"{target} = data[{target}:at]")
            case _:
                super().read(type_, target, place)

    def _keep(self, value: str, place: Place) -> None:
        if place.path in self._kept:
            self.source(f"{self._kept[place.path]} = {value}")

    def _replace(self, target: str, value: str) -> None:
        if value != target:
            self.source(f"{target} = {value}")

    def _shown_list(self, list_: List, target: str, place: Place) -> None:
        column, inside = self._columns.get(place.path), (*place.path, ITEM)
        self._columns[inside] = column.item if column and not is_scalar(list_.item) else None
        self._outer[inside] = None
        self._conditions += 1
        super().read(list_, target, place)
        self._conditions -= 1
        self._keep(target, place)
        if column:
            each, items = self.local("each"), target
            if is_scalar(list_.item):
                item = self._scalars.shown(list_.item, each, column.item)
                items = target if item == each else f"[{item} for {each} in {target}]"
            self._replace(target, column.of_list(items))

    def _record(self, record: Record, target: str | None, place: Place) -> None:
        outer = self._outer.get(place.path)
        values = outer or Values(record, self._columns.get(place.path))
        if isinstance(record, Bits):
            self._targets = {each.name: self.local(each.name) for each in record.fields}
            self._bits(record, target, place)
            for field in record.fields:
                self._scalars.note(field.type, place.of(field).path)
                value = self._targets[field.name] if field.const is None else literal(field.const)
                self._put(values, values.slot(field), field, value, place)
        else:
            for field in record.fields:
                value = self._targets[field.name] = self.local(field.name)
                slot = self._prepare(values, field, place)
                if field.when:
                    self.source(f"{value} = None")
                self._conditions += bool(field.when)
                self._field(field, target, place)
                self._conditions -= bool(field.when)
                self._put(values, slot, field, value, place)
        if not outer:
            self.source(f"{target} = {values.joined()}")

    def _tagged(self, block: Tagged, owner: str | None, place: Place) -> None:
        values = self._outer[place.path]
        assert values
        slots = [self._prepare(values, entry.field, place) for entry in block.entries]
        self.source(f"{owner} = SimpleNamespace()")
        self._conditions += 1
        super()._tagged(block, owner, place)
        for slot, entry in zip(slots, block.entries, strict=True):
            value = f"{owner}.{attribute(entry.field.name)}"
            self._put(values, slot, entry.field, value, place)
        self._conditions -= 1

    def _prepare(self, values: Values, field: Field, outer: Place) -> Slot | None:
        path, is_inline = outer.of(field).path, values.takes_fields_of(field)
        slot = None if is_inline else values.slot(field)
        self._outer[path] = values if is_inline else None
        self._columns[path] = slot.column if slot and not is_scalar(field.type) else None
        return slot

    def _put(
        self, values: Values, slot: Slot | None, field: Field, value: str, outer: Place
    ) -> None:
        is_certain = not (self._conditions or field.when)
        if is_certain and (name := self._scalars.name_of(field.type, value, field.mapping)):
            self._enums[outer.of(field).path] = name
        if slot is None:
            return
        shown = value
        if field is self._tag:
            shown = slot.column.of_scalar("text", TEXT, literal(self._message.name))
        elif field.hidden:
            shown = "None"
        elif is_scalar(field.type):
            shown = self._scalars.shown(field.type, value, slot.column, field.mapping)
        if not is_certain and shown not in (value, "None") and value[0].isalpha():
            shown = f"(None if {value} is None else {shown})"
        values.put(slot, shown)

    def _target(self, field: Field, owner: str | None) -> str | None:
        return self._targets[field.name]

    def _is_read(self, field: Field, owner: str | None, outer: Place) -> bool:
        return True
