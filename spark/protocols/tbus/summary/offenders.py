"""Who broke one rule, how often, and where first."""

from dataclasses import dataclass
from hashlib import blake2s

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tbus.spark.common.arrays import Ints, numbers
from tbus.spark.report.columns import Names, integers
from tbus.spark.report.leaders import Row, rows_of

_MOST_KEPT = 1000
_MOST_HASHES = 100_000
_COLUMNS = (
    "offender_role",
    "offender",
    "time",
    "file",
    "frame",
    "connection",
    "client_id",
    "detail",
)


@dataclass(slots=True)
class _Offender:
    count: int
    first: tuple[int, int, str, str]  # the time and the frame, then texts that settle ties
    row: Row


class Offenders:
    """Keeps those with the most violations, and counts all of them by their hashes."""

    def __init__(self) -> None:
        self.is_pruned = False
        self._kept: dict[int, _Offender] = {}
        self._hashes = np.zeros(0, np.uint64)  # the lowest ones

    @property
    def rows(self) -> list[Row]:
        """The first violation of each, with its `count`; the largest counts first."""
        return [each.row | {"count": each.count} for _, each in self._ranked()]

    @property
    def is_count_exact(self) -> bool:
        return len(self._hashes) < _MOST_HASHES

    @property
    def count(self) -> int:
        if self.is_count_exact:
            return len(self._hashes)
        # Hashes are spread evenly, so the range that the lowest cover tells how many there are.
        return round((_MOST_HASHES - 1) * 2**64 / int(self._hashes[-1]))

    def add(self, table: pa.Table) -> None:
        times, frames = integers(table, "time"), integers(table, "frame")
        # A broker's address cannot pass for a client's id, since the roles hash apart.
        keys = _hashes(table["offender"]) ^ _hashes(table["offender_role"], b"role")
        details = numbers(pc.rank(table["detail"].cast(pa.string()), tiebreaker="dense"))
        order = np.lexsort((details, frames, times, keys))
        hashes, starts, counts = np.unique(keys[order], return_index=True, return_counts=True)
        self._count(hashes)
        is_known = np.isin(hashes, np.array(list(self._kept), np.uint64))
        places = np.lexsort((times[order[starts]], -counts, ~is_known))[: 2 * _MOST_KEPT]
        self.is_pruned |= len(places) < len(hashes)
        firsts = order[starts[places]]
        for place, row in zip(places, rows_of(table.select(_COLUMNS), firsts), strict=True):
            first = row["time"] or 0, row["frame"] or 0, row["detail"] or "", repr(row)
            self._offer(int(hashes[place]), _Offender(int(counts[place]), first, row))
        self._trim()

    def merge(self, other: "Offenders") -> None:
        self.is_pruned |= other.is_pruned
        self._count(other._hashes)
        for key, offender in other._kept.items():
            self._offer(key, offender)
        self._trim()

    def _count(self, hashes: Ints) -> None:
        self._hashes = np.union1d(self._hashes, hashes)[:_MOST_HASHES]

    def _offer(self, key: int, offender: _Offender) -> None:
        if known := self._kept.get(key):
            earlier = min(known, offender, key=lambda each: each.first)
            offender = _Offender(known.count + offender.count, earlier.first, earlier.row)
        self._kept[key] = offender

    def _ranked(self) -> list[tuple[int, _Offender]]:
        return sorted(self._kept.items(), key=lambda item: (-item[1].count, item[1].first))

    def _trim(self) -> None:
        if len(self._kept) > _MOST_KEPT:
            self._kept, self.is_pruned = dict(self._ranked()[:_MOST_KEPT]), True


def _hashes(column: pa.ChunkedArray, salt: bytes = b"") -> Ints:
    names = Names.of(column).trimmed()
    texts = names.texts.to_pylist()
    digests = b"".join(blake2s(each.encode(), digest_size=8, salt=salt).digest() for each in texts)
    hashes: Ints = np.frombuffer(digests, "<u8")[names.codes]
    return hashes
