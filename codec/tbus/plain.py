"""TBus packets as plain data, in the shape of the test vectors."""

from dataclasses import fields
from typing import Any, get_args

from ..plain import to_plain
from ..wire import Packet

__all__ = ["from_plain", "to_plain"]

_CLASSES = {packet_class.NAME: packet_class for packet_class in get_args(Packet)}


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
