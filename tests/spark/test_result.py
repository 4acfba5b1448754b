import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import fs

from tbus.spark import AnalysisError, result
from tbus.spark.result import REPORT, SUMMARY, Part, drafting, is_result_file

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
    assert {path.name for path in tmp_path.iterdir()} == {
        *result.TABLES,
        SUMMARY,
        REPORT,
        "notes.txt",
    }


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


@pytest.mark.parametrize("failing", [1, 5, 8, 14])
def test_a_failure_while_swapping_puts_the_earlier_result_back(tmp_path, monkeypatch, failing):
    write(tmp_path, 1)
    before, moves, move = contents(tmp_path), [], result._move

    def unreliable(*arguments):
        moves.append(arguments)
        if len(moves) == failing:
            raise OSError("no space")
        move(*arguments)

    monkeypatch.setattr(result, "_move", unreliable)
    with pytest.raises(AnalysisError, match=r"cannot write to .*no space"):
        write(tmp_path, 2)
    assert contents(tmp_path) == before


def test_a_file_system_that_is_not_local_is_swapped_file_by_file(tmp_path, monkeypatch):
    store = fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem())
    monkeypatch.setattr(result, "locate", lambda _: (store, "out"))
    write("store://out", 1)
    write("store://out", 2)
    assert pq.read_table(tmp_path / "out/packets").to_pydict() == {"size": [2]}


def test_an_earlier_result_among_the_captures_is_no_input():
    assert is_result_file("/lab/packets/part-00000.parquet", "/lab")
    assert not is_result_file("/lab/monday.pcap", "/lab")
    assert not is_result_file("/lab/packets/monday.pcap", "/lab/result")
