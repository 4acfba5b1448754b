"""A connection that sorts what arrives into queues, at little cost for each packet."""

import asyncio
import contextlib
import itertools
import socket
import struct
import time
from collections import defaultdict, deque
from typing import Any, Protocol, cast

from tbus.codec import wire
from tbus.conformance.suites.tbus.harness.describe import describe
from tbus.conformance.suites.tbus.harness.login import Login
from tbus.conformance.transport.credentials import conceal
from tbus.conformance.transport.dialing import ends_of
from tbus.conformance.transport.trace import Endpoints, EventKind

from ..oracle.session import Session, acknowledge_now

MARKER = b"marker("
_SPARE_BYTES = 8 << 20
_EXCUSED = ("message_id",)  # MESH-11


class Owner(Protocol):
    """What a stream needs of its workload."""

    session: Session
    codec: wire.Codec
    bytes_sent: int
    streams: list["Stream"]

    def record(self, ends: Endpoints, what: EventKind, data: bytes) -> None: ...


class Stream(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(self, workload: Owner, name: str, client_id: str) -> None:
        self.name, self.id = name, client_id
        self.codec = workload.codec
        self.login = Login(workload.session.target.secret, workload.session.target.dialect)
        self.is_neighbour = False
        self.items: deque[wire.Publish] = deque()
        self.replies: defaultdict[type[Any], deque[Any]] = defaultdict(deque)
        self.markers: set[bytes] = set()
        self.marker_topic = ""  # once it has subscribed to one
        self.first: wire.Packet | None = None
        self.sent_priority = False
        self.closed = self.closed_by_server = False
        self.closed_at = 0.0
        self.keeps_socket = False  # after the broker has closed its side
        self.bytes_received = 0
        self.packet_ids = itertools.cycle(range(1, 0x10000))
        self._workload, self._session = workload, workload.session
        self._framer = wire.Framer(self.codec, max_packet=_SPARE_BYTES)
        self._can_write = True

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        ours, theirs = ends_of(transport, wire.DEFAULT_PORT)
        self._ends = Endpoints(self.name, ours, theirs)
        self._session.trace.add(self._ends, EventKind.OPENED)

    def connection_lost(self, exc: Exception | None) -> None:
        if not self.closed:
            self.closed_by_server = True
            self._mark_closed(EventKind.SERVER_CLOSED)

    def eof_received(self) -> bool:
        self.connection_lost(None)
        if not self.keeps_socket:
            self.transport.abort()
        return True

    def data_received(self, data: bytes) -> None:
        self._workload.record(self._ends, EventKind.RECEIVED, data)
        self.bytes_received += len(data)
        acknowledge_now(self.transport)
        self._framer.feed(data)
        try:
            while (frame := self._framer.next_frame()) is not None:
                self._receive(conceal(frame) if self.login.secret else frame)
        except wire.MalformedPacket as error:
            self._give_up(f"a malformed packet for {self.name}: {error}")
        if self.bytes_received > _SPARE_BYTES + 100 * self._workload.bytes_sent:
            self._give_up(f"far more bytes for {self.name} than there was any cause for")
        self._session.wake()

    def _receive(self, frame: bytes) -> None:
        try:
            packet = self.codec.decode(frame)
        except wire.MalformedPacket as error:
            if not (self.is_neighbour and error.missing == _EXCUSED):
                raise
            if self.codec.packet_type(frame) == wire.Bulk.TYPE:
                inner = wire.Framer(self.codec)
                inner.feed(frame[self.codec.body_start(frame) :])
                while (piece := inner.next_frame()) is not None:
                    self._receive(piece)
        else:
            self._sort(packet)

    def _sort(self, packet: wire.Packet) -> None:
        if self.first is None:
            self.first = packet
        if isinstance(packet, wire.Publish):
            if packet.payload.startswith(MARKER):
                self.markers.add(packet.payload)
            else:
                self.items.append(packet)
        elif isinstance(packet, wire.Bulk):
            for each in packet.packets:
                self._sort(each)
        elif isinstance(packet, wire.Pingreq):
            self.write(self.codec.encode(wire.Pingresp()))
        else:
            self.replies[_PLAIN[packet.TYPE]].append(packet)

    def _give_up(self, fault: str) -> None:
        self._session.wire_faults.append(fault)
        self.close()

    def write(self, data: bytes) -> None:
        if data and self._can_write and not (self.closed or self.transport.is_closing()):
            self._workload.record(self._ends, EventKind.SENT, data)
            self._workload.bytes_sent += len(data)
            self.transport.write(self.login.reveal(data))

    @property
    def unsent(self) -> int:
        return 0 if self.closed else self.transport.get_write_buffer_size()

    def stall(self) -> None:
        if not self.closed:
            self.transport.pause_reading()

    def resume(self) -> None:
        if not self.closed:
            self.transport.resume_reading()

    def set_option(self, option: int, value: int | bytes) -> None:
        with contextlib.suppress(OSError):  # the broker was quicker
            self.transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, option, value)

    def half_close(self) -> None:
        self._can_write = False
        with contextlib.suppress(OSError):
            self.transport.write_eof()

    def close(self, *, reset: bool = False) -> None:
        if reset and not self.transport.is_closing():
            self.set_option(socket.SO_LINGER, struct.pack("ii", 1, 0))
        if not self.closed:
            self._mark_closed(EventKind.RESET if reset else EventKind.CLOSED)
        self.transport.abort()

    def _mark_closed(self, how: EventKind) -> None:
        self.closed, self.closed_at = True, time.monotonic()
        self._session.trace.add(self._ends, how)
        self._session.wake()

    def ending(self) -> str:
        disconnects = "".join(f", after {describe(each)}" for each in self.replies[wire.Disconnect])
        return f"the broker closed the connection of {self.name}{disconnects}"


# An extension's codec has classes of its own.
_PLAIN: dict[int, type[Any]] = {each.TYPE: each for each in wire.Packet.__args__}
