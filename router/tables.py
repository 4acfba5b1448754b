"""From the tables of a TOML file to typed values, with faults that know their key and line."""

import bisect
import contextlib
import json
import re
import tomllib
from collections.abc import Iterator
from typing import Any, Literal, TypeVar, get_args, get_origin

import msgspec

from tbus.common.textfile import nearest

T = TypeVar("T")
Key = tuple[str | int, ...]

_TOML_WORDS = {"object": "table", "str": "string", "int": "integer", "bool": "boolean"}


class BadSetting(ValueError):
    """`BadSetting("must not be empty", "publish")`. It never quotes a value that may be secret."""

    def __init__(self, why: str, *key: str | int) -> None:
        super().__init__(why)
        self.key: Key = key


@contextlib.contextmanager
def under(*key: str | int) -> Iterator[None]:
    """The faults of this block lie below `key`."""
    try:
        yield
    except BadSetting as fault:
        fault.key = key + fault.key
        raise


def convert(value: object, kind: type[T]) -> T:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        why, _, path = str(error).partition(" - at `$")
    key: list[str | int] = [name or int(at) for name, at in re.findall(r"\.(\w+)|\[(\d+)]", path)]
    if match := re.match(r"Object contains unknown field `(.*)`", why, re.DOTALL):
        known = () if key else getattr(kind, "__struct_encode_fields__", ())
        hint = f" (the nearest is {nearest(match[1], known)})" if known else ""
        raise BadSetting(f"there is no such key{hint}", *key, match[1])
    if match := re.match(r"Object missing required field `(.*)`", why):
        raise BadSetting("this key is missing", *key, match[1])
    if len(key) == 1 and (choices := " or ".join(_choices(kind, key[0]))):
        raise BadSetting(f"expected {choices}", *key)
    why = why.replace(" | null", "").replace("`", "").replace(" | ", " or ")
    why = re.sub(r"\w+", lambda word: _TOML_WORDS.get(word[0], word[0]), why)
    raise BadSetting(why[0].lower() + why[1:], *key)


def _choices(kind: type[Any], name: str | int) -> Iterator[str]:
    [hint] = (each.type for each in msgspec.structs.fields(kind) if each.encode_name == name)
    for part in (hint, *get_args(hint)):
        if get_origin(part) is Literal:
            yield from map(json.dumps, get_args(part))


def spelled(key: Key) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in key)[1:]


def line_of(text: str, key: Key) -> int:
    """Where `key` is, or else the table that lacks it. TOML parsers keep no positions, so this
    looks for the shortest beginning of the file that has the key.
    """
    lines = text.splitlines(keepends=True)

    def parsed(count: int) -> tuple[int, dict[str, Any]]:
        """The beginning that ends with the statement which is open after `count` lines."""
        while True:
            with contextlib.suppress(tomllib.TOMLDecodeError):
                return count, tomllib.loads("".join(lines[:count]))
            count += 1

    depth = _depth(tomllib.loads(text), key)
    first = bisect.bisect_left(range(len(lines)), depth, key=lambda n: _depth(parsed(n)[1], key))
    first = max(first, 1)
    name = next((part for part in reversed(key[:depth]) if isinstance(part, str)), "")
    assigned = re.compile(rf"""(?<![\w-]){re.escape(name)}["']?\s*=""")
    statement = range(first, min(parsed(first)[0], len(lines)) + 1)
    found = [number for number in statement if assigned.search(lines[number - 1])]
    return found[0] if len(found) == 1 else first


def _depth(value: Any, key: Key) -> int:
    """How many parts of `key` lead somewhere."""
    for depth, part in enumerate(key):
        try:
            value = value[part]
        except (LookupError, TypeError):
            return depth
    return len(key)
