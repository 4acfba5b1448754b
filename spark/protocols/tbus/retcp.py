"""TBus inside ReTCP. A link is a TCP connection, and a session goes on over any number of links.

All the links to one port are in one bucket, so that a frame which is sent again on a new link is
known there. A link that resumes a session is judged like a connection whose start was missed.
"""

from dataclasses import dataclass, field
from typing import Any
from zlib import crc32

from tbus.codec.runtime import MalformedPacket
from tbus.spark.common.times import EARLIEST, LATEST
from tbus.spark.decode.parser import possible_first_bytes
from tbus.spark.decode.reader import Reader
from tbus.spark.tcp.connection import Connection, port_of
from tbus.spark.tcp.pieces import Pieces
from tbus.spec.protocols.retcp.constants import MAX_WINDOW, SEQUENCE_MODULUS

from .parser import TBusParser
from .plan import Plan

_MOST_SESSIONS, _MOST_NAMELESS_FRAMES = 1 << 15, 1 << 17
_HEAD_BYTES = 16  # enough of a DATA frame to reach its payload
_WINDOW_BITS = (2 << MAX_WINDOW) - 1


class _FrameParser(TBusParser):
    """A DATA frame is well-formed only if the packets in it are."""

    def __init__(self, plan: Plan, packets: TBusParser) -> None:
        super().__init__(plan.retcp)
        self._packets = packets
        self._begins_data = possible_first_bytes(plan.retcp, "DATA")

    def is_opening(self, packet: Any, from_client: bool) -> bool:
        return bool(packet.NAME == "CONN")

    def decode(self, data: bytes) -> Any:
        frame = super().decode(data)
        if frame.NAME == "DATA":
            at = self._packets.codec.decode_at(frame.payload)[1] if frame.payload else -1
            while 0 < at < len(frame.payload):
                at = self._packets.codec.decode_at(frame.payload, at)[1]
            if at < 0:
                raise MalformedPacket("no packet", "payload", len(data))
        return frame

    def could_begin(self, data: bytes, at: int, stop: int) -> bool:
        """Any bytes can begin a DATA frame, so the packet at its front must be likely too."""
        if stop - at < _HEAD_BYTES or not self._begins_data[data[at]]:
            return super().could_begin(data, at, stop)
        try:
            inner = at + _HEAD_BYTES - len(self.head(data, at, _HEAD_BYTES).payload)
            packet, end = self._packets.read(data, inner, stop)
        except MalformedPacket:
            return False
        if end > self.end_of(data, at, stop):
            return False
        return packet is not None or self._packets.could_begin(data, inner, stop)


@dataclass(slots=True)
class _Numbers:
    """The DATA frames of one direction that were seen, as far back as a window reaches."""

    highest: int | None = None
    seen: int = 0  # bit n stands for `highest - n`

    def is_new(self, sequence: int) -> bool:
        behind = MAX_WINDOW + 1
        if self.highest is not None:
            behind = (self.highest - sequence) % SEQUENCE_MODULUS
        if behind > MAX_WINDOW:
            self.seen = (self.seen << SEQUENCE_MODULUS - behind | 1) & _WINDOW_BITS
            self.highest = sequence
            return True
        was_seen = self.seen >> behind & 1
        self.seen |= 1 << behind
        return not was_seen


@dataclass(slots=True)
class _Session:
    is_named: bool  # a CONN was captured
    has_start: bool = False
    client_id: str | None = None
    numbers: tuple[_Numbers, _Numbers] = field(default_factory=lambda: (_Numbers(), _Numbers()))


