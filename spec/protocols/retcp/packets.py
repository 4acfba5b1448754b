"""The frames of ReTCP: a second schema, in the shape of TBus's own, that carries its packets."""

from typing import Any

from construct import Check, Flag, GreedyBytes, Struct

from tbus.spec.schema.model import Code, CodeTable

from ..tbus.fields import U8, U16, U32, If, String
from ..tbus.packets import Body, Header, flags

RESET_REASON = CodeTable(
    "ResetReason",
    "Why a handshake fails.",
    (
        Code(1, "UnknownSession", "No such session: it never began, was closed, or has expired."),
        Code(2, "OutOfStep", "The ack number does not fit what the broker has sent."),
        Code(3, "BadHandshake", "The peer name or the window is out of range."),
        Code(4, "Unavailable", "The broker has no room for another session."),
        Code(5, "TokenNeeded", "The session's token no longer holds. The session stays."),
    ),
)

_ACK_NUMBER = "The peer's DATA frames up to and including this one are safe on disk."
_ACCEPTS = flags.extended & flags.ack & ~flags.rset

# fmt: off
CONN = "CONN" / Struct(
    Header(
        1,
        "extended" / Flag * "The sender keeps to RETCP-18 to RETCP-20, and their fields follow.",
        "rset" / Flag * "The handshake has failed. Only in an answer.",
        "reconn" / Flag * "Resume the session, rather than begin it.",
        "ack" / Flag * "This is the broker's answer.",
    ),
    Body(
        Check(~(flags.rset & ~flags.ack)),
        "connection_id" / U32 * "Tells apart the sessions of one peer name.",
        "validity" / U32 * "Seconds for which the session outlives its link; 0 asks for the most.",
        "window" / U16 * "How many unacknowledged DATA frames may be sent to this frame's sender.",
        "first_sequence" / If(~flags.reconn, U16) * "Numbers the first DATA frame, each way.",
        "ack_number" / If(flags.reconn & ~flags.rset, U16) * _ACK_NUMBER,
        "reason" / If(flags.rset, U8.coded(RESET_REASON)) * "Why the handshake has failed.",
        "peer_name" / String * "Chosen by the client, and hard to guess: it is the session's key.",
        "token" / If(flags.extended & ~flags.ack, String) * "A new token, if asked for, or empty.",
        "max_packet" / If(_ACCEPTS, U32) * "The bytes of the largest packet that the broker takes.",
        "max_topic_length" / If(_ACCEPTS, U32) * "The bytes of its longest topic.",
        "max_topic_depth" / If(_ACCEPTS, U32) * "The levels of its deepest topic.",
        "why" / If(flags.extended & flags.rset, String) * "The reason, for people, or empty.",
    ),
) * "Begins or resumes a session, or answers that."

DATA = "DATA" / Struct(
    Header(2, "ack" / Flag * "An acknowledgement rides along."),
    Body(
        "sequence" / U16 * "One more than that of the sender's previous DATA frame; it wraps.",
        "ack_number" / If(flags.ack, U16) * _ACK_NUMBER,
        "payload" / GreedyBytes * "One or more whole TBus packets.",
    ),
) * "Carries TBus packets."

ACK = "ACK" / Struct(
    Header(3),
    Body("ack_number" / U16 * _ACK_NUMBER),
) * "Acknowledges DATA frames."

DISCONN = "DISCONN" / Struct(
    Header(4, "ack" / Flag * "This is the answer: the session is over."),
    Body(),
) * "Ends a session, from either side, or answers that."

FRAMES: tuple[Any, ...] = (CONN, DATA, ACK, DISCONN)
# fmt: on
