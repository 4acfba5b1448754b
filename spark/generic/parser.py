"""Finds the packets that one side of a connection sends, in any of its variants."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from tbus.codec.runtime import Fault, MalformedPacket

from ..decode.parser import Parser, possible_first_bytes
from .variants import Variant

LARGEST_PACKET = 300_000_000  # a longer one would be held in memory while it arrives


class SideParser(Parser):
    def __init__(self, variants: Sequence[Variant]) -> None:
        super().__init__(variants[0].wire)  # they all cut a stream in the same way
        self._variants = variants
        own = (possible_first_bytes(each.wire) for each in variants)
        self.may_begin = list(map(any, zip(*own, strict=True)))

    def decode(self, data: bytes) -> Any:
        """Raises the error of the variant that got furthest."""
        errors = []
        for variant in self._variants:
            try:
                return variant.wire.codec.decode(data)
            except MalformedPacket as error:
                errors.append(error)
        raise max(errors, key=lambda error: error.offset)

    def read(self, data: bytes, at: int, stop: int) -> tuple[Any, int]:
        packet, end = super().read(data, at, stop)
        if packet is None and (end if end > at else stop) - at > LARGEST_PACKET:
            why = f"a packet of over {LARGEST_PACKET:,} bytes"
            field, offset = self.codec.length_field
            raise MalformedPacket(why, field, offset, Fault.TOO_LARGE)
        return packet, end

    def is_likely(self, packet: Any, data: bytes, is_segment: bool) -> bool:
        """Many schemas take almost any bytes, by a default case or by skipping what is left. Such
        a packet is believed only if it begins and ends with a segment, and zeros never are."""
        if not any(data):
            return False
        if is_segment:
            return True
        for variant in self._variants:
            with suppress(MalformedPacket):
                type_ = variant.read_strictly(data, 0, len(data))[0]
                return not type_.removeprefix("-").isdecimal()
        return False
