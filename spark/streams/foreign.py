"""Names other protocols that turn up on the port."""

import re

MQTT, OTHER, EMPTY = "MQTT", "other", "empty"
_OPENINGS = {
    MQTT: re.compile(rb"\x10[\x80-\xff]{0,3}[\x00-\x7f]\x00(\x04MQTT|\x06MQIsdp)"),
    "TLS": re.compile(rb"[\x16\x17]\x03[\x00-\x04]"),
    "HTTP": re.compile(rb"(GET|HEAD|POST|PUT|DELETE|OPTIONS|PATCH|CONNECT|PRI) "),
}


def protocol_of(data: bytes, at: int, stop: int) -> str:
    """What a client's first bytes look like."""
    known = (name for name, opening in _OPENINGS.items() if opening.match(data, at, stop))
    return next(known, OTHER)
