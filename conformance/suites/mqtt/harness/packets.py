"""MQTT 3.1.1's packets as objects, as bytes and in words."""

from typing import Any, TypeAlias

from tbus.codec.loading import load
from tbus.conformance.transport.frames import Frames
from tbus.spec.protocols.mqtt.protocol import default

wire = load(default())
Packet: TypeAlias = Any  # of a class in `wire`, which is rendered at import
FRAMES = Frames(wire.CODEC)
encode, take_frames, describe = FRAMES.encode, FRAMES.take, FRAMES.describe


def matches(topic_filter: str, topic: str) -> bool:
    wanted, levels = topic_filter.split("/"), topic.split("/")
    if wanted[-1] == "#":
        wanted = wanted[:-1]
        levels = levels[: len(wanted)]
    return len(wanted) == len(levels) and all(
        it in ("+", level) for it, level in zip(wanted, levels, strict=True)
    )
