"""The rules that hold for every packet that a broker sends, in whichever case it comes."""

from tbus.codec.runtime import MalformedPacket
from tbus.conformance.engine.outcome import Breach, Symptom

from .packets import Packet, describe, wire

_SUBACK_CODES = set(wire.SubscribeReturnCode)


def read(frame: bytes, *, is_first: bool) -> Packet | Breach:
    """The packet, or what is wrong with it."""
    try:
        packet = wire.CODEC.decode(frame)
    except MalformedPacket as error:
        rule, expected = _rule_of(error, frame), "a well-formed packet"
    else:
        if not (objection := _objection(packet, is_first)):
            return packet
        rule, expected = objection
    breach = Breach(expected, describe(frame), Symptom.MALFORMED, got=frame)
    breach.rule = rule
    return breach


def _rule_of(error: MalformedPacket, frame: bytes) -> str | None:
    """None if no statement names this fault, which then counts against the case's own rule."""
    kind, flags = divmod(frame[0], 16)
    if kind == wire.Publish.TYPE:
        if flags & 0b0110 == 0b0110:
            return "MQTT-3.3.1-4"
        return "MQTT-3.3.2-1" if error.field.endswith("topic") else None
    return "MQTT-2.2.2-1" if flags != (0b0010 if kind == wire.Pubrel.TYPE else 0) else None


def _objection(packet: Packet, is_first: bool) -> tuple[str, str] | None:
    if is_first and not isinstance(packet, wire.Connack):
        return "MQTT-3.2.0-1", "a CONNACK before any other packet"
    if isinstance(packet, wire.Suback) and not set(packet.reasons) <= _SUBACK_CODES:
        return "MQTT-3.9.3-2", "only the return codes 0, 1, 2 and 128"
    if isinstance(packet, wire.Publish):
        if packet.packet_id == 0:
            return "MQTT-2.3.1-1", "a packet identifier other than 0"
        if packet.dup and not packet.qos:
            return "MQTT-3.3.1-2", "no DUP at QoS 0"
        if {"+", "#"} & set(packet.topic):
            return "MQTT-3.3.2-2", "a topic name without wildcards"
    return None
