"""A TCP segment as a row: what reading a capture gives, and reassembly takes."""

import pyarrow as pa

FIN, SYN, RST, ACK = 0x01, 0x02, 0x04, 0x10
ADDRESS_BYTES = 16  # IPv4 in its mapped form, ::ffff:a.b.c.d
ENDPOINT_BYTES = ADDRESS_BYTES + 2  # then the port, big-endian

SEGMENTS = pa.schema(
    [
        ("time", pa.int64()),  # nanoseconds since 1970
        ("file", pa.int32()),  # an index into the inputs
        ("frame", pa.int64()),  # as Wireshark numbers it
        # Both endpoints, in an order that is the same for both directions.
        ("flow", pa.binary(2 * ENDPOINT_BYTES)),
        ("sender", pa.uint8()),  # 0 or 1: which endpoint of the flow
        ("seq", pa.uint32()),
        ("ack", pa.uint32()),
        ("flags", pa.uint8()),
        ("window", pa.uint16()),
        ("length", pa.uint32()),  # of the payload on the wire
        ("payload", pa.large_binary()),  # shorter than `length` if the capture cut it
    ]
)
