"""Recognises other protocols whose bytes might also be read as TBus."""

import re
from itertools import pairwise

from tbus.spark.decode.other_protocols import (
    HTTP,
    HTTP_METHOD,
    MQTT,
    MQTT_LENGTH,
    OPENINGS,
    TLS,
    protocol_of,
)
from tbus.spark.tcp.pieces import Pieces

from .parser import TBusParser

_MQTT_WITH_TOPIC = rf"([\x30-\x3d]{MQTT_LENGTH}|\x82{MQTT_LENGTH}..\x00?)"
# What a later segment may begin with. None of it is well-formed TBus.
_LATER_SEGMENTS = {
    MQTT: re.compile(
        rf"{OPENINGS[MQTT]}|{_MQTT_WITH_TOPIC}\x00[^\x00][ -~]".encode(),
        re.DOTALL,
    ),
    TLS: re.compile(rb"[\x15-\x17]\x03[\x01-\x03][\x00-\x48]"),
    HTTP: re.compile(rf"{HTTP_METHOD}\S+ HTTP/|HTTP/1\.\d \d".encode()),
}
_SEGMENTS_TRIED = 64


def protocol_in(parser: TBusParser, pieces: Pieces, slot: int) -> str | None:
    """The other protocol that a connection shows, where its bytes might also be read as TBus."""
    connection, data = pieces.connections[slot], pieces.data
    spans = list(pairwise(pieces.stream_edges[2 * slot : 2 * slot + 3].tolist()))
    if connection.client.has_start:
        start, stop = map(pieces.edges.item, spans[connection.client_side])
        return MQTT if protocol_of(data, start, stop) == MQTT else None
    sides = [pieces.edges[first : last + 1].tolist() for first, last in spans]
    found = (
        name
        for edges in sides
        for at in edges[:-1][:_SEGMENTS_TRIED]
        for name, pattern in _LATER_SEGMENTS.items()
        if pattern.match(data, at, edges[-1])
    )
    name = next(found, None)
    # A payload of TBus may hold anything, and may begin a segment.
    if name and any(parser.has_text_packet(data, at, edges[-1]) for edges in sides for at in edges):
        return None
    return name
