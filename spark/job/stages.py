"""The first stage that executors run, which is the same for every protocol."""

from collections.abc import Iterator, Sequence

from ..capture.reading import read_split
from ..capture.splits import Split
from ..common.shuffle import Chunk
from .plan import Plan


def read(plan: Plan, splits: Sequence[Split]) -> Iterator[Chunk]:
    """From a share of the files to TCP segments, by flow."""
    for split in splits:
        yield from read_split(split, plan.ports, plan.flow_buckets, plan.detector)
