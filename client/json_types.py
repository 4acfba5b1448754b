"""Checking a decoded JSON value against a type annotation."""

import contextlib
import enum
import math
import re
import typing
from collections import abc
from collections.abc import Callable
from functools import cache, partial
from types import NoneType, UnionType
from typing import Any, NoReturn, get_args, get_origin

Reader = Callable[[Any], Any]

_NAMES = {
    NoneType: "null",
    bool: "a boolean",
    int: "an integer",
    float: "a number with a fraction",
    str: "a string",
    list: "a list",
    dict: "a map",
}
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,999}")


class Mismatch(Exception):
    """It names kinds, and no values, which may be secret."""


def reader_for(annotation: Any) -> Reader:
    """Checks a value, and gives it as that type. A type that JSON lacks is not checked."""
    annotation = getattr(annotation, "__supertype__", annotation)  # of a NewType
    kind, inner = get_origin(annotation) or annotation, get_args(annotation)
    if kind is float:
        return _number
    if kind in (None, NoneType, bool, int, str):
        return partial(_exactly, kind or NoneType)
    if kind in (list, abc.Sequence) or (kind is tuple and inner[1:] == (...,)):
        return partial(_items, tuple if kind is tuple else list, reader_for((*inner, Any)[0]))
    if kind is tuple:
        return partial(_fixed, [*map(reader_for, inner)]) if inner else partial(_items, tuple, _any)
    if kind in (dict, abc.Mapping):
        key, value = inner or (Any, Any)
        return partial(_entries, key is int, reader_for(value))
    if kind in (typing.Union, UnionType):
        # `int` first, or `float | int` would turn every integer into a float.
        return partial(_either, [*map(reader_for, sorted(inner, key=lambda it: it is float))])
    if kind is typing.Annotated:
        return reader_for(inner[0])
    if kind is typing.Literal:
        return partial(_choice, [(each, each) for each in inner])
    if isinstance(kind, enum.EnumType):
        members: abc.Iterable[enum.Enum] = kind
        return partial(_choice, [(each.value, each) for each in members])
    return partial(_record, kind) if typing.is_typeddict(kind) else _any


def _refuse(wanted: str, value: object) -> NoReturn:
    raise Mismatch(f"expected {wanted}, not {_NAMES[type(value)]}")


def _any(value: Any) -> Any:
    return value


def _exactly(kind: type, value: Any) -> Any:
    return value if type(value) is kind else _refuse(_NAMES[kind], value)


def _number(value: Any) -> float:
    if type(value) not in (int, float):
        _refuse("a number", value)
    with contextlib.suppress(OverflowError):
        if math.isfinite(value):
            return float(value)
    raise Mismatch("the number is too large for a float")


def _items(kind: type, read: Reader, value: Any) -> Any:
    return kind(map(read, _exactly(list, value)))


def _fixed(readers: list[Reader], value: Any) -> tuple[Any, ...]:
    if len(_exactly(list, value)) != len(readers):
        raise Mismatch(f"expected a list of {len(readers)}, not of {len(value)}")
    return tuple(read(each) for read, each in zip(readers, value, strict=True))


def _entries(has_integer_keys: bool, read: Reader, value: Any) -> dict[Any, Any]:
    entries = _exactly(dict, value).items()
    if has_integer_keys and not all(map(_INTEGER.fullmatch, value)):
        raise Mismatch("expected a map whose keys are integers")
    return {int(key) if has_integer_keys else key: read(each) for key, each in entries}


def _either(readers: list[Reader], value: Any) -> Any:
    for read in readers:
        with contextlib.suppress(Mismatch):
            return read(value)
    _refuse("one of the union's types", value)


def _choice(choices: list[tuple[Any, Any]], value: Any) -> Any:
    for plain, choice in choices:
        if type(plain) is type(value) and plain == value:
            return choice
    raise Mismatch("the value is none of those that its type lists")


def _record(kind: Any, value: Any) -> dict[str, Any]:
    if missing := kind.__required_keys__ - _exactly(dict, value).keys():
        raise Mismatch(f"the map lacks the key {min(missing)!r}")
    return {key: _fields(kind).get(key, _any)(each) for key, each in value.items()}


@cache
def _fields(kind: Any) -> dict[str, Reader]:
    """Found at first use, for a record may hold its own type."""
    try:
        return {key: reader_for(each) for key, each in typing.get_type_hints(kind).items()}
    except NameError:
        return {}
