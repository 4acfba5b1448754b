"""TBus inside tunnels and mirror sessions, and what trails a frame."""

import zlib
from struct import pack

import pytest
from scapy.contrib.erspan import ERSPAN_I, ERSPAN_II, ERSPAN_III, ERSPAN_PlatformSpecific
from scapy.contrib.geneve import GENEVE, GeneveOptions
from scapy.layers.inet import IP, UDP, fragment
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import GRE, Dot1Q, Ether
from scapy.layers.vxlan import VXLAN

from tests.spark.capture import builders as build
from tests.spark.capture.pipeline import read
from tests.spark.capture.test_against_tshark import tshark
from tests.spark.streams.scene import Frame, Scene, message, topics

ETHER = Ether(src="02:00:00:00:01:01", dst="02:00:00:00:01:02")
V4, V6 = IP(src="192.0.2.1", dst="192.0.2.2"), IPv6(src="fd01::1", dst="fd01::2")
ERSPAN = {"seqnum_present": 1, "sequence_number": 9}


def vxlan(frame, vni=7, ip=V4, port=4789):
    return bytes(ETHER / ip / UDP(sport=50000, dport=port) / VXLAN(flags=8, vni=vni) / frame)


def gre(frame, content=b"", ip=V4, **fields):
    return bytes(ETHER / ip / GRE(**fields) / (bytes(content) + frame))


def geneve(frame):
    header = GENEVE(vni=3, proto=0x6558, options=[GeneveOptions(data=b"abcd")])
    return bytes(ETHER / V4 / UDP(sport=50000, dport=6081) / header / frame)


def with_fcs(frame):
    frame = frame.ljust(60, b"\0")
    return frame + pack("<I", zlib.crc32(frame))


def unsized(frame):
    return frame[:16] + bytes(2) + frame[18:]


TUNNELS = {
    "vxlan": vxlan,
    "vxlan over ipv6": lambda frame: vxlan(frame, ip=V6),
    "vxlan with a vlan": lambda frame: vxlan(
        frame[:12] + bytes(Ether() / Dot1Q(type=0x800))[12:] + frame[14:]
    ),
    "geneve": geneve,
    "gre": lambda frame: gre(frame[14:], proto=0x800),
    "gre with every field": lambda frame: gre(
        frame[14:], proto=0x800, chksum_present=1, key_present=1, key=5, **ERSPAN
    ),
    "gretap over ipv6": lambda frame: gre(frame, ip=V6, proto=0x6558),
    "erspan i": lambda frame: gre(frame, ERSPAN_I(), proto=0x88BE),
    "erspan ii": lambda frame: gre(frame, ERSPAN_II(session_id=4), proto=0x88BE, **ERSPAN),
    "erspan iii": lambda frame: gre(frame, ERSPAN_III(), proto=0x22EB, **ERSPAN),
    "erspan iii with a subheader": lambda frame: gre(
        frame, ERSPAN_III(o=1) / ERSPAN_PlatformSpecific(platf_id=3), proto=0x22EB, **ERSPAN
    ),
    "ip in ip": lambda frame: bytes(ETHER / IP(src=V4.src, dst=V4.dst, proto=4) / frame[14:]),
    "ip in ipv6": lambda frame: bytes(ETHER / IPv6(src=V6.src, dst=V6.dst, nh=4) / frame[14:]),
    "mirrored vxlan": lambda frame: gre(vxlan(frame), ERSPAN_II(), proto=0x88BE, **ERSPAN),
}


def payloads(path):
    return [row["payload"] for row in read(path).segments]


def test_each_tunnel_gives_the_segment_that_tshark_finds(write):
    frames = [
        wrap(build.frame(name.encode(), source=40000 + number, seq=number))
        for number, (name, wrap) in enumerate(TUNNELS.items())
    ]
    path = write(build.pcap(frames))
    result = read(path)
    found = [[str(row["frame"]), str(row["seq"]), row["payload"].hex()] for row in result.segments]
    assert found == tshark(path, "frame.number", "tcp.seq_raw", "tcp.payload")
    assert payloads(path) == [name.encode() for name in TUNNELS]
    assert result.file["tcp_segments"] == result.file["tcp_connections"] == len(TUNNELS)


def test_vxlan_is_found_on_any_port(write):
    frames = [vxlan(build.frame(b"x"), port=port) for port in (8472, 14789)]
    assert payloads(write(build.pcap(frames))) == [b"x", b"x"]


def test_tunnels_nest_four_deep(write):
    frames = [build.frame(b"x")]
    for _ in range(6):
        frames.append(vxlan(frames[-1]))
    assert [row["frame"] for row in read(write(build.pcap(frames))).segments] == [1, 2, 3, 4, 5]


def test_tunnel_cut_at_any_length_never_borrows_from_the_next_frame(write):
    whole = [wrap(build.frame(b"abc")) for wrap in TUNNELS.values()]
    records = (build.record(each, snap=size) for each in whole for size in range(1, len(each)))
    assert set(payloads(write(build.pcap_header() + b"".join(records)))) == {b"", b"a", b"ab"}


