"""The command and the DataFrame source on real Spark. Each test starts Java once."""

import contextlib
import json
import os
import pty
import re
import signal
import subprocess
import threading
import time

import pyarrow.parquet as pq
import pytest

from tests.conformance.running import BIN
from tests.shared_files import CHECKOUT
from tests.spark.generic.example import SCHEMA, data, from_file, hello
from tests.spark.pipeline import analyzed, read_tables, run_as, run_stages
from tests.spark.standalone import bare_python, connect_server, standalone
from tests.spark.streams.scene import Scene

pytestmark = pytest.mark.xdist_group("spark")
ENV = os.environ | {
    "PATH": f"{BIN}:{os.environ['PATH']}",
    "SPARK_LOCAL_IP": "127.0.0.1",
    "SPARK_SUBMIT_OPTS": "-XX:TieredStopAtLevel=1 -Dspark.ui.enabled=false",
    "TERM": "xterm",
}


def run(*words, cwd, env=ENV):
    return subprocess.run(words, cwd=cwd, env=env, capture_output=True, text=True, timeout=600)


def run_on_terminal(*words, cwd):
    """The exit code, stdout, and all that a terminal on stderr was sent."""
    ours, theirs = pty.openpty()
    with subprocess.Popen(
        words, cwd=cwd, env=ENV, stdout=subprocess.PIPE, stderr=theirs
    ) as process:
        os.close(theirs)
        shown = b""
        try:
            while chunk := os.read(ours, 4096):
                shown += chunk
        except OSError:  # how Linux says that the other end has closed
            os.close(ours)
        return process.wait(), process.stdout.read().decode(), shown.decode()


def test_a_pile_of_captures_on_embedded_spark(night, public_captures, tmp_path):
    public = public_captures
    code, out, terminal = run_on_terminal(
        *("tbus-analyze", night[0], public, "--out", "result", "--temp-dir", "spill"),
        *("--split-size", "100k", "--fail-on-violation"),
        cwd=tmp_path,
    )
    assert code == 1, terminal
    assert "ETA" in terminal and not re.search("WARN|INFO|Warning", terminal)
    assert "CLI-1 (1), CLI-2 (1), MSG-1 (1)" in out and len(out.splitlines()) < 25
    assert not list((tmp_path / "spill").iterdir())

    tables, alone = read_tables(tmp_path / "result"), analyzed(night[0])
    for name in ("connections", "packets", "requests", "violations"):
        assert getattr(tables, name) == getattr(alone, name)
    rows = {
        "\t".join(
            map(
                str,
                (
                    os.path.basename(row["path"]),
                    row["frames"],
                    row["tcp_segments"],
                    row["tcp_connections"],
                ),
            )
        )
        for row in tables.files
    }
    assert rows >= set((public / "expected.tsv").read_text().splitlines()[1:])


