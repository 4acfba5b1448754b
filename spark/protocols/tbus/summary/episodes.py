"""When one series of durations was slower than is usual for it."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np

from tbus.spark.common.arrays import Ints, Mask
from tbus.spark.report.histograms import UNANSWERED, means_ms, median, percentiles_by, timed
from tbus.spark.report.rows import Rows

from .request_tally import LEAST_DELAY_MS

FEWEST_REQUESTS = 5
_SLOW_FACTOR = 4
_CONCENTRATION = 4  # the share of slow requests in a period, against their share outside it
_LEAST_EVIDENCE = 18.0  # a log-likelihood ratio that chance gives in under 1 series of 10,000
_VERY_SLOW_FACTOR, _VERY_SLOW_MS, _SCATTERED_SHARE = 20, 250, 0.005
_QUIET_BINS, _MISSING_REQUESTS = 8, 20  # a quiet time that separates one period from the next

Pattern = Literal["period", "scattered", "throughout"]


@dataclass(frozen=True)
class Episode:
    pattern: Pattern
    slow: Rows
    usual_ms: float | None

    @property
    def start(self) -> int:
        return int(self.slow["first"].min())

    @property
    def end(self) -> int:
        return int(self.slow["last"].max())

    @property
    def mean_ms(self) -> float | None:
        answered = timed(self.slow)
        return answered.sum("micros") / answered.sum() / 1000 if len(answered) else None

    def during(self, cells: Rows) -> Rows:
        if not len(cells):
            return cells
        return cells.where((cells["last"] >= self.start) & (cells["first"] <= self.end))


def usual_ms(cells: Rows) -> float | None:
    """The median at a good time, which holds even if most of the capture is an incident."""
    cells = timed(cells)
    if not len(cells):
        return None
    # Ten stretches of time: single bins may hold too few requests to have a steady median.
    times, places = np.unique(cells.times, return_inverse=True)
    stretches = places * min(10, max(1, cells.sum() // 10)) // len(times)
    medians = [each for [each] in percentiles_by(cells, stretches, [50]).values()]
    overall, good = median(cells) or 0.0, sorted(medians)[len(medians) // 5]
    return good if overall > 2 * good else overall


def slower_than(cells: Rows, threshold_ms: float) -> Mask:
    is_slow: Mask = (cells.buckets == UNANSWERED) | (means_ms(cells) >= threshold_ms)
    return is_slow


def threshold_ms(usual: float | None, factor: int = _SLOW_FACTOR) -> float:
    return max((usual or 0) * factor, (usual or 0) + LEAST_DELAY_MS)


def episodes(cells: Rows, usual: float | None) -> Iterator[Episode]:
    is_slow = slower_than(cells, threshold_ms(usual))
    if cells["count"][is_slow].sum() < FEWEST_REQUESTS:
        return
    _, bins = np.unique(cells.times, return_inverse=True)
    totals, slow = np.bincount(bins, cells["count"]), np.bincount(bins, cells["count"] * is_slow)
    is_left = np.ones(len(cells), np.bool_)
    for first, last in _periods(slow, totals):
        is_inside = (bins >= first) & (bins <= last) & is_left
        is_left &= ~is_inside
        if (found := cells.where(is_inside & is_slow)).sum() >= FEWEST_REQUESTS:
            yield Episode("period", found, usual)

    limit = max((usual or 0) * _VERY_SLOW_FACTOR, _VERY_SLOW_MS)
    rest, total = cells.where(is_left & slower_than(cells, limit)), cells["count"][is_left].sum()
    if rest.sum() >= max(FEWEST_REQUESTS, _SCATTERED_SHARE * total):
        yield Episode("throughout" if rest.sum() == cells.sum() else "scattered", rest, usual)


def _periods(slow: Ints, totals: Ints) -> Iterator[tuple[int, int]]:
    """The first and last bin of each run in which slow requests crowd together."""
    slow, totals = slow.copy(), totals.copy()
    while period := _likeliest_period(slow, totals):
        first, last = _widened(slow, totals, *period)
        share = slow[first : last + 1].sum() / totals[first : last + 1].sum()
        busy = (first + np.flatnonzero(slow[first : last + 1])).tolist()
        start = busy[0]
        for before, after in pairwise(busy):
            missing = share * totals[before + 1 : after].sum()
            if after - before > _QUIET_BINS and missing >= _MISSING_REQUESTS:
                yield start, before
                start = after
        yield start, busy[-1]
        slow[first : last + 1] = totals[first : last + 1] = 0


def _widened(slow: Ints, totals: Ints, first: int, last: int) -> tuple[int, int]:
    """The scan finds the core. The bins in which it builds up and dies down belong to it."""
    shares = slow / np.maximum(totals, 1)
    is_outside = totals > 0
    is_outside[first : last + 1] = False
    background = np.median(shares[is_outside]) if is_outside.any() else 0
    is_raised = shares > _CONCENTRATION * background
    while first > 0 and is_raised[first - 1]:
        first -= 1
    while last + 1 < len(slow) and is_raised[last + 1]:
        last += 1
    return first, last


def _likeliest_period(slow: Ints, totals: Ints) -> tuple[int, int] | None:
    """Kulldorff's scan: the run of bins whose share of slow requests differs most from the rest."""
    edges = np.flatnonzero(slow)
    firsts, lasts = (edges[each] for each in np.triu_indices(len(edges)))
    slow_sums, total_sums = (np.concatenate(([0], np.cumsum(each))) for each in (slow, totals))
    slow_in = slow_sums[lasts + 1] - slow_sums[firsts]
    total_in = total_sums[lasts + 1] - total_sums[firsts]
    slow_out, total_out = slow_sums[-1] - slow_in, total_sums[-1] - total_in
    evidence = _fit(slow_in, total_in) + _fit(slow_out, total_out)
    evidence -= _fit(slow_sums[-1:], total_sums[-1:])
    is_crowded = slow_in * total_out >= _CONCENTRATION * slow_out * total_in
    evidence *= is_crowded & (slow_in >= FEWEST_REQUESTS)
    if not len(evidence) or evidence.max() < _LEAST_EVIDENCE:
        return None
    return int(firsts[evidence.argmax()]), int(lasts[evidence.argmax()])


def _fit(slow: Ints, total: Ints) -> Ints:
    """The log-likelihood of `slow` among `total`, at the share that suits them best."""
    slow_term, fast_term, total_term = (
        count * np.log(np.maximum(count, 1)) for count in (slow, total - slow, total)
    )
    fit: Ints = slow_term + fast_term - total_term
    return fit
