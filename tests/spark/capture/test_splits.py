"""The result is the same wherever a file is split."""

import gzip
import random

import pytest

from tbus.spark.capture import walking
from tests.spark.capture import builders as build
from tests.spark.capture.pipeline import read

FORMATS = pytest.mark.parametrize("container", [build.pcap, build.pcapng])


def decoys():
    inner = [build.frame(b"decoy")] * 14
    foreign = build.section(">") + build.interface(101, order=">")
    foreign += build.packet(inner[0], order=">") * 3
    return [
        b"first",
        build.pcap(inner),
        b"",
        b".." + build.pcapng(inner),
        foreign,
        bytes(200),
        b"z",
    ]


@FORMATS
@pytest.mark.parametrize("split_size", [1, 50, 333, 1000])
def test_captures_inside_payloads_are_not_taken_for_records(write, container, split_size):
    path = write(container(map(build.frame, decoys())))
    result = read(path, split_size=split_size)
    assert [row["payload"] for row in result.segments] == decoys()
    assert result.outcome == read(path).outcome
    assert sum(split.size for split in result.splits) == path.stat().st_size
    assert len(result.splits) > 2
    assert result.jobs <= 2


@FORMATS
def test_wrong_guess_is_repaired_in_one_more_job(write, container):
    frames = [build.frame(container([build.frame(b"decoy")] * 40))] + [build.frame(b"x")] * 40
    result = read(write(container(frames)), split_size=2000)
    assert (result.jobs, result.file["frames"]) == (2, 41)


@FORMATS
def test_ordinary_traffic_takes_one_job_and_a_small_file_none(write, container):
    rng = random.Random(2)
    payloads = [rng.randbytes(rng.choice([0, 0, 30, 1400])) for _ in range(2000)]
    path = write(container(map(build.frame, payloads)))
    result = read(path, split_size=20_000)
    assert [(row["frame"], row["payload"]) for row in result.segments] == [*enumerate(payloads, 1)]
    assert result.jobs == 1
    assert max(split.size for split in result.splits) < 22_000
    assert read(path, split_size=path.stat().st_size).jobs == 0


@FORMATS
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_records_longer_than_a_chunk_are_read(write, monkeypatch, container, pack):
    path = write(pack(container(map(build.frame, decoys()))))
    expected = read(path).outcome
    monkeypatch.setattr(walking, "CHUNK_BYTES", 64)
    assert read(path).outcome == expected


@FORMATS
def test_lookalikes_among_many_records_do_not_mislead_the_walk(write, container):
    rng = random.Random(3)
    payloads = [rng.choice(decoys()) if rng.random() < 0.05 else b"x" for _ in range(3000)]
    result = read(write(container(map(build.frame, payloads))))
    assert [row["payload"] for row in result.segments] == payloads


@pytest.mark.parametrize("start", [0, (1 << 16) - 50, build.EPOCH])
def test_times_may_begin_anywhere_and_jump(write, start):
    times = [start + at + at // 300 * 10**6 for at in range(900)]
    records = (build.record(build.frame(), seconds=time) for time in times)
    result = read(write(build.pcap_header() + b"".join(records)), split_size=25_000)
    assert [row["time"] // build.SECOND for row in result.segments] == times


def test_each_split_knows_the_sections_and_interfaces_before_it(write):
    content, expected = b"", []
    for order, links in (("<", (1, 101)), (">", (101, 1)), (">", (1, 147, 101))):
        content += build.section(order)
        for on, link in enumerate(links):
            content += build.interface(link, offset=len(expected), order=order)
            packet = build.ipv4(build.tcp())
            frame = build.ethernet(packet) if link == 1 else packet
            content += build.packet(frame, 0, on=on, order=order) * 3
            expected += [len(expected) * build.SECOND] * 3 * (link != 147)
    for split_size in (7, 100, 450, 9999):
        result = read(write(content), split_size=split_size)
        assert [row["time"] for row in result.segments] == expected
        assert result.file["error"] == "Frames of unknown link type 147 are not decoded."
