"""Brokers are found on any port, other protocols are not, and an empty result is explained."""

import random
from itertools import pairwise

import pytest

from tbus.codec.wire import Bulk, Connack, Connect, Pingreq, Pingresp
from tbus.spark.job import runner, survey
from tests.dialects import ALL_DIFFERENT
from tests.spark.streams.scene import Scene, message, request, response, topics
from tests.spark.streams.test_foreign import TALKS, assert_no_tbus


@pytest.fixture
def runs(monkeypatch):
    """The ports of each run, with a first look that reaches only a few frames."""
    plans, read = [], runner.read
    monkeypatch.setattr(survey, "_HEAD_BYTES", 1000)
    monkeypatch.setattr(runner, "read", lambda plan, rest: plans.append(plan) or read(plan, rest))
    return lambda: [sorted(plan.ports) for plan in plans]


def test_several_brokers_are_read_beside_other_protocols(scene):
    for port in (5035, 443, 1883, 61000):
        scene.open(broker_port=port).connect(f"c{port}").client.send(message(f"t{port}"))
    for port, (asked, answered) in enumerate(TALKS.values(), 7000):
        link = scene.open(broker_port=port)
        link.client.send(asked)
        link.broker.send(answered)
    result = scene.analyze(flow_buckets=2)
    assert [row["client_id"] for row in result.connections] == ["c5035", "c443", "c1883", "c61000"]
    assert (result.summary["ports"], result.summary["notes"]) == ([443, 1883, 5035, 61000], [])
    assert result.violations == result.summary["not_tbus"] == []


def test_the_captures_are_read_again_only_for_a_broker_that_shows_up_late(scene, runs):
    scene.open(broker_port=6000).connect("early").client.send(message(payload=bytes(2000)))
    scene.analyze()
    scene.open(broker_port=7000).connect("late")
    scene.assert_read_exactly(scene.analyze(split_size=700))
    assert runs() == [[5035, 6000], [5035, 6000], [5035, 6000, 7000]]


@pytest.mark.parametrize(
    "packets",
    [
        [message("sensors/1")],
        [message(), message()],
        [Bulk(packets=[message("sensors/1")])],
        [request(), response()],
        [message("pictures", bytes(4000))] * 2,
    ],
    ids=["message", "short topics", "bulk", "request", "long"],
)
def test_a_broker_is_found_in_the_middle_of_a_connection(scene, packets):
    client = scene.link(broker_port=6000).client
    for packet in packets:
        start, end = client.write(packet)
        for cut in pairwise([*range(start, end, 1460), end]):
            client.carry(*cut)
    scene.assert_read_exactly(scene.analyze())


def test_pings_or_many_peers_show_that_the_higher_port_is_the_brokers(scene):
    pinging = scene.link(port=40000, broker_port=50000)
    pinging.broker.send(message("sensors/1"))
    pinging.ping()
    for port in (41000, 41001):
        scene.link(port=port, broker_port=51000).broker.send(message("sensors/1"))
    assert scene.analyze().summary["ports"] == [50000, 51000]


def test_a_broker_is_found_byte_by_byte_and_in_another_dialect(tmp_path):
    scene = Scene(tmp_path, ALL_DIFFERENT)
    link = scene.open(broker_port=6000)
    for side, packet in (
        (link.client, Connect(client_id="c" * 130, keep_alive=0)),
        (link.broker, Connack(reason=0)),
    ):
        for at in range(*side.write(packet)):
            side.carry(at, at + 1)
    scene.assert_read_exactly(scene.analyze())


def test_a_named_port_overrides_and_what_it_leaves_out_is_said(scene):
    scene.client().client.send(message("usual"))
    scene.open(broker_port=6000).connect("c").client.send(message("named"))
    result = scene.analyze(ports=[6000])
    assert topics(result) == ["named"]
    assert result.summary["notes"] == ["TBus was seen on port 5035, but only port 6000 was read."]


@pytest.mark.parametrize("port", [5035, 8000])
def test_other_protocols_are_not_tbus_in_the_middle_of_a_connection(scene, port):
    chance = random.Random(1)
    mqtt, tls, http, noise = (scene.link(broker_port=port) for _ in range(4))
    for _ in range(40):
        mqtt.client.send(Pingreq())
        mqtt.broker.send(Pingresp(), b"\x30\x0b\0\7sensors21")
        mqtt.client.send(b"\x30\x0b\0\7sensors21")
        tls.broker.send(b"\x17\3\3\0\x40" + chance.randbytes(62) + b"\xd0\0")
        http.broker.send(b"HTTP/1.1 200 OK\r\n\r\n" + b"\xc0\0" * 5)
        noise.broker.send(chance.randbytes(chance.choice([2, 36, 1400])))
    # Its length makes this CONNECT of MQTT a well-formed one of TBus.
    scene.open(broker_port=port).client.send(b"\x10\x50\0\4MQTT\4\2\0\x3c\0\x44" + b"c" * 68)
    assert_no_tbus(scene.analyze())


def test_without_tbus_the_summary_says_what_there_is(scene):
    assert scene.analyze().summary["notes"] == ["No TBus was found: no frame could be read."]
    scene.open(broker_port=5036).client.send(TALKS["TLS"][0])
    first, second, third = scene.analyze().summary["notes"]
    assert first == "No TBus was found on any port."
    assert second == "The busiest TCP ports: 5036 (TLS, 5 segments)."
    assert third.startswith("TBus inside TLS cannot be read.")
    scene.client()
    assert scene.analyze(until=1).summary["notes"] == ["No TBus was found in the chosen time."]
