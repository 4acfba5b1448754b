"""Tells other protocols from TBus."""

import re
from itertools import pairwise

from ..tcp.pieces import Pieces
from .parser import Grammar

MQTT, TLS, HTTP, OTHER, EMPTY = "MQTT", "TLS", "HTTP", "other", "empty"
_METHOD = "(GET|HEAD|POST|PUT|DELETE|OPTIONS|PATCH|CONNECT|PRI) "
_LENGTH = r"[\x80-\xff]{0,3}[\x00-\x7f]"
OPENINGS = {
    MQTT: rf"\x10{_LENGTH}\x00(\x04MQTT|\x06MQIsdp)",
    TLS: r"[\x16\x17]\x03[\x00-\x04]",
    HTTP: _METHOD,
}
FIRST_BYTES, HEAD_BYTES = b"\x10\x16\x17GHPDOC", 16  # of those openings
_OPENINGS = {name: re.compile(opening.encode()) for name, opening in OPENINGS.items()}
# What a later segment may begin with. None of it is well-formed TBus.
_SEQUELS = {
    MQTT: re.compile(
        rf"{OPENINGS[MQTT]}|([\x30-\x3d]{_LENGTH}|\x82{_LENGTH}..\x00?)\x00[^\x00][ -~]".encode(),
        re.DOTALL,
    ),
    TLS: re.compile(rb"[\x15-\x17]\x03[\x01-\x03][\x00-\x48]"),
    HTTP: re.compile(rf"{_METHOD}\S+ HTTP/|HTTP/1\.\d \d".encode()),
}
_SEGMENTS_TRIED = 64


def protocol_of(data: bytes, at: int, stop: int) -> str:
    """What a client's first bytes look like."""
    known = (name for name, opening in _OPENINGS.items() if opening.match(data, at, stop))
    return next(known, OTHER)


def protocol_in(grammar: Grammar, pieces: Pieces, slot: int) -> str | None:
    """The other protocol that a connection shows, where its bytes might also be read as TBus."""
    connection, data = pieces.connections[slot], pieces.data
    spans = list(pairwise(pieces.lane_edges[2 * slot : 2 * slot + 3].tolist()))
    if connection.client.has_start:
        start, stop = map(pieces.edges.item, spans[connection.client_side])
        return MQTT if _OPENINGS[MQTT].match(data, start, stop) else None
    lanes = [pieces.edges[first : last + 1].tolist() for first, last in spans]
    found = (
        name
        for edges in lanes
        for at in edges[:-1][:_SEGMENTS_TRIED]
        for name, sequel in _SEQUELS.items()
        if sequel.match(data, at, edges[-1])
    )
    name = next(found, None)
    # A payload of TBus may hold anything, and may begin a segment.
    if name and any(grammar.is_telling(data, at, edges[-1]) for edges in lanes for at in edges):
        return None
    return name
