"""Packets, valid and damaged, for decoders that take a batch at a time."""

from functools import cache

from hypothesis import given, settings
from hypothesis import strategies as st

from tbus.codec import codec_for
from tbus.codec.tbus.plain import from_plain
from tbus.spec.protocols.tbus.protocol import tbus
from tests.codec import oracle
from tests.codec.damage import byte_damage, structural_damage
from tests.codec.samples import examples, packets


@cache
def corpus(dialect):
    """What the schema makes of each: the packet, or None if it is not exactly one."""
    protocol, codec, found = tbus(dialect), codec_for(dialect), []

    @settings(max_examples=2 * settings().max_examples)
    @given(packets(protocol), st.data())
    def draw(plain, data):
        valid = codec.encode(from_plain(plain))
        damaged = data.draw(byte_damage(valid))
        found.extend([valid, damaged, codec.enclose_bulk(damaged)])

    draw()
    for plain in examples(protocol):
        found.append(codec.encode(from_plain(plain)))
        found.extend(structural_damage(from_plain(plain), protocol, codec)[::3])
    verdicts = {data: _verdict(data, dialect) for data in found if data}
    assert 100 < sum(plain is None for plain in verdicts.values()) < len(verdicts) - 100
    return verdicts


def _verdict(data, dialect):
    plain, size = oracle.parse(data, dialect) or (None, 0)
    return plain if size == len(data) else None
