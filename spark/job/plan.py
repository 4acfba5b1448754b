"""What every executor needs to know about one analysis."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import pyarrow as pa

from ..capture.inputs import Input
from ..capture.ports import Detector
from ..common.arrays import Ints, Mask
from ..common.shuffle import batches
from ..common.times import EARLIEST, LATEST
from ..tcp.connection import Connection

DEFAULT_SPLIT_SIZE = 64 << 20
SMALL_INPUT = 4 << 20
BUCKET_BYTES = 192 << 20
MOST_BUCKETS = 256  # unless there are more cores: with more, chunks become too small


@dataclass(frozen=True, kw_only=True)
class Plan:
    ports: frozenset[int]  # of the servers whose connections are read
    paths: tuple[str, ...] = ()
    since: int = EARLIEST
    until: int = LATEST
    flow_buckets: int = 1
    batch_rows: int = 1 << 17
    batch_bytes: int = 32 << 20

    @property
    def detector(self) -> Detector | None:
        """What looks for the protocol on other ports, if the protocol has one."""
        return None

    @property
    def schemas(self) -> dict[str, pa.Schema]:
        """Of the tables that executors make."""
        raise NotImplementedError

    def for_inputs(self, inputs: Sequence[Input], cores: int) -> Self:
        size = sum(each.size for each in inputs)
        buckets = min(cores * tasks_per_core(inputs, cores), math.ceil(size / (1 << 20)))
        paths = tuple(each.path for each in inputs)
        return replace(self, paths=paths, flow_buckets=1 if size < SMALL_INPUT else buckets)

    def covers(self, times: Ints) -> Mask:
        inside: Mask = (times >= self.since) & (times < self.until)
        return inside

    def overlaps(self, connection: Connection) -> bool:
        return connection.last.time >= self.since and connection.first.time < self.until

    def batches(self, segments: Iterable[pa.Table]) -> Iterator[tuple[pa.Table, bool]]:
        """The segments in batches, each with whether it is the last."""
        held = None
        for batch in batches(segments, self.batch_rows, self.batch_bytes, "length"):
            if held is not None:
                yield held, False
            held = batch
        if held is not None:
            yield held, True


def tasks_per_core(inputs: Sequence[Input], cores: int) -> int:
    size = max(1, sum(each.size for each in inputs))
    return min(math.ceil(size / (cores * BUCKET_BYTES)), max(1, MOST_BUCKETS // cores))
