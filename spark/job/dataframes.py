"""The stages as Spark DataFrames."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema

from tbus.spec.protocol import Protocol

from ..capture.inputs import Input
from ..capture.splits import Split, plan_splits
from ..common.shuffle import Chunk, from_spark
from ..decode.table import packet_table
from ..decode.wire import WireFormat
from . import cluster, stages, survey
from .plan import SMALL_INPUT, Plan

DEFAULT_SPLIT_SIZE = 64 << 20
_COST_OF_A_SPLIT = 64 << 10  # in bytes that could be read instead


def read_packets(
    spark: SparkSession,
    inputs: Sequence[Input],
    protocol: Protocol,
    ports: Iterable[int] | None,
    split_size: int,
) -> DataFrame:
    """The `packets` table of a protocol of which only the schema is known."""
    plan = Plan(
        wire=WireFormat.of(protocol), ports=frozenset(ports or ()) or frozenset([protocol.port])
    )
    plan = plan.for_inputs(inputs, cluster.cores(spark))
    flows = segments(spark, plan, splits_of(spark, inputs, split_size))
    found = packets(flows, plan, partial(stages.decode, plan), packet_table(plan.wire).schema())
    stats = survey.survey_heads(inputs)
    if not stats.has_traffic_on(plan.ports) and found.isEmpty():
        notes = [f"No {protocol.title} was found on {survey.named_ports(plan.ports)}."]
        notes += survey.busiest_ports(stats) + survey.file_errors(stats, inputs)
        warnings.warn(" ".join(notes), stacklevel=3)
    return found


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
