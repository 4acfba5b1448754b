"""A TCP segment as a row: what reading a capture gives, and reassembly takes."""

import pyarrow as pa

FIN, SYN, RST, ACK = 0x01, 0x02, 0x04, 0x10
ADDRESS_BYTES = 16  # IPv4 in its mapped form, ::ffff:a.b.c.d
ENDPOINT_BYTES = ADDRESS_BYTES + 2  # then the port, big-endian
FLOW_BYTES = 2 * ENDPOINT_BYTES + 4

SEGMENTS = pa.schema(
    [
        ("time", pa.int64()),  # nanoseconds since 1970
        ("file", pa.int32()),  # an index into the inputs
        ("frame", pa.int64()),  # as Wireshark numbers it
        # Both endpoints, in an order that is the same for both directions. Then a number that
        # tells apart connections between equal endpoints in different tunnels.
        ("flow", pa.binary(FLOW_BYTES)),
        ("sender", pa.uint8()),  # 0 or 1: which endpoint of the flow
        ("seq", pa.uint32()),
        ("ack", pa.uint32()),
        ("flags", pa.uint8()),
        ("window", pa.uint16()),
        ("length", pa.uint32()),  # of the payload on the wire
        ("payload", pa.large_binary()),  # shorter than `length` if the capture cut it
        ("ip_id", pa.uint16()),  # 0 in IPv6
        ("ttl", pa.uint8()),
        # A hash of the headers that stay the same along the path, and so in each copy of a frame.
        ("fingerprint", pa.uint64()),
        ("capture_point", pa.uint32()),  # a hash of those that do not, and of the interface
        # 0 outside tunnels. The upper half names a virtual network, and is 0 for a mere mirror.
        ("tunnel", pa.uint64()),
        # These two are filled in after the shuffle.
        ("seen_elsewhere", pa.bool_()),  # if its bytes are not new, another capture point had them
        ("unproven_ms", pa.uint32()),  # by which the clock may have been set forward so far
    ]
)
