"""Dialects as TOML files."""

import json
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args, get_origin, get_type_hints

from tbus.common.textfile import nearest, read_lines

from .dialect import Dialect, DialectError
from .protocol import tbus

FORMAT_VERSION = 1
_IDS = "property_ids"
# Text pasted from a web page has no-break spaces here, which TOML refuses.
_ASSIGNMENT = re.compile(r"^([\w.]+)\s*=\s*")
_SETTINGS = {key: hint for key, hint in get_type_hints(Dialect).items() if key != _IDS}


def load_dialect(path: str | Path) -> Dialect:
    """Read a dialect file. Keys left out keep their default."""
    try:
        text = "\n".join(_ASSIGNMENT.sub(r"\1 = ", line) for line in read_lines(Path(path)))
    except ValueError as error:
        raise DialectError(str(error)) from None
    try:
        return dialect_from(tomllib.loads(text))
    except tomllib.TOMLDecodeError as error:
        raise DialectError(f"{path} is not valid TOML: {error}") from None
    except DialectError as error:
        raise DialectError(f"{path}: {error}") from None


def dialect_from(table: Mapping[str, Any]) -> Dialect:
    """Check the keys of a dialect file, and make the dialect that they describe."""
    settings = dict(table)
    version = settings.pop("version", FORMAT_VERSION)
    if type(version) is not int:
        raise DialectError(f"version must be a whole number, without quotes, not {version!r}")
    if version != FORMAT_VERSION:
        raise DialectError(
            f"version {version!r} is unknown; this release reads version {FORMAT_VERSION}"
        )
    property_ids = _changed_ids(settings.pop(_IDS, {}))
    for key, value in settings.items():
        _check_setting(key, value)
    dialect = Dialect(**settings, property_ids=property_ids)
    tbus(dialect)  # refuses two properties with one id
    return dialect


def format_dialect(dialect: Dialect, notes: Mapping[str, str] | None = None) -> str:
    """The text of a dialect file with every key; `notes` become comments on their keys."""

    def line(key: str, value: str) -> str:
        return f"{key} = {value}" + (f"  # {notes[key]}" if notes and key in notes else "")

    def toml(value: object) -> str:
        return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")

    lines = [line("version", str(FORMAT_VERSION))]
    lines += [line(key, toml(getattr(dialect, key))) for key in _SETTINGS]
    lines += ["", f"[{_IDS}]"]
    lines += [line(title, f"0x{id_:02X}") for title, id_ in _ids(dialect).items()]
    return "\n".join(lines) + "\n"


def _ids(dialect: Dialect | None = None) -> dict[str, int]:
    return {entry.field.title: entry.id for entry in tbus(dialect).schema.entries}


def _check_setting(key: str, value: object) -> None:
    if key in _ids():
        raise DialectError(f"the key {key!r} belongs below the line [{_IDS}]")
    if key not in _SETTINGS:
        guess = nearest(key, [*_SETTINGS, _IDS, "version"])
        raise DialectError(f"unknown key {key!r}; the nearest known one is {guess!r}")
    hint = _SETTINGS[key]
    if get_origin(hint) and value not in get_args(hint):
        choices = " or ".join(f'"{choice}"' for choice in get_args(hint))
        raise DialectError(f"{key} must be {choices}, not {value!r}")
    if hint is bool and not isinstance(value, bool):
        raise DialectError(f"{key} must be true or false, without quotes, not {value!r}")
    if hint is str and not (isinstance(value, str) and value):
        raise DialectError(f"{key} must be a quoted text that is not empty, not {value!r}")


def _changed_ids(table: object) -> tuple[tuple[str, int], ...]:
    if not isinstance(table, dict):
        raise DialectError(f"{_IDS} must be a table, begun by the line [{_IDS}]")
    defaults = _ids()
    for name, value in table.items():
        if name in _SETTINGS or name == "version":
            raise DialectError(f"the key {name!r} belongs above the line [{_IDS}]")
        if name not in defaults:
            guess = nearest(name, defaults)
            raise DialectError(f"unknown property {name!r}; the nearest known one is {guess!r}")
        if type(value) is not int or not 0 <= value <= 0xFF:
            raise DialectError(
                f"the id of {name} must be a number from 0 to 255, without quotes, not {value!r}"
            )
    return tuple(sorted(item for item in table.items() if item[1] != defaults[item[0]]))
