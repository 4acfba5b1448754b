"""The rendered codec and the Construct schema give the same answer to everything."""

import re

import pytest
from construct import ConstructError
from hypothesis import given, settings
from hypothesis import strategies as st

from tbus.codec import InvalidPacket, MalformedPacket, codec_for
from tbus.codec.tbus.plain import from_plain, to_plain
from tbus.codec.tree import dissect
from tbus.spec.protocols.tbus.protocol import tbus
from tbus.spec.schema.model import Bytes, Int, List
from tests.codec import oracle
from tests.codec.damage import byte_damage, structural_damage
from tests.codec.samples import (
    examples,
    flag_names,
    holds,
    is_legal,
    is_required,
    packets,
    values_of,
)
from tests.dialects import DIALECTS, dialects

in_each_dialect = pytest.mark.parametrize("dialect", DIALECTS.values(), ids=DIALECTS)

ERROR_KINDS = {
    "reserved type",
    "reserved flag bit",
    "flags that conflict",
    "over-long varint",
    "five-byte varint",
    "bad UTF-8",
    "field runs past its container",
    "bytes left over",
    "unknown property",
    "repeated property",
    "property not allowed",
    "missing property",
    "a BULK is not allowed here",
    "a CONNECT is not allowed here",
}


def check_valid(plain, dialect):
    codec, packet = codec_for(dialect), from_plain(plain)
    data = codec.encode(packet)
    assert data == oracle.build(plain, dialect)
    assert data == dissect(tbus(dialect).schema, data).encode()
    assert oracle.parse(data, dialect) == (plain, len(data))
    assert codec.decode(data) == packet
    return data


def check_bytes(data, dialect):
    """Returns why both reject `data`, or None if both read the same packet."""
    try:
        packet, end = codec_for(dialect).decode_at(data)
    except MalformedPacket as error:
        assert oracle.parse(data, dialect) is None, data.hex()
        assert 0 <= error.offset <= len(data)
        return error.why
    assert oracle.parse(data, dialect) == (to_plain(packet), end), data.hex()
    return None


def check_any_packet(data, dialect):
    protocol, codec = tbus(dialect), codec_for(dialect)
    plain = data.draw(packets(protocol))
    encoded = check_valid(plain, dialect)
    edits = st.sampled_from(structural_damage(from_plain(plain), protocol, codec))
    for damaged in data.draw(st.lists(edits | byte_damage(encoded), min_size=4, max_size=4)):
        check_bytes(damaged, dialect)
        check_bytes(codec.enclose_bulk(damaged), dialect)


@in_each_dialect
@settings(max_examples=2 * settings.default.max_examples)
@given(st.data())
def test_both_agree_on_any_packet_valid_or_damaged(dialect, data):
    check_any_packet(data, dialect)


@settings(max_examples=settings.default.max_examples // 3)
@given(dialects(), st.data())
def test_both_agree_in_any_dialect(dialect, data):
    for plain in examples(tbus(dialect)):
        check_valid(plain, dialect)
    check_any_packet(data, dialect)


@in_each_dialect
def test_both_agree_on_each_edit_of_each_packet_and_the_edits_reach_every_error(dialect):
    protocol, codec = tbus(dialect), codec_for(dialect)
    verdicts = set()
    for plain in examples(protocol):
        encoded = check_valid(plain, dialect)
        damaged = structural_damage(from_plain(plain), protocol, codec)
        cut_off = [encoded[:size] for size in range(len(encoded))]
        for data in (*damaged, *cut_off, codec.enclose_bulk(encoded)):
            verdicts.add(check_bytes(data, dialect))
    assert None in verdicts
    kind = re.compile("|".join(ERROR_KINDS))
    assert {kind.match(why)[0] for why in verdicts - {None}} == ERROR_KINDS


def invalid_packets(protocol):
    """Each way in which the model says that one value of a packet can be wrong."""
    found = []
    for plain in examples(protocol):
        message = protocol.schema.message(plain["type"])
        flipped = (plain | {name: not plain[name]} for name in flag_names(message))
        found += [(each, "flags") for each in flipped if not is_legal(message, each)]
        for member in values_of(message):
            wrong = wrong_values(member, plain, protocol)
            found += [(plain | {member.name: value}, member.name) for value in wrong]
    return found


def wrong_values(member, flags, protocol):
    type_ = member.type
    if not holds(member.field.when, flags):
        return [0 if isinstance(type_, Int) else ""]
    if isinstance(type_, List):
        return [[each] for each in examples(protocol) if each["type"] in type_.item.excluded]
    if isinstance(type_, Bytes):
        return []
    wrong = [-1, type_.highest + 1, 1.0, "1"] if isinstance(type_, Int) else ["\ud800", b"t", 1]
    return wrong + [None] * is_required(member, flags)


@in_each_dialect
def test_both_refuse_to_build_an_invalid_packet(dialect):
    protocol, fields = tbus(dialect), set()
    for plain, field in invalid_packets(protocol):
        with pytest.raises(InvalidPacket) as refusal:
            codec_for(dialect).encode(from_plain(plain))
        assert refusal.value.field == field
        with pytest.raises(ConstructError):
            oracle.build(plain, dialect)
        fields.add(field)
    values = [each for message in protocol.schema.messages for each in values_of(message)]
    assert fields == {"flags"} | {each.name for each in values if each.type != Bytes()}
