"""The three stages in one process, with a sort in place of Spark's shuffle."""

import pickle
import tempfile
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from unittest.mock import patch
from zoneinfo import ZoneInfo

import pyarrow.parquet as pq

from tbus.spark.capture.inputs import Input
from tbus.spark.capture.splits import plan_splits
from tbus.spark.generic import analysis as generic
from tbus.spark.generic.stages import follow
from tbus.spark.job import stages as first_stage
from tbus.spark.job.result import TABLES
from tbus.spark.job.sources import find_captures
from tbus.spark.protocols.tbus import analysis, stages
from tbus.spec.protocols.tbus.protocol import tbus


def shuffled(chunks, work):
    buckets = {}
    for chunk in chunks:
        buckets.setdefault(chunk.bucket, []).append(chunk)
    for bucket, own in sorted(buckets.items()):
        yield from work(bucket, sorted(own, key=lambda chunk: chunk[2:5]))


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
    splits = plan_splits(inputs, split_size, lambda function, items: list(map(function, items)))

    def run(plan, draft):
        exchanges = shuffled(first_stage.read(plan, splits), partial(stages.follow, plan, draft))
        totals = stages.Totals()
        for chunk in shuffled(exchanges, partial(stages.join, plan, draft)):
            totals.add(chunk.content)
        return totals

    return analysis.write_result(plan, inputs, run, str(out), True, ZoneInfo("UTC"))


_SORT_KEYS = {
    "files": ["path"],
    "connections": ["first_time", "connection"],
    "packets": ["connection", "from_client", "offset"],
    "requests": ["time_ns", "connection", "packet_id"],
    "violations": ["time", "connection", "rule", "detail"],
}


def read_tables(out, names=TABLES):
    """Each table as a sorted list of dicts."""
    tables = {}
    for name in names:
        order = [(key, "ascending") for key in _SORT_KEYS[name]]
        tables[name] = pq.read_table(f"{out}/{name}").sort_by(order).to_pylist()
    return SimpleNamespace(**tables)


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
    splits = plan_splits(inputs, 1 << 26, lambda function, items: list(map(function, items)))

    def run(draft):
        notes = shuffled(first_stage.read(plan, splits), partial(follow, plan, draft))
        return (each.content for each in notes)

    return generic.write_result(plan, inputs, run, str(out), True, ZoneInfo("UTC"))


def analyzed_as(protocol, *paths, **options):
    with (
        tempfile.TemporaryDirectory() as out,
        patch.object(generic, "render_report", return_value=""),
    ):
        summary = run_as(protocol, paths, out, **options)
        tables = read_tables(out, ("connections", "packets"))
        return SimpleNamespace(**vars(tables), summary=summary)
