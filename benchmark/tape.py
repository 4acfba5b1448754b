"""Traffic that is rendered once, and then sent or compared without a step for each packet."""

import struct
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from itertools import accumulate

# How each payload begins: the number of its flow, and its place on that flow's tape.
STAMP = struct.Struct(">HI")


class Tape:
    """Packets in a loop. Their numbers go on without end, so packet `len(tape)` is packet 0."""

    def __init__(self, packets: Iterable[bytes]) -> None:
        packets = list(packets)
        self._data = b"".join(packets)
        self._starts = array("Q", accumulate(map(len, packets), initial=0))

    def __len__(self) -> int:
        return len(self._starts) - 1

    def __iter__(self) -> Iterator[bytes]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, number: int) -> bytes:
        return self.cut(number, number + 1)

    def cut(self, first: int, end: int) -> bytes:
        """The packets from `first` up to `end`, which is at most one loop later."""
        size = len(self)
        first, end = first % size, first % size + end - first
        data = self._data[self._starts[first] : self._starts[min(end, size)]]
        return data + self._data[: self._starts[end - size]] if end > size else data

    def match(self, first: int, most: int, data: memoryview) -> tuple[int, int]:
        """How many packets from `first` begin `data`, up to the loop's end, and their size."""
        starts, first = self._starts, first % len(self)
        start = starts[first]

        def differs(end: int) -> bool:
            return not self._data.startswith(data[: starts[end] - start], start)

        end = bisect_right(starts, start + len(data), first, min(first + most + 1, len(starts))) - 1
        if differs(end):
            ends = range(first + 1, end + 1)
            end = first if differs(first + 1) else first + bisect_left(ends, True, key=differs)
        return end - first, starts[end] - start
