"""One table of a job, kept where its tasks ran, in place of a result folder."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

import pyarrow as pa

from ..capture.inputs import Input
from ..capture.stats import CaptureStats
from ..common.shuffle import TOTALS, Chunk, from_bytes, note, to_bytes
from ..common.tables import FILES
from . import survey
from .completing import files_table
from .plan import Plan
from .result import Draft
from .runner import Job, Runner, Stage, sorted_on_disk, through

ROWS = "rows"
_CHUNK_ROWS = 1 << 14
Rows = TypeVar("Rows")
# Takes the captures through the stages. Gives the rows, and the totals of each last task.
Keep = Callable[[Plan, Sequence[Stage]], tuple[Rows, list[bytes]]]


class Found(NamedTuple, Generic[Rows]):
    rows: Rows
    stats: CaptureStats
    notes: list[str]  # sentences on what was seen and is in no table


class OneTable(NamedTuple):
    """Stands in for a draft and its parts: the table's rows leave the task as chunks."""

    name: str

    def open(self, number: int) -> "OneTable":
        return self

    def write(self, table: str, rows: pa.Table) -> Iterator[Chunk]:
        for at in range(0, len(rows) if table == self.name else 0, _CHUNK_ROWS):
            yield note(0, ROWS, to_bytes(rows.slice(at, _CHUNK_ROWS)))

    def close(self) -> list[str]:
        return []


Output = Draft | OneTable


class Keeper(Runner, Generic[Rows]):
    @abstractmethod
    def keep(self, job: Job, schema: pa.Schema) -> tuple[Rows, list[bytes]]:
        """Runs the job now. Gives its rows, which can be read later, and its totals."""


class TableJob(NamedTuple):
    table: str
    inputs: Sequence[Input]
    split_size: int
    plan: Plan
    find: Callable[[Any, Sequence[Input], str, Keep[Any]], Found[Any]]  # the protocol's part

    @property
    def schema(self) -> pa.Schema:
        return {"files": FILES, **self.plan.schemas}[self.table]

    def run(self, runner: Keeper[Rows]) -> tuple[Rows, list[str]]:
        """The rows, and sentences on what they leave out."""
        schema = self.schema

        def keep(plan: Plan, stages: Sequence[Stage]) -> tuple[Rows, list[bytes]]:
            return runner.keep(runner.reading(plan, self.inputs, self.split_size, stages), schema)

        rows, stats, notes = self.find(self.plan, self.inputs, self.table, keep)
        files = files_table(stats, self.inputs)
        if self.table == "files":  # which only the driver can put together
            rows, _ = runner.keep(Job(partial(OneTable("files").write, "files"), [files]), schema)
        return rows, notes + survey.file_errors(files)


class OneTask(Keeper[Iterator[pa.RecordBatch]]):
    """A whole job in this process."""

    cores = 1

    def collect(self, job: Job) -> Iterator[Chunk]:
        chunks: Iterator[Chunk] = (chunk for share in job.shares for chunk in job.first(share))
        for stage in job.stages:
            chunks = through(stage, sorted_on_disk(chunks))
        return chunks

    def keep(self, job: Job, schema: pa.Schema) -> tuple[Iterator[pa.RecordBatch], list[bytes]]:
        totals: list[bytes] = []

        def rows() -> Iterator[Chunk]:
            for chunk in self.collect(job):
                if chunk.kind == TOTALS:
                    totals.append(chunk.content)
                elif chunk.kind == ROWS:
                    yield chunk

        return unpacked(schema, sorted_on_disk(rows())), totals


def unpacked(schema: pa.Schema, chunks: Iterable[Chunk]) -> Iterator[pa.RecordBatch]:
    for chunk in chunks:
        yield from from_bytes(chunk.content).cast(schema).to_batches()
