"""A bad file gives what it can, and a sentence."""

import gzip
import os
import random
import tracemalloc
from itertools import accumulate
from struct import pack

import pytest

from tbus.spark.capture.inputs import find_inputs
from tbus.spark.capture.reading import read_split
from tbus.spark.capture.splits import plan_splits
from tests.spark.capture import builders as build
from tests.spark.capture.pipeline import PORT, UNSPLIT, read

FRAMES = [build.frame(b"%02d" % number) for number in range(20)]


@pytest.mark.parametrize(
    ("content", "error"),
    [
        (b"", "The file is empty."),
        (gzip.compress(b""), "The file is empty."),
        (b"notes\n" * 50, "The file is not a pcap or pcapng capture."),
        (gzip.compress(b"notes\n" * 50), "The file is not a pcap or pcapng capture."),
        (b"\x1f\x8b" + b"notes\n" * 50, "The file has damaged gzip data."),
        (build.pcap_header()[:20], "The file is cut short inside its header."),
        (b"\n\r\r\n" * 50, "The file has a damaged record at byte 0, before its first frame."),
        (build.pcap(FRAMES, link=147), "Frames of unknown link type 147 are not decoded."),
    ],
    ids=range(8),
)
def test_unusable_file_is_named_and_stops_nothing_else(write, content, error):
    bad, good = write(content, "a"), write(build.pcap(FRAMES), "b")
    assert not read(bad).stats.is_readable
    result = read(bad, good, split_size=200)
    assert [row["error"] for row in result.files] == [error, None]
    assert result.stats.is_readable
    assert len(result.segments) == len(FRAMES)


@pytest.mark.parametrize("content", [build.pcap([]), build.pcapng([])], ids=["pcap", "pcapng"])
def test_capture_without_frames_is_readable(write, content):
    result = read(write(content))
    assert result.stats.is_readable
    assert (result.file["frames"], result.file["error"]) == (0, None)
    assert result.stats.time_ranges() == []


def test_pipe_and_dangling_link_are_reported(tmp_path):
    os.mkfifo(tmp_path / "a")
    (tmp_path / "b").symlink_to("gone")
    assert [row["error"] for row in read(tmp_path).files] == [
        "The file cannot be read (it is a pipe, a socket or a device).",
        "The file cannot be read (No such file or directory).",
    ]


@pytest.mark.parametrize("split_size", [UNSPLIT, 90])
@pytest.mark.parametrize(
    ("head", "wrap"),
    [([build.pcap_header()], build.record), ([build.section(), build.interface()], build.packet)],
    ids=["pcap", "pcapng"],
)
def test_file_cut_anywhere_gives_its_whole_frames(write, head, wrap, split_size):
    parts = [*head, *map(wrap, FRAMES[:2])]
    content, ends = b"".join(parts), list(accumulate(map(len, parts)))
    paths = [write(content[:size], f"{size:04}") for size in range(len(content) + 1)]
    for size, row in enumerate(read(*paths, split_size=split_size, buckets=1).files):
        whole = sum(end <= size for end in ends[len(head) :])
        assert (row["frames"], row["tcp_segments"]) == (whole, whole)
        assert (row["error"] is None) == (size in ends)
        assert size < 4 or size in ends or "cut short" in row["error"]


def test_gzip_cut_anywhere_gives_its_whole_frames(write):
    content = gzip.compress(build.pcap(FRAMES[:2]), compresslevel=0)
    paths = [write(content[:size], f"{size:04}") for size in range(2, len(content))]
    for row in read(*paths, buckets=1).files:
        unpacked = row["size"] - 15  # the gzip header, and that of a stored block
        assert row["frames"] == max(unpacked - 24, 0) // len(build.record(FRAMES[0]))
        assert "cut short" in row["error"]


@pytest.mark.parametrize("length", [0xFFFFFFFF, 0x7000000, 200_000, "two records"])
@pytest.mark.parametrize(("container", "field"), [(build.pcap, 8), (build.pcapng, 4)])
def test_damaged_length_ends_the_file_there(write, container, field, length):
    content, at = bytearray(container(FRAMES)), len(container(FRAMES[:7]))
    if length == "two records":
        length = int.from_bytes(content[at + field :][:4], "little")
        length += len(container(FRAMES[:8])) - at
    content[at + field : at + field + 4] = pack("<I", length)
    path = write(content)
    tracemalloc.start()
    result = read(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 64 << 20
    assert result.file["frames"] == 7
    assert result.file["error"].endswith("after frame 7.")
    assert read(path, split_size=100).outcome == result.outcome


@pytest.mark.parametrize("container", [build.pcap, build.pcapng])
def test_tail_of_zeros_is_damage_and_not_frames(write, container):
    content = container(FRAMES)
    row = read(write(content + bytes(9000))).file
    assert row["frames"] == 20
    assert row["error"] == f"The file has a damaged record at byte {len(content)}, after frame 20."


def test_packet_of_a_missing_interface_is_left_out(write):
    content = build.pcapng(FRAMES[:1]) + build.packet(FRAMES[1], on=1) + build.packet(FRAMES[2])
    result = read(write(content))
    assert [row["frame"] for row in result.segments] == [1, 3]
    assert result.file["error"] == "Damaged frames are left out, the first being 2."


def test_file_that_grows_is_read_as_far_as_it_was_listed(write):
    path = write(build.pcap(FRAMES[:5]))
    (split,) = plan_splits(find_inputs([str(path)]), UNSPLIT, None)
    before = list(read_split(split, frozenset([PORT]), 1))
    write(build.pcap(FRAMES)[:-1])
    assert list(read_split(split, frozenset([PORT]), 1)) == before


@pytest.mark.parametrize("container", [build.pcap, build.pcapng])
def test_random_damage_gives_one_result_at_any_split_size(write, container):
    rng = random.Random(4)
    v6 = FRAMES[0][:12] + b"\x86\xdd" + pack(">IHBB", 6 << 28, 52, 43, 9) + bytes(32)
    v6 += pack(">BBBB20x", 44, 2, 0, 1) + pack(">BBHI", 6, 0, 0, 9) + build.tcp()
    halves = build.ipv4(build.tcp(b"abcd"), fragment=0x2000), build.ipv4(b"efgh", fragment=3)
    sound = container([FRAMES[0], v6, *map(build.ethernet, halves), v6])
    for number in range(120):
        content = bytearray(sound)
        for _ in range(rng.choice([1, 3, 20])):
            content[rng.randrange(len(content))] = rng.choice([0, 1, 6, 255, rng.randrange(256)])
        path = write(content, f"{number:03}")
    result = read(path.parent)
    assert read(path.parent, split_size=170).outcome == result.outcome
    assert 10 < sum(row["error"] is None for row in result.files) < 110
