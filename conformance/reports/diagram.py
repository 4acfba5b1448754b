"""Where things go in the sequence diagram of an exchange. The template draws them."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from ..transport.trace import EventKind, Line
from . import steps

_COLUMN, _NARROW_COLUMN = 132, 104
_MARGIN = 22  # for the steps' numbers
_HEAD, _ROW = 58, 30
_NAME_LETTERS = 14
_PACKET = re.compile(r"(?:^|; )([A-Z][A-Za-z]{2,}(?: request| response)?)\b")
_NESTING = re.compile(r"^in the \w+: |\[.*\]")  # a packet's container, or its contents
_DRIVER_WORD = re.compile(r'"(?:op|error|event)": ?"(\w{1,16})"|"(ok)"')
_ENDINGS = EventKind.CLOSED, EventKind.HALF_CLOSED, EventKind.RESET
_FROM_SUITE = EventKind.SENT, EventKind.COMMANDED, *_ENDINGS
_TO_SUITE = EventKind.RECEIVED, EventKind.PRINTED, EventKind.SERVER_CLOSED, EventKind.CLIENT_CLOSED


class Lifeline(NamedTuple):
    name: str
    x: int


class Stroke(NamedTuple):
    """An arrow from `start` to `end`; or, where they are equal, a remark."""

    y: int
    start: int
    end: int
    label: str
    label_x: int
    style: str


@dataclass
class Diagram:
    width: int
    height: int
    judged: Lifeline
    connections: list[Lifeline]
    strokes: list[Stroke]


def lay_out(lines: list[Line], role: str) -> Diagram:
    names = list(dict.fromkeys(line.connection for line in lines if line.what))
    column = _COLUMN if len(names) < 3 else _NARROW_COLUMN
    positions = [_MARGIN + 50 + column * index for index in range(len(names) + 1)]
    width = positions[-1] + 52
    # After the first connection, so that the usual two have the judged one between them.
    judged = positions.pop(min(1, len(names)))
    x_of = dict(zip(names, positions, strict=True))
    strokes = []
    for index, line in enumerate(lines):
        y, x = _HEAD + _ROW * index, x_of.get(line.connection, width // 2)
        beside_judged = judged + (column if x > judged else -column) // 2
        if line.what in _FROM_SUITE:
            strokes.append(Stroke(y, x, judged, _label(line), beside_judged, _style(line)))
        elif line.what in _TO_SUITE:
            strokes.append(Stroke(y, judged, x, _label(line), beside_judged, _style(line)))
        else:
            strokes.append(Stroke(y, x, x, _label(line), x, _style(line)))
    lifelines = [Lifeline(_shortened(name), x) for name, x in x_of.items()]
    height = _HEAD + _ROW * len(lines) - 10
    return Diagram(width, height, Lifeline(role, judged), lifelines, strokes)


def _style(line: Line) -> str:
    if steps.is_damaged(line):
        return "damaged"
    kind = "tcp" if not line.hex else "sent" if line.what is EventKind.SENT else "received"
    return f"{kind} marked" if line.marked else kind


def _label(line: Line) -> str:
    if line.what is None:
        return line.text
    if line.what.is_of_driver:
        word = _DRIVER_WORD.search(line.text)
        return word[1] or word[2] if word else "a line"
    if not line.hex:
        return line.what.removeprefix("broker-").removeprefix("client-")
    text = _NESTING.sub("", steps.without_values(line))
    if steps.is_damaged(line):
        return "malformed" if "malformed" in text else "part of a packet"
    names: list[str] = _PACKET.findall(text) or ["bytes"]
    return names[0] if len(names) == 1 else f"{names[0].split()[0]}, …"


def _shortened(name: str) -> str:
    """Its end stays, because that is where names differ."""
    return name if len(name) <= _NAME_LETTERS else f"{name[:8]}…{name[-5:]}"
