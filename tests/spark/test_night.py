"""The sample corpus, whose truth is known, through the stages."""

import re
from collections import Counter

import pyarrow.parquet as pq
import pytest

from tbus.spark.common.tables import FORMAT_VERSION
from tbus.spark.decode.table import packet_table
from tbus.spark.decode.wire import WireFormat
from tbus.spark.job.result import TABLES
from tbus.spec.protocols.tbus.protocol import tbus
from tests.shared_files import CHECKOUT
from tests.spark.pipeline import analyzed, read_tables, run_stages

pytestmark = pytest.mark.xdist_group("night")


@pytest.fixture(scope="module")
def result(night):
    return analyzed(night[0])


def test_tables_hold_the_truth(night, result):
    truth = night[1]
    assert {row["path"]: row["frames"] for row in result.files} == {
        str(path): frames for path, frames in truth.files.items()
    }
    assert len(result.connections) == truth.connections
    assert Counter(row["type"] for row in result.packets) == truth.packets
    assert Counter(row["outcome"] for row in result.requests) == truth.requests
    assert {(row["rule"], row["client_id"]) for row in result.violations} == {
        (breach.rule, breach.client_id) for breach in truth.breaches
    }


def test_the_parts_of_each_latency_add_up(result):
    answered = [row for row in result.requests if row["outcome"] == "answered"]
    assert answered
    for row in answered:
        parts = row["broker_in_ms"], row["service_ms"], row["broker_out_ms"]
        assert min(parts) >= 0 and sum(parts) == pytest.approx(row["latency_ms"])


@pytest.mark.parametrize(
    "options",
    [
        {"split_size": 20_000},
        {"batch_rows": 500, "flow_buckets": 3, "request_buckets": 2},
    ],
    ids=["split", "batched"],
)
def test_how_the_work_is_cut_changes_nothing(night, result, options):
    assert vars(analyzed(night[0], **options)) == vars(result)


def test_the_reference_names_every_column(result):
    page = (CHECKOUT / "site/docs/reference/tables.md").read_text()
    for table in TABLES:
        section = page.partition(f"## {table}\n")[2].partition("\n## ")[0]
        named = set(re.findall(r"`(\w+)`", section))
        if table == "packets":
            named |= set(packet_table(WireFormat.of(tbus())).fields)
        assert set(getattr(result, table)[0]) <= named


def test_empty_tables_have_the_same_columns(night, tmp_path):
    run_stages([night[0]], tmp_path / "full")
    summary = run_stages([night[0]], tmp_path / "empty", ports=[1])
    assert summary["packets"] == 0 and not read_tables(tmp_path / "empty").requests
    for table in TABLES:
        full, empty = (next((tmp_path / name / table).iterdir()) for name in ("full", "empty"))
        assert pq.read_schema(full).equals(pq.read_schema(empty))
        assert pq.read_metadata(empty).metadata[b"tbus.format_version"] == b"%d" % FORMAT_VERSION
