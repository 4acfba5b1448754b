"""Questions about the bytes at one place in a stream, answered by the codec."""

from contextlib import suppress
from functools import cache
from typing import Any

from tbus.codec.runtime import MalformedPacket
from tbus.spec.schema.analysis import fixed_size

from ..tcp.connection import Sync
from .layout import first_bytes
from .wire import WireFormat

INCOMPLETE = -1
_LONGEST_LIKELY_PACKET = 32 << 20
_FIRST_WINDOW = 256  # bytes in which the end of a packet is looked for at first


class Parser:
    """It knows only the schema. A subclass can add what is likely in its protocol's traffic."""

    # Whether to report a malformed packet even if a search may have found the wrong start.
    reports_doubtful = False

    def __init__(self, wire: WireFormat) -> None:
        self.wire = wire
        self.codec = wire.codec
        self.may_begin = possible_first_bytes(wire)

    def decode(self, data: bytes) -> Any:
        return self.codec.decode(data)

    def end_of(self, data: bytes, at: int, stop: int) -> int:
        """Where the packet at `at` will end, or INCOMPLETE. It reads nothing from `stop` on."""
        if self.wire.has_short_frame and at + 1 < stop and data[at + 1] < 0x80:
            return at + 2 + data[at + 1]
        window = _FIRST_WINDOW
        while (size := self.codec.frame_end(data[at : min(at + window, stop)])) < 0:
            if at + window >= stop:
                return INCOMPLETE
            window *= 4
        end: int = at + size
        return end

    def read(self, data: bytes, at: int, stop: int) -> tuple[Any, int]:
        """The packet at `at` and its end; None if it is not whole. Raises MalformedPacket."""
        end = self.end_of(data, at, stop)
        if at < end <= stop:
            return self.decode(data[at:end]), end
        if not self.may_begin[data[at]]:
            header = self.wire.schema.frame.header.fields
            size = sum(fixed_size(each.type) or 1 for each in header)
            self.codec.decode(data[at : at + 1].ljust(size, b"\0"))  # raises, and says why
        return None, end

    def walk(self, data: bytes, at: int, stop: int, starts: list[int]) -> int:
        """Adds the starts of the whole packets from `at` on, unchecked. Gives where they stop."""
        add, is_short = starts.append, self.wire.has_short_frame
        last = stop - 1 if is_short else stop
        try:
            while at < last:
                size = data[at + 1] if is_short else 0x80
                end = at + 2 + size if size < 0x80 else self.end_of(data, at, stop)
                if not at < end <= stop:
                    break
                add(at)
                at = end
        except MalformedPacket:
            pass
        return at

    def could_begin(self, data: bytes, at: int, stop: int) -> bool:
        """Whether the unfinished packet at `at` is worth waiting for, going by its first bytes."""
        return max(self.end_of(data, at, stop), stop) - at <= _LONGEST_LIKELY_PACKET

    def is_likely(self, packet: Any, data: bytes, is_supported: bool) -> bool:
        """Whether a search should believe this well-formed packet, which was read from `data`.
        It `is_supported` if the packets before it or the edges of segments speak for it."""
        return True

    def sync_after_fault(self, data: bytes, at: int, stop: int, edge: int) -> Sync:
        """Whether reading can go on `at` the end of a malformed packet, whose length may itself
        be wrong. Its segment goes on to `edge`."""
        with suppress(MalformedPacket):
            if self.read(data, at, stop)[0] is not None:
                return Sync.IN_SYNC
        return Sync.LOST

    def is_opening(self, packet: Any, from_client: bool) -> bool:
        """Whether this packet comes only at the start of a stream."""
        return False

    def is_malformed_opening(self, error: MalformedPacket) -> bool:
        """Whether a client's first packet, though malformed, is still one of this protocol."""
        return error.packet is not None


@cache
def possible_first_bytes(wire: WireFormat, *names: str) -> list[bool]:
    """For each byte, whether one of these messages may begin with it. Without names, any."""
    own = (first_bytes(each) for each in wire.schema.messages if each.name in names or not names)
    return list(map(any, zip(*own, strict=True)))
