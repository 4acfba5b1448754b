"""The life of the connection, without I/O: bytes and the time go in, bytes come out."""

import copy
import math
from collections.abc import Callable
from enum import Enum, IntEnum, auto
from typing import TYPE_CHECKING, Any

from tbus.codec import wire
from tbus.codec.runtime import Decoder
from tbus.codec.wire import CLIENT_REPLY_SECONDS
from tbus.common.address import Address

from ..errors import (
    Disconnected,
    ProtocolError,
    Refused,
    TBusError,
    TimedOut,
    TlsError,
    dialect_hint,
    explain,
)
from .dialing import DialPlan
from .hooks import Hooks, SideChannel
from .log import Log
from .options import Options
from .outbox import Outbox
from .outcome import Outcome
from .packet_limit import PacketLimit, stated_in
from .progress import ProgressMonitor, SocketCounters

if TYPE_CHECKING:
    from tbus.common.tls import Channel

# How long the broker has to close its end, if no message depends on that.
LINGER_SECONDS = 1.0


class State(Enum):
    CLOSED = auto()
    DIALING = auto()  # waiting for a socket: `dial_plan` says where to and when
    HANDSHAKING = auto()  # CONNECT is sent, and CONNACK is awaited
    OPEN = auto()
    CLOSING = auto()  # what is queued goes out, and DISCONNECT last
    LINGERING = auto()  # until the broker closes: a reset could lose the bytes that we sent


_WITHOUT_SOCKET = (State.CLOSED, State.DIALING)


