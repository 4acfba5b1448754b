"""The column `fields` holds what Construct parses, and takes the packets that the codec takes."""

import io
import math
from decimal import Decimal
from enum import Enum

import construct as c
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from construct import this
from pyspark.sql.pandas.types import from_arrow_schema

from tbus.codec import MalformedPacket, wire
from tbus.spark.generic.rendering import format_of
from tbus.spec.loading import load_protocol
from tbus.spec.protocol import Protocol
from tests.random_schemas import random_protocol
from tests.schemas import PROTOCOLS, SENSOR, damaged, samples


def column_of(protocol, packets):
    """The values as they come back from Parquet."""
    format_ = format_of(protocol)
    values = [format_.variants[0].read(each, 0, len(each))[2] for each in packets]
    table = pa.table({"fields": pa.array(values, format_.fields)})
    from_arrow_schema(table.schema)  # raises unless Spark has these types
    pq.write_table(table, file := io.BytesIO())
    return pq.read_table(file)["fields"].to_pylist()


def assert_same(found, parsed):
    if isinstance(parsed, dict):
        shown = {name: each for name, each in dict.items(parsed) if not name.startswith("_")}
        assert found is not None
        rest = {} if found is True else dict(found)
        for name, each in shown.items():
            assert_same(rest.pop(name if name in rest else f"{name}_2"), each)
        assert all(each is None for each in rest.values())
    elif isinstance(found, dict):
        [(kind, inner)] = [each for each in found.items() if each[1] is not None]
        assert kind.startswith("_")
        assert_same(inner, parsed)
    elif isinstance(parsed, list):
        for pair in zip(found, parsed, strict=True):
            assert_same(*pair)
    elif isinstance(parsed, c.EnumInteger | Enum):
        assert found == (parsed.name if isinstance(parsed, Enum) else str(int(parsed)))
    else:
        assert found == parsed or (math.isnan(found) and math.isnan(parsed))
        assert isinstance(found, bool) == isinstance(parsed, bool)


def assert_agrees(protocol):
    [variant], valid = format_of(protocol).variants, []
    for data in samples(protocol) + damaged(protocol):
        try:
            variant.wire.codec.decode(data)
        except MalformedPacket:
            with pytest.raises(MalformedPacket):
                variant.read(data, 0, len(data))
        else:
            valid.append(data)
    valid = valid[:4] + valid[4 :: 1 + len(valid) // 40]
    for data, found in zip(valid, column_of(protocol, valid), strict=True):
        assert_same(found, protocol.packets[0].parse(data))


def one(packet):
    return Protocol(title="One", port=7000, packets=("One" / packet,))


@pytest.mark.parametrize("name", sorted(PROTOCOLS.keys() - {SENSOR.name}))
def test_schemas(name):
    assert_agrees(PROTOCOLS[name])


@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(each, marks=pytest.mark.slow) for each in range(6, 120))]
)
def test_random_schemas(seed):
    assert_agrees(random_protocol(seed))


class Colour(Enum):
    RED = 1


KIND = c.Enum(c.Int8ub, a=1, b=2)
IDIOMS = {
    "no struct": (c.PascalString(c.Int8ub, "utf8"), "026869"),
    "a list alone": (c.Prefixed(c.Int8ub, c.GreedyRange(KIND)), "020107"),
    "sequence": (c.Sequence(c.Int8ub, KIND, c.Padding(1), c.Struct("x" / c.Flag)), "05020001"),
    "focus": (
        c.Struct("n" / c.FocusedSeq("v", c.Const(b"<"), "v" / c.Struct("k" / KIND), c.Byte)),
        "3c013e",
    ),
    "rules without a field": (
        c.Struct(
            "all" / c.OneOf(c.Byte, [1, 2])[2], "one" / c.Prefixed(c.Byte, c.Const(7, c.Byte))
        ),
        "01020107",
    ),
    "nested bits": (
        c.BitStruct(
            "in" / c.Struct("on" / c.Flag, "_x" / c.Flag),
            "pair" / c.Struct("n" / c.BitsInteger(3))[2],
            "mode" / c.Const("a", c.Enum(c.Octet, a=1)),
        ),
        "ab01",
    ),
    "bits without a struct": (
        c.Struct("each" / c.Bitwise(c.Flag[8]), "two" / c.Bitwise(c.Sequence(c.Nibble, c.Nibble))),
        "a57f",
    ),
    "computed": (
        c.Struct(
            "_raw" / c.Int64ub,
            "kind" / KIND,
            "copy" / c.Computed(this.kind),
            "large" / c.Computed(this._raw * 1000),
            "odd" / c.Computed(this._raw % 2 == 1),
            "scaled" / c.Computed((this._raw & 0xFF) / 10 - 0.5),
            "text" / c.Computed("{}"),
        ),
        "ffffffffffffffff02",
    ),
    "formulas": (
        c.Struct(
            "t" / c.Float16b,
            "_all" / c.PrefixedArray(c.Byte, c.Byte),
            "name" / c.CString("utf8"),
            "n" / c.Byte,
            "warm" / c.Computed(this.t * 1.8 + 32),
            "count" / c.Computed(c.len_(this._all) + c.len_(this.name)),
            "rest" / c.Computed(100 % this.n),
        ),
        "3c00020506c3a90007",
    ),
    "named padding and checks": (
        c.Struct("pad" / c.Padding(1), c.Byte, "ok" / c.Check(True), "none" / c.Struct()),
        "0001",
    ),
    "mapping": (c.Struct("colour" / c.Mapping(c.Byte, {Colour.RED: 1})), "01"),
    "mapped values": (
        c.Struct(
            "verb" / c.Enum(c.Bytes(2), get=b"GE", put=b"PU"),
            "rates" / c.Mapping(c.Byte, {9600: 1, 0.5: 2, None: 3, "auto": 4})[4],
            "unit" / c.If(this.verb == "get", c.Mapping(c.CString("utf8"), {True: "y"})),
        ),
        "505501020304",
    ),
    "names": (c.Struct("a.b" / c.Byte, "'\"\\\n{}" / c.Byte, "each" / KIND[1]), "010203"),
}


