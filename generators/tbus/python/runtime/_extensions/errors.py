"""Error replies: opting in, reporting a failed handler, and reading the broker's reports."""

from .. import _extended_wire as extended
from .. import wire
from .._errors import HandlerFailed, NoResponder, RequestFailed, ResponderGone
from .._text import printable
from ..wire import CODEC
from .constants import ERRORS_TOPIC

_MAX_REASON_BYTES = 1000
_FAILURES: dict[int, tuple[type[RequestFailed], str]] = {
    extended.RequestState.HANDLER_FAILED: (HandlerFailed, "the handler of {} failed"),
    extended.RequestState.RESPONDER_GONE: (ResponderGone, "the responder to {} has disconnected"),
    extended.RequestState.NO_RESPONDER: (NoResponder, "nobody takes requests to {}"),
}


class ErrorReplies:
    """Also the session's decoder: only a packet that uses an addition is not of a plain class."""

    REQACK = extended.Reqack

    def __init__(self) -> None:
        self.is_confirmed = False  # by the broker, on this connection
        self.awaited_id: int | None = None  # of the SUBACK

    def frame_end(self, data: bytes | bytearray, start: int = 0) -> int:
        return CODEC.frame_end(data, start)

    def decode(self, data: bytes) -> wire.Packet:
        try:
            return CODEC.decode(data)
        except wire.MalformedPacket:
            if not self.is_confirmed and self.awaited_id is None:
                raise
        packet = extended.CODEC.decode(data)
        if isinstance(packet, extended.Bulk):
            frames = map(extended.CODEC.encode, packet.packets)
            return wire.Bulk(packets=[self.decode(frame) for frame in frames])
        return packet

    def opt_in(self, packet_id: int) -> wire.Subscribe:
        self.awaited_id = packet_id
        return wire.Subscribe(packet_id=packet_id, topic_filter=ERRORS_TOPIC)

    def take_confirmation(self, packet: wire.Publish) -> bool:
        """Whether this message, which came ahead of the SUBACK, is the broker's yes."""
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
        return extended.CODEC.encode(
            extended.Reqack(
                packet_id=request.packet_id or 0,
                response_destination=request.response_destination,
                request_state=extended.RequestState.HANDLER_FAILED,
                reason_string=reason or None,
            )
        )

    @staticmethod
    def is_deliberate(error: BaseException) -> bool:
        """One with a code came from a request of the handler's, and is not its own word."""
        return isinstance(error, HandlerFailed) and error.code is None

    def reason_for(self, error: BaseException) -> str:
        """An exception's text may hold secrets, so it goes out only if it was meant to."""
        text = str(error) if self.is_deliberate(error) else type(error).__name__
        return text.encode(errors="replace")[:_MAX_REASON_BYTES].decode(errors="ignore")

    def failure(self, reqack: wire.Reqack, topic: str | None) -> RequestFailed | None:
        if reqack.request_state not in _FAILURES:
            return None
        kind, sentence = _FAILURES[reqack.request_state]
        reason = reqack.reason_string if isinstance(reqack, extended.Reqack) else None
        text = sentence.format(repr(topic) if topic else f"request {reqack.packet_id}")
        words = f": {printable(reason, 200)}" if reason else ""
        return kind(text + words, code=reqack.request_state, reason=reason)
