"""What vendors' extensions add to the wire: members of PUBLISH, and whole packets."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any, TypeAlias, get_args

from tbus.codec import wire
from tbus.codec.tbus.layered import extended_wire

Properties: TypeAlias = Mapping[str, Any] | None

_PLAIN_MEMBERS = [each.name for each in fields(wire.Publish)]
_PLAIN_TYPES = {each.TYPE for each in get_args(wire.Packet)}


def added_packets(codec: wire.Codec) -> dict[str, Any]:
    """Their classes, by name."""
    classes = get_args(extended_wire(codec).Packet)
    return {each.NAME: each for each in classes if each.TYPE not in _PLAIN_TYPES}


def added_packet(codec: wire.Codec, name: str, values: Mapping[str, Any]) -> Any:
    if name not in (known := added_packets(codec)):
        raise ValueError(_unknown("packet", name, [*known]))
    return known[name](**values)


def with_properties(codec: wire.Codec, packet: wire.Publish, more: Mapping[str, Any]) -> Any:
    extended = extended_wire(codec).Publish
    known = _added_members(extended)
    for name in more:
        if name not in known:
            raise ValueError(_unknown("property", name, known))
    return extended(**{name: getattr(packet, name) for name in _PLAIN_MEMBERS}, **more)


def properties_of(packet: wire.Publish) -> dict[str, Any]:
    values = ((name, getattr(packet, name)) for name in _added_members(type(packet)))
    return {name: value for name, value in values if value is not None and value is not False}


def _added_members(publish: Any) -> list[str]:
    return [each.name for each in fields(publish) if each.name not in _PLAIN_MEMBERS]


def _unknown(what: str, name: str, known: list[str]) -> str:
    return f"the client's extensions add no {what} {name!r}" + f", only {', '.join(known)}" * bool(
        known
    )
