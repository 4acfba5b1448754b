"""The parts that are Scapy's fields, and those that decide whether a field is there."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from scapy.fields import ConditionalField, Field, PacketListField, RawVal
from scapy.packet import Packet

from .containers import Measured, Sequence, Switch
from .reader import Expression, Reader, State
from .schema import PROPERTY_TITLES, DissectionError
from .values import Int, Part


class Member(Part):
    """Reads into the current layer, and writes from it. None leaves its value out."""

    name: str
    part: Part
    default: Any
    is_made_anew = False  # each layer gets a blank value of its own, in place of the default

    def default_of(self, part: Part) -> Any:
        """Scapy copies a default three times with each copy of its layer. For layers inside
        layers, that would take three times as long with each level."""
        blank = innermost = part.blank()
        while isinstance(innermost, list) and innermost:
            innermost = innermost[0]
        self.is_made_anew = isinstance(innermost, Packet)
        return None if self.is_made_anew else blank

    def leave_out(self) -> None:
        """Makes None the default."""
        self.default, self.is_made_anew = None, False

    def scapy_fields(self) -> list[Any]:
        return [*self.part.scapy_fields(), self]

    def read(self, reader: Reader, state: State) -> Any:
        state.field_name = self.name
        value = state.field_values[self.name] = self.part.read(reader, state)
        return value

    def value_in(self, state: State) -> Any:
        return state.layers[-1].getfieldval(self.name)

    def write(self, value: Any, state: State) -> bytes:
        value, state.field_name = self.value_in(state), self.name
        if value is None and not isinstance(self.part, Switch):
            return b""
        return bytes(value) if isinstance(value, RawVal) else self.part.write(value, state)


class Value(Member, Field[Any, Any]):
    def __init__(self, name: str, part: Part, default: Any = None) -> None:
        self.part, self.is_flag = part, part.is_flag
        self.islist, self.holds_packets = part.is_list, part.is_layer
        super().__init__(name, self.default_of(part) if default is None else default)

    def any2i(self, pkt: Packet | None, x: Any) -> Any:
        return x if x is None else self.part.accept(x, self.name)

    def i2repr(self, pkt: Packet | None, x: Any) -> str:
        return self.part.describe(x)

    def randval(self) -> Any:
        return self.part.random()

    def do_copy(self, x: Any) -> Any:
        return [self.do_copy(each) for each in x] if isinstance(x, list) else super().do_copy(x)


class Layers(Member, PacketListField):
    """A list of records or packets."""

    def __init__(self, name: str, part: Part) -> None:
        self.part = part
        super().__init__(name, self.default_of(part))

    def any2i(self, pkt: Packet | None, x: Any) -> Any:
        return x if x is None else super().any2i(pkt, x)

    def do_copy(self, x: Any) -> Any:
        return [each.copy() for each in x] if isinstance(x, list) else x


class Constant(Value):
    """It can be set to another value, to build a malformed packet."""

    def __init__(self, name: str, part: Part, value: Any, why: str) -> None:
        super().__init__(name, part, value)
        self.why = why

    def randval(self) -> Any:
        return None  # fuzz() keeps a packet recognizable

    def read(self, reader: Reader, state: State) -> None:
        if super().read(reader, state) != self.default:
            raise DissectionError(self.why)


class Rebuilt(Value):
    """A number that follows from other fields, unless it is set."""

    def __init__(self, name: str, part: Part, expression: Expression) -> None:
        super().__init__(name, part)
        self.default, self.expression = None, expression

    def read(self, reader: Reader, state: State) -> None:
        state.field_values[self.name] = Measured(super().read(reader, state))

    def value_in(self, state: State) -> Any:
        value = super().value_in(state)
        return self.expression(state) if value is None or isinstance(value, Measured) else value


class LayerVariables:
    """A layer's own fields, in the place of a State."""

    def __init__(self, layer: Packet) -> None:
        self.layer = layer

    def __getitem__(self, key: str) -> Any:
        value = self.layer.getfieldval(key.rpartition(".")[2])
        return 0 if value is None or isinstance(value, RawVal) else value


class WhenOuter(Sequence):
    """Parts under a condition that takes more than their own layer to decide.

    Scapy shows their fields in any case. Those that were not on the wire dissect as None.
    """

    def __init__(self, condition: Expression, *parts: Part) -> None:
        super().__init__(*parts)
        self.condition = condition
        self.absent = dict.fromkeys(field.name for field in super().scapy_fields())

    def read(self, reader: Reader, state: State) -> None:
        if self.condition(state):
            super().read(reader, state)
        else:
            state.field_values.update(self.absent)

    def write(self, value: Any, state: State) -> bytes:
        return super().write(value, state) if self.condition(state) else b""


class When(WhenOuter):
    """Parts under a condition on numbers of their own layer. Scapy hides them while it fails."""

    def __init__(self, condition: Expression, *parts: Part) -> None:
        super().__init__(condition, *parts)
        self.absent = {}

    def scapy_fields(self) -> list[Any]:
        return conditional(super().scapy_fields(), lambda p: self.condition(LayerVariables(p)))


class Optional(Sequence):
    """Parts that are there if their container has bytes left.

    They are written unless the field named `given` is None, which is its default. That field is
    their own, or for a constant or padding, that of the Optional before them.
    """

    def __init__(self, *parts: Part, given: str = "") -> None:
        super().__init__(*parts)
        self.given, self.absent = given, {}
        for field in self.scapy_fields():
            self.absent[field.name] = None
            if field.name == given:
                field.leave_out()

    def read(self, reader: Reader, state: State) -> None:
        if reader.left:
            super().read(reader, state)
        else:
            state.field_values.update(self.absent)

    def write(self, value: Any, state: State) -> bytes:
        is_absent = self.given and state.layers[-1].getfieldval(self.given) is None
        return b"" if is_absent else super().write(value, state)


def conditional(fields: list[Any], is_present: Callable[[Packet], Any]) -> list[Any]:
    return [ConditionalField(field, is_present) for field in fields]


def always(_: Any) -> bool:
    return True


class Property(Sequence):
    """On the wire unless it is None, which is the default of one that is not always required."""

    def __init__(self, number: int, *parts: Part, required: Expression | None = None) -> None:
        super().__init__(*parts)
        self.number, self.required = number, required
        self.field = super().scapy_fields()[-1]
        if required is not always:
            self.field.leave_out()

    def is_in(self, layer: Packet) -> bool:
        return layer.getfieldval(self.field.name) is not None

    def scapy_fields(self) -> list[Any]:
        return conditional(super().scapy_fields(), self.is_in)


class Properties(Sequence):
    def __init__(self, key: Int, *allowed: Property) -> None:
        super().__init__(*allowed)
        self.key, self.allowed = key, {each.number: each for each in allowed}

    def read(self, reader: Reader, state: State) -> None:
        unseen = dict(self.allowed)
        while reader.left:
            number = self.key.read(reader, state)
            if number not in PROPERTY_TITLES:
                raise DissectionError(f"unknown property 0x{number:02X}")
            if number not in unseen:
                why = "repeated property" if number in self.allowed else "property not allowed:"
                raise DissectionError(f"{why} {PROPERTY_TITLES[number]}")
            unseen.pop(number).read(reader, state)
        for number, each in unseen.items():
            if each.required and each.required(state):
                raise DissectionError(f"missing property {PROPERTY_TITLES[number]}")

    def write(self, value: Any, state: State) -> bytes:
        return b"".join(
            self.key.write(number, state) + each.write(None, state)
            for number, each in self.allowed.items()
            if each.is_in(state.layers[-1])
        )
