"""The links to the ReTCP port, without I/O: handshakes, frames in, and frames out."""

import hashlib
import math
from dataclasses import dataclass
from typing import Any

from tbus.codec import wire
from tbus.codec.runtime import Framer, MalformedPacket
from tbus.sessions.session import LinkFault

from ...core.connection import Transport
from ...core.context import Context
from ...core.timers import Timer
from .endpoint import Endpoint
from .sessions import Sessions

_HANDSHAKE_SECONDS = 5
_HEADER_BYTES = 32  # more than any frame has beside its name or payload
_LARGEST_CONN = 20 << 10  # with a token, and so that a name that is too long gets its answer
_LARGEST_U32 = 0xFFFF_FFFF


@dataclass(eq=False, slots=True)
class _Link:
    transport: Transport
    peer: str
    framer: Framer[Any]
    last_heard: float
    endpoint: Endpoint | None = None
    answer: bytes = b""  # to its CONN, until the commit
    timer: Timer | None = None
    wake_at: float = math.inf
    unfinished: int = 0
    unsent: int = 0
    congested: bool = False
    is_reading: bool = True
    is_closed: bool = False


class Links:
    """A `link.Receiver`. Nothing but a Rset is written outside `settle`."""

    _sessions: Sessions

    def __init__(self, context: Context, frames: Any) -> None:
        self._context = context
        self._timers, self._log = context.timers, context.log
        self._frames = frames
        self._pending: dict[_Link, None] = {}  # without a CONN yet, oldest first
        self._attached: dict[Endpoint, _Link] = {}
        self._unfinished = 0  # bytes of frames that have not all arrived
        self._is_stopped = False
        context.after_freeze.append(self._after_freeze)

    def serve(self, sessions: Sessions) -> None:
        """Before any bytes come. Until the port is open, it may not be known which store to use."""
        self._sessions = sessions

    def accepted(self, transport: Transport, peer: str, now: float) -> _Link:
        self._timers.now = now
        link = _Link(transport, peer, Framer(self._frames.CODEC, _LARGEST_CONN), now)
        self._pending[link] = None
        link.timer = self._timers.start(_HANDSHAKE_SECONDS, self._on_timer, link)
        if len(self._pending) > (limit := self._context.settings.max_pending):
            self.drop_oldest_pending(
                f"{limit} links have sent no CONN, and this is the oldest", now
            )
        return link

    def received(self, link: _Link, data: bytes, now: float) -> None:
        if link.is_closed or self._is_stopped:
            return
        link.last_heard = self._timers.now = now
        link.framer.feed(data)
        try:
            for frame in link.framer:
                if link.endpoint is None:
                    self._greet(link, frame)
                elif not link.endpoint.session.is_over:
                    link.endpoint.session.receive(frame, now)
                    self._sessions.consume(link.endpoint)
                if link.is_closed:
                    return
            self._count_unfinished(link, link.framer.pending)
        except (MalformedPacket, LinkFault) as fault:
            self.refuse(link, str(fault), now)
        if link.endpoint:
            link.endpoint.session.note_bytes(now, is_unfinished=link.framer.pending > 0)
            self._sessions.note_change(link.endpoint)

    def writable(self, link: _Link) -> None:
        link.congested = False
        if link.endpoint:
            self._sessions.note_change(link.endpoint)

    def lost(self, link: _Link, why: str, now: float) -> None:
        self._timers.now = now
        endpoint = link.endpoint
        self._close(link)
        if endpoint is None or self._is_stopped:
            return
        if endpoint.session.is_over:
            self._sessions.forget(endpoint)
            self._sessions.note_change(endpoint)
        else:
            self._log.info("session away", id=endpoint.client_id, peer=link.peer, why=why)
            self._sessions.start_expiry(endpoint, endpoint.validity)

    def refuse(self, link: _Link, why: str, now: float) -> None:
        if not link.is_closed:
            self._context.note_refusal("link refused", peer=link.peer, why=why)
            self.lost(link, why, now)

    def drop_oldest_pending(self, why: str, now: float) -> None:
        if oldest := next(iter(self._pending), None):
            self.refuse(oldest, why, now)

    def settle(self) -> None:
        """Commit, and only then send the output that has been collected."""
        for endpoint in self._sessions.commit():
            if link := self._attached.get(endpoint):
                self._write(link, endpoint)

    def stop(self) -> None:
        """The sessions stay as they were last committed."""
        self._is_stopped = True
        for link in (*self._pending, *self._attached.values()):
            self._close(link)

    def _write(self, link: _Link, endpoint: Endpoint) -> None:
        session = endpoint.session
        if endpoint.token_problem and not session.is_over:  # RETCP-20
            return self.lost(link, endpoint.token_problem, self._timers.now)
        if not link.congested:
            data, link.answer = link.answer + session.output(self._timers.now), b""
            if data:
                link.transport.write(data)
        unsent_before, link.unsent = link.unsent, link.transport.unsent()
        endpoint.has_read |= link.unsent < unsent_before
        if session.is_over:
            self._sessions.forget(endpoint)
            self._close(link)
            return
        if link.is_reading != session.has_room:
            link.is_reading = session.has_room
            (link.transport.resume_reading if link.is_reading else link.transport.pause_reading)()
        self._set_timer(link, endpoint)

    def _greet(self, link: _Link, conn: Any) -> None:
        frames, sessions = self._frames, self._sessions
        if not isinstance(conn, frames.Conn) or conn.ack:
            raise LinkFault("the first frame must be a CONN without Ack")
        name = conn.peer_name.encode()
        is_named = frames.MIN_PEER_NAME_BYTES <= len(name) <= frames.MAX_PEER_NAME_BYTES
        if not (is_named and 0 < conn.window <= frames.MAX_WINDOW):
            return self._reset(link, conn, frames.ResetReason.BAD_HANDSHAKE)
        # The name is a credential, so the file has only its hash.
        key = hashlib.sha256(conn.connection_id.to_bytes(4) + name).digest()
        if (endpoint := sessions.by_key.get(key)) and (older := self._attached.get(endpoint)):
            self.lost(older, "a newer link took over", self._timers.now)
        if not conn.reconn:
            if (endpoint := sessions.begin(key, conn.first_sequence)) is None:
                return self._reset(link, conn, frames.ResetReason.UNAVAILABLE)
        elif endpoint is None or endpoint.session.is_over:
            return self._reset(link, conn, frames.ResetReason.UNKNOWN_SESSION)
        elif objection := sessions.clients.renew(endpoint, conn.token):
            return self._reset(link, conn, frames.ResetReason.TOKEN_NEEDED, objection)
        elif not endpoint.session.can_resume_at(conn.ack_number):
            count = endpoint.session.resume_gap(conn.ack_number)
            why = (
                f"the {'broker' if count > 0 else 'client'}'s store has lost {abs(count)} frames:"
                " it is damaged, or an older copy"
            )
            sessions.end(endpoint, why, is_fault=True)
            return self._reset(link, conn, frames.ResetReason.OUT_OF_STEP, why)
        self._attach(link, endpoint, conn)

    def _attach(self, link: _Link, endpoint: Endpoint, conn: Any) -> None:
        del self._pending[link]
        self._timers.cancel(link.timer)
        link.endpoint, self._attached[endpoint], endpoint.peer = endpoint, link, link.peer
        if endpoint.connection:
            endpoint.connection.peer = link.peer
        largest = max(self._context.settings.max_packet, wire.GUARANTEED_PACKET_BYTES)
        link.framer.max_packet = largest + _HEADER_BYTES
        endpoint.session.attach(conn.window, self._timers.now, conn.ack_number)
        self._sessions.grant(endpoint, conn.validity)
        limits = {}
        if conn.extended:  # RETCP-18
            self._sessions.extend(endpoint)
            for name in ("max_packet", "max_topic_length", "max_topic_depth"):
                limits[name] = min(getattr(self._context.settings, name), _LARGEST_U32)
        link.answer = self._answer(
            conn,
            validity=endpoint.validity,
            window=self._frames.DEFAULT_WINDOW,
            ack_number=endpoint.session.ack_number if conn.reconn else None,
            **limits,
        )
        event = "session resumed" if conn.reconn else "session begun"
        self._log.info(event, id=endpoint.client_id, peer=link.peer, validity=endpoint.validity)

    def _reset(self, link: _Link, conn: Any, reason: Any, why: str = "") -> None:
        fields = {"reason": reason, "why": why if conn.extended else None}
        link.transport.write(self._answer(conn, rset=True, validity=0, window=0, **fields))
        self.refuse(link, f"Rset: {reason.name.lower().replace('_', ' ')}", self._timers.now)

    def _answer(self, conn: Any, **fields: object) -> bytes:
        answer = self._frames.Conn(
            ack=True,
            extended=conn.extended,
            reconn=conn.reconn,
            connection_id=conn.connection_id,
            peer_name=conn.peer_name,
            first_sequence=conn.first_sequence,
            **fields,
        )
        return bytes(self._frames.CODEC.encode(answer))

    def _count_unfinished(self, link: _Link, size: int) -> None:
        self._unfinished += size - link.unfinished
        link.unfinished = size
        limit = self._context.settings.max_total
        if size > _LARGEST_CONN and self._unfinished > max(limit, size):
            raise LinkFault(f"unfinished frames are over the limit of {limit} bytes")

    def _set_timer(self, link: _Link, endpoint: Endpoint) -> None:
        due = min(endpoint.session.deadline, link.last_heard + (endpoint.idle_timeout or math.inf))
        if due < link.wake_at:
            self._timers.cancel(link.timer)
            link.timer = self._timers.start(due - self._timers.now, self._on_timer, link)
            link.wake_at = due

    def _after_freeze(self, seconds: float) -> None:
        """The broker was frozen, which is no client's fault."""
        for link in self._pending:
            self._timers.cancel(link.timer)
            link.timer = self._timers.start(_HANDSHAKE_SECONDS, self._on_timer, link)
        for endpoint, link in self._attached.items():
            link.last_heard = min(link.last_heard + seconds, self._timers.now)
            endpoint.has_read = True

    def _on_timer(self, link: _Link) -> None:
        endpoint, now = link.endpoint, self._timers.now
        link.wake_at = math.inf
        if endpoint is None:
            return self.refuse(link, f"no CONN in {_HANDSHAKE_SECONDS} s", now)
        if endpoint.is_paused:
            link.last_heard = now  # the broker's own pause is not the peer's silence
        if endpoint.idle_timeout and now >= link.last_heard + endpoint.idle_timeout:
            return self.lost(link, "the keep-alive ran out", now)
        try:
            endpoint.session.tick(now, is_write_blocked=link.transport.unsent() > 0)
        except LinkFault as fault:
            self.refuse(link, str(fault), now)
        self._sessions.note_change(endpoint)

    def _close(self, link: _Link) -> None:
        if link.is_closed:
            return
        link.is_closed = True
        self._pending.pop(link, None)
        self._timers.cancel(link.timer)
        self._count_unfinished(link, 0)
        if link.endpoint:
            del self._attached[link.endpoint]
            link.endpoint.session.detach()
            link.endpoint = None
        link.transport.close()
