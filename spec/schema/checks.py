"""What a message must keep to, so that every back end can read and write it."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from . import SchemaError
from .analysis import excluded_from, fixed_size, takes_rest, walk
from .expressions import ITEM, MORE, Path
from .model import AnyMessage, List, Message, Struct, Switch, Tagged, Type

MAX_LIST_DEPTH = 8


def check(messages: Sequence[Message]) -> None:
    containers = [each.name for each in messages if excluded_from(each) is not None]
    for message in messages:
        for path, why in _faults(message, containers):
            raise SchemaError(f"{'.'.join((message.name, *path))}: {why}")


def check_payload(name: str, type_: Type) -> None:
    """What carries a payload marks its end, so it may take the rest, or no bytes."""
    for path, why in _faults_below(type_):
        raise SchemaError(f"{'.'.join((name, *path))}: {why}")


def _faults(message: Message, containers: list[str]) -> Iterator[tuple[Path, str]]:
    if takes_rest(message.struct):
        path = _endless(message.struct)
        where = f", at {'.'.join(path)}" * bool(path)
        remedy = "put it in Prefixed or FixedSized"
        yield (), f"it takes the rest of the stream{where}, and would never end; {remedy}"
    if fixed_size(message.struct) == 0:
        yield (), "it takes no bytes"
    inner = [each for _, each in walk(message.struct) if isinstance(each, AnyMessage)]
    if not all(set(containers) <= set(each.excluded) for each in inner):
        yield (), f"it must exclude {' and '.join(containers)}, or it could nest without end"
    yield from _faults_below(message.struct)


def _faults_below(root: Type) -> Iterator[tuple[Path, str]]:
    for path, type_ in walk(root):
        if path.count(ITEM) > MAX_LIST_DEPTH:
            yield path, f"lists can be nested {MAX_LIST_DEPTH} deep"
        yield from ((path + below, why) for below, why in _faults_of(type_))


def _endless(type_: Type) -> Path:
    """The first field that takes the rest of this type."""
    for field in type_.fields if isinstance(type_, Struct) else ():
        if field.when == MORE or takes_rest(field.type):
            return (*[field.name] * (not field.inline), *_endless(field.type))
    return ()


def _faults_of(type_: Type) -> Iterator[tuple[Path, str]]:
    match type_:
        case Struct(_, fields):
            for field, after in pairwise(each for each in fields if fixed_size(each.type) != 0):
                if field.when == MORE != after.when:
                    yield (field.name,), "only other Optionals can follow an Optional; use If"
                if takes_rest(field.type) and not (field.when or isinstance(field.type, Switch)):
                    yield (field.name,), "it takes the rest, so it must come last"
        case List(item) if fixed_size(item) == 0:
            yield (), "its items take no bytes"
        case Switch(_, ()):
            yield (), "it has no case"
        case Tagged(_, entries) if len({entry.id for entry in entries}) < len(entries):
            yield (), "two of its properties have one id"
