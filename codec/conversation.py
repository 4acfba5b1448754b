"""Reads one connection of a protocol that has variants.

Each side has the variants that it may send. A packet rules out those of them that cannot read it,
for the whole connection, unless none can. The first that is left gives the packet's meaning. So a
CONNECT that only version 5 can read settles the version, and so does any later such packet if a
capture lacks the CONNECT.
"""

from contextlib import suppress
from typing import Any

from tbus.spec.protocol import Protocol, Sender

from .loading import load
from .runtime import MalformedPacket


class Conversation:
    def __init__(self, protocol: Protocol) -> None:
        self.possible = list(protocol.variants)

    def variants_of(self, sender: Sender) -> list[Protocol]:
        """They all cut a stream in the same way."""
        return [each for each in self.possible if each.sender in (None, sender)]

    def decode_at(self, data: bytes, start: int, sender: Sender) -> tuple[Protocol, Any, int]:
        """The variant, the packet and its end. Raises the error of the one that got furthest."""
        read, errors = [], {}
        for variant in self.variants_of(sender):
            try:
                packet, end = _decode_at(variant, data, start)
                read.append((variant, packet, end))
            except MalformedPacket as error:
                errors[variant] = error
        if not read:
            raise max(errors.values(), key=lambda error: error.offset)
        self.possible = [each for each in self.possible if each not in errors]
        return read[0]


def _decode_at(protocol: Protocol, data: bytes, start: int) -> Any:
    """A packet that uses nothing of an extension has only the members that it always had."""
    if protocol.base:
        with suppress(MalformedPacket):
            return load(protocol.base).CODEC.decode_at(data, start)
    return load(protocol).CODEC.decode_at(data, start)
