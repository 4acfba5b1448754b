"""Decoded packets as plain data, which JSON can hold."""

from dataclasses import fields, is_dataclass
from typing import Any


def members_as_plain(value: Any) -> Any:
    """A record becomes a dict without its absent members, and bytes become hex."""
    if isinstance(value, bytes):
        return value.hex()
    if isinstance(value, list):
        return [_inner(item) for item in value]
    if not is_dataclass(value):
        return value
    members = (
        (field.name.removesuffix("_"), getattr(value, field.name)) for field in fields(value)
    )
    return {name: _inner(member) for name, member in members if member is not None}


def _inner(value: Any) -> Any:
    return to_plain(value) if hasattr(value, "NAME") else members_as_plain(value)


def to_plain(packet: Any) -> dict[str, Any]:
    """In the shape of the test vectors: a packet that has a TYPE begins with its name."""
    name = {"type": packet.NAME} if hasattr(packet, "TYPE") else {}
    return {**name, **members_as_plain(packet)}
