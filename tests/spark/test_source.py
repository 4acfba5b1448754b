"""The format `tbus` beside what tbus-analyze writes. The tests share a session of each kind."""

import json
import os
import sys
from contextlib import ExitStack
from datetime import datetime
from unittest.mock import patch

import matplotlib.pyplot as plt
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark import SparkContext
from pyspark.sql import SparkSession
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema

from tbus.spark import AnalysisError, register
from tbus.spark.capture.inputs import find_inputs
from tbus.spark.job import plan
from tbus.spark.job.result import TABLES
from tbus.spark.query import Query, read_options
from tbus.spark.source import Source
from tbus.spec.loading import built_in_names, load_protocol
from tests.schemas import PROTOCOLS
from tests.shared_files import CHECKOUT
from tests.spark.generic.example import SCHEMA, data, from_file, hello
from tests.spark.pipeline import in_order, run_as, run_stages
from tests.spark.standalone import connect_server
from tests.spark.streams.scene import Scene, message
from tests.spark.test_on_spark import ENV

pytestmark = pytest.mark.xdist_group("spark-source")
slow = pytest.mark.slow
QUICK_JAVA = (
    "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:+UnlockDiagnosticVMOptions"
    " -XX:-BytecodeVerificationRemote -Dspark.ui.enabled=false -Dspark.master=local[2]"
    " -Dspark.python.daemon.module=tbus.spark.job.daemon"
)


@pytest.fixture(scope="module", params=["classic", pytest.param("connect", marks=slow)])
def spark(request, tmp_path_factory):
    with ExitStack() as stack:
        if request.param == "connect":
            folder, env = tmp_path_factory.mktemp("connect"), {"PYSPARK_PYTHON": sys.executable}
            env = {"SPARK_REMOTE": stack.enter_context(connect_server(folder, ENV | env))}
        else:
            env = {"SPARK_LOCAL_IP": "127.0.0.1", "SPARK_SUBMIT_OPTS": QUICK_JAVA}
            stack.callback(end_java)
        stack.enter_context(patch.dict(os.environ, env))
        register(session := SparkSession.builder.getOrCreate())
        yield session
        session.stop()


def end_java():
    SparkContext._gateway.proc.communicate()  # it ends when its stdin does
    SparkContext._gateway = SparkContext._jvm = None


@pytest.fixture(scope="module")
def result(night, tmp_path_factory):
    run_stages([night[0]], out := tmp_path_factory.mktemp("result"))
    return out


@pytest.fixture
def sensor(tmp_path):
    """The options that read a capture of a user's protocol, whose result is in `tmp_path`."""
    scene = Scene(tmp_path)
    scene.open(broker_port=7001).client.send(hello(), data(20, 25))
    path = scene.save()
    run_as(from_file(tmp_path, SCHEMA), [path], tmp_path / "result", ports=[7001])
    return {"path": str(path), "protocol": str(tmp_path / "sensor.py"), "port": "7001,7002"}


def assert_same(rows, result, table):
    written = pq.read_table(result / table)
    assert len(written) and from_arrow_schema(rows.schema) == from_arrow_schema(written.schema)
    assert in_order(rows, table).equals(in_order(written, table))


def without_spark(**options):
    source = Source(options)
    return pa.Table.from_batches(source.reader(source.schema()).read(None))


@pytest.mark.parametrize(
    "table", [each if each == "requests" else pytest.param(each, marks=slow) for each in TABLES]
)
def test_load_gives_what_the_command_writes(spark, night, result, table, monkeypatch):
    monkeypatch.setattr(plan, "SMALL_INPUT", 0)
    reader = spark.read.format("tbus").option("table", table).option("splitSize", "300k")
    first, *others = sorted(night[0].iterdir())
    rows = reader.load([first.as_uri(), *others])
    assert_same(rows.toArrow(), result, table)
    tasks = rows.selectExpr("spark_partition_id() AS task").toArrow()["task"].unique()
    assert len(tasks) == (1 if table == "files" else 2) or table == "violations"


def test_load_reads_a_schema_file_and_leaves_other_formats_alone(spark, sensor, tmp_path):
    rows = spark.read.load(format="TBus", **sensor | {"port": [7001, 7002]})
    assert_same(rows.toArrow(), tmp_path / "result", "packets")
    reader = spark.read.format("tbus").option("mergeSchema", True).format("parquet")
    assert reader.load(str(tmp_path / "result/packets")).dtypes == rows.dtypes


def test_sql_reads_the_format(spark, night, result):
    options = f"path '{night[0]}', table 'violations'"
    spark.sql(f"CREATE OR REPLACE TEMP VIEW broken USING tbus OPTIONS ({options})")
    assert_same(spark.table("broken").toArrow(), result, "violations")


