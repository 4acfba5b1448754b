"""One TCP connection to the broker: bytes out, packets in, and a bound on what is kept."""

import asyncio
import contextlib
import socket
import struct
import time
from collections.abc import Callable
from typing import NamedTuple, cast

from tbus.codec import wire
from tbus.codec.address import Address

from .credentials import conceal
from .describe import describe, has_unlisted_code
from .exchange import Exchange
from .login import Login, without_token
from .trace import Ends, Happening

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
    ends: Ends

    def __init__(self, exchange: Exchange, name: str, *, dialed_by_broker: bool = False) -> None:
        self.exchange = exchange
        self.name = name
        self.codec = exchange.codec
        self.login = Login(exchange.target.secret, self.codec)
        self.heard_a_token = False
        self.arrivals: list[Arrival] = []
        self.inbox: list[wire.Packet] = []  # arrived, and not yet taken by an expectation
        self.is_neighbour = dialed_by_broker
        self.hears_everyone = dialed_by_broker  # so other people's traffic is no surprise
        self.expendable = False  # the broker has a reason to close it
        self.closed = False
        self.closed_by_broker = False
        self.malformed = ""
        self.bytes_sent = 0
        self.opened_at = self.wrote_at = time.monotonic()
        self._dialed_by_broker = dialed_by_broker
        self._framer = wire.Framer(self.codec)
        self._last_data = 0.0
        self._kept_bytes = self._foreign = 0
        self._given_up = ""
        self._half_closed = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        suite, broker = (
            Address(*(transport.get_extra_info(end) or ("0.0.0.0", 0))[:2])
            for end in ("sockname", "peername")
        )
        self.ends = Ends(self.name, suite, broker, self._dialed_by_broker)
        self.exchange.links.append(self)
        self.exchange.target.open_connections += 1
        self.exchange.trace.add(self.ends, Happening.OPENED)
        self.exchange.wake()

    def connection_lost(self, exc: Exception | None) -> None:
        if not self.closed:
            self.closed_by_broker = True
            self._mark_closed(Happening.BROKER_CLOSED)
        self._framer = wire.Framer(self.codec)

    def eof_received(self) -> None:
        self.connection_lost(None)
        self.transport.abort()

    def write(self, data: bytes) -> None:
        if self.closed or self._half_closed or self.transport.is_closing() or not data:
            return
        self.exchange.trace.add(self.ends, Happening.SENT, data)
        self.exchange.last_sent = self.wrote_at = time.monotonic()
        self.exchange.bytes_sent += len(data)
        self.bytes_sent += len(data)
        self.transport.write(self.login.reveal(data))

    def close(self, *, reset: bool = False) -> None:
        if self.closed:
            return
        if reset and not self.transport.is_closing():
            linger = struct.pack("ii", 1, 0)
            self.set_option(socket.SO_LINGER, linger)
        self._mark_closed(Happening.RESET if reset else Happening.CLOSED)
        self.transport.abort()  # `close` would wait for a broker that never reads

    @property
    def unsent(self) -> int:
        return 0 if self.closed else self.transport.get_write_buffer_size()

    def half_close(self) -> None:
        self._half_closed = True
        with contextlib.suppress(OSError):  # the broker was quicker
            self.transport.write_eof()

    def set_option(self, option: int, value: int | bytes) -> None:
        self.transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, option, value)

    def _mark_closed(self, how: Happening) -> None:
        self.closed = True
        self.exchange.target.open_connections -= 1
        self.exchange.trace.add(self.ends, how)
        self.exchange.wake()

    def data_received(self, data: bytes) -> None:
        self._last_data = time.monotonic()
        # A broker has no reason to send a client much more than the case sent to it.
        budget = _SPARE_BYTES + 4 * self.exchange.bytes_sent
        self._framer.max_packet = _LARGEST_FOREIGN_PACKET if self.hears_everyone else budget
        self._framer.feed(data)
        most = _SPARE_PACKETS + min(self.exchange.bytes_sent, _MOST_PACKETS)
        try:
            while not self.closed and (frame := self._framer.next_frame()) is not None:
                self._receive(frame)
                flood = len(self.arrivals) > most or self._foreign > _MOST_FOREIGN
                if flood or self._kept_bytes > budget + self._framer.max_packet:
                    self._give_up("far more packets than the case gave any cause for")
        except wire.MalformedPacket as error:
            self._note_malformed(conceal(data)[:256], error)
            self._give_up(self.malformed)
        self.exchange.wake()

    def _receive(self, frame: bytes) -> None:
        if self._dialed_by_broker and self.login.secret:
            frame = without_token(frame, self.exchange.target.dialect)
        if (concealed := conceal(frame)) != frame:
            frame, self.heard_a_token = concealed, True
        try:
            outer = self.codec.decode(frame)
        except wire.MalformedPacket as error:
            outer = self._repaired(frame, error)
        packets = outer.packets if isinstance(outer, wire.Bulk) else [outer]
        kept = [packet for packet in packets if self._concerns_us(packet)]
        if not packets or kept:
            self._record(frame)
        for packet in kept:
            if has_unlisted_code(packet, self.exchange.model):
                self._note_fault(f"a code outside its table: {describe(packet)}")
            if isinstance(packet, wire.Pingreq) and self.is_neighbour:
                self.write(self.codec.encode(wire.Pingresp()))
            self.inbox.append(packet)
        # An empty frame counts as an arrival too, or a flood of them would have no end.
        self.arrivals += [Arrival(each, self._last_data, frame) for each in kept]
        if not packets:
            self.arrivals.append(Arrival(outer, self._last_data, frame))

    def _repaired(self, frame: bytes, error: wire.MalformedPacket) -> wire.Bulk:
        """The usable part of a malformed frame: nothing, unless MESH-11 excuses it."""
        if not (self.is_neighbour and _lacks_message_id(error)):
            self._note_malformed(frame, error, record=False)
            return wire.Bulk(packets=[])
        if error.packet != wire.Bulk.NAME:
            return wire.Bulk(packets=[])
        inner = wire.Framer(self.codec, max_packet=len(frame))
        inner.feed(frame[1 + self.codec.decode_varint(frame[1:])[1] :])
        packets = []
        while (piece := inner.next_frame()) is not None:
            try:
                packets.append(self.codec.decode(piece))
            except wire.MalformedPacket as inner_error:
                self._repaired(piece, inner_error)
        return wire.Bulk(packets=packets)

    def _concerns_us(self, packet: wire.Packet) -> bool:
        topic = getattr(packet, "topic", None) or getattr(packet, "topic_filter", None)
        if topic is None or self.exchange.is_ours(topic) or topic == wire.MEMORY_LIMIT_TOPIC:
            return True
        if self.hears_everyone:
            return False
        self._foreign += 1
        return self._foreign <= _KEPT_FOREIGN

    def _record(self, frame: bytes) -> None:
        self._kept_bytes += len(frame)
        self.exchange.last_received = self._last_data
        self.exchange.trace.add(self.ends, Happening.RECEIVED, frame)

    def _note_malformed(
        self, data: bytes, error: wire.MalformedPacket, record: bool = True
    ) -> None:
        if record:
            self._record(data)
        self.malformed = self.malformed or f"a malformed packet: {error}"
        self._note_fault(self.malformed)

    def _note_fault(self, fault: str) -> None:
        if not self.exchange.wire_faults:
            self.exchange.wire_faults.append(fault)

    def _give_up(self, why: str) -> None:
        self._given_up = why
        self.close()

    def check_stalled_packet(self) -> None:
        """A packet that stops short for good has a length that was too great."""
        pending = self._framer.pending
        if pending and time.monotonic() - self._last_data > self.exchange.target.timeout * 0.8:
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

    def got_frame(self, kind: type[wire.Packet]) -> bool:
        """Whether a frame of this type came by itself, even one that could not be decoded."""
        shift = self.exchange.target.model.type_shift
        return any(each.frame[0] >> shift == kind.TYPE for each in self.arrivals)

    def arrival_of(self, packet: wire.Packet) -> Arrival:
        return next(each for each in self.arrivals if each.packet is packet)

    def ending(self) -> str:
        if not self.closed_by_broker:
            return self._given_up or f"the connection of {self.name} was closed"
        last = [each for each in self.inbox if isinstance(each, wire.Disconnect | wire.Connack)]
        farewell = f", after {describe(last[-1])}" if last else ""
        return f"the broker closed the connection of {self.name}{farewell}"

    def unread_summary(self) -> str:
        return f"; {self.name} got {describe(self.inbox[-1])}" if self.inbox else ""


def _lacks_message_id(error: wire.MalformedPacket) -> bool:
    return error.why == "missing property MessageId"
