"""Decoded packets as plain data, which JSON can hold."""

import math
import sys
from contextlib import redirect_stdout
from dataclasses import fields, is_dataclass
from enum import Enum
from typing import TYPE_CHECKING, Any

from .runtime import MalformedPacket

if TYPE_CHECKING:
    from tbus.spec.protocol import Protocol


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


def printed(
    protocol: "Protocol", packet: Any, data: bytes, start: int = 0, end: int | None = None
) -> Any:
    """What `tbus-decode` prints for the packet that the codec has found in `data[start:end]`.

    Users know a schema of their own by what Construct makes of it, computed values and all.
    """
    if protocol.source is None:
        return to_plain(packet)
    try:
        with redirect_stdout(sys.stderr):  # a Probe or a hook may print
            return _as_json(protocol.packets[0].parse(data[start:end]))
    except Exception as error:  # such as a Computed that divides by zero, or a user's hook
        why = " ".join(f"Construct raises {type(error).__name__}: {error}".split())
        raise MalformedPacket(why, "", start) from None


def _as_json(value: Any) -> Any:
    if isinstance(value, Enum):
        return value.name
    if isinstance(value, bytes):
        return value.hex()
    if isinstance(value, float) and not math.isfinite(value):  # JSON has no such numbers
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):  # a Container's field called "items" hides that method
        return {name: _as_json(each) for name, each in dict.items(value) if name[:1] != "_"}
    if isinstance(value, list | tuple):
        return [_as_json(each) for each in value]
    return value if value is None or isinstance(value, int | float | str) else str(value)
