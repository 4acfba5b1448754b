"""The tables that only TBus has. Users store them: add columns, and never change one."""

from enum import StrEnum

import pyarrow as pa

from tbus.spark.common.tables import FLAG, FLOAT, INTEGER, TEXT, TIME


class Outcome(StrEnum):
    ANSWERED = "answered"
    CANCELED = "canceled"
    EVICTED = "evicted"
    TIMED_OUT = "timed_out"
    OPEN = "open"
    UNKNOWN = "unknown"
    FAILED = "failed"


CONNECTIONS = pa.schema(
    [
        ("connection", TEXT),
        ("client_id", TEXT),
        ("neighbour", FLAG),  # null without the CONNECT
        ("client_address", TEXT),
        ("client_port", INTEGER),
        ("broker_address", TEXT),
        ("broker_port", INTEGER),
        ("first_time", TIME),
        ("last_time", TIME),
        ("start_captured", FLAG),
        ("client_bytes", INTEGER),
        ("broker_bytes", INTEGER),
        ("client_packets", INTEGER),
        ("broker_packets", INTEGER),
        ("gaps", INTEGER),
        ("gap_bytes", INTEGER),
        ("unread_bytes", INTEGER),  # captured, but part of no whole packet
        ("retransmissions", INTEGER),
        ("out_of_order", INTEGER),
        ("zero_windows", INTEGER),
        ("violations", INTEGER),
        ("ending", TEXT),  # disconnect, refused, fin, reset or open
        ("ended_by", TEXT),  # client or broker
        ("end_reason", INTEGER),  # of the DISCONNECT, or of the CONNACK that refused
        ("file", TEXT),
        ("frame", INTEGER),
        ("transport", TEXT),  # tcp or retcp
        ("extensions", TEXT),  # those seen in use, joined by commas
        ("retcp_resent", INTEGER),
    ]
)

REQUESTS = pa.schema(
    [
        ("time", TIME),
        ("time_ns", INTEGER),
        ("connection", TEXT),
        ("client_id", TEXT),
        ("packet_id", INTEGER),
        ("topic", TEXT),
        ("priority", FLAG),
        ("timeout", INTEGER),
        ("responder", TEXT),
        ("responder_connection", TEXT),
        ("outcome", TEXT),
        ("latency_ms", FLOAT),
        ("broker_in_ms", FLOAT),
        ("service_ms", FLOAT),
        ("broker_out_ms", FLOAT),
        # Segments that were resent or came late while it was open, on each of its two links.
        ("requester_losses", INTEGER),
        ("responder_losses", INTEGER),
        ("file", TEXT),
        ("frame", INTEGER),
        ("failure", TEXT),  # the name of the error reply's RequestState
    ]
)

VIOLATIONS = pa.schema(
    [
        ("rule", TEXT),
        ("time", TIME),
        ("connection", TEXT),
        ("client_id", TEXT),
        ("file", TEXT),
        ("frame", INTEGER),
        ("detail", TEXT),
        ("offender_role", TEXT),  # broker, client or neighbour
        ("offender", TEXT),  # a broker's address; another's id, or its address if that is unknown
        ("rule_text", TEXT),
    ]
)