@pytest.mark.parametrize(("packet", "digits"), IDIOMS.values(), ids=IDIOMS)
def test_idioms(packet, digits):
    data = bytes.fromhex(digits)
    assert_same(column_of(one(packet), [data])[0], packet.parse(data))


def test_cases_merge_and_other_kinds_of_value_get_a_field_each():
    nothing = {"name": None, "rest": None, "_binary": None}
    assert [
        row["body"] for row in column_of(PROTOCOLS["choice"], samples(PROTOCOLS["choice"]))
    ] == [
        nothing | {"name": {"_text": "a", "_integer": None}},
        nothing | {"name": {"_text": None, "_integer": 7}, "rest": [1, 65535]},
        nothing | {"name": {"_text": None, "_integer": 7}, "rest": []},
        None,
        nothing | {"_binary": b"\0\xff"},
    ]


def test_integers_of_any_width_share_a_column():
    packet = c.Struct("k" / c.Flag, "n" / c.IfThenElse(this.k, c.Int8sb, c.Int64ub))
    rows = column_of(one(packet), [b"\1\xff", b"\0" + b"\xff" * 8])
    assert [row["n"] for row in rows] == [Decimal(-1), Decimal(2**64 - 1)]


def test_names_that_differ_only_in_case_are_numbered():
    packet = c.Struct("id" / c.Byte, "Id" / c.Byte, "id_2" / c.Byte)
    assert column_of(one(packet), [b"\1\2\3"]) == [{"id": 1, "Id_3": 2, "id_2": 3}]


def test_a_division_by_zero_is_null():
    packet = c.Struct("n" / c.Byte, "share" / c.Computed(1 / this.n))
    assert [row["share"] for row in column_of(one(packet), [b"\0", b"\2"])] == [None, 0.5]


def test_the_type_is_the_enum_that_chooses_the_case():
    packet = c.Struct(
        "version" / c.Enum(c.Byte, old=1),
        "head" / c.Struct("kind" / KIND),
        "body" / c.Switch(this.head.kind, {"a": c.Byte}),
    )
    read = format_of(one(packet)).variants[0].read
    assert [read(data, 0, len(data))[0] for data in (b"\1\1\0", b"\1\x09")] == ["a", "9"]


def test_several_packets_merge_and_their_tag_is_their_name():
    assert column_of(SENSOR, samples(SENSOR)[::3]) == [
        {
            "magic": 94,
            "kind": "HELLO",
            "body": {"id": {"_text": "žlab", "_integer": None}, "values": None},
        },
        {"magic": 94, "kind": "BYE", "body": {"id": None, "values": None}},
    ]


def test_properties_and_packets_inside_packets():
    inner = wire.Publish(topic="t", payload=b"p", request=True, packet_id=1, timeout=9)
    packets = [wire.CODEC.encode(each) for each in (inner, wire.Bulk(packets=[inner]))]
    publish, bulk = column_of(load_protocol("tbus"), packets)
    assert (publish["topic"], publish["timeout"], publish["request"]) == ("t", 9, True)
    assert publish["response_destination"] is None and bulk["packets"] == packets[:1]
