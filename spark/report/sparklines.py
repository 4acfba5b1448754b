"""Small curves of durations for the rows of a table, on a logarithmic scale without axes."""

from collections.abc import Sequence
from itertools import groupby
from math import ceil, floor, log10

Values = Sequence[float | None]
SHORTEST_MS = 0.001  # a logarithmic scale has no 0


def decades(series: Sequence[Values]) -> tuple[int, int]:
    """The powers of ten that enclose every value."""
    powers = [_power(value) for values in series for value in values if value is not None] or [0]
    low = floor(min(powers))
    return low, max(ceil(max(powers)), low + 1)


def line(values: Values, low: int, high: int) -> str:
    """An SVG path, 100 by 100, that breaks where there is no value."""
    parts = []
    for is_missing, run in groupby(enumerate(values), lambda each: each[1] is None):
        if not is_missing:
            points = (
                f"{100 * (index + 0.5) / len(values):.2f} "
                f"{100 * (high - _power(value or 0)) / (high - low):.1f}"
                for index, value in run
            )
            parts.append(f"M{' '.join(points)}h0")
    return "".join(parts)


def _power(ms: float) -> float:
    return log10(max(ms, SHORTEST_MS))
