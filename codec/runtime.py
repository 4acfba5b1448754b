"""The part of a codec that no schema changes. It needs only the standard library."""

from collections.abc import Iterator
from typing import Generic, Protocol, TypeVar

PacketT = TypeVar("PacketT", covariant=True)


class MalformedPacket(ValueError):
    """The peer's bytes are no packet: `why`, in which `field`, at which byte `offset`."""

    def __init__(self, why: str, field: str, offset: int) -> None:
        super().__init__(why, field, offset)
        self.why = why
        self.field = field
        self.offset = offset
        # The name of the outermost packet, if its type is known.
        self.packet: str | None = None

    def __str__(self) -> str:
        where = f"{self.packet}.{self.field}" if self.packet else self.field
        return f"{self.why} in {where} at byte {self.offset}"


class PacketTooLarge(MalformedPacket):
    """A header announces more bytes than the reader will take."""


class InvalidPacket(ValueError):
    """Our own packet has no encoding: `why`, and in which `field`."""

    def __init__(self, why: str, field: str) -> None:
        super().__init__(why, field)
        self.why = why
        self.field = field

    def __str__(self) -> str:
        return f"{self.field} {self.why}"


class Decoder(Protocol[PacketT]):
    def frame_end(self, data: bytes | bytearray, start: int = 0) -> int: ...

    def decode(self, data: bytes) -> PacketT: ...


class Framer(Generic[PacketT]):
    """Cuts a byte stream into packets, in time linear in its length however it arrives.

    `feed` it, then iterate for decoded packets or call `next_frame` for their bytes. Offsets in
    errors count from the start of the packet. After an error in a header the stream is lost.
    """

    def __init__(self, codec: Decoder[PacketT], max_packet: int = 16 << 20) -> None:
        self._codec = codec
        self.max_packet = max_packet
        self._buffer = bytearray()

    @property
    def pending(self) -> int:
        """How many bytes have been fed and not yet taken."""
        return len(self._buffer)

    def feed(self, data: bytes) -> None:
        self._buffer += data

    def next_frame(self) -> bytes | None:
        """The bytes of the next packet, or None until they have all arrived."""
        buffer = self._buffer
        end = self._codec.frame_end(buffer)
        if end > self.max_packet:
            raise PacketTooLarge(f"{end} bytes, over the limit of {self.max_packet}", "length", 1)
        if not 0 < end <= len(buffer):
            return None
        frame = bytes(buffer[:end])
        del buffer[:end]  # a bytearray drops its head without moving its tail
        return frame

    def __iter__(self) -> Iterator[PacketT]:
        while (frame := self.next_frame()) is not None:
            yield self._codec.decode(frame)
