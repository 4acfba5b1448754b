"""The columns of the five tables. Users store these: add columns, and never change one."""

from enum import StrEnum

import pyarrow as pa

from tbus.spec.model import Kind, Model

FORMAT_VERSION = 1
SECOND = 1_000_000_000  # in the nanoseconds that all times are counted in

_TIME = pa.timestamp("us", "UTC")  # Spark reads nothing finer
_TEXT, _COUNT, _FLAG, _MS = pa.string(), pa.int64(), pa.bool_(), pa.float64()
_CLOCK_STEP = pa.struct({"frame": _COUNT, "time": _TIME, "seconds": pa.float64(), "kind": _TEXT})
_FIELD_TYPES = {
    Kind.UINT: _COUNT,
    Kind.STRING: _TEXT,
    Kind.BYTES: pa.binary(),
    Kind.PACKETS: _COUNT,  # how many; each has a row of its own
}


class Outcome(StrEnum):
    ANSWERED = "answered"
    CANCELED = "canceled"
    EVICTED = "evicted"
    TIMED_OUT = "timed_out"
    OPEN = "open"
    UNKNOWN = "unknown"
    FAILED = "failed"


FILES = pa.schema(
    [
        ("path", _TEXT),
        ("frames", _COUNT),
        ("tcp_segments", _COUNT),
        ("tcp_connections", _COUNT),
        ("error", _TEXT),
        ("size", _COUNT),
        ("first_time", _TIME),
        ("last_time", _TIME),
        ("doubled_frames", _COUNT),
        ("clock_steps", pa.list_(_CLOCK_STEP)),
    ]
)

CONNECTIONS = pa.schema(
    [
        ("connection", _TEXT),
        ("client_id", _TEXT),
        ("neighbour", _FLAG),  # null without the CONNECT
        ("client_address", _TEXT),
        ("client_port", _COUNT),
        ("broker_address", _TEXT),
        ("broker_port", _COUNT),
        ("first_time", _TIME),
        ("last_time", _TIME),
        ("start_captured", _FLAG),
        ("client_bytes", _COUNT),
        ("broker_bytes", _COUNT),
        ("client_packets", _COUNT),
        ("broker_packets", _COUNT),
        ("gaps", _COUNT),
        ("gap_bytes", _COUNT),
        ("unread_bytes", _COUNT),  # captured, but part of no whole packet
        ("retransmissions", _COUNT),
        ("out_of_order", _COUNT),
        ("zero_windows", _COUNT),
        ("violations", _COUNT),
        ("ending", _TEXT),  # disconnect, refused, fin, reset or open
        ("ended_by", _TEXT),  # client or broker
        ("end_reason", _COUNT),  # of the DISCONNECT, or of the CONNACK that refused
        ("file", _TEXT),
        ("frame", _COUNT),
        ("transport", _TEXT),  # tcp or retcp
        ("extensions", _TEXT),  # those seen in use, joined by commas
        ("retcp_resent", _COUNT),
    ]
)

REQUESTS = pa.schema(
    [
        ("time", _TIME),
        ("time_ns", _COUNT),
        ("connection", _TEXT),
        ("client_id", _TEXT),
        ("packet_id", _COUNT),
        ("topic", _TEXT),
        ("priority", _FLAG),
        ("timeout", _COUNT),
        ("responder", _TEXT),
        ("responder_connection", _TEXT),
        ("outcome", _TEXT),
        ("latency_ms", _MS),
        ("broker_in_ms", _MS),
        ("service_ms", _MS),
        ("broker_out_ms", _MS),
        # Segments that were resent or came late while it was open, on each of its two links.
        ("requester_losses", _COUNT),
        ("responder_losses", _COUNT),
        ("file", _TEXT),
        ("frame", _COUNT),
        ("failure", _TEXT),  # the name of the error reply's RequestState
    ]
)

VIOLATIONS = pa.schema(
    [
        ("rule", _TEXT),
        ("time", _TIME),
        ("connection", _TEXT),
        ("client_id", _TEXT),
        ("file", _TEXT),
        ("frame", _COUNT),
        ("detail", _TEXT),
        ("offender_role", _TEXT),  # broker, client or neighbour
        ("offender", _TEXT),  # a broker's address; another's id, or its address if that is unknown
        ("rule_text", _TEXT),
    ]
)


def schema_fields(model: Model) -> dict[str, pa.DataType]:
    """A column for each flag, field and property of any packet."""
    columns: dict[str, pa.DataType] = {}
    for packet in model.packets:
        columns |= {flag.name: _FLAG for flag in packet.flags}
        columns |= {value.name: _FIELD_TYPES[value.kind] for value in packet.values}
    return columns


def packets_schema(model: Model, unlisted: frozenset[str]) -> pa.Schema:
    return pa.schema(
        [
            ("connection", _TEXT),
            ("time", _TIME),
            ("time_ns", _COUNT),
            ("from_client", _FLAG),
            ("in_bulk", _FLAG),
            ("type", _TEXT),
            *(each for each in schema_fields(model).items() if each[0] not in unlisted),
            ("payload_size", _COUNT),
            ("size", _COUNT),
            ("offset", _COUNT),  # in its direction of the connection
            ("file", _TEXT),
            ("frame", _COUNT),
        ]
    )
