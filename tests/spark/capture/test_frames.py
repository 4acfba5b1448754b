"""File formats, link layers, and IP and TCP headers."""

import gzip
from struct import pack

import pytest
from scapy.layers import inet6
from scapy.layers.inet import ICMP, IP, TCP, UDP, IPOption_NOP
from scapy.layers.ipsec import AH
from scapy.layers.l2 import CookedLinux, CookedLinuxV2, Dot1AD, Dot1Q, Ether

from tests.spark.capture import builders as build
from tests.spark.capture.builders import EPOCH, SECOND
from tests.spark.capture.pipeline import PORT, read

ETHER = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02")
V4, V6 = IP(src="10.0.0.2", dst="10.0.0.1"), inet6.IPv6(src="fd00::2", dst="fd00::1")
SEGMENT = TCP(sport=40000, dport=PORT, seq=2**32 - 1, ack=7, flags="PA", window=513) / b"hello"
LINKS = {
    "ethernet": (1, lambda ip: ETHER / ip),
    "with checksum": (1 | 0x24000000, lambda ip: bytes(ETHER / ip) + b"\1\2\3\4"),
    "vlan": (1, lambda ip: ETHER / Dot1Q() / ip),
    "qinq": (1, lambda ip: ETHER / Dot1AD() / Dot1Q() / ip),
    "sll": (113, lambda ip: CookedLinux(proto=(ETHER / ip).type) / ip),
    "sll vlan": (113, lambda ip: CookedLinux(proto=0x8100) / Dot1Q() / ip),
    "sll2": (276, lambda ip: CookedLinuxV2(proto=(ETHER / ip).type) / ip),
    "null": (0, lambda ip: pack("<I", 2 if ip.version == 4 else 30) + bytes(ip)),
    "null big-endian": (0, lambda ip: pack(">I", 2 if ip.version == 4 else 28) + bytes(ip)),
    "loop": (108, lambda ip: pack(">I", 2 if ip.version == 4 else 24) + bytes(ip)),
    **{f"raw {link}": (link, bytes) for link in (12, 14, 101, 228, 229)},
}


def payloads(result):
    return [row["payload"] for row in result.segments]


@pytest.mark.parametrize("name", LINKS)
def test_each_link_type_gives_the_same_rows(write, name):
    link, wrap = LINKS[name]
    result = read(write(build.pcap([bytes(wrap(ip / SEGMENT)) for ip in (V4, V6)], link=link)))
    prefixes = bytes(10) + b"\xff\xff\x0a\0\0", b"\xfd" + bytes(14)
    assert result.file["error"] is None
    assert [dict(list(row.items())[:11]) for row in result.segments] == [
        {
            "time": EPOCH * SECOND + at * 1000,
            "file": 0,
            "frame": at + 1,
            "flow": prefix + pack(">BH", 1, PORT) + prefix + pack(">BH", 2, 40000) + bytes(4),
            "sender": 1,
            "seq": 2**32 - 1,
            "ack": 7,
            "flags": 0x18,
            "window": 513,
            "length": 5,
            "payload": b"hello",
        }
        for at, prefix in enumerate(prefixes)
    ]


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize(
    ("magic", "tick", "extra"), [(0xA1B2C3D4, 1000, 0), (0xA1B23C4D, 1, 0), (0xA1B2CD34, 1000, 8)]
)
def test_each_pcap_variant_is_read(write, order, magic, tick, extra):
    content = build.pcap_header(order=order, magic=magic)
    for ticks in range(9):
        content += build.record(
            build.frame(b"x"), ticks, seconds=2**32 - 1, order=order, extra=bytes(extra)
        )
    result = read(write(content), split_size=200)
    assert [row["time"] for row in result.segments] == [
        (2**32 - 1) * SECOND + ticks * tick for ticks in range(9)
    ]
    assert result.jobs == 1


def test_gzip_members_are_joined_wherever_they_are_cut(write):
    content = build.pcapng([build.frame(b"one"), build.frame(b"two")])
    members = (gzip.compress(content[at : at + 17]) for at in range(0, len(content), 17))
    result = read(write(b"".join(members)), split_size=50)
    assert (payloads(result), result.file["error"]) == ([b"one", b"two"], None)
    assert [split.size for split in result.splits] == [result.file["size"]]


@pytest.mark.parametrize(
    ("resolution", "offset", "ticks", "time"),
    [
        (None, 100, 5, 100 * SECOND + 5000),
        (9, -100, 5, -100 * SECOND + 5),
        (12, None, 10**15 + 1999, 1000 * SECOND + 1),
        (0x80 | 40, None, 7 << 39, 3_500_000_000),
        (0, None, 2**64 - 1, 2**63 - 2),
        (6, -(2**63), 0, -(2**63) + 1),
    ],
)
def test_interface_clock_is_applied_and_clamped(write, resolution, offset, ticks, time):
    interface = build.interface(resolution=resolution, offset=offset)
    path = write(build.section() + interface + build.packet(build.frame(), ticks))
    result = read(path)
    assert [row["time"] for row in result.segments] == [time]
    assert result.stats.time_ranges() == [(time, time)]


