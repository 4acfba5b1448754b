"""Reads a service file: an application's topics and services, with Construct payloads.

A subscriber consumes all that its filter matches, and a filter can have a wildcard only at its end.
So each entry must have a filter of its own: its topic is some literal levels and then its
parameters, and no other entry's topic lies under those literal levels if it has parameters.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, permutations
from pathlib import Path
from typing import Any

import construct

from tbus.common.errors import CannotDo
from tbus.common.text import quote
from tbus.spec.loading import load_file
from tbus.spec.schema import SchemaError
from tbus.spec.schema.build import build_payloads
from tbus.spec.schema.model import Payload, Schema
from tbus.spec.schema.names import identifier, pascal_case, snake_case
from tbus.spec.schema.unwrapping import bare

from .constants import LEVEL_SEPARATOR, SYSTEM_TOPIC_PREFIX, WILDCARD

_NAME = r"[A-Za-z][A-Za-z0-9_]*"
_REST = "rest"  # the parameter that a final wildcard stands for
# What follows the topic in each of the file's two tables.
_ROLES = {"TOPICS": ("payload",), "SERVICES": ("request", "response")}


@dataclass(frozen=True)
class Endpoint:
    """A topic, or a service if it has a `response`."""

    name: str  # in snake case
    topic: str  # as declared: literal levels, then any of `{parameter}`, then maybe a wildcard
    parameters: tuple[str, ...]
    doc: str
    payload: Payload  # of a message or a request
    response: Payload | None = None

    @property
    def prefix(self) -> str:
        """The literal levels."""
        levels = self.topic.split(LEVEL_SEPARATOR)
        return LEVEL_SEPARATOR.join(levels[: len(levels) - len(self.parameters)])


@dataclass(frozen=True)
class ServiceFile:
    name: str  # for files, namespaces and filters
    doc: str
    schema: Schema  # the classes of the payloads
    endpoints: tuple[Endpoint, ...]  # no topic matches the filters of two of them

    @property
    def services(self) -> list[Endpoint]:
        return [each for each in self.endpoints if each.response]

    @property
    def payloads(self) -> list[Payload]:
        used = (payload for each in self.endpoints for payload in (each.payload, each.response))
        return list({each.name: each for each in used if each}.values())


def load_services(paths: Sequence[Path]) -> tuple[ServiceFile, ...]:
    """The files are run as Python. Raises CannotDo, with a sentence for the user."""
    files = tuple(load_file(path.expanduser(), _service_file) for path in paths)
    for one, other in combinations(files, 2):
        if one.name == other.name:
            raise CannotDo(f"two service files have the name {one.name}; rename one")
    named = [(f"{file.name}.{each.name}", each) for file in files for each in file.endpoints]
    for (name, entry), (other_name, other_entry) in permutations(named, 2):
        if why := _clash(entry, other_entry):
            raise CannotDo(f"{name} and {other_name}: {why}")
    return files


def _service_file(path: Path, names: dict[str, Any]) -> ServiceFile:
    rows = list(_rows(names))
    if not rows:
        raise SchemaError("it must declare at least one entry in TOPICS or SERVICES")
    for (one, *_), (other, *_) in combinations(rows, 2):
        if _is_same_name(one, other):
            raise SchemaError(f"{one} and {other} would get the same name; rename one")
    nodes = {where: node for _, _, parts in rows for where, node in parts.items()}
    schema, payloads = build_payloads(nodes, _class_names(names))
    endpoints = tuple(
        Endpoint(
            snake_case(identifier(name)),
            topic,
            _parameters(name, topic),
            next(iter(parts.values())).docs,
            *(payloads[where] for where in parts),
        )
        for name, topic, parts in rows
    )
    doc = (names.get("__doc__") or "").strip()
    return ServiceFile(identifier(path.stem, "services").lower(), doc, schema, endpoints)


def _rows(names: Mapping[str, Any]) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Each name with its topic, and its constructs by the place that an error would name."""
    for table, roles in _ROLES.items():
        shape = f"(topic, {', '.join(roles)})"
        if not isinstance(rows := names.get(table, {}), Mapping):
            raise SchemaError(f"{table} must be a dict from a name to {shape}")
        for name, row in rows.items():
            if not (isinstance(name, str) and re.fullmatch(_NAME, name)):
                rule = "an ASCII letter, then letters, digits and underscores"
                raise SchemaError(f"{table} has the key {name!r}; write a name ({rule}): {shape}")
            match row:
                case [str(topic), *nodes] if len(nodes) == len(roles):
                    places = [f"{name}.{role}" for role in roles] if roles[1:] else [name]
                case _:
                    raise SchemaError(f"{name}: an entry of {table} must be {shape}")
            for place, node in zip(places, nodes, strict=True):
                if not isinstance(node, construct.Construct):
                    why = f"must be a construct, not {type(node).__name__}"
                    raise SchemaError(f"{place}: the payload {why}; for no bytes, write Pass")
            for why in _faults(name, topic):
                raise SchemaError(f"{name}: the topic {quote(topic)} {why}")
            yield name, topic, dict(zip(places, nodes, strict=True))


