"""What the two file formats have in common: chains of records, some of which hold frames."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..common.arrays import Ints, Mask

Bytes = NDArray[np.uint8]
_Format = TypeVar("_Format")

# Buffers have this many spare bytes at the end, so that a header can be fetched first and its
# length checked afterwards.
PADDING = 256
# The two ends of int64 are left to chunks that come before or after all rows.
EARLIEST, LATEST = -(1 << 63) + 1, (1 << 63) - 2


def gather(data: Bytes, offsets: Ints, dtype: DTypeLike) -> NDArray[Any]:
    """The value of type `dtype` at each byte offset."""
    size = np.dtype(dtype).itemsize
    raw = f"u{size}" if size in (1, 2, 4, 8) else f"V{size}"
    everywhere: NDArray[Any] = np.ndarray((len(data) - size + 1,), raw, data, strides=(1,))
    values: NDArray[Any] = everywhere[offsets].view(dtype)
    return values


def first_true(mask: Mask) -> int:
    """The index of the first true item, or the length if there is none."""
    return int(mask.argmax()) if mask.any() else len(mask)


def where(mask: Mask) -> Ints | slice:
    """An index for the true items, which copies nothing if all are true."""
    return slice(None) if mask.all() else np.flatnonzero(mask)


@dataclass
class Scan(Generic[_Format]):
    """The records that a format finds in `data[:size]`, from `start` on and before `limit`."""

    starts: Ints  # of whole, valid records
    end: int  # of the last of them
    is_damaged: bool  # the record at `end` makes no sense
    format: _Format  # of these records


@dataclass
class Frames:
    """Link-layer frames inside one buffer, as columns."""

    data: Bytes
    start: Ints
    captured: Ints
    wire: Ints  # the length before the snap length cut it
    link: Ints
    time: Ints
    file: Ints
    number: Ints
    fcs: Ints  # how many bytes of frame check sequence the file says that each ends in
    capture_point: Ints  # the interface above two bits of direction, or a hash with outer headers
    tunnel: Ints  # as in SEGMENTS
    ip_id: Ints | None = None  # of datagrams that were joined from fragments

    def take(self, rows: Ints) -> "Frames":
        columns = {name: each for name, each in vars(self).items() if name != "data"}
        taken = {name: each[rows] for name, each in columns.items() if each is not None}
        return Frames(self.data, **taken)


@dataclass
class Datagrams:
    """Payloads of IP packets of one version, as columns."""

    rows: Ints  # which frames
    addresses: Bytes  # a row each: the source, then the destination
    protocol: Ints
    start: Ints
    wire_end: Ints
    captured_end: Ints
    may_be_padded: Mask  # nothing says where it ends, and its frame has the least size
    ip_id: Ints
    ttl: Ints
    capture_point: Ints
    tunnel: Ints

    def only(self, mask: Mask) -> "Datagrams":
        keep = where(mask)
        return Datagrams(*(column[keep] for column in vars(self).values()))


@dataclass
class Contents:
    """What a run of records holds."""

    frames: Frames
    times: Ints  # of the frames that have one
    numbered: int  # how many frame numbers the records use up
    first_damaged: int | None = None  # the number of a frame that had to be left out
