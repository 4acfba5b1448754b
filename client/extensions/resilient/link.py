"""The client's links: handshakes, frames, and the ways in which a session ends."""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from tbus.codec import wire
from tbus.codec.wire import CLIENT_REPLY_SECONDS
from tbus.common.address import Address
from tbus.common.text import printable
from tbus.sessions.packets import Refused as Returned
from tbus.sessions.packets import single_packets_in
from tbus.sessions.session import LinkFault, Session
from tbus.sessions.store import StoreError
from tbus.spec.protocols.retcp import constants as retcp
from tbus.spec.protocols.tbus.extensions.auth import NOT_AUTHORIZED

from ...core.confirmations import messages_among
from ...core.connection import LINGER_SECONDS, Connection, State
from ...core.hooks import Hooks
from ...core.options import Options
from ...core.outbox import BATCH_BYTES
from ...core.progress import SocketCounters
from ...errors import Disconnected, ProtocolError, Refused, SessionLost, TBusError
from ..errors import ErrorRepliesCore
from .client_store import ClientStore
from .inbox import DurableInbox
from .limits import Limits

_CONNECTION_ID = 0  # the name alone is unique
_SHORT_VALIDITY_SECONDS = 60  # without a file; a killed process keeps its id this long
_TOKEN_WAIT_SECONDS = 10  # for a callable that still gives the expired token
# In a burst, the next frame is left to fill for a few times as long as the last sync took.
_BURST_BYTES, _BATCH_FACTOR, _LONGEST_BATCH_SECONDS = 512, 4, 0.02