class Links:
    """The ReTCP links of one bucket."""

    def __init__(self, plan: Plan, packets: TBusParser) -> None:
        self._ports = plan.retcp_ports
        self._packets = packets
        self.parser = _FrameParser(plan, packets)
        self._names = {message.name for message in plan.wire.schema.messages}
        self._by_name: dict[tuple[int, int, str], _Session] = {}
        self._by_link: dict[int, _Session] = {}
        # A link whose handshake was missed names no session, so its frames are known by content.
        self._nameless: dict[tuple[int, bool, int, int], None] = {}

    def is_link(self, pieces: Pieces, slot: int) -> bool:
        """For a connection's first bytes. Another host may have plain TBus on the same port."""
        if _port(pieces.connections[slot]) not in self._ports:
            return False
        one, other, stop = pieces.edges[pieces.stream_edges[2 * slot : 2 * slot + 3]].tolist()
        spans = (one, other), (other, stop)
        return not any(self._packets.has_text_packet(pieces.data, *span) for span in spans)

    def unwrap(self, pieces: Pieces, readers: dict[int, Reader]) -> None:
        """Put the packets of each new DATA frame in the place of the frames that were read."""
        frames = []
        for stream_id, reader in readers.items():
            places = (pieces.edges.searchsorted(reader.ends) - 1).tolist()
            spans = zip(places, reader.starts, reader.ends, strict=True)
            if not pieces.connections[stream_id >> 1].other_protocol:
                frames += [
                    (pieces.stamp(piece), start, end, stream_id) for piece, start, end in spans
                ]
            reader.starts, reader.ends = [], []
            # A bad frame breaks no MUST rule, and a bad packet does.
            reader.malformed = [
                each for each in reader.malformed if each.error.packet in self._names
            ]
        for _, start, end, stream_id in sorted(frames):
            connection, stream = pieces.connections[stream_id >> 1], pieces.stream(stream_id)
            frame = self.parser.codec.decode(pieces.data[start:end])
            payload = self._take(connection, frame, stream is connection.client)
            stream.packet_bytes += end - start - len(payload)
            starts: list[int] = []
            self._packets.walk(pieces.data, end - len(payload), end, starts)
            readers[stream_id].starts += starts
            readers[stream_id].ends += [*starts[1:], end][: len(starts)]

    def forget(self, connections: list[Connection]) -> None:
        """Those of them that are over."""
        for link in connections if self._by_link else ():
            session = self._by_link.pop(link.serial, None) if link.is_over else None
            if session and session.client_id is None and link.closed_by is not None:
                # Without an id, an answer on a later link cannot be matched to its request.
                link.server.holes.add(link.last.time, link.last.time)

    def _take(self, link: Connection, frame: Any, from_client: bool) -> bytes:
        """The packets that a frame brings for the first time."""
        if frame.NAME == "CONN" and link.serial not in self._by_link:
            self._join(link, frame)
        if frame.NAME != "DATA":
            return b""
        link.is_recognised = True
        session = self._by_link.get(link.serial) or self._attach(link, _Session(is_named=False))
        payload: bytes = frame.payload
        is_new = session.numbers[from_client].is_new(frame.sequence)
        if is_new and not session.has_start:
            content = _port(link), from_client, frame.sequence, crc32(payload)
            if session.is_named:
                is_new = content not in self._nameless
            else:
                self._nameless[content] = None
                self._nameless = _latest(self._nameless, _MOST_NAMELESS_FRAMES)
        if not is_new:
            link.resent_frames += 1
            return b""
        if from_client and session.client_id is None:
            first = self._packets.codec.decode_at(payload)[0]
            session.client_id = link.client_id = getattr(first, "client_id", None)
        return payload

    def _join(self, link: Connection, conn: Any) -> None:
        name = _port(link), conn.connection_id, conn.peer_name
        session = self._by_name.pop(name, None)
        if session is None or not conn.reconn:
            session = _Session(is_named=True, has_start=not conn.reconn)
        self._by_name[name] = self._attach(link, session)
        self._by_name = _latest(self._by_name, _MOST_SESSIONS)
        link.is_recognised = True
        if conn.reconn:
            for stream in link.streams:
                stream.uncertain.add(EARLIEST, EARLIEST)

    def _attach(self, link: Connection, session: _Session) -> _Session:
        self._by_link[link.serial] = session
        link.client_id = session.client_id
        # A session waits for its link, and no keep-alive ends it (RETCP-15): no wait is a fault.
        link.stalled.add(EARLIEST, LATEST)
        return session


def _port(connection: Connection) -> int:
    return port_of(connection.flow, 1 - connection.client_side)


def _latest(items: dict[Any, Any], most: int) -> dict[Any, Any]:
    return items if len(items) <= most else dict(list(items.items())[most // 2 :])
