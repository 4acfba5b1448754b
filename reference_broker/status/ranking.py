"""Which rows of a long list are shown."""

from collections.abc import Mapping
from typing import TypeVar

MAX_ROWS = 200
_LEADERS = 10  # of each figure
_Row = TypeVar("_Row")


def ranked(figures: Mapping[_Row, tuple[float, ...]]) -> list[_Row]:
    """The rows with the largest figures; the first figure decides, and the next ones break ties.

    The leaders in each figure keep their places, so that a table that is sorted by any column
    starts with the right rows.
    """
    order = sorted(figures, key=figures.__getitem__, reverse=True)
    if len(order) <= MAX_ROWS:
        return order
    places, kept = list(range(len(order))), set[int]()
    for column in zip(*(figures[row] for row in order), strict=True):
        kept.update(sorted(places, key=column.__getitem__, reverse=True)[:_LEADERS])
    others = [place for place in places[:MAX_ROWS] if place not in kept]
    return [order[place] for place in sorted([*kept, *others[: MAX_ROWS - len(kept)]])]
