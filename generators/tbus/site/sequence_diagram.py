"""A recording as arrows between lifelines. It is HTML, so that its text wraps on a phone."""

import json
from html import escape

from tbus.codec.wire import Packet
from tbus.spec.schema.analysis import members
from tbus.spec.schema.model import Int, Schema

from .exchanges.stage import Note, Pause, Sent, Stage, Step

_LONGEST_PAYLOAD = 60


def sequence_diagram(title: str, stage: Stage) -> str:
    actors = "".join(
        f'<b style="--at:{place}">{escape(name)}</b>' for place, name in enumerate(stage.actors)
    )
    steps = "".join(_step(step, stage) for step in stage.steps)
    return (
        f'<div class="diagram sequence" role="group" aria-label="{escape(title)}"'
        f' style="--gaps:{len(stage.actors) - 1}" data-search-exclude>'
        f"<header>{actors}</header><ol>{steps}</ol></div>"
    )


def _step(step: Step, stage: Stage) -> str:
    match step:
        case Pause(seconds):
            return f'<li class="pause"><p>{seconds:g} s later</p></li>'
        case Note(actor, text):
            place = stage.actors.index(actor)
            words = f"{_for_screen_readers(actor)}{escape(text)}"
            return f'<li class="note" style="--from:{place};--to:{place}"><p>{words}</p></li>'
        case Sent(sender, receiver, packet):
            start, end = stage.actors.index(sender), stage.actors.index(receiver)
            style = f"arrow {'right' if end > start else 'left'}{'' if packet else ' closing'}"
            words = _describe(packet, stage.protocol.schema) if packet else "closes the socket"
            return (
                f'<li class="{style}" style="--from:{min(start, end)};--to:{max(start, end)}">'
                f"<p>{_for_screen_readers(f'{sender} to {receiver}')}{words}</p></li>"
            )


def _for_screen_readers(text: str) -> str:
    return f'<i aria-label="{escape(text)}:" role="img"></i>'


def _describe(packet: Packet, schema: Schema) -> str:
    flags, details = [], []
    for member in members(schema.message(packet.NAME).struct):
        value = getattr(packet, member.name, None)
        if isinstance(value, bool):
            flags += [member.field.title] * value
        elif isinstance(value, int) and isinstance(member.type, Int) and member.type.codes:
            details.append(f"{member.type.codes.name_of(value)}({value})")
        elif value is not None:
            details.append(f"{member.field.title}=<wbr>{escape(_shown(value))}")
    spans = " ".join(f"<span>{each}</span>" for each in details)
    return f"<b>{' '.join([packet.NAME, *flags])}</b><br>{spans}"


def _shown(value: object) -> str:
    if isinstance(value, bytes):
        return (
            f"({len(value):,} bytes)" if len(value) > _LONGEST_PAYLOAD else _shown(value.decode())
        )
    return json.dumps(value)
