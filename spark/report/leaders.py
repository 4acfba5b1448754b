"""The few rows of a table that come first in some order."""

from typing import Any

import numpy as np
import pyarrow as pa

from ..common.arrays import Ints
from .names import LONGEST_SENTENCE, LONGEST_TEXT, shortened

Row = dict[str, Any]


class Leaders:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._entries: list[tuple[list[float], str, Row]] = []

    @property
    def rows(self) -> list[Row]:
        """With times in nanoseconds."""
        return [row for _, _, row in self._entries]

    def add(self, table: pa.Table, rows: Ints, *keys: Ints) -> None:
        """Offers the `rows` of `table`. The lowest `keys` lead; each has an item for every row."""
        rows = self._contenders(rows, keys)
        if not len(rows):
            return
        for index, row in zip(rows, rows_of(table, rows), strict=True):
            # The text settles ties, so that the order of arrival never does.
            self._entries.append(([key[index].item() for key in keys], repr(row), row))
        self._trim()

    def merge(self, other: "Leaders") -> None:
        self._entries += other._entries
        self._trim()

    def _contenders(self, rows: Ints, keys: tuple[Ints, ...]) -> Ints:
        if len(self._entries) == self._limit:
            rows = rows[keys[0][rows] <= self._entries[-1][0][0]]
        certain, places = [], self._limit
        for key in keys:
            if len(rows) <= places:
                break
            values = key[rows]
            cut = np.partition(values, places - 1)[places - 1]
            certain.append(rows[values < cut])
            rows, places = rows[values == cut], places - len(certain[-1])
        return np.concatenate([*certain, rows])

    def _trim(self) -> None:
        self._entries = sorted(self._entries, key=lambda entry: entry[:2])[: self._limit]


def rows_of(table: pa.Table, rows: Ints) -> list[Row]:
    """With bounded texts, and times in nanoseconds."""
    names = table.column_names
    columns = [_values(name, table[name].take(rows)) for name in names]
    return [dict(zip(names, values, strict=True)) for values in zip(*columns, strict=True)]


def _values(name: str, column: pa.ChunkedArray) -> list[Any]:
    longest = LONGEST_SENTENCE if name in ("detail", "file") else LONGEST_TEXT
    if pa.types.is_timestamp(column.type):
        column = column.cast(pa.timestamp("ns", "UTC"), safe=False).cast(pa.int64())
    return [
        shortened(each, longest) if isinstance(each, str) else each for each in column.to_pylist()
    ]
