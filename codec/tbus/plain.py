"""Packets as plain data, in the shape of the test vectors."""

from dataclasses import fields
from typing import Any, get_args

from ..wire import Packet

_CLASSES = {packet_class.NAME: packet_class for packet_class in get_args(Packet)}


def to_plain(packet: Packet) -> dict[str, Any]:
    """Bytes become hex, and absent values are left out."""
    plain: dict[str, Any] = {"type": packet.NAME}
    for field in fields(packet):
        value = getattr(packet, field.name)
        if isinstance(value, bytes):
            plain[field.name] = value.hex()
        elif isinstance(value, list):
            plain[field.name] = [to_plain(inner) for inner in value]
        elif value is not None:
            plain[field.name] = value
    return plain


def from_plain(plain: dict[str, Any]) -> Packet:
    packet_class = _CLASSES[plain["type"]]
    values = {name: value for name, value in plain.items() if name != "type"}
    for field in fields(packet_class):
        if field.type == "bytes" and field.name in values:
            values[field.name] = bytes.fromhex(values[field.name])
        elif isinstance(values.get(field.name), list):
            values[field.name] = [from_plain(inner) for inner in values[field.name]]
    packet: Packet = packet_class(**values)
    return packet
