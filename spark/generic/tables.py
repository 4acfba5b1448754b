"""The tables of any protocol but TBus. Users store them: add columns, and never change one."""

import pyarrow as pa

from ..common.tables import FLAG, INTEGER, TEXT, TIME

CONNECTIONS = pa.schema(
    [
        ("connection", TEXT),
        ("client_address", TEXT),
        ("client_port", INTEGER),
        ("server_address", TEXT),
        ("server_port", INTEGER),
        ("first_time", TIME),
        ("last_time", TIME),
        ("start_captured", FLAG),
        ("client_bytes", INTEGER),
        ("server_bytes", INTEGER),
        ("client_packets", INTEGER),
        ("server_packets", INTEGER),
        ("malformed_packets", INTEGER),
        ("gaps", INTEGER),
        ("gap_bytes", INTEGER),
        ("unread_bytes", INTEGER),  # captured, but part of no whole packet
        ("retransmissions", INTEGER),
        ("out_of_order", INTEGER),
        ("zero_windows", INTEGER),
        ("ending", TEXT),  # fin, reset or open
        ("ended_by", TEXT),  # client or server
        ("file", TEXT),
        ("frame", INTEGER),
    ]
)

# These rows are not stored, but the summary lists the first of them.
MALFORMED = pa.schema(
    [
        ("connection", TEXT),
        ("from_client", FLAG),
        ("time_ns", INTEGER),
        ("file", TEXT),
        ("frame", INTEGER),
        ("offset", INTEGER),  # of the packet, in its direction of the connection
        ("field", TEXT),
        ("byte", INTEGER),  # of the fault, in the packet
        ("why", TEXT),
        ("hex", TEXT),  # the first bytes
    ]
)


def packets_schema(fields: pa.DataType) -> pa.Schema:
    return pa.schema(
        [
            ("connection", TEXT),
            ("time", TIME),
            ("time_ns", INTEGER),
            ("from_client", FLAG),
            ("size", INTEGER),
            ("offset", INTEGER),
            ("file", TEXT),
            ("frame", INTEGER),
            ("resynced", FLAG),
            ("type", TEXT),
            ("variant", TEXT),
            ("fields", fields),
        ]
    )
