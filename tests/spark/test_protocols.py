"""Protocols other than TBus, from a capture to rows. The codec says what the rows must hold."""

import io
import math
from dataclasses import fields, is_dataclass
from decimal import Decimal

import construct as c
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from construct import this
from pyspark.sql.pandas.types import from_arrow_schema

from tbus.codec import MalformedPacket
from tbus.codec.loading import load
from tbus.spark import read_packets
from tbus.spark.decode.columns import Columns
from tbus.spark.decode.parser import possible_first_bytes
from tbus.spark.decode.table import packet_table
from tbus.spark.decode.wire import WireFormat
from tbus.spec import Dialect
from tbus.spec.protocol import Protocol
from tests.schemas import PROTOCOLS, SENSOR, damaged, samples
from tests.spark.pipeline import packets_of
from tests.spark.streams.scene import Scene

each_protocol = pytest.mark.parametrize("protocol", PROTOCOLS.values(), ids=PROTOCOLS)


def scalars(value):
    """All the values in a decoded packet or in a row, in order."""
    if is_dataclass(value):
        return scalars([getattr(value, each.name) for each in fields(value)] or True)
    if isinstance(value, dict | list):
        parts = value.values() if isinstance(value, dict) else value
        return [each for part in parts for each in scalars(part)]
    return [] if value is None else ["NaN" if _is_nan(value) else value]


def _is_nan(value):
    return isinstance(value, float) and math.isnan(value)


def open_link(tmp_path, protocol):
    scene = Scene(tmp_path)
    return scene, scene.open(broker_port=protocol.port)


def table_of(tmp_path, protocol, packets=None):
    scene, link = open_link(tmp_path, protocol)
    link.client.send(*packets or samples(protocol))
    return packets_of(protocol, scene.save())


def assert_agrees_with_the_codec(protocol, inputs):
    wire, codec = WireFormat.of(protocol), load(protocol).CODEC
    edges = np.cumsum([0, *map(len, inputs)])
    columns = Columns(wire, b"".join(inputs), edges[:-1], edges[1:])
    types = packet_table(wire).fields
    rows = pa.table({name: columns.array(name, type_) for name, type_ in types.items()})
    for data, row, is_malformed in zip(inputs, rows.to_pylist(), columns.is_malformed, strict=True):
        try:
            packet = codec.decode(data)
        except MalformedPacket:
            assert is_malformed, data
        else:
            assert not is_malformed and possible_first_bytes(wire)[data[0]], data
            assert scalars(row) == scalars(packet), data


@each_protocol
@pytest.mark.parametrize(("segment_size", "batch_rows"), [(1000, 1000), (7, 9)])
def test_every_packet_has_a_row(tmp_path, protocol, segment_size, batch_rows):
    scene, link = open_link(tmp_path, protocol)
    sent = samples(protocol)
    for side in link.client, link.broker:
        _, end = side.write(*sent)
        for start in range(0, end, segment_size):
            side.carry(start, min(start + segment_size, end))
    table = packets_of(protocol, scene.save(), batch_rows=batch_rows)

    packets = list(map(load(protocol).CODEC.decode, sent)) * 2
    table = table.sort_by([("from_client", "descending"), ("offset", "ascending")])
    assert table["type"].to_pylist() == [packet.NAME for packet in packets]
    assert table["from_client"].to_pylist() == [True] * len(sent) + [False] * len(sent)
    assert table["size"].to_pylist() == list(map(len, sent)) * 2
    rows = table.select(list(packet_table(WireFormat.of(protocol)).fields)).to_pylist()
    assert list(map(scalars, rows)) == list(map(scalars, packets))

    pq.write_table(table, io.BytesIO())
    names = [name.lower() for name in from_arrow_schema(table.schema).names]
    assert len(set(names)) == len(names)  # Spark takes no notice of case
    assert not any(word in str(table.schema).lower() for word in ("tbus", "publish", "bulk"))


@each_protocol
def test_damaged_packets_are_judged_as_by_the_codec(protocol):
    assert_agrees_with_the_codec(protocol, damaged(protocol))


def test_flat_layouts_are_read_with_numpy():
    flat = [
        own.message.name
        for protocol in PROTOCOLS.values()
        for own in packet_table(WireFormat.of(protocol)).messages
        if own.is_flat
    ]
    assert flat == ["HELLO", "BYE", "Numbers", "Packed", "Awkward_names"]


