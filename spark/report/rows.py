"""Rows keyed by name, time and bucket, and the steps that fold them into cells."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..common.arrays import Ints, numbers, run_edges
from .columns import Names

_FOLDS: dict[str, tuple[np.ufunc, int]] = {
    "first": (np.minimum, np.iinfo(np.int64).max),
    "last": (np.maximum, np.iinfo(np.int64).min),
}
_CELL_BYTES = 32  # the text of a name counts against the limit at this rate


@dataclass(frozen=True)
class Rows:
    """Cells, or rows on their way into cells. `first` and `last` are extremes; the rest add up."""

    names: Names
    times: Ints  # of a cell: the start of its bin
    buckets: Ints
    values: dict[str, Ints]

    def __len__(self) -> int:
        return len(self.buckets)

    def __getitem__(self, column: str) -> Ints:
        return self.values[column]

    def where(self, rows: Ints | slice) -> "Rows":
        values = {name: column[rows] for name, column in self.values.items()}
        return Rows(self.names[rows], self.times[rows], self.buckets[rows], values)

    def sum(self, column: str = "count") -> int:
        return int(self.values[column].sum()) if len(self) else 0

    def by_name(self) -> dict[str, "Rows"]:
        """Of cells, which come grouped by name. The result is sorted."""
        texts = self.names.texts.to_pylist()
        runs = {texts[run.names.codes[0]]: run for run in self._runs(self.names.codes)}
        return {name: runs[name] for name in sorted(runs)}

    def busiest(self, limit: int, *columns: str) -> list[tuple[str, "Rows"]]:
        """Of cells: the names with the highest sum of `columns`. Equal ones are sorted by name."""
        if not len(self):
            return []
        edges, texts = run_edges(self.names.codes), self.names.texts.to_pylist()
        sums = sum(np.add.reduceat(self[column], edges[:-1]) for column in columns)
        names = (texts[code] for code in self.names.codes[edges[:-1]].tolist())
        ranked = sorted(
            zip(np.negative(sums).tolist(), names, pairwise(edges.tolist()), strict=True)
        )
        return [(name, self.where(slice(*run))) for _, name, run in ranked[:limit]]

    def name_count(self) -> int:
        return len(run_edges(self.names.codes)) - 1

    def by_time(self) -> dict[int, "Rows"]:
        ordered = self.where(np.argsort(self.times, kind="stable"))
        return {int(run.times[0]): run for run in ordered._runs(ordered.times)}

    def _runs(self, keys: Ints) -> Iterator["Rows"]:
        edges = run_edges(keys).tolist()
        return map(self.where, map(slice, edges, edges[1:]))


def joined(parts: list[Rows]) -> Rows:
    """One run of rows, in which equal names have equal codes."""
    encoded = pa.concat_arrays([part.names.texts for part in parts]).dictionary_encode()
    new_codes, codes = numbers(encoded.indices).astype(np.int64), []
    for part in parts:
        codes.append(new_codes[part.names.codes])
        new_codes = new_codes[len(part.names.texts) :]
    return Rows(
        Names(encoded.dictionary, np.concatenate(codes)),
        np.concatenate([part.times for part in parts]),
        np.concatenate([part.buckets for part in parts]),
        {name: np.concatenate([part[name] for part in parts]) for name in parts[0].values},
    )


def halved(rows: Rows, times: int) -> Rows:
    """Negative buckets are labels, not sizes, and stay as they are."""
    if not times:
        return rows
    buckets = rows.buckets
    return replace(rows, buckets=np.where(buckets > 0, buckets >> times << times, buckets))


def extremes(keys: Ints) -> tuple[int, int]:
    keys = keys if keys.strides[0] else keys[:1]  # broadcast from one value
    return int(keys.min()), int(keys.max())


def folded(rows: Rows, width: int) -> Rows:
    first_bin, last_bin = (time // width for time in extremes(rows.times))
    first_bucket, last_bucket = extremes(rows.buckets)
    bin_count, bucket_count = last_bin - first_bin + 1, last_bucket - first_bucket + 1
    # In place: fresh arrays of this size cost more than the arithmetic.
    keys = np.multiply(rows.names.codes, bin_count, dtype=np.int64)
    if bin_count > 1:
        keys += rows.times // width
        keys -= first_bin
    keys *= bucket_count
    keys += rows.buckets
    keys -= first_bucket
    cells, places = _distinct(keys, len(rows.names.texts) * bin_count * bucket_count)
    values = {}
    for name, column in rows.values.items():
        fold, start = _FOLDS.get(name, (np.add, 0))
        values[name] = np.full(len(cells), start, np.int64)
        fold.at(values[name], places, column)
    rest, buckets = np.divmod(cells, bucket_count)
    codes, bins = np.divmod(rest, bin_count)
    names = Names(rows.names.texts, codes)
    return Rows(names, (bins + first_bin) * width, buckets + first_bucket, values)


def _distinct(keys: Ints, bound: int) -> tuple[Ints, Ints]:
    """`np.unique` with its inverse, without the sort where a table is cheaper. Changes `keys`."""
    if bound > 16 * len(keys):
        return np.unique(keys, return_inverse=True)
    is_used = np.zeros(bound, np.bool_)
    is_used[keys] = True
    distinct = np.flatnonzero(is_used)
    places = np.empty(bound, np.int64)
    places[distinct] = np.arange(len(distinct))
    return distinct, np.take(places, keys, out=keys, mode="clip")


def room(rows: Rows) -> Ints:
    """The room that each name takes, in cells."""
    cells = np.bincount(rows.names.codes, minlength=len(rows.names.texts))
    sizes: Ints = cells + (cells > 0) * (numbers(pc.binary_length(rows.names.texts)) // _CELL_BYTES)
    return sizes


def leading(rows: Rows, limit: int) -> Rows:
    """The names that rank best by any one sum, as many as fit in `limit` cells."""
    codes, sizes = rows.names.codes, room(rows)
    best = np.full(len(sizes), len(sizes))
    for name in rows.values.keys() - _FOLDS.keys():
        order = np.argsort(-np.bincount(codes, rows[name], len(sizes)), kind="stable")
        best[order] = np.minimum(best[order], np.arange(len(order)))
    order = np.argsort(best, kind="stable")
    is_kept = np.zeros(len(sizes), np.bool_)
    is_kept[order[np.cumsum(sizes[order]) <= limit]] = True
    is_kept[order[0]] = True
    return rows.where(is_kept[codes])


def compact(rows: Rows) -> Rows:
    names = rows.names.trimmed()
    names = Names(names.texts, names.codes.astype(np.int32))
    return Rows(names, rows.times, rows.buckets.astype(np.int16), rows.values)
