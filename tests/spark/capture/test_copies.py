"""A frame that was captured twice is no loss, and a segment that was sent twice is."""

from dataclasses import replace
from struct import pack

import pytest

from tests.spark.capture import variants
from tests.spark.capture.variants import MICROSECOND, MILLISECOND, SECOND, merged, shifted
from tests.spark.pipeline import analyzed
from tests.spark.streams.scene import Scene, assert_row, message


def records(scene):
    return [(frame.time, frame.content) for frame in scene.frames]


@pytest.fixture
def scene(tmp_path):
    return Scene(tmp_path)


@pytest.fixture
def analyze(write):
    def run(*files):
        return analyzed(*(write(variants.pcap(each), str(at)) for at, each in enumerate(files)))

    return run


def resend_quickly(scene, hosts=None):
    """A fast retransmission 60 µs behind its original, and equal to it in every byte."""
    client = scene.open(hosts=hosts).connect("c").client
    lost = client.write(message("lost"))
    first = len(scene.frames)
    client.segment(offset=lost[0], data=client.stream[lost[0] :])
    client.send(message("overtakes"))
    client.carry(*lost)
    for number, frame in enumerate(scene.frames[first:]):
        frame.time = scene.frames[first].time + number * 20 * MICROSECOND
    for _ in range(3):
        client.send(message())


@pytest.mark.parametrize(
    "hosts",
    [None, pytest.param(("fd00::2", "fd00::1"), marks=pytest.mark.slow)],
    ids=["ipv4", "ipv6"],
)
@pytest.mark.parametrize(
    "copies",
    [
        [],
        [(5 * MICROSECOND, bytes)],
        [(5 * MICROSECOND, variants.routed), (9 * MICROSECOND, variants.tagged)],
        [(3 * MILLISECOND + 500 * MICROSECOND, bytes)],
        [(3 * SECOND, variants.tagged)],
    ],
    ids=["clean", "mirror", "bridge", "slow mirror", "clocks apart"],
)
def test_fast_retransmission_counts_once_however_often_it_is_captured(
    scene, analyze, hosts, copies
):
    resend_quickly(scene, hosts)
    clean = records(scene)
    result = analyze(merged(clean, *(shifted(clean, *copy) for copy in copies)))
    assert_row(result.connections, retransmissions=1, out_of_order=0, client_packets=6)
    assert_row(result.files, doubled_frames=len(copies) * len(clean))


@pytest.mark.parametrize(("next_id", "delay", "resent"), [(1, 5, 1), (0, 20_000, 0)])
def test_ip_id_tells_whether_a_repeat_was_sent_again(scene, analyze, next_id, delay, resent):
    scene.acks = False
    scene.client().client.send(message())
    frames = [*scene.frames, replace(scene.frames[-1], time=scene.now + delay * MICROSECOND)]
    ids = [*range(1, len(frames)), len(frames) - 1 + next_id]
    capture = [
        (frame.time, frame.content[:18] + pack(">H", id) + frame.content[20:])
        for frame, id in zip(frames, ids, strict=True)
    ]
    assert_row(analyze(capture).connections, retransmissions=resent)


@pytest.mark.slow
def test_flight_that_is_sent_again_in_the_next_file_is_loss(scene, analyze):
    scene.acks = False
    client = scene.client().client
    spans = [client.write(message(f"t/{number}")) for number in range(12)]
    for _ in range(2):
        scene.wait(0.2)
        for start, end in spans:
            client.segment(offset=start, data=client.stream[start:end])
    for files in ([records(scene)], [records(scene)[:-12], records(scene)[-12:]]):
        result = analyze(*files)
        assert_row(result.connections, retransmissions=12)
        assert {(row["doubled_frames"], *row["clock_steps"]) for row in result.files} == {(0,)}


def test_burst_of_duplicate_acks_is_not_called_doubled(scene, analyze):
    ack = scene.client().broker.segment()
    burst = [(ack.time + number * MICROSECOND, ack.content) for number in range(1, 4)]
    assert_row(analyze(records(scene) + burst).files, doubled_frames=0)


def test_bytes_that_offloading_cut_otherwise_at_another_point_are_no_loss(scene, analyze):
    client = scene.client().client
    start, end = client.write(message(payload=bytes(100)))
    joined = client.segment(offset=start, data=client.stream[start:], captured=False)
    shared = records(scene)
    client.carry(start, start + 50)
    client.carry(start + 50, end)
    result = analyze(records(scene), [*shared, (joined.time, joined.content)])
    assert_row(result.connections, retransmissions=0, client_packets=2)


def test_of_two_copies_the_whole_one_is_read(scene):
    scene.client().client.send(message(payload=bytes(100)))
    result = analyzed(scene.save("a", snap=68), scene.save("b"))
    assert_row(result.connections, gaps=0, retransmissions=0, client_packets=2)
