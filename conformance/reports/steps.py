"""The lines of an exchange that are worth showing to a person."""

import re

from ..engine.outcome import Result
from ..transport.trace import EventKind, Line

_AT_ONCE = 0.05
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")
_DAMAGE = re.compile(r"(?:^|; )(?:malformed|\(a packet)")


def of(result: Result) -> list[Line]:
    """Without the openings of connections that the suite then wrote to at once."""
    kept: list[Line] = []
    following: dict[str, Line] = {}
    for line in reversed(result.trace.lines if result.trace else []):
        then = following.get(line.connection)
        is_used_at_once = then and then.what is EventKind.SENT and then.time - line.time < _AT_ONCE
        if not (line.what is EventKind.OPENED and is_used_at_once):
            kept.append(line)
        following[line.connection] = line
    return kept[::-1]


def without_values(line: Line) -> str:
    """Its text, less what the peers chose to say."""
    return _QUOTED.sub("", line.text)


def is_damaged(line: Line) -> bool:
    """Whether its bytes are malformed, or only part of a packet."""
    return not is_of_driver(line) and bool(_DAMAGE.search(without_values(line)))


def is_of_driver(line: Line) -> bool:
    return line.what is not None and line.what.is_of_driver
