"""The stages as Spark DataFrames."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema

from ..capture.inputs import Input
from ..capture.splits import Split, plan_splits
from ..common.shuffle import Chunk, from_spark
from . import cluster, stages
from .plan import SMALL_INPUT, Plan

DEFAULT_SPLIT_SIZE = 64 << 20
_COST_OF_A_SPLIT = 64 << 10  # in bytes that could be read instead


def splits_of(spark: SparkSession, inputs: Sequence[Input], split_size: int) -> list[Split]:
    cluster.ship_code(spark)
    return plan_splits(inputs, split_size, partial(cluster.map_on, spark))


def segments(spark: SparkSession, plan: Plan, splits: Sequence[Split]) -> DataFrame:
    return cluster.spread(spark, partial(stages.read, plan), _shares(splits, cluster.cores(spark)))


def packets(
    flows: DataFrame,
    plan: Plan,
    decode: Callable[[Iterable[Chunk]], Iterable[pa.Table]],
    schema: pa.Schema,
) -> DataFrame:
    def run(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for rows in decode(from_spark(batches)):
            yield from rows.cast(schema).to_batches()

    return cluster.by_bucket(flows, plan.flow_buckets).mapInArrow(run, from_arrow_schema(schema))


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
