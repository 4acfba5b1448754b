"""Following a chain of records, each of which gives its own length."""

from collections.abc import Callable
from itertools import repeat
from struct import Struct
from typing import NamedTuple

import numpy as np

from ..common.arrays import Ints
from .records import Bytes, gather

_SHORTEST_RECORD = 12
_STRETCH = 4096  # bytes to step through after a leap, before trying another
_CONFIRMATIONS = 12


class Chain(NamedTuple):
    """Each record has a 32-bit length at `length_at`, which leaves out `overhead` bytes."""

    order: str
    length_at: int
    overhead: int

    def follow(self, data: Bytes, start: int, limit: int, likely: Ints) -> Ints:
        """The offsets of the records from `start` on and before `limit`.

        `likely` are sorted offsets before `limit` that look like records. They only save time:
        where each leads to the next, the walk leaps. The lengths are not checked, so the caller
        must find where the chain stops making sense.
        """
        if len(likely) > (limit - start) // (2 * _SHORTEST_RECORD):
            likely = likely[:0]  # too many to mean anything
        likely, after, run_ends = self._runs(data, likely)
        unpack = Struct(f"{self.order}{self.length_at}xI").unpack_from
        view, overhead, at = data.data, self.overhead, start
        pieces = [np.empty(0, np.int64)]
        while at < limit:
            first = likely.searchsorted(at)
            if first < len(likely) and likely[first] == at:
                last = run_ends[run_ends.searchsorted(first)]
                pieces.append(likely[first : last + 1])
                at = int(after[last])
            stop = min(at + _STRETCH, limit) if first < len(likely) else limit
            steps = []
            for _ in repeat(None, (stop - at) // _SHORTEST_RECORD + 1):
                if at >= stop:
                    break
                steps.append(at)
                at += unpack(view, at)[0] + overhead
            pieces.append(np.array(steps, np.int64))
            if at < stop:
                break  # held up by a length that is too short
        return np.concatenate(pieces)

    def _runs(self, data: Bytes, likely: Ints) -> tuple[Ints, Ints, Ints]:
        """The offsets that are worth keeping, where each leads, and which of them end a run."""
        after = likely + gather(data, likely + self.length_at, self.order + "u4") + self.overhead
        breaks = np.flatnonzero(after[:-1] != likely[1:])
        if len(breaks):
            targets = likely.take(likely.searchsorted(after[breaks]), mode="clip")
            dead_ends = breaks[targets != after[breaks]]
            likely, after = np.delete(likely, dead_ends), np.delete(after, dead_ends)
            breaks = np.flatnonzero(after[:-1] != likely[1:])
        return likely, after, np.append(breaks, len(likely) - 1)


def first_confirmed(candidates: Ints, step: Callable[[Ints], Ints], size: int) -> int | None:
    """The first offset from which plausible records lead on for a while, or up to `size`.

    `step` gives the offset of the record after each, or -1 after an implausible one.
    """
    at = candidates.copy()
    for _ in range(_CONFIRMATIONS):
        inside = np.flatnonzero(at < size)
        if not len(inside):
            break
        at[inside] = step(at[inside])
        candidates, at = candidates[at >= 0], at[at >= 0]
    return int(candidates[0]) if len(candidates) else None