def test_options_and_extension_headers_are_skipped(write):
    route = inet6.IPv6ExtHdrRouting(addresses=["fd00::7", "fd00::1"], segleft=2)
    packets = [
        IP(src=V4.src, dst=V4.dst, options=[IPOption_NOP()] * 8) / SEGMENT,
        V4 / TCP(sport=40000, dport=PORT, flags="A", options=[("Timestamp", (1, 2))]) / b"hello",
        V6 / inet6.IPv6ExtHdrHopByHop() / inet6.IPv6ExtHdrDestOpt() / SEGMENT,
        V6 / inet6.IPv6ExtHdrFragment() / SEGMENT,
        V6 / AH(nh=6, payloadlen=4, icv=bytes(12)) / SEGMENT,
        inet6.IPv6(src=V6.src, dst="fd00::9") / route / SEGMENT,
    ]
    result = read(write(build.pcap(map(bytes, packets), link=101)))
    assert payloads(result) == [b"hello"] * len(packets)
    assert result.file["tcp_connections"] == 2


def test_padding_is_dropped_and_an_offloaded_length_comes_from_the_frame(write):
    large = build.tcp(b"x" * 70_000)
    frames = [
        build.frame(b"a") + bytes(5),
        bytes(ETHER / IP(src=V4.src, dst=V4.dst, len=0, proto=6)) + large,
        bytes(ETHER / inet6.IPv6(src=V6.src, dst=V6.dst, plen=0, nh=6)) + large,
    ]
    assert payloads(read(write(build.pcap(frames)))) == [b"a", large[20:], large[20:]]


def test_snap_length_cuts_the_payload_but_not_the_length(write):
    result = read(write(build.pcap([build.frame(b"x" * size) for size in (41, 42, 43)], snap=96)))
    sizes = [(row["length"], len(row["payload"])) for row in result.segments]
    assert (sizes, result.file["error"]) == ([(41, 41), (42, 42), (43, 42)], None)


def test_simple_packet_is_cut_by_its_interface(write):
    packet = build.simple_packet(build.frame(b"abcdefgh"), snap=57)
    result = read(write(build.section() + build.interface(snap=57) + packet))
    assert [(row["length"], row["payload"]) for row in result.segments] == [(8, b"abc")]
    assert result.file["first_time"] is None


def test_frame_cut_at_any_length_never_borrows_from_the_next(write):
    whole = bytes(ETHER / Dot1Q() / V6 / inet6.IPv6ExtHdrDestOpt() / SEGMENT)
    records = (build.record(whole, snap, snap=snap) for snap in range(len(whole) + 1))
    result = read(write(build.pcap_header() + b"".join(records)))
    assert payloads(result) == [b""] * 4 + [b"hello"[:size] for size in range(6)]
    assert {row["length"] for row in result.segments} == {5}
    assert result.file["frames"] == len(whole) + 1


def test_other_traffic_is_counted_but_gives_no_rows(write):
    packets = [V4 / UDP(dport=PORT) / bytes(30), V4 / ICMP(type=3) / V4 / SEGMENT, V4 / TCP()]
    frames = [bytes(ETHER / packet) for packet in packets]
    frames.append(frames[0][:12] + b"\x88\xb5" + bytes(V4 / SEGMENT))
    result = read(write(build.pcap(frames)))
    counts = [result.file[name] for name in ("frames", "tcp_segments", "tcp_connections")]
    assert (counts, result.segments) == ([4, 1, 1], [])


def test_busiest_ports_name_the_service(write):
    frames = [build.frame(source=port, destination=50051) for port in range(40000, 40005)]
    frames += [build.frame(source=900, destination=2049, flags=flags) for flags in (2, 16, 16)]
    frames += [build.frame(source=33000, destination=443)] * 2 + [build.frame(destination=9)]
    stats = read(write(build.pcap(frames)), split_size=100).stats
    assert stats.busiest_ports(3) == [(50051, 5), (2049, 3), (443, 2)]


def test_flows_spread_evenly_and_keep_both_directions_together(write):
    frames = []
    for port in range(32768, 32768 + 1600, 2):
        reply = build.tcp(source=PORT, destination=port)
        frames.append(build.frame(source=port))
        frames.append(
            build.ethernet(build.ipv4(reply, source=build.BROKER, destination=build.CLIENT))
        )
    for rows in read(write(build.pcap(frames)), buckets=8).buckets:
        assert 140 < len(rows) < 260
        assert len({row["flow"] for row in rows}) * 2 == len(rows)


def test_files_are_interleaved_by_time_and_not_by_name(write):
    for name, times in {"a": (5, 1, 3), "b": (0, 3, 4)}.items():
        records = (build.record(build.frame(), ticks) for ticks in times)
        path = write(build.pcap_header() + b"".join(records), name)
    result = read(path.parent, buckets=1)
    order = [(row["file"], row["frame"]) for row in result.buckets[0]]
    assert order == [(1, 1), (0, 2), (0, 3), (1, 2), (1, 3), (0, 1)]
    start = EPOCH * SECOND
    assert result.stats.time_ranges() == [(start + 1000, start + 5000), (start, start + 4000)]
