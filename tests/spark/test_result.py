import os
import subprocess
import time

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tbus.spark import AnalysisError
from tbus.spark.job import result
from tbus.spark.job.result import REPORT, SUMMARY, Part, drafting, is_result_file

OURS = '{"format_version": 1, "frames": %d, "violations": 0}'


def write(out, number, overwrite=True):
    with drafting(str(out), overwrite) as draft:
        part = Part(draft, "packets", number)
        part.write(pa.table({"size": [number]}))
        part.close()
        draft.write_text(SUMMARY, OURS % number)
        draft.write_text(REPORT, "made by tbus-analyze")


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_overwrite_replaces_the_result_and_keeps_other_files(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    write(tmp_path, 1, overwrite=False)
    with pytest.raises(AnalysisError, match="--overwrite"):
        write(tmp_path, 2, overwrite=False)
    write(tmp_path, 3)
    assert pq.read_table(tmp_path / "packets").to_pydict() == {"size": [3]}
    assert {path.name for path in tmp_path.iterdir()} == {"packets", SUMMARY, REPORT, "notes.txt"}


@pytest.mark.parametrize("name", ["files/monday.pcap", SUMMARY, REPORT, "packets"])
def test_what_only_shares_a_name_with_a_result_is_never_replaced(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(AnalysisError, match="did not write"):
        write(tmp_path, 1)
    assert contents(tmp_path) == before


def test_a_failed_run_leaves_no_new_folder(tmp_path):
    with pytest.raises(KeyboardInterrupt), drafting(str(tmp_path / "new"), False):
        raise KeyboardInterrupt
    assert not contents(tmp_path)


def test_drafts_of_killed_runs_are_removed_and_those_of_live_ones_stay(tmp_path):
    with subprocess.Popen(["true"]) as ended:
        pass
    now, here = int(time.time()), result._machine()
    killed = [f"{now}-{here}-{ended.pid}-a", f"1-{here + 1}-1-b"]
    live = [f"{now}-{here}-{os.getpid()}-c", f"{now}-{here + 1}-{ended.pid}-d"]
    for name in killed + live:
        (tmp_path / f".tbus-draft-{name}/packets").mkdir(parents=True)
    write(tmp_path, 1)
    assert {path.name[12:] for path in tmp_path.glob(".*")} == set(live)


def test_a_full_disk_gets_one_sentence(tmp_path):
    write(tmp_path, 1)
    before = contents(tmp_path)
    full = pytest.raises(AnalysisError, match=r"^cannot write to .*: No space left on device$")
    with full, drafting(str(tmp_path), True) as draft:
        (tmp_path / draft.name / SUMMARY).symlink_to("/dev/full")
        draft.write_text(SUMMARY, OURS % 2)
    assert contents(tmp_path) == before


def test_an_earlier_result_among_the_captures_is_no_input():
    assert is_result_file("/lab/packets/part-00000.parquet", "/lab")
    assert not is_result_file("/lab/monday.pcap", "/lab")
    assert not is_result_file("/lab/packets/monday.pcap", "/lab/result")
