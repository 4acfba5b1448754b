"""The strategies on protocols that are nothing like TBus, held to Construct."""

from functools import cache

import construct as c
import pytest
from construct import obj_, this
from hypothesis import find, given, settings
from hypothesis import strategies as st

from tbus.codec import MalformedPacket
from tbus.codec.loading import load
from tbus.codec.tree import dissect
from tbus.fuzz.strategies import damaged_packets, packets
from tbus.spec.loading import load_protocol
from tbus.spec.protocol import Protocol
from tbus.spec.protocols.retcp.protocol import retcp
from tbus.spec.protocols.tbus.protocol import tbus
from tbus.spec.schema.analysis import fixed_size
from tests.codec.test_schemas import assert_same, parse
from tests.fuzz.test_strategies import FIRST_FOUND
from tests.random_schemas import random_protocol
from tests.schemas import PROTOCOLS

# Values that chance would never hit.
# fmt: off
NEEDLES = Protocol(title="Needles", port=7999, packets=("Needles" / c.Struct(
    "words" / c.Int32ub,
    c.Check(this.words % 3 == 1),
    "block" / c.FixedSized(this.words * 4 - 2, c.Struct("text" / c.PascalString(c.VarInt, "utf8"))),
    "mode" / c.Int64ub,
    "rare" / c.If((this.mode >> 8) & 0xFFFF == 0xBEEF, c.Int8ub),
    "tag" / c.Bytes(4),
    "chunk" / c.Switch(this.tag, {b"RIFF": c.Int8ub, b"data": c.Float32b}, default=c.Error),
    "numbers" / c.RepeatUntil(obj_ == 0xDEADBEEF, c.Int32ub),
),))
FORBIDDEN = Protocol(title="Forbidden", port=7998, packets=("Forbidden" / c.Struct(
    "head" / c.BitStruct("level" / c.OneOf(c.BitsInteger(15), [77, 999]), "old" / c.Flag),
    c.If(this.head.old, c.Error),
    "kind" / c.Int8ub,
    "body" / c.Switch(this.kind, {0: c.Error, 1: c.PaddedString(6, "utf16")}, default=c.Int8ub),
),))
# fmt: on
ALL = {**PROTOCOLS, "needles": NEEDLES, "forbidden": FORBIDDEN}
ALL |= {each.variant: each for each in load_protocol("mqtt").variants}
each_protocol = pytest.mark.parametrize("name", ALL)


def drawn(strategy, count):
    found = []

    @settings(max_examples=count, derandomize=True, database=None, deadline=None)
    @given(strategy)
    def collect(each):
        found.append(each)

    collect()
    return found


@cache
def valid(name):
    return drawn(packets(protocol=ALL[name]), 60)


@each_protocol
def test_construct_reads_what_is_drawn(name):
    protocol = ALL[name]
    assert len({repr(each) for each in valid(name)}) > 20
    for packet in valid(name):
        data = load(protocol).CODEC.encode(packet)
        parsed, end = parse(protocol, data)
        assert end == len(data) == dissect(protocol.schema, data).end
        if not protocol.inline:  # its classes are flatter than Construct's records
            assert_same(protocol, packet, parsed)


def kind_of(value):
    return type(value).__name__


@pytest.mark.parametrize(
    ("name", "look", "wanted"),
    [
        ("sensor", kind_of, {"Hello", "Readings", "Bye"}),
        ("sensor", lambda it: min(2, len(getattr(it.body, "values", ()))), {0, 1, 2}),
        ("choice", lambda it: it.kind if it.kind in (1, 2, 3, 4) else 0, {0, 1, 2, 3, 4}),
        ("packed", lambda it: len(it.data) > 100, {False, True}),
        ("rebuilt", lambda it: min(2, len(it.points)), {0, 1, 2}),
        ("strings", lambda it: len(it.padded) == 6, {False, True}),
        ("lists", lambda it: min(3, len(it.path)), {1, 2, 3}),
        ("lists", lambda it: kind_of(it.chunks[0].text), {"str", "NoneType"}),
        ("branches", lambda it: it.extra is None, {False, True}),
        ("branches", lambda it: kind_of(it.id), {"int", "str"}),
        ("branches", lambda it: it.verb, {"get", "set"}),
        ("trailing", lambda it: (it.reason is None) + (it.note is None), {0, 1, 2}),
        ("trailing", lambda it: it.reason, {None, 1, 2, 200}),
        ("forbidden", lambda it: it.head.level, {77, 999}),
        ("needles", lambda it: it.rare is None, {False, True}),
        ("needles", lambda it: it.tag, {b"RIFF", b"data"}),
        ("needles", lambda it: len(it.numbers) > 1, {False, True}),
    ],
)
def test_every_case_and_optional_field_is_reached(name, look, wanted):
    for value in wanted:
        find(packets(protocol=ALL[name]), lambda it, v=value: look(it) == v, settings=FIRST_FOUND)
    assert set(map(look, valid(name))) <= wanted


