"""The TBus schema: every packet as a Construct struct that parses and builds by itself."""

from typing import Any

from construct import (
    BitsInteger,
    BitStruct,
    Check,
    Const,
    Flag,
    GreedyBytes,
    Nibble,
    Struct,
    this,
)

from . import codes
from .fields import (
    U8,
    U16,
    U32,
    If,
    InDialect,
    Packets,
    Properties,
    Property,
    Required,
    Sized,
    String,
)

INLINE = ("header", "body")  # a packet's class has its flags and fields side by side
flags = this._.header


def Header(packet_type: int, *flags_high_to_low: Any) -> Any:
    """The first byte: the type, reserved zero bits, then the flags down to bit 0."""
    spare = 4 - len(flags_high_to_low)
    reserved = [Const(0, BitsInteger(spare))] if spare else []
    return "header" / BitStruct("type" / Const(packet_type, Nibble), *reserved, *flags_high_to_low)


def Body(*fields: Any) -> Any:
    """The Remaining Length and the bytes that it counts."""
    return "body" / Sized(Struct(*fields))


# fmt: off
Timeout = Property(
    0x02, "Timeout", U32, "Seconds for which the broker keeps it if nobody takes it.")
ResponseDestination = Property(
    0x08, "ResponseDestination", String, "Names the requester, so that a response finds it.")
PacketId = Property(
    0x09, "PacketId", U16, "Numbers a request, or a stored message sent to a neighbour.")
ServerReference = Property(
    0x1C, "ServerReference", String, "Other brokers of the mesh, as ip:port joined by `;`.")
ReasonString = Property(
    0x1F, "ReasonString", String, "An explanation for people.")
MessageId = Property(
    0x2B, "MessageId", U16, "The PacketId with which the message was forwarded.")
Topic = Property(
    0x2C, "Topic", String, "The topic of the message or request that is meant.")
RequestState = Property(
    0x2D, "RequestState", U8.coded(codes.REQUEST_STATE), "What has become of the request.")

CONNECT = "CONNECT" / Struct(
    Header(
        1,
        "broker_connect" / Flag * "The sender is a neighbouring broker, not a client.",
        "clean_start" / Flag * "Forget the requests and responses stored for this id.",
    ),
    Body(
        "keep_alive" / U16 * "Seconds of silence that end the connection; 0 for no limit.",
        "properties" / InDialect("connect_properties", Properties()) * "Always empty.",
        "client_id" / String * "Unique among the broker's connections.",
    ),
) * "Opens a connection."

CONNACK = "CONNACK" / Struct(
    Header(2),
    Body(
        "reason" / U8.coded(codes.CONNACK_REASON) * "Whether the connection is accepted.",
        "properties" / Properties(ServerReference, ReasonString) * "Details of the answer.",
    ),
) * "Answers a CONNECT."

PUBLISH = "PUBLISH" / Struct(
    Header(
        3,
        "response" / Flag * "This answers a request.",
        "priority" / Flag * "Handle and keep this ahead of ordinary traffic.",
        "request" / Flag * "This asks for a response.",
    ),
    Body(
        Check(~(flags.request & flags.response)),
        "topic" / If(~flags.response, String) * "Decides which subscribers get it.",
        "properties" / Properties(
            Timeout,
            ResponseDestination.required_if(flags.response),
            PacketId.required_if(flags.request | flags.response),
        ) * "How it is stored and answered.",
        "payload" / GreedyBytes * "Any bytes, or none.",
    ),
) * "Carries a message, a request or a response."

MSGACK = "MSGACK" / Struct(
    Header(4),
    Body("properties" / Properties(Required(MessageId), Required(Topic)) * "Which message."),
) * "Tells a neighbour that its stored message was delivered."

REQACK = "REQACK" / Struct(
    Header(5),
    Body(
        "properties" / Properties(
            ResponseDestination, Required(PacketId), Topic, Required(RequestState)
        ) * "Which request, and its new state.",
    ),
) * "Cancels a request, or reports that it was delivered or evicted."

BULK = "BULK" / Struct(
    Header(6),
    Body(
        "packets" / Packets(lambda: PACKETS, excluded=("BULK", "CONNECT"))
        * "Whole packets, back to back.",
    ),
) * "Carries several packets as one."

_SUBSCRIPTION = Body(
    "packet_id" / U16 * "Comes back in the acknowledgement.",
    "properties" / InDialect("subscribe_properties", Properties()) * "Always empty.",
    "topic_filter" / String * "A topic, or the first levels of topics followed by `#`.",
)


def _acknowledgement(reasons: Any) -> Any:
    return Body(
        "packet_id" / U16 * "The packet id of the packet that is answered.",
        "properties" / Properties(ReasonString) * "Details of the answer.",
        "reason" / U16.coded(reasons) * "The outcome.",
    )


SUBSCRIBE = "SUBSCRIBE" / Struct(
    Header(8), _SUBSCRIPTION
) * "Asks for the messages and requests that match a filter."

SUBACK = "SUBACK" / Struct(
    Header(9), _acknowledgement(codes.SUBACK_REASON)
) * "Answers a SUBSCRIBE."

UNSUBSCRIBE = "UNSUBSCRIBE" / Struct(
    Header(10), _SUBSCRIPTION
) * "Ends the subscription to exactly this filter."

UNSUBACK = "UNSUBACK" / Struct(
    Header(11), _acknowledgement(codes.UNSUBACK_REASON)
) * "Answers an UNSUBSCRIBE."

PINGREQ = "PINGREQ" / Struct(
    Header(12), Body()
) * "Keeps a quiet connection open, and asks whether the broker is still there."

PINGRESP = "PINGRESP" / Struct(
    Header(13), Body()
) * "Answers a PINGREQ."

DISCONNECT = "DISCONNECT" / Struct(
    Header(14),
    Body(
        "reason" / U16.coded(codes.DISCONNECT_REASON) * "Why the connection ends.",
        "properties" / Properties(ReasonString) * "Details of the reason.",
    ),
) * "Ends a connection, from either side."

PACKETS: tuple[Any, ...] = (
    CONNECT, CONNACK, PUBLISH, MSGACK, REQACK, BULK, SUBSCRIBE, SUBACK, UNSUBSCRIBE, UNSUBACK,
    PINGREQ, PINGRESP, DISCONNECT,
)
# fmt: on
