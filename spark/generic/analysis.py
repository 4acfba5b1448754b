"""The driver's side: plan the work, run it as one Spark job, and write its summary."""

import pickle
import warnings
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from zoneinfo import ZoneInfo

from pyspark.sql import DataFrame, SparkSession

from tbus.spec.protocol import Protocol

from ..capture.inputs import Input
from ..common.times import EARLIEST, LATEST
from ..job import cluster, dataframes, sources, survey
from ..job.completing import complete_tables, write_summary
from ..job.result import Draft, drafting
from ..report.wording import Json
from . import stages
from .bucket import Plan
from .rendering import format_of
from .report import render_report
from .summary import summarize
from .tables import CONNECTIONS
from .tally import Tally


def read_packets(
    spark: SparkSession,
    inputs: Sequence[Input],
    protocol: Protocol,
    ports: Iterable[int] | None,
    split_size: int,
) -> DataFrame:
    plan = make_plan(inputs, ports, protocol, cluster.cores(spark))
    flows = dataframes.segments(spark, plan, dataframes.splits_of(spark, inputs, split_size))
    found = dataframes.packets(flows, plan, partial(stages.packets_only, plan), plan.packets_schema)
    stats = survey.survey_heads(inputs)
    if not stats.has_traffic_on(plan.ports) and found.isEmpty():
        notes = [f"No {protocol.title} was found on {survey.named_ports(plan.ports)}."]
        notes += survey.busiest_ports(stats) + survey.file_errors(stats, inputs)
        notes.append("If the server listens on another port, name it with ports=.")
        warnings.warn(" ".join(notes), stacklevel=3)
    return found


def analyze(
    spark: SparkSession,
    paths: Sequence[str | Input],
    out: str,
    *,
    protocol: Protocol,
    overwrite: bool = False,
    ports: Iterable[int] | None = None,
    split_size: int = dataframes.DEFAULT_SPLIT_SIZE,
    since: int | None = None,
    until: int | None = None,
    zone: ZoneInfo | None = None,
) -> Json:
    """Write the result folder, and give its summary. Times are in nanoseconds."""
    inputs = sources.find_captures(paths, out)
    plan = make_plan(inputs, ports, protocol, cluster.cores(spark), since, until)

    def run(draft: Draft) -> Iterable[bytes]:
        reachable = sources.visible_to_executors(spark, inputs, draft)
        flows = dataframes.segments(spark, plan, dataframes.splits_of(spark, reachable, split_size))
        notes = cluster.then(flows, plan.flow_buckets, partial(stages.follow, plan, draft))
        return (row.content for row in notes.collect())

    return write_result(plan, inputs, run, out, overwrite, zone or ZoneInfo("UTC"))


def make_plan(
    inputs: Sequence[Input],
    ports: Iterable[int] | None,
    protocol: Protocol,
    cores: int,
    since: int | None = None,
    until: int | None = None,
) -> Plan:
    return Plan(
        format=format_of(protocol),
        ports=frozenset(ports or ()) or frozenset([protocol.port]),
        since=EARLIEST if since is None else since,
        until=LATEST if until is None else until,
    ).for_inputs(inputs, cores)


def write_result(
    plan: Plan,
    inputs: Sequence[Input],
    run: Callable[[Draft], Iterable[bytes]],
    out: str,
    overwrite: bool,
    zone: ZoneInfo,
) -> Json:
    """`run` takes the captures through the stages, and gives the tally of each bucket."""
    schemas = {"connections": CONNECTIONS, "packets": plan.packets_schema}
    with drafting(out, overwrite) as draft:
        tally = Tally()
        for content in run(draft):
            tally.merge(pickle.loads(content))
        files = complete_tables(draft, inputs, tally.stats, schemas, tally.parts)
        summary = summarize(plan, tally, files, zone)
        write_summary(draft, summary, render_report(summary))
        return summary
