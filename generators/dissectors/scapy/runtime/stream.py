"""One direction of a TCP connection, for TCPSession.

TCPSession forgets a stream whenever its buffer is empty, so it reads a repeated segment again,
and it takes what follows a bare ACK in its frame for data. So the bytes are kept here instead.
"""

from __future__ import annotations

import zlib
from collections.abc import Callable

from scapy.config import conf
from scapy.layers.inet import TCP
from scapy.packet import Packet

SEQUENCE_SPACE = 1 << 32
CRC_RESIDUE = 0x2144DF1C  # the CRC-32 of any bytes that end in their own
SHORTEST_FRAME = 60
MOST_GAPS = 256


def segment_data(frame: Packet) -> bytes:
    """The TCP payload, without the frame's padding and check sequence."""
    segment = frame[TCP]
    if not segment.payload or isinstance(segment.payload, conf.padding_layer):
        return b""
    data: bytes = segment.payload.original
    if getattr(segment.underlayer, "len", None) == 0:  # left for the network card to fill in
        checksum = 4 * (zlib.crc32(frame.original) == CRC_RESIDUE)
        data = data[: max(len(data) - checksum, 0)]
        if len(frame.original) - checksum == SHORTEST_FRAME and not any(data):
            return b""
    return data


class Stream:
    """Gives each byte once. After a gap, it goes on at a segment that begins with a packet."""

    def __init__(self, seq: int) -> None:
        self.latest = seq, b""  # positions are sequence numbers that do not wrap
        self.seen: list[tuple[int, int]] = []
        self.unread: dict[int, bytes] = {}
        self.packet_starts = {seq}

    def is_contradicted_by(self, seq: int, data: bytes) -> bool:
        """Whether other bytes had this sequence number, as in frames that were built by hand."""
        position, known = self.latest
        size = min(len(data), len(known))
        return position % SEQUENCE_SPACE == seq and data[:size] != known[:size]

    def add(self, seq: int, data: bytes) -> None:
        half = SEQUENCE_SPACE // 2
        start = self.latest[0] + (seq - self.latest[0] + half) % SEQUENCE_SPACE - half
        self.latest = start, data
        at, end = start, start + len(data)
        for low, high in [*self.seen, (end, end)]:
            if at < min(low, end):
                self.unread[at] = data[at - start : low - start]
            at = max(at, high)
        apart = [span for span in self.seen if span[1] < start or span[0] > end]
        joined = [
            (start, end),
            *(span for span in self.seen if span[1] >= start and span[0] <= end),
        ]
        self.seen = sorted([*apart, (min(joined)[0], max(high for _, high in joined))])
        if len(self.seen) > MOST_GAPS:
            self.seen[:2] = [(self.seen[0][0], self.seen[1][1])]

    def read(self, whole_size: Callable[[bytes], int], is_valid: Callable[[bytes], bool]) -> bytes:
        """The packets that have become whole."""
        packets = []
        for start in sorted(self.unread):
            data = self.unread.get(start)
            if data is None:
                continue
            if start not in self.packet_starts and not is_valid(data):
                continue
            del self.unread[start]
            while start + len(data) in self.unread:
                data += self.unread.pop(start + len(data))
            size = whole_size(data)
            packets.append(data[:size])
            self.packet_starts.discard(start)
            self.packet_starts.add(start + size)
            if size < len(data):
                self.unread[start + size] = data[size:]
        for start in sorted(self.unread)[:-MOST_GAPS]:
            del self.unread[start]
        return b"".join(packets)

    def read_rest(self) -> bytes:
        return b"".join(self.unread.pop(start) for start in sorted(self.unread))
