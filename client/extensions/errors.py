"""Error replies: opting in, reporting a failed handler, and reading the broker's reports."""

from tbus.codec import wire
from tbus.common.text import printable
from tbus.spec.protocols.tbus.extensions.errors import ERRORS_TOPIC

from ..core.client import ClientCore
from ..core.connection import State
from ..core.hooks import Hooks
from ..core.inbox import HandlerQueue, Message
from ..core.options import Options
from ..errors import HandlerFailed, NoResponder, RequestFailed, ResponderGone
from ..wire_format import WireFormat

_MAX_REASON_BYTES = 1000
# By the name of the request's state.
_FAILURES: dict[str, tuple[type[RequestFailed], str]] = {
    "HANDLER_FAILED": (HandlerFailed, "the handler of {} failed"),
    "RESPONDER_GONE": (ResponderGone, "the responder to {} has disconnected"),
    "NO_RESPONDER": (NoResponder, "nobody takes requests to {}"),
}


class ErrorReplies:
    """The packets of this extension, and whether the broker has agreed to use them.

    It is also the connection's decoder. A packet that uses nothing new keeps its plain class.
    """

    def __init__(self, wire_format: WireFormat) -> None:
        self._plain = wire_format.codec
        self._extended = wire_format.extended
        self.length_field = self._plain.length_field
        self._failures = {self._extended.RequestState[name]: it for name, it in _FAILURES.items()}
        self.is_confirmed = False  # by the broker, on this connection
        self.awaited_id: int | None = None  # of the SUBACK

    def frame_end(self, data: bytes | bytearray, start: int = 0) -> int:
        return self._plain.frame_end(data, start)

    def decode(self, data: bytes) -> wire.Packet:
        try:
            return self._plain.decode(data)
        except wire.MalformedPacket:
            if not self.is_confirmed and self.awaited_id is None:
                raise
        packet: wire.Packet = self._extended.CODEC.decode(data)
        if isinstance(packet, wire.Bulk):
            frames = map(self._extended.CODEC.encode, packet.packets)
            return wire.Bulk(packets=[self.decode(frame) for frame in frames])
        return packet

    def opt_in(self, packet_id: int) -> wire.Subscribe:
        self.awaited_id = packet_id
        return wire.Subscribe(packet_id=packet_id, topic_filter=ERRORS_TOPIC)

    def take_confirmation(self, packet: wire.Publish) -> bool:
        """Whether this message, which came ahead of the SUBACK, is the broker's agreement."""
        is_yes = packet.topic == ERRORS_TOPIC and not (packet.request or packet.payload)
        self.is_confirmed |= is_yes
        return is_yes

    def take_suback(self, suback: wire.Suback) -> str | None:
        """The filter to unsubscribe, if the broker took it for an ordinary one."""
        self.awaited_id = None
        is_granted = suback.reason == wire.SubackReason.SUCCESS
        return ERRORS_TOPIC if is_granted and not self.is_confirmed else None

    def forget_connection(self) -> None:
        self.is_confirmed, self.awaited_id = False, None

    def report(self, request: wire.Publish, reason: str) -> bytes:
        frame: bytes = self._extended.CODEC.encode(
            self._extended.Reqack(
                packet_id=request.packet_id or 0,
                response_destination=request.response_destination,
                request_state=self._extended.RequestState.HANDLER_FAILED,
                reason_string=reason or None,
            )
        )
        return frame

    @staticmethod
    def is_deliberate(error: BaseException) -> bool:
        """Whether the handler raised HandlerFailed itself. One with a code came from a request."""
        return isinstance(error, HandlerFailed) and error.code is None

    def reason_for(self, error: BaseException) -> str:
        """An exception's text may hold secrets, so it goes out only if it was meant to."""
        text = str(error) if self.is_deliberate(error) else type(error).__name__
        return text.encode(errors="replace")[:_MAX_REASON_BYTES].decode(errors="ignore")

    def failure(self, reqack: wire.Reqack, topic: str | None) -> RequestFailed | None:
        if reqack.request_state not in self._failures:
            return None
        kind, sentence = self._failures[reqack.request_state]
        reason = getattr(reqack, "reason_string", None)  # which the plain class lacks
        text = sentence.format(repr(topic) if topic else f"request {reqack.packet_id}")
        words = f": {printable(reason, 200)}" if reason else ""
        return kind(text + words, code=reqack.request_state, reason=reason)


class ErrorRepliesCore(ClientCore):
    """Uses error replies if the options say so, and otherwise is the plain core."""

    def __init__(self, options: Options, hooks: Hooks) -> None:
        super().__init__(options, hooks)
        self._error_replies: ErrorReplies | None = None
        if options.error_replies:
            self._decoder = self._error_replies = ErrorReplies(options.wire_format)

    def handler_raised(self, queue: HandlerQueue, message: Message, error: BaseException) -> None:
        replies = self._error_replies
        if replies and message.is_request:
            message._failure = replies.reason_for(error)
            if replies.is_confirmed and replies.is_deliberate(error):
                return
        super().handler_raised(queue, message, error)

    def _report_failure(self, message: Message, reason: str) -> bool:
        replies = self._error_replies
        if not (replies and replies.is_confirmed and self.may_publish()):
            return False
        self.outbox.add_control(replies.report(message._packet, reason))
        return True

    def _on_open(self) -> None:
        if self._error_replies:
            opt_in = self._error_replies.opt_in(self._subscriptions.next_id())
            self.outbox.add_express(self.codec.encode(opt_in))
            self._on_packet[wire.Publish.TYPE] = self._on_publish_while_opting_in

    def _leave_socket(self, state: State) -> None:
        super()._leave_socket(state)
        if self._error_replies:
            self._error_replies.forget_connection()

    def _on_publish_while_opting_in(self, packet: wire.Publish, now: float) -> None:
        if not (self._error_replies and self._error_replies.take_confirmation(packet)):
            self._on_publish(packet, now)

    def _on_reqack(self, packet: wire.Reqack, now: float) -> None:
        super()._on_reqack(packet, now)
        if self._error_replies:
            packet_id = packet.packet_id
            request = self.requests.open.get(packet_id)
            error = self._error_replies.failure(packet, request.topic if request else None)
            if error and (request or self.requests.inherit(packet_id, now)):
                self.requests.end(packet_id, error)

    def _on_acknowledgement(self, packet: wire.Suback | wire.Unsuback, now: float) -> None:
        replies = self._error_replies
        if replies and packet.packet_id == replies.awaited_id and isinstance(packet, wire.Suback):
            self._on_packet[wire.Publish.TYPE] = self._on_publish
            stray = replies.take_suback(packet)
            if stray and stray not in self.inbox.queues:
                self._subscriptions.unsubscribe(stray, now, is_online=True)
        else:
            super()._on_acknowledgement(packet, now)