@pytest.mark.parametrize("order", [list, reversed])
def test_fragmented_tunnel_packet_is_joined(write, order):
    pieces = fragment(Ether(vxlan(build.frame(b"x" * 300))), 128)
    assert payloads(write(build.pcap(map(bytes, order(pieces))))) == [b"x" * 300]


def talk(folder, name, isns=(1000, 900_000)):
    scene = Scene(folder)
    link = scene.open(isns=isns).connect(name)
    link.client.send(message(name))
    link.close()
    return scene


def analyze(scene, *captures):
    """Each capture is a scene's frames, and how to wrap one that a side has sent."""
    frames = [
        Frame(each.time + number * 5000, wrap(each.content, each.side), each.side, each.data)
        for number, (own, wrap) in enumerate(captures)
        for each in own
    ]
    return scene.analyze(sorted(frames, key=lambda frame: frame.time))


@pytest.mark.parametrize(
    "isns",
    [(1000, 900_000), pytest.param((3_000_000_000, 77), marks=pytest.mark.slow)],
    ids=["equal", "other"],
)
@pytest.mark.parametrize(
    "wrap",
    [
        lambda frame, number: vxlan(frame, vni=number),
        lambda frame, number: gre(frame, proto=0x6558, key_present=1, key=number),
        lambda frame, number: gre(
            frame[14:], ip=IP(src=V4.src, dst=f"192.0.2.1{number}"), proto=0x800
        ),
    ],
    ids=["vni", "key", "ends"],
)
def test_equal_endpoints_in_two_tunnels_are_two_connections(tmp_path, wrap, isns):
    one, other = talk(tmp_path, "a"), talk(tmp_path, "b", isns)
    result = analyze(
        one,
        (one.frames, lambda frame, _: wrap(frame, 1)),
        (other.frames, lambda frame, _: wrap(frame, 2)),
    )
    assert [row["client_id"] for row in result.connections] == ["a", "b"]
    assert sorted(topics(result)) == ["a", "b"]
    assert result.files[0]["doubled_frames"] == 0


@pytest.mark.parametrize(
    "wraps",
    [
        [lambda frame, side: vxlan(frame, vni=side.port)],
        [lambda frame, _: vxlan(frame), lambda frame, _: frame],
        [lambda frame, _, way=way: TUNNELS[way](frame) for way in ("erspan ii", "erspan iii")],
    ],
    ids=["a network each way", "inside and outside", "two mirrors"],
)
def test_one_connection_in_several_tunnels_stays_one(tmp_path, wraps):
    scene = talk(tmp_path, "a")
    result = analyze(scene, *((scene.frames, wrap) for wrap in wraps))
    assert [(row["retransmissions"], row["gaps"]) for row in result.connections] == [(0, 0)]
    assert [row["type"] for row in result.packets] == ["CONNACK", "CONNECT", "PUBLISH"]


OFFLOADED = unsized(build.frame(b"twelve bytes"))
FLAGS_WITH_FCS = build.padded(pack("<HH", 1, 3) + b"hey") + pack("<HHI", 2, 4, 4 << 5) + bytes(4)


def pcapng(frame, interface_options=b"", packet_options=b""):
    header = pack("<5I", 0, 1, 0, len(frame), len(frame))
    interface = build.block(1, pack("<HHI", 1, 0, 0) + interface_options)
    return (
        build.section() + interface + build.block(6, header + build.padded(frame) + packet_options)
    )


@pytest.mark.parametrize(
    "content",
    [
        build.pcap([OFFLOADED]),
        build.pcap([with_fcs(OFFLOADED)]),
        build.pcap([OFFLOADED + b"junk"], link=0x24000001),
        build.pcap([OFFLOADED + b"junk"], link=0x24000001, snap=len(OFFLOADED) + 2),
        pcapng(OFFLOADED + b"junk", pack("<HHI", 13, 1, 4)),
        pcapng(OFFLOADED + b"junk", pack("<HHI", 13, 1, 32)),
        pcapng(OFFLOADED + b"junk", packet_options=FLAGS_WITH_FCS),
        build.pcap([TUNNELS["erspan ii"](with_fcs(OFFLOADED))]),
    ],
    ids=["none", "undeclared", "pcap", "cut", "bytes", "bits", "flags", "mirrored"],
)
def test_frame_check_sequence_is_no_payload(write, content):
    (row,) = read(write(content)).segments
    assert (row["payload"], row["length"]) == (b"twelve bytes", 12)


def test_padding_is_no_payload_when_the_ip_length_is_zero(tmp_path):
    scene = Scene(tmp_path)
    link = scene.client()
    link.ping()
    start, end = link.client.write(message(payload=bytes(9)))
    link.client.carry(start, end - 2)
    link.client.carry(end - 2, end)
    link.ping()
    for frame in scene.frames:
        frame.content = with_fcs(unsized(frame.content))
    scene.assert_read_exactly(scene.analyze())
