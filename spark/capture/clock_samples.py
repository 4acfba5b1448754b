"""The few frames that each reader keeps so that the captures' clocks can be checked.

It keeps the frames at both ends of its split, those around each jump in time, and a sample. The
sample is chosen by content, so that another capture of the same traffic has the same sample.
"""

import numpy as np
import pyarrow as pa

from ..common.arrays import Ints, mixed, numbers
from ..common.segments import ACK, ADDRESS_BYTES, ENDPOINT_BYTES, FIN, SYN
from ..common.times import LAST_FRAME_TIME, SECOND
from .ip import find_tcp
from .records import Frames
from .tcp import Segments

CONTEXT = 128  # frames on each side
_SAMPLE_SIZE = 512
_LEAST_BACK, _LEAST_FORWARD = SECOND // 100, SECOND * 9 // 10
_NEIGHBOURS, _MOST_JUMPS = 32, 32
_MOST_UNTIMED = 4  # frame numbers between two neighbours

SAMPLED_FRAME = np.dtype(
    [
        ("frame", "i8"),
        ("time", "i8"),
        ("direction", "u8"),  # 0 if not TCP. The other direction differs in the lowest bit.
        ("fingerprint", "u8"),
        ("host", "u4"),  # a hash of the sender's address
        ("seq", "u4"),
        ("end", "u4"),
        ("ack", "u4"),
        ("stamp", "u4"),  # the sender's own clock, or 0
        ("has_ack", "?"),
        ("interface", "u2"),
    ]
)
SAMPLE = np.dtype([("fingerprint", "u8"), ("frame", "i8"), ("time", "i8"), ("sender", "u1")])


class ClockSamples:
    """Of one file."""

    def __init__(self) -> None:
        self._parts: list[Ints] = []
        self.sample: Ints = np.empty(0, SAMPLE)

    def see(self, frames: Frames) -> None:
        timed = np.flatnonzero((frames.time > 0) & (frames.time < LAST_FRAME_TIME))
        chosen = timed[_near_jumps(frames.time[timed], np.empty(0, np.int64))]
        self._parts.append(_describe(frames.take(chosen)))

    def draw(self, segments: pa.Table) -> None:
        prints = numbers(segments["fingerprint"])
        highest = np.partition(prints, last := min(len(prints), 2 * _SAMPLE_SIZE) - 1)[last]
        rows = np.flatnonzero(prints <= highest)
        drawn = np.empty(len(rows), SAMPLE)
        for name in SAMPLE.names or ():
            drawn[name] = numbers(segments[name])[rows]
        self._add_to_sample(drawn)

    def merge(self, other: "ClockSamples") -> None:
        self._parts += other._parts
        self._add_to_sample(other.sample)

    def thinned(self) -> "ClockSamples":
        """Without the frames that were kept only because a part of the file ended there."""
        rows = np.concatenate([np.empty(0, SAMPLED_FRAME), *self._parts])
        rows = rows[np.argsort(rows["frame"], kind="stable")]
        self._parts = [rows[_near_jumps(rows["time"], breaks_in(rows), most=None)]]
        return self

    def frames(self) -> Ints:
        """In the order of the file."""
        return self.thinned()._parts[0]

    def _add_to_sample(self, drawn: Ints) -> None:
        both = np.concatenate((self.sample, drawn))
        both = both[np.argsort(both["frame"], kind="stable")]
        self.sample = both[np.unique(both["fingerprint"], return_index=True)[1][:_SAMPLE_SIZE]]


def breaks_in(rows: Ints) -> Ints:
    """The sampled frames of one file that do not follow straight on the one before."""
    return np.flatnonzero(np.diff(rows["frame"]) > _MOST_UNTIMED) + 1


def jumps_in(time: Ints, breaks: Ints, most: int | None = None) -> Ints:
    """The frames before which time stands out by how far it runs back, or on."""
    gaps = np.diff(time, prepend=time[:1])
    gaps[breaks] = 0
    jumps = np.flatnonzero((gaps >= _LEAST_FORWARD) | (gaps <= -_LEAST_BACK))
    # Many long gaps are a quiet link, and many leaps back are two clocks in one file.
    rivals, sign, half = np.zeros(len(jumps), np.int64), np.sign(gaps[jumps]), abs(gaps[jumps]) // 2
    for distance in range(1, _NEIGHBOURS if len(jumps) else 0):
        for other in (jumps - distance, jumps + distance):
            is_inside = (other >= 0) & (other < len(gaps))
            rivals += is_inside & (gaps.take(other, mode="clip") * sign > half)
    jumps = jumps[rivals <= 1]
    rank = np.lexsort((-abs(gaps[jumps]), gaps[jumps] > 0))
    return np.sort(jumps[rank[:most]])


def _near_jumps(time: Ints, breaks: Ints, most: int | None = _MOST_JUMPS) -> Ints:
    centres = np.concatenate(([0, len(time)], jumps_in(time, breaks, most)))
    rows = np.unique(centres[:, None] + np.arange(-CONTEXT, CONTEXT))
    chosen: Ints = rows[(rows >= 0) & (rows < len(time))]
    return chosen


def _describe(frames: Frames) -> Ints:
    rows = np.zeros(len(frames.time), SAMPLED_FRAME)
    rows["frame"], rows["time"] = frames.number, frames.time
    rows["interface"] = frames.capture_point >> np.uint64(2)
    for datagrams, _ in find_tcp(frames):
        if not len(segments := Segments(frames, datagrams, buckets=1)):
            continue
        table, flags = segments.table(slice(None)), segments.flags
        at = frames.number.searchsorted(numbers(table["frame"]))
        for name in ("fingerprint", "seq", "ack"):
            rows[name][at] = numbers(table[name])
        size = numbers(table["length"]) + (flags & (SYN | FIN) != 0)
        rows["end"][at], rows["has_ack"][at] = rows["seq"][at] + size, flags & ACK != 0
        rows["direction"][at], rows["stamp"][at] = segments.keys(slice(None)), segments.timestamps()
        flow, sender = segments.directions.flow, segments.directions.sender
        address = np.where(
            sender[:, None], flow[:, ENDPOINT_BYTES:][:, :ADDRESS_BYTES], flow[:, :ADDRESS_BYTES]
        )
        rows["host"][at] = (mixed(*address.view(np.uint64).T) >> np.uint64(32))[segments.direction]
    return rows
