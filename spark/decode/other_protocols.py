"""Recognises some common protocols by the first bytes that a client sends."""

import re

from ..tcp.connection import Connection

MQTT, TLS, HTTP, OTHER, EMPTY = "MQTT", "TLS", "HTTP", "other", "empty"
HTTP_METHOD = "(GET|HEAD|POST|PUT|DELETE|OPTIONS|PATCH|CONNECT|PRI) "
MQTT_LENGTH = r"[\x80-\xff]{0,3}[\x00-\x7f]"
OPENINGS = {
    MQTT: rf"\x10{MQTT_LENGTH}\x00(\x04MQTT|\x06MQIsdp)",
    TLS: r"[\x16\x17]\x03[\x00-\x04]",
    HTTP: HTTP_METHOD,
}
FIRST_BYTES, HEAD_BYTES = b"\x10\x16\x17GHPDOC", 16  # of those openings
_OPENINGS = {name: re.compile(opening.encode()) for name, opening in OPENINGS.items()}


def protocol_of(data: bytes, at: int, stop: int) -> str:
    """What a client's first bytes look like."""
    known = (name for name, opening in _OPENINGS.items() if opening.match(data, at, stop))
    return next(known, OTHER)


def counted_as(connection: Connection) -> tuple[str, int] | None:
    """The protocol and the size of a connection that is not ours. None for a few stray ACKs."""
    size = connection.client.position + connection.server.position
    if not size and not connection.client.has_start:
        return None
    return connection.other_protocol or (OTHER if size else EMPTY), size
