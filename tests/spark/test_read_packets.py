"""`read_packets` on real Spark, with no port named."""

import sys

import pytest

from tests.schemas import PROTOCOLS, SENSOR, samples
from tests.shared_files import CHECKOUT
from tests.spark.streams.scene import Scene, message
from tests.spark.streams.test_retcp import data, dial
from tests.spark.test_on_spark import run

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("spark")]
NOTEBOOK = """
import sys
sys.path.append(sys.argv[1])
from pyspark.sql import SparkSession
from tbus.spark import read_packets
from tests.schemas import PROTOCOLS, SENSOR

spark = SparkSession.builder.master("local[2]").getOrCreate()
print(sorted(row.topic for row in read_packets(spark, "bus.pcap").collect() if row.topic))
print(read_packets(spark, "web.pcap").count())

sensor = read_packets(spark, "bus.pcap", protocol=SENSOR)
sensor.write.parquet("sensor")
rows = spark.read.parquet("sensor").orderBy("offset")
rows = rows.select("type", "fields.body.id._text", "fields.body.values")
print([tuple(row) for row in rows.collect()])
print(" ".join(sensor.columns))
print(read_packets(spark, "bus.pcap", protocol=PROTOCOLS["numbers"]).first().fields.u64)
print(read_packets(spark, "web.pcap", protocol=SENSOR).count())
"""


def test_brokers_are_found_and_an_empty_table_is_explained(tmp_path):
    scene = Scene(tmp_path)
    web = scene.open(broker_port=80)
    for _ in range(80):  # more than the first look takes in
        web.client.send(b"POST / HTTP/1.1\r\n\r\n" + bytes(60_000))
    scene.save("web.pcap")
    scene.open(broker_port=6000).connect("c").client.send(message("plain"))
    dial(scene, 0).client.send(data(1, message("framed")))
    for protocol in SENSOR, PROTOCOLS["numbers"]:
        scene.open(broker_port=protocol.port).client.send(*samples(protocol))
    scene.save("bus.pcap")
    done = run(sys.executable, "-c", NOTEBOOK, str(CHECKOUT), cwd=tmp_path)
    readings = [("READINGS", None, [21500, -4, -(2**31)]), ("READINGS", None, [])]
    assert done.stdout.splitlines() == [
        "['framed', 'plain']",
        "0",
        str([("HELLO", "žlab", None), *readings, ("BYE", None, None)]),
        "connection time time_ns from_client size offset file frame resynced type variant fields",
        str(2**64 - 1),
        "0",
    ], done.stderr
    assert "No Sensor was found on port 7000. The busiest TCP ports: 80 (" in done.stderr
    assert done.stderr.count("No TBus was found on any port. The busiest TCP ports: 80 (HTTP") == 1
