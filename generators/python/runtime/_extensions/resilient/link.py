"""The client's links: handshakes, frames, and the ways in which a session ends."""

import contextlib
import math
from collections.abc import Callable, Iterator

from ... import wire
from ..._connection import LINGER_SECONDS, Connection, Options, State
from ..._errors import Disconnected, Refused, SessionLost, TBusError, explain
from ..._outbox import BATCH_BYTES
from ..._progress import Gauge
from ..._session import Session as Messaging
from ...wire import CLIENT_REPLY_SECONDS
from . import frames
from .inbox import KeptInbox
from .kept import Kept
from .session import LinkFault, Session
from .store import StoreError

_CONNECTION_ID = 0  # the name alone is unique
_SHORT_VALIDITY_SECONDS = 60  # without a file: so long does a killed process keep its id
# In a burst, a sync is followed by a rest of a few times its length, in which the next frame fills.
_BURST_BYTES, _REST_FACTOR, _LONGEST_REST_SECONDS = 512, 4, 0.02


class Linked(Messaging):
    """GREETING lasts from a link's CONN until the TBus connection is known to be open."""

    inbox: KeptInbox
    _kept: Kept

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._frames = wire.Framer(frames.CODEC)
        self._is_attached = self._is_writing = False
        self._is_suspending = False
        self._synced_at: float | None = None
        self._rest_until = 0.0
        self._leave_by: float | None = None  # once this run's connection is ending
        self._ending: TBusError | None = None  # why, if the broker ended it

    def socket_opened(
        self, now: float, peer: str = "", measure: Callable[[], Gauge] = Gauge
    ) -> None:
        with self._guarded():
            super().socket_opened(now, peer, measure)
        largest = self._framer.max_packet + BATCH_BYTES
        self._frames = wire.Framer(frames.CODEC, largest)

    def wants_data(self) -> bool:
        return self._kept.session is None or self._kept.session.has_room

    def set_reading(self, is_reading: bool, now: float) -> None:
        """Frames that wait for room count as unread, so that a handler's end wakes the engine."""
        session = self._kept.session
        super().set_reading(is_reading and not (session and session.has_input), now)

    def next_deadline(self) -> float:
        session = self._kept.session
        deadline = min(super().next_deadline(), session.deadline if session else math.inf)
        is_idle = self._is_attached and session and not (session.backlog or self._is_writing)
        return min(deadline, self._rest_until) if is_idle and self.outbox.size else deadline

    def tick(self, now: float) -> None:
        super().tick(now)
        if self._is_attached and (session := self._kept.session):
            try:
                self._consume(session, now)
                session.tick(now, is_jammed=self._is_writing)
            except LinkFault as fault:
                self._fail(Disconnected(f"gave up the link to {self.route.address}: {fault}"), now)

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except StoreError as error:
            if self.state is not State.CLOSED:
                self.close(Disconnected(str(error)))

    def _greeting(self) -> bytes:
        kept, options = self._kept, self.options
        usual = (
            frames.DEFAULT_VALIDITY_SECONDS if options.session_store else _SHORT_VALIDITY_SECONDS
        )
        conn = frames.Conn(
            connection_id=_CONNECTION_ID,
            peer_name=kept.name,
            validity=usual if options.session_validity is None else options.session_validity,
            window=frames.DEFAULT_WINDOW,
        )
        if self._kept.is_connected and kept.session:
            conn.reconn, conn.ack_number = True, kept.session.ack_number
        else:
            connect = super()._greeting()
            conn.first_sequence = kept.begin()
            assert kept.session is not None
            kept.session.send(connect, is_secret=True)  # it may hold a token
        kept.commit()
        return frames.CODEC.encode(conn)

    def _on_bytes(self, data: bytes, now: float) -> None:
        if self._is_attached and self.state is not State.LINGERING:
            is_open = self.state is State.OPEN
            self._give_up_at = math.inf if is_open else now + CLIENT_REPLY_SECONDS
        self._frames.feed(data)
        try:
            for frame in self._frames:
                session = self._kept.session
                if not self.needs_socket or self.state is State.LINGERING or session is None:
                    return
                with self._guarded():
                    self._on_frame(session, frame, now)
        except (wire.MalformedPacket, LinkFault) as fault:
            text = f"{self.route.address} does not keep to ReTCP ({fault}); is that its ReTCP port?"
            self._fail(Disconnected(text), now)

    def _on_frame(self, session: Session, frame: frames.Packet, now: float) -> None:
        if session.is_over:
            self._on_over()
        elif self._is_attached:
            session.receive(frame, now)
            self._consume(session, now)
            if session.is_over:
                self._on_over()
        elif not (isinstance(frame, frames.Conn) and frame.ack):
            raise LinkFault(f"{frame.NAME} before the answer to CONN")
        elif frame.rset:
            self._on_reset(session, frame.reason or 0, now)
        elif not frame.window or not (frame.ack_number is None or session.fits(frame.ack_number)):
            self._on_reset(session, frames.ResetReason.OUT_OF_STEP, now)
        else:
            session.attach(min(frame.window, frames.MAX_WINDOW), now, frame.ack_number)
            self._is_attached = True
            self._on_attached(session, now)

    def _on_attached(self, session: Session, now: float) -> None:
        if self._leave_by is not None:
            self.state = State.CLOSING
        elif self._kept.is_connected and not session.is_closing:
            self.log.info(f"resumed the session with {self.route.address}")
            self.route.arrived()
            self._give_up_at = math.inf
            self._ping_at = now + (self._connect.keep_alive / 2 or math.inf)
            if not self.is_usable:
                self._on_open()
            self.state, self.is_usable = State.OPEN, True
            self.opened.finish()

    def _consume(self, session: Session, now: float) -> None:
        while session.has_input and (self.state is not State.OPEN or not self.inbox.is_full):
            try:
                with self._kept.whole():
                    self._unpack(session.take() or b"", now)
            except StoreError as error:
                return self.close(Disconnected(str(error)))
        if session.peer_is_closing and not session.has_input:
            self._end(Disconnected(f"{self.route.address} ended the session"), now)

    def _unpack(self, payload: bytes, now: float) -> None:
        self._framer.feed(payload)
        try:
            for packet in self._framer:
                self._on_inner_packet(packet, now)
        except wire.MalformedPacket as error:
            self._framer = wire.Framer(self._decoder, self._framer.max_packet)
            self._end(self._nonsense(f"a malformed packet ({error})"), now)

    def _on_inner_packet(self, packet: wire.Packet, now: float) -> None:
        if self.state is State.CLOSED:
            return
        if self._kept.is_connected:
            self._dispatch(packet, now)
            return
        self._on_first_packet(packet, now)
        if self.state is State.OPEN:
            self._kept.mark_connected()

    def _on_bulk(self, bulk: wire.Bulk, now: float) -> None:
        for packet in bulk.packets:
            self._on_inner_packet(packet, now)

    def _on_pingresp(self, _: wire.Pingresp, now: float) -> None:
        """Any bytes have told as much."""

    def _on_disconnect(self, packet: wire.Disconnect, now: float) -> None:
        reason = self._credentials.redact(packet.reason_string)
        why = explain(wire.DisconnectReason, packet.reason, reason)
        text = f"{self.route.address} ended the connection: {why}"
        self._end(Disconnected(text, code=packet.reason, reason=reason), now)

    def _packets_to_send(self, now: float) -> bytes:
        urgent, self._urgent = self._urgent, b""
        session, data = self._kept.session, b""
        if not (self._is_attached and session) or self.state is State.LINGERING:
            return urgent
        with self._guarded():
            if urgent and session.backlog:  # a ping, whose work the retransmission timer does
                self._give_up_at = math.inf
            elif urgent and not session.is_closing:
                session.send(urgent)
            if self._is_frame_due(session, now):
                self._synced_at = now if self.outbox.size >= _BURST_BYTES else None
                self._kept.spool(self.outbox)
            self._kept.commit()
            data = session.output(now)
        self._is_writing = bool(data)
        is_done = session.is_over or (self._is_suspending and not session.backlog)
        if self.state is State.CLOSING and is_done and not data:
            self.state, self._give_up_at = State.LINGERING, now + LINGER_SECONDS
        return data

    def _is_frame_due(self, session: Session, now: float) -> bool:
        """What comes while a frame is under way shares the next frame, and its sync."""
        if self._synced_at is not None:
            rest = min(_REST_FACTOR * (now - self._synced_at), _LONGEST_REST_SECONDS)
            self._synced_at, self._rest_until = None, now + rest
        is_idle = not session.backlog and now >= self._rest_until
        return self.outbox.size >= (1 if is_idle else BATCH_BYTES)

    def _begin_leaving(self, now: float) -> None:
        self.is_usable = False
        self.inbox.unload()
        self._leave_by, self._ping_at, self._urgent = now + CLIENT_REPLY_SECONDS, math.inf, b""
        if self._is_attached:
            self.state, self._give_up_at = State.CLOSING, self._leave_by
        elif self.state is State.GREETING:
            self._leave_socket(State.DIALING)  # its CONN may not have been written

    def _end(self, error: Disconnected, now: float) -> None:
        """The TBus connection is over, and the session follows it."""
        session = self._kept.session
        if session is None or session.is_closing or self.state is State.CLOSED:
            return
        if not self._kept.is_connected:
            return self.close(error)
        self.log.error(str(error))
        self._ending = self._why_unusable = error
        self._is_suspending = False
        self.outbox.clear()
        self._kept.drop_drafts()
        session.close()
        self._begin_leaving(now)

    def _on_over(self) -> None:
        self._kept.forget()
        if self._leave_by is not None:
            return self.close(None)
        # It was an earlier run's, whose close we have now finished.
        self._kept.commit()
        self.inbox.load_filters()
        self._leave_socket(State.DIALING)

    def _on_reset(self, session: Session, code: int, now: float) -> None:
        address, why = self.route.address, explain(frames.ResetReason, code, None)
        if not self._kept.is_connected:
            return self.close(Refused(f"{address} refused the session: {why}", code=code))
        if code not in (frames.ResetReason.UNKNOWN_SESSION, frames.ResetReason.OUT_OF_STEP):
            return self._fail(Disconnected(f"{address} refused the link: {why}", code=code), now)
        if session.is_closing and not session.backlog:
            return self._on_over()
        self._kept.forget()
        text = f"{address} no longer has the session: {why}; messages either way may be lost"
        self.close(SessionLost(text, code=code))

    def _fail(self, error: TBusError, now: float, *, is_final: bool = False) -> None:
        if self._kept.session and self._kept.session.is_over:
            with self._guarded():
                self._on_over()
        elif self._leave_by is None:
            super()._fail(error, now, is_final=is_final)
        elif self._is_suspending or self._ending:
            self.close(None)
        elif now < self._leave_by:
            self.route.next_round(now)
            self._leave_socket(State.DIALING)
        else:
            self.close(Disconnected(f"{error}; the next connection will finish the session"))

    def _give_up(self, now: float) -> None:
        late = f"{self.route.address} in {CLIENT_REPLY_SECONDS} s"
        if self.state is State.CLOSING:
            self._fail(Disconnected(f"no acknowledgement from {late}"), now)
        else:
            super()._give_up(now)

    def _leave_socket(self, state: State) -> None:
        """Only the end of the session makes the broker forget anything."""
        (Messaging if state is State.CLOSED else Connection)._leave_socket(self, state)
        self._is_attached = self._is_writing = False
        if self._kept.session:
            self._kept.session.detach()
