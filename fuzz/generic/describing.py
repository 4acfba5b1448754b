"""Scripts in the schema's own names."""

import json
from typing import Any

from tbus.codec.decode.records import Malformed, Reader
from tbus.spec.protocol import Protocol

from .script import Ending, Script, Step

_CHARACTERS = 24  # that are shown of a string
_ITEMS = 6
_BYTES = 32
_CONNECTIONS = 4
_ENDINGS = {
    Ending.CLOSE: "the client closes the connection without reading",
    Ending.RESET: "the client resets the connection",
}


def describe(step: Step) -> str:
    if step.variant is None:
        return step.text
    if step.ending:
        return f"ends with a {step.ending}"
    if step.damage:
        return f"{_packet(step.variant, step.original)} with {step.damage}: {_hex(step.data)}"
    return _packet(step.variant, step.data)


def story(script: Script) -> list[str]:
    lines = []
    if left_out := len(script.connections[:-_CONNECTIONS]):
        lines.append(f"({left_out:,} earlier connections, which are in the file)")
    for number, connection in enumerate(script.connections[-_CONNECTIONS:]):
        lines += ["a new connection opens"] * bool(number or not connection.steps)
        for at, step in enumerate(connection.steps):
            is_next = at > 0 and connection.steps[at - 1].connection == step.connection
            how = ", in the same write" * (step.is_pipelined and is_next)
            how += f", in pieces of size {step.piece_size}" * bool(step.piece_size)
            lines.append(f"{step.connection}: " * bool(step.connection) + describe(step) + how)
        if connection.ending in _ENDINGS:
            lines.append(_ENDINGS[connection.ending])
    return lines


def _packet(variant: Protocol, data: bytes) -> str:
    """As the decoding command prints it. A handshake need not be a packet at all."""
    records = Reader(variant, "client").read(data)
    if any(isinstance(each, Malformed) for each in records):
        return _hex(data)
    return " ".join(map(_shortened, records))


def _hex(data: bytes) -> str:
    return f"bytes {data[:_BYTES].hex()}" + f"... ({len(data)} in all)" * (len(data) > _BYTES)


def _shortened(value: Any) -> str:
    if isinstance(value, dict):
        members = (f"{json.dumps(name)}: {_shortened(each)}" for name, each in value.items())
        return f"{{{', '.join(members)}}}"
    if isinstance(value, list):
        rest = [f"... ({len(value)} items)"] * (len(value) > _ITEMS)
        return f"[{', '.join([*map(_shortened, value[:_ITEMS]), *rest])}]"
    if isinstance(value, str) and len(value) > _CHARACTERS:
        return f"{json.dumps(value[:_CHARACTERS])}... ({len(value)} characters)"
    return json.dumps(value)