@pytest.mark.parametrize(
    "begun", ["java.*SparkSubmit", pytest.param("python.* -m tbus.spark", marks=pytest.mark.slow)]
)
def test_a_stop_leaves_one_sentence_and_no_process(night, tmp_path, begun):
    def wait_until(condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.05)

    def has_process(pattern):
        return run("pgrep", "-s", str(command.pid), "-f", pattern, cwd=tmp_path).returncode == 0

    words = "tbus-analyze", night[0], "--out", "result"
    with subprocess.Popen(
        words, cwd=tmp_path, env=ENV, stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as command:
        try:
            wait_until(lambda: has_process(begun))
            command.terminate()
            assert command.wait() == 2
            assert re.fullmatch("tbus-analyze: interrupted.*\n", command.stderr.read())
            wait_until(lambda: not has_process("java.*SparkSubmit"))
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(command.pid, signal.SIGKILL)


@pytest.mark.slow
def test_two_workers_run_the_code_that_is_shipped_to_them(night, tmp_path):
    python = bare_python(tmp_path / "python")
    assert run(python, "-c", "import tbus", cwd=tmp_path).returncode == 1
    *captures, piped = sorted(night[0].iterdir())
    os.mkfifo(pipe := tmp_path / piped.name)
    threading.Thread(target=pipe.write_bytes, args=[piped.read_bytes()], daemon=True).start()
    with standalone(tmp_path) as master:
        done = run(
            *(
                "tbus-analyze",
                *captures,
                pipe,
                "--out",
                "result",
                "--master",
                master,
                "--split-size",
                "200k",
            ),
            *(
                "--conf",
                "spark.scheduler.minRegisteredResourcesRatio=1",
                "--conf",
                "spark.cores.max=2",
            ),
            *("--conf", "spark.executor.extraJavaOptions=-XX:TieredStopAtLevel=1"),
            *("--conf", f"spark.pyspark.python={python}"),
            cwd=tmp_path,
            env=ENV | {"PYSPARK_PYTHON": "/the/setting/comes/first"},
        )
    assert (done.returncode, done.stderr) == (0, "")
    pipe.unlink()
    pipe.symlink_to(piped)
    assert vars(read_tables(tmp_path / "result")).items() <= vars(analyzed(*captures, pipe)).items()
    logs = [path.read_text() for path in tmp_path.glob("worker-*/*/*/stderr")]
    assert ["Finished task" in log for log in logs] == [True, True]


@pytest.mark.slow
def test_executors_need_neither_the_schema_file_nor_construct(tmp_path):
    python, scene = bare_python(tmp_path / "python"), Scene(tmp_path)
    scene.open(broker_port=7000).client.send(hello(), hello(b"\xff"), data(20, 25))
    # It is gone by the time that Spark starts.
    from_file(tmp_path, f"{SCHEMA}import os\nif os.environ.get('ONCE'): os.remove(__file__)\n")
    done = run(
        *("tbus-analyze", "--protocol", "sensor.py", scene.save(), "--out", "result"),
        *("--conf", f"spark.pyspark.python={python}"),
        cwd=tmp_path,
        env=ENV | {"ONCE": "1"},
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.startswith("1 malformed packet.") and "bad UTF-8 (body.name" in done.stdout
    rows = read_tables(tmp_path / "result", ["packets"]).packets
    assert [row["fields"]["body"]["values"] for row in rows] == [None, [20, 25]]
    assert not (tmp_path / "sensor.py").exists()


AFTER_THE_NOTEBOOK = """
assert spark.read.parquet("result/packets").dtypes == packets.dtypes
assert spark.read.parquet("readings/packets").collect() == readings.collect()
assert spark.read.parquet("readings/packets").dtypes == readings.dtypes
packets.toArrow().to_pandas().to_parquet("read.parquet")

import runpy, sys
runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""


@pytest.mark.slow
def test_notebook_and_failure_under_submit(night, tmp_path):
    (tmp_path / "captures").symlink_to(night[0])
    (tmp_path / "notes.pcap").write_text("no capture")
    run_stages([tmp_path / "captures"], tmp_path / "result")

    def result():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.glob("result/**/*")}

    before = result()
    page = (CHECKOUT / "site/docs/manual/analyze.md").read_text()
    schema, notebook, other_protocol, sql, function = re.findall(
        r"```python\n(.*?)```", page, re.DOTALL
    )
    page = (CHECKOUT / "site/docs/reference/tables.md").read_text()
    queries = re.findall(r"```sql\n(.*?)```", page, re.DOTALL)
    scene = Scene(tmp_path)
    scene.open(broker_port=7000).client.send(hello(), data(20, 25))
    run_as(from_file(tmp_path, schema), [scene.save("sensor.pcap")], tmp_path / "readings")
    asked = "".join(f"assert spark.sql({query!r}).count()\n" for query in queries)
    job = f"{notebook}{other_protocol}{sql}{function}{asked}{AFTER_THE_NOTEBOOK}"
    (tmp_path / "job.py").write_text(job)
    script = run("tbus-analyze", "--script", cwd=tmp_path).stdout.strip()
    arguments = "notes.pcap", "--out", "result", "--overwrite"
    done = run("spark-submit", "job.py", script, *arguments, cwd=tmp_path)

    assert "results-db" in done.stdout, done.stdout + done.stderr
    assert re.search(r"\| +22.5\|", done.stdout)
    total = json.loads((tmp_path / "result/summary.json").read_text())["packets"]
    assert pq.read_metadata(tmp_path / "read.parquet").num_rows == total
    assert done.returncode == 2 and "tbus-analyze: no readable capture" in done.stdout + done.stderr
    assert result() == before


IN_SPARK_CONNECT = """
import sys
from pyspark.sql import SparkSession
from tbus.spark import read_packets, register

spark = SparkSession.builder.remote(sys.argv[1]).getOrCreate()
assert not hasattr(spark, "sparkContext")
register(spark)
loaded = spark.read.format("tbus").load(sys.argv[2])
print([read_packets(spark, sys.argv[2], split_size=200_000).count(), loaded.count()])
"""


@pytest.mark.slow
def test_read_packets_under_spark_connect(night, tmp_path):
    """It needs the `cluster-tests` extra. The server's Python has no tbus."""
    python = bare_python(tmp_path / "python", "pandas", "dateutil", "pytz")
    with connect_server(tmp_path, ENV | {"PYSPARK_PYTHON": str(python)}) as address:
        done = run(BIN / "python", "-c", IN_SPARK_CONNECT, address, night[0], cwd=tmp_path)
    assert done.stdout == f"{[len(analyzed(night[0]).packets)] * 2}\n", done.stderr
