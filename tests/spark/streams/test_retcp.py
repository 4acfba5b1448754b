"""TBus inside ReTCP is read, and a frame counts once however many links carry it."""

from itertools import pairwise

import pytest

from tbus.codec.loading import load
from tbus.codec.wire import CODEC, Connack, Connect, Pingreq, Suback, Subscribe
from tbus.spec.protocols.retcp.protocol import retcp
from tbus.spec.protocols.tbus.protocol import tbus
from tests.spark.streams.scene import assert_row, message, request, response, topics

FRAMES = load(retcp(tbus()))
NAME, TOKEN = "0123456789abcdef-the-key", "the-new-token"


def data(sequence, *packets):
    payload = b"".join(each if isinstance(each, bytes) else CODEC.encode(each) for each in packets)
    return FRAMES.CODEC.encode(FRAMES.Data(sequence=sequence % 65536, payload=payload))


def ack(number):
    return FRAMES.CODEC.encode(FRAMES.Ack(ack_number=number % 65536))


def dial(scene, first=None, name=NAME, port=5045):
    """A link that begins a session at the number `first`, or else resumes it."""
    link = scene.open(broker_port=port)
    fields = {"connection_id": 1, "validity": 60, "window": 256, "peer_name": name}
    fields |= {"reconn": True, "ack_number": 0} if first is None else {"first_sequence": first}
    link.client.send(FRAMES.CODEC.encode(FRAMES.Conn(**fields, extended=True, token=TOKEN)))
    link.broker.send(FRAMES.CODEC.encode(FRAMES.Conn(**fields, ack=True)))
    if first is not None:
        link.client.send(data(first, Connect(client_id="asker", keep_alive=1)))
        link.broker.send(ack(first), data(first, Connack(reason=0)))
    return link


@pytest.mark.parametrize(("first", "batch_rows"), [(0, 1000), (65534, 3)])
def test_a_session_is_followed_over_its_links(scene, first, batch_rows):
    old = dial(scene, first)
    unacknowledged = data(first + 1, message("a"), request()), data(first + 2, message("b"))
    old.client.send(*unacknowledged)
    old.client.send(unacknowledged[0])
    old.client.send(data(first + 3, Pingreq()))
    scene.linger(20)
    old.close()
    new = dial(scene)
    new.client.send(*unacknowledged, data(first + 4, Subscribe(packet_id=1, topic_filter="x")))
    new.broker.send(data(first + 1, response(), Suback(packet_id=1, reason=0), message("held")))

    result = scene.analyze(flow_buckets=4, batch_rows=batch_rows)
    assert (topics(result), result.violations) == (["a", "svc", "b", None, "held"], [])
    assert_row(result.requests, client_id="asker", outcome="answered")
    columns = "client_id", "transport", "retcp_resent", "unread_bytes"
    assert [tuple(map(row.get, columns)) for row in result.connections] == [
        ("asker", "retcp", 1, 0),
        ("asker", "retcp", 2, 0),
    ]
    assert NAME not in repr(result) and TOKEN not in repr(result)


def test_equal_frames_of_other_sessions_are_not_repeats(scene):
    for name in (NAME, NAME + "2", NAME):
        dial(scene, 0, name).client.send(data(1, message()))
    assert topics(scene.analyze()) == ["t"] * 3


def test_a_frame_counts_once_when_the_first_handshake_was_missed(scene):
    old = dial(scene, 0, port=7000)
    scene.forget()
    frames = [data(number, message(f"topic/{number}")) for number in range(1, 6)]
    for frame in frames[:4]:
        old.client.send(frame)
        old.broker.send(ack(0))
    dial(scene, port=7000).client.send(*frames[2:])
    result = scene.analyze(flow_buckets=4)
    assert (topics(result), result.violations) == ([f"topic/{n}" for n in range(1, 6)], [])


def test_reading_goes_on_behind_a_gap_and_across_segments(scene):
    client = dial(scene, 0).client
    client.send(data(1, message("lost")), captured=False)
    start, end = client.write(data(2, message("long", b" 0 !" * 1000)), data(3, message("short")))
    for cut in pairwise([*range(start, end, 1000), end]):
        client.carry(*cut)
    result = scene.analyze(batch_rows=2)
    assert (topics(result), result.violations) == (["long", "short"], [])


def test_only_the_packets_are_judged(scene):
    link = dial(scene, 0)
    link.broker.send(data(1, message("$SYS/refused"), message("unasked")))
    link.client.send(data(1, bytes.fromhex("300402c32800")))
    link.client.send(b"\x70\0")
    found = [(row["rule"], row["offender"]) for row in scene.analyze().violations]
    assert found == [("MSG-1", "10.0.0.1:5045"), ("CLI-1", "asker")]


def test_another_host_may_have_plain_tbus_on_the_same_port(scene):
    dial(scene, 0, port=5035)
    scene.open(hosts=("10.0.0.2", "10.0.0.9")).connect("plain")
    found = [(row["client_id"], row["transport"]) for row in scene.analyze().connections]
    assert found == [("asker", "retcp"), ("plain", "tcp")]
