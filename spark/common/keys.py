"""64-bit keys to match rows by. They are the same in every process."""

from collections.abc import Iterable
from hashlib import blake2b

import numpy as np

from .arrays import Ints

_ODD = np.uint64(0x9E3779B97F4A7C15)


def text_key(text: str | None) -> int:
    """0 stands for no text."""
    if text is None:
        return 0
    return int.from_bytes(blake2b(text.encode(), digest_size=8).digest(), signed=True)


def text_keys(texts: Iterable[str | None]) -> Ints:
    return np.fromiter(map(text_key, texts), np.int64)


def combined(*columns: Ints) -> Ints:
    key = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        key ^= column.astype(np.int64, copy=False).view(np.uint64)
        key *= _ODD
        key ^= key >> np.uint64(29)
    return key.view(np.int64)


def latest_before(keys: Ints, is_target: Ints) -> Ints:
    """For each row, the nearest earlier target row with the same key, or -1."""
    order = key_order(keys)
    ordered = keys[order]
    places = np.arange(len(keys))
    previous = np.full(len(keys), -1)
    previous[1:] = np.maximum.accumulate(np.where(is_target[order], places, -1))[:-1]
    found = np.empty(len(keys), np.int64)
    found[order] = np.where((previous >= 0) & (ordered[previous] == ordered), order[previous], -1)
    return found


def key_order(keys: Ints) -> Ints:
    """An order in which equal keys are adjacent, and keep their own order."""
    # Sorting values is several times faster than a stable sort of indices.
    bits = len(keys).bit_length()
    order: Ints = np.sort(keys >> bits << bits | np.arange(len(keys))) & (1 << bits) - 1
    ordered = keys[order]
    if np.any(ordered[1:] < ordered[:-1]):  # two keys differ only in the bits that were dropped
        return np.argsort(keys, kind="stable")
    return order
