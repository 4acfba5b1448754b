"""The driver's side: plan the work, run it as one Spark job, and write its summary."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo

from tbus.spec.protocol import Protocol

from ..capture.inputs import Input
from ..common.times import EARLIEST, LATEST
from ..job import sources
from ..job.completing import complete_tables, write_summary
from ..job.plan import DEFAULT_SPLIT_SIZE
from ..job.rdds import Rdds
from ..job.result import Draft, WrongPlan, drafting
from ..report.wording import Json
from . import stages
from .bucket import Plan
from .rendering import format_of
from .report import render_report
from .summary import summarize
from .tally import Tally

if TYPE_CHECKING:
    from pyspark import SparkContext

TABLES = ("files", "connections", "packets")


def analyze(
    spark: "SparkContext",
    paths: Sequence[str | Input],
    out: str,
    *,
    protocol: Protocol,
    overwrite: bool = False,
    ports: Iterable[int] | None = None,
    split_size: int = DEFAULT_SPLIT_SIZE,
    since: int | None = None,
    until: int | None = None,
    zone: ZoneInfo | None = None,
) -> Json:
    """Write the result folder, and give its summary. Times are in nanoseconds."""
    inputs = sources.find_captures(paths, out)
    runner = Rdds(spark)
    plan = make_plan(inputs, ports, protocol, runner.cores, since, until)

    def run(plan: Plan, draft: Draft) -> Iterable[bytes]:
        reachable = sources.visible_to_executors(spark, inputs, draft)
        job = runner.reading(plan, reachable, split_size, stages.of(plan, draft))
        return (note.content for note in runner.collect(job))

    return write_result(plan, inputs, run, out, overwrite, zone or ZoneInfo("UTC"))


def make_plan(
    inputs: Sequence[Input],
    ports: Iterable[int] | None,
    protocol: Protocol,
    cores: int,
    since: int | None = None,
    until: int | None = None,
) -> Plan:
    given = frozenset(ports or ())
    return Plan(
        format=format_of(protocol),
        ports=given or frozenset([protocol.port]),
        are_ports_given=bool(given),
        since=EARLIEST if since is None else since,
        until=LATEST if until is None else until,
    ).for_inputs(inputs, cores)


def write_result(
    plan: Plan,
    inputs: Sequence[Input],
    run: Callable[[Plan, Draft], Iterable[bytes]],
    out: str,
    overwrite: bool,
    zone: ZoneInfo,
) -> Json:
    """`run` takes the captures through the stages, and gives the tally of each bucket."""
    plan = plan.after_first_look(inputs)
    while True:
        with suppress(WrongPlan), drafting(out, overwrite) as draft:
            tally = Tally.of(run(plan, draft))
            if (wider := plan.with_ports(tally.stats)).ports != plan.ports:
                plan = wider
                raise WrongPlan
            files = complete_tables(draft, inputs, tally.stats, plan.schemas, tally.parts)
            summary = summarize(plan, tally, files, zone)
            write_summary(draft, summary, render_report(summary))
            return summary
