"""The broker's end of the client's connection: bytes out, packets in, and a bound on both."""

import asyncio
import time
from collections.abc import Callable
from typing import cast

from tbus.codec import wire
from tbus.common.address import Address
from tbus.conformance.transport.trace import Endpoints, EventKind, Trace
from tbus.spec.protocols.tbus.protocol import tbus

from ..harness.describe import coded_fields, describe, has_unlisted_code
from ..harness.link import Arrival

_MOST_BYTES = 16 << 20
_MOST_PACKETS = 5000
_FROM_CLIENTS = (
    wire.Connect,
    wire.Publish,
    wire.Reqack,
    wire.Subscribe,
    wire.Unsubscribe,
    wire.Pingreq,
    wire.Disconnect,
)


def _is_optional(packet: wire.Subscribe | wire.Unsubscribe) -> bool:
    """What a client may send of its own accord (SUB-11, SUB-12, CLI-7)."""
    name = packet.topic_filter
    return name.startswith(wire.LISTEN_PREFIX) or name in (wire.LABELS_FILTER, wire.FLUSH_FILTER)


class Connection(asyncio.Protocol):
    def __init__(self, codec: wire.Codec, trace: Trace, wake: Callable[[], None]) -> None:
        self.inbox: list[Arrival] = []  # arrived, and not yet taken by an expectation
        self.frames: list[wire.Packet] = []  # as they came, so a BULK is whole
        self.pings: list[float] = []
        self.answers_pings = True
        self.flushes: list[wire.Unsubscribe] = []
        self.answers_flushes = True
        self.is_taken = False
        self.closed_at: float | None = None
        self.fault = ""  # the first thing that it sent against CLI-1
        self.malformed: wire.MalformedPacket | None = None
        self.bytes_sent = 0
        self._codec, self._trace, self._wake = codec, trace, wake
        self._framer = wire.Framer(codec, max_packet=_MOST_BYTES)
        self._transport: asyncio.Transport | None = None
        self._bytes = self._packets = 0
        self._unframed = b""  # the start of the packet that is still arriving

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        suite, client = (
            Address(*(transport.get_extra_info(end) or ("0.0.0.0", 0))[:2])
            for end in ("sockname", "peername")
        )
        self._ends = Endpoints("broker", suite, client, is_incoming=True)
        self._trace.add(self._ends, EventKind.OPENED)

    def connection_lost(self, exc: Exception | None) -> None:
        if self.closed_at is None:
            self.check_unfinished_packet()
            self._close(EventKind.CLIENT_CLOSED)

    def eof_received(self) -> None:
        self.connection_lost(None)

    def close(self) -> None:
        if self._transport and self.closed_at is None:
            self._close(EventKind.CLOSED)

    def _close(self, how: EventKind) -> None:
        assert self._transport
        self.closed_at = time.monotonic()
        self._trace.add(self._ends, how)
        self._transport.abort()
        self._wake()

    def write(self, data: bytes) -> None:
        if self._transport and not self._transport.is_closing():
            self._trace.add(self._ends, EventKind.SENT, data)
            self.bytes_sent += len(data)
            self._transport.write(data)

    def data_received(self, data: bytes) -> None:
        self._bytes += len(data)
        self._framer.feed(data)
        try:
            while not self.fault and (frame := self._framer.next_frame()) is not None:
                self._trace.add(self._ends, EventKind.RECEIVED, frame)
                self._receive(frame)
        except wire.MalformedPacket as error:
            self._trace.add(self._ends, EventKind.RECEIVED, data[-self._framer.pending :][:256])
            self.fault = f"a malformed packet: {error}"
        pending = self._framer.pending
        is_continued = pending > len(data)
        self._unframed = (self._unframed + data if is_continued else data[-pending:])[:256]
        if self.fault or self._bytes > _MOST_BYTES or self._packets > _MOST_PACKETS:
            self.fault = self.fault or "far more packets than the case gave any cause for"
            self.close()
        self._wake()

    def _receive(self, frame: bytes) -> None:
        try:
            outer = self._codec.decode(frame)
        except wire.MalformedPacket as error:
            self.fault, self.malformed = f"a malformed packet: {error}", error
            return
        packets = outer.packets if isinstance(outer, wire.Bulk) else [outer]
        if isinstance(outer, wire.Connect) == bool(self.frames):
            self.fault = "a second CONNECT" if self.frames else f"{describe(outer)} before CONNECT"
        self.frames.append(outer)
        self._packets += len(packets) or 1
        for packet in packets:
            if not isinstance(packet, _FROM_CLIENTS):
                self.fault = self.fault or f"{describe(packet)}, which only a broker may send"
            elif has_unlisted_code(packet, coded_fields(tbus())):
                self.fault = self.fault or f"a code outside its table: {describe(packet)}"
            elif isinstance(packet, wire.Pingreq):
                self.pings.append(time.monotonic())
                if self.answers_pings:
                    self.write(self._codec.encode(wire.Pingresp()))
            elif isinstance(packet, wire.Subscribe | wire.Unsubscribe) and _is_optional(packet):
                self._serve_optional(packet)
            else:
                self.inbox.append(Arrival(packet, time.monotonic(), frame))

    def _serve_optional(self, packet: wire.Subscribe | wire.Unsubscribe) -> None:
        if isinstance(packet, wire.Subscribe):
            self.write(self._codec.encode(wire.Suback(packet_id=packet.packet_id, reason=0)))
        elif packet.topic_filter != wire.FLUSH_FILTER:
            self.write(self._codec.encode(wire.Unsuback(packet_id=packet.packet_id, reason=0)))
        else:
            self.flushes.append(packet)
            if self.answers_flushes:
                self.answer_flush(packet)

    def answer_flush(self, flush: wire.Unsubscribe) -> None:
        reason = wire.UnsubackReason.NO_SUBSCRIPTION_EXISTED
        self.write(self._codec.encode(wire.Unsuback(packet_id=flush.packet_id, reason=reason)))

    @property
    def is_inside_a_packet(self) -> bool:
        return self._framer.pending > 0

    def check_unfinished_packet(self) -> None:
        """A packet that stops short for good has a length that was too great."""
        if self.is_inside_a_packet and not self.fault:
            self._trace.add(self._ends, EventKind.RECEIVED, self._unframed)
            self.fault = f"a packet that stopped after {self._framer.pending} bytes"

    def take(self, matches: Callable[[wire.Packet], bool]) -> Arrival | None:
        for index, arrival in enumerate(self.inbox):
            if matches(arrival.packet):
                return self.inbox.pop(index)
        return None
