"""Durations in logarithmic buckets. A cell also has their sum, so its mean stands for them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..common.arrays import Ints, run_edges
from .rows import Rows

# Buckets for each doubling. A percentile is off by less than a bucket's width: 1.4%, 9% and 41%.
FINE, MEDIUM, COARSE = 48, 8, 2
UNANSWERED = -1  # buckets from here down count requests that have no duration


@dataclass(frozen=True)
class Durations:
    micros: Ints
    fine_buckets: Ints

    @classmethod
    def of(cls, milliseconds: Ints) -> "Durations":
        """NaN and negative durations, which unsynchronised clocks give, count as 0."""
        work = np.fmax(milliseconds, 0.0)
        work *= 1000
        micros = np.rint(work, out=work).astype(np.int64)
        np.log2(np.maximum(work, 1, out=work), out=work)
        work *= FINE
        return cls(micros, work.astype(np.int16))

    def buckets(self, per_doubling: int) -> Ints:
        return self.fine_buckets // (FINE // per_doubling)


def timed(cells: Rows) -> Rows:
    return cells.where(cells.buckets > UNANSWERED)


def means_ms(cells: Rows) -> Ints:
    means: Ints = cells["micros"] / cells["count"] / 1000
    return means


def percentiles(cells: Rows, percents: Sequence[float]) -> list[float] | None:
    """By nearest rank, in milliseconds; None if nothing was timed."""
    if not (is_timed := cells.buckets > UNANSWERED).any():
        return None
    means = means_ms(cells)[is_timed]
    order = means.argsort()
    ranks = cells["count"][is_timed][order].cumsum()
    places = (ranks * 100).searchsorted(np.multiply(percents, ranks[-1]))
    found: list[float] = means[order[places]].tolist()
    return found


def percentiles_by(cells: Rows, groups: Ints, percents: Sequence[int]) -> dict[int, list[float]]:
    """The same for each group in which something was timed. `groups` has that of each cell."""
    if not (is_timed := cells.buckets > UNANSWERED).any():
        return {}
    means, groups = means_ms(cells)[is_timed], groups[is_timed]
    order = np.lexsort((means, groups))
    ranks = np.append(0, cells["count"][is_timed][order].cumsum())
    edges = run_edges(groups[order])
    wanted = 100 * ranks[edges[:-1], None] + np.outer(np.diff(ranks[edges]), percents)
    found = means[order[(100 * ranks[1:]).searchsorted(wanted)]]
    return dict(zip(groups[order[edges[:-1]]].tolist(), found.tolist(), strict=True))


def median(cells: Rows) -> float | None:
    found = percentiles(cells, [50])
    return found[0] if found else None
