"""Public captures and awkward ones of our own, with tshark as the judge."""

import csv
import random
import shutil
import socket
import subprocess
from collections import defaultdict
from decimal import Decimal

import pytest

from tests.shared_files import unavailable
from tests.spark.capture import builders as build
from tests.spark.capture.pipeline import UNSPLIT, read

COUNTS = ("frames", "tcp_segments", "tcp_connections")
TCP_FIELDS = ("srcport", "dstport", "seq_raw", "ack_raw", "window_size_value", "len")


def tshark(path, *fields):
    if not shutil.which("tshark"):
        unavailable("tshark is missing")
    command = ["tshark", "-n", "-r", path, "-Y", "tcp && !icmp && !icmpv6", "-T", "fields"]
    command += [word for field in fields for word in ("-e", field)]
    output = subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout
    return [line.split("\t") for line in output.splitlines()]


def assert_same_segments(path, split_size):
    fields = ["frame.number", "frame.time_epoch", "tcp.flags", "ip.src", "ipv6.src", "tcp.payload"]
    expected = []
    for number, time, flags, v4, v6, payload, *rest in tshark(
        path, *fields, *(f"tcp.{name}" for name in TCP_FIELDS)
    ):
        source = socket.inet_pton(socket.AF_INET6, v6 or f"::ffff:{v4}")
        place = int(number), min(int(Decimal(time or 0) * build.SECOND), 2**63 - 2)
        expected.append((*place, int(flags, 16) & 255, source, payload, *map(int, rest)))
    ports = {min(row[5:7]) for row in expected}
    found = []
    for row in read(path, split_size=split_size, ports=ports).segments:
        ends = row["flow"][:18], row["flow"][18:36]
        source, destination = ends[row["sender"]], ends[1 - row["sender"]]
        found.append(
            (
                *(row["frame"], row["time"], row["flags"], source[:16], row["payload"].hex()),
                *(int.from_bytes(source[16:]), int.from_bytes(destination[16:])),
                *(row["seq"], row["ack"], row["window"], row["length"]),
            )
        )
    assert expected
    assert sorted(found) == expected


@pytest.fixture(scope="module")
def public(public_captures):
    table = public_captures / "expected.tsv"
    rows = csv.DictReader(table.read_text().splitlines(), delimiter="\t")
    return {str(table.parent / row["file"]): [int(row[name]) for name in COUNTS] for row in rows}


def counts(result):
    assert [row["error"] for row in result.files] == [None] * len(result.files)
    return {row["path"]: [row[name] for name in COUNTS] for row in result.files}


def test_each_public_capture_has_the_expected_counts(public):
    for path, expected in public.items():
        assert counts(read(path)) == {path: expected}
        assert counts(read(path, split_size=9000, buckets=1)) == {path: expected}


def test_public_captures_together_give_one_result_at_any_split_size(public):
    results = [read(*public, split_size=size, ports=(22, 80)) for size in (UNSPLIT, 20_000, 1501)]
    for result in results:
        assert counts(result) == public
        assert result.outcome == results[0].outcome
    assert len(results[-1].splits) > 200


@pytest.mark.parametrize(
    "name",
    [
        "pcapplusplus-frag_http_req.pcap",
        "pcapplusplus-many_interfaces-1.pcapng",
        "pcapplusplus-nanosecs_big_endian.pcap",
        "pcapplusplus-pcapng-example.pcapng",
        "zeek-gap-data-missing.pcapng",
        "zeek-ipv6-http-atomic-frag.pcap",
        "zeek-kerberos_tso.pcapng",
        "zeek-retransmit-fast009.pcap",
        "zeek-tcp-http-with-padding.pcap",
    ],
)
def test_segments_of_a_public_capture_equal_tsharks(name, public_captures):
    assert_same_segments(public_captures / name, 4000)


def test_clocks_sections_and_frame_numbers_equal_tsharks(write):
    content, rates = b"", {None: 10**6, 9: 10**9, 3: 10**3, 0: 1, 0x8A: 1 << 10, 0x9E: 1 << 30}
    for order in "<><":
        content += build.section(order)
        for on, (resolution, rate) in enumerate(rates.items()):
            frame = build.frame(b"x" * on, seq=len(content))
            ticks = build.EPOCH * rate + rate * 5 // 7
            content += build.interface(resolution=resolution, order=order)
            content += build.packet(frame, ticks, on=on, order=order)
            content += build.block((0xBAD, 0x40000BAD, 0x7777)[on % 3], bytes(8), order)
            content += build.old_packet(frame, ticks + 1, on=on, order=order)
        content += build.simple_packet(build.frame(b"timeless"), order=order)
        content += build.block(9, b"__REALTIME_TIMESTAMP=1700000000000000\nMESSAGE=x\n", order)
        rates = dict(reversed(rates.items()))
    assert_same_segments(write(content), 300)


def test_reused_port_pairs_are_counted_as_tshark_counts_them(write):
    rng, flows = random.Random(1), defaultdict(list)
    for port in range(20000, 20600):
        for _ in range(rng.randint(1, 9)):
            # No FIN or RST: versions of tshark differ on a SYN that is repeated after them.
            flags = rng.choice([0x02, 0x02, 0x02, 0x12, 0x10, 0x10, 0x18, 0x08])
            fields = {"seq": rng.choice([100, 101]), "ack": rng.choice([101, 102]), "flags": flags}
            if rng.random() < 0.6:
                packet = build.ipv4(build.tcp(source=port, destination=7, **fields))
            else:
                segment = build.tcp(source=7, destination=port, **fields)
                packet = build.ipv4(segment, source=build.BROKER, destination=build.CLIENT)
            flows[port].append(build.ethernet(packet))
    path = write(build.pcap(frame for frames in flows.values() for frame in frames))
    streams = defaultdict(set)
    for source, destination, stream in tshark(path, "tcp.srcport", "tcp.dstport", "tcp.stream"):
        streams[max(int(source), int(destination))].add(stream)
    paths = [write(build.pcap(frames), f"{port}.pcap") for port, frames in flows.items()]
    each = [row["tcp_connections"] for row in read(*paths[:200], buckets=1).files]
    assert each == [len(streams[port]) for port in flows][:200]
    total = sum(map(len, streams.values()))
    assert total > len(flows) + 100
    assert read(path, split_size=3000).file["tcp_connections"] == total