@pytest.mark.parametrize(
    ("options", "sentence"),
    [
        ({"table": "request"}, "TBus has no table 'request': it has files, connections, packets,"),
        ({"table": "requests", "protocol": "mqtt"}, "it has files, connections, packets$"),
        ({"tabel": "files"}, "^there is no option 'tabel'; the nearest is 'table'"),
        ({"protocol": "mqt"}, "there is no protocol 'mqt'"),
        ({"protocol": "mqtt", "extension": "auth"}, "^extension is only for TBus"),
        ({"dialect": "gone.toml"}, "gone.toml"),
        ({"port": 70000}, "^port '70000' is not a number from 1 to 65535"),
        ({"since": "noon"}, "^since 'noon' is not a date and time"),
        ({"since": "2026-01-02", "until": "2026-01-01"}, "^since must come before until"),
        ({"timezone": "Prag"}, "^timezone 'Prag' is not"),
        ({"split_size": 0}, "^split_size '0' is not a size"),
        ({"schema": "time long"}, "takes no schema"),
        ({"path": None}, "needs the path of a capture"),
        ({"path": []}, "needs the path of a capture"),
        ({"path": "/no/such.pcap"}, "^/no/such.pcap does not exist"),
        ({"path": __file__}, "^no readable capture"),
    ],
    ids=range(16),
)
def test_load_says_what_is_wrong(spark, night, options, sentence):
    with pytest.raises(AnalysisError, match=sentence):
        spark.read.format("tbus").load(**{"path": night[0]} | options)


def test_the_notebook_plots_the_slow_periods(spark, tmp_path, monkeypatch):
    notebook = json.loads((CHECKOUT / "examples/latency.ipynb").read_text())
    monkeypatch.chdir(tmp_path)
    names = {}
    for cell in notebook["cells"]:
        if cell["cell_type"] == "code":
            assert cell["outputs"] == []
            exec("".join(cell["source"]), names)
    names["axes"].figure.savefig(tmp_path / "latency.png")
    plt.close("all")
    median, slowest = (np.ma.masked_invalid(line.get_ydata()) for line in names["axes"].lines)
    assert median.count() > 30 and slowest.max() > 20 * np.ma.median(median)


@pytest.mark.parametrize("table", TABLES)
def test_one_task_gives_what_the_command_writes(night, result, table):
    assert_same(without_spark(path=f"{night[0]}/*.{{pcap*,cap}}", table=table), result, table)


@pytest.mark.parametrize("table", ["files", "connections", "packets"])
def test_one_task_reads_a_schema_file(sensor, tmp_path, table):
    assert_same(without_spark(**sensor, table=table), tmp_path / "result", table)


def test_options_mean_what_the_commands_flags_do(night, result, tmp_path):
    since = int(datetime.fromisoformat("2025-03-12 02:03Z").timestamp()) * 10**9
    run_stages([night[0]], tmp_path, extensions=["errors"], since=since, until=since + 60 * 10**9)
    period = {"since": "2025-03-12 03:03", "until": "2025-03-12 03:04", "timezone": "Europe/Prague"}
    rows = without_spark(path=str(night[0]), table="requests", extension="errors", **period)
    assert_same(rows, tmp_path, "requests")
    assert len(rows) < len(pq.read_table(result / "requests")) / 5


def test_a_broker_beyond_the_first_look_is_found(tmp_path):
    scene = Scene(tmp_path)
    web = scene.open(broker_port=80)
    for _ in range(80):
        web.client.send(b"POST / HTTP/1.1\r\n\r\n" + bytes(60_000))
    scene.open(broker_port=6000).connect("c").client.send(message("late"))
    assert "late" in without_spark(path=str(scene.save()))["topic"].to_pylist()


def test_times_are_in_the_sessions_zone_unless_another_is_named():
    noon = int(datetime.fromisoformat("2026-03-12 12:00Z").timestamp()) * 10**9
    assert read_options({"since": "2026-03-12 13:00"}, "Europe/Prague").since == noon
    assert read_options({"until": "2026-03-12 12:00", "timezone": "UTC"}, "+09:00").until == noon
    assert read_options({"until": "2026-03-12 21:00"}, "+09:00").until == noon


def test_spark_takes_the_columns_of_every_protocol_as_they_are(night):
    inputs = find_inputs([str(night[0])])
    for protocol in (*map(load_protocol, built_in_names()), *PROTOCOLS.values()):
        schema = Query(protocol).job(inputs, 1).schema
        assert to_arrow_schema(from_arrow_schema(schema), timezone="UTC").equals(schema)
