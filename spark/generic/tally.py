"""Everything that the summary needs, gathered on the executors as the rows are written."""

import pickle
from collections import Counter
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..capture.stats import CaptureStats
from ..report.capture import TROUBLES
from ..report.cells import Cells
from ..report.columns import Names, flags, integers
from ..report.leaders import Leaders
from .bucket import BatchRows

_MALFORMED, _CONNECTIONS = 100, 15


class Tally:
    """Mergeable, picklable and of bounded size."""

    def __init__(self) -> None:
        self.totals: Counter[str] = Counter()
        self.traffic = Cells(1_000)  # bucket 1 is from the client
        self.types = Cells(10_000)  # the same
        self.variants = Cells(1_000)
        self.faults = Cells(2_000)  # by the field and the reason, with a line break between them
        self.first_malformed = Leaders(_MALFORMED)
        self.endings = Cells(1_000)
        self.busiest = Leaders(_CONNECTIONS)
        self.lossy = Leaders(_CONNECTIONS)
        self.other_connections: Counter[str] = Counter()
        self.other_bytes: Counter[str] = Counter()
        self.stats = CaptureStats()
        self.parts: Counter[str] = Counter()  # Parquet files written, by table

    @classmethod
    def of(cls, notes: Iterable[bytes]) -> "Tally":
        tally = cls()
        for content in notes:
            tally.merge(pickle.loads(content))
        return tally

    def add(self, batch: BatchRows) -> None:
        if len(batch.packets):
            self._add_packets(batch.packets)
        if len(batch.malformed):
            self._add_malformed(batch.malformed)
        if len(batch.connections):
            self._add_connections(batch.connections)
        for kind, size in batch.other_protocols:
            self.other_connections[kind] += 1
            self.other_bytes[kind] += size

    def merge(self, other: "Tally") -> None:
        for name, mine in vars(self).items():
            (mine.update if isinstance(mine, Counter) else mine.merge)(getattr(other, name))

    def _add_packets(self, table: pa.Table) -> None:
        times, sizes = integers(table, "time_ns"), integers(table, "size")
        from_client, everything = flags(table, "from_client"), Names.same("", len(table))
        self.traffic.add(everything, times, from_client, bytes=sizes, first=times, last=times)
        self.types.add(Names.of(table["type"]), None, from_client, bytes=sizes)
        self.variants.add(Names.of(table["variant"]))
        self.totals["resynced"] += int(flags(table, "resynced").sum())

    def _add_malformed(self, table: pa.Table) -> None:
        self.totals["malformed"] += len(table)
        any_item = pc.replace_substring_regex(table["field"], r"\[\d+\]", "[]")
        self.faults.add(Names.of(pc.binary_join_element_wise(any_item, table["why"], "\n")))
        order = integers(table, "time_ns"), integers(table, "offset")
        self.first_malformed.add(table, np.arange(len(table)), *order)

    def _add_connections(self, table: pa.Table) -> None:
        self.endings.add(Names.of(table["ending"]))
        counts = {name: integers(table, name) for name in (*TROUBLES, "unread_bytes")}
        self.totals.update({name: int(each.sum()) for name, each in counts.items()})
        events = np.sum([counts[name] for name in TROUBLES if name != "gap_bytes"], axis=0)
        lossy, first = np.flatnonzero(events), integers(table, "first_time")
        self.totals["lossy_connections"] += len(lossy)
        self.lossy.add(table, lossy, -events, first)
        sizes = integers(table, "client_bytes") + integers(table, "server_bytes")
        self.busiest.add(table, np.arange(len(table)), -sizes, first)
