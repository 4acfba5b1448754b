"""One session as the core sees it: the transport of a TBus connection."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tbus.codec import wire
from tbus.sessions.packets import Refused, packets_in, single_packets_in
from tbus.sessions.session import Session
from tbus.spec.protocols.retcp.constants import REFUSED_TOPIC

from ...core.broker import Broker
from ...core.connection import Connection
from ...core.timers import Timer

_FRAME_BYTES = 64 * 1024  # writes are joined up to this size


class Endpoint:
    """Collects the core's output until the commit. The backlog is on disk, not in the core."""

    def __init__(
        self,
        broker: Broker,
        session: Session,
        key: bytes,
        on_change: "Callable[[Endpoint], None]",
    ) -> None:
        self._broker = broker
        self._codec = broker.context.codec
        self._on_change = on_change
        self.session = session
        self.key = key
        self.validity = 0
        self.peer = "away"
        self.connection: Connection | None = None  # from the first DATA on
        self.client_id: str | None = None
        self.client_state: dict[str, Any] = {}  # saved as JSON, for a restart
        self.is_extended = False  # from the first CONN that says so
        self.token_problem: str | None = None  # why its token no longer holds (RETCP-20)
        self.idle_timeout = 0.0  # seconds of silence that close a link
        self.written: list[bytes] = []
        self.is_paused = self.is_closed = False
        self.expiry: Timer | None = None
        self.stall: Timer | None = None
        self.acked_at_stall = 0
        self.has_read = False  # whether its link has drained any since the stall timer started

    def write(self, data: bytes) -> None:
        if data:
            self.written.append(data)
            self._on_change(self)

    def unsent(self) -> int:
        return 0

    def pause_reading(self) -> None:
        self.is_paused = True

    def resume_reading(self) -> None:
        self.is_paused = False
        self._on_change(self)

    def close(self) -> None:
        self.is_closed, self.is_paused = True, False
        self._on_change(self)

    def feed(self, payload: bytes, now: float) -> None:
        """Hand the core a payload of the client's."""
        is_doubtful = self.is_closed or len(payload) > self._broker.context.settings.max_packet
        if not (is_doubtful and self.is_extended and self.client_id):
            return self._hand_over(payload, now)
        try:
            packets = list(single_packets_in(wire, self._codec, payload))
        except wire.MalformedPacket:
            return self._hand_over(payload, now)
        for packet in packets:
            if why := self._objection_to(packet):
                self.return_refused(packet, why)
            else:
                self._hand_over(packet, now)

    def return_refused(
        self, packet: bytes, why: str, code: int = wire.DisconnectReason.UNSPECIFIED_ERROR
    ) -> None:
        """RETCP-19."""
        self._broker.context.note_refusal("publish refused", id=self.client_id, why=why)
        payload = Refused(code, why, packet).encode(self._codec)
        data = self._codec.encode(wire.Publish(topic=REFUSED_TOPIC, payload=payload))
        if self.connection is None or self.is_closed:
            self.write(data)
        else:
            self.connection.send(data, False)  # so a sender that never reads is paused

    def _objection_to(self, packet: bytes) -> str | None:
        limit = self._broker.context.settings.max_packet
        if self._codec.packet_type(packet, 0) != wire.Publish.TYPE:
            return None
        if self.is_closed:
            return "the connection had ended"
        if len(packet) > limit:
            return f"a packet of {len(packet)} bytes is over the limit of {limit}"
        return None

    def _hand_over(self, payload: bytes, now: float) -> None:
        if self.is_closed:
            return
        if self.connection is None:
            self.connection = self._broker.accepted(self, self.peer, now)
        connection = self.connection
        self._broker.received(connection, payload, now)
        if not self.is_closed and (connection.partial or not payload):  # RETCP-8
            self._broker.refuse(connection, "a DATA frame must hold whole packets", now)

    def await_token(self, why: str) -> None:
        self.token_problem = why
        self._on_change(self)

    def disconnect(self, why: str, now: float) -> None:
        """End the TBus connection as if its socket had dropped."""
        if self.connection is not None:
            self._broker.lost(self.connection, why, now)
        self.close()

    @contextmanager
    def watched(self) -> Iterator[list[bytes]]:
        """The list gets what the core sends to this client during the block."""
        self._flush()
        earlier, seen = len(self.written), list[bytes]()
        yield seen
        self._flush()
        seen += self.written[earlier:]

    @contextmanager
    def muted(self) -> Iterator[list[bytes]]:
        """Likewise, but the client does not get it."""
        with self.watched() as seen:
            yield seen
        del self.written[len(self.written) - len(seen) :]

    def queue_frames(self) -> None:
        """Put what the core has written into frames."""
        session, written, self.written = self.session, self.written, []
        if session.is_closing or session.is_over:
            return
        batch, size = list[bytes](), 0
        for piece in self._pieces(written):
            if batch and size + len(piece) > _FRAME_BYTES:
                session.send(b"".join(batch))
                batch, size = [], 0
            batch.append(piece)
            size += len(piece)
        if batch:
            session.send(b"".join(batch))
        # RETCP-19: what it has yet to send is to be returned.
        may_send_more = self.is_extended and self.client_id and not session.peer_is_closing
        if self.is_closed and not may_send_more:
            session.close()

    def _flush(self) -> None:
        if self.connection is not None:
            self.connection.flush()

    def _pieces(self, written: list[bytes]) -> Iterator[bytes]:
        for data in written:
            if len(data) > wire.GUARANTEED_PACKET_BYTES:
                yield from packets_in(self._codec, data)
            else:
                yield data
