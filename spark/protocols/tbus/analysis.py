"""The driver's side: plan the work, run it as one Spark job, and write what sums it up."""

import json
import math
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any
from zoneinfo import ZoneInfo

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema

from tbus.codec.framing import framing_source
from tbus.codec.render import wire_source
from tbus.spark.capture.inputs import Input, find_inputs
from tbus.spark.capture.locations import shown
from tbus.spark.capture.reading import survey_split
from tbus.spark.capture.splits import Split, plan_splits
from tbus.spark.capture.stats import Census
from tbus.spark.common.errors import AnalysisError
from tbus.spark.common.shuffle import from_spark
from tbus.spark.job import cluster, sources
from tbus.spark.job.result import REPORT, SUMMARY, Draft, Part, drafting, is_result_file
from tbus.spec import RULES, Dialect
from tbus.spec.protocols.tbus import extensions as spec_extensions
from tbus.spec.protocols.tbus.constants import DEFAULT_PORT
from tbus.spec.rules import Level
from tbus.spec.walker import model_for

from . import recognition, stages
from .plan import EARLIEST, LATEST, Plan, Schema
from .rules.extensions import RESILIENT
from .summary.document import summarize
from .summary.report import render_report
from .tables import CONNECTIONS, FILES, REQUESTS, VIOLATIONS, packets_schema, schema_fields

DEFAULT_SPLIT_SIZE = 64 << 20
_NAMED_FILES = 3
_SMALL_INPUT = 4 << 20
_BUCKET_BYTES = 192 << 20
_MOST_BUCKETS = 256  # unless there are more cores: with more, parcels become too small
_COST_OF_A_SPLIT = 64 << 10  # in bytes that could be read instead


