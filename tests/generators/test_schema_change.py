"""A property and a packet that are added to the schema reach every target with no other edit."""

import importlib.util
import json
import subprocess
import sys
from dataclasses import replace

import pytest

from tbus.generators import output
from tbus.generators.targets import generate
from tbus.spec.protocols.tbus import packets
from tbus.spec.protocols.tbus.protocol import tbus
from tests.generators.cpp import probing as cpp_probe
from tests.generators.scapy import probe as scapy_probe
from tests.generators.wireshark import probe as wireshark_probe
from tests.schema_change import NEW_PACKETS, with_additions

WITHOUT_ITS_PROPERTY = bytes.fromhex("700100")
INPUTS = [*map(bytes.fromhex, NEW_PACKETS), WITHOUT_ITS_PROPERTY]
ROUND_TRIPS = [(plain, bytes.fromhex(text)) for text, plain in NEW_PACKETS.items()] + [None]

ROUND_TRIP_PROGRAM = """
import dataclasses, importlib, json, sys
wire = importlib.import_module(sys.argv[1])
for text in sys.argv[2:]:
    try:
        packet = wire.CODEC.decode(bytes.fromhex(text))
    except wire.MalformedPacket:
        print("null")
    else:
        values = dataclasses.asdict(packet) | {"type": packet.NAME}
        plain = {name: value for name, value in values.items() if value is not None}
        print(json.dumps([plain, wire.CODEC.encode(packet)], default=bytes.hex))
"""


@pytest.fixture(scope="module")
def protocol():
    with open(packets.__file__, encoding="utf-8") as schema:
        source = with_additions(schema.read())
    copy = importlib.util.module_from_spec(
        importlib.util.spec_from_loader(f"{packets.__name__}_copy", None)
    )
    exec(source, vars(copy))
    return replace(tbus(), packets=copy.PACKETS)


@pytest.mark.parametrize(
    ("target", "module"),
    [
        ("python", "tbus_client.wire"),
        ("python", "tbus_client._toolkit.codec.extended_wire"),
        ("broker", "tbus_broker.wire"),
    ],
)
def test_python_targets(protocol, tmp_path, target, module):
    output.write(tmp_path, target, generate(target, protocol))
    words = [sys.executable, "-SE", "-c", ROUND_TRIP_PROGRAM, module, *map(bytes.hex, INPUTS)]
    lines = subprocess.check_output(words, cwd=tmp_path, text=True).splitlines()
    found = [each and (each[0], bytes.fromhex(each[1])) for each in map(json.loads, lines)]
    assert found == ROUND_TRIPS


def test_cpp(protocol):
    assert cpp_probe.roundtrip(protocol, INPUTS) == ROUND_TRIPS


def test_scapy(protocol):
    assert scapy_probe.roundtrip(protocol, INPUTS) == ROUND_TRIPS


def test_dissector(protocol):
    assert wireshark_probe.decode(protocol, INPUTS) == [*NEW_PACKETS.values(), None]
