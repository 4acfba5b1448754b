"""What is remembered of a TCP connection from one batch of segments to the next."""

import ipaddress
from bisect import bisect_left
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from tbus.common.address import Address

from ..common.segments import ADDRESS_BYTES, ENDPOINT_BYTES
from ..common.times import EARLIEST, LATEST, SECOND

_MOST_PERIODS = 4096
_MOST_TIMES = 1 << 16


class FrameRef(NamedTuple):
    time: int
    file: int
    frame: int


class Periods:
    """Intervals of time, added in order. When there are too many, the oldest merge."""

    __slots__ = ("ends", "starts")

    def __init__(self) -> None:
        self.starts: list[int] = []
        self.ends: list[int] = []

    def add(self, start: int, end: int) -> None:
        while self.ends and start <= self.ends[-1]:
            start, end = min(start, self.starts.pop()), max(end, self.ends.pop())
        self.starts.append(start)
        self.ends.append(end)
        if len(self.starts) > _MOST_PERIODS:
            half = _MOST_PERIODS // 2
            del self.starts[1:half], self.ends[: half - 1]

    def touches(self, start: int, end: int) -> bool:
        index = bisect_left(self.ends, start)
        return index < len(self.starts) and self.starts[index] <= end


class Sync(Enum):
    """How sure we are of where packets begin."""

    IN_SYNC = auto()  # followed from the first byte
    RESYNCED = auto()  # found again, and confirmed since
    TENTATIVE = auto()  # found again, but it could be a payload that looks like packets
    LOST = auto()
    UNKNOWN = auto()  # no handshake, and no byte yet


@dataclass(slots=True, eq=False)
class Stream:
    """One direction."""

    has_start: bool = False  # the handshake shows where it begins
    next_seq: int | None = None
    idle_seq: int = 0  # of its empty segments, while `next_seq` is unknown
    position: int = 0  # of `next_seq`, in bytes from the start
    waiting: list[tuple[int, int, bytes]] = field(default_factory=list)  # position, end, bytes
    waiting_since: int = 0
    in_order: bool = True  # its latest segment ended at `next_seq`, and nothing waits
    has_finished: bool = False
    last_ack: int | None = None
    last_time: int = EARLIEST
    in_order_time: int = EARLIEST  # of the latest segment that began where the last one ended
    gap_bytes: int = 0
    gap_end: int = -1

    sync: Sync = Sync.UNKNOWN
    leftover: list[tuple[bytes, FrameRef]] = field(default_factory=list)  # not yet in a packet
    leftover_position: int = 0
    leftover_begins_segment: bool = True
    bytes_to_skip: int = 0  # the rest of a packet that a gap cut
    bytes_searched: int = 0
    tentative_since: int = 0
    tentative_packets: int = 0
    last_data_time: int = EARLIEST
    packets: int = 0
    packet_bytes: int = 0
    holes: Periods = field(default_factory=Periods)  # when packets may have gone unseen
    uncertain: Periods = field(default_factory=Periods)  # those, and when packets may be misread
    # When the peer had bytes that we had not.
    captured_late: Periods = field(default_factory=Periods)

    def is_uncertain(self, start: int, end: int) -> bool:
        if self.uncertain.touches(start, end) or self.captured_late.touches(start, end):
            return True
        is_out_of_sync = self.sync in (Sync.TENTATIVE, Sync.LOST)
        return is_out_of_sync and end >= self.uncertain.ends[-1]


@dataclass(slots=True, eq=False)
class Connection:
    serial: int  # unique in its bucket
    flow: bytes
    client_side: int  # which endpoint of the flow
    first: FrameRef
    last: FrameRef
    twin: int = 0  # tells apart connections on one port pair with one first time
    streams: tuple[Stream, Stream] = field(default_factory=lambda: (Stream(), Stream()))
    gaps: int = 0
    retransmissions: int = 0
    out_of_order: int = 0
    zero_windows: int = 0
    loss_times: list[int] = field(default_factory=list)
    stalled: Periods = field(default_factory=Periods)  # by losses or a full window
    unproven_ms: int = 0  # as of its latest segment
    # The segments around each jump that the capture's clock may have made, and its size.
    clock_jumps: list[tuple[int, int, int]] = field(default_factory=list)
    closed_at: int = LATEST  # the first FIN or RST
    closed_by: int | None = None
    was_reset: bool = False
    is_over: bool = False  # no more segments will come
    other_protocol: str | None = None  # its name, if it is not the protocol that is read
    is_recognised: bool = False  # as the protocol that is read
    is_carried: bool = False  # inside the frames of another protocol
    client_id: str | None = None  # of the carrier's session
    resent_frames: int = 0  # of the carrier
    _name: str = ""

    @property
    def client(self) -> Stream:
        return self.streams[self.client_side]

    @property
    def server(self) -> Stream:
        return self.streams[1 - self.client_side]

    @property
    def is_closed(self) -> bool:
        return self.was_reset or (self.streams[0].has_finished and self.streams[1].has_finished)

    @property
    def name(self) -> str:
        if not self._name:
            client, server = self.addresses()
            seconds, rest = divmod(self.first.time, SECOND)
            twin = f"+{self.twin}" if self.twin else ""
            self._name = f"{client}-{server}@{seconds}.{rest // 1000:06}{twin}"
        return self._name

    def endpoint(self, side: int) -> bytes:
        return self.flow[side * ENDPOINT_BYTES : (side + 1) * ENDPOINT_BYTES]

    def addresses(self) -> tuple[Address, Address]:
        """The client's and the server's."""
        side = self.client_side
        return _address(self.endpoint(side)), _address(self.endpoint(1 - side))

    def unproven(self, start: int, end: int) -> int:
        """How much of this time may not have passed."""
        return sum(
            size for before, after, size in self.clock_jumps if start < after and end > before
        )

    def note_loss(self, time: int) -> None:
        self.stalled.add(time, time)
        self.loss_times.append(time)
        if len(self.loss_times) > 2 * _MOST_TIMES:
            del self.loss_times[:_MOST_TIMES]


def port_of(flow: bytes, side: int) -> int:
    start = side * ENDPOINT_BYTES + ADDRESS_BYTES
    return int.from_bytes(flow[start : start + 2])


def _address(endpoint: bytes) -> Address:
    port = int.from_bytes(endpoint[ADDRESS_BYTES:])
    if endpoint.startswith(bytes(10) + b"\xff\xff"):
        return Address(".".join(map(str, endpoint[12:ADDRESS_BYTES])), port)
    return Address(str(ipaddress.IPv6Address(endpoint[:ADDRESS_BYTES])), port)
