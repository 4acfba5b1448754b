"""The number in a payload, or why there is none (OP-5, OP-20, OP-21). Nothing is guessed."""

import contextlib
import json
import re
from decimal import Decimal
from typing import NamedTuple

from tbus.spec.protocols.tbus.extensions.operators.syntax import (
    FIELD,
    LONGEST_NUMBER,
    NoNumber,
    UnclearNumber,
    read_number,
)

_LONGEST = 1 << 20  # bytes: payloads are parsed on the event loop
_PLAIN = re.compile(rb"(?:-?[1-9][0-9]*|0)(?:\.[0-9]+)?")
_UNREAD, _NO_JSON, _TWICE = object(), object(), object()


class BadPayload(ValueError):
    """Raised by an extractor. Subscribers see its message; that of any other is only logged."""


class Missing(NamedTuple):
    """In place of a reading or a result that cannot be had."""

    why: str  # for subscribers: it shows nothing but their own inputs
    is_other_payload: bool = False  # one that is not meant as a number


class Payload:
    """Each way of reading it is tried once, however many filters ask."""

    def __init__(self, topic: str, data: bytes) -> None:
        self._topic = topic
        self._data = data
        self._numbers: dict[tuple[str, ...], Decimal | Missing] = {}
        self._json = _UNREAD

    def number(self, path: tuple[str, ...]) -> Decimal | Missing:
        """That of a JSON field, or with an empty `path`, of the whole."""
        if path not in self._numbers:
            try:
                self._numbers[path] = self._field(path) if path else self._whole()
            except NoNumber as error:
                why = f"{quoted(self._topic)} sent {error}"
                self._numbers[path] = Missing(why, not isinstance(error, UnclearNumber))
        return self._numbers[path]

    def _whole(self) -> Decimal:
        if len(self._data) <= LONGEST_NUMBER and _PLAIN.fullmatch(self._data):  # most, and quick
            return Decimal(self._data.decode())
        if len(self._data) > _LONGEST:
            raise NoNumber(f"{len(self._data)} bytes, which are no number")
        text = _text_of(self._data)
        first = text.lstrip()[:1]
        if first == "{":
            raise NoNumber(f"{quoted(text)}, which is no number: pick a field with ${FIELD};key")
        if first == '"':
            with contextlib.suppress(ValueError):
                text = json.loads(text)
        return _number(text)

    def _field(self, path: tuple[str, ...]) -> Decimal:
        if len(self._data) > _LONGEST:
            raise UnclearNumber(f"more than the {_LONGEST} bytes in which a field is looked for")
        if self._json is _UNREAD:
            self._json = _json_of(_text_of(self._data))
        found, name = self._json, quoted(".".join(path))
        if found is _NO_JSON:
            raise NoNumber(f"{quoted(_text_of(self._data))}, which is no JSON")
        for key in path:
            if isinstance(found, dict) and key in found:
                found = found[key]
            elif isinstance(found, list) and _is_index(key, len(found)):
                found = found[int(key)]
            else:
                raise NoNumber(f"JSON without the field {name}")
            if found is _TWICE:
                raise UnclearNumber(f"JSON that has the key {quoted(key)} twice")
        if not isinstance(found, str):
            raise NoNumber(f"JSON whose field {name} is no number")
        return _number(found)


def quoted(text: str) -> str:
    return repr(text if len(text) <= 60 else text[:57] + "...")


def _number(text: str) -> Decimal:
    try:
        return read_number(text)
    except NoNumber as error:
        raise type(error)(f"{quoted(text)}, which is {error}") from None


def _text_of(data: bytes) -> str:
    # A protocol string (`encodeString`), if its length cannot be taken for a character.
    if data and data[0] == len(data) - 1 < ord(" ") and data.isascii():
        return data[1:].decode()
    try:
        # UTF-16 only with its BOM: without one, the binary integer 49 would be read as "1".
        text = data.decode("utf-16" if json.detect_encoding(data) == "utf-16" else "utf-8-sig")
    except UnicodeDecodeError:
        raise NoNumber(f"{len(data)} bytes that are not text") from None
    # One NUL ends a C string. More are what a small binary integer looks like.
    return text.removesuffix("\0")


def _json_of(text: str) -> object:
    """Numbers stay text, so that they keep every digit."""
    try:
        return json.loads(
            text, parse_int=str, parse_float=str, parse_constant=str, object_pairs_hook=_object
        )
    except (ValueError, RecursionError):
        return _NO_JSON


def _object(pairs: list[tuple[str, object]]) -> dict[str, object]:
    found: dict[str, object] = {}
    for key, value in pairs:
        found[key] = _TWICE if key in found else value
    return found


def _is_index(key: str, length: int) -> bool:
    return key.isascii() and key.isdigit() and len(key) < 10 and int(key) < length
