"""MQTT 3.1.1's packets as objects, as bytes and in words."""

from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from typing import Any, TypeAlias

from tbus.codec.loading import load
from tbus.codec.runtime import MalformedPacket
from tbus.common.text import quote
from tbus.spec.protocols.mqtt.protocol import default

wire = load(default())
Packet: TypeAlias = Any  # of a class in `wire`, which is rendered at import


def encode(*packets: Packet | bytes) -> bytes:
    return b"".join(it if isinstance(it, bytes) else wire.CODEC.encode(it) for it in packets)


def take_frames(buffer: bytearray) -> Iterator[bytes]:
    """Remove each whole packet. After a header that makes no sense, all the rest counts as one."""
    while buffer:
        try:
            end = wire.CODEC.frame_end(buffer)
        except MalformedPacket:
            end = len(buffer)
        if not 0 < end <= len(buffer):
            return
        frame = bytes(buffer[:end])
        del buffer[:end]
        yield frame


def describe(packet: Packet | bytes) -> str:
    """One line that is safe to print."""
    if isinstance(packet, bytes):
        try:
            packet = wire.CODEC.decode(packet)
        except MalformedPacket as error:
            return f"malformed: {error}"
    return f"{packet.NAME} {_members(packet)}".rstrip()


def _members(record: Any) -> str:
    values = {it.name: getattr(record, it.name) for it in fields(record)}
    return " ".join(
        name if value is True else f"{name}={_shown(value)}"
        for name, value in values.items()
        if value is not None and value is not False and not name.startswith("has_")
    )


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_shown, value[:8]))}{', ...' * (len(value) > 8)}]"
    if is_dataclass(value):
        return _members(value)
    return quote(value) if isinstance(value, str | bytes) else str(int(value))


def matches(topic_filter: str, topic: str) -> bool:
    wanted, levels = topic_filter.split("/"), topic.split("/")
    if wanted[-1] == "#":
        wanted = wanted[:-1]
        levels = levels[: len(wanted)]
    return len(wanted) == len(levels) and all(
        it in ("+", level) for it, level in zip(wanted, levels, strict=True)
    )
