"""What an earlier release wrote still opens, and its columns mean what they meant."""

import json
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tbus.spark.job.result import TABLES
from tests.spark.pipeline import run_stages

RELEASED = Path(__file__).with_name("released")


def test_an_earlier_result_is_a_part_of_a_new_one_and_can_be_replaced(tmp_path):
    out = shutil.copytree(RELEASED / "result", tmp_path / "result")
    summary = run_stages([RELEASED / "capture.pcap"], out)
    earlier = json.loads((RELEASED / "result/summary.json").read_text())
    assert earlier.keys() <= summary.keys()
    assert earlier["format_version"] == summary["format_version"]
    for name in TABLES:
        old, new = (pq.read_table(folder / name) for folder in (RELEASED / "result", out))
        assert len(old) and new.column_names[: old.num_columns] == old.column_names
        same = [each for each in old.column_names if each not in ("file", "path")]
        assert new.select(same).equals(old.select(same))
        assert len(pa.concat_tables([old, new], promote_options="default")) == 2 * len(old)