def _faults(name: str, topic: str) -> Iterator[str]:
    levels = topic.split(LEVEL_SEPARATOR)
    if not topic:
        yield "is empty"
    if topic.startswith(SYSTEM_TOPIC_PREFIX):
        yield f"begins with {SYSTEM_TOPIC_PREFIX}, which is for the broker's own topics"
    if re.search("[\0\ud800-\udfff]", topic):
        yield "holds a NUL or a lone surrogate"
    if "+" in levels:
        yield "has a +, which is no wildcard in TBus; write a parameter, as in a/{name}"
    for level in levels[:-1] if levels[-1] == WILDCARD else levels:
        if WILDCARD in level:
            yield f"may have {WILDCARD} only as its whole last level"
        if re.search("[{}]", level) and not re.fullmatch(rf"\{{{_NAME}\}}", level):
            yield "may have braces only around a whole level with an ASCII name, as in a/{name}"
    literals = [level for level in levels if not _is_parameter(level)]
    parameters = [level for level in levels if _is_parameter(level)]
    remedy = quote(LEVEL_SEPARATOR.join([*([*filter(None, literals)] or [name]), *parameters]))
    if _is_parameter(levels[0]):
        yield f"begins with a parameter, so its listener would consume every topic; write {remedy}"
    if levels != literals + parameters:
        why = "so its listener would consume other topics too"
        yield f"has a literal level after a parameter, {why}; write {remedy}"


def _is_parameter(level: str) -> bool:
    return level == WILDCARD or level.startswith("{")


def _parameters(name: str, topic: str) -> tuple[str, ...]:
    levels = filter(_is_parameter, topic.split(LEVEL_SEPARATOR))
    found = tuple(snake_case(identifier(level, _REST)) for level in levels)
    for one, other in combinations(found, 2):
        if _is_same_name(one, other):
            raise SchemaError(f"{name}: its topic has the parameter {one} twice; rename one")
    return found


def _is_same_name(one: str, other: str) -> bool:
    """In snake case or in camel case."""
    return one.replace("_", "").lower() == other.replace("_", "").lower()


def _clash(one: Endpoint, other: Endpoint) -> str | None:
    """Why a subscriber to `one` would consume what is sent on `other`."""
    if one.topic == other.topic:
        return f"both have the topic {quote(one.topic)}; change one"
    under = one.prefix + LEVEL_SEPARATOR
    if one.parameters and (other.prefix + LEVEL_SEPARATOR).startswith(under):  # `a/#` takes `a`
        remedy = under + one.name + one.topic.removeprefix(one.prefix)
        advice = f"give each a level of its own, as in {quote(remedy)}"
        return f"the filter {quote(under + WILDCARD)} would consume {quote(other.topic)}; {advice}"
    return None


def _class_names(names: Mapping[str, Any]) -> dict[Any, str]:
    """A construct is called after the first variable that holds it."""
    found: dict[Any, str] = {}
    for variable, node in names.items():
        if isinstance(node, construct.Construct) and node is not vars(construct).get(variable):
            name = identifier(variable, "payload")
            is_pascal = name[0].isupper() and not name.isupper()
            found.setdefault(bare(node), name if is_pascal else pascal_case(name))
    return found
