"""The rights file. Versions 1 and 2 have the same keys, and differ in what goes without saying."""

import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from tbus.codec import wire
from tbus.common.textfile import nearest, read_lines

from ...core.topics import FilterIndex, is_valid_filter
from .rights import ANY, Identity, Rights
from .tokens import FINGERPRINT, FINGERPRINT_DIGITS

FORMAT_VERSION = 2
_FILTERS = ("publish", "subscribe", "answer")
_NAMES = ("ids", "groups")
_SWITCHES = ("neighbor", "status", "take_over")
_EVERYTHING = "everything"


def read_rights(path: Path) -> Rights:
    """Raises ValueError with a sentence."""
    return parse_rights("\n".join(read_lines(path)), path)


def parse_rights(text: str, path: Path) -> Rights:
    try:
        return _rights(tomllib.loads(text))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ValueError(f"{path} is not valid TOML: {error}") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _rights(document: Mapping[str, Any]) -> Rights:
    version = document.get("version")
    if type(version) is int and version > FORMAT_VERSION:
        raise ValueError(f"it has version {version}, and this broker reads up to {FORMAT_VERSION}")
    _check_keys(document, ("version", "identity", "revoked"), "")
    if type(version) is not int or version < 1:
        raise ValueError(f"it must begin with `version = {FORMAT_VERSION}`")
    tables = document.get("identity", {})
    if not isinstance(tables, dict) or not all(isinstance(it, dict) for it in tables.values()):
        raise ValueError("each identity is a table, headed [identity.NAME]")
    identities = {name: _identity(name, table, version) for name, table in tables.items()}
    return Rights(version, identities, _revoked(document.get("revoked", [])))


def _identity(name: str, table: Mapping[str, Any], version: int) -> Identity:
    where = f" of the identity {name!r}"
    known = (*_FILTERS, *_NAMES, *_SWITCHES, _EVERYTHING)
    for key, value in table.items():
        if isinstance(value, dict) and key not in known:
            raise ValueError(f'a name with a dot needs quotes, as in [identity."{name}.{key}"]')
    _check_keys(table, known, where)
    for key in (*_SWITCHES, _EVERYTHING):
        if not isinstance(table.get(key, False), bool):
            raise ValueError(f"`{key}`{where} must be true or false")
    everything = table.get(_EVERYTHING, False)
    # Other keys would look as if they took something away. Names keep other identities out.
    if everything and set(table) - {_EVERYTHING, *_NAMES}:
        raise ValueError(f"`{_EVERYTHING}`{where} cannot go with other keys than ids and groups")
    rights: dict[str, Any] = {key: table.get(key, everything) for key in _SWITCHES}
    rights |= {key: _filters(table.get(key, []), f"`{key}`{where}") for key in _FILTERS}
    rights |= {key: _patterns(table.get(key, []), f"`{key}`{where}") for key in _NAMES}
    if version == 1:  # for answering and groups, see `version1`
        rights["ids"] += (ANY,)
    return Identity(name=name, everything=everything, **rights)


def _texts(listed: object, complaint: str) -> list[str]:
    if not isinstance(listed, list) or not all(isinstance(each, str) for each in listed):
        raise ValueError(complaint)
    return listed


def _filters(listed: object, what: str) -> FilterIndex[str]:
    index: FilterIndex[str] = FilterIndex()
    for topic_filter in _texts(listed, f'{what} must be a list of filters, such as ["sensors/#"]'):
        if not is_valid_filter(topic_filter):
            why = "a filter must not be empty, and # must be its whole last level"
            raise ValueError(f"{what} has {topic_filter!r}, but {why}")
        index.add(topic_filter, topic_filter)
    return index


def _patterns(listed: object, what: str) -> tuple[str, ...]:
    patterns = _texts(listed, f'{what} must be a list of names, such as ["worker", "worker-*"]')
    for pattern in patterns:
        if not pattern or ANY in pattern[:-1] or pattern.endswith(wire.WILDCARD):
            why = f"a name is not empty, and its only wildcard is a {ANY} at the end"
            raise ValueError(f"{what} has {pattern!r}, but {why}")
    return tuple(patterns)


def _revoked(tables: object) -> list[tuple[str, str]]:
    if not isinstance(tables, list) or not all(isinstance(it, dict) and it for it in tables):
        raise ValueError("each revoked token is a table [[revoked]], with `fingerprint` or `jti`")
    for table in tables:
        _check_keys(table, ("fingerprint", "jti"), " of a revoked token")
        if not isinstance(table.get("jti", ""), str):
            raise ValueError("the `jti` of a revoked token must be in quotes")
        found = table.get("fingerprint")
        if found is not None and not (isinstance(found, str) and FINGERPRINT.fullmatch(found)):
            raise ValueError(f"a `fingerprint` is {FINGERPRINT_DIGITS} lower-case hex digits")
    return [item for table in tables for item in table.items()]


def _check_keys(table: Mapping[str, Any], known: Collection[str], where: str) -> None:
    for key in table:
        if key not in known:
            raise ValueError(f"unknown key {key!r}{where}; the nearest is {nearest(key, known)!r}")
