"""One TCP connection to the broker: bytes out, packets in, and the acknowledgements of those."""

import asyncio
import contextlib
import socket
import struct
import time
from collections.abc import Callable, Set
from typing import cast

from tbus.common.address import Address
from tbus.conformance.engine.outcome import Breach, Symptom
from tbus.conformance.transport.trace import Endpoints, EventKind

from . import output_checks
from .base import MqttHarness
from .packets import Packet, describe, encode, take_frames, wire

_MOST_PACKETS = 2000
_MOST_BYTES = 16 << 20
_SHOWN_UNREAD = 3


class Link(asyncio.Protocol):
    ends: Endpoints
    bytes_ahead = 0  # no case sends enough to keep a broker busy
    unsent = 0

    def __init__(self, harness: MqttHarness, name: str) -> None:
        self.harness = harness
        self.name = name
        self.inbox: list[Packet] = []  # arrived, and not yet taken by an expectation
        self.withheld: Set[type] = frozenset()  # the acknowledgements that are left to the case
        self.has_connack = False  # even a malformed one
        self.closed = False
        self.may_be_closed = False
        self.fault: Breach | None = None  # in the first packet that broke a rule by itself
        self.malformed = ""
        self.last_sent = b""  # as the trace has it
        self.progress_at = self._read_at = time.monotonic()
        self._buffer = bytearray()
        self._packets = self._bytes = 0
        self._unreleased: set[int] = set()  # the ids of messages of QoS 2, until their PUBREL
        self._half_closed = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        suite, broker = (
            Address(*(transport.get_extra_info(end) or ("0.0.0.0", 0))[:2])
            for end in ("sockname", "peername")
        )
        self.ends = Endpoints(self.name, suite, broker)
        self.harness.target.open_connections += 1
        self.harness.trace.add(self.ends, EventKind.OPENED)

    def connection_lost(self, exc: Exception | None) -> None:
        if not self.closed:
            self._trace_unfinished()
            self.harness.closed_by_server.append(self)
            self._end(EventKind.SERVER_CLOSED)

    def eof_received(self) -> None:
        self.connection_lost(None)

    # Sending

    def send(self, *packets: Packet | bytes) -> None:
        """In one write. What they may store on the broker is noted, to be removed later."""
        target = self.harness.target
        for packet in packets:
            if isinstance(packet, wire.Publish) and packet.retain:
                target.retained_topics.add(packet.topic)
            elif isinstance(packet, wire.Connect):
                if packet.will_retain and packet.will_topic:
                    target.retained_topics.add(packet.will_topic)
                if packet.client_id and not packet.clean_session:
                    target.session_ids.add(packet.client_id)
        if self.closed or self._half_closed or self._transport.is_closing():
            return
        data = self.last_sent = encode(*packets)
        if password := target.access.password:
            length = len(password).to_bytes(2)
            self.last_sent = data.replace(length + password, length + b"*" * len(password))
        self.harness.trace.add(self.ends, EventKind.SENT, self.last_sent)
        self.harness.last_sent = time.monotonic()
        self._transport.write(data)

    def half_close(self) -> None:
        if not (self.closed or self._half_closed or self._transport.is_closing()):
            self._half_closed = True
            self.harness.trace.add(self.ends, EventKind.HALF_CLOSED)
            with contextlib.suppress(OSError):  # the broker was quicker
                self._transport.write_eof()

    def close(self, *, reset: bool = False) -> None:
        """Without a DISCONNECT."""
        if self.closed:
            return
        if reset and not self._transport.is_closing():
            linger = struct.pack("ii", 1, 0)
            self._transport.get_extra_info("socket").setsockopt(
                socket.SOL_SOCKET, socket.SO_LINGER, linger
            )
        self._end(EventKind.RESET if reset else EventKind.CLOSED)

    def _end(self, how: EventKind) -> None:
        self.closed = True
        self.harness.target.open_connections -= 1
        self.harness.trace.add(self.ends, how)
        self._transport.abort()
        self.harness.wake()

    # Receiving

    def data_received(self, data: bytes) -> None:
        if self.closed:
            return
        self._read_at = time.monotonic()
        self._buffer += data
        for frame in take_frames(self._buffer):
            self._receive(frame)
        if self._packets > _MOST_PACKETS or self._bytes + len(self._buffer) > _MOST_BYTES:
            self._object(Breach("a few packets", "a flood of data", Symptom.MALFORMED))
            self.close()
        self.harness.wake()

    def _is_foreign(self, data: bytes, packet: Packet = None) -> bool:
        """Whether it is a message of somebody else's, which no report may show."""
        if isinstance(packet, wire.Publish):
            return self.harness.namespace not in packet.topic.lower()
        is_message = data[0] >> 4 == wire.Publish.TYPE
        return is_message and self.harness.namespace.encode() not in data

    def _receive(self, frame: bytes) -> None:
        packet = output_checks.read(frame, is_first=not self._packets)
        if self._is_foreign(frame, packet):
            self._acknowledge(packet)
            return
        self._packets += 1
        self._bytes += len(frame)
        self.has_connack |= frame[0] >> 4 == wire.Connack.TYPE and frame[1:2] == b"\2"
        self.harness.trace.add(self.ends, EventKind.RECEIVED, frame)
        self.harness.last_received = self.progress_at = time.monotonic()
        if isinstance(packet, Breach):
            self._object(packet)
            return
        is_known = isinstance(packet, wire.Publish) and packet.packet_id in self._unreleased
        if not (is_known and packet.dup):  # a broker may send it again at any time
            self.inbox.append(packet)
        self._acknowledge(packet)

    def _acknowledge(self, packet: Packet) -> None:
        if isinstance(packet, wire.Pubrel):
            self._unreleased.discard(packet.packet_id)
            answer = wire.Pubcomp
        elif isinstance(packet, wire.Publish) and packet.qos == 2:
            self._unreleased.add(packet.packet_id)
            answer = wire.Pubrec
        elif isinstance(packet, wire.Publish) and packet.qos == 1:
            answer = wire.Puback
        else:
            return
        if answer not in self.withheld:
            self.send(answer(packet_id=packet.packet_id))

    def _object(self, fault: Breach) -> None:
        self.fault = self.fault or fault
        self.malformed = self.fault.observed

    def _trace_unfinished(self) -> None:
        if self._buffer and not self._is_foreign(data := bytes(self._buffer)):
            self.harness.trace.add(self.ends, EventKind.RECEIVED, data)
        self._buffer.clear()

    def take(
        self, kind: type | tuple[type, ...], is_wanted: Callable[[Packet], object] = bool
    ) -> Packet | None:
        """The first such packet in the inbox."""
        for index, packet in enumerate(self.inbox):
            if isinstance(packet, kind) and is_wanted(packet):
                return self.inbox.pop(index)
        return None

    # For the engine's waits

    def check_stalled_packet(self) -> None:
        if self._buffer and time.monotonic() - self._read_at > self.harness.target.timeout / 2:
            words = f"a packet that stopped after {len(self._buffer)} bytes"
            self._trace_unfinished()
            self._object(Breach("a whole packet", words, Symptom.MALFORMED))

    def ending(self) -> str:
        return f"the broker closed the {self.name}'s connection{self.unread_summary()}"

    def unread_summary(self) -> str:
        shown = "; ".join(map(describe, self.inbox[-_SHOWN_UNREAD:]))
        return f" (it sent {shown})" if shown else ""
