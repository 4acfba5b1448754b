"""A job as RDDs. The command needs no query planner, and loading one takes Java many seconds."""

from collections.abc import Iterable, Iterator
from functools import partial
from operator import attrgetter, itemgetter

from pyspark.sql import SparkSession

from ..common.shuffle import Chunk
from .cluster import ship_code
from .runner import Job, Runner, Stage, sorted_on_disk, through


class Rdds(Runner):
    def __init__(self, spark: SparkSession) -> None:
        ship_code(spark)
        self._context = spark.sparkContext
        self.cores = self._context.defaultParallelism

    def collect(self, job: Job) -> list[Chunk]:
        chunks = self._context.parallelize(job.shares, len(job.shares)).flatMap(job.first)
        for stage in job.stages:
            shuffled = chunks.keyBy(attrgetter("bucket")).partitionBy(stage.buckets, int)
            chunks = shuffled.mapPartitions(partial(_run, stage))
        return chunks.collect()


def _run(stage: Stage, keyed: Iterable[tuple[int, Chunk]]) -> Iterator[Chunk]:
    return through(stage, sorted_on_disk(map(itemgetter(1), keyed)))
