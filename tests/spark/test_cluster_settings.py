"""Which Python, name node and S3 server are chosen. Nothing is connected to."""

import os
import socket
import sys
from types import SimpleNamespace

import pytest

from tbus.spark.capture import locations
from tbus.spark.job import cluster
from tbus.spark.job.hadoop import with_s3a_settings


@pytest.mark.parametrize(
    ("master", "variable", "setting", "python"),
    [
        ("local[*]", None, None, sys.executable),
        ("spark://127.0.0.1:7077", None, None, sys.executable),
        (f"spark://{socket.gethostname()}.lab:7077", None, None, "python3"),
        ("k8s://https://localhost:6443", None, None, "python3"),
        ("yarn", None, None, "python3"),
        ("local[2]", "python3", None, "python3"),
        ("yarn", "/env/python", None, "/env/python"),
        ("yarn", None, "/conf/python", "/conf/python"),
        ("local", "/env/python", "/conf/python", "/conf/python"),
    ],
    ids=range(9),
)
def test_executors_get_our_python_only_here(monkeypatch, master, variable, setting, python):
    monkeypatch.setattr(os, "environ", {"PYSPARK_PYTHON": variable} if variable else {})
    shipped = []
    context = SimpleNamespace(
        master=master,
        pythonExec=variable or "python3",  # as SparkContext sets it
        getConf=lambda: {"spark.pyspark.python": setting},
        listFiles=[],
        addPyFile=shipped.append,
    )
    cluster.ship_code(SimpleNamespace(sparkContext=context))
    assert context.pythonExec == python
    assert len(shipped) == (master != "local[*]")


@pytest.mark.parametrize(
    ("uri", "arguments"),
    [
        ("hdfs:///day 1/*.pcap", ("default", 0, {"extra_conf": None})),
        ("hdfs:/day%201/*.pcap", ("default", 0, {"extra_conf": None})),
        (
            "hdfs:///day 1/*.pcap?user=lab&replication=2&a.b=c",
            ("default", 0, {"user": "lab", "replication": 2, "extra_conf": {"a.b": "c"}}),
        ),
        ("hdfs://names:9000/day 1/*.pcap?user=lab", "hdfs://names:9000/?user=lab"),
    ],
)
def test_hdfs_without_a_host_is_the_default_one(monkeypatch, tmp_path, uri, arguments):
    def connect(host, port, **options):
        return host, port, options

    connect.from_uri = str
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/hadoop").write_text('#!/bin/sh\necho "/hadoop/$1$2.jar"')
    (tmp_path / "bin/hadoop").chmod(0o755)
    monkeypatch.setattr(os, "environ", {"HADOOP_HOME": str(tmp_path), "CLASSPATH": "own.jar"})
    monkeypatch.setattr(locations.fs, "HadoopFileSystem", connect)
    monkeypatch.setattr(locations, "_hdfs", locations._hdfs.__wrapped__)
    assert locations.locate(uri) == (arguments, "/day 1/*.pcap")
    assert os.environ["CLASSPATH"] == "/hadoop/classpath--glob.jar:own.jar"


def test_hadoops_s3a_settings_reach_pyarrow_and_no_message(monkeypatch):
    settings = {
        "spark.hadoop.fs.s3a.endpoint": "127.0.0.1:1",
        "spark.hadoop.fs.s3a.bucket.lab.endpoint": "127.0.0.1:2",
        "spark.hadoop.fs.s3a.connection.ssl.enabled": "false",
        "fs.s3a.access.key": "id",
        "fs.s3a.secret.key": "se/c+r&t",
    }
    monkeypatch.setattr(locations.fs, "S3FileSystem", dict)
    uri = with_s3a_settings(SimpleNamespace(conf=settings), "s3a://lab/day?.pcap?region=here")
    options, path = locations.locate(uri)
    assert (path, locations.shown(uri)) == ("lab/day?.pcap", "s3a://lab/day?.pcap")
    assert options == {
        "endpoint_override": "127.0.0.1:2",
        "scheme": "http",
        "region": "here",
        "access_key": "id",
        "secret_key": "se/c+r&t",
    }
