"""A default run is gentle with a broker that others are using."""

import asyncio
import json
import socket

import pytest

from tbus.codec import Framer, wire
from tbus.conformance.engine.run import check
from tbus.conformance.suites.tbus.broker import CASES
from tbus.conformance.suites.tbus.broker_suite import BROKER_SUITE
from tbus.conformance.suites.tbus.probes import room
from tbus.conformance.suites.tbus.settings import TBusSettings
from tbus.spec.protocols.tbus.urls import parse_url
from tests.conformance.running import REFERENCE, Conform, command_for, conform, odd_broker, serving


class Bystander:
    def __init__(self, address, client_id):
        host, port = address.split(":")
        self.socket = socket.create_connection((host, int(port)), timeout=10)
        self.framer = Framer(wire.CODEC)
        self.ask(wire.Connect(client_id=client_id, keep_alive=0), wire.Connack)

    def send(self, *packets):
        self.socket.sendall(b"".join(map(wire.CODEC.encode, packets)))

    def ask(self, packet, reply_type):
        """The packets before the reply."""
        self.send(packet)
        before = []
        while True:
            for each in self.framer:
                if isinstance(each, reply_type):
                    return before
                before.append(each)
            data = self.socket.recv(1 << 16)
            assert data, "the broker closed the bystander's connection"
            self.framer.feed(data)

    def subscribe(self, topic_filter):
        self.ask(wire.Subscribe(packet_id=1, topic_filter=topic_filter), wire.Suback)

    def received(self):
        packets = self.ask(wire.Pingreq(), wire.Pingresp)
        return [each.payload for each in packets if each.topic.startswith("ours/")]

    def publish(self, topic, *payloads, timeout=None):
        self.send(*(wire.Publish(topic=topic, payload=each, timeout=timeout) for each in payloads))
        self.ask(wire.Pingreq(), wire.Pingresp)


def test_default_run_keeps_its_promises(tmp_path, monkeypatch):
    watched = tmp_path / "watched.json"
    monkeypatch.setenv("WATCHED", str(watched))
    with serving(odd_broker("watching")) as address:
        run = conform(tmp_path, address, "--strict")
    seen = json.loads(watched.read_text())
    assert run.code == 0, run.out
    assert set(seen) == {"stored", "lifetime"}
    assert seen["stored"] <= 8
    assert seen["lifetime"] <= 60


def test_a_full_store_keeps_its_owners_items_and_the_verdict_says_what_was_not_judged(tmp_path):
    payloads = [b"%d" % number for number in range(wire.DEFAULT_MEMORY_LIMIT)]
    with serving(REFERENCE) as address:
        owner = Bystander(address, "owner")
        owner.publish("ours/stored", *payloads, timeout=600)
        run = conform(tmp_path, address, "--may-store")
        owner.subscribe("ours/stored")
        assert owner.received() == payloads
    assert run.code == 0, run.out
    assert run.report["conclusion"].endswith("(core profile; storage was not judged).")
    assert run.verdicts["STORE-1/goes-to-a-later-subscriber.message"] == "skip"


@pytest.mark.parametrize(
    ("broker", "may_store", "verdict"),
    [("plain", False, "skip"), ("plain", True, "pass"), ("says-its-room", False, "pass")],
)
def test_storing_on_another_machine_needs_a_flag_or_the_brokers_word(
    monkeypatch, broker, may_store, verdict
):
    monkeypatch.setattr(room, "_is_one_machine", lambda ours, theirs: False)
    selected = [case for case in CASES if case.id == "STORE-1/other-items-stay.message"]
    with serving(command_for(broker)) as address:
        settings = TBusSettings(
            address=parse_url(address)[0], selected=selected, may_store=may_store
        )
        report = asyncio.run(check(BROKER_SUITE, settings))
    assert [result.verdict for result in report.results] == [verdict]
    assert report.details.is_storage_judged == (verdict == "pass")
    assert ("--may-store" in report.conclusion) == (verdict == "skip")


def two_runs(tmp_path, address):
    runs = [Conform(tmp_path, address, "--strict") for _ in range(2)]
    for run in runs:
        assert run.finish().code == 0, run.out
    return runs


@pytest.mark.slow
def test_two_runs_share_twenty_places_and_leave_a_bystander_untouched(tmp_path):
    with serving(REFERENCE, "--client-limit", "20") as address:
        other = Bystander(address, "other")
        other.subscribe("ours/live")
        other.publish(wire.MEMORY_LIMIT_TOPIC, wire.CODEC.encode_string("30"))
        other.publish("ours/stored", b"kept", timeout=600)
        for run in two_runs(tmp_path, address):
            assert not [case for case in run.cases("skip") if "--" not in case["reason"]]
        other.publish("ours/live", b"live")
        other.subscribe("ours/stored")
        assert other.received() == [b"kept"]
        other.publish("ours/many", *[b"x"] * 40, timeout=600)
        other.subscribe("ours/many")
        assert other.received() == [b"x"] * 30
        speaker = Bystander(address, "speaker")
        speaker.publish("ours/live", b"live")
        assert other.received() == [b"live"]


@pytest.mark.slow
def test_two_runs_pass_beside_a_subscriber_to_everything(tmp_path):
    with serving(REFERENCE, "--client-limit", "20") as address:
        everything = Bystander(address, "everything")
        everything.subscribe("#")
        for run in two_runs(tmp_path, address):
            skipped = {case["id"]: case["reason"] for case in run.cases("skip")}
            assert "subscribed to '#'" in skipped["STORE-1/goes-to-a-later-subscriber.message"]
            assert run.verdicts["REQ-2/reaches-the-requester"] == "pass"
        Bystander(address, "speaker").publish("ours/live", b"live")
        assert everything.received() == [b"live"]
