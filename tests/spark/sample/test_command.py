import shlex
import subprocess
import sys

import pytest

WITHOUT_THE_SPARK_EXTRA = """
import sys
sys.modules.update(numpy=None, pyarrow=None, pyspark=None)
from tbus.spark.protocols.tbus.sample.cli import main
main()
"""


def tbus_sample(*arguments):
    command = [sys.executable, "-c", WITHOUT_THE_SPARK_EXTRA, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def test_overwrite_replaces_only_the_sample_and_says_what_to_run_next(tmp_path):
    out = tmp_path / "my captures"
    out.mkdir()
    (out / "notes.txt").write_text("mine")
    (out / "lab-2.pcap").symlink_to(out / "notes.txt")
    done = tbus_sample("--out", out, "--overwrite")
    assert (done.returncode, done.stderr) == (0, "")
    assert (out / "notes.txt").read_text() == "mine"
    assert len(list(out.iterdir())) == 5
    assert (out / "lab-2.pcap").stat().st_size > 1_000_000
    last_line = shlex.split(done.stdout.splitlines()[-1])
    assert last_line == ["Next:", "tbus", "analyze", str(out), "--out", f"{out}-result"]


@pytest.mark.parametrize(
    ("out", "complaint"),
    [
        (".", "lab-4.pcap exists: add --overwrite to replace it."),
        ("lab-4.pcap", "it is a file, not a folder."),
        ("lab-4.pcap/below", "Not a directory."),
    ],
)
def test_a_file_in_the_way_gets_one_sentence_and_nothing_is_written(tmp_path, out, complaint):
    (tmp_path / "lab-4.pcap").write_text("mine")
    done = tbus_sample("--out", tmp_path / out)
    assert (done.returncode, done.stdout) == (2, "")
    [sentence] = done.stderr.splitlines()
    assert sentence.endswith(complaint)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
