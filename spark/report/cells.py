"""The one counter behind every figure: sums by name, time bin and bucket, in bounded space."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..common.arrays import Ints
from .columns import Names
from .rows import Rows, compact, extremes, folded, halved, joined, leading, room

MILLISECOND = 1_000_000
MOST_BINS = 240
_ENOUGH_BINS = 60  # a full counter widens its bins while it has more than this
_SECONDS = (1, 5, 10, 30, 60, 300, 600, 1800, 3600, 3 * 3600, 6 * 3600, 12 * 3600)
# Each width divides the next, so bins coarsen exactly, whichever rows came first.
WIDTHS = (
    *(ms * MILLISECOND for ms in (1, 5, 10, 50, 100, 500)),
    *(seconds * 1000 * MILLISECOND for seconds in _SECONDS),
    *((86_400_000 * MILLISECOND) << doublings for doublings in range(12)),
)
_PENDING_ROWS, _PENDING_PARTS = 8192, 64


class Cells:
    """Until it is pruned, its content does not depend on the order or the cuts of its input.

    Past `limit` cells it widens its bins, then joins its buckets in pairs up to `halvings` times,
    and only then drops names.
    """

    def __init__(self, limit: int, halvings: int = 0) -> None:
        self._limit, self._most_halvings = limit, halvings
        self._width, self._halvings = WIDTHS[0], 0
        self._is_pruned = False
        self._parts: list[Rows] = []
        self._pending = 0

    def add(
        self, names: Names, times: Ints | None = None, buckets: Ints | None = None, **values: Ints
    ) -> None:
        """Counts rows, and folds each of `values` under its name."""
        if not (size := len(names.codes)):
            return
        zeros, ones = (np.broadcast_to(np.int64(value), size) for value in (0, 1))
        times, buckets = (zeros if keys is None else keys for keys in (times, buckets))
        rows = halved(Rows(names, times, buckets, {"count": ones, **values}), self._halvings)
        if size >= _PENDING_ROWS:  # too many to copy
            self._width = _width_for(times, self._width)
            rows = folded(rows, self._width)
        self._append(rows)

    def merge(self, other: "Cells") -> None:
        if len(rows := other.rows):
            self._width = max(self._width, other._width)
            self._is_pruned |= other._is_pruned
            self._halvings = max(self._halvings, other._halvings)
            self._append(rows)

    @property
    def rows(self) -> Rows:
        """Grouped by name, and then ordered by time and bucket."""
        self._settle()
        nothing = np.zeros(0, np.int64)
        return self._parts[0] if self._parts else Rows(Names.same("", 0), nothing, nothing, {})

    @property
    def width(self) -> int:
        self._settle()
        return self._width

    @property
    def is_pruned(self) -> bool:
        self._settle()
        return self._is_pruned

    def __getstate__(self) -> dict[str, Any]:
        self._settle()
        return self.__dict__

    def _append(self, rows: Rows) -> None:
        if len(rows.names.texts) > len(rows):
            rows = replace(rows, names=rows.names.trimmed())
        self._parts.append(rows)
        self._pending += len(rows)
        if self._pending >= _PENDING_ROWS or len(self._parts) >= _PENDING_PARTS:
            self._settle()

    def _settle(self) -> None:
        if not self._pending:
            return
        rows = halved(joined(self._parts), self._halvings)
        width = _width_for(rows.times, self._width)
        rows = folded(rows, width)
        while room(rows).sum() > self._limit and np.ptp(rows.times) > _ENOUGH_BINS * width:
            width = WIDTHS[WIDTHS.index(width) + 1]
            rows = folded(rows, width)
        while room(rows).sum() > self._limit and self._halvings < self._most_halvings:
            self._halvings += 1
            rows = folded(halved(rows, self._halvings), width)
        if room(rows).sum() > self._limit:
            rows, self._is_pruned = leading(rows, self._limit * 3 // 4), True
        self._parts, self._width, self._pending = [compact(rows)], width, 0


def _width_for(times: Ints, least: int) -> int:
    first, last = extremes(times)
    return next(w for w in WIDTHS if w >= least and last // w - first // w < MOST_BINS)
