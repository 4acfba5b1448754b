"""One TCP connection to the broker: bytes out, packets in, and a bound on what is kept."""

import asyncio
import contextlib
import socket
import struct
import time
from collections.abc import Callable
from typing import NamedTuple, cast

from tbus.codec import wire
from tbus.conformance.transport.credentials import conceal
from tbus.conformance.transport.dialing import ends_of
from tbus.conformance.transport.trace import Endpoints, EventKind

from .base import TBusHarness
from .describe import describe, has_unlisted_code
from .login import Login, without_token

_QUICK_ACK: int | None = getattr(socket, "TCP_QUICKACK", None)
_PINGS = wire.Pingreq, wire.Pingresp
_READ_SOME_SECONDS = 0.05
_NOTICEABLE_BYTES = 1 << 10
_SPARE_BYTES = 1 << 20
_SPARE_PACKETS = 500
_MOST_PACKETS = 20_000
_KEPT_FOREIGN = 20
_MOST_FOREIGN = 500
_LARGEST_FOREIGN_PACKET = 32 << 20


class Arrival(NamedTuple):
    packet: wire.Packet
    time: float
    frame: bytes  # as it came: the whole BULK, if it came in one


class Link(asyncio.Protocol):
    ends: Endpoints

    def __init__(
        self, harness: "TBusHarness[Link]", name: str, *, is_incoming: bool = False
    ) -> None:
        self.harness = harness
        self.name = name
        self.codec = harness.codec
        self.login = Login(harness.target.secret, harness.target.dialect)
        self.received_a_token = False
        self.arrivals: list[Arrival] = []
        self.inbox: list[wire.Packet] = []  # arrived, and not yet taken by an expectation
        self.is_neighbour = is_incoming
        self.gets_all_traffic = is_incoming  # so other people's traffic is no surprise
        self.may_be_closed = False  # the broker has a reason to close it
        self.stays_open = False  # until `close`, even if the broker has closed its side
        self.closed = False
        self.closed_by_server = False
        self.malformed = ""
        self.bytes_ahead = 0  # sent, and perhaps not yet dealt with
        self.opened_at = self.wrote_at = self.progress_at = time.monotonic()
        self.held: bytearray | None = None  # while set, what arrives waits here undecoded
        self.is_reading = True
        self._bytes_read = 0
        self._stop_at: int | None = None
        self._is_incoming = is_incoming
        self._framer = wire.Framer(self.codec)
        self._last_data = 0.0
        self._kept_bytes = self._foreign = 0
        self._given_up = ""
        self._half_closed = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        suite, broker = ends_of(transport, wire.DEFAULT_PORT)
        self.ends = Endpoints(self.name, suite, broker, self._is_incoming)
        self.harness.links.append(self)
        self.harness.target.open_connections += 1
        self.harness.trace.add(self.ends, EventKind.OPENED)
        self.harness.wake()

    def connection_lost(self, exc: Exception | None) -> None:
        if not self.closed:
            self.closed_by_server = True
            self.harness.closed_by_server.append(self)
            self._mark_closed(EventKind.SERVER_CLOSED)
        self._framer = wire.Framer(self.codec)

    def eof_received(self) -> bool:
        self.connection_lost(None)
        if not self.stays_open:
            self.transport.abort()
        return self.stays_open

    def write(self, data: bytes) -> None:
        if self.harness.was_sent and self.harness.was_sent(self, data):
            return
        if self.closed or self._half_closed or self.transport.is_closing() or not data:
            return
        self.harness.trace.add(self.ends, EventKind.SENT, data)
        self.harness.last_sent = self.wrote_at = time.monotonic()
        self.harness.bytes_sent += len(data)
        self.bytes_ahead += len(data)
        if self.bytes_ahead > _NOTICEABLE_BYTES:
            self.harness.senders.add(self)
        self.transport.write(self.login.reveal(data))

    def close(self, *, reset: bool = False) -> None:
        self.stays_open = False
        if self.closed:
            self.transport.abort()
            return
        if reset:
            self.reset_on_close()
        self._mark_closed(EventKind.RESET if reset else EventKind.CLOSED)
        self.transport.abort()  # `close` would wait for a broker that never reads

    def reset_on_close(self) -> None:
        """Whoever closes first, the broker is sent a reset."""
        self.set_option(socket.SO_LINGER, struct.pack("ii", 1, 0))

    @property
    def unsent(self) -> int:
        return 0 if self.closed else self.transport.get_write_buffer_size()

    def half_close(self) -> None:
        if self.closed or self._half_closed:
            return
        self._half_closed = True
        self.harness.trace.add(self.ends, EventKind.HALF_CLOSED)
        with contextlib.suppress(OSError):  # the broker was quicker
            self.transport.write_eof()

    def set_option(self, option: int, value: int | bytes, level: int = socket.SOL_SOCKET) -> None:
        if not self.transport.is_closing():
            sock = self.transport.get_extra_info("socket")
            if level == socket.SOL_SOCKET or sock.family != socket.AF_UNIX:
                sock.setsockopt(level, option, value)

    async def read_some(self, size: int) -> None:
        """Read about that much, if it comes at once, and stop reading again."""
        self._stop_at = self._bytes_read + size
        self.resume_reading()
        await self.harness.poll(
            lambda: not self.is_reading or self.closed or None, _READ_SOME_SECONDS
        )
        self.stop_reading()

    def stop_reading(self) -> None:
        self.is_reading, self._stop_at = False, None
        if not self.transport.is_closing():
            self.transport.pause_reading()

    def resume_reading(self) -> None:
        self.is_reading, self.progress_at = True, time.monotonic()
        if not self.transport.is_closing():
            self.transport.resume_reading()

    def _mark_closed(self, how: EventKind) -> None:
        self.closed = True
        self.harness.target.open_connections -= 1
        self.harness.trace.add(self.ends, how)
        self.harness.wake()

    def data_received(self, data: bytes) -> None:
        if self.harness.round_tag and _QUICK_ACK and self._bytes_read > _NOTICEABLE_BYTES:
            # Or a broker that leaves Nagle's algorithm on would wait for our ACK in every round.
            self.set_option(_QUICK_ACK, 1, socket.IPPROTO_TCP)
        self._bytes_read += len(data)
        if self._stop_at is not None and self._bytes_read >= self._stop_at:
            self.stop_reading()
        if self.held is None:
            self.take_in(data)
        else:
            self.held += data
            self.harness.wake()

    def take_in(self, data: bytes) -> None:
        self._last_data = time.monotonic()
        # A broker has no reason to send a client much more than the case sent to it.
        budget = _SPARE_BYTES + 4 * self.harness.bytes_sent
        self._framer.max_packet = _LARGEST_FOREIGN_PACKET if self.gets_all_traffic else budget
        self._framer.feed(data)
        most = _SPARE_PACKETS + min(self.harness.bytes_sent, _MOST_PACKETS)
        try:
            while not self._given_up and (frame := self._framer.next_frame()) is not None:
                self._receive(frame)
                flood = len(self.arrivals) > most or self._foreign > _MOST_FOREIGN
                if flood or self._kept_bytes > budget + self._framer.max_packet:
                    self._give_up("far more packets than the case gave any cause for")
        except wire.MalformedPacket as error:
            self._note_malformed(conceal(data)[:256], error)
            self._give_up(self.malformed)
        if self._framer.pending and not self.gets_all_traffic:
            self.progress_at = self._last_data
        self.harness.wake()

    @property
    def is_between_packets(self) -> bool:
        return not self._framer.pending

    def _receive(self, frame: bytes) -> None:
        if self._is_incoming and self.login.secret:
            frame = without_token(frame, self.harness.target.dialect)
        if (concealed := conceal(frame)) != frame:
            frame, self.received_a_token = concealed, True
        try:
            outer = self.codec.decode(frame)
        except wire.MalformedPacket as error:
            outer = self._repaired(frame, error)
        packets = outer.packets if isinstance(outer, wire.Bulk) else (outer,)
        is_recorded = False
        for packet in packets:
            if not self._concerns_us(packet):
                continue
            if not is_recorded:
                self._record(frame)
                is_recorded = True
            if type(packet) is not wire.Publish:
                self._note_control_packet(packet)
            if type(packet) not in _PINGS:
                self.progress_at = self._last_data
            self.inbox.append(packet)
            self.arrivals.append(Arrival(packet, self._last_data, frame))
        if not packets:
            # An empty frame counts as an arrival too, or a flood of them would have no end.
            self._record(frame)
            self.arrivals.append(Arrival(outer, self._last_data, frame))

    def _note_control_packet(self, packet: wire.Packet) -> None:
        if has_unlisted_code(packet, self.harness.coded_fields):
            self._note_fault(f"a code outside its table: {describe(packet)}")
        if isinstance(packet, wire.Pingreq) and self.is_neighbour:
            self.write(self.codec.encode(wire.Pingresp()))

    def _repaired(self, frame: bytes, error: wire.MalformedPacket) -> wire.Bulk:
        """The usable part of a malformed frame: nothing, unless MESH-11 excuses it."""
        if not (self.is_neighbour and _lacks_message_id(error)):
            self._note_malformed(frame, error, record=False)
            return wire.Bulk(packets=[])
        if error.packet != wire.Bulk.NAME:
            return wire.Bulk(packets=[])
        inner = wire.Framer(self.codec, max_packet=len(frame))
        inner.feed(frame[self.codec.body_start(frame) :])
        packets = []
        while (piece := inner.next_frame()) is not None:
            try:
                packets.append(self.codec.decode(piece))
            except wire.MalformedPacket as inner_error:
                self._repaired(piece, inner_error)
        return wire.Bulk(packets=packets)

    def _concerns_us(self, packet: wire.Packet) -> bool:
        topic = getattr(packet, "topic", None) or getattr(packet, "topic_filter", None)
        if topic is None or self.harness.is_ours(topic) or topic == wire.MEMORY_LIMIT_TOPIC:
            return True
        if self.gets_all_traffic:
            return False
        self._foreign += 1
        return self._foreign <= _KEPT_FOREIGN

    def _record(self, frame: bytes) -> None:
        self._kept_bytes += len(frame)
        self.harness.last_received = self._last_data
        self.harness.trace.add(self.ends, EventKind.RECEIVED, frame)

    def _note_malformed(
        self, data: bytes, error: wire.MalformedPacket, record: bool = True
    ) -> None:
        if record:
            self._record(data)
        self.malformed = self.malformed or f"a malformed packet: {error}"
        self._note_fault(self.malformed)

    def _note_fault(self, fault: str) -> None:
        if not self.harness.wire_faults:
            self.harness.wire_faults.append(fault)

    def _give_up(self, why: str) -> None:
        self._given_up = why
        self.close()

    def check_stalled_packet(self) -> None:
        """A packet that stops short for good has a length that was too great."""
        pending = self._framer.pending
        if pending and time.monotonic() - self._last_data > self.harness.target.timeout * 0.8:
            self.malformed = self.malformed or f"a packet that stopped after {pending} bytes"
            self._note_fault(self.malformed)

    def take(self, matches: Callable[[wire.Packet], bool]) -> wire.Packet | None:
        for index, packet in enumerate(self.inbox):
            if matches(packet):
                return self.inbox.pop(index)
        return None

    def forget(self) -> None:
        """Drop what has come so far, as a long conversation must."""
        self.inbox.clear()
        self.arrivals.clear()
        self._kept_bytes = self.bytes_ahead = 0

    def got_frame(self, kind: type[wire.Packet]) -> bool:
        """Whether a frame of this type came by itself, even one that could not be decoded."""
        return any(self.codec.packet_type(each.frame) == kind.TYPE for each in self.arrivals)

    def arrival_of(self, packet: wire.Packet) -> Arrival:
        return next(each for each in self.arrivals if each.packet is packet)

    def ending(self) -> str:
        if not self.closed_by_server:
            return self._given_up or f"the connection of {self.name} was closed"
        last = [each for each in self.inbox if isinstance(each, wire.Disconnect | wire.Connack)]
        farewell = f", after {describe(last[-1])}" if last else ""
        return f"the broker closed the connection of {self.name}{farewell}"

    def unread_summary(self) -> str:
        """The last packet that may be the broker's answer. Another message is none."""
        answers = [each for each in self.inbox if not isinstance(each, wire.Publish)]
        return f"; {self.name} got {describe(answers[-1])}" if answers else ""


def _lacks_message_id(error: wire.MalformedPacket) -> bool:
    return error.missing == ("message_id",)
