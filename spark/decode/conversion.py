"""The Arrow type of each type of the model, and the codec's values in the form that Arrow takes."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from tbus.spec.schema.analysis import content, members
from tbus.spec.schema.model import (
    AnyMessage,
    Bool,
    Bytes,
    Float,
    Int,
    List,
    Record,
    Switch,
    Text,
    Type,
    VarInt,
)
from tbus.spec.schema.names import snake_case, unused

from ..common.tables import FLAG, FLOAT, INTEGER, TEXT, UNSIGNED_64
from .wire import WireFormat

# The class of the codec's value, and what a switch calls a value of that class.
_KINDS: dict[type, tuple[str, str]] = {
    Int: ("int", "integer"),
    VarInt: ("int", "integer"),
    Bool: ("bool", "flag"),
    Float: ("float", "float"),
    Text: ("str", "text"),
    Bytes: ("bytes", "binary"),
    List: ("list", "list"),
    AnyMessage: ("", "packet"),
}
_SIMPLE = {Bool: FLAG, Float: FLOAT, Text: TEXT, Bytes: pa.binary()}


class Conversion(NamedTuple):
    type: pa.DataType
    convert: Callable[[Any], Any] | None = None  # None if Arrow takes the value as it is

    def apply(self, value: Any) -> Any:
        return value if value is None or self.convert is None else self.convert(value)


def conversion(wire: WireFormat, *types: Type) -> Conversion:
    """For a value that has one of these types.

    The codec does not say which case of a switch it took, so cases are told apart by the class of
    their value. If there are several classes, the result is a struct with a field for each.
    """
    groups: dict[str, list[Type]] = {}
    labels: dict[str, str] = {}
    taken: set[str] = set()
    for case, type_ in (each for one in types for each in _alternatives(one)):
        if isinstance(type_, Record):
            class_name, label = type_.name, snake_case(case or type_.name)
        else:
            class_name, label = _KINDS[type(type_)]
        groups.setdefault(class_name, []).append(type_)
        labels[class_name] = labels.get(class_name) or unused(label, taken)
    options = {name: _of_one_class(wire, group) for name, group in groups.items()}
    if len(options) <= 1:
        return next(iter(options.values()), Conversion(FLAG))  # without one, always null

    def convert(value: Any) -> dict[str, Any]:
        name = "" if hasattr(value, "NAME") else type(value).__name__.removesuffix("_")
        return {labels[name]: options[name].apply(value)}

    return Conversion(pa.struct({labels[name]: options[name].type for name in options}), convert)


def member_values(record: Any) -> Iterator[Any]:
    """Those of a decoded record or message, in the order of `members`."""
    return (getattr(record, name) for name in record.__slots__)


def _alternatives(type_: Type, case: str = "") -> Iterator[tuple[str, Type]]:
    inner = content(type_)
    if isinstance(inner, Switch):
        for each in inner.cases:
            yield from _alternatives(each.type, each.name)
    elif isinstance(inner, Record) or type(inner) in _KINDS:
        yield case, inner


def _of_one_class(wire: WireFormat, types: Sequence[Type]) -> Conversion:
    first = types[0]
    if isinstance(first, Int | VarInt):
        highest = max(each.highest for each in types if isinstance(each, Int | VarInt))
        return Conversion(UNSIGNED_64 if highest >= 1 << 63 else INTEGER)
    if isinstance(first, List):
        item = conversion(wire, *(each.item for each in types if isinstance(each, List)))
        convert = None if item.convert is None else lambda items: list(map(item.apply, items))
        return Conversion(pa.list_(item.type), convert)
    if isinstance(first, AnyMessage):
        return Conversion(pa.binary(), wire.codec.encode)
    if isinstance(first, Record):
        return _of_record(wire, first)
    return Conversion(_SIMPLE[type(first)])


def _of_record(wire: WireFormat, record: Record) -> Conversion:
    parts = {each.name: conversion(wire, each.type) for each in members(record)}
    if not parts:
        return Conversion(FLAG, lambda _: True)  # Parquet cannot store an empty struct

    def convert(value: Any) -> dict[str, Any]:
        values = zip(parts.items(), member_values(value), strict=True)
        return {name: part.apply(each) for (name, part), each in values}

    return Conversion(pa.struct({name: part.type for name, part in parts.items()}), convert)