class Connection:
    def __init__(self, options: Options, hooks: Hooks) -> None:
        self.options = options
        self.hooks = hooks
        self.codec = options.wire_format.codec
        self.log = Log(options.client_id, options.logging)
        self.outbox = Outbox(self.codec, bulking=options.bulking, window=options.bulk_window)
        self.dial_plan = DialPlan(options.addresses)
        self.retry_until = -math.inf  # for the first connection
        self.packet_limit = PacketLimit.of(options.max_packet, None)
        self.state = State.CLOSED
        # Whether calls are taken: from the first CONNACK to the end, through any reconnecting.
        self.is_usable = False
        self.opened = Outcome()
        self.closed = Outcome()
        self.closed.finish()
        self._why_unusable = Disconnected("not connected: call connect_to_broker() first")
        self._connect = wire.Connect(keep_alive=0, client_id=options.client_id)
        self._pingresp = self.codec.encode(wire.Pingresp())
        self._decoder: Decoder[wire.Packet] = self.codec
        self._framer = wire.Framer(self._decoder)
        self._channel: Channel | None = None
        self._urgent = b""  # goes ahead of the outbox
        self._ping_at = self._give_up_at = math.inf
        self._progress = ProgressMonitor()
        self._was_reset = False
        self.is_reading = True
        self.side: SideChannel | None = None
        # The shell's. It may set `side`, and gives the bytes to send first.
        self.on_connack: Callable[[wire.Connack], bytes] = lambda _: b""
        self._on_packet: dict[int, Callable[[Any, float], None]] = {
            wire.Bulk.TYPE: self._on_bulk,
            wire.Pingresp.TYPE: self._on_pingresp,
            wire.Disconnect.TYPE: self._on_disconnect,
        }

    @property
    def needs_socket(self) -> bool:
        return self.state not in _WITHOUT_SOCKET

    def why_unusable(self) -> Disconnected:
        return copy.copy(self._why_unusable)

    def start(self, clean_start: bool, keep_alive: int) -> None:
        if self.state is not State.CLOSED:
            raise TBusError("already connected: call disconnect() first")
        connect = wire.Connect(
            clean_start=clean_start, keep_alive=keep_alive, client_id=self.options.client_id
        )
        self.codec.encode(connect)  # a bad argument raises here, in the caller
        for address in self.options.addresses:
            if objection := self.hooks.login.objection_to(address.host):
                raise objection
        self._connect = connect
        self.dial_plan = DialPlan(self.options.addresses)
        self.opened, self.closed = Outcome(), Outcome()
        self.state = State.DIALING

    def stop(self, code: int, reason: str, now: float) -> None:
        disconnect = wire.Disconnect(reason=code, reason_string=reason or None)
        if self.state is State.OPEN:
            self.outbox.add_last(self.codec.encode(disconnect))
            self.state, self.is_usable = State.CLOSING, False
            self._why_unusable = Disconnected("the client has disconnected")
            self._ping_at, self._give_up_at = math.inf, now + CLIENT_REPLY_SECONDS
        elif self.state in (State.DIALING, State.HANDSHAKING):
            unsent = Disconnected("disconnected while reconnecting, with messages unsent")
            self.close(unsent if self.has_backlog() else None)

    def has_backlog(self) -> bool:
        """Whether messages or requests wait for a connection, or for the pause after a break."""
        if self.state is State.OPEN:
            return self.outbox.is_blocked
        return wire.Publish.TYPE in map(self.codec.packet_type, self.outbox.frames())

    def socket_opened(
        self, now: float, peer: str = "", measure: Callable[[], SocketCounters] = SocketCounters
    ) -> None:
        """`peer` is the IP address at the other end."""
        if objection := self.hooks.login.objection_to(peer):
            self.dial_plan.rule_out()
            return self._fail(objection, now)
        self._progress, self._was_reset = ProgressMonitor(measure), False
        largest = max(self.options.max_queued_bytes, 4 * wire.GUARANTEED_PACKET_BYTES)
        self._framer = wire.Framer(self._decoder, largest)
        try:
            self._urgent = self._handshake()
        except Disconnected as error:
            self._fail(error, now)
            return
        self._give_up_at = now + CLIENT_REPLY_SECONDS
        self.state = State.HANDSHAKING
        if self.options.tls:
            from tbus.common.tls import Channel

            try:
                self._channel = Channel(self.options.tls, self.dial_plan.address.host)
            except (OSError, ValueError) as error:  # a context or a name that TLS cannot use
                self.dial_plan.rule_out()
                self._fail(TlsError(f"no TLS connection to {self.dial_plan.address}: {error}"), now)

    def socket_failed(self, cause: Exception | None, now: float) -> None:
        """It could not be opened, it broke, or (with no cause) the broker closed it."""
        address = self.dial_plan.address
        why = (
            getattr(cause, "strerror", None) or str(cause or "closed by the broker") or "timed out"
        )
        self._was_reset = cause is not None
        if self.state is State.LINGERING and not (cause and self._awaits_close()):
            self.close(None)
        elif self.state is State.DIALING:
            if isinstance(cause, ValueError):  # a host name that has no encoding
                self.dial_plan.rule_out()
            self._fail(Disconnected(f"cannot connect to {address}: {why}"), now)
        elif self.state is State.HANDSHAKING and self._channel:
            self._fail_tls(self._channel, now)
        elif self.state is State.HANDSHAKING:
            hint = f"if it expects TLS, use tbuss://; {dialect_hint(address)}"
            text = f"no CONNACK from {address}: {why}; {hint}"
            self._fail(Disconnected(text), now)
        elif self.state is not State.CLOSED:
            self._fail(Disconnected(f"lost the connection to {address}: {why}"), now)

    def receive(self, data: bytes, now: float) -> None:
        channel = self._channel
        data = channel.decrypt(data) if channel else data
        self._on_progress(
            now, is_pingresp=data == self._pingresp and not self._progress.has_backlog
        )
        self._on_bytes(data, now)
        if channel and channel.is_ended and self.needs_socket:
            self.socket_failed(OSError(channel.fault) if channel.fault else None, now)

    def _handshake(self) -> bytes:
        return self.hooks.login.encode(self._connect)

    def _on_bytes(self, data: bytes, now: float) -> None:
        self._framer.feed(data)
        open_state = State.OPEN  # looking up an enum's member is slow, and this path is hot
        try:
            for packet in self._framer:
                if self.state is open_state or isinstance(packet, wire.Disconnect):
                    self._dispatch(packet, now)
                elif self.state is State.HANDSHAKING:
                    self._on_first_packet(packet, now)
                elif not self.needs_socket:
                    return
        except wire.MalformedPacket as error:
            if self.needs_socket:
                self._fail(self._protocol_error(f"a malformed packet ({error})"), now)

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

    def tick(self, now: float) -> None:
        if not self.is_reading:
            self.set_reading(False, now)
        if now >= self._progress.sample_at and self._progress.has_moved(now):
            self._on_progress(now)
        if now >= self._give_up_at:
            self._give_up(now)
        elif now >= self._ping_at:  # CLI-2
            self._urgent = self.codec.encode(wire.Pingreq())
            self._ping_at = now + (self._connect.keep_alive / 2 or math.inf)
            self._give_up_at = min(self._give_up_at, now + CLIENT_REPLY_SECONDS)
        if self._awaits_reply() and self.needs_socket:
            self._progress.expect(now)
        else:
            self._progress.stop()

    def close(self, error: TBusError | None) -> None:
        """End at once, and for good."""
        if isinstance(error, Disconnected):
            self._why_unusable = error
        elif self.opened.done or error is None:
            self._why_unusable = Disconnected("the client has disconnected")
        if error and self.is_usable:
            self.log.error(str(error))
            self._on_outage(error)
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
        if self._give_up_at == math.inf:
            return
        if self.state is not State.LINGERING or self._awaits_close():
            self._give_up_at = now + CLIENT_REPLY_SECONDS

    def _on_loss(self, error: TBusError) -> None:
        """A socket that was in use has ended, other than as this client asked."""

    def _on_outage(self, error: TBusError) -> None:
        """The connection is down, or still is, and this client has not asked for that."""

    def _limit_packets(self, stated: int | None) -> None:
        self.packet_limit = PacketLimit.of(self.options.max_packet, stated)
        self.outbox.limit_bulks(self.packet_limit.size)

    def _resume(self, now: float) -> None:
        """The connection is back after a break."""

    def _on_open(self) -> None:
        """The broker has accepted a connection."""

    def _fail_tls(self, channel: "Channel", now: float) -> None:
        address = self.dial_plan.address
        error = TlsError(f"no TLS connection to {address}: {channel.why_unanswered()}")
        if channel.fault:  # a broker that only hung up may be restarting
            self.dial_plan.rule_out()
        self._fail(error, now)

    def _fail(self, error: TBusError, now: float, *, is_final: bool = False) -> None:
        """Dial the next broker, or begin another round, or end. With `is_final`, only end."""
        plan, is_first = self.dial_plan, not self.opened.done
        is_error = self.state is State.OPEN or (self.is_usable and isinstance(error, TlsError))
        log = self.log.error if is_error else self.log.info
        if self.state in (State.OPEN, State.CLOSING, State.LINGERING):
            self._on_loss(error)
        if self.is_usable:
            self._on_outage(error)
        if is_first and isinstance(error, ProtocolError):
            plan.rule_out()
        plan.note_failure(error)
        is_first_round, is_late = plan.down_since is None, is_first and now >= self.retry_until
        if is_final:
            return self.close(error)
        if (is_first_round or not is_late) and plan.advance():
            log(f"{error}; trying {plan.address}")
        elif plan.has_hope and self.is_usable and self.options.reconnect:
            log(f"{error}; reconnecting")
            plan.next_round(now)
        elif plan.has_hope and is_first and not is_late:
            (self.log.error if is_first_round else log)(f"{plan.summary(error)}; retrying")
            plan.next_round(now)
            plan.dial_at = min(plan.dial_at, self.retry_until)
        else:
            return self.close(plan.summary(error))
        self._leave_socket(State.DIALING)

    def _leave_socket(self, state: State) -> None:
        self.state = state
        self._channel = self.side = None
        self._urgent = b""
        self._ping_at = self._give_up_at = math.inf
        self._progress = ProgressMonitor()

    def _give_up(self, now: float) -> None:
        late = f"{self.dial_plan.address} in {CLIENT_REPLY_SECONDS} s"
        self._was_reset = True
        if self.state is State.LINGERING and not self._awaits_close():
            self.close(None)
        elif self.state is State.LINGERING:
            self._fail(Disconnected(f"no sign of the last messages having reached {late}"), now)
        elif self.state is State.CLOSING:
            self._fail(Disconnected(f"could not send what was queued to {late}"), now)
        elif self._channel and not self._channel.is_established:
            self._fail(TimedOut(f"no TLS handshake with {late}: it may not speak TLS"), now)
        elif self.state is State.HANDSHAKING:
            self._fail(TimedOut(f"no CONNACK from {late}"), now)
        else:
            self.dial_plan.pass_over()
            self._fail(Disconnected(f"no PINGRESP from {late}"), now)

    def _explain(self, table: type[IntEnum], code: int, reason: str | None) -> str:
        return explain(self.options.wire_format, table, code, reason)

    def _protocol_error(self, what: str) -> ProtocolError:
        address = self.dial_plan.address
        return ProtocolError(f"{address} sent {what}; {dialect_hint(address)}")

    def _dispatch(self, packet: wire.Packet, now: float) -> None:
        if on_packet := self._on_packet.get(packet.TYPE):
            on_packet(packet, now)

    def _on_first_packet(self, packet: wire.Packet, now: float) -> None:
        if not isinstance(packet, wire.Connack):
            self._fail(self._protocol_error(f"{packet.NAME} before CONNACK"), now)
        elif packet.reason != wire.ConnackReason.SUCCESS:
            self._on_refusal(packet, now)
        else:
            self.log.info(f"connected to {self.dial_plan.address}")
            self._give_up_at = math.inf
            self._ping_at = now + (self._connect.keep_alive / 2 or math.inf)
            self._connect.clean_start = False  # a reconnection must not cancel what is open
            self._limit_packets(stated_in(packet))
            self._urgent = self.on_connack(packet)
            if self.is_usable:
                self._resume(now)
            else:
                self._on_open()
            self.dial_plan.note_connected()
            self.state, self.is_usable = State.OPEN, True
            self.opened.finish()

    def _on_refusal(self, connack: wire.Connack, now: float) -> None:
        address, code = self.dial_plan.address, connack.reason
        reason = self.hooks.login.redact(connack.reason_string)
        why = self._explain(wire.ConnackReason, code, reason) + self.hooks.login.hint(code)
        if code == wire.ConnackReason.MALFORMED_PACKET:
            why += f"; {dialect_hint(address)}"
        elif code == wire.ConnackReason.CLIENT_LIMIT_REACHED and self.options.follow_redirects:
            self.dial_plan.add_referrals(connack.server_reference or "", self._may_follow)
        error = Refused(f"{address} refused the connection: {why}", code=code, reason=reason)
        is_denied = self.hooks.login.is_final_refusal(code)
        if is_denied or (code == wire.ConnackReason.MALFORMED_PACKET and not self.opened.done):
            self.dial_plan.rule_out()
        self._fail(error, now, is_final=is_denied and address not in self.dial_plan.given)

    def _may_follow(self, target: Address) -> bool:
        if objection := self.hooks.login.objection_to(target.host):
            self.log.error(f"not following a redirect: {objection}")
        return objection is None

    def _on_bulk(self, bulk: wire.Bulk, now: float) -> None:
        open_state, handlers = State.OPEN, self._on_packet  # this loop is hot
        for packet in bulk.packets:
            if self.state is open_state and (on_packet := handlers.get(packet.TYPE)):
                on_packet(packet, now)

    def _on_pingresp(self, _: wire.Pingresp, now: float) -> None:
        self._give_up_at = math.inf

    def _on_disconnect(self, packet: wire.Disconnect, now: float) -> None:
        address, code = self.dial_plan.address, packet.reason
        if self.state is State.LINGERING and code == wire.DisconnectReason.NORMAL:
            self.close(None)
        elif self.needs_socket:
            reason = self.hooks.login.redact(packet.reason_string)
            why = self._explain(wire.DisconnectReason, code, reason)
            if code == wire.DisconnectReason.UNSPECIFIED_ERROR and _may_be_dialect(reason):
                why += f"; {dialect_hint(address)}"
            text = f"{address} ended the connection: {why}"
            is_final = self.hooks.login.is_final_disconnect(code)
            self._fail(Disconnected(text, code=code, reason=reason), now, is_final=is_final)


def _may_be_dialect(reason: str | None) -> bool:
    return not reason or "malformed" in reason.lower()
