"""What each identity may do, and the file that says so. All else is denied."""

import tomllib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tbus.spec.textfile import nearest, read_lines

from ...core.connection import Route
from ...core.topics import FilterIndex, is_valid_filter

FORMAT_VERSION = 1
_LISTS = ("publish", "subscribe")
_SWITCHES = ("neighbor", "status", "take_over")
_EVERYTHING = "everything"


@dataclass(frozen=True, eq=False, kw_only=True)
class Identity:
    name: str
    everything: bool
    publish: FilterIndex[None]
    subscribe: FilterIndex[None]
    neighbor: bool
    status: bool
    take_over: bool
    # A known route skips the check of rights, so no other identity may share these.
    routes: dict[bytes, Route] = field(default_factory=dict)

    def may_publish(self, topic: str) -> bool:
        return self.everything or bool(topic and self.publish.match(topic))

    def may_read(self, topic_filter: str) -> bool:
        """A filter lies wholly inside a right just if the right matches its text, `#` and all."""
        return self.everything or bool(topic_filter and self.subscribe.match(topic_filter))


def read_rights(path: Path) -> dict[str, Identity]:
    """Raises ValueError with a sentence."""
    text = "\n".join(read_lines(path))
    try:
        return _identities(tomllib.loads(text))
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"{path} is not valid TOML: {error}") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _identities(document: Mapping[str, Any]) -> dict[str, Identity]:
    version = document.get("version")
    if type(version) is int and version > FORMAT_VERSION:
        raise ValueError(f"it has version {version}, and this broker reads {FORMAT_VERSION}")
    _check_keys(document, ("version", "identity"), "")
    if type(version) is not int or version != FORMAT_VERSION:
        raise ValueError(f"it must begin with `version = {FORMAT_VERSION}`")
    tables = document.get("identity", {})
    if not isinstance(tables, dict) or not all(isinstance(it, dict) for it in tables.values()):
        raise ValueError("each identity is a table, headed [identity.NAME]")
    return {name: _identity(name, table) for name, table in tables.items()}


def _identity(name: str, table: Mapping[str, Any]) -> Identity:
    where = f" of the identity {name!r}"
    known = (*_LISTS, *_SWITCHES, _EVERYTHING)
    for key, value in table.items():
        if isinstance(value, dict) and key not in known:
            raise ValueError(f'a name with a dot needs quotes, as in [identity."{name}.{key}"]')
    _check_keys(table, known, where)
    for key in (*_SWITCHES, _EVERYTHING):
        if not isinstance(table.get(key, False), bool):
            raise ValueError(f"`{key}`{where} must be true or false")
    everything = table.get(_EVERYTHING, False)
    if everything and len(table) > 1:  # it would look as if the other keys took something away
        raise ValueError(f"`{_EVERYTHING}`{where} cannot go with other keys")
    rights: dict[str, Any] = {key: table.get(key, everything) for key in _SWITCHES}
    rights |= {key: _filters(table.get(key, []), f"`{key}`{where}") for key in _LISTS}
    return Identity(name=name, everything=everything, **rights)


def _filters(listed: object, what: str) -> FilterIndex[None]:
    if not isinstance(listed, list) or not all(isinstance(each, str) for each in listed):
        raise ValueError(f'{what} must be a list of filters, such as ["sensors/#"]')
    index: FilterIndex[None] = FilterIndex()
    for topic_filter in listed:
        if not is_valid_filter(topic_filter):
            why = "a filter is not empty, and has # only as its whole last level"
            raise ValueError(f"{what} has {topic_filter!r}, but {why}")
        index.add(topic_filter, None)
    return index


def _check_keys(table: Mapping[str, Any], known: Collection[str], where: str) -> None:
    for key in table:
        if key not in known:
            raise ValueError(f"unknown key {key!r}{where}; the nearest is {nearest(key, known)!r}")
