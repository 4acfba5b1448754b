"""The same steps in three protocols. A pair is what the broker gets and what it then sends."""

import struct

from tbus.codec import wire

_KEEP_ALIVE = 0xFFFF  # no ping falls due within a capture
_encode = wire.CODEC.encode


class TBus:
    name = "tbus"
    port = wire.DEFAULT_PORT
    tshark_fields = "tbus.type", "tbus.length", "tbus.client_id", "tbus.topic", "tbus.packet_id"

    def reply_topic(self, client_id):
        return f"reply/{client_id}"

    def connect(self, client_id):
        hello = wire.Connect(clean_start=True, keep_alive=_KEEP_ALIVE, client_id=client_id)
        return _encode(hello), _encode(wire.Connack(reason=wire.ConnackReason.SUCCESS))

    def subscribe(self, packet_id, topic_filter):
        return (
            _encode(wire.Subscribe(packet_id=packet_id, topic_filter=topic_filter)),
            _encode(wire.Suback(packet_id=packet_id, reason=wire.SubackReason.SUCCESS)),
        )

    def message(self, topic, payload):
        return _encode(wire.Publish(topic=topic, payload=payload))

    def request(self, client_id, packet_id, topic, payload):
        request = wire.Publish(request=True, topic=topic, packet_id=packet_id, payload=payload)
        request.timeout = wire.DEFAULT_REQUEST_TIMEOUT
        sent = _encode(request)
        request.response_destination = client_id
        return sent, _encode(request)

    def response(self, client_id, packet_id, payload):
        return _encode(
            wire.Publish(
                response=True, packet_id=packet_id, response_destination=client_id, payload=payload
            )
        )


class Mqtt:
    name = "mqtt"
    port = 1883
    tshark_fields = "mqtt.msgtype", "mqtt.len", "mqtt.clientid", "mqtt.topic", "mqtt.msgid"

    reply_topic = TBus.reply_topic

    def connect(self, client_id):
        level, clean_session = 4, 2
        head = _string("MQTT") + struct.pack("!BBH", level, clean_session, _KEEP_ALIVE)
        return _packet(0x10, head + _string(client_id)), _packet(0x20, bytes(2))

    def subscribe(self, packet_id, topic_filter):
        number, qos = packet_id.to_bytes(2), bytes(1)
        return _packet(0x82, number + _string(topic_filter) + qos), _packet(0x90, number + qos)

    def message(self, topic, payload):
        return _packet(0x30, _string(topic) + payload)

    def request(self, client_id, packet_id, topic, payload):
        return (self.message(topic, payload),) * 2

    def response(self, client_id, packet_id, payload):
        return self.message(self.reply_topic(client_id), payload)


class Sensor:
    """A protocol of the user's own. Each payload becomes a list of numbers."""

    name = "sensor"
    port = 7000
    schema = f"""\
from construct import *
PORT = {port}
PACKET = Struct(
    "kind" / Enum(Int8ub, hello=1, data=2),
    "body" / Prefixed(Int32ub, Switch(this.kind, {{
        "hello": Struct("name" / PascalString(Int8ub, "utf8")),
        "data": Struct("values" / PrefixedArray(Int16ub, Int32sb)),
    }}, default=GreedyBytes)),
)
"""

    reply_topic = TBus.reply_topic

    def connect(self, client_id):
        return (self._packet(1, bytes([len(client_id)]) + client_id.encode()),) * 2

    def subscribe(self, packet_id, topic_filter):
        return self.connect(topic_filter)

    def message(self, topic, payload):
        count = -(-len(payload) // 4)
        return self._packet(2, count.to_bytes(2) + payload.rjust(4 * count, b"\0"))

    request = Mqtt.request
    response = Mqtt.response

    def _packet(self, kind, body):
        return struct.pack("!BI", kind, len(body)) + body


def _string(text):
    return len(text).to_bytes(2) + text.encode()


def _packet(first_byte, body):
    # The default dialect's varint is MQTT's.
    return bytes([first_byte]) + wire.CODEC.encode_varint(len(body)) + body


TBUS, MQTT, SENSOR = TBus(), Mqtt(), Sensor()
