"""Steps on NumPy and Arrow arrays that several stages share."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Ints = NDArray[Any]
Mask = NDArray[np.bool_]

_ODD = np.uint64(0x9E3779B97F4A7C15)


def slices(data: Any, starts: Ints, ends: Ints) -> pa.Array:
    """`data[start:end]` for each pair, copied into one binary array. The pairs may be unordered."""
    buffer = pa.py_buffer(data)
    edges = np.empty(2 * len(starts) + 2, np.int64)
    edges[0], edges[1:-1:2], edges[2:-1:2], edges[-1] = 0, starts, ends, buffer.size
    # The even items lie between the slices. They may run backwards, and are never read.
    both = pa.Array.from_buffers(
        pa.large_binary(), len(edges) - 1, [None, pa.py_buffer(edges), buffer]
    )
    return both.take(np.arange(1, 2 * len(starts), 2))


def whole(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    if not isinstance(column, pa.ChunkedArray):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def numbers(column: pa.Array | pa.ChunkedArray) -> Ints:
    """A column without nulls, as NumPy sees it."""
    values: Ints = whole(column).to_numpy(zero_copy_only=False)
    return values


def stable_order(keys: Ints) -> Ints:
    """The stable sort of small non-negative keys, by radix where they fit."""
    is_short = len(keys) and keys.max() < 1 << 16
    return np.argsort(keys.astype(np.uint16) if is_short else keys, kind="stable")


def run_edges(keys: Ints) -> Ints:
    """Where each run of equal keys begins, and then where the last one ends."""
    if not len(keys):
        return np.zeros(1, np.int64)
    return np.concatenate(([0], np.flatnonzero(keys[1:] != keys[:-1]) + 1, [len(keys)]))


def mixed(first: Ints, *others: Ints) -> Ints:
    """A quick 64-bit hash of each row of unsigned columns. Its upper bits are the best."""
    state = first.astype(np.uint64)
    for column in others:
        state *= _ODD
        state ^= state >> np.uint64(32)
        state += column
    return state * _ODD


def optional(values: Ints, is_present: Mask) -> pa.Array:
    """A column that is null where not `is_present`."""
    plain = pa.array(values)
    validity = pa.py_buffer(np.packbits(is_present, bitorder="little"))
    return pa.Array.from_buffers(plain.type, len(plain), [validity, plain.buffers()[1]])


def coded(indices: Ints, texts: list[str] | pa.Array) -> pa.Array:
    """A dictionary-encoded column of text, null where the index is -1."""
    present = optional(np.maximum(indices, 0, dtype=np.int32, casting="unsafe"), indices >= 0)
    return pa.DictionaryArray.from_arrays(present, pa.array(texts, pa.string()), safe=False)


def timestamps(nanoseconds: Ints) -> pa.Array:
    return pa.array(nanoseconds // 1000, pa.timestamp("us", "UTC"))