def read_packets(
    spark: SparkSession,
    paths: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    *,
    ports: Iterable[int] | None = None,
    dialect: Dialect | None = None,
    extensions: Iterable[str] = (),
    split_size: int = DEFAULT_SPLIT_SIZE,
) -> DataFrame:
    """The `packets` table of some files, folders, globs or URIs, as a DataFrame.

    The brokers' ports are recognised from the traffic, unless `ports` names them. If there is no
    TBus, a warning says what there is.

    Each action reads the captures again, so `cache()` what you will use twice.
    """
    named = [paths] if isinstance(paths, str | os.PathLike) else paths
    inputs = sources.for_dataframe(spark, [os.fspath(path) for path in named])
    if not inputs or split_size < 1:
        raise ValueError("read_packets needs a path, and a split_size above 0")
    plan = make_plan(inputs, ports, dialect, cluster.cores(spark), extensions=extensions)
    splits = _splits(spark, inputs, split_size)
    census = recognition.survey_heads(plan, inputs)
    plan = recognition.with_ports(plan, census)
    # A DataFrame cannot be run again with a better plan, so the rest is surveyed beforehand.
    is_known = plan.are_ports_given and plan.ports <= plan.plain_ports | plan.retcp_ports
    if not is_known and not recognition.are_small(inputs):
        census = Census()
        for each in cluster.map_on(
            spark, partial(survey_split, recognition.scout_for(plan)), splits
        ):
            census.merge(each)
        plan = recognition.with_ports(plan, census)
    schema = packets_schema(plan.model, plan.unlisted_fields)

    def run(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for rows in stages.packets_only(plan, from_spark(batches)):
            yield from rows.cast(schema).to_batches()

    segments = cluster.by_bucket(_segments(spark, plan, splits), plan.flow_buckets)
    packets = segments.mapInArrow(run, from_arrow_schema(schema))
    if plan.ports.isdisjoint(plan.plain_ports | plan.retcp_ports) and packets.isEmpty():
        errors = [row for row in census.files_table(inputs).to_pylist() if row["error"]]
        notes = recognition.notes(plan, census, has_tbus=False)
        notes += [f"{row['path']}: {row['error']}" for row in errors[:_NAMED_FILES]]
        warnings.warn(" ".join(notes), stacklevel=2)
    return packets


def analyze(
    spark: SparkSession,
    paths: Sequence[str | Input],
    out: str,
    *,
    overwrite: bool = False,
    ports: Iterable[int] | None = None,
    dialect: Dialect | None = None,
    extensions: Iterable[str] = (),
    split_size: int = DEFAULT_SPLIT_SIZE,
    since: int | None = None,
    until: int | None = None,
    zone: ZoneInfo | None = None,
) -> dict[str, Any]:
    """Write the result folder, and give its summary. Times are in nanoseconds."""
    inputs = find_captures(paths, out)
    plan = make_plan(inputs, ports, dialect, cluster.cores(spark), since, until, extensions)

    def run(plan: Plan, draft: Draft) -> stages.Totals:
        reachable = sources.within_reach(spark, inputs, draft)
        segments = _segments(spark, plan, _splits(spark, reachable, split_size))
        exchanges = cluster.then(segments, plan.flow_buckets, partial(stages.follow, plan, draft))
        notes = cluster.then(exchanges, plan.request_buckets, partial(stages.join, plan, draft))
        totals = stages.Totals()
        for row in notes.collect():
            totals.add(row.content)
        return totals

    return write_result(plan, inputs, run, out, overwrite, zone or ZoneInfo("UTC"))


class _WrongPlan(Exception):
    """Discards a draft."""


def write_result(
    plan: Plan,
    inputs: Sequence[Input],
    run: Callable[[Plan, Draft], stages.Totals],
    out: str,
    overwrite: bool,
    zone: ZoneInfo,
) -> dict[str, Any]:
    """`run` takes the captures through the stages: once, unless that corrects the plan."""
    plan = recognition.with_ports(plan, recognition.survey_heads(plan, inputs))
    while True:
        with suppress(_WrongPlan), drafting(out, overwrite) as draft:
            totals = run(plan, draft)
            if better := recognition.corrected(plan, totals.census, totals.observations):
                plan = better
                raise _WrongPlan
            return conclude(plan, inputs, totals, draft, zone)


def find_captures(paths: Sequence[str | Input], out: str) -> list[Input]:
    inputs = find_inputs(paths, exclude=out)
    wanted = [each for each in inputs if not is_result_file(each.path, out)]
    if not wanted:
        raise AnalysisError(f"there is no capture outside the result in {shown(out)}")
    return [replace(each, index=index) for index, each in enumerate(wanted)]


def make_plan(
    inputs: Sequence[Input],
    ports: Iterable[int] | None,
    dialect: Dialect | None,
    cores: int,
    since: int | None = None,
    until: int | None = None,
    extensions: Iterable[str] = (),
) -> Plan:
    given = frozenset(ports or ())
    size = max(1, sum(each.size for each in inputs))
    rounds = min(math.ceil(size / (cores * _BUCKET_BYTES)), max(1, _MOST_BUCKETS // cores))
    buckets = 1 if size < _SMALL_INPUT else min(cores * rounds, math.ceil(size / (1 << 20)))
    return replace(
        _protocol(dialect or Dialect()),
        named_extensions=frozenset(spec_extensions.chosen(extensions)),
        ports=given or frozenset([DEFAULT_PORT]),
        are_ports_given=bool(given),
        paths=tuple(each.path for each in inputs),
        since=EARLIEST if since is None else since,
        until=LATEST if until is None else until,
        flow_buckets=buckets,
        request_buckets=min(buckets, cores * math.ceil(rounds / 4), _MOST_BUCKETS),
    )


@cache
def _protocol(dialect: Dialect) -> Plan:
    """The part of a plan that comes from the specification."""
    model = model_for(dialect, spec_extensions.names())
    frames = spec_extensions.load(RESILIENT).framing_model(dialect)
    assert frames is not None
    added_codes: dict[str, dict[int, str]] = {}
    for name in spec_extensions.names():
        overlay = spec_extensions.load(name).overlay
        for table, codes in overlay.codes.items() if overlay else ():
            added_codes.setdefault(table, {}).update((code.value, name) for code in codes)
    return Plan(
        tbus=Schema(model, wire_source(model)),
        retcp=Schema(frames, framing_source(RESILIENT, dialect)),
        unlisted_fields=frozenset(schema_fields(model).keys() - schema_fields(model_for(dialect))),
        added_codes=added_codes,
        rule_texts={rule.id: rule.text for rule in RULES.values() if rule.level is Level.MUST},
    )


def conclude(
    plan: Plan, inputs: Sequence[Input], totals: stages.Totals, draft: Draft, zone: ZoneInfo
) -> dict[str, Any]:
    files = totals.census.files_table(inputs)
    if not totals.census.is_readable:
        first = files.slice(0, 1).to_pylist()[0]
        others = f", and {len(files) - 1} more like it" if len(files) > 1 else ""
        raise AnalysisError(
            f"no readable capture ({first['path']}: {first['error'].rstrip('.')}{others})"
        )
    part = Part(draft, "files", 0)
    part.write(files)
    part.close(FILES)
    schemas = {"connections": CONNECTIONS, "requests": REQUESTS, "violations": VIOLATIONS}
    for table, schema in (
        schemas | {"packets": packets_schema(plan.model, plan.unlisted_fields)}
    ).items():
        if draft.parts(table) != totals.parts[table]:
            out = shown(draft.out)
            raise AnalysisError(f"the executors and the driver do not see the same {out}")
        if not totals.parts[table]:
            Part(draft, table, 0).close(schema)
    ports = plan.ports if plan.are_ports_given else totals.broker_ports or plan.ports
    summary = summarize(
        totals.tally,
        files,
        ports=sorted(ports),
        notes=recognition.notes(plan, totals.census, bool(totals.broker_ports)),
        busiest_ports=totals.census.busiest_ports(5),
        zone=zone,
        since=None if plan.since == EARLIEST else plan.since,
        until=None if plan.until == LATEST else plan.until,
    )
    draft.write_text(REPORT, render_report(summary))
    draft.write_text(SUMMARY, json.dumps(summary, indent=1, allow_nan=False) + "\n")
    return summary


def _splits(spark: SparkSession, inputs: Sequence[Input], split_size: int) -> list[Split]:
    cluster.ship_code(spark)
    return plan_splits(inputs, split_size, partial(cluster.map_on, spark))


def _segments(spark: SparkSession, plan: Plan, splits: Sequence[Split]) -> DataFrame:
    return cluster.spread(spark, partial(stages.read, plan), _shares(splits, cluster.cores(spark)))


def _shares(splits: Sequence[Split], cores: int) -> list[list[Split]]:
    """Small splits share a task."""
    total = sum(split.size + _COST_OF_A_SPLIT for split in splits)
    enough = min(max(total // (2 * cores), _SMALL_INPUT // 4), DEFAULT_SPLIT_SIZE // 2)
    shares: list[list[Split]] = []
    size = enough
    for split in splits:
        if size >= enough:
            shares.append([])
            size = 0
        shares[-1].append(split)
        size += split.size + _COST_OF_A_SPLIT
    return shares