def test_rarer_flat_fields():
    struct = "Rare" / c.Struct(
        c.Const(b"RF"),
        "big" / c.VarInt,
        "delta" / c.ZigZag,
        "n" / c.Int8sb,
        "half" / c.Computed(-this.n // 2),
        c.Check(this.n != 5),
        "extra" / c.If(this.half > 0, c.Struct("text" / c.PascalString(c.VarInt, "utf8"))),
        "own" / c.Prefixed(c.Int64ub, c.GreedyBytes, includelength=True),
        "block" / c.FixedSized(3, c.Int16ul),
    )
    protocol = Protocol(title="Rare", port=1, packets=(struct,))
    assert packet_table(WireFormat.of(protocol)).messages[0].is_flat
    valid = [
        struct.build(dict(big=big, delta=delta, n=n, extra=dict(text="é"), own=b"ab", block=7))
        for big, delta, n in ((2**64 - 1, -(2**63), -3), (0, 2**63 - 1, 4))
    ]
    changed = [
        data[:at] + bytes([byte]) + data[at + 1 :]
        for data in valid
        for at in range(len(data))
        for byte in (0, 2, 5, 0x80, 0xFF)
    ]
    assert_agrees_with_the_codec(protocol, valid + changed)


def test_lists_and_records_are_arrays_and_structs(tmp_path):
    assert table_of(tmp_path, SENSOR).select(["body", "readings_body", "bye_body"]).to_pydict() == {
        "body": [{"id": "žlab"}, None, None, None],
        "readings_body": [
            *(None, {"id": 513, "values": [21500, -4, -(2**31)]}, {"id": 0, "values": []}, None)
        ],
        "bye_body": [None, None, None, True],
    }


def test_a_switch_has_a_field_for_each_kind_of_value(tmp_path):
    nothing = {"hello": None, "data": None, "binary": None}
    assert table_of(tmp_path, PROTOCOLS["choice"])["body"].to_pylist() == [
        nothing | {"hello": {"name": "a"}},
        nothing | {"data": {"name": 7, "rest": [1, 65535]}},
        nothing | {"data": {"name": 7, "rest": []}},
        None,
        nothing | {"binary": b"\0\xff"},
    ]


def test_unsigned_64_bit_numbers_are_exact(tmp_path):
    highest = Decimal(2**64 - 1)
    assert table_of(tmp_path, PROTOCOLS["numbers"])["u64"].to_pylist() == [highest, 2]
    assert table_of(tmp_path, PROTOCOLS["lists"])["path"].to_pylist() == [[300, highest, 0], [0]]


def test_a_name_is_shared_only_with_the_same_type(tmp_path):
    text, numbers = c.PascalString(c.Int8ub, "utf8"), c.PrefixedArray(c.Int8ub, c.Int8ub)
    packets = (
        "A" / c.Struct(c.Const(1, c.Int8ub), "id" / text, "size" / c.Int8ub),
        "B" / c.Struct(c.Const(2, c.Int8ub), "id" / c.Int8ub, "Time" / c.Int8ub),
        "C" / c.Struct(c.Const(3, c.Int8ub), "id" / text, "b_id" / numbers),
    )
    protocol = Protocol(title="Clash", port=7000, packets=packets)
    table = table_of(tmp_path, protocol, [b"\1\1a\x09", b"\2\x08\x07", b"\3\1c\1\6"])
    assert table.select(range(4, 11)).to_pydict() == {
        "type": ["A", "B", "C"],
        "id": ["a", None, "c"],
        "a_size": [9, None, None],
        "b_id": [None, 8, None],
        "b_Time": [None, 7, None],
        "c_b_id": [None, None, [6]],
        "size": [4, 3, 5],
    }


@pytest.mark.parametrize("name", ["sensor", "branches"])
def test_reading_goes_on_after_a_late_start_a_gap_and_a_malformed_packet(tmp_path, name):
    protocol = PROTOCOLS[name]
    scene, link = open_link(tmp_path, protocol)
    packet = samples(protocol)[1]
    link.client.send(packet[:3])
    scene.forget()
    link.client.send(packet[3:])
    offsets = []
    for trouble, captured in (packet, False), (b"\xff" * 9, True), (packet[:4], True):
        for _ in range(4):
            offsets.append(len(link.client.stream) - 3)
            link.client.send(packet)
        link.client.send(trouble, captured=captured)
    assert packets_of(protocol, scene.save())["offset"].to_pylist() == offsets


def test_another_protocol_on_the_port_has_no_rows(tmp_path):
    assert not table_of(tmp_path, SENSOR, [b"GET / HTTP/1.1\r\n\r\n", *samples(SENSOR)])


def test_read_packets_refuses_what_is_no_protocol_or_conflicts_with_it():
    with pytest.raises(TypeError, match="Protocol, not 'mqtt'"):
        read_packets(None, "a.pcap", protocol="mqtt")
    with pytest.raises(ValueError, match="not both"):
        read_packets(None, "a.pcap", protocol=SENSOR, dialect=Dialect())
