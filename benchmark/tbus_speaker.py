"""TBus for the driver, in any dialect."""

from dataclasses import replace

from tbus.codec import wire
from tbus.common.errors import CannotDo
from tbus.common.text import quote
from tbus.conformance.suites.tbus.harness.login import codec_with_tokens, encode_connect
from tbus.conformance.transport.credentials import TOKEN_VARIABLE, Secret
from tbus.spec import Dialect
from tbus.spec.protocols.tbus.extensions.auth import BAD_TOKEN, NOT_AUTHORIZED

from .speaker import BrokerFault, Exchange, Message, Signal

_KEEP_ALIVE = 3600  # outlasts any run, so that no ping is needed


class TBusSpeaker:
    separator, wildcard = wire.LEVEL_SEPARATOR, wire.WILDCARD

    def __init__(
        self,
        dialect: Dialect | None = None,
        token: Secret | None = None,
        request_timeout: int | None = None,  # without one, a broker stores nothing (STORE-2)
    ) -> None:
        self._dialect = dialect or Dialect()
        self._codec = codec_with_tokens(self._dialect)  # which knows the codes of a refusal
        self._encode = self._codec.encode
        self._token = token
        self._request_timeout = request_timeout

    def connect(self, client_id: str) -> bytes:
        packet = wire.Connect(clean_start=True, keep_alive=_KEEP_ALIVE, client_id=client_id)
        return encode_connect(packet, self._token, self._dialect)

    def subscribe(self, topic_filter: str) -> bytes:
        return self._encode(wire.Subscribe(packet_id=1, topic_filter=topic_filter))

    def unsubscribe(self, topic_filter: str) -> bytes:
        return self._encode(wire.Unsubscribe(packet_id=2, topic_filter=topic_filter))

    def disconnect(self) -> bytes:
        return self._encode(wire.Disconnect(reason=wire.DisconnectReason.NORMAL))

    def published(self, topic: str, payload: bytes) -> bytes:
        return self._encode(wire.Publish(topic=topic, payload=payload))

    delivered = published

    def exchange(self, topic: str, reply_topic: str, number: int, payload: bytes) -> Exchange:
        request = wire.Publish(
            request=True,
            topic=topic,
            packet_id=number + 1,
            timeout=self._request_timeout,
            payload=payload,
        )
        delivered = replace(request, response_destination="unknown until it comes")  # REQ-10
        response = self._response_to(delivered)
        return Exchange(self._encode(request), self._encode(delivered), response, response)

    def frame_end(self, data: bytes, start: int) -> int:
        try:
            return self._codec.frame_end(data, start)
        except wire.MalformedPacket as error:
            raise BrokerFault(f"sent a malformed packet ({error})") from None

    def read(self, frame: bytes) -> Message | Signal | bytes:
        if self._codec.packet_type(frame) == wire.Bulk.TYPE:
            return frame[self._codec.body_start(frame) :]
        try:
            packet = self._codec.decode(frame)
        except wire.MalformedPacket as error:
            raise BrokerFault(f"sent a malformed packet ({error})") from None
        match packet:
            case wire.Publish():
                return self._message(packet)
            case wire.Connack(reason=0) | wire.Suback(reason=0) | wire.Unsuback():
                return Signal.ACK
            case wire.Pingresp() | wire.Reqack(request_state=wire.RequestState.DELIVERED):
                return Signal.NOISE  # CONN-7, REQ-10
            case wire.Connack() | wire.Suback():
                raise CannotDo(self._refusal(packet))
            case wire.Disconnect(reason=reason):
                kind = CannotDo if reason == NOT_AUTHORIZED else BrokerFault
                raise kind(self._refusal(packet))
        raise BrokerFault(f"sent an unexpected {packet.NAME}")

    def _message(self, packet: wire.Publish) -> Message:
        number = packet.packet_id if packet.request or packet.response else None  # MSG-8
        marks = packet.request, packet.response, packet.priority, number
        if not packet.request:
            return Message(packet.topic, packet.payload, marks)
        if packet.response_destination is None:
            raise BrokerFault("delivered a request without a ResponseDestination")
        return Message(packet.topic, packet.payload, marks, self._response_to(packet))

    def _response_to(self, request: wire.Publish) -> bytes:
        return self._encode(
            replace(request, request=False, response=True, topic=None, timeout=None)
        )

    def _refusal(self, packet: wire.Connack | wire.Suback | wire.Disconnect) -> str:
        said = f" {quote(packet.reason_string, 200)}" if packet.reason_string else ""
        advice = {
            BAD_TOKEN: f": give a valid token with --token-file, or in {TOKEN_VARIABLE}",
            NOT_AUTHORIZED: ": see --topic-prefix and --id-prefix",
            wire.ConnackReason.MALFORMED_PACKET: ": it may take no token"
            if self._token
            else ": it may need --dialect",
        }
        return f"sent {packet.NAME} {packet.reason}{said}{advice.get(packet.reason, '')}"
