"""A recording as arrows between lifelines."""

import json
import textwrap

from tbus.codec.wire import Packet
from tbus.spec.model import Model

from . import svg
from .recordings import Recording

_MARGIN, _HEAD = 44, 28
_WIDTHS = {3: 640, 4: 780}


def sequence_diagram(title: str, recording: Recording, model: Model) -> str:
    width = _WIDTHS[len(recording.actors)]
    apart = (width - 2 * _MARGIN) / (len(recording.actors) - 1)
    places = {name: _MARGIN + index * apart for index, name in enumerate(recording.actors)}
    parts, y = [], _HEAD + 8.0
    for sender, receiver, packet in recording.steps:
        start, end = places[sender], places[receiver]
        room = int((abs(end - start) - 12) / svg.CHARACTER_WIDTH)
        heading, details = _describe(packet, model) if packet else ("closes its socket", [])
        for index, line in enumerate([heading, *_wrapped(details, room)]):
            y += svg.LINE_HEIGHT
            parts.append(svg.text((start + end) / 2, y, line, "faint" if index else "strong"))
        y += 8
        parts.append(
            svg.path(f"M{start:.0f} {y:.0f}H{end:.0f}", "line" if packet else "line optional")
        )
        parts.append(svg.arrowhead(end, y, 1 if end > start else -1, 0))
        y += 6
    lifelines = []
    for name, x in places.items():
        lifelines += [
            svg.path(f"M{x:.0f} {_HEAD}V{y + 8:.0f}", "lifeline"),
            svg.box(x - _MARGIN + 2, 1, 2 * _MARGIN - 4, _HEAD - 1, "state", 6),
            svg.text(x, 19, name, "strong"),
        ]
    return svg.figure(title, width, y + 10, lifelines + parts)


def _describe(packet: Packet, model: Model) -> tuple[str, list[str]]:
    layout = model.packet(packet.NAME)
    flags = [flag.title for flag in layout.flags if getattr(packet, flag.name)]
    details = []
    for field in layout.values:
        value = getattr(packet, field.name)
        if isinstance(value, bytes):
            value = value.decode()
        if field.codes and value is not None:
            details.append(f"{field.codes.name_of(value)}({value})")
        elif value is not None:
            details.append(f"{field.title}={json.dumps(value)}")
    return " ".join([layout.name, *flags]), details


def _wrapped(details: list[str], room: int) -> list[str]:
    """A detail that is too long for a line is cut after its name."""
    words = (each.replace("=", "= ", 1) if len(each) > room else each for each in details)
    return textwrap.wrap(" ".join(words), room)
