"""`Codec.scan` keeps the promises on which a broker skips decoding."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tbus.codec import Framer, MalformedPacket, codec_for
from tbus.codec.tbus.plain import from_plain
from tbus.spec.protocols.tbus.protocol import tbus
from tests.codec.damage import structural_damage
from tests.codec.samples import examples, packets
from tests.dialects import ALL_DIFFERENT, DEFAULT

pytestmark = pytest.mark.parametrize("dialect", [DEFAULT, ALL_DIFFERENT], ids=["default", "other"])


def frames(codec, data, limit):
    framer, found = Framer(codec, limit), []
    framer.feed(data)
    try:
        while frame := framer.next_frame():
            found.append(frame)
    except MalformedPacket:
        pass
    return found


def meaning(codec, frame):
    try:
        return replace(codec.decode(frame), payload=b"")
    except MalformedPacket:
        return None


def check(codec, data, limit, meanings):
    runs, end = codec.scan(data, 0, limit)
    whole = b"".join(frames(codec, data, limit))
    assert b"".join(data[start:stop] for _, start, stop in runs) == data[:end] == whole
    for head, start, stop in runs:
        members = frames(codec, data[start:stop], limit)
        assert b"".join(members) == data[start:stop]
        for frame in members if head else ():
            assert meanings.setdefault(head, meaning(codec, frame)) == meaning(codec, frame)


@given(st.data(), st.sampled_from([8, 130, 1 << 20]))
def test_scan_cuts_as_the_framer_does(dialect, data, limit):
    codec = codec_for(dialect)
    encoded = packets(tbus(dialect)).map(from_plain).map(codec.encode)
    stream = b"".join(each * 3 for each in data.draw(st.lists(encoded, max_size=4)))
    check(codec, stream[: data.draw(st.integers(0, len(stream)))], limit, {})


def test_packets_with_equal_heads_mean_the_same_however_damaged(dialect):
    protocol, codec, meanings = tbus(dialect), codec_for(dialect), {}
    for packet in (from_plain(each) for each in examples(protocol) if "payload" in each):
        for sized in packet, replace(packet, payload=bytes(200)):
            intact = codec.encode(sized)
            for damaged in structural_damage(sized, protocol, codec):
                check(codec, intact * 2 + damaged + intact, 1 << 20, meanings)
    assert {each is None for each in meanings.values()} == {True, False}
