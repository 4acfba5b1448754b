"""Which rows of a long list are shown."""

from collections.abc import Mapping
from heapq import nlargest
from typing import TypeVar

MOST_ROWS = 200
_LEADERS = 10  # of each figure
_Row = TypeVar("_Row")


def ranked(figures: Mapping[_Row, tuple[float, ...]]) -> list[_Row]:
    """The rows with the largest figures; the first figure decides, and the next ones break ties.

    The leaders in each figure keep their places, so that a table that is sorted by any column
    starts with the right rows.
    """
    order = sorted(figures, key=figures.__getitem__, reverse=True)
    if len(order) <= MOST_ROWS:
        return order
    kept: set[int] = set()
    for column in zip(*(figures[row] for row in order), strict=True):
        kept.update(nlargest(_LEADERS, range(len(order)), key=column.__getitem__))
    others = [place for place in range(MOST_ROWS) if place not in kept]
    return [order[place] for place in sorted([*kept, *others[: MOST_ROWS - len(kept)]])]
