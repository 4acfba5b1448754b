"""The stages in one process, without Spark."""

import pickle
import tempfile
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import patch
from zoneinfo import ZoneInfo

import pyarrow.parquet as pq

from tbus.spark.capture.inputs import Input
from tbus.spark.generic import analysis as generic
from tbus.spark.generic import stages as generic_stages
from tbus.spark.job.keeping import OneTask
from tbus.spark.job.result import TABLES
from tbus.spark.job.sources import find_captures
from tbus.spark.protocols.tbus import analysis, stages
from tbus.spec.protocols.tbus.protocol import tbus


def totals_of(plan, inputs, split_size, stages):
    runner = OneTask()
    job = runner.reading(plan, inputs, split_size, stages)
    return [note.content for note in runner.collect(job)]


def run_stages(
    paths,
    out,
    *,
    split_size=1 << 26,
    ports=None,
    dialect=None,
    extensions=(),
    protocol=None,
    **changes,
):
    """`changes` are fields of the plan: batch_rows, flow_buckets, request_buckets, since, until."""
    inputs = find_captures(
        [path if isinstance(path, Input) else str(path) for path in paths], str(out)
    )
    plan = replace(
        analysis.make_plan(
            inputs, ports, protocol or tbus(dialect), cores=2, extensions=extensions
        ),
        **changes,
    )

    def run(plan, draft):
        return stages.Totals.of(totals_of(plan, inputs, split_size, stages.of(plan, draft)))

    return analysis.write_result(plan, inputs, run, str(out), True, ZoneInfo("UTC"))


_SORT_KEYS = {
    "files": ["path"],
    "connections": ["first_time", "connection"],
    "packets": ["connection", "from_client", "offset"],
    "requests": ["time_ns", "connection", "packet_id"],
    "violations": ["time", "connection", "rule", "detail"],
}


def in_order(rows, table):
    return rows.sort_by([(key, "ascending") for key in _SORT_KEYS[table]])


def read_tables(out, names=TABLES):
    """Each table as a sorted list of dicts."""
    rows = {name: in_order(pq.read_table(f"{out}/{name}"), name).to_pylist() for name in names}
    return SimpleNamespace(**rows)


def analyzed(*paths, **options):
    """The tables of some captures, and their `summary`. The report is not drawn, to save time."""
    with (
        tempfile.TemporaryDirectory() as out,
        patch.object(analysis, "render_report", return_value=""),
    ):
        summary = run_stages(paths, out, **options)
        return SimpleNamespace(**vars(read_tables(out)), summary=summary)


def run_as(protocol, paths, out, *, ports=None, **changes):
    """`run_stages`, for a protocol other than TBus."""
    inputs = find_captures(list(map(str, paths)), str(out))
    plan = replace(generic.make_plan(inputs, ports, protocol, cores=2), **changes)
    plan = pickle.loads(pickle.dumps(plan))

    def run(plan, draft):
        return totals_of(plan, inputs, 1 << 26, generic_stages.of(plan, draft))

    return generic.write_result(plan, inputs, run, str(out), True, ZoneInfo("UTC"))


def analyzed_as(protocol, *paths, **options):
    with (
        tempfile.TemporaryDirectory() as out,
        patch.object(generic, "render_report", return_value=""),
    ):
        summary = run_as(protocol, paths, out, **options)
        tables = read_tables(out, ("connections", "packets"))
        return SimpleNamespace(**vars(tables), summary=summary)
