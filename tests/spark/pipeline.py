"""The three stages in one process, with a sort in place of Spark's shuffle."""

import tempfile
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pyarrow.parquet as pq

from tbus.spark.capture.inputs import Input
from tbus.spark.capture.splits import plan_splits
from tbus.spark.job import stages as generic_stages
from tbus.spark.job.result import TABLES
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
    inputs = analysis.find_captures(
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
        exchanges = shuffled(generic_stages.read(plan, splits), partial(stages.follow, plan, draft))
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


def read_tables(out):
    """Each table as a sorted list of dicts."""
    tables = {}
    for name in TABLES:
        order = [(key, "ascending") for key in _SORT_KEYS[name]]
        tables[name] = pq.read_table(f"{out}/{name}").sort_by(order).to_pylist()
    return SimpleNamespace(**tables)


def analyzed(*paths, **options):
    """The tables of some captures, and their `summary`."""
    with tempfile.TemporaryDirectory() as out:
        summary = run_stages(paths, out, **options)
        return SimpleNamespace(**vars(read_tables(out)), summary=summary)
