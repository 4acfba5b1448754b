"""Finds the packets that one side of a connection sends, in any of its variants."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

from tbus.codec.runtime import Fault, MalformedPacket

from ..decode.parser import Parser, possible_first_bytes
from ..tcp.connection import Sync
from .variants import Variant

LARGEST_PACKET = 300_000_000  # a longer one would be held in memory while it arrives


class SideParser(Parser):
    reports_doubtful = True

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

    def is_likely(self, packet: Any, data: bytes, is_supported: bool) -> bool:
        """Many schemas take almost any bytes, by a default case or by skipping what is left. Such
        a packet needs support, and zeros are never believed."""
        if not any(data):
            return False
        if is_supported:
            return True
        for variant in self._variants:
            with suppress(MalformedPacket):
                type_ = variant.read_strictly(data, 0, len(data))[0]
                return not type_.removeprefix("-").isdecimal()
        return False

    def sync_after_fault(self, data: bytes, at: int, stop: int, edge: int) -> Sync:
        """A likely packet must follow, or lengths that add up to the end of the segment."""
        with suppress(MalformedPacket):
            packet, end = self.read(data, at, stop)
            if packet is not None and self.is_likely(packet, data[at:end], is_supported=False):
                return Sync.IN_SYNC
        starts: list[int] = []
        if self.walk(data, at, edge, starts) < edge:
            return Sync.LOST
        has_zeros = not all(any(data[start:end]) for start, end in pairwise([*starts, edge]))
        return Sync.LOST if has_zeros else Sync.RESYNCED
