"""The packets of any generated codec as objects, as bytes and in words."""

from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from typing import Any

from tbus.codec.runtime import MalformedPacket
from tbus.common.text import quote

from .decoder import Decoder, Step
from .trace import Endpoints, Event, EventKind

_SHOWN_ITEMS = 8


class Frames:
    def __init__(self, codec: Any) -> None:
        self._codec = codec

    def encode(self, *packets: Any) -> bytes:
        """Bytes stand for themselves."""
        return b"".join(it if isinstance(it, bytes) else self._codec.encode(it) for it in packets)

    def take(self, buffer: bytearray) -> Iterator[bytes]:
        """Remove each whole packet. After a senseless header, all the rest counts as one."""
        while buffer:
            try:
                end = self._codec.frame_end(buffer)
            except MalformedPacket:
                end = len(buffer)
            if not 0 < end <= len(buffer):
                return
            frame = bytes(buffer[:end])
            del buffer[:end]
            yield frame

    def describe(self, packet: Any) -> str:
        """One line that is safe to print, for a packet or its bytes."""
        if isinstance(packet, bytes):
            try:
                packet = self._codec.decode(packet)
            except MalformedPacket as error:
                return f"malformed: {error}"
        return f"{packet.NAME} {self.shown(packet)}".rstrip()

    def shown(self, value: Any) -> str:
        if isinstance(value, list):
            items = [*map(self.shown, value[:_SHOWN_ITEMS]), *["..."] * (len(value) > _SHOWN_ITEMS)]
            return f"[{', '.join(items)}]"
        if is_dataclass(value):
            members = {it.name: getattr(value, it.name) for it in fields(value)}
            return " ".join(
                name if it is True else f"{name}={self.shown(it)}"
                for name, it in members.items()
                if it is not None and it is not False and not name.startswith("has_")
            )
        return quote(value) if isinstance(value, str | bytes) else str(int(value))


class FrameDecoder(Decoder):
    """A step's packet is its bytes, so that a malformed one can be marked too."""

    def __init__(self, frames: Frames) -> None:
        self._frames = frames
        self._unfinished: dict[tuple[Endpoints, EventKind], bytearray] = {}

    def steps(self, event: Event) -> Iterator[Step]:
        buffer = self._unfinished.setdefault((event.connection, event.what), bytearray())
        start = -len(buffer)  # of the next packet, in this event's bytes
        buffer += event.data
        for frame in self._frames.take(buffer):
            yield Step(event, event.data[max(0, start) : (start := start + len(frame))], frame)
        if buffer:
            words = f"(a packet, unfinished after {len(buffer)} bytes)"
            yield Step(event, event.data[max(0, start) :], words=words)

    def describe(self, packet: bytes) -> str:
        return self._frames.describe(packet)
