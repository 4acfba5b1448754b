"""The life of the connection, without I/O: bytes and the time go in, bytes come out."""

import copy
import math
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TYPE_CHECKING, Any

from . import wire
from ._address import Address
from ._errors import (
    Disconnected,
    ProtocolError,
    Refused,
    TBusError,
    TimedOut,
    TlsError,
    dialect_hint,
    explain,
)
from ._extensions.auth import Credentials, Token
from ._extensions.constants import SESSION_SCHEME
from ._log import Log
from ._outbox import Outbox
from ._outcome import Outcome
from ._progress import Gauge, Progress
from ._route import Route
from .runtime import Decoder
from .wire import CLIENT_REPLY_SECONDS, CODEC

if TYPE_CHECKING:
    from ssl import SSLContext

    from ._inbox import Message
    from ._tls import Channel

MAX_QUEUED_BYTES = 64 << 20
# How long the broker has to close its end, if no message depends on that.
LINGER_SECONDS = 1.0
_PINGRESP = CODEC.encode(wire.Pingresp())


@dataclass(frozen=True, kw_only=True)
class Options:
    client_id: str
    address: Address
    tls: "SSLContext | None" = None
    logging: bool = False
    bulking: bool = True
    bulk_window: bool = False
    reconnect: bool = False
    on_unconfirmed: "Callable[[list[Message]], object] | None" = None
    follow_redirects: bool = False
    max_queued_bytes: int = MAX_QUEUED_BYTES
    error_replies: bool = False
    token: Token | None = field(default=None, repr=False)
    allow_plain_token: bool = False
    has_session: bool = False
    session_store: str | os.PathLike[str] | None = None
    session_validity: int | None = None
    handler_attempts: int | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.client_id, str) and self.client_id):
            raise ValueError("the client id must be a str that is not empty")
        if not (isinstance(self.address.port, int) and 0 < self.address.port <= 0xFFFF):
            raise ValueError(f"the port must be from 1 to 65535, not {self.address.port!r}")
        if self.max_queued_bytes < 1:
            raise ValueError("max_queued_bytes must be above 0")
        if not self.has_session and (self.session_store, self.session_validity) != (None, None):
            raise ValueError(f"session_store and session_validity need a {SESSION_SCHEME} host")
        if not self.has_session and self.handler_attempts is not None:
            raise ValueError(f"handler_attempts needs a {SESSION_SCHEME} host")


class State(Enum):
    CLOSED = auto()
    DIALING = auto()  # a socket to `route.address` is wanted, from `route.dial_at` on
    GREETING = auto()
    OPEN = auto()
    CLOSING = auto()  # what is queued goes out, and DISCONNECT last
    LINGERING = auto()  # closing with bytes unread would reset the connection, and lose ours


