"""The C++ codec agrees with the vectors and with the Construct schema."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tbus.codec import codec_for
from tbus.codec.tbus.plain import from_plain
from tbus.spec.protocols.tbus.protocol import tbus
from tests.codec import oracle
from tests.codec.damage import byte_damage, structural_damage
from tests.codec.samples import examples, packets
from tests.dialects import ALL_DIFFERENT, DEFAULT
from tests.generators.cpp.building import ADDRESS
from tests.generators.cpp.probing import ask, assert_as_in_python, roundtrip
from tests.shared_files import read_vectors

in_two_dialects = pytest.mark.parametrize(
    "dialect", [DEFAULT, ALL_DIFFERENT], ids=["default", "all-different"]
)


def sanitizers(dialect):
    return ADDRESS if dialect == DEFAULT else ()


def probed(dialect, inputs):
    return roundtrip(tbus(dialect), inputs, *sanitizers(dialect))


def check_agreement(dialect, inputs):
    answers = probed(dialect, inputs)
    for data, answer in zip(inputs, answers, strict=True):
        plain, size = oracle.parse(data, dialect) or (None, None)
        expected = (plain, oracle.build(plain, dialect)) if size == len(data) else None
        assert answer == expected, data.hex()
    return answers


def test_valid_vectors_are_decoded_and_encoded():
    vectors = read_vectors("packet")
    answers = probed(DEFAULT, [bytes.fromhex(each["hex"]) for each in vectors])
    assert answers == [(each["packet"], oracle.build(each["packet"], DEFAULT)) for each in vectors]


def test_malformed_vectors_are_refused():
    inputs = [bytes.fromhex(each["hex"]) for each in read_vectors("malformed")]
    assert probed(DEFAULT, inputs) == [None] * len(inputs)


@in_two_dialects
def test_every_edit_of_every_packet_is_judged_as_the_schema_does(dialect):
    protocol, codec = tbus(dialect), codec_for(dialect)
    flat = [from_plain(each) for each in examples(protocol) if "packets" not in each]
    inputs = [data for each in flat for data in structural_damage(each, protocol, codec)]
    inputs += [codec.enclose_bulk(codec.encode(each)) for each in flat]
    answers = check_agreement(dialect, inputs)
    assert None in answers and any(answers)
    for data, answer in zip(
        inputs, ask((protocol,), protocol, inputs, *sanitizers(dialect)), strict=True
    ):
        assert_as_in_python(protocol, data, answer)


@in_two_dialects
@given(st.data())
def test_drawn_packets_valid_and_damaged(dialect, data):
    protocol, codec = tbus(dialect), codec_for(dialect)
    valid = [oracle.build(data.draw(packets(protocol)), dialect) for _ in range(3)]
    damaged = [data.draw(byte_damage(each)) for each in valid]
    inside = [codec.enclose_bulk(each) for each in damaged]
    assert all(check_agreement(dialect, valid + damaged + inside)[: len(valid)])