LENGTHS = {"length-off-by-one", "huge-length"}
BODY = {"cut-body", "left-over-bytes"}
APPLIES = {
    "sensor": LENGTHS | {"cut-body", "reserved-bit", "reserved-type", "bad-utf8"},
    "choice": LENGTHS | BODY | {"over-long-varint", "bad-utf8"},
    "packed": LENGTHS | {"reserved-bit"},
    "rebuilt": LENGTHS | {"reserved-bit"},
    "strings": LENGTHS | {"bad-utf8"},
    "lists": LENGTHS | {"over-long-varint", "bad-utf8"},
    "branches": LENGTHS | {"conflicting-flags", "reserved-type", "bad-utf8"},
    "trailing": LENGTHS | {"cut-body", "conflicting-flags", "bad-utf8"},
    "forbidden": {"conflicting-flags", "reserved-type", "bad-utf8"},
    "v311": BODY | {"conflicting-flags", "reserved-type", "reserved-bit"},
    "needles": LENGTHS | {"conflicting-flags", "reserved-type"},
}


@each_protocol
def test_codec_refuses_each_damage_that_applies(name):
    protocol = ALL[name]
    found = drawn(damaged_packets(protocol=protocol, of=st.sampled_from(valid(name))), 60)
    for kind in ("unfinished", *APPLIES.get(name, ())):
        only = damaged_packets(protocol=protocol, kinds=[kind])
        found.append(find(only, lambda _: True, settings=FIRST_FOUND))
    for each in found:
        with pytest.raises(MalformedPacket):
            load(protocol).CODEC.decode(each.data)


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 60))]
)
def test_construct_agrees_on_a_random_schema(seed):
    protocol = random_protocol(seed)
    found = drawn(packets(protocol=protocol), 10)
    for packet in found:
        parsed, _ = parse(protocol, load(protocol).CODEC.encode(packet))
        assert_same(protocol, packet, parsed)
    if fixed_size(protocol.schema.messages[0].struct) == 1:
        return  # any byte may be a valid packet
    for each in drawn(damaged_packets(protocol=protocol, of=st.sampled_from(found)), 15):
        with pytest.raises(MalformedPacket):
            load(protocol).CODEC.decode(each.data)


def test_optionals_before_a_given_one_are_present():
    for each in drawn(packets(protocol=ALL["trailing"], note=st.just("n")), 5):
        assert (each.reason is None, each.note) == (False, "n")


def test_earlier_fields_follow_those_that_are_given():
    rebuilt = load(ALL["rebuilt"])
    points = rebuilt.CODEC.decode(bytes.fromhex("5242 0000 07 08" + "01ff" * 7 + "0000")).points
    for each in drawn(packets(protocol=ALL["rebuilt"], points=st.just(points)), 5):
        assert each.points == points
    for each in drawn(packets(protocol=ALL["packed"], data=st.just(bytes(1000))), 5):
        assert (each.head.high, each.low, each.data) == (3, 237, bytes(1000))
    for each in drawn(packets(protocol=ALL["branches"], argument=st.just(0.5)), 5):
        assert (each.verb, each.argument) == ("set", 0.5)


def test_given_value_that_does_not_fit_is_left_out_and_not_changed():
    for name, field, good, bad in (
        ("needles", "tag", b"data", b"data!"),
        ("strings", "zero", "a", "a\0"),
    ):
        found = drawn(packets(protocol=ALL[name], **{field: st.sampled_from([bad, good])}), 10)
        assert {getattr(each, field) for each in found} == {good}


def test_extensions_of_tbus_and_its_carrier_are_protocols_too():
    connects = drawn(packets(protocol=tbus(None, ["auth"]), types=["CONNECT"]), 20)
    assert {getattr(each, "token", None) is None for each in connects} == {False, True}
    carrier = retcp(tbus())
    names = {each.NAME for each in drawn(packets(protocol=carrier), 80)}
    assert names == {each.name for each in carrier.schema.messages}


def test_dialect_and_protocol_exclude_each_other():
    with pytest.raises(ValueError, match="not both"):
        damaged_packets(tbus().dialect, protocol=NEEDLES)
