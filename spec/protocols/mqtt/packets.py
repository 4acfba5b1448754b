"""MQTT's control packets, for version 3.1.1 (level 4) and version 5 (level 5).

It refuses what the standards call malformed in a packet's layout. Rules about values, such as
wildcards in a topic name or a packet identifier of 0, are left to whoever judges a peer.
"""

from typing import Any

from construct import (
    BitsInteger,
    BitStruct,
    Const,
    Error,
    Flag,
    GreedyBytes,
    GreedyRange,
    If,
    Int8ub,
    Int16ub,
    Int32ub,
    Nibble,
    OneOf,
    Optional,
    PascalString,
    Prefixed,
    Struct,
    Switch,
    this,
)

from . import codes
from .fields import Coded, Remaining, VarInt

INLINE = ("header", "body", "flags", "options")
String = PascalString(Int16ub, "utf8")
Binary = Prefixed(Int16ub, GreedyBytes)
Qos = OneOf(BitsInteger(2), range(3))

# fmt: off
_VALUES = {
    "flag" / Int8ub: (0x01, 0x17, 0x19, 0x24, 0x25, 0x28, 0x29, 0x2A),
    "short" / Int16ub: (0x13, 0x21, 0x22, 0x23),
    "long" / Int32ub: (0x02, 0x11, 0x18, 0x27),
    "varint" / VarInt: (0x0B,),
    "text" / String: (0x03, 0x08, 0x12, 0x15, 0x1A, 0x1C, 0x1F),
    "data" / Binary: (0x09, 0x16),
    "pair" / Struct("name" / String, "value" / String): (0x26,),
}
_PROPERTY = "Property" / Struct(
    "id" / Coded(codes.PROPERTY_ID) * "Which property this is.",
    "value" / Switch(
        this.id, {id_: value for value, ids in _VALUES.items() for id_ in ids}, default=Error
    ) * "Of the type that the id stands for.",
)
Properties = Prefixed(VarInt, GreedyRange(_PROPERTY))
_PACKET_ID = "packet_id" / Int16ub * "Ties a packet to its acknowledgements."


def _packet(name: str, type_: int, flags: int | tuple[Any, ...], doc: str, *fields: Any) -> Any:
    low = (Const(flags, Nibble),) if isinstance(flags, int) else flags
    header = "header" / BitStruct("type" / Const(type_, Nibble), *low)
    return name / Struct(header, "body" / Remaining(*fields)) * doc


def packets(level: int) -> tuple[Any, ...]:
    def since_5(*fields: Any) -> tuple[Any, ...]:
        return fields if level == 5 else ()

    properties = since_5("properties" / Properties * "Optional details.")
    outcome = since_5(
        "reason" / Optional(Coded(codes.REASON)) * "Success, if it is left out.",
        "properties" / Optional(Properties) * "Optional details.",
    )
    answers = Coded(codes.REASON if level == 5 else codes.SUBSCRIBE_RETURN)
    flags = this.flags
    return (
        _packet(
            "CONNECT", 1, 0, "Opens a connection.",
            # MQTT 3.1 differs from 3.1.1 on the wire only in these two fields.
            "protocol_name" / OneOf(String, ["MQTT"] if level == 5 else ["MQTT", "MQIsdp"])
            * "Names the protocol.",
            "protocol_level" / OneOf(Int8ub, [5] if level == 5 else [3, 4]) * "Gives the version.",
            "flags" / BitStruct(
                "has_user_name" / Flag * "A user name follows.",
                "has_password" / Flag * "A password follows.",
                "will_retain" / Flag * "The will is to be retained.",
                "will_qos" / Qos * "The quality of service of the will.",
                "has_will" / Flag * "A will follows.",
                ("clean_start" if level == 5 else "clean_session") / Flag
                * "Forget any earlier session of this client.",
                Const(0, BitsInteger(1)),
            ),
            "keep_alive" / Int16ub * "The client's longest silence in seconds; 0 for no limit.",
            *properties,
            "client_id" / String * "Names the session.",
            *since_5("will_properties" / If(flags.has_will, Properties) * "Details of the will."),
            "will_topic" / If(flags.has_will, String) * "Where the will is published.",
            "will_payload" / If(flags.has_will, Binary) * "Published if the client is lost.",
            "user_name" / If(flags.has_user_name, String) * "For authentication.",
            "password" / If(flags.has_password, Binary) * "For authentication.",
        ),
        _packet(
            "CONNACK", 2, 0, "Answers a CONNECT.",
            "flags" / BitStruct(
                Const(0, BitsInteger(7)),
                "session_present" / Flag * "The server has resumed a session.",
            ),
            "reason" / Coded(codes.REASON if level == 5 else codes.CONNECT_RETURN)
            * "Whether the connection is accepted.",
            *properties,
        ),
        _packet(
            "PUBLISH", 3,
            (
                "dup" / Flag * "This may have been sent before.",
                "qos" / Qos * "At most once (0), at least once (1) or exactly once (2).",
                "retain" / Flag * "The server keeps it for later subscribers.",
            ),
            "Carries a message.",
            "topic" / String * "Decides which subscribers get it.",
            "packet_id" / If(this._.header.qos > 0, Int16ub) * _PACKET_ID.docs,
            *properties,
            "payload" / GreedyBytes * "Any bytes, or none.",
        ),
        _packet("PUBACK", 4, 0, "Acknowledges a PUBLISH of QoS 1.", _PACKET_ID, *outcome),
        _packet("PUBREC", 5, 0, "Acknowledges a PUBLISH of QoS 2.", _PACKET_ID, *outcome),
        _packet("PUBREL", 6, 2, "Answers a PUBREC.", _PACKET_ID, *outcome),
        _packet("PUBCOMP", 7, 0, "Answers a PUBREL, and frees the id.", _PACKET_ID, *outcome),
        _packet(
            "SUBSCRIBE", 8, 2, "Asks for the messages that match some filters.",
            _PACKET_ID,
            *properties,
            "subscriptions" / GreedyRange("Subscription" / Struct(
                "topic_filter" / String * "A topic, perhaps with the wildcards `+` and `#`.",
                "options" / BitStruct(
                    Const(0, BitsInteger(2 if level == 5 else 6)),
                    *since_5(
                        "retain_handling" / Qos * "Retained messages: always, if new, or never.",
                        "retain_as_published" / Flag * "Leave the retain flag as it came.",
                        "no_local" / Flag * "Leave out the client's own messages.",
                    ),
                    "qos" / Qos * "The highest quality of service that the client takes.",
                ),
            )) * "One or more.",
        ),
        _packet(
            "SUBACK", 9, 0, "Answers a SUBSCRIBE.",
            _PACKET_ID, *properties, "reasons" / GreedyRange(answers) * "One for each filter.",
        ),
        _packet(
            "UNSUBSCRIBE", 10, 2, "Ends some subscriptions.",
            _PACKET_ID, *properties, "topic_filters" / GreedyRange(String) * "One or more.",
        ),
        _packet(
            "UNSUBACK", 11, 0, "Answers an UNSUBSCRIBE.",
            _PACKET_ID, *properties,
            *since_5("reasons" / GreedyRange(answers) * "One for each filter."),
        ),
        _packet("PINGREQ", 12, 0, "Keeps a quiet connection open."),
        _packet("PINGRESP", 13, 0, "Answers a PINGREQ."),
        _packet("DISCONNECT", 14, 0, "Ends a connection.", *outcome),
        *since_5(_packet("AUTH", 15, 0, "Carries a step of an authentication.", *outcome)),
    )
# fmt: on
