"""Packets as TCP cuts and joins them."""

import random
import zlib

import pytest
from scapy.layers.inet import TCP
from scapy.sendrecv import sniff
from scapy.sessions import TCPSession
from scapy.utils import RawPcapReader, RawPcapWriter

from tbus.codec import codec_for, wire
from tbus.common.address import Address
from tbus.common.pcap import Capture
from tbus.spec.protocols.tbus.constants import DEFAULT_PORT

encode = codec_for().encode
PING = encode(wire.Pingreq())
PACKETS = [encode(wire.Publish(topic=topic, payload=bytes(130))) for topic in "abc"] + [PING] * 2
STREAM = b"".join(PACKETS)


@pytest.fixture
def reassembled(layers, tmp_path):
    def run(segments, change=list, link=1):
        path = tmp_path / "bus.pcap"
        with path.open("wb") as file:
            ends = Address("127.0.0.1", 20000), Address("127.0.0.1", DEFAULT_PORT)
            client, _ = Capture(file).connect(0, *ends)
            for segment in segments:
                client.send(0, segment)
                client.segment(0, 0x10)  # a bare ACK
            client.finish(0)
        with RawPcapReader(str(path)) as reader:
            frames = change([frame for frame, _ in reader])
        with RawPcapWriter(str(path), linktype=link) as writer:
            writer.write(frames)
        frames = sniff(offline=str(path), session=TCPSession)
        return [packet for frame in frames for packet in layers.tbus_packets(frame)]

    return run


def padded(frames):
    return [frame.ljust(60, b"\0") for frame in frames]


def with_checksums(frames):
    return [frame + zlib.crc32(frame).to_bytes(4, "little") for frame in padded(frames)]


def doubled(frames):
    return [frame for frame in with_checksums(frames) for _ in range(2)]


def doubled_late(frames):
    return [each for pair in zip(frames[3:], frames, strict=False) for each in pair] + frames


@pytest.mark.parametrize("change", [list, padded, with_checksums, doubled, doubled_late])
def test_each_packet_comes_once_however_it_is_cut(reassembled, change):
    size, chance = len(PACKETS[0]), random.Random(1)
    for cuts in (
        *([cut] for cut in (1, 2, size, size + 1, size + 2, len(STREAM) - 1)),
        [size + 1, size + 2, size + 40],
        [3 * size, 3 * size + 1, 3 * size + 2, 3 * size + 3],
        *(sorted(chance.sample(range(1, len(STREAM)), 4)) for _ in range(3)),
    ):
        segments = [STREAM[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
        packets = reassembled(segments, change)
        assert [packet.self_build() for packet in packets] == PACKETS, cuts


def test_malformed_and_unfinished_packets_are_reported(reassembled):
    packets = reassembled([b"\xc0\x01\x00" + PING, b"\xff\xff", PING, PACKETS[0][:9]])
    assert [packet.malformed for packet in packets] == [
        "bytes left over",
        None,
        "reserved type 15",
        None,
        "field runs past its container",
    ]


def test_unfinished_packet_behind_a_whole_one_is_reported(reassembled):
    packets = reassembled([PING + PACKETS[0][:9]])
    assert [packet.malformed for packet in packets] == [None, "field runs past its container"]


def test_checksum_is_no_payload_when_the_ip_length_is_zero(reassembled):
    def offloaded(frames):
        return with_checksums([frame[:16] + bytes(2) + frame[18:] for frame in frames])

    packets = reassembled([STREAM[:150], STREAM[150:]], offloaded, link=0x24000001)
    assert [packet.self_build() for packet in packets] == PACKETS


def test_segments_out_of_order_are_joined(reassembled):
    def swapped(frames):
        second, third = (next(f for f in frames if len(f) == 54 + size) for size in (60, 70))
        return [{second: third, third: second}.get(frame, frame) for frame in frames]

    packets = reassembled([STREAM[:50], STREAM[50:110], STREAM[110:180], STREAM[180:]], swapped)
    assert [packet.self_build() for packet in packets] == PACKETS


def test_reading_goes_on_behind_a_missing_segment(reassembled):
    def lossy(frames):
        return [frame for frame in frames if len(frame) != 54 + 60]

    packets = reassembled([PACKETS[0][:50], PACKETS[0][50:110], PACKETS[0][110:], PING], lossy)
    assert [(each.type, each.malformed) for each in packets if not each.malformed] == [(12, None)]


def test_segment_of_many_packets_does_not_exhaust_the_stack(reassembled):
    assert [packet.type for packet in reassembled([PING * 700])] == [12] * 700


def test_another_port_can_be_bound_and_bulks_are_opened(layers):
    layers.bind_tbus(6000)
    data = encode(wire.Bulk(packets=[wire.Pingreq()])) + encode(wire.Pingresp())
    header = bytes.fromhex("1770 4e20 00000000 00000000 5018 ffff 0000 0000")
    names = [packet.name for packet in layers.tbus_packets(TCP(header + data))]
    assert names == ["TBus BULK", "TBus PINGREQ", "TBus PINGRESP"]
