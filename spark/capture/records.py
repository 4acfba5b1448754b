"""What the two file formats have in common: chains of records, some of which hold frames."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import repeat
from struct import Struct
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..arrays import Ints, Mask

Bytes = NDArray[np.uint8]
_Format = TypeVar("_Format")

# Buffers have this many spare bytes at the end, so that a header can be fetched first and its
# length checked afterwards.
PADDING = 256
# The two ends of int64 are left to parcels that come before or after all rows.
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


def follow(data: Bytes, start: int, limit: int, length: Struct, overhead: int) -> Ints:
    """The offsets before `limit` of a chain of records, each `length` plus `overhead` long.

    The lengths are not checked: the caller finds where the chain stops making sense.
    """
    offsets: list[int] = []
    append, unpack, view, at = offsets.append, length.unpack_from, data.data, start
    # No record is under 12 bytes, and a length of zero must not loop for ever.
    for _ in repeat(None, (limit - start) // 12 + 1):
        if at >= limit:
            break
        append(at)
        at += unpack(view, at)[0] + overhead
    return np.fromiter(offsets, np.int64, len(offsets))


def first_confirmed(candidates: Ints, step: Callable[[Ints], Ints], size: int) -> int | None:
    """The first offset from which plausible records lead on for a while, or up to `size`.

    `step` gives the offset of the record after each, or -1 after an implausible one.
    """
    at = candidates.copy()
    for _ in range(12):
        inside = np.flatnonzero(at < size)
        at[inside] = step(at[inside])
        candidates, at = candidates[at >= 0], at[at >= 0]
    return int(candidates[0]) if len(candidates) else None


@dataclass
class Scan(Generic[_Format]):
    """The records of `data[:size]` that begin from `start` on and before `limit`."""

    starts: Ints  # of whole, sound records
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


@dataclass
class Contents:
    """What a run of records holds."""

    frames: Frames
    times: Ints  # of the frames that have one
    numbered: int  # how many frame numbers the records use up
    first_damaged: int | None = None  # the number of a frame that had to be left out
