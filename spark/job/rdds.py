"""A job as RDDs. The command needs no query planner, and loading one takes Java many seconds."""

import pickle
from collections.abc import Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from pyspark.serializers import CPickleSerializer

from ..common.shuffle import Chunk
from .cluster import ship_code
from .runner import Job, Runner, Stage, sorted_on_disk, through

if TYPE_CHECKING:
    from pyspark import RDD, SparkContext  # which the pyspark-client package lacks


class Rdds(Runner):
    def __init__(self, spark: "SparkContext") -> None:
        ship_code(spark)
        self._spark, self.cores = spark, spark.defaultParallelism

    def collect(self, job: Job) -> list[Chunk]:
        chunks = self._spark.parallelize(job.shares, len(job.shares)).flatMap(job.first)
        for stage in job.stages:
            chunks = _by_bucket(chunks, stage.buckets).mapPartitions(partial(_run, stage))
        return chunks.collect()


def _by_bucket(chunks: "RDD[Chunk]", buckets: int) -> "RDD[Chunk]":
    """A record for each chunk. `RDD.partitionBy` would hold up to 1,000 of them as one record."""
    from pyspark import RDD

    keyed: Any = chunks.flatMap(lambda chunk: (chunk.bucket.to_bytes(8), pickle.dumps(chunk)))
    keyed._bypass_serializer = True
    java = keyed.context._jvm
    pairs = java.PairwiseRDD(keyed._jrdd.rdd()).asJavaPairRDD()
    shuffled = pairs.partitionBy(java.org.apache.spark.HashPartitioner(buckets))
    return RDD(java.PythonRDD.valueOfPair(shuffled), keyed.context, CPickleSerializer())


def _run(stage: Stage, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    return through(stage, sorted_on_disk(chunks))
