import sys
import tracemalloc
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tbus.codec import Framer, MalformedPacket, PacketTooLarge, codec_for
from tbus.codec.tbus.plain import from_plain
from tbus.codec.wire import Pingreq, Publish
from tbus.spec.protocols.tbus.protocol import tbus
from tests.codec.samples import packets
from tests.dialects import ALL_DIFFERENT, DEFAULT

CODEC = codec_for()
in_both_orders = pytest.mark.parametrize("dialect", [DEFAULT, ALL_DIFFERENT], ids=["low", "high"])


@in_both_orders
@given(st.data())
def test_packets_come_out_as_soon_as_they_are_whole_however_they_are_cut(dialect, data):
    codec = codec_for(dialect)
    sent = data.draw(st.lists(packets(tbus(dialect)).map(from_plain), max_size=4))
    stream, ends = b"", []
    for packet in sent:
        stream += codec.encode(packet)
        ends.append(len(stream))
    cuts = data.draw(st.lists(st.integers(0, len(stream)), max_size=8))
    framer, got = Framer(codec), []
    for start, stop in pairwise([0, *sorted(cuts), len(stream)]):
        framer.feed(stream[start:stop])
        got += framer
        whole = [end for end in ends if end <= stop]
        assert got == sent[: len(whole)]
        assert framer.pending == stop - max(whole, default=0)


@in_both_orders
@pytest.mark.parametrize("size", [127, 128, 16_384, 2_097_152])
def test_length_of_each_size_may_arrive_byte_by_byte(dialect, size):
    codec, packet = codec_for(dialect), Publish(topic="t", payload=bytes(size - 3))
    data, framer = codec.encode(packet), Framer(codec)
    for at in range(6):
        framer.feed(data[at : at + 1])
        assert framer.next_frame() is None
    framer.feed(data[6:])
    assert list(framer) == [packet]


@in_both_orders
def test_limit_counts_the_header_and_is_enforced_from_the_header_alone(dialect):
    codec = codec_for(dialect)
    framer = Framer(codec, max_packet=1000)
    fitting = codec.encode(Publish(topic="t", payload=bytes(994)))
    assert len(fitting) == 1000
    framer.feed(fitting + b"\x30" + codec.encode_varint(998))
    assert framer.next_frame() == fitting
    with pytest.raises(PacketTooLarge, match="1001 bytes, over the limit of 1000"):
        framer.next_frame()


@pytest.mark.parametrize(("header", "why"), [("108000", "over-long"), ("10ffffffff", "five-byte")])
def test_bad_length_is_refused_without_waiting_for_more(header, why):
    framer = Framer(CODEC)
    framer.feed(bytes.fromhex("c000" + header))
    assert next(iter(framer)) == Pingreq()
    with pytest.raises(MalformedPacket, match=f"{why} varint in CONNECT.length at byte 1"):
        framer.next_frame()


def test_packet_behind_one_with_a_malformed_body_can_still_be_read():
    framer = Framer(CODEC)
    framer.feed(bytes.fromhex("c00100 c000"))
    with pytest.raises(MalformedPacket):
        list(framer)
    assert list(framer) == [Pingreq()]


class CopyingFramer(Framer):
    """Quadratic, to show that `work` can tell."""

    def next_frame(self):
        self._buffer = bytearray(self._buffer)
        return super().next_frame()


def work(framer, pieces):
    """How many calls are made and how many bytes are allocated, to frame `pieces`."""
    calls = allocated = 0

    def count(*_):
        nonlocal calls
        calls += 1

    def step(action, *arguments):
        nonlocal allocated
        tracemalloc.reset_peak()
        before = tracemalloc.get_traced_memory()[0]
        sys.setprofile(count)
        try:
            return action(*arguments)
        finally:
            sys.setprofile(None)
            allocated += tracemalloc.get_traced_memory()[1] - before

    tracemalloc.start()
    try:
        for piece in pieces:
            step(framer.feed, piece)
            while step(framer.next_frame):
                pass
    finally:
        tracemalloc.stop()
    assert framer.pending == 0
    return calls, allocated


def one_packet_trickled(count):
    data = CODEC.encode(Publish(topic="t", payload=bytes(100 * count)))
    return [data[at : at + 100] for at in range(0, len(data), 100)]


def many_packets_at_once(count):
    return [CODEC.encode(Publish(topic="t", payload=bytes(100))) * count]


@pytest.mark.parametrize("pieces", [one_packet_trickled, many_packets_at_once])
def test_work_is_linear_in_the_input(pieces):
    def growth(kind):
        small, large = (work(kind(CODEC), pieces(count)) for count in (200, 1600))
        return max(after / before for before, after in zip(small, large, strict=True))

    assert growth(Framer) < 8 * 1.5 < growth(CopyingFramer)
