"""Building and dissecting single packets."""

import random
import subprocess
import sys

import pytest
from scapy.fields import RawVal
from scapy.layers.inet import IP, TCP
from scapy.packet import fuzz

from tbus.codec import codec_for
from tbus.codec.tbus.plain import from_plain
from tbus.generators.targets import generate
from tbus.spec.protocols.tbus.protocol import tbus
from tests.dialects import ALL_DIFFERENT, DEFAULT
from tests.generators.scapy.probe import roundtrip
from tests.generators.wireshark.corpus import corpus
from tests.shared_files import read_vectors


def test_agrees_with_the_vectors():
    vectors = read_vectors("packet") + read_vectors("malformed")
    packets = [bytes.fromhex(each["hex"]) for each in vectors]
    assert roundtrip(tbus(DEFAULT), packets) == [
        (each["packet"], data) if "packet" in each else None
        for each, data in zip(vectors, packets, strict=True)
    ]


@pytest.mark.parametrize(
    "dialect",
    [pytest.param(DEFAULT, marks=pytest.mark.slow), ALL_DIFFERENT],
    ids=["default", "all-different"],
)
def test_agrees_with_the_schema_on_valid_and_damaged_packets(dialect):
    verdicts, encode = corpus(dialect), codec_for(dialect).encode
    assert roundtrip(tbus(dialect), [*verdicts]) == [
        plain and (plain, encode(from_plain(plain))) for plain in verdicts.values()
    ]


def test_source_passes_ruff():
    source = generate("scapy", tbus(DEFAULT))["tbus_scapy.py"]
    command = [sys.executable, "-m", "ruff", "check", "--isolated", "--select=F,E9,B", "-"]
    done = subprocess.run(command, input=source, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_every_layer_is_valid_and_shown_by_default(layers):
    for message in tbus(DEFAULT).schema.messages:
        packet = getattr(layers, f"TBus{message.struct.name}")()
        assert packet.malformed is None
        frame = IP(bytes(IP(src="127.0.0.1") / TCP() / packet))
        assert type(frame[layers.TBus]) is type(packet)
        assert f"TBus {message.name}" in frame.summary()
        assert f"type      = {message.name}" in packet.show2(dump=True)


@pytest.mark.parametrize(
    ("fields", "data", "why"),
    [
        ({"length": 9}, "3009016100", "field runs past its container"),
        ({"length": RawVal(b"\x83\x00")}, "308300016100", "over-long varint"),
        ({"topic_length": 5}, "3003056100", "field runs past its container"),
        ({"properties_length": 1}, "3003016101", "field runs past its container"),
        ({"topic": b"\xff"}, "300301ff00", "bad UTF-8 in topic"),
        ({"reserved": 1}, "3803016100", "reserved flag bit"),
        ({"request": 1}, "3103016100", "missing property PacketId"),
        ({"type": 0}, "0003016100", "reserved type 0"),
    ],
)
def test_faults_can_be_built_and_are_named(layers, fields, data, why):
    packet = layers.TBusPublish(**{"topic": "a"} | fields)
    assert (bytes(packet).hex(), packet.malformed) == (data, why)
    assert layers.TBus(bytes(packet)).summary() == f"TBus malformed: {why}"


def test_lengths_follow_an_edit_of_a_dissected_packet(layers):
    def bulk(topic):
        return bytes(layers.TBusBulk(packets=[layers.TBusPublish(topic=topic)]))

    packet = layers.TBus(bulk("a"))
    packet[layers.TBusPublish].topic = "é" * 100
    assert bytes(packet) == bytes(packet.copy()) == bulk("é" * 100)


def test_codes_are_taken_and_shown_by_name(layers):
    packet = layers.TBus(bytes(layers.TBusConnack(reason="ClientIdInUse")))
    assert (packet.reason, packet.summary()) == (132, "TBus CONNACK reason=ClientIdInUse")
    with pytest.raises(ValueError, match="a number or Success"):
        layers.TBusConnack(reason="Normal")


def test_fuzz_varies_values_and_keeps_lengths_true(layers):
    random.seed(1)
    inner = [layers.TBusPublish(request=0, response=0), layers.TBusSuback(), layers.TBusMsgack()]
    template = fuzz(layers.TBusBulk(packets=inner))
    packets = {bytes(template) for _ in range(20)}
    assert len(packets) == 20
    assert all(len(codec_for().decode(data).packets) == 3 for data in packets)
    assert "<RandString>" in template.show(dump=True)


def test_replies_answer_their_own_questions(layers):
    pairs = [
        (layers.TBusConnect(), layers.TBusConnack()),
        (layers.TBusPingreq(), layers.TBusPingresp()),
        (layers.TBusSubscribe(packet_id=1), layers.TBusSuback(packet_id=1)),
        (layers.TBusSubscribe(packet_id=2), layers.TBusSuback(packet_id=2)),
        (layers.TBusUnsubscribe(packet_id=1), layers.TBusUnsuback(packet_id=1)),
        (
            layers.TBusPublish(request=1, packet_id=1),
            layers.TBusPublish(response=1, packet_id=1, response_destination="c"),
        ),
    ]
    for question, _ in pairs:
        expected = [asked is question for asked, _ in pairs]
        assert [reply.answers(question) for _, reply in pairs] == expected
