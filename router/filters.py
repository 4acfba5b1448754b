"""The filter dialects of the CloudEvents Subscriptions API, and `contains`."""

import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from tbus.common.textfile import nearest

from .tables import BadSetting, under

_COMPARISONS: dict[str, Callable[[str, str], bool]] = {
    "exact": operator.eq,
    "prefix": str.startswith,
    "suffix": str.endswith,
    "contains": operator.contains,
}
_DIALECTS = (*_COMPARISONS, "all", "any", "not")


@dataclass(frozen=True, slots=True)
class Comparison:
    dialect: str
    attribute: str
    text: str

    def matches(self, attributes: Mapping[str, str]) -> bool:
        value = attributes.get(self.attribute)
        return value is not None and _COMPARISONS[self.dialect](value, self.text)


@dataclass(frozen=True, slots=True)
class AllOf:
    parts: "tuple[Filter, ...]" = ()

    def matches(self, attributes: Mapping[str, str]) -> bool:
        return all(part.matches(attributes) for part in self.parts)


@dataclass(frozen=True, slots=True)
class AnyOf:
    parts: "tuple[Filter, ...]"

    def matches(self, attributes: Mapping[str, str]) -> bool:
        return any(part.matches(attributes) for part in self.parts)


@dataclass(frozen=True, slots=True)
class Not:
    part: "Filter"

    def matches(self, attributes: Mapping[str, str]) -> bool:
        return not self.part.matches(attributes)


Filter = Comparison | AllOf | AnyOf | Not


def parse(table: object) -> Filter:
    """Every entry of a table must hold, and so must every filter of a list."""
    if isinstance(table, list):
        return AllOf(_parse_each(table))
    if not (isinstance(table, dict) and table):
        raise BadSetting('expected a filter, such as { exact = { type = "org.example.alarm" } }')
    parts: list[Filter] = []
    for dialect, operand in table.items():
        with under(dialect):
            parts += _parse_dialect(dialect, operand)
    return parts[0] if len(parts) == 1 else AllOf(tuple(parts))


def _parse_dialect(dialect: str, operand: object) -> list[Filter]:
    if dialect not in _DIALECTS:
        raise BadSetting(f"there is no such dialect (the nearest is {nearest(dialect, _DIALECTS)})")
    if dialect == "not":
        return [Not(parse(operand))]
    if dialect in ("all", "any"):
        return [(AllOf if dialect == "all" else AnyOf)(_parse_each(operand))]
    if not (isinstance(operand, dict) and operand):
        raise BadSetting('expected a table of attributes, such as { type = "org.example" }')
    for name, text in operand.items():
        if name == "data" or not re.fullmatch("[a-z0-9]+", name):
            raise BadSetting("no event has an attribute of this name", name)
        if not (isinstance(text, str) and text):
            raise BadSetting("expected a string in quotes that is not empty", name)
    return [Comparison(dialect, name, text) for name, text in operand.items()]


def _parse_each(tables: object) -> tuple[Filter, ...]:
    if not (isinstance(tables, list) and tables):
        raise BadSetting("expected an array of one or more filters")
    parts = []
    for index, table in enumerate(tables):
        with under(index):
            parts.append(parse(table))
    return tuple(parts)