class LinkCore(ErrorRepliesCore):
    """HANDSHAKING lasts from a link's CONN until the TBus connection is known to be open."""

    inbox: DurableInbox
    _store: ClientStore

    def __init__(self, options: Options, hooks: Hooks) -> None:
        super().__init__(options, hooks)
        self._retcp = options.wire_format.retcp
        self._frames = wire.Framer(self._retcp.CODEC)
        self._is_attached = self._is_writing = False
        self._is_suspending = False
        self._synced_at: float | None = None
        self._batch_until = 0.0
        self._leave_by: float | None = None  # once this run's connection is ending
        self._ending: TBusError | None = None  # why, if the broker ended it
        self._limits: Limits | None = None  # as the broker last stated them
        # This link's CONN has Extended, and nothing has come yet.
        self._awaits_extended_answer = False
        self._is_plain_next = False
        self._published_at_start = 0
        self._token_wanted_since: float | None = None
        self._has_shown_token = False  # on this link
        self._strangers: set[Address] = set()  # brokers that do not have the session

    def start(self, clean_start: bool, keep_alive: int) -> None:
        super().start(clean_start, keep_alive)
        self._leave_by = self._ending = self._limits = self._token_wanted_since = None
        self._is_suspending = False
        self._strangers.clear()
        self._published_at_start = self.confirmations.published

    def socket_opened(
        self, now: float, peer: str = "", measure: Callable[[], SocketCounters] = SocketCounters
    ) -> None:
        with self._closing_on_store_error():
            super().socket_opened(now, peer, measure)
        largest = self._framer.max_packet + BATCH_BYTES
        self._frames = wire.Framer(self._retcp.CODEC, largest)

    def socket_failed(self, cause: Exception | None, now: float) -> None:
        """RETCP-18: a broker that has no extended sessions closes the link without an answer."""
        is_known = self.is_usable and self._store.is_extended
        has_sent_conn = self._channel is None or self._channel.is_established
        if (
            self.state is State.HANDSHAKING
            and self._awaits_extended_answer
            and has_sent_conn
            and not is_known
        ):
            self._is_plain_next = True
            return self._leave_socket(State.DIALING)
        super().socket_failed(cause, now)

    def wants_data(self) -> bool:
        return self._store.session is None or self._store.session.has_room

    def set_reading(self, is_reading: bool, now: float) -> None:
        """Frames that wait for room count as unread, so that a handler's end wakes the engine."""
        session = self._store.session
        super().set_reading(is_reading and not (session and session.has_input), now)

    def next_deadline(self) -> float:
        session = self._store.session
        deadline = min(super().next_deadline(), session.deadline if session else math.inf)
        is_idle = self._is_attached and session and not (session.backlog or self._is_writing)
        return min(deadline, self._batch_until) if is_idle and self.outbox.size else deadline

    def tick(self, now: float) -> None:
        super().tick(now)
        if self._is_attached and (session := self._store.session):
            try:
                self._consume(session, now)
                session.tick(now, is_write_blocked=self._is_writing)
            except LinkFault as fault:
                self.dial_plan.pass_over()
                self._fail(
                    Disconnected(f"gave up the link to {self.dial_plan.address}: {fault}"), now
                )
            # The answer to a flush may be stuck behind a full inbox; the ack numbers never are.
            if session.has_input and not (session.backlog or self.outbox.size):
                for packet_id in list(self.confirmations.barriers):
                    self.confirmations.confirm(packet_id)

    def _on_connected(self) -> None:
        """This run's TBus connection is open."""

    @contextlib.contextmanager
    def _closing_on_store_error(self) -> Iterator[None]:
        try:
            yield
        except StoreError as error:
            if self.state is not State.CLOSED:
                self.close(Disconnected(str(error)))

    @property
    def _validity(self) -> int:
        if self.options.session_validity is not None:
            return self.options.session_validity
        is_on_disk = self._store.db.is_on_disk
        return retcp.DEFAULT_VALIDITY_SECONDS if is_on_disk else _SHORT_VALIDITY_SECONDS

    def _handshake(self) -> bytes:
        client_store = self._store
        conn = self._retcp.Conn(
            connection_id=_CONNECTION_ID,
            peer_name=client_store.name,
            validity=self._validity,
            window=retcp.DEFAULT_WINDOW,
        )
        self._awaits_extended_answer, self._is_plain_next = not self._is_plain_next, False
        self._has_shown_token = (
            self._awaits_extended_answer and self._token_wanted_since is not None
        )
        if self._awaits_extended_answer:
            conn.extended = True
            conn.token = self.hooks.login.token() if self._has_shown_token else ""
        if self._store.is_connected and client_store.session:
            conn.reconn, conn.ack_number = True, client_store.session.ack_number
        else:
            connect, self._limits = super()._handshake(), None
            conn.first_sequence = client_store.begin()
            assert client_store.session is not None
            client_store.session.send(connect, is_secret=True)  # it may hold a token
        client_store.commit()
        return bytes(self._retcp.CODEC.encode(conn))

    def _on_bytes(self, data: bytes, now: float) -> None:
        self._awaits_extended_answer = False
        if self._is_attached and self.state is not State.LINGERING:
            is_open = self.state is State.OPEN
            self._give_up_at = math.inf if is_open else now + CLIENT_REPLY_SECONDS
        self._frames.feed(data)
        try:
            for frame in self._frames:
                session = self._store.session
                if not self.needs_socket or self.state is State.LINGERING or session is None:
                    return
                with self._closing_on_store_error():
                    self._on_frame(session, frame, now)
            if self._is_attached and (session := self._store.session):
                session.note_bytes(now, is_unfinished=self._frames.pending > 0)
        except (wire.MalformedPacket, LinkFault) as fault:
            address = self.dial_plan.address
            text = f"{address} does not keep to ReTCP ({fault}); is that its ReTCP port?"
            self._fail(ProtocolError(text), now)

    def _on_frame(self, session: Session, frame: Any, now: float) -> None:
        if session.is_over:
            self._on_session_over()
        elif self._is_attached:
            session.receive(frame, now)
            self._consume(session, now)
            if session.is_over:
                self._on_session_over()
        elif not (isinstance(frame, self._retcp.Conn) and frame.ack):
            raise LinkFault(f"{frame.NAME} before the answer to CONN")
        elif frame.rset:
            self._on_reset(session, frame.reason or 0, self.hooks.login.redact(frame.why), now)
        elif not frame.window:
            raise LinkFault("a window of 0")
        elif frame.ack_number is not None and not session.can_resume_at(frame.ack_number):
            count = session.resume_gap(frame.ack_number)
            whose = self._store.db.name if count > 0 else "the broker's store"
            why = f"{whose} has lost {abs(count)} frames: it is damaged, or an older copy"
            self._on_session_lost(session, self._retcp.ResetReason.OUT_OF_STEP, why, now)
        else:
            session.attach(min(frame.window, retcp.MAX_WINDOW), now, frame.ack_number)
            self._is_attached, self._token_wanted_since = True, None
            self._strangers.clear()
            self._store.mark_found()
            if frame.max_packet and frame.max_topic_length and frame.max_topic_depth:
                limits = Limits(frame.max_packet, frame.max_topic_length, frame.max_topic_depth)
                self._apply_limits(limits, session)
            self._on_attached(session, now)

    def _apply_limits(self, limits: Limits, session: Session) -> None:
        """RETCP-18. A frame that the broker can never read would block all behind it."""
        self._limits = limits
        self._limit_packets(limits.packet)
        self._store.mark_extended()
        for framer in (self._frames, self._framer):
            framer.max_packet = max(framer.max_packet, limits.largest_delivery)
        self._store.spool(self.outbox)
        self._store.commit()
        for number, payload in session.unacknowledged(limits.largest_frame):
            session.replace(number, self.codec.encode(wire.Pingreq()))
            self._on_refused(payload, self.packet_limit.excess(len(payload)), None)
        self._store.commit()

    def _limit_packets(self, stated: int | None) -> None:
        super()._limit_packets(self._limits.packet if self._limits else stated)

    def _on_publish(self, packet: wire.Publish, now: float) -> None:
        if packet.topic != retcp.REFUSED_TOPIC or not self._store.is_extended:
            return super()._on_publish(packet, now)
        returned = Returned.decode(self.codec, packet.payload)
        self._on_refused(returned.packet, printable(returned.why, 400), returned.code)

    def _on_refused(self, data: bytes, why: str, code: int | None) -> None:
        """RETCP-19. A request fails in its caller. A message is kept, and the next flush raises."""
        for frame in single_packets_in(wire, self.codec, data):
            packet = self.codec.decode(frame)
            topic = getattr(packet, "topic", None) or ""
            if not isinstance(packet, wire.Publish) or packet.response:
                self.log.error(f"the broker refuses a {packet.NAME} of this client's: {why}")
            elif packet.request:
                text = f"the broker refused the request to {topic[:200]!r}: {why}"
                self.requests.end(packet.packet_id or 0, Refused(text, code=code, reason=why))
            else:
                number = self._store.failures.add(None, packet, why)
                text = f"a message to {topic[:200]!r} is refused, and kept as failed, id {number}"
                self.log.error(f"{text}: {why}")
                is_of_this_run = self.confirmations.published > self._published_at_start
                if is_of_this_run and not self._ending:
                    self.confirmations.refusal = Refused(f"{text}: {why}", code=code, reason=why)

    def _keep_unsent(self, payloads: Iterable[bytes], why: str) -> int:
        """Put the messages in these among the failed ones, and say how many there are."""
        packets = (each for it in payloads for each in single_packets_in(wire, self.codec, it))
        messages = messages_among(self.codec, packets)
        return len([self._store.failures.add(None, each, why) for each in messages])

    def _on_attached(self, session: Session, now: float) -> None:
        if self._leave_by is not None:
            self.state = State.CLOSING
        elif self._store.is_connected and not session.is_closing:
            self.log.info(f"resumed the session with {self.dial_plan.address}")
            self.dial_plan.note_connected()
            self._give_up_at = math.inf
            self._ping_at = now + (self._connect.keep_alive / 2 or math.inf)
            if is_first := not self.is_usable:
                self._on_open()
            self.state, self.is_usable = State.OPEN, True
            self.opened.finish()
            if is_first:
                self._on_connected()

    def _consume(self, session: Session, now: float) -> None:
        was_connected = self._store.is_connected
        while session.has_input and ErrorRepliesCore.wants_data(self):
            try:
                with self._store.atomic():
                    self._unpack(session.take() or b"", now)
            except StoreError as error:
                return self.close(Disconnected(str(error)))
        if self.is_usable and not was_connected:
            self._on_connected()
        if session.peer_is_closing and not session.has_input:
            self._end(Disconnected(f"{self.dial_plan.address} ended the session"), now)

    def _unpack(self, payload: bytes, now: float) -> None:
        self._framer.feed(payload)
        try:
            for packet in self._framer:
                self._on_inner_packet(packet, now)
        except wire.MalformedPacket as error:
            self._framer = wire.Framer(self._decoder, self._framer.max_packet)
            self._end(self._protocol_error(f"a malformed packet ({error})"), now)

    def _on_inner_packet(self, packet: wire.Packet, now: float) -> None:
        if self.state is State.CLOSED:
            return
        if self._store.is_connected:
            self._dispatch(packet, now)
            return
        self._on_first_packet(packet, now)
        if self.state is State.OPEN:
            self._store.mark_connected()

    def _on_bulk(self, bulk: wire.Bulk, now: float) -> None:
        for packet in bulk.packets:
            self._on_inner_packet(packet, now)

    def _on_pingresp(self, _: wire.Pingresp, now: float) -> None:
        """`_on_bytes` has already noted that the broker is alive."""

    def _on_disconnect(self, packet: wire.Disconnect, now: float) -> None:
        reason = self.hooks.login.redact(packet.reason_string)
        why = self._explain(wire.DisconnectReason, packet.reason, reason)
        text = f"{self.dial_plan.address} ended the connection: {why}"
        error = Disconnected(text, code=packet.reason, reason=reason)
        if packet.reason and self._leave_by is not None and not self._store.is_extended:
            self.confirmations.refusal = error
        self._end(error, now)

    def _on_loss(self, error: TBusError) -> None:
        """Nothing is lost with a link."""

    def _packets_to_send(self, now: float) -> bytes:
        urgent, self._urgent = self._urgent, b""
        session, data = self._store.session, b""
        if not (self._is_attached and session) or self.state is State.LINGERING:
            return urgent
        with self._closing_on_store_error():
            if urgent and session.backlog:  # a ping, which would wait behind that
                session.repeat_ack()
                if not self._store.is_extended:  # such a broker may be silent while it is slow
                    self._give_up_at = math.inf
            elif urgent and not session.is_closing:
                session.send(urgent)
            if self._is_frame_due(session, now):
                self._synced_at = now if self.outbox.size >= _BURST_BYTES else None
                self._store.spool(self.outbox)
            self._store.commit()
            data = session.output(now)
        self._is_writing = bool(data)
        is_done = session.is_over or (self._is_suspending and not session.backlog)
        if self.state is State.CLOSING and is_done and not data:
            self.state, self._give_up_at = State.LINGERING, now + LINGER_SECONDS
        return data

    def _is_frame_due(self, session: Session, now: float) -> bool:
        """What comes while a frame is under way shares the next frame, and its sync."""
        if self._synced_at is not None:
            wait = min(_BATCH_FACTOR * (now - self._synced_at), _LONGEST_BATCH_SECONDS)
            self._synced_at, self._batch_until = None, now + wait
        is_idle = not session.backlog and now >= self._batch_until
        return self.outbox.size >= (1 if is_idle else BATCH_BYTES)

    def _begin_leaving(self, now: float) -> None:
        self.is_usable = False
        self.inbox.unload()
        self._leave_by, self._ping_at, self._urgent = now + CLIENT_REPLY_SECONDS, math.inf, b""
        if self._is_attached:
            self.state, self._give_up_at = State.CLOSING, self._leave_by
        elif self.state is State.HANDSHAKING:
            self._leave_socket(State.DIALING)  # its CONN may not have been written

    def _end(self, error: Disconnected, now: float) -> None:
        """The TBus connection is over, and the session follows it."""
        session = self._store.session
        if session is None or session.is_closing or self.state is State.CLOSED:
            return
        if not self._store.is_connected:
            return self.close(error)
        self.log.error(str(error))
        self._on_outage(error)
        self._ending = self._why_unusable = error
        self._is_suspending = False
        # An extended session's broker returns the frames that it has not handled.
        unsent = [] if self._store.is_extended else [it for _, it in session.unacknowledged()]
        if count := self._keep_unsent([*unsent, *self.outbox.frames()], str(error)):
            self.log.error(f"{count} messages that it may not have are kept as failed")
        self.outbox.clear()
        self._store.drop_drafts()
        session.close()
        self._begin_leaving(now)

    def _on_session_over(self) -> None:
        self._store.forget()
        if self._leave_by is not None:
            return self.close(None)
        # It was an earlier run's, whose close we have now finished.
        self._store.commit()
        self.inbox.load_filters()
        self._leave_socket(State.DIALING)

    def _on_reset(self, session: Session, code: int, reason: str | None, now: float) -> None:
        address, why = self.dial_plan.address, self._explain(self._retcp.ResetReason, code, reason)
        if not self._store.is_connected:
            if code != self._retcp.ResetReason.UNAVAILABLE:
                self.dial_plan.rule_out()
            return self._fail(Refused(f"{address} refused the session: {why}", code=code), now)
        if code == self._retcp.ResetReason.TOKEN_NEEDED:
            return self._on_token_needed(reason, now)
        if code not in (
            self._retcp.ResetReason.UNKNOWN_SESSION,
            self._retcp.ResetReason.OUT_OF_STEP,
        ):
            return self._fail(Disconnected(f"{address} refused the link: {why}", code=code), now)
        if session.is_closing and not session.backlog:
            return self._on_session_over()
        self._on_session_lost(session, code, why, now)

    def _may_be_elsewhere(self, stranger: Address) -> bool:
        """The session's own broker may only be restarting, and is waited for while it is valid."""
        is_news, plan = stranger not in self._strangers, self.dial_plan
        self._strangers.add(stranger)
        if stranger == plan.last_good or self._strangers.issuperset(plan.given):
            return False
        left = (self._validity or retcp.MAX_VALIDITY_SECONDS) - self._store.seconds_missed()
        if is_news and left > 0:
            wait = f"its own broker has {left:.0f} s to come back (session_validity)"
            self.log.error(f"{stranger} does not have the session: {wait}")
        return left > 0

    def _on_token_needed(self, reason: str | None, now: float) -> None:
        """RETCP-20. However this ends, the session stays for a connection with a better token."""
        if self._token_wanted_since is None:
            self._token_wanted_since = now
        if not self._has_shown_token:
            return self._leave_socket(State.DIALING)
        why = printable(reason or "its token no longer holds", 200)
        text = f"{self.dial_plan.address} keeps the session for a new token: {why}"
        is_running = self.opened.done
        error = (Disconnected if is_running else Refused)(text, code=NOT_AUTHORIZED, reason=reason)
        is_final = self.hooks.login.is_final_disconnect(NOT_AUTHORIZED)
        is_late = now > self._token_wanted_since + _TOKEN_WAIT_SECONDS
        self._fail(error, now, is_final=is_final or is_late)

    def _on_session_lost(self, session: Session, code: int, why: str, now: float) -> None:
        # Another broker is out of step too if a session of this name once failed to begin there.
        if self._may_be_elsewhere(address := self.dial_plan.address):
            return self._fail(Disconnected(f"{address} does not have the session"), now)
        text = f"{address} no longer has the session: {why}"
        self._store.commit()
        unsent = [*(payload for _, payload in session.unacknowledged()), *self.outbox.frames()]
        count = self._keep_unsent(unsent, f"it may not have arrived, for {text}")
        self._store.begin()  # this stores the name, which the broker needs to free the client id
        also = f", and {count} that were not acknowledged are kept as failed" if count else ""
        self.close(SessionLost(f"{text}; messages either way may be lost{also}", code=code))

    def _fail(self, error: TBusError, now: float, *, is_final: bool = False) -> None:
        if self._store.session and self._store.session.is_over:
            with self._closing_on_store_error():
                self._on_session_over()
        elif self._leave_by is None:
            super()._fail(error, now, is_final=is_final)
        elif self._is_suspending or self._ending:
            self.close(None)
        elif now < self._leave_by:
            if not self.dial_plan.advance():
                self.dial_plan.next_round(now)
            self._leave_socket(State.DIALING)
        else:
            self.close(Disconnected(f"{error}; the next connection will finish the session"))

    def _give_up(self, now: float) -> None:
        late = f"{self.dial_plan.address} in {CLIENT_REPLY_SECONDS} s"
        if self.state is State.CLOSING:
            self._fail(Disconnected(f"no acknowledgement from {late}"), now)
        else:
            super()._give_up(now)

    def _leave_socket(self, state: State) -> None:
        """Only the end of the session makes the broker forget anything."""
        (ErrorRepliesCore if state is State.CLOSED else Connection)._leave_socket(self, state)
        self._is_attached = self._is_writing = False
        if self._store.session:
            self._store.session.detach()
