"""IP fragments, in any order and across splits and files."""

import random
from itertools import permutations
from struct import pack

import pytest

from tests.spark.capture import builders as build
from tests.spark.capture.pipeline import UNSPLIT, read

PAYLOAD = bytes(range(100))


def v4_piece(datagram, start, stop, id=1):
    more = 0x2000 if stop < len(datagram) else 0
    return build.ethernet(build.ipv4(datagram[start:stop], id=id, fragment=more | start // 8))


def v4_pieces(payload=PAYLOAD, id=1, **fields):
    datagram = build.tcp(payload, **fields)
    return [v4_piece(datagram, at, at + 40, id) for at in range(0, len(datagram), 40)]


def v6_pieces():
    datagram = b"\6" + bytes(7) + build.tcp(PAYLOAD)  # behind destination options
    for at in range(0, len(datagram), 48):
        content = pack(">BBHI", 60, 0, at | (at + 48 < len(datagram)), 77) + datagram[at : at + 48]
        header = pack(">IHBB", 6 << 28, len(content), 44, 9) + bytes(range(32))
        yield bytes(12) + b"\x86\xdd" + header + content


def found(result):
    return [(row["file"], row["frame"], row["payload"]) for row in result.segments]


@pytest.mark.parametrize("split_size", [UNSPLIT, 60])
@pytest.mark.parametrize("pieces", [v4_pieces, v6_pieces])
def test_fragments_in_any_order_give_one_segment_on_the_last(write, pieces, split_size):
    for order in permutations(pieces()):
        result = read(write(build.pcap(order)), split_size=split_size, buckets=3)
        assert found(result) == [(0, 3, PAYLOAD)]
        assert (result.file["tcp_segments"], result.file["tcp_connections"]) == (1, 1)
        assert result.stats.busiest_ports(2) == [(5035, 1)]


def test_joined_segment_takes_its_place_in_its_flow(write):
    frames = [build.frame(b"before"), *reversed(v4_pieces()), build.frame(b"after")]
    result = read(write(build.pcap(frames)), buckets=5)
    (rows,) = filter(None, result.buckets)
    assert [row["payload"] for row in rows] == [b"before", PAYLOAD, b"after"]
    assert result.file["tcp_connections"] == 1


@pytest.mark.parametrize(("delay", "expected"), [(1, [(0, 1, PAYLOAD)]), (31, [])])
def test_fragments_join_across_rotated_files_until_they_expire(write, delay, expected):
    *early, late = v4_pieces()
    first = write(build.pcap(early), "b")
    second = write(build.pcap([late], seconds=build.EPOCH + delay), "a")
    assert found(read(first, second)) == expected


def test_two_captures_of_the_same_fragments_each_give_the_segment(write):
    content = build.pcap(reversed(v4_pieces()))
    result = read(write(content, "a"), write(content, "b"))
    assert found(result) == [(0, 3, PAYLOAD), (1, 3, PAYLOAD)]


def test_overlapping_and_repeated_fragments_are_joined(write):
    datagram = build.tcp(PAYLOAD)
    spans = [(0, 48), (0, 48), (32, 96), (80, 120)]
    path = write(build.pcap(v4_piece(datagram, *span) for span in spans))
    assert found(read(path)) == [(0, 4, PAYLOAD)]


def test_missing_fragment_gives_no_segment(write):
    result = read(write(build.pcap(v4_pieces()[::2])))
    assert (result.segments, result.file["tcp_segments"]) == ([], 0)


def test_fragments_cut_by_the_snap_length_give_the_unbroken_start(write):
    (row,) = read(write(build.pcap(v4_pieces(), snap=64))).segments
    assert (row["length"], row["payload"]) == (100, PAYLOAD[:10])


def test_lost_repeated_and_clashing_fragments_join_alike_at_any_split_size(write):
    rng, frames = random.Random(5), []
    for _ in range(60):
        pieces = v4_pieces(rng.randbytes(100), rng.randrange(3), source=rng.randrange(9000, 9004))
        for piece in pieces:
            for _ in range(rng.choice([0, 1, 1, 1, 1, 2])):
                frames.insert(len(frames) - rng.choice([0, 0, 0, 2]), piece)
    path = write(build.pcap(frames))
    result = read(path, buckets=3)
    assert len(result.segments) > 30
    for split_size in (90, 400, 1700):
        assert read(path, split_size=split_size, buckets=3).outcome == result.outcome
