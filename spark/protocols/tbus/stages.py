"""What executors run. Each stage takes and gives chunks; a shuffle lies between each two.

read:   a share of the files  ->  TCP segments, by flow (the same for every protocol)
follow: a bucket of flows     ->  `packets`, `connections`, `violations`; exchanges, by PacketId
join:   a bucket of PacketIds ->  `requests`; totals for the driver
"""

import pickle
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import chain

from tbus.spark.capture.receiver import Receiver
from tbus.spark.capture.stats import CaptureStats
from tbus.spark.common.arrays import numbers
from tbus.spark.common.shuffle import TOTALS, Chunk, merged, note, pack
from tbus.spark.job.keeping import Output
from tbus.spark.job.runner import Stage

from .bucket import follow_flows
from .plan import Plan
from .requests.joining import recorded_periods, request_rows
from .rules.extensions import Observations
from .summary.tally import Tally

_EXCHANGES, _RECORDED = "exchanges", "recorded"


@dataclass
class Totals:
    tally: Tally = field(default_factory=Tally)
    stats: CaptureStats = field(default_factory=CaptureStats)
    observations: Observations = field(default_factory=Observations)
    broker_ports: set[int] = field(default_factory=set)  # of `connections`
    parts: Counter[str] = field(default_factory=Counter)  # Parquet files written, by table

    @classmethod
    def of(cls, notes: Iterable[bytes]) -> "Totals":
        totals = cls()
        for content in notes:
            totals.add(content)
        return totals

    def add(self, content: bytes) -> None:
        other = pickle.loads(content)
        self.tally.merge(other.tally)
        self.stats.merge(other.stats)
        self.observations.merge(other.observations)
        self.broker_ports |= other.broker_ports
        self.parts.update(other.parts)


def of(plan: Plan, output: Output) -> list[Stage]:
    return [
        Stage(plan.flow_buckets, partial(follow, plan, output)),
        Stage(plan.request_buckets, partial(join, plan, output)),
    ]


def follow(plan: Plan, output: Output, bucket: int, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    receiver, totals = Receiver(chunks, plan.ports, plan.detector), Totals()
    tally, parts = totals.tally, output.open(bucket)
    for batch in follow_flows(plan, receiver.segments(), totals.observations):
        for table in ("packets", "connections", "violations"):
            yield from parts.write(table, getattr(batch, table))
        tally.add_packets(batch.packets)
        tally.add_connections(batch.connections)
        totals.broker_ports.update(batch.connections["broker_port"].unique().to_pylist())
        tally.add_violations(batch.violations)
        for protocol, size in batch.other_protocols:
            tally.add_other_protocol(protocol, size)
        for rows in batch.exchanges:
            yield from pack(_EXCHANGES, rows, numbers(rows["packet_id"]) % plan.request_buckets)
    totals.parts.update(parts.close())
    totals.stats = receiver.stats()
    yield note(bucket % plan.request_buckets, TOTALS, pickle.dumps(totals))
    if bucket == 0:
        recorded = pickle.dumps(recorded_periods(totals.stats.time_ranges()))
        yield from (note(each, _RECORDED, recorded) for each in range(plan.request_buckets))


def join(plan: Plan, output: Output, bucket: int, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    totals, parts = Totals(), output.open(bucket)
    recorded: list[tuple[int, int]] = []
    chunks = iter(chunks)
    for chunk in chunks:  # notes are sorted first
        if chunk.kind == TOTALS:
            totals.add(chunk.content)
        elif chunk.kind == _RECORDED:
            recorded = pickle.loads(chunk.content)
        else:
            for rows in request_rows(plan, merged(chain([chunk], chunks)), recorded):
                yield from parts.write("requests", rows)
                totals.tally.add_requests(rows)
    totals.parts.update(parts.close())
    yield note(0, TOTALS, pickle.dumps(totals))
