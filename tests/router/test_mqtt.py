import json
import re
import secrets
import subprocess

import pytest
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from bench.router.brokers import Mosquitto
from tbus.router.port import Outcome
from tests.router.rig import HAND, PATIENCE, event, in_loop, peer, running, until


@in_loop
async def test_no_puback_overtakes_that_of_an_earlier_message(tmp_path, mosquitto):
    ports = {"a": {"url": mosquitto.url, "subscribe": (topic := secrets.token_hex(4))}}
    routes = [("a", "slow", {"exact": {"id": "1"}}), ("a", "b")]
    async with running(tmp_path, ports, routes) as rig:
        rig["slow"].is_held = True
        with peer(mosquitto) as (client, _):
            for number in (1, 2):
                client.publish(topic, event(number), 1).wait_for_publish(PATIENCE)
        await until(lambda: len(rig["b"].got) == 2 and rig.link("a").pending == 1)
    async with running(tmp_path, ports, routes) as rig:
        await until(lambda: rig["b"].ids == ["1", "2"])


@in_loop
async def test_a_retained_message_comes_once_and_odd_properties_block_nothing(tmp_path, mosquitto):
    ports = {"a": {"url": mosquitto.url, "subscribe": (topic := secrets.token_hex(4))}}
    properties = Properties(PacketTypes.PUBLISH)
    properties.UserProperty = [*json.loads(event(2)).items(), ("subject", "\ufeff"), ("a-b", "c")]
    properties.PayloadFormatIndicator, properties.MessageExpiryInterval = 1, 600
    properties.CorrelationData, properties.ResponseTopic = b"\xff" * 200, "answers"
    with peer(mosquitto) as (client, _):
        client.publish(topic, event(1), 1, retain=True).wait_for_publish(PATIENCE)
        async with running(tmp_path, ports) as rig:
            await until(lambda: rig["b"].ids == ["1"])
        async with running(tmp_path, ports) as rig:
            client.publish(topic, b"data", 1, properties=properties)
            await until(lambda: rig["b"].got)
            [got] = rig["b"].got
            assert (got.attributes["subject"], got.data) == ("\ufeff", b"data")


@in_loop
async def test_a_default_mosquitto_drops_nothing_while_a_destination_is_stuck(tmp_path):
    with Mosquitto(tmp_path / "broker", "") as broker, peer(broker) as (client, _):
        ports = {"a": {"url": broker.url, "subscribe": "in"}}
        async with running(tmp_path, ports, limits={"max_pending": 100}) as rig:
            rig["b"].is_held = True
            sent = [client.publish("in", event(number), 1) for number in range(1500)]
            await until(sent[-1].is_published)
            rig["b"].is_held = False
            await until(lambda: len(rig["b"].got) == 1500)


@pytest.mark.parametrize(
    ("protocol", "setting"),
    [
        ("5", "message_size_limit 200"),  # the publication's test
        ("5", "max_packet_size 200"),
        ("5", "acl_file acl"),
        ("3.1.1", "message_size_limit 200"),
        ("3.1.1", "acl_file acl"),
    ],
)
@in_loop
async def test_what_the_broker_refuses_is_a_dead_letter(tmp_path, monkeypatch, protocol, setting):
    monkeypatch.setattr("tbus.router.ports.mqtt._ECHO_SECONDS", 0.1)
    broker = Mosquitto(tmp_path / "broker", setting)
    (broker.folder / "acl").write_text("topic read #\n")
    ports = {"b": {"url": broker.url, "publish": "out", "protocol": protocol}}
    with broker:
        async with running(tmp_path, ports) as rig:
            rig["a"].offer(event(1, data="x" * 200))
            await until(lambda: rig["a"].outcomes)
            assert rig["a"].outcomes == [Outcome.DEAD_LETTERED]
            assert rig.letters()[0]["reason"].startswith("rejected: the broker")


@in_loop
async def test_an_event_that_breaks_the_connection_is_a_dead_letter_and_the_others_pass(
    tmp_path, monkeypatch
):
    monkeypatch.setattr("tbus.router.links._LONGEST_PAUSE_SECONDS", 0.2)
    with Mosquitto(tmp_path / "broker", "max_packet_size 200") as broker:
        ports = {"b": {"url": broker.url, "publish": "out", "protocol": "3.1.1"}}
        async with running(tmp_path, ports) as rig:
            rig["a"].offer(event(1, data="x" * 200), event(2), event(3))
            await until(lambda: len(rig["a"].outcomes) == 3)
            [letter] = rig.letters()
            assert json.loads(letter["body"])["id"] == "1" and "hanging up" in letter["reason"]
            retries = rig.retries()
            rig["a"].offer(event(4, data="x" * 300))
            await until(lambda: len(rig.letters()) == 2)
            assert rig.retries() == retries


@in_loop
async def test_a_change_of_filter_leaves_no_gap(tmp_path):
    with Mosquitto(tmp_path / "broker", "log_type all") as broker:
        port = {"url": broker.url, "subscribe": "in/#"}
        async with running(tmp_path, {"a": port}) as rig:
            await rig.reload({"a": port | {"subscribe": "in/+"}, "b": HAND}, [("a", "b")])
            await until(lambda: "Received UNSUBSCRIBE" in broker.log.read_text())
        requests = re.findall(r"Received (\w*SUBSCRIBE)", broker.log.read_text())
        assert requests == ["SUBSCRIBE", "SUBSCRIBE", "UNSUBSCRIBE"]


@in_loop
async def test_a_broker_without_qos_1_is_not_used(tmp_path):
    with Mosquitto(tmp_path / "broker", "max_qos 0") as broker:
        ports = {
            "a": {"url": broker.url, "subscribe": "in"},
            "b": {"url": broker.url, "publish": "o"},
        }
        async with running(tmp_path, ports, is_up=False) as rig:
            await until(lambda: all("only QoS 0" in rig.link(it).fault for it in "ab"))


@in_loop
async def test_tls_and_a_password(tmp_path, certificates):
    (folder := tmp_path / "broker").mkdir()
    subprocess.run(["mosquitto_passwd", "-c", "-b", folder / "users", "me", "hunter2"], check=True)
    (tmp_path / "password").write_bytes("hunter2\r\n".encode("utf-16"))
    files = f"certfile {certificates.server_cert}\nkeyfile {certificates.server_key}"
    with Mosquitto(folder, f"{files}\npassword_file users") as broker:
        port = {"url": f"mqtts://localhost:{broker.port}", "subscribe": "t", "publish": "t"}
        port |= {"tls": {"cafile": str(certificates.ca)}, "username": "me"}
        ports = {
            "bus": port | {"password": {"file": "password"}},
            "wrong": port | {"url": f"mqtts://me:other@localhost:{broker.port}"},
            "untrusted": port | {"tls": True},
        }
        routes = [("a", "bus"), ("bus", "b"), ("c", ["wrong", "untrusted"])]
        async with running(tmp_path, ports, routes, is_up=False) as rig:
            await until(lambda: rig.link("bus").fault is None)
            rig["a"].offer(event(1))
            await until(lambda: rig["b"].got)
            await until(lambda: "refuses the connection" in rig.link("wrong").fault)
            await until(lambda: "CERTIFICATE_VERIFY_FAILED" in rig.link("untrusted").fault)
