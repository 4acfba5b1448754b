"""Packets in one line for people. Every result is safe to print."""

from dataclasses import fields

from tbus.codec.text import printable
from tbus.codec.wire import Packet
from tbus.spec import Dialect, extensions
from tbus.spec.model import CodeTable, Model
from tbus.spec.walker import model_for

_CODES: dict[tuple[str, str], CodeTable] = {
    (packet.name, value.name): value.codes
    for packet in model_for(Dialect(), extensions.names()).packets
    for value in packet.values
    if value.codes
}


def quote(value: str | bytes, limit: int = 56) -> str:
    if isinstance(value, str):
        return f"'{printable(value, limit)}'"
    shown = ascii(value[: limit // 2])[1:]
    return shown if len(value) <= limit // 2 else f"{shown}... ({len(value)} bytes)"


def describe(packet: Packet) -> str:
    words = [packet.NAME]
    for field in fields(packet):
        value = getattr(packet, field.name)
        if value is True:
            words.append(field.name)
        elif isinstance(value, list):
            more = [f"... {len(value)} in all"] if len(value) > 3 else []
            words.append(f"[{'; '.join([*map(describe, value[:3]), *more])}]")
        elif isinstance(value, str | bytes):
            words.append(f"{field.name}={quote(value)}")
        elif value is not None and value is not False:
            table = _CODES.get((packet.NAME, field.name))
            name = table and table.name_of(value)
            words.append(f"{field.name}={value:d}" + (f" ({name})" if name else ""))
    return " ".join(words)


def has_unlisted_code(packet: Packet, model: Model) -> bool:
    return any(
        field.codes and field.codes.name_of(getattr(packet, field.name)) is None
        for field in model.packet(packet.NAME).values
    )
