"""Layers for protocols that are nothing like TBus."""

import random
import re
import subprocess
import sys

import pytest
from scapy.packet import Packet, fuzz
from scapy.sendrecv import sniff
from scapy.sessions import TCPSession

from tbus.codec.loading import load
from tbus.common.address import Address
from tbus.common.pcap import Capture
from tbus.generators.dissectors.scapy.names import field_name
from tests.generators.scapy.probe import imported, roundtrip, source_of
from tests.generators.wireshark.other_protocols import (
    GROUPS,
    PROTOCOLS,
    comparable,
    each_group,
    samples,
    verdicts,
)

each_protocol = pytest.mark.parametrize("protocol", PROTOCOLS.values(), ids=[*PROTOCOLS])


@pytest.mark.parametrize("group", each_group)
def test_agrees_with_the_python_codec(group):
    for protocol in GROUPS[group]():
        codec, expected = load(protocol).CODEC, verdicts(protocol)
        results = roundtrip(protocol, expected)
        for (data, plain), found in zip(expected.items(), results, strict=True):
            assert (found is None) == (plain is None), (protocol.name, data.hex())
            if found:
                assert comparable(found[0]) == comparable(plain), (protocol.name, data.hex())
                assert found[1] == codec.encode(codec.decode(data)), (protocol.name, data.hex())


@each_protocol
def test_each_packet_comes_once_however_it_is_cut(protocol, tmp_path):
    packets, steps = samples(protocol) * 2, (5, 23, 1000)
    data = b"".join(packets)
    with (tmp_path / "cut.pcap").open("wb") as file:
        capture, server = Capture(file), Address("127.0.0.1", protocol.port)
        for step in steps:
            client, _ = capture.connect(0, Address("127.0.0.1", 20000 + step), server)
            for at in range(0, len(data), step):
                client.send(0, data[at : at + step])
    with imported(protocol) as module:
        frames = sniff(offline=str(tmp_path / "cut.pcap"), session=TCPSession)
        packets_of = getattr(module, f"{protocol.name}_packets")
        found = [packet for frame in frames for packet in packets_of(frame)]
        assert [packet.self_build() for packet in found] == packets * len(steps)
        for packet in found[-len(packets) :]:
            assert packet.name in packet.summary() and packet.name in packet.show(dump=True)
            assert bytes(eval(packet.command(), vars(module))) == bytes(packet.copy())


def test_sources_pass_ruff_and_say_nothing_of_tbus(tmp_path):
    for name, protocol in PROTOCOLS.items():
        source = source_of(protocol)
        assert not re.search("(?i)tbus|publish|broker", source)
        (tmp_path / f"{name}.py").write_text(source, "utf-8")
    command = [sys.executable, "-m", "ruff", "check", "--isolated", "--select=F,E9,B", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_no_field_can_hide_an_attribute_of_its_layer():
    with imported(PROTOCOLS["sensor"]) as module:
        attributes = {*dir(module.Sensor), *Packet.__all_slots__}
    assert not [name for name in attributes if name[0] != "_" and field_name(name) == name]


def test_lengths_and_counts_follow_edits_inside_records_and_lists():
    with imported(PROTOCOLS["sensor"]) as module:
        packet = module.Sensor(samples(PROTOCOLS["sensor"])[2])
        packet.body.values.append(-1)
        assert bytes(packet).hex() == "5e0200000008" + "0000" + "0001" + "ffffffff"
        assert packet.summary() == "Sensor READINGS id=0 values=[-1]"
        packet.body.values_count = 2
        assert packet.malformed == "field runs past its container"
        assert module.SensorReadings().body.values == []
    with imported(PROTOCOLS["rebuilt"]) as module:
        packet = module.Rebuilt_(samples(PROTOCOLS["rebuilt"])[0])
        packet.points.pop()
        packet.data = b"z"
        assert bytes(packet) == b"RB" + bytes.fromhex("0001 01 08 01ff 7a 0000")


def test_fuzz_keeps_values_in_range():
    random.seed(1)
    with imported(PROTOCOLS["numbers"]) as module:
        assert len({bytes(fuzz(module.NumbersPacket())) for _ in range(10)}) == 10
    with imported(PROTOCOLS["sensor"]) as module:
        packet = module.SensorHello(body=fuzz(module.SensorHelloBody()))
        built = {bytes(packet) for _ in range(10)}
        assert len(built) > 5 and not any(module.Sensor(data).malformed for data in built)
