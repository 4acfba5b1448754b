"""The classic pcap format: a file header, then a 16-byte header before each frame."""

from dataclasses import dataclass
from struct import unpack_from
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..common.arrays import Ints
from .chains import Chain, first_confirmed
from .records import Bytes, Contents, Frames, Scan, first_true, gather

FILE_HEADER_BYTES = 24
# Magic number: nanoseconds a tick, and the size of a record's header.
_VARIANTS = {0xA1B2C3D4: (1000, 16), 0xA1B23C4D: (1, 16), 0xA1B2CD34: (1000, 24)}
_USUAL_LONGEST, _LONGEST = 256 << 10, 16 << 20
# Some writers leave a link header out of the wire length. No whole frame could hide in so little.
_WIRE_SLACK = 32
_HAS_FCS_LENGTH = 1 << 26  # in the link type, whose top four bits then count 16-bit words
_SECOND = 1_000_000_000
_DAY = 86_400


def _first_file_header(seconds: NDArray[Any], ticks: NDArray[Any]) -> int:
    """Where files were joined, the magic number and version 2.4 stand in the place of a time."""
    versions = (ticks == 0x00040002) | (ticks == 0x00020004)
    versions |= (ticks == 0x02000400) | (ticks == 0x04000200)
    rows = np.flatnonzero(versions)
    magics = list(_VARIANTS)
    rows = rows[np.isin(seconds[rows], magics) | np.isin(seconds[rows].byteswap(), magics)]
    return int(rows[0]) if len(rows) else len(ticks)


@dataclass(frozen=True)
class Pcap:
    order: str
    tick: int
    header_bytes: int
    longest: int
    link: int
    fcs: int

    @classmethod
    def from_header(cls, header: bytes) -> "Pcap | None":
        """None if the magic number is not that of a pcap file."""
        header = header.ljust(FILE_HEADER_BYTES, b"\0")
        for order in "<>":
            magic, snap_length, link = unpack_from(order + "I12xII", header)
            if magic in _VARIANTS:
                longest = min(max(snap_length, _USUAL_LONGEST), _LONGEST)
                fcs = 2 * (link >> 28) if link & _HAS_FCS_LENGTH else 0
                return cls(order, *_VARIANTS[magic], longest, link & 0xFFFF, fcs)
        return None

    def scan(self, data: Bytes, start: int, limit: int, size: int) -> "Scan[Pcap]":
        limit = min(limit, size - self.header_bytes + 1)
        chain = Chain(self.order, length_at=8, overhead=self.header_bytes)
        starts = chain.follow(data, start, limit, self._of_the_same_day(data, start, limit))
        seconds, ticks, captured, wire = self._headers(data, starts)
        is_blank = (seconds | captured | wire) == 0
        is_too_long = (captured > self.longest) | (captured > wire + _WIRE_SLACK) & (wire > 0)
        count = min(first_true(is_blank | is_too_long), _first_file_header(seconds, ticks))
        if count < len(starts):
            return Scan(starts[:count], int(starts[count]), True, self)
        end = int(starts[-1]) + self.header_bytes + int(captured[-1]) if count else start
        if end > size:
            return Scan(starts[:-1], int(starts[-1]), False, self)
        return Scan(starts, end, False, self)

    def guess(self, data: Bytes, limit: int, size: int) -> "tuple[int, Pcap] | None":
        """Where the first record of `data[:size]` seems to begin, if before `limit`."""
        last = size - self.header_bytes + 1

        def step(at: Ints) -> Ints:
            seconds, ticks, captured, wire = self._headers(data, at).astype(np.int64)
            after = at + self.header_bytes + captured
            next_seconds = gather(data, np.minimum(after, last), self.order + "u4")
            is_plausible = (captured > 0) & (captured <= wire) & (wire <= self.longest)
            is_plausible &= ticks * self.tick < _SECOND
            is_plausible &= (after >= last) | (abs(next_seconds - seconds) < _DAY)
            # Near the end of the buffer nothing confirms a guess, so only a close fit will do.
            is_plausible &= (after <= size) | (at >= limit)
            return np.where(is_plausible, after, -1)

        start = first_confirmed(np.arange(min(limit, last)), step, last)
        return None if start is None else (start, self)

    def contents(self, data: Bytes, starts: Ints, file: int, frames_before: int) -> Contents:
        seconds, ticks, captured, wire = self._headers(data, starts)
        time = seconds.astype(np.int64) * _SECOND + ticks.astype(np.int64) * self.tick
        frames = Frames(
            data,
            start=starts + self.header_bytes,
            captured=captured,
            wire=np.maximum(wire, captured),
            link=np.full(len(starts), self.link, np.uint16),
            time=time,
            file=np.full(len(starts), file, np.int32),
            number=np.arange(frames_before + 1, frames_before + 1 + len(starts)),
            fcs=np.full(len(starts), self.fcs, np.uint8),
            capture_point=np.zeros(len(starts), np.uint64),
            tunnel=np.zeros(len(starts), np.uint64),
        )
        return Contents(frames, time, len(starts))

    def _of_the_same_day(self, data: Bytes, start: int, limit: int) -> Ints:
        """Offsets whose time begins with the same two bytes as at `start`, as for 18 hours."""
        low, high = (2, 3) if self.order == "<" else (1, 0)
        alike = np.flatnonzero(data[start + low : max(limit, start) + low] == data[start + low])
        alike += start
        same: Ints = alike[data[alike + high] == data[start + high]]
        return same

    def _headers(self, data: Bytes, starts: Ints) -> NDArray[Any]:
        """Four rows: seconds, ticks, captured length and wire length."""
        fields = gather(data, starts, "V16").view(self.order + "u4").reshape(-1, 4)
        return np.ascontiguousarray(fields.T, np.uint32)
