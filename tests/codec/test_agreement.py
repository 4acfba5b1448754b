"""The rendered codec and the Construct schema give the same answer to everything."""

import re

import pytest
from construct import ConstructError
from hypothesis import given, settings
from hypothesis import strategies as st

from tbus.codec import InvalidPacket, MalformedPacket, codec_for
from tbus.codec.anatomy import anatomy
from tbus.codec.tbus.plain import from_plain, to_plain
from tbus.spec.model import Kind
from tbus.spec.walker import model_for
from tests.codec import oracle
from tests.codec.damage import byte_damage, enclosed, structural_damage
from tests.codec.samples import examples, is_required, packets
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
    assert data == anatomy(packet, model_for(dialect)).encode(codec)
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
    model, codec = model_for(dialect), codec_for(dialect)
    plain = data.draw(packets(model))
    encoded = check_valid(plain, dialect)
    edits = st.sampled_from(structural_damage(from_plain(plain), model, codec))
    for damaged in data.draw(st.lists(edits | byte_damage(encoded), min_size=4, max_size=4)):
        check_bytes(damaged, dialect)
        check_bytes(enclosed(damaged, model, codec), dialect)


@in_each_dialect
@settings(max_examples=2 * settings.default.max_examples)
@given(st.data())
def test_both_agree_on_any_packet_valid_or_damaged(dialect, data):
    check_any_packet(data, dialect)


@settings(max_examples=settings.default.max_examples // 3)
@given(dialects(), st.data())
def test_both_agree_in_any_dialect(dialect, data):
    for plain in examples(model_for(dialect)):
        check_valid(plain, dialect)
    check_any_packet(data, dialect)


@in_each_dialect
def test_both_agree_on_each_edit_of_each_packet_and_the_edits_reach_every_error(dialect):
    model, codec = model_for(dialect), codec_for(dialect)
    verdicts = set()
    for plain in examples(model):
        encoded = check_valid(plain, dialect)
        damaged = structural_damage(from_plain(plain), model, codec)
        cut_off = [encoded[:size] for size in range(len(encoded))]
        for data in (*damaged, *cut_off, enclosed(encoded, model, codec)):
            verdicts.add(check_bytes(data, dialect))
    assert None in verdicts
    kind = re.compile("|".join(ERROR_KINDS))
    assert {kind.match(why)[0] for why in verdicts - {None}} == ERROR_KINDS


def invalid_packets(model):
    """Each way in which the model says that one value of a packet can be wrong."""
    found = []
    for plain in examples(model):
        layout = model.packet(plain["type"])
        header = layout.header + sum(flag.mask for flag in layout.flags if plain[flag.name])
        found += [
            (plain | {flag.name: not plain[flag.name]}, "flags")
            for flag in layout.flags
            if layout.forbidden.holds(header ^ flag.mask)
        ]
        for field in layout.values:
            wrong = wrong_values(field, header, model)
            found += [(plain | {field.name: value}, field.name) for value in wrong]
    return found


def wrong_values(field, header, model):
    if not field.when.holds(header):
        return [{Kind.UINT: 0, Kind.STRING: ""}[field.kind]]
    if field.kind is Kind.PACKETS:
        return [[each] for each in examples(model) if each["type"] in field.excluded]
    if field.kind is Kind.BYTES:
        return []
    wrong = [-1, 256**field.size, 1.0, "1"] if field.kind is Kind.UINT else ["\ud800", b"t", 1]
    return wrong + [None] * is_required(field, header)


@in_each_dialect
def test_both_refuse_to_build_an_invalid_packet(dialect):
    model, fields = model_for(dialect), set()
    for plain, field in invalid_packets(model):
        with pytest.raises(InvalidPacket) as refusal:
            codec_for(dialect).encode(from_plain(plain))
        assert refusal.value.field == field
        with pytest.raises(ConstructError):
            oracle.build(plain, dialect)
        fields.add(field)
    values = [field for layout in model.packets for field in layout.values]
    assert fields == {"flags"} | {field.name for field in values if field.kind is not Kind.BYTES}
