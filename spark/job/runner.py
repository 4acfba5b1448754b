"""A job as tasks with shuffles between them, whatever runs it."""

import os
import pickle
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

from ..capture.inputs import Input
from ..capture.reading import read_split
from ..capture.splits import Split, plan_splits
from ..common.shuffle import Chunk, note
from .plan import DEFAULT_SPLIT_SIZE, SMALL_INPUT, Plan

_TASKS_PER_CORE = 4
_COST_OF_A_SPLIT = 64 << 10  # in bytes that could be read instead


class Stage(NamedTuple):
    """A shuffle, and then a task for each bucket that has chunks. They arrive sorted."""

    buckets: int
    work: Callable[[int, Iterable[Chunk]], Iterable[Chunk]]


class Job(NamedTuple):
    """A task that runs `first` for each share, and then the stages."""

    first: Callable[[Any], Iterable[Chunk]]
    shares: Sequence[Any]
    stages: Sequence[Stage] = ()


class Runner(ABC):
    cores: int

    @abstractmethod
    def collect(self, job: Job) -> Iterable[Chunk]:
        """What the last tasks give."""

    def map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        """For small results."""
        tasks = min(len(items), _TASKS_PER_CORE * self.cores)
        shares = [(start, items[start::tasks]) for start in range(tasks)]
        results: list[Any] = [None] * len(items)
        for chunk in self.collect(Job(partial(_map_share, function), shares)):
            results[chunk.bucket :: tasks] = pickle.loads(chunk.content)
        return results

    def reading(
        self, plan: Plan, inputs: Sequence[Input], split_size: int, stages: Sequence[Stage]
    ) -> Job:
        """The job that brings the captures' TCP segments to the stages."""
        splits = plan_splits(inputs, split_size, self.map)
        return Job(partial(read, plan), _shares(splits, self.cores), stages)


def read(plan: Plan, splits: Sequence[Split]) -> Iterator[Chunk]:
    """From a share of the files to TCP segments, by flow."""
    for split in splits:
        yield from read_split(split, plan.ports, plan.flow_buckets, plan.detector)


def sorted_on_disk(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """By bucket, time, file and frame. Takes all of them now, and holds only their places."""
    folder = os.environ.get("SPARK_LOCAL_DIRS", "").partition(",")[0]
    spill = tempfile.TemporaryFile(dir=folder or None)  # noqa: SIM115
    places = [(*chunk[:-1], spill.tell(), spill.write(chunk.content)) for chunk in chunks]

    def read_back() -> Iterator[Chunk]:
        with spill:
            for *head, offset, size in sorted(places, key=itemgetter(0, 2, 3, 4)):
                spill.seek(offset)
                yield Chunk._make((*head, spill.read(size)))

    return read_back()


def through(stage: Stage, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """`chunks` are sorted."""
    for bucket, own in groupby(chunks, itemgetter(0)):
        yield from stage.work(bucket, own)


def _map_share(function: Callable[[Any], Any], share: tuple[int, Sequence[Any]]) -> list[Chunk]:
    start, items = share
    return [note(start, "results", pickle.dumps([function(item) for item in items]))]


def _shares(splits: Sequence[Split], cores: int) -> list[list[Split]]:
    """Small splits share a task."""
    total = sum(split.size + _COST_OF_A_SPLIT for split in splits)
    enough = min(max(total // (2 * cores), SMALL_INPUT // 4), DEFAULT_SPLIT_SIZE // 2)
    shares: list[list[Split]] = []
    size = enough
    for split in splits:
        if size >= enough:
            shares.append([])
            size = 0
        shares[-1].append(split)
        size += split.size + _COST_OF_A_SPLIT
    return shares