class Connection:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.log = Log(options.client_id, options.logging)
        self.outbox = Outbox(bulking=options.bulking, window=options.bulk_window)
        self.route = Route(options.address)
        self.state = State.CLOSED
        # Whether calls are taken: from the first CONNACK to the end, through any reconnecting.
        self.is_usable = False
        self.opened = Outcome()
        self.closed = Outcome()
        self.closed.finish()
        self._why_unusable = Disconnected("not connected: call connect_to_broker() first")
        self._connect = wire.Connect(keep_alive=0, client_id=options.client_id)
        self._credentials = Credentials(
            options.token, may_leave_host=options.allow_plain_token or options.tls is not None
        )
        self._decoder: Decoder[wire.Packet] = CODEC
        self._framer = wire.Framer(self._decoder)
        self._channel: Channel | None = None
        self._urgent = b""  # goes ahead of the outbox
        self._ping_at = self._give_up_at = math.inf
        self._progress = Progress()
        self._was_reset = False
        self.is_reading = True
        self._on_packet: dict[type, Callable[[Any, float], None]] = {
            wire.Bulk: self._on_bulk,
            wire.Pingresp: self._on_pingresp,
            wire.Disconnect: self._on_disconnect,
        }

    @property
    def needs_socket(self) -> bool:
        return self.state is not State.CLOSED and self.state is not State.DIALING

    def why_unusable(self) -> Disconnected:
        return copy.copy(self._why_unusable)

    def start(self, clean_start: bool, keep_alive: int) -> None:
        if self.state is not State.CLOSED:
            raise TBusError("already connected: call disconnect() first")
        connect = wire.Connect(
            clean_start=clean_start, keep_alive=keep_alive, client_id=self.options.client_id
        )
        CODEC.encode(connect)  # a bad argument raises here, in the caller
        if objection := self._credentials.objection_to(self.options.address.host):
            raise objection
        self._connect = connect
        self.route = Route(self.options.address)
        self.opened, self.closed = Outcome(), Outcome()
        self.state = State.DIALING

    def stop(self, code: int, reason: str, now: float) -> None:
        farewell = wire.Disconnect(reason=code, reason_string=reason or None)
        if self.state is State.OPEN:
            self.outbox.add(farewell)
            self.state, self.is_usable = State.CLOSING, False
            self._why_unusable = Disconnected("the client has disconnected")
            self._ping_at, self._give_up_at = math.inf, now + CLIENT_REPLY_SECONDS
        elif self.state in (State.DIALING, State.GREETING):
            unsent = Disconnected("disconnected while reconnecting, with messages unsent")
            self.close(unsent if self.has_backlog() else None)

    def has_backlog(self) -> bool:
        """Whether messages or requests wait for a connection, or for the pause after a break."""
        if self.state is State.OPEN:
            return self.outbox.is_blocked
        return any(CODEC.packet_type(each, 0) == wire.Publish.TYPE for each in self.outbox.frames())

    def socket_opened(
        self, now: float, peer: str = "", measure: Callable[[], Gauge] = Gauge
    ) -> None:
        """`peer` is the IP address at the other end."""
        if objection := self._credentials.objection_to(peer):
            return self._fail(objection, now, is_final=self.route.address == self.options.address)
        self._progress, self._was_reset = Progress(measure), False
        largest = max(self.options.max_queued_bytes, 4 * wire.GUARANTEED_PACKET_BYTES)
        self._framer = wire.Framer(self._decoder, largest)
        try:
            self._urgent = self._greeting()
        except Disconnected as error:
            self._fail(error, now)
            return
        self._give_up_at = now + CLIENT_REPLY_SECONDS
        self.state = State.GREETING
        if self.options.tls:
            from ._tls import Channel

            try:
                self._channel = Channel(self.options.tls, self.route.address.host)
            except (OSError, ValueError) as error:  # a context or a name that TLS cannot use
                self.close(TlsError(f"no TLS connection to {self.route.address}: {error}"))

    def socket_failed(self, cause: Exception | None, now: float) -> None:
        """It could not be opened, it broke, or (with no cause) the broker closed it."""
        address = self.route.address
        why = (
            getattr(cause, "strerror", None) or str(cause or "closed by the broker") or "timed out"
        )
        self._was_reset = cause is not None
        if self.state is State.LINGERING and not (cause and self._awaits_close()):
            self.close(None)
        elif self.state is State.DIALING:
            self._fail(Disconnected(f"cannot connect to {address}: {why}"), now)
        elif self.state is State.GREETING and self._channel:
            self._fail_tls(self._channel, now)
        elif self.state is State.GREETING:
            hint = f"if it expects TLS, use tbuss://; {dialect_hint(address)}"
            text = f"no CONNACK from {address}: {why}; {hint}"
            self._fail(Disconnected(text), now)
        elif self.state is not State.CLOSED:
            self._fail(Disconnected(f"lost the connection to {address}: {why}"), now)

    def receive(self, data: bytes, now: float) -> None:
        channel = self._channel
        data = channel.decrypt(data) if channel else data
        self._on_progress(now, is_pingresp=data == _PINGRESP and not self._progress.has_backlog)
        self._on_bytes(data, now)
        if channel and channel.is_ended and self.needs_socket:
            self.socket_failed(OSError(channel.fault) if channel.fault else None, now)

    def _greeting(self) -> bytes:
        return self._credentials.encode(self._connect)

    def _on_bytes(self, data: bytes, now: float) -> None:
        self._framer.feed(data)
        try:
            for packet in self._framer:
                if self.state is State.OPEN or isinstance(packet, wire.Disconnect):
                    self._dispatch(packet, now)
                elif self.state is State.GREETING:
                    self._on_first_packet(packet, now)
                elif not self.needs_socket:
                    return
        except wire.MalformedPacket as error:
            if self.needs_socket:
                self._fail(self._nonsense(f"a malformed packet ({error})"), now)

    def data_to_send(self, now: float) -> bytes:
        """Ask again only when all that was given before is written."""
        channel = self._channel
        if channel is None:
            return self._packets_to_send(now)
        if self.state is State.LINGERING:
            return b""  # the socket takes no more, not even an alert
        if owed := channel.outgoing():
            return owed
        if channel.can_encrypt:
            channel.encrypt(self._packets_to_send(now))
        return channel.outgoing()

    def _packets_to_send(self, now: float) -> bytes:
        if self._urgent:
            data, self._urgent = self._urgent, b""
            return data
        if self.state is State.OPEN:
            return self.outbox.take()
        if self.state is not State.CLOSING:
            return b""
        data = self.outbox.take()
        is_needed = data or self._awaits_close()
        self._give_up_at = now + (CLIENT_REPLY_SECONDS if is_needed else LINGER_SECONDS)
        if not data:
            self.state = State.LINGERING
        return data

    def set_reading(self, is_reading: bool, now: float) -> None:
        """An answer that we do not read is not the broker's fault."""
        if not self.is_reading and self.state is State.OPEN:
            self._on_progress(now)
        self.is_reading = is_reading

    def next_deadline(self) -> float:
        return min(self._ping_at, self._give_up_at, self._progress.sample_at)

    def tick(self, now: float) -> None:
        self.set_reading(self.is_reading, now)
        if now >= self._progress.sample_at and self._progress.has_moved(now):
            self._on_progress(now)
        if now >= self._give_up_at:
            self._give_up(now)
        elif now >= self._ping_at:  # CLI-2
            self._urgent = CODEC.encode(wire.Pingreq())
            self._ping_at = now + (self._connect.keep_alive / 2 or math.inf)
            self._give_up_at = min(self._give_up_at, now + CLIENT_REPLY_SECONDS)
        if self.needs_socket and self._awaits_reply():
            self._progress.expect(now)
        else:
            self._progress.rest()

    def close(self, error: TBusError | None) -> None:
        """End at once, and for good."""
        if isinstance(error, Disconnected):
            self._why_unusable = error
        elif self.opened.done or error is None:
            self._why_unusable = Disconnected("the client has disconnected")
        if error and self.is_usable:
            self.log.error(str(error))
        else:
            self.log.info(str(error or "disconnected"))
        self._leave_socket(State.CLOSED)
        self.is_usable = False
        self.outbox.clear()
        if not self.opened.done:
            self.opened.finish(error or self._why_unusable)
        self.closed.finish(error)

    def _awaits_reply(self) -> bool:
        return self._give_up_at < math.inf

    def _awaits_close(self) -> bool:
        """Whether only the broker's close can show that it has taken all messages."""
        return False

    def _on_progress(self, now: float, *, is_pingresp: bool = False) -> None:
        """Bytes have moved, so the link is alive, and its deadlines start again (CLI-2)."""
        is_waiting = self.state is not State.LINGERING or self._awaits_close()
        if is_waiting and self._give_up_at < math.inf:
            self._give_up_at = now + CLIENT_REPLY_SECONDS

    def _on_loss(self, error: TBusError) -> None:
        """A socket that was in use has ended, other than as this client asked."""

    def _resume(self, now: float) -> None:
        """The connection is back after a break."""

    def _on_open(self) -> None:
        """The broker has accepted a connection."""

    def _fail_tls(self, channel: "Channel", now: float) -> None:
        address = self.route.address
        error = TlsError(f"no TLS connection to {address}: {channel.why_unanswered()}")
        # A broker that only hung up may be restarting, and one that we were sent to is dispensable.
        self._fail(error, now, is_final=bool(channel.fault) and address == self.options.address)

    def _fail(self, error: TBusError, now: float, *, is_final: bool = False) -> None:
        is_news = self.state is State.OPEN or (self.is_usable and isinstance(error, TlsError))
        tell = self.log.error if is_news else self.log.info
        if self.state in (State.OPEN, State.CLOSING, State.LINGERING):
            self._on_loss(error)
        if self.state in (State.DIALING, State.GREETING) and self.route.advance():
            tell(f"{error}; trying {self.route.address}")
        elif self.is_usable and self.options.reconnect and not is_final:
            tell(f"{error}; reconnecting")
            self.route.next_round(now)
        else:
            self.close(error)
            return
        self._leave_socket(State.DIALING)

    def _leave_socket(self, state: State) -> None:
        self.state = state
        self._channel = None
        self._urgent = b""
        self._ping_at = self._give_up_at = math.inf
        self._progress = Progress()

    def _give_up(self, now: float) -> None:
        late = f"{self.route.address} in {CLIENT_REPLY_SECONDS} s"
        self._was_reset = True
        if self.state is State.LINGERING and not self._awaits_close():
            self.close(None)
        elif self.state is State.LINGERING:
            self._fail(Disconnected(f"no sign of the last messages having reached {late}"), now)
        elif self.state is State.CLOSING:
            self._fail(Disconnected(f"could not send what was queued to {late}"), now)
        elif self._channel and not self._channel.is_established:
            self._fail(TimedOut(f"no TLS handshake with {late}: it may not speak TLS"), now)
        elif self.state is State.GREETING:
            self._fail(TimedOut(f"no CONNACK from {late}"), now)
        else:
            self._fail(Disconnected(f"no PINGRESP from {late}"), now)

    def _nonsense(self, what: str) -> ProtocolError:
        address = self.route.address
        return ProtocolError(f"{address} sent {what}; {dialect_hint(address)}")

    def _dispatch(self, packet: wire.Packet, now: float) -> None:
        if on_packet := self._on_packet.get(type(packet)):
            on_packet(packet, now)

    def _on_first_packet(self, packet: wire.Packet, now: float) -> None:
        if not isinstance(packet, wire.Connack):
            self._fail(self._nonsense(f"{packet.NAME} before CONNACK"), now)
        elif packet.reason != wire.ConnackReason.SUCCESS:
            self._on_refusal(packet, now)
        else:
            self.log.info(f"connected to {self.route.address}")
            self._give_up_at = math.inf
            self._ping_at = now + (self._connect.keep_alive / 2 or math.inf)
            self._connect.clean_start = False  # a reconnection must not cancel what is open
            if self.is_usable:
                self._resume(now)
            else:
                self._on_open()
            self.route.arrived()
            self.state, self.is_usable = State.OPEN, True
            self.opened.finish()

    def _on_refusal(self, connack: wire.Connack, now: float) -> None:
        address, code = self.route.address, connack.reason
        reason = self._credentials.redact(connack.reason_string)
        why = explain(wire.ConnackReason, code, reason) + self._credentials.hint(code)
        if code == wire.ConnackReason.MALFORMED_PACKET:
            why += f"; {dialect_hint(address)}"
        elif code == wire.ConnackReason.CLIENT_LIMIT_REACHED and self.options.follow_redirects:
            self.route.refer(connack.server_reference or "", self._may_follow)
        error = Refused(f"{address} refused the connection: {why}", code=code, reason=reason)
        if self._credentials.is_final_refusal(code):
            self.close(error)
        else:
            self._fail(error, now)

    def _may_follow(self, target: Address) -> bool:
        if objection := self._credentials.objection_to(target.host):
            self.log.error(f"not following a redirect: {objection}")
        return objection is None

    def _on_bulk(self, bulk: wire.Bulk, now: float) -> None:
        for packet in bulk.packets:
            if self.state is State.OPEN:
                self._dispatch(packet, now)

    def _on_pingresp(self, _: wire.Pingresp, now: float) -> None:
        self._give_up_at = math.inf

    def _on_disconnect(self, packet: wire.Disconnect, now: float) -> None:
        address, code = self.route.address, packet.reason
        if self.state is State.LINGERING and code == wire.DisconnectReason.NORMAL:
            self.close(None)
        elif self.needs_socket:
            reason = self._credentials.redact(packet.reason_string)
            why = explain(wire.DisconnectReason, code, reason)
            if code == wire.DisconnectReason.UNSPECIFIED_ERROR and _may_be_dialect(reason):
                why += f"; {dialect_hint(address)}"
            text = f"{address} ended the connection: {why}"
            is_final = self._credentials.is_final_disconnect(code)
            self._fail(Disconnected(text, code=code, reason=reason), now, is_final=is_final)


def _may_be_dialect(reason: str | None) -> bool:
    return not reason or "malformed" in reason.lower()
