"""The bytes of a trace as TBus packets, for the exchange that a failure shows."""

from collections.abc import Callable, Iterator

from tbus.codec.wire import Bulk, Codec, Framer, MalformedPacket, Packet, Publish
from tbus.conformance.transport.decoder import Decoder, Step
from tbus.conformance.transport.trace import Endpoints, Event, EventKind

from .describe import describe

_BULK_ON_ONE_LINE = 3
_Framers = dict[Endpoints, Framer[Packet]]


class TBusDecoder(Decoder):
    def __init__(self, codec: Codec, sent_with: Codec | None = None) -> None:
        """`sent_with` is needed if the suite sends more than `codec` can read."""
        self._codec = codec
        self._sent_with = sent_with or codec
        self._framers: _Framers = {}
        # For connections that do not carry plain packets: their bytes, in words.
        self.readers: dict[Endpoints, Callable[[bytes, Codec], str]] = {}

    def steps(self, event: Event) -> Iterator[Step]:
        if reader := self.readers.get(event.connection):
            yield Step(event, event.data, words=reader(event.data, self._sent_with))
        elif event.what is EventKind.SENT:
            yield from _packets(event, self._framers, self._sent_with)
        else:
            yield from _packets(event, {}, self._codec)

    def describe(self, packet: Packet) -> str:
        return describe(packet)

    def holds(self, outer: Packet | None, packet: Packet) -> bool:
        return outer == packet or (isinstance(outer, Bulk) and packet in outer.packets)

    def reply_key(self, packet: Packet | None) -> object:
        if isinstance(packet, Publish):
            return packet.topic, packet.payload
        return getattr(packet, "packet_id", None)


def _packets(event: Event, framers: _Framers, codec: Codec) -> Iterator[Step]:
    framer = framers.setdefault(event.connection, Framer(codec, max_packet=1 << 29))
    start = -framer.pending  # of the next packet, in this event's bytes
    framer.feed(event.data)
    try:
        while (frame := framer.next_frame()) is not None:
            packet = codec.decode(frame)
            data = event.data[max(0, start) : (start := start + len(frame))]
            if isinstance(packet, Bulk) and len(packet.packets) > _BULK_ON_ONE_LINE:
                yield from _unpacked(event, data, packet, codec)
            else:
                yield Step(event, data, packet)
    except MalformedPacket as error:
        del framers[event.connection]
        yield Step(event, event.data[max(0, start) :], words=f"malformed: {error}")
    else:
        if framer.pending:
            words = f"(a packet, unfinished after {framer.pending} bytes)"
            yield Step(event, event.data[max(0, start) :], words=words)


def _unpacked(event: Event, data: bytes, bulk: Bulk, codec: Codec) -> Iterator[Step]:
    yield Step(event, data, words=f"BULK of {len(bulk.packets):,} packets:")
    for packet in bulk.packets:
        yield Step(event, codec.encode(packet), packet, "in the BULK: ")
