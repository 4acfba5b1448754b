"""The column decoder gives the codec's answer on every input."""

import importlib.util
import io
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tbus.codec import MalformedPacket, codec_for
from tbus.codec.tbus.plain import to_plain
from tbus.common.address import Address
from tbus.common.pcap import Capture
from tbus.fuzz.strategies import damaged_packets, packets
from tbus.spark.decode.table import packet_table
from tbus.spark.decode.wire import WireFormat
from tbus.spec.protocols.tbus import packets as schema
from tbus.spec.protocols.tbus.protocol import tbus
from tests.dialects import DIALECTS
from tests.schema_change import NEW_PACKETS, with_additions
from tests.shared_files import read_vectors
from tests.spark.pipeline import analyzed


def read_each(folder, wires, protocol=None):
    """What the table says of each packet, sent by a broker on a connection of its own."""
    content = io.BytesIO()
    capture = Capture(content)
    for number, wire in enumerate(wires):
        client, broker = capture.connect(
            1, Address("10.0.0.2", 20000 + number), Address("10.0.0.1", 5035)
        )
        client.send(1, b"\xc0\x00")
        broker.send(1, wire)
    (folder / "each.pcap").write_bytes(content.getvalue())
    result = analyzed(folder / "each.pcap", protocol=protocol)
    fields = packet_table(WireFormat.of(protocol or tbus())).fields
    found = {row["connection"]: [] for row in result.connections}
    for row in result.packets:
        if not row["from_client"]:
            names = ("type", *fields)
            values = {name: row[name] for name in names if row[name] is not None}
            if "payload" in values:
                assert row["payload_size"] == len(values["payload"])
                values["payload"] = values["payload"].hex()
            found[row["connection"]].append((row["offset"], values))
    # After a malformed packet, what follows its first byte may be found to hold others.
    return [
        [each for _, each in rows] if rows and rows[0][0] == 0 else None for rows in found.values()
    ]


def flat(plain):
    inner = plain.get("packets")
    return [plain] if inner is None else [plain | {"packets": len(inner)}, *inner]


def test_vectors(tmp_path):
    valid = read_vectors("packet")
    wires = [bytes.fromhex(vector["hex"]) for vector in valid]
    assert read_each(tmp_path, wires) == [flat(vector["packet"]) for vector in valid]


@pytest.mark.parametrize("name", ["default", "all-different"])
@settings(max_examples=settings.default.max_examples // 3)
@given(data=st.data())
def test_valid_and_damaged_packets(tmp_path_factory, name, data):
    dialect = DIALECTS[name]
    codec = codec_for(dialect)
    any_wire = packets().map(codec.encode) | damaged_packets(dialect).map(lambda each: each.data)
    wires, expected = [], []
    for wire in data.draw(st.lists(any_wire, min_size=16, max_size=16)):
        try:
            packet, end = codec.decode_at(wire)
        except MalformedPacket:
            wires.append(wire)
            expected.append(None)
        else:
            wires.append(wire[:end])
            expected.append(flat(to_plain(packet)))
    assert read_each(tmp_path_factory.mktemp("each"), wires, tbus(dialect)) == expected


def test_an_addition_to_the_schema_becomes_columns(tmp_path):
    with open(schema.__file__, encoding="utf-8") as file:
        source = with_additions(file.read())
    copy = importlib.util.module_from_spec(
        importlib.util.spec_from_loader(f"{schema.__package__}.copy", None)
    )
    exec(source, vars(copy))
    protocol = replace(tbus(), packets=copy.PACKETS)
    wires = [*map(bytes.fromhex, NEW_PACKETS), bytes.fromhex("700100")]
    assert read_each(tmp_path, wires, protocol) == [
        *([each] for each in NEW_PACKETS.values()),
        None,
    ]
