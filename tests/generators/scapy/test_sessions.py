"""Packets as TCP cuts and joins them."""

import random

import pytest
from scapy.layers.inet import TCP
from scapy.sendrecv import sniff
from scapy.sessions import TCPSession
from scapy.utils import RawPcapReader, RawPcapWriter

from tbus.codec import codec_for, wire
from tbus.codec.address import Address
from tbus.codec.pcap import Capture
from tbus.spec.constants import DEFAULT_PORT

encode = codec_for().encode
PING = encode(wire.Pingreq())
PACKETS = [encode(wire.Publish(topic=topic, payload=bytes(130))) for topic in "abc"] + [PING] * 2
STREAM = b"".join(PACKETS)


@pytest.fixture
def reassembled(layers, tmp_path):
    def run(segments, least_frame=0):
        path = tmp_path / "bus.pcap"
        with path.open("wb") as file:
            ends = Address("127.0.0.1", 20000), Address("127.0.0.1", DEFAULT_PORT)
            client, _ = Capture(file).connect(0, *ends)
            for segment in segments:
                client.send(0, segment)
                client.segment(0, 0x10)  # a bare ACK
            client.finish(0)
        with RawPcapReader(str(path)) as reader:
            frames = [frame.ljust(least_frame, b"\0") for frame, _ in reader]
        with RawPcapWriter(str(path), linktype=1) as writer:
            writer.write(frames)
        frames = sniff(offline=str(path), session=TCPSession)
        return [packet for frame in frames for packet in layers.tbus_packets(frame)]

    return run


@pytest.mark.parametrize("least_frame", [0, 60], ids=["loopback", "padded-ethernet"])
def test_each_packet_comes_once_however_it_is_cut(reassembled, least_frame):
    size, chance = len(PACKETS[0]), random.Random(1)
    for cuts in (
        *([cut] for cut in (1, 2, size, size + 1, size + 2, len(STREAM) - 1)),
        [size + 1, size + 2, size + 40],
        [3 * size, 3 * size + 1, 3 * size + 2, 3 * size + 3],
        *(sorted(chance.sample(range(1, len(STREAM)), 4)) for _ in range(8)),
    ):
        segments = [STREAM[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
        packets = reassembled(segments, least_frame)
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


def test_segment_of_many_packets_does_not_exhaust_the_stack(reassembled):
    assert [packet.type for packet in reassembled([PING * 700])] == [12] * 700


def test_another_port_can_be_bound_and_bulks_are_opened(layers):
    layers.bind_tbus(6000)
    data = encode(wire.Bulk(packets=[wire.Pingreq()])) + encode(wire.Pingresp())
    header = bytes.fromhex("1770 4e20 00000000 00000000 5018 ffff 0000 0000")
    names = [packet.name for packet in layers.tbus_packets(TCP(header + data))]
    assert names == ["TBus BULK", "TBus PINGREQ", "TBus PINGRESP"]
