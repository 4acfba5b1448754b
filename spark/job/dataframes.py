"""A job as DataFrames, which a Spark Connect session has too."""

from collections.abc import Iterable, Iterator
from functools import partial

import pyarrow as pa
from pyspark import StorageLevel
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema

from ..common.shuffle import ORDER, SPARK_SCHEMA, TOTALS, Chunk, from_spark, to_spark
from . import cluster
from .keeping import ROWS, Keeper, unpacked
from .runner import Job, Stage, through

_Batches = Iterable[pa.RecordBatch]


class DataFrames(Keeper[DataFrame]):
    def __init__(self, spark: SparkSession) -> None:
        cluster.ship_code(spark)
        self._spark, self.cores = spark, cluster.cores(spark)

    def collect(self, job: Job) -> list[Chunk]:
        return [Chunk(*row) for row in self._chunks(job).collect()]

    def keep(self, job: Job, schema: pa.Schema) -> tuple[DataFrame, list[bytes]]:
        """The rows stay on the executors' disks until the DataFrame is garbage."""
        chunks = self._chunks(job).where(f"kind in ('{ROWS}', '{TOTALS}')")
        kept = chunks.localCheckpoint(eager=False, storageLevel=StorageLevel.DISK_ONLY)
        totals = [row.content for row in kept.where(f"kind = '{TOTALS}'").collect()]
        rows = kept.where(f"kind = '{ROWS}'")
        return rows.mapInArrow(partial(_unpack, schema), from_arrow_schema(schema)), totals

    def _chunks(self, job: Job) -> DataFrame:
        tasks = self._spark.range(len(job.shares), numPartitions=len(job.shares))
        chunks = tasks.mapInArrow(partial(_begin, job._replace(stages=())), SPARK_SCHEMA)
        for stage in job.stages:
            shuffled = chunks.repartitionById(stage.buckets, "bucket").sortWithinPartitions(*ORDER)
            chunks = shuffled.mapInArrow(partial(_run, stage), SPARK_SCHEMA)
        return chunks


def _begin(job: Job, batches: _Batches) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        for index in batch["id"].to_pylist():
            yield from to_spark(job.first(job.shares[index]))


def _run(stage: Stage, batches: _Batches) -> Iterator[pa.RecordBatch]:
    return to_spark(through(stage, from_spark(batches)))


def _unpack(schema: pa.Schema, batches: _Batches) -> Iterator[pa.RecordBatch]:
    return unpacked(schema, from_spark(batches))
