"""`read_packets` on real Spark, with nothing named."""

import sys

import pytest

from tests.spark.streams.scene import Scene, message
from tests.spark.streams.test_retcp import data, dial
from tests.spark.test_on_spark import run

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("spark")]
NOTEBOOK = """
from pyspark.sql import SparkSession
from tbus.spark import read_packets

spark = SparkSession.builder.master("local[2]").getOrCreate()
print(sorted(row.topic for row in read_packets(spark, "bus.pcap").collect() if row.topic))
print(read_packets(spark, "web.pcap").count())
"""


def test_brokers_are_found_and_an_empty_table_is_explained(tmp_path):
    scene = Scene(tmp_path)
    web = scene.open(broker_port=80)
    for _ in range(80):  # more than the first look takes in
        web.client.send(b"POST / HTTP/1.1\r\n\r\n" + bytes(60_000))
    scene.save("web.pcap")
    scene.open(broker_port=6000).connect("c").client.send(message("plain"))
    dial(scene, 0).client.send(data(1, message("framed")))
    scene.save("bus.pcap")
    done = run(sys.executable, "-c", NOTEBOOK, cwd=tmp_path)
    assert done.stdout.splitlines() == ["['framed', 'plain']", "0"], done.stderr
    assert done.stderr.count("No TBus was found on any port. The busiest TCP ports: 80 (HTTP") == 1
