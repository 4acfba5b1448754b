"""The forms of a message: the message as a whole, and what it looks like in each of its cases.

Each form has a page. A switch inside a list, or one between two plain values, makes no forms.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from tbus.spec.schema import model
from tbus.spec.schema.analysis import content, fields_of, value_type
from tbus.spec.schema.expressions import Expr, Ref, Value, evaluate, leaves

from ..vectors.spots import Place, case_step, is_below, path_of


@dataclass(frozen=True)
class Choice:
    place: Place  # of the case
    switch: model.Switch
    case: model.Case


@dataclass(frozen=True)
class Form:
    # With each chosen case in place of its switch. A switch whose cases have pages of their own
    # is left without cases.
    message: model.Message
    choices: tuple[Choice, ...]  # outermost first
    children: tuple["Form", ...]

    @property
    def place(self) -> Place:
        return self.choices[-1].place if self.choices else ()

    def walk(self) -> Iterator["Form"]:
        yield self
        for child in self.children:
            yield from child.walk()

    def has(self, place: Place) -> bool:
        """Whether this form's page, and not that of a child, is the one to show the place."""
        is_deeper = any(is_below(place, child.place) for child in self.children)
        return is_below(place, self.place) and not is_deeper


def form_of(message: model.Message, choices: tuple[Choice, ...] = ()) -> Form:
    inner, place = (choices[-1].case.type, choices[-1].place) if choices else (message.struct, ())
    struct = _Narrowing(choices).of(message.struct, ())
    assert isinstance(struct, model.Struct)
    children = (form_of(message, (*choices, each)) for each in _choices(inner, place))
    return Form(replace(message, struct=struct), choices, tuple(children))


def _has_forms(switch: model.Switch) -> bool:
    has_record = any(isinstance(content(case.type), model.Record) for case in switch.cases)
    return has_record or switch.on.type != "bool"


def _choices(type_: model.Type, place: Place) -> Iterator[Choice]:
    if isinstance(inner := content(type_), model.Switch):
        for case in inner.cases:
            here = (*place, case_step(case))
            yield from (
                [Choice(here, inner, case)] if _has_forms(inner) else _choices(case.type, here)
            )
    elif isinstance(inner, model.Struct):
        for field in fields_of(inner):
            yield from _choices(field.type, (*place, field.name))


class _Narrowing:
    def __init__(self, choices: tuple[Choice, ...]) -> None:
        self._cases = {each.place[:-1]: each.case for each in choices}
        # A case with one value settles its key, and with it other switches and conditions.
        self._known: dict[Expr, Value] = {
            each.switch.on: each.case.values[0] for each in choices if len(each.case.values) == 1
        }

    def of(self, type_: model.Type, place: Place) -> model.Type:
        match type_:
            case model.Sized(_, inner):
                return replace(type_, content=self.of(inner, place))
            case model.Struct(_, fields) | model.Bits(_, fields):
                present = (each for each in fields if not self._is_absent(each))
                return replace(type_, fields=tuple(self._field(each, place) for each in present))
            case model.Switch(on, cases):
                if case := self._cases.get(place) or self._settled(type_):
                    return self.of(case.type, (*place, case_step(case)))
                if _has_forms(type_):
                    return model.Switch(on, ())
                inside = (replace(c, type=self.of(c.type, (*place, case_step(c)))) for c in cases)
                return model.Switch(on, tuple(inside))
        return type_

    def _value(self, expr: Expr | None) -> Value | None:
        used = [*leaves(expr)] if expr else []
        if expr and used and all(each in self._known for each in used):
            value: Value = evaluate(expr, self._known)
            return value
        return self._known.get(expr) if expr else None

    def _is_absent(self, field: model.Field) -> bool:
        return self._value(field.when) is False

    def _settled(self, switch: model.Switch) -> model.Case | None:
        if (key := self._value(switch.on)) is None:
            return None
        return next((case for case in switch.cases if key in case.values or not case.values), None)

    def _field(self, field: model.Field, place: Place) -> model.Field:
        here = (*place, field.name)
        own = Ref(path_of(here), value_type(field.type) or "int")
        return replace(
            field,
            type=self.of(field.type, here),
            when=None if self._value(field.when) else field.when,
            const=self._known.get(own, field.const),
        )
