"""Users' ids and topics: bounded without losing their length, and shown so that they stay apart."""

import re
from collections.abc import Iterator
from hashlib import blake2s
from typing import Any

from tbus.common.text import printable, told_apart

LONGEST_TEXT = 240
LONGEST_SENTENCE = 1000  # it may quote a text or two
_LONGEST_SHOWN = 120
_NOTE_SIZE = 40
_SHORTENED = re.compile(r"(.{133}\.\.\..{64}) (\(\d+ characters, [0-9a-f]{8}\))", re.DOTALL)
_KEYS = {"name", "who", "clients", "client_id", "responder", "offender", "topic"}


def shortened(text: str, longest: int = LONGEST_TEXT) -> str:
    """Its start, its end and its length. The digest keeps apart those that differ in between."""
    if len(text) <= longest:
        return text
    digest = blake2s(text.encode(errors="replace"), digest_size=4).hexdigest()
    return f"{_ends(text, longest)} ({len(text)} characters, {digest})"


def _ends(text: str, longest: int) -> str:
    room = longest - _NOTE_SIZE
    return f"{text[: room * 2 // 3]}...{text[3 - room + room * 2 // 3 :]}"


def _for_showing(name: str) -> str:
    if cut := _SHORTENED.fullmatch(name):  # its note has the true length
        return f"{_ends(cut[1], _LONGEST_SHOWN)} {cut[2]}"
    return shortened(name, _LONGEST_SHOWN)


class Spelling:
    """How each name of a summary is shown, which depends on the names that look like it."""

    def __init__(self, summary: dict[str, Any]) -> None:
        self._shown = told_apart(map(_for_showing, _names_in(summary)))

    def __call__(self, name: str) -> str:
        name = _for_showing(name)
        return self._shown.get(name) or printable(name)


def _names_in(value: object, key: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for inner_key, each in value.items():
            yield from _names_in(each, inner_key)
    elif isinstance(value, list):
        for each in value:
            yield from _names_in(each, key)
    elif isinstance(value, str) and key in _KEYS:
        yield value
