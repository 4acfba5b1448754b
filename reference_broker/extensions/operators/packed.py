"""A queue of a window's entries that costs a few bytes for each: all but its ends is compressed."""

import zlib
from collections import deque
from decimal import Decimal
from typing import NamedTuple

_CHUNK = 64  # entries
_LOOSE_SIZE = 256  # bytes of an entry at either end
_CHUNK_OVERHEAD = 64


class Entry(NamedTuple):
    tick: int
    size: int  # how many readings it stands for
    value: Decimal


class PackedQueue:
    def __init__(self) -> None:
        # While there are chunks, neither end is empty.
        self._front: deque[Entry] = deque()
        self._chunks: deque[bytes] = deque()
        self._back: deque[Entry] = deque()
        self._packed_size = 0

    def __len__(self) -> int:
        return len(self._front) + _CHUNK * len(self._chunks) + len(self._back)

    @property
    def size(self) -> int:
        """About how many bytes it takes."""
        return self._packed_size + _LOOSE_SIZE * (len(self._front) + len(self._back))

    @property
    def first(self) -> Entry:
        return (self._front or self._back)[0]

    @property
    def last(self) -> Entry:
        return (self._back or self._front)[-1]

    @last.setter
    def last(self, entry: Entry) -> None:
        (self._back or self._front)[-1] = entry

    def append(self, entry: Entry) -> None:
        self._back.append(entry)
        if len(self._back) < 2 * _CHUNK:  # twice, or a queue that wavers would pack all the time
            return
        older = [self._back.popleft() for _ in range(_CHUNK)]
        if not self._front:
            self._front.extend(older)
            return
        text = "\n".join(f"{tick} {size} {value}" for tick, size, value in older)
        self._chunks.append(zlib.compress(text.encode()))
        self._packed_size += len(self._chunks[-1]) + _CHUNK_OVERHEAD

    def pop(self) -> Entry:
        entry = (self._back or self._front).pop()
        if self._chunks and not self._back:
            self._back = self._unpacked(self._chunks.pop())
        return entry

    def popleft(self) -> Entry:
        entry = (self._front or self._back).popleft()
        if self._chunks and not self._front:
            self._front = self._unpacked(self._chunks.popleft())
        return entry

    def _unpacked(self, chunk: bytes) -> deque[Entry]:
        self._packed_size -= len(chunk) + _CHUNK_OVERHEAD
        rows = map(str.split, zlib.decompress(chunk).decode().splitlines())
        return deque(Entry(int(tick), int(size), Decimal(value)) for tick, size, value in rows)
