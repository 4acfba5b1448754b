"""Every field, case and list item of a message, with what a packet needs in order to have it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from tbus.fuzz.packets.solving import is_taken
from tbus.spec.schema import model
from tbus.spec.schema.analysis import content, fields_of
from tbus.spec.schema.expressions import ITEM, MORE, Expr, Literal, Path, binary

# Like a path, but with a step for each case too, since the cases of a Switch share their path.
Place = tuple[str, ...]


@dataclass(frozen=True)
class Spot:
    place: Place
    type: model.Type
    name: str = ""  # such as "body.hello.name"
    needs: tuple[Expr, ...] = ()  # the conditions on the way to it, outermost first
    field: model.Field | None = None  # unless it is a case or an item
    is_optional: bool = False
    # Its place within the nearest class. A construct that stands in several places has one origin.
    origin: Place = ()

    def below(self, step: str, type_: model.Type, word: str, need: Expr | None) -> "Spot":
        name = ".".join(filter(None, (self.name, word)))
        needs = (*self.needs, need) if need else self.needs
        return Spot((*self.place, step), type_, name, needs, origin=(*self.origin, step))


def spots(message: model.Message) -> Iterator[Spot]:
    """In wire order. The first is the message itself."""
    return _from(Spot((), message.struct))


def case_step(case: model.Case) -> str:
    return f"({case.name})"


def is_case(place: Place) -> bool:
    return bool(place) and place[-1].startswith("(")


def is_below(place: Place, other: Place) -> bool:
    """A place counts as below itself."""
    return place[: len(other)] == other


def path_of(place: Place) -> Path:
    return tuple(step for step in place if not is_case((step,)))


def _from(spot: Spot) -> Iterator[Spot]:
    yield spot
    match inner := content(spot.type):
        case model.Switch(_, cases):
            for case in cases:
                need = is_taken(inner, case)
                yield from _from(spot.below(case_step(case), case.type, case.name, need))
        case model.List(item, model.Given(count)):
            yield from _from(spot.below(ITEM, item, "item", binary(">", count, Literal(0))))
        case model.List(item):
            yield from _from(spot.below(ITEM, item, "item", None))
        case _:
            if isinstance(inner, model.Record) and inner.name:
                spot = replace(spot, origin=(inner.name,))
            for field in fields_of(inner):
                when = None if field.when == MORE else field.when
                found = spot.below(field.name, field.type, field.name * (not field.inline), when)
                is_optional = field.when is not None or isinstance(inner, model.Tagged)
                yield from _from(replace(found, field=field, is_optional=is_optional))
