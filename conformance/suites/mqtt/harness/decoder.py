"""The bytes of a trace as MQTT packets, for the exchange that a failure shows."""

from collections.abc import Iterator

from tbus.conformance.transport.decoder import Decoder, Step
from tbus.conformance.transport.trace import Endpoints, Event, EventKind

from .packets import describe, take_frames


class MqttDecoder(Decoder):
    """A step's packet is its bytes, so that a malformed one can be marked too."""

    def __init__(self) -> None:
        self._unfinished: dict[tuple[Endpoints, EventKind], bytearray] = {}

    def steps(self, event: Event) -> Iterator[Step]:
        buffer = self._unfinished.setdefault((event.connection, event.what), bytearray())
        start = -len(buffer)  # of the next packet, in this event's bytes
        buffer += event.data
        for frame in take_frames(buffer):
            yield Step(event, event.data[max(0, start) : (start := start + len(frame))], frame)
        if buffer:
            words = f"(a packet, unfinished after {len(buffer)} bytes)"
            yield Step(event, event.data[max(0, start) :], words=words)

    def describe(self, packet: bytes) -> str:
        return describe(packet)
