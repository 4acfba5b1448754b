"""A recorded exchange as arrows between lifelines.

Graphviz draws it on a grid, with a column for each actor and a row for each step. The grid is as
wide as a phone, so one drawing serves every screen.
"""

import json
import textwrap
from typing import Any

from tbus.codec.wire import Packet
from tbus.spec.schema.analysis import members
from tbus.spec.schema.model import Int, Schema

from .exchanges.recorder import Note, Pause, Recorder, Sent
from .graphviz import inline_svg, label, new_graph

_WIDTH, _MARGIN, _LINE_HEIGHT, _CHARACTER_WIDTH = 350, 38, 15, 7.5  # in points
_COLUMNS, _NOTE_COLUMNS = 32, 17  # of a line of text; a note stays clear of other lifelines
_LONGEST_PAYLOAD = 60


def sequence_diagram(title: str, recorder: Recorder) -> str:
    grid, told = _Grid(recorder.actors), [title]
    for step in recorder.steps:
        match step:
            case Pause(seconds):
                told.append(f"{seconds:g} s later")
                grid.text(_WIDTH / 2, "pause", told[-1])
            case Note(actor, text):
                told.append(f"{actor}: {text}")
                grid.text(grid.x[actor], "note", text)
            case Sent(sender, receiver, packet):
                schema = recorder.protocol.schema
                name, details = _describe(packet, schema) if packet else ("", "closes the socket")
                told.append(f"{sender} to {receiver}: {name} {details}")
                grid.text((grid.x[sender] + grid.x[receiver]) / 2, "packet", details, name)
                grid.arrow(sender, receiver, "solid" if packet else "dashed")
    return f'<div class="diagram sequence" data-search-exclude>{grid.finish(". ".join(told))}</div>'


class _Grid:
    def __init__(self, actors: list[str]) -> None:
        gap = (_WIDTH - 2 * _MARGIN) / (len(actors) - 1)
        self.x = {actor: _MARGIN + index * gap for index, actor in enumerate(actors)}
        self._y = 20.0
        self._graph = new_graph(outputorder="edgesfirst", splines="line")
        self._heads = [
            self._node(x, 0, "state", label=label([], actor), style="rounded")
            for actor, x in self.x.items()
        ]

    def text(self, x: float, css_class: str, text: str, heading: str = "") -> None:
        """Centred on `x`, as far as the drawing's edges allow."""
        columns = _NOTE_COLUMNS if css_class == "note" else _COLUMNS
        lines = textwrap.wrap(text, columns, break_on_hyphens=False)
        half = max(map(len, [heading, *lines])) * _CHARACTER_WIDTH / 2 + 4
        height = _LINE_HEIGHT * (len(lines) + bool(heading)) + 8
        x = min(max(x, half), _WIDTH - half)
        self._node(x, self._y + height / 2, css_class, label=label(lines, heading), margin=0.02)
        self._y += height + 2

    def arrow(self, sender: str, receiver: str, style: str) -> None:
        ends = (self._point(self.x[actor]) for actor in (sender, receiver))
        self._graph.add_edge(*ends, style=style)
        self._y += 10

    def finish(self, description: str) -> str:
        for head, x in zip(self._heads, self.x.values(), strict=True):
            self._graph.add_edge(head, self._point(x), dir="none", **{"class": "lifeline"})
        return inline_svg(self._graph, "nop", description)  # this engine keeps our positions

    def _point(self, x: float) -> int:
        return self._node(x, self._y, "", shape="point", style="invis")

    def _node(self, x: float, y: float, css_class: str, **attributes: Any) -> int:
        number = len(self._graph)
        self._graph.add_node(number, pos=f"{x},{-y}", **attributes, **{"class": css_class})
        return number


def _describe(packet: Packet, schema: Schema) -> tuple[str, str]:
    """Its name with the flags that are set, and its other values."""
    flags, details = [], []
    for member in members(schema.message(packet.NAME).struct):
        value = getattr(packet, member.name, None)
        if isinstance(value, bool):
            flags += [member.field.title] * value
        elif isinstance(value, int) and isinstance(member.type, Int) and member.type.codes:
            details.append(f"{member.type.codes.name_of(value)}({value})")
        elif value is not None:
            detail = f"{member.field.title}={_shown(value)}"
            details.append(detail.replace("=", "= ", 1) if len(detail) > _COLUMNS else detail)
    return " ".join([packet.NAME, *flags]), " ".join(details)


def _shown(value: object) -> str:
    if not isinstance(value, bytes):
        return json.dumps(value)
    return f"({len(value):,} bytes)" if len(value) > _LONGEST_PAYLOAD else _shown(value.decode())
