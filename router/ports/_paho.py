"""One connection of paho's, on a Stream. With `manual_ack`, it acknowledges nothing on receipt."""

import functools
import io
from collections.abc import Callable
from time import monotonic
from typing import Any

from paho.mqtt.client import Client, ConnectFlags
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode, MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode
from paho.mqtt.subscribeoptions import SubscribeOptions

from ..port import Inlet, Message
from ._stream import CONNECT_SECONDS, Stream

_KEEP_ALIVE_SECONDS = 30
_PINGREQ = b"\xc0\x00"
_QOS_BITS = 0b110
_PACKET_TOO_LARGE, _IMPLEMENTATION_SPECIFIC = b"\x95", b"\x83"
_CONTENT_TYPE, _SUBSCRIPTION_ID, _USER_PROPERTY = 3, 11, 38
_NUMBER_SIZES = {1: 1, 2: 4, 35: 2}  # by property; the others of a PUBLISH begin with a length


class _Socket:
    def __init__(self, stream: Stream) -> None:
        self.unread = io.BytesIO()
        self._stream = stream

    def recv(self, size: int) -> bytes:
        if data := self.unread.read(size):
            return data
        raise BlockingIOError

    def send(self, data: bytes) -> int:
        self._stream.write(data)
        return len(data)

    def setblocking(self, flag: bool) -> None:
        """It never blocks."""

    def close(self) -> None:
        """The stream's owner does."""


class Paho(Client):
    def __init__(self, stream: Stream, client_id: str, is_v5: bool, inlet: Inlet | None) -> None:
        """With an `inlet`, the session is kept, and reading waits for room."""
        super().__init__(
            CallbackAPIVersion.VERSION2,
            client_id,
            clean_session=None if is_v5 else inlet is None,
            protocol=MQTTProtocolVersion.MQTTv5 if is_v5 else MQTTProtocolVersion.MQTTv311,
            reconnect_on_failure=False,
            manual_ack=True,
        )
        self.stream = stream
        self.limits: dict[str, Any] = {}  # the properties of the CONNACK
        self.is_resumed = False
        self.on_received: Callable[[Message, int | None], object] = lambda *_: None
        self._is_v5, self._inlet, self._adapter = is_v5, inlet, _Socket(stream)
        self._data = b""
        self._granted: list[ReasonCode] = []
        self._ending: str | None = None
        self.max_inflight_messages = 0  # the publisher keeps the broker's quota
        self.on_connect, self.on_disconnect = self._note_connack, self._note_end
        self.on_subscribe = lambda _, __, ___, reasons, ____: self._granted.extend(reasons)

    async def start(self, session_expiry: int | None, receive_maximum: int | None) -> None:
        options: dict[str, Any] = {}
        if self._is_v5 and session_expiry:
            properties = _properties(
                PacketTypes.CONNECT,
                SessionExpiryInterval=session_expiry,
                ReceiveMaximum=receive_maximum,
            )
            options = {"clean_start": False, "properties": properties}
        self.connect("stream", keepalive=_KEEP_ALIVE_SECONDS, **options)
        await self.run(self.is_connected, monotonic() + CONNECT_SECONDS)

    async def subscribe_to(self, filters: list[str], qos: int = 1) -> bool:
        """Whether the broker grants the QoS. Retained messages come only for a new filter."""
        if self._is_v5:
            options = SubscribeOptions(qos, retainHandling=SubscribeOptions.RETAIN_SEND_IF_NEW_SUB)
            self.subscribe([(each, options) for each in filters])
        else:
            self.subscribe([(each, qos) for each in filters])
        await self.run(lambda: bool(self._granted))
        for name, reason in zip(filters, self._granted, strict=True):
            if reason.is_failure:
                raise ConnectionError(f"the broker refuses the subscription {name}: {reason}")
        return all(reason.value >= qos for reason in self._granted)

    async def unsubscribe_from(self, filters: list[str]) -> None:
        answers: list[object] = []
        self.on_unsubscribe = lambda *answer: answers.append(answer)
        self.unsubscribe(filters)
        await self.run(lambda: bool(answers))

    async def run(self, until: Callable[[], bool] = bool, deadline: float | None = None) -> None:
        """Handle packets, one at a time. Raises when the connection ends."""
        adapter, inlet = self._adapter, self._inlet
        while not until():
            if adapter.unread.tell() == len(self._data):
                self._data = await self.stream.read()
                adapter.unread = io.BytesIO(self._data)
                self.loop_misc()
                if deadline and monotonic() > deadline:
                    raise TimeoutError("the broker does not answer")
            elif inlet and not inlet.free and self._is_before_publish():
                await self.stream.wait_for_room(inlet, lambda: self.stream.write(_PINGREQ))
            else:
                self.loop_read()
            if self._ending:
                raise ConnectionError(self._ending)

    def _is_before_publish(self) -> bool:
        kind = self._in_packet["command"] or self._data[self._adapter.unread.tell()]
        return kind >> 4 == PacketTypes.PUBLISH

    def _handle_publish(self) -> MQTTErrorCode:
        """paho hangs up on properties that brokers pass on, such as a text with U+FEFF. Such a
        message would come back on every connection, and block all behind it.
        """
        packet, packet_id = io.BytesIO(self._in_packet["packet"]), None
        message = Message(b"", topic=_read_text(packet))
        if self._in_packet["command"] & _QOS_BITS:
            packet_id = int.from_bytes(packet.read(2))
        if self._is_v5:
            _read_properties(packet, message)
        message.body = packet.read()
        self.on_received(message, packet_id)
        return MQTTErrorCode.MQTT_ERR_SUCCESS

    def _handle_pubackcomp(self, cmd: Any) -> MQTTErrorCode:
        """Mosquitto's `message_size_limit` refuses with a code that no PUBACK may have."""
        packet = self._in_packet["packet"]
        if packet[2:3] == _PACKET_TOO_LARGE:
            packet[2:3] = _IMPLEMENTATION_SPECIFIC
        return super()._handle_pubackcomp(cmd)

    def _create_socket(self) -> Any:
        return self._adapter

    def _note_connack(
        self, _: Client, __: object, flags: ConnectFlags, reason: ReasonCode, properties: Any
    ) -> None:
        self.is_resumed, self.limits = flags.session_present, vars(properties)
        if reason.is_failure:
            self._ending = f"the broker refuses the connection: {reason}"

    def _note_end(self, _: Client, __: object, ___: object, reason: ReasonCode, ____: Any) -> None:
        self._ending = self._ending or f"the connection has ended: {reason}"


