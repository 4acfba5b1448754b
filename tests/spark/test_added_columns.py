"""The flat columns of TBus's table, for every type that a dialect or an extension may add."""

import math
from dataclasses import fields, is_dataclass
from decimal import Decimal

import construct as c
import numpy as np
import pyarrow as pa
import pytest
from construct import this

from tbus.codec import MalformedPacket
from tbus.codec.loading import load
from tbus.spark.decode.columns import Columns
from tbus.spark.decode.parser import possible_first_bytes
from tbus.spark.decode.table import packet_table
from tbus.spark.decode.wire import WireFormat
from tbus.spec.protocol import Protocol
from tests.schemas import PROTOCOLS, SENSOR, damaged, samples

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


def read(protocol, inputs):
    wire, edges = WireFormat.of(protocol), np.cumsum([0, *map(len, inputs)])
    columns = Columns(wire, b"".join(inputs), edges[:-1], edges[1:])
    types = packet_table(wire).fields
    return columns, pa.table({name: columns.array(name, type_) for name, type_ in types.items()})


def table_of(protocol, packets=None):
    return read(protocol, packets or samples(protocol))[1]


def assert_agrees_with_the_codec(protocol, inputs):
    wire, codec = WireFormat.of(protocol), load(protocol).CODEC
    columns, rows = read(protocol, inputs)
    for data, row, is_malformed in zip(inputs, rows.to_pylist(), columns.is_malformed, strict=True):
        try:
            packet = codec.decode(data)
        except MalformedPacket:
            assert is_malformed, data
        else:
            assert not is_malformed and possible_first_bytes(wire)[data[0]], data
            assert scalars(row) == scalars(packet), data


@each_protocol
def test_damaged_packets_are_judged_as_by_the_codec(protocol):
    assert_agrees_with_the_codec(protocol, samples(protocol) + damaged(protocol))


def test_flat_layouts_are_read_with_numpy():
    flat = [
        own.message.name
        for protocol in PROTOCOLS.values()
        for own in packet_table(WireFormat.of(protocol)).messages
        if own.is_flat
    ]
    assert flat == ["HELLO", "BYE", "Numbers", "Packed", "Uncounted", "Awkward_names"]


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


def test_lists_and_records_are_arrays_and_structs():
    assert table_of(SENSOR).select(["body", "readings_body", "bye_body"]).to_pydict() == {
        "body": [{"id": "žlab"}, None, None, None],
        "readings_body": [
            *(None, {"id": 513, "values": [21500, -4, -(2**31)]}, {"id": 0, "values": []}, None)
        ],
        "bye_body": [None, None, None, True],
    }


def test_a_switch_has_a_field_for_each_kind_of_value():
    nothing = {"hello": None, "data": None, "binary": None}
    assert table_of(PROTOCOLS["choice"])["body"].to_pylist() == [
        nothing | {"hello": {"name": "a"}},
        nothing | {"data": {"name": 7, "rest": [1, 65535]}},
        nothing | {"data": {"name": 7, "rest": []}},
        None,
        nothing | {"binary": b"\0\xff"},
    ]


def test_unsigned_64_bit_numbers_are_exact():
    highest = Decimal(2**64 - 1)
    assert table_of(PROTOCOLS["numbers"])["u64"].to_pylist() == [highest, 2]
    assert table_of(PROTOCOLS["lists"])["path"].to_pylist() == [[300, highest, 0], [0]]


def test_a_name_is_shared_only_with_the_same_type():
    text, numbers = c.PascalString(c.Int8ub, "utf8"), c.PrefixedArray(c.Int8ub, c.Int8ub)
    packets = (
        "A" / c.Struct(c.Const(1, c.Int8ub), "id" / text, "size" / c.Int8ub),
        "B" / c.Struct(c.Const(2, c.Int8ub), "id" / c.Int8ub, "Time" / c.Int8ub),
        "C" / c.Struct(c.Const(3, c.Int8ub), "id" / text, "b_id" / numbers),
    )
    protocol = Protocol(title="Clash", port=7000, packets=packets)
    table = table_of(protocol, [b"\1\1a\x09", b"\2\x08\x07", b"\3\1c\1\6"])
    assert table.to_pydict() == {
        "id": ["a", None, "c"],
        "a_size": [9, None, None],
        "b_id": [None, 8, None],
        "b_Time": [None, 7, None],
        "c_b_id": [None, None, [6]],
    }
