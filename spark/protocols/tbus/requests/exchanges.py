"""A request and its ending as seen on one connection. The second shuffle carries these rows."""

from enum import IntEnum

import pyarrow as pa

from tbus.spark.common.times import SECOND

from ..tables import Outcome

NONE = -1
LATE_REPLY = 60 * SECOND  # how long past its Timeout a request is still watched
OUTCOMES = tuple(Outcome)


class Role(IntEnum):
    ASKED = 0  # a client's request, and how it ended for that client
    DELIVERED = 1  # a request that a broker passed on, and the reply to that
    STORED_ANSWER = 2  # a response or error for a request from an earlier connection (REQ-6)


EXCHANGES = pa.schema(
    [
        ("time", pa.int64()),
        ("file", pa.int32()),
        ("frame", pa.int64()),
        ("role", pa.int8()),
        ("connection", pa.string()),
        ("client_id", pa.string()),
        ("is_relay", pa.bool_()),  # the connection joins two brokers
        ("packet_id", pa.int32()),
        ("topic", pa.string()),
        ("priority", pa.bool_()),
        ("timeout", pa.int64()),
        ("outcome", pa.int8()),  # an index into OUTCOMES
        ("failure", pa.uint8()),  # the RequestState of an error reply, or 0
        ("end", pa.int64()),  # when the reply or other ending came
        ("deadline", pa.int64()),
        (
            "seen_until",
            pa.int64(),
        ),  # the connection's last frame, or the deadline if that is earlier
        ("losses", pa.int32()),
        # Keys, 0 where unknown.
        ("client_key", pa.int64()),
        ("broker_key", pa.int64()),
        ("topic_key", pa.int64()),
        ("destination_key", pa.int64()),  # for ASKED, that of the response
        ("payload_key", pa.int64()),
    ]
)
