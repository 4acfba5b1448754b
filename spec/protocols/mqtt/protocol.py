"""MQTT as a `Protocol`, with a variant for each version."""

from dataclasses import replace
from functools import cache
from pathlib import Path

from tbus.spec.protocol import Protocol

from .fields import VarInt
from .packets import INLINE, String, packets
from .urls import PORT


def _version(name: str, level: int) -> Protocol:
    schema = packets(level)
    connect = {"protocol_name": "MQTT", "protocol_level": level, "keep_alive": 60, "client_id": ""}
    absent = ("will_properties", "will_topic", "will_payload", "user_name", "password")
    connect |= dict.fromkeys(absent) | {"properties": [], "flags": _CLEAN}
    return Protocol(
        title="MQTT",
        doc="A publish/subscribe protocol over TCP, standardised by OASIS.",
        port=PORT,
        packets=schema,
        inline=INLINE,
        types={"varint": VarInt, "string": String},
        handshake=(schema[0].build({"header": {}, "body": connect}),),
        variant=name,
        folder=Path(__file__).parent if level == 4 else None,
    )


_CLEAN = dict.fromkeys(("has_user_name", "has_password", "will_retain", "will_qos", "has_will"), 0)
_CLEAN |= {"clean_start": 1, "clean_session": 1}


@cache
def default() -> Protocol:
    """Version 3.1.1, whose `other_variants` has version 5."""
    return replace(_version("v311", 4), other_variants=(_version("v5", 5),))
