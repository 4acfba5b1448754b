"""The driver's side: plan the work, run it as one Spark job, and write its summary."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any
from zoneinfo import ZoneInfo

from tbus.spark.capture.inputs import Input
from tbus.spark.common.times import EARLIEST, LATEST
from tbus.spark.decode.table import packet_table
from tbus.spark.decode.wire import WireFormat
from tbus.spark.job import sources
from tbus.spark.job.completing import complete_tables, write_summary
from tbus.spark.job.plan import DEFAULT_SPLIT_SIZE, MOST_BUCKETS, tasks_per_core
from tbus.spark.job.rdds import Rdds
from tbus.spark.job.result import Draft, WrongPlan, drafting
from tbus.spec import RULES, Dialect
from tbus.spec.protocols.retcp.protocol import retcp
from tbus.spec.protocols.tbus import extensions as spec_extensions
from tbus.spec.protocols.tbus.protocol import TBus, tbus
from tbus.spec.rules import Level

from . import recognition, stages
from .plan import Plan
from .summary.document import summarize
from .summary.report import render_report

if TYPE_CHECKING:
    from pyspark import SparkContext


def analyze(
    spark: "SparkContext",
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
    inputs = sources.find_captures(paths, out)
    runner = Rdds(spark)
    plan = make_plan(inputs, ports, tbus(dialect), runner.cores, since, until, extensions)

    def run(plan: Plan, draft: Draft) -> stages.Totals:
        reachable = sources.visible_to_executors(spark, inputs, draft)
        job = runner.reading(plan, reachable, split_size, stages.of(plan, draft))
        return stages.Totals.of(note.content for note in runner.collect(job))

    return write_result(plan, inputs, run, out, overwrite, zone or ZoneInfo("UTC"))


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
        with suppress(WrongPlan), drafting(out, overwrite) as draft:
            totals = run(plan, draft)
            if better := recognition.corrected(plan, totals.stats, totals.observations):
                plan = better
                raise WrongPlan
            return conclude(plan, inputs, totals, draft, zone)


def make_plan(
    inputs: Sequence[Input],
    ports: Iterable[int] | None,
    protocol: TBus,
    cores: int,
    since: int | None = None,
    until: int | None = None,
    extensions: Iterable[str] = (),
) -> Plan:
    given = frozenset(ports or ())
    named = spec_extensions.chosen([*protocol.extensions, *extensions])
    plan = _plan_for(protocol, spec_extensions.vendors(named)).for_inputs(inputs, cores)
    request_tasks = cores * math.ceil(tasks_per_core(inputs, cores) / 4)
    return replace(
        plan,
        named_extensions=frozenset(named),
        ports=given or plan.ports,
        are_ports_given=bool(given),
        since=EARLIEST if since is None else since,
        until=LATEST if until is None else until,
        request_buckets=min(plan.flow_buckets, request_tasks, MOST_BUCKETS),
    )


@cache
def _plan_for(protocol: TBus, vendors: tuple[spec_extensions.Extension, ...]) -> Plan:
    """The part of a plan that comes from the specification.

    Traffic may use any built-in extension, and those of `vendors`, whose members become columns.
    """
    overlays = {
        name: overlay
        for name in spec_extensions.names()
        if (overlay := spec_extensions.load(name).overlay)
    }
    plain, built_in = WireFormat.of(protocol.plain), protocol.plain.with_extensions(overlays)
    wire = WireFormat.of(built_in)
    hidden_columns = frozenset(packet_table(wire).fields.keys() - packet_table(plain).fields)
    if vendors:
        wire = WireFormat.of(built_in.with_extensions(each.reference for each in vendors))
    added_codes: dict[str, dict[int, str]] = {}
    for name, overlay in overlays.items():
        for table, codes in overlay.codes.items():
            added_codes.setdefault(table, {}).update((code.value, name) for code in codes)
    return Plan(
        wire=wire,
        ports=frozenset([protocol.port]),
        retcp=WireFormat.of(retcp(protocol)),
        hidden_columns=hidden_columns,
        added_codes=added_codes,
        rule_texts={rule.id: rule.text for rule in RULES.values() if rule.level is Level.MUST},
    )


def conclude(
    plan: Plan, inputs: Sequence[Input], totals: stages.Totals, draft: Draft, zone: ZoneInfo
) -> dict[str, Any]:
    files = complete_tables(draft, inputs, totals.stats, plan.schemas, totals.parts)
    ports = plan.ports if plan.are_ports_given else totals.broker_ports or plan.ports
    summary = summarize(
        totals.tally,
        files,
        ports=sorted(ports),
        notes=recognition.notes(plan, totals.stats, bool(totals.broker_ports)),
        busiest_ports=totals.stats.busiest_ports(5),
        zone=zone,
        since=None if plan.since == EARLIEST else plan.since,
        until=None if plan.until == LATEST else plan.until,
    )
    write_summary(draft, summary, render_report(summary))
    return summary