def _read_properties(packet: io.BytesIO, message: Message) -> None:
    end, headers = _read_varint(packet) + packet.tell(), []
    while packet.tell() < end:
        kind = packet.read(1)[0]
        if kind == _USER_PROPERTY:
            headers.append((_read_text(packet), _read_text(packet)))
        elif kind == _CONTENT_TYPE:
            message.content_type = _read_text(packet)
        elif kind == _SUBSCRIPTION_ID:
            _read_varint(packet)
        else:
            packet.read(_NUMBER_SIZES.get(kind) or int.from_bytes(packet.read(2)))
    message.headers = headers


def _read_text(packet: io.BytesIO) -> str:
    return packet.read(int.from_bytes(packet.read(2))).decode(errors="surrogateescape")


def _read_varint(packet: io.BytesIO) -> int:
    byte = packet.read(1)[0]
    return byte if byte < 0x80 else byte - 0x80 + (_read_varint(packet) << 7)


class _Packed(Properties):
    """paho takes longer to pack properties than for all the rest of a PUBLISH."""

    def __init__(self, packed: bytes) -> None:
        vars(self)["pack"] = lambda: packed


@functools.lru_cache(maxsize=16)
def publish_properties(content_type: str | None, headers: tuple[tuple[str, str], ...]) -> Any:
    properties = _properties(PacketTypes.PUBLISH, ContentType=content_type, UserProperty=[*headers])
    return _Packed(properties.pack())


def _properties(packet_type: int, **values: object) -> Any:
    properties = Properties(packet_type)  # type: ignore[no-untyped-call]
    vars(properties).update({name: value for name, value in values.items() if value})
    return properties
