"""Which packet answers which. This is the only part that knows TBus packets by name."""

from scapy.packet import Packet

from .schema import TYPE_NAMES


def is_reply(reply: Packet, question: Packet) -> bool:
    pair = TYPE_NAMES.get(question.type), TYPE_NAMES.get(reply.type)
    if pair in (("CONNECT", "CONNACK"), ("PINGREQ", "PINGRESP")):
        return True
    if pair in (("SUBSCRIBE", "SUBACK"), ("UNSUBSCRIBE", "UNSUBACK")):
        return bool(reply.packet_id == question.packet_id)
    return bool(
        pair == ("PUBLISH", "PUBLISH")
        and question.request
        and reply.response
        and reply.packet_id == question.packet_id
        # REQ-1: a request has no destination until the broker adds one.
        and question.response_destination in (None, reply.response_destination)
    )
