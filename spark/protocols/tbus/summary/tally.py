"""Everything that the summary needs, gathered on the executors as the rows are written."""

from collections import Counter, defaultdict
from functools import partial

import numpy as np
import pyarrow as pa

from tbus.spark.report.capture import TROUBLES
from tbus.spark.report.cells import Cells
from tbus.spark.report.columns import Names, flags, integers, parties
from tbus.spark.report.leaders import Leaders

from .offenders import Offenders
from .request_tally import RequestTally

SEGMENT_PAYLOAD = 1460  # of a full TCP segment on Ethernet
_LINK = ("connection", "client_id", *TROUBLES, "first_time", "last_time", "file", "frame")
_EXAMPLES, _LOSSY_LINKS = 5, 50


class Tally:
    """Mergeable, picklable and of bounded size."""

    def __init__(self) -> None:
        self.totals: Counter[str] = Counter()
        self.traffic = Cells(1_000)  # bucket 1 is from the client
        self.types = Cells(1_000)  # bucket 1 is inside a BULK
        self.topics = Cells(20_000)  # bucket 1 is from the client
        self.clients = Cells(10_000)
        self.endings = Cells(1_000)
        self.lossy_links = Leaders(_LOSSY_LINKS)
        self.requests = RequestTally()
        self.failures: defaultdict[str, Cells] = defaultdict(partial(Cells, 2_000))  # by topic
        self.extensions: Counter[str] = Counter()  # connections on which each was in use
        self.violations: Counter[str] = Counter()
        self.examples: dict[str, Leaders] = {}
        self.offenders: defaultdict[str, Offenders] = defaultdict(Offenders)
        self.foreign_connections: Counter[str] = Counter()
        self.foreign_bytes: Counter[str] = Counter()

    def add_packets(self, table: pa.Table) -> None:
        if not table.num_rows:
            return
        times, sizes = integers(table, "time_ns"), integers(table, "size")
        from_client, in_bulk = flags(table, "from_client"), flags(table, "in_bulk")
        types = Names.of(table["type"])
        self.types.add(types, None, in_bulk, bytes=sizes)
        everything = Names.same("", len(times))
        self.traffic.add(
            everything, times, from_client, bytes=sizes * ~in_bulk, first=times, last=times
        )
        topics = Names.of(table["topic"])
        rows = np.flatnonzero(types.are("PUBLISH") & ~topics.are(""))
        payloads = integers(table, "payload_size")[rows]
        self.topics.add(topics[rows], None, from_client[rows], bytes=payloads)
        self.totals["bulk_segments"] += int(np.sum(-(-sizes[types.are("BULK")] // SEGMENT_PAYLOAD)))

    def add_connections(self, table: pa.Table) -> None:
        if not table.num_rows:
            return
        self.clients.add(
            parties(table, "client_id", "connection"),
            packets_sent=integers(table, "client_packets"),
            packets_received=integers(table, "broker_packets"),
            bytes_sent=integers(table, "client_bytes"),
            bytes_received=integers(table, "broker_bytes"),
        )
        self.endings.add(Names.of(table["ending"]))
        self.totals["retcp"] += int(Names.of(table["transport"]).are("retcp").sum())
        self.totals["retcp_resent"] += int(integers(table, "retcp_resent").sum())
        for names in table["extensions"].drop_null().to_pylist():
            self.extensions.update(names.split(","))
        troubles = {name: integers(table, name) for name in TROUBLES}
        self.totals.update({name: int(counts.sum()) for name, counts in troubles.items()})
        events = np.sum([troubles[name] for name in TROUBLES if name != "gap_bytes"], axis=0)
        rows = np.flatnonzero(events)
        self.totals["lossy_connections"] += len(rows)
        self.lossy_links.add(table.select(_LINK), rows, -events, integers(table, "first_time"))

    def add_requests(self, table: pa.Table) -> None:
        if not table.num_rows:
            return
        self.requests.add(table)
        if table["failure"].null_count < table.num_rows:
            failures, topics = Names.of(table["failure"]).trimmed(), Names.of(table["topic"])
            for failure in set(failures.texts.to_pylist()) - {""}:
                self.failures[failure].add(topics[np.flatnonzero(failures.are(failure))])

    def add_violations(self, table: pa.Table) -> None:
        if not table.num_rows:
            return
        rules = Names.of(table["rule"]).trimmed()
        table = table.drop_columns(["rule", "rule_text"])
        order = integers(table, "time"), integers(table, "frame")
        for rule in set(rules.texts.to_pylist()):
            rows = np.flatnonzero(rules.are(rule))
            self.violations[rule] += len(rows)
            self._examples_of(rule).add(table, rows, *order)
            self.offenders[rule].add(table.take(rows))

    def add_other_protocol(self, kind: str, size: int) -> None:
        """Counts one connection on the TBus port that is not TBus."""
        self.foreign_connections[kind] += 1
        self.foreign_bytes[kind] += int(size)

    def merge(self, other: "Tally") -> None:
        for name, mine in vars(self).items():
            if isinstance(mine, Counter):
                mine.update(getattr(other, name))
            elif not isinstance(mine, dict):
                mine.merge(getattr(other, name))
        for rule, examples in other.examples.items():
            self._examples_of(rule).merge(examples)
            self.offenders[rule].merge(other.offenders[rule])
        for failure, topics in other.failures.items():
            self.failures[failure].merge(topics)

    def _examples_of(self, rule: str) -> Leaders:
        return self.examples.setdefault(rule, Leaders(_EXAMPLES))
