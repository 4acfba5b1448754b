"""Packets as TCP cuts them, and as captures lose them."""

import random

import pytest
from scapy.utils import RawPcapReader, RawPcapWriter

from tbus.codec import codec_for, wire

encode = codec_for().encode
both_passes = pytest.mark.parametrize("passes", [(), ("-2",)], ids=["one-pass", "two-pass"])


def publish(topic, payload=b"x" * 130):
    return encode(wire.Publish(topic=topic, payload=payload))


def send_cut(end, data, *cuts):
    for start, stop in zip((0, *cuts), (*cuts, len(data)), strict=True):
        end.send(0, data[start:stop])


def topics_by_stream(bench, *options):
    streams = {}
    for stream, topics in bench.rows("tcp.stream tbus.topic", *options, where="tbus.topic"):
        streams.setdefault(stream, []).extend(topics.split(","))
    return [*streams.values()]


@both_passes
def test_each_packet_is_shown_once_however_it_is_cut(bench, passes):
    data, size = publish("a") + publish("b") + publish("c"), len(publish("a"))
    chance = random.Random(1)
    cuttings = [
        *([cut] for cut in (1, 2, 3, size + 1, size + 2, size + 3)),
        [size + 1, size + 2, size + 40],
        [size + 20, size + 40, size + 60],
        [1, size + 1, 2 * size + 2],
        range(1, len(data)),
        *(sorted(chance.sample(range(1, len(data)), 5)) for _ in range(30)),
    ]
    with bench.recording() as connect:
        for number, cuts in enumerate(cuttings):
            send_cut(connect(number)[0], data, *cuts)
    assert topics_by_stream(bench, *passes) == [["a", "b", "c"]] * len(cuttings)
    assert not bench.rows("frame.number", *passes, where="tbus.malformed or tbus.incomplete")


def test_info_joins_a_reassembled_packet_and_the_next(bench):
    with bench.recording() as connect:
        send_cut(connect(0)[0], publish("a") + publish("b"), 20)
    assert bench.rows("_ws.col.Info", where="tbus.topic") == [
        ['PUBLISH topic="a" (130 bytes), PUBLISH topic="b" (130 bytes)']
    ]


@both_passes
def test_capture_that_begins_inside_a_packet_finds_the_next(bench, passes):
    chance = random.Random(2)
    tails = [publish("lost")[start:] for start in range(1, 12)]
    tails += [b"0123456789" * 9, *(chance.randbytes(200) for _ in range(100))]
    with bench.recording() as connect:
        for number, tail in enumerate(tails):
            data = tail + publish("a") + publish("b") + publish("c")
            send_cut(connect(number)[0], data, len(data) - 50)
    assert [topics[-3:] for topics in topics_by_stream(bench, *passes)] == [[*"abc"]] * len(tails)


@both_passes
def test_huge_length_does_not_swallow_the_connection(bench, passes):
    with bench.recording() as connect:
        client, _ = connect(0)
        for data in bytes.fromhex("30ffffff7f016800"), b"\xff" * 9, publish("a"):
            client.send(0, data)
        client.send(0, bytes.fromhex("c0ffff7f"))
        client.send(0, publish("b"))
    assert bench.rows("_ws.col.Info", *passes) == [
        ['PUBLISH topic="h" (268435452 bytes) [Incomplete]'],
        ["Continuation"],
        ['PUBLISH topic="a" (130 bytes)'],
        ["PINGREQ [Malformed: bytes left over]"],
        ['PUBLISH topic="b" (130 bytes)'],
    ]


@both_passes
def test_snap_length_is_not_taken_for_a_malformed_packet(bench, passes):
    request = wire.Publish(request=True, topic="té", packet_id=1, payload=b"abc")
    data = encode(wire.Bulk(packets=[request, wire.Suback(packet_id=1, reason=0)]))
    with bench.recording() as connect:
        for number in range(len(data) - 1):
            client, _ = connect(number)
            client.send(0, data)
            client.send(0, publish("next"))
    with RawPcapReader(str(bench.pcap)) as reader:
        frames = [frame for frame, _ in reader]
    losses = iter(range(1, len(data)))
    with RawPcapWriter(str(bench.pcap), linktype=1) as writer:
        writer.write_header(None)
        for frame in frames:
            kept = frame[: -next(losses)] if frame.endswith(data) else frame
            writer.write_packet(kept, sec=0, usec=0, wirelen=len(frame))
    cut, whole = ["Incomplete packet: the frame was cut short in the capture"], [""]
    assert bench.rows("_ws.expert.message", *passes) == [cut, whole] * (len(data) - 1)
