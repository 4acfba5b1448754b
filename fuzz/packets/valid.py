"""A Hypothesis strategy for the valid packets of any schema."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from hypothesis import reject
from hypothesis import strategies as st

from tbus.codec.compiler.source import attribute
from tbus.spec.schema import model
from tbus.spec.schema.analysis import members
from tbus.spec.schema.expressions import Path

from . import scalars
from .codec import Codec
from .drawing import Chooser, draw_packet

Fields = Mapping[str, st.SearchStrategy[Any]]


def valid_packets(
    schema: model.Schema, codec: Codec, types: Iterable[str] | None, fields: Fields
) -> st.SearchStrategy[Any]:
    """Packets of the named types, or of all. `fields` has strategies for members, at any depth."""
    names = [each.name for each in schema.messages]
    chosen = names if types is None else list(types)
    records = (*schema.records, *(each.struct for each in schema.messages))
    known = {attribute(member.name) for record in records for member in members(record)}
    if unknown := sorted({*chosen} - {*names}) + sorted({*fields} - known):
        raise ValueError(f"the schema has no packet or field named {', '.join(unknown)}")

    @st.composite
    def packet(draw: st.DrawFn, name: str) -> Any:  # Hypothesis would print a schema among these
        given = {member: partial(draw, strategy) for member, strategy in fields.items()}
        found = draw_packet(schema, codec, name, lambda longest: _Drawn(draw, longest), given)
        return found[0] if found else reject()

    return st.one_of([packet(name) for name in chosen])


@dataclass
class _Drawn(Chooser):
    draw: st.DrawFn
    longest: int

    def below(self, limit: int) -> int:
        return self.draw(st.integers(0, limit - 1))

    def value(self, type_: model.Scalar) -> Any:
        return self.draw(scalars.values_of(type_, self.longest))

    def is_present(self, path: Path) -> bool:
        return self.draw(st.booleans())

    def count(self, path: Path, least: int, most: int) -> int:
        return self.draw(st.integers(least, most))
