"""Packets inside TLS, decrypted with the file that SSLKEYLOGFILE names."""

import contextlib
import itertools
import random
import ssl

import pytest

from tbus.codec import wire
from tbus.common.tls import Channel, client_context
from tbus.spec.loading import load_protocol
from tests.generators.wireshark.probe import Plugins
from tests.tls_brokers import certificates

VERSIONS = [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3]
CONNECT = wire.CODEC.encode(wire.Connect(keep_alive=60, client_id="me"))
CONNACK = wire.CODEC.encode(wire.Connack(reason=0))


@pytest.fixture
def with_keys(tmp_path, monkeypatch):
    monkeypatch.setenv("SSLKEYLOGFILE", str(tmp_path / "keys.log"))
    return f"-otls.keylog_file:{tmp_path / 'keys.log'}"


class Encrypted:
    """A TLS connection in memory, written to the two ends of a recorded one."""

    def __init__(self, ends, version=ssl.TLSVersion.TLSv1_3):
        made, self.ends = certificates(), ends
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(made.server_cert, made.server_key)
        context.maximum_version = version
        incoming, self.outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self.server = context.wrap_bio(incoming, self.outgoing, server_side=True)
        self.client = Channel(client_context(made.ca, None, None), "localhost")
        while data := self.client.outgoing():
            ends[0].send(0, data)
            incoming.write(data)
            with contextlib.suppress(ssl.SSLWantReadError):
                self.server.do_handshake()
            ends[1].send(0, data := self.outgoing.read())
            self.client.decrypt(data)

    def ask(self, *records):
        for record in records:
            self.client.encrypt(record)
        self.ends[0].send(0, self.client.outgoing())

    def answer(self, record):
        self.server.write(record)
        self.ends[1].send(0, self.outgoing.read())


def message(topic, size=3):
    return wire.CODEC.encode(wire.Publish(topic=topic, payload=bytes(size)))


def topics(bench, *options):
    rows = bench.rows("tbus.topic tbus.malformed tbus.incomplete", *options)
    assert not any(malformed or incomplete for _, malformed, incomplete in rows)
    return [topic for row in rows for topic in row[0].split(",") if topic]


@pytest.mark.parametrize("passes", [[], ["-2"]])
def test_packets_are_decoded_however_records_cut_them_beside_plain_ones(bench, with_keys, passes):
    with bench.recording() as connect:
        for number, version in enumerate(VERSIONS):
            link = Encrypted(connect(number), version)
            link.ask(CONNECT)
            link.answer(CONNACK)
            link.ask(message("two") + message("in one"))
            link.ask(message("large", 40_000))
            for byte in message("bytewise"):
                link.ask(bytes([byte]))
            both = message("across") + message("records")
            link.ask(both[:1], both[1:5], both[5:-4], both[-4:])
            link.answer(message("back"))
        connect(2)[0].send(0, CONNECT + message("plain"))
    sent = ["two", "in one", "large", "bytewise", "across", "records", "back"]
    assert topics(bench, with_keys, *passes) == [*sent, *sent, "plain"]


def test_without_the_keys_it_is_shown_as_tls(bench, with_keys):
    with bench.recording() as connect:
        Encrypted(connect(0)).ask(CONNECT)
    assert {name for [name] in bench.rows("_ws.col.Protocol", where="tcp.len > 0")} <= {
        "TLSv1",
        "TLSv1.3",
    }


@pytest.mark.parametrize(
    "how", ["-otbus.port:7123", "-dtcp.port==7123,tbus", "-dtls.port==7123,tbus"]
)
def test_another_port_is_named_as_for_plain_traffic(bench, with_keys, how):
    with bench.recording(7123) as connect:
        Encrypted(connect(0)).ask(CONNECT, message("elsewhere"))
    assert topics(bench, with_keys, how) == ["elsewhere"]


def test_another_protocol_keeps_its_sides_and_versions_apart(tmp_path, with_keys):
    plugins = Plugins(tmp_path, mqtt := load_protocol("mqtt"))
    with plugins.recording() as connect:
        link = Encrypted(connect(mqtt))
        link.ask(b"\x10\x0f\0\4MQTT\5\2\0\x3c\0\0\2me")
        link.answer(b"\x20\3\0\0\0")
        link.answer(b"\x30\6\0\1t\0hi")
    fields = "mqtt_lua.client_id mqtt_lua.topic mqtt_lua.payload"
    rows = plugins.rows(fields, with_keys, where="mqtt_lua")
    assert rows == [["me", "", ""], ["", "", ""], ["", "t", "6869"]]


@pytest.mark.parametrize("passes", [[], ["-2"]])
def test_random_records_in_random_segments_lose_no_packet(bench, with_keys, passes):
    rng, sent = random.Random(1), []
    with bench.recording() as connect:
        for number in range(8):
            link = Encrypted(connect(number), VERSIONS[number % 2])
            link.ask(CONNECT)
            sent += (names := [f"{number}/{each}" for each in range(30)])
            data = b"".join(message(name, rng.choice([0, 9, 200, 3000, 20_000])) for name in names)
            cuts = [0, *sorted(rng.sample(range(len(data)), 200)), len(data)]
            records = (data[start:stop] for start, stop in itertools.pairwise(cuts))
            while some := [*itertools.islice(records, rng.randint(1, 6))]:
                link.ask(*some)
    assert topics(bench, with_keys, *passes) == sent
