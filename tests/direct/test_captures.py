"""Traffic between nodes is on ports that nobody chose, and the readers of captures find it."""

import pytest

from tbus.codec import direct as wire
from tbus.spark.generic.bucket import Plan
from tbus.spec.protocols.direct.protocol import default
from tests.direct.rig import topic
from tests.generators.wireshark.probe import Plugins
from tests.spark.pipeline import analyzed_as
from tests.spark.streams.scene import Scene

HELLO = wire.ClientHello(version=1, self_id="a")
RELAY = wire.RelayHello(client_id=topic("org.a"), relay_id=1)
SIGNAL = wire.Signal(topic=topic("a.b"), sub_id=1, body=b"")
REQUEST = wire.Request(multi=True, topic=topic("a"), sub_id=1, corr_id=1, timeout=0, body=bytes(99))
REPLY = wire.Reply(last=True, corr_id=1, body=b"")


@pytest.fixture
def capture(tmp_path):
    scene = Scene(tmp_path)
    for port, message in enumerate((HELLO, RELAY, SIGNAL), 41001):
        scene.open(broker_port=port).client.send(wire.CODEC.encode(message))
    link = scene.open(broker_port=41004)
    _, end = link.client.write(wire.CODEC.encode(REQUEST))
    link.client.carry(0, 50)
    link.client.carry(50, end)
    link.broker.send(wire.CODEC.encode(REPLY))
    scene.open(broker_port=41005).client.send(b"\0\0\0\3\x11\0\x09ab")  # it only begins like one
    return scene.save()


@pytest.mark.parametrize("passes", [[], ["-2"]])
def test_wireshark(capture, tmp_path, passes):
    plugins = Plugins(tmp_path, default())
    plugins.pcap = capture
    rows = plugins.rows("direct.type", *passes, where="direct && !direct.incomplete")
    assert rows == [[str(each.TYPE)] for each in (HELLO, RELAY, SIGNAL, REQUEST, REPLY)]


@pytest.mark.parametrize("is_seen_at_once", [True, False])
def test_analysis(capture, monkeypatch, is_seen_at_once):
    if not is_seen_at_once:
        monkeypatch.setattr(Plan, "after_first_look", lambda plan, _: plan)
    result = analyzed_as(default(), capture)
    found = sorted((row["type"], row["from_client"]) for row in result.packets)
    asking = [(each.NAME, True) for each in (HELLO, RELAY, SIGNAL, REQUEST)]
    assert found == sorted([*asking, ("Reply", False)])
    assert result.summary["ports"] == [5055, 41001, 41002, 41003, 41004]


def test_ports_that_are_named_are_the_only_ones_read(capture):
    assert [row["type"] for row in analyzed_as(default(), capture, ports=[41003]).packets] == [
        "Signal"
    ]
