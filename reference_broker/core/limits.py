"""What bounds a broker's memory. The command line reads this without loading the `wire` module."""

from dataclasses import dataclass

from tbus.spec.protocols.tbus.constants import DEFAULT_MAX_PACKET

KIB = 1024
MIB = 1024 * KIB
SMALLEST_MAX_PACKET = 64
# A request grows by its client's id, itself up to a packet long, and must still fit a varint.
LARGEST_MAX_PACKET = 127 * MIB
# What a stored item, a subscription or an open request is counted as, beside its own bytes.
RECORD_SIZE = 512


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Each is described by its flag, in `options.py`."""

    client_limit: int | None = None
    max_packet: int = DEFAULT_MAX_PACKET
    max_topic_length: int = 256 * KIB
    max_topic_depth: int = 100_000
    max_subscriptions: int = 200_000
    max_open_requests: int = 65_536
    max_stored: int = 256 * MIB
    max_pending: int = 16_384
    max_queued: int = 64 * MIB
    max_total: int = 512 * MIB
