"""What executors run. Each stage takes and gives parcels; a shuffle lies between each two.

read:   a share of the files  ->  TCP segments, by flow
follow: a bucket of flows     ->  `packets`, `connections`, `violations`; exchanges, by PacketId
join:   a bucket of PacketIds ->  `requests`; totals for the driver
"""

import pickle
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain

import pyarrow as pa

from tbus.spark.capture.reading import read_split
from tbus.spark.capture.receiver import Arrival
from tbus.spark.capture.splits import Split
from tbus.spark.capture.stats import Census
from tbus.spark.common.arrays import numbers
from tbus.spark.common.shuffle import Parcel, merged, note, pack
from tbus.spark.job.result import Draft, Part

from .bucket import harvests
from .plan import Plan
from .recognition import scout_for
from .requests.joining import recorded_periods, request_rows
from .rules.extensions import Observations
from .summary.tally import Tally

_EXCHANGES, _TOTALS, _RECORDED = "exchanges", "totals", "recorded"


@dataclass
class Totals:
    tally: Tally = field(default_factory=Tally)
    census: Census = field(default_factory=Census)
    observations: Observations = field(default_factory=Observations)
    broker_ports: set[int] = field(default_factory=set)  # of `connections`
    parts: Counter[str] = field(default_factory=Counter)  # Parquet files written, by table

    def add(self, content: bytes) -> None:
        other = pickle.loads(content)
        self.tally.merge(other.tally)
        self.census.merge(other.census)
        self.observations.merge(other.observations)
        self.broker_ports |= other.broker_ports
        self.parts.update(other.parts)


def read(plan: Plan, splits: Sequence[Split]) -> Iterator[Parcel]:
    for split in splits:
        yield from read_split(split, plan.ports, plan.flow_buckets, scout_for(plan))


def follow(plan: Plan, draft: Draft, bucket: int, parcels: Iterable[Parcel]) -> Iterator[Parcel]:
    arrival, totals = Arrival(parcels, plan.ports, scout_for(plan)), Totals()
    tally = totals.tally
    parts = {name: Part(draft, name, bucket) for name in ("packets", "connections", "violations")}
    for harvest in harvests(plan, arrival.segments(), totals.observations):
        for name, part in parts.items():
            part.write(getattr(harvest, name))
        tally.add_packets(harvest.packets)
        tally.add_connections(harvest.connections)
        totals.broker_ports.update(harvest.connections["broker_port"].unique().to_pylist())
        tally.add_violations(harvest.violations)
        for protocol, size in harvest.foreign:
            tally.add_foreign(protocol, size)
        for rows in harvest.exchanges:
            yield from pack(_EXCHANGES, rows, numbers(rows["packet_id"]) % plan.request_buckets)
    totals.parts.update(name for name, part in parts.items() if part.close())
    totals.census = arrival.census()
    yield note(bucket % plan.request_buckets, _TOTALS, pickle.dumps(totals))
    if bucket == 0:
        recorded = pickle.dumps(recorded_periods(totals.census.time_ranges()))
        yield from (note(each, _RECORDED, recorded) for each in range(plan.request_buckets))


def join(plan: Plan, draft: Draft, bucket: int, parcels: Iterable[Parcel]) -> Iterator[Parcel]:
    totals, part = Totals(), Part(draft, "requests", bucket)
    recorded: list[tuple[int, int]] = []
    parcels = iter(parcels)
    for parcel in parcels:  # notes are sorted first
        if parcel.kind == _TOTALS:
            totals.add(parcel.content)
        elif parcel.kind == _RECORDED:
            recorded = pickle.loads(parcel.content)
        else:
            for rows in request_rows(plan, merged(chain([parcel], parcels)), recorded):
                part.write(rows)
                totals.tally.add_requests(rows)
    totals.parts["requests"] += part.close()
    yield note(0, _TOTALS, pickle.dumps(totals))


def packets_only(plan: Plan, parcels: Iterable[Parcel]) -> Iterator[pa.Table]:
    arrival = Arrival(parcels, plan.ports, scout_for(plan))
    for harvest in harvests(plan, arrival.segments(), Observations()):
        yield harvest.packets
