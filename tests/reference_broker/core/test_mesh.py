import pytest

from tbus.codec.wire import Bulk, Connack, Connect, Msgack, Pingreq, Pingresp, Suback, Subscribe
from tests.reference_broker.rig import OWN_ID, Rig, message, reqack, request, response

A, B = "127.0.0.1:6000", "127.0.0.1:6001"
SUBSCRIBE = Subscribe(packet_id=1, topic_filter="t")


def test_connack_lists_the_other_neighbors(rig):
    rig.neighbor(A)
    rig.neighbor(B).drop()
    rig.neighbor("no address;at all")
    assert rig.connect(B, broker_connect=True).got() == [Connack(reason=0, server_reference=A)]


@pytest.mark.parametrize("broker_id", [A, OWN_ID])
def test_second_link_to_a_broker_is_refused(rig, broker_id):
    first = rig.neighbor(A)
    assert [packet.reason for packet in rig.connect(broker_id, broker_connect=True).got()] == [132]
    assert not first.closed


def test_joining_broker_dials_those_listed_and_pings(rig):
    rig.broker.join(A, rig.now)
    link = rig.answer_dial(A)
    assert link.got() == [Connect(broker_connect=True, keep_alive=10, client_id=OWN_ID)]
    link.send(Connack(reason=0, server_reference=f"{B};{OWN_ID};;junk;{A}"))
    assert rig.dials == [A, B]
    rig.wait(5.1)
    assert link.got() == [Pingreq()]
    link.send(Pingresp())
    rig.wait(9.9)
    assert not link.closed
    rig.wait(1)
    assert link.closed
    assert rig.dials == [A, B, A]


def test_unreachable_neighbor_is_retried_and_logged_once(rig):
    rig.broker.join(A, rig.now)
    for attempt in range(1, 9):
        assert rig.dials == [A] * attempt
        rig.broker.dial_failed(A, "refused", rig.now)
        rig.wait(2.1)
    assert rig.events == ["neighbor unreachable, will keep trying"]


@pytest.mark.parametrize(("own", "other", "own_call_wins"), [(A, B, True), (B, A, False)])
def test_crossed_calls_leave_one_link(own, other, own_call_wins):
    rig = Rig(broker_id=own)
    rig.broker.join(other, rig.now)
    outgoing, incoming = rig.answer_dial(other), rig.connect(other, broker_connect=True)
    outgoing.send(Connack(reason=0))
    rig.wait(4)
    assert (incoming.closed, outgoing.closed) == (own_call_wins, not own_call_wins)
    assert rig.dials == [other]


def test_message_crosses_one_link_only(rig):
    subscriber, a, b = rig.subscriber("t"), rig.neighbor(A), rig.neighbor(B)
    rig.client().send(*[message(payload=b"local")] * 2)
    a.send(*[message(payload=b"remote")] * 2, message("other", timeout=9, packet_id=3))
    assert subscriber.payloads() == [b"local"] * 2 + [b"remote"] * 2
    assert a.payloads() == b.payloads() == [b"local"] * 2
    assert rig.stored("other") == []


def test_delivered_message_with_packet_id_is_acknowledged_each_time(rig):
    subscriber, neighbor = rig.subscriber("t"), rig.neighbor()
    neighbor.send(*[message(packet_id=3)] * 2)
    assert neighbor.got() == [Msgack(message_id=3, topic="t")] * 2
    assert subscriber.got() == [message()] * 2


def test_stored_message_stays_until_its_msgack(rig):
    neighbor = rig.neighbor()
    rig.client().send(message(payload=b"1", timeout=9), message(payload=b"2", timeout=9))
    forwarded = neighbor.got()
    neighbor.send(SUBSCRIBE)
    assert neighbor.got() == forwarded
    neighbor.send(Bulk(packets=[Msgack(message_id=forwarded[0].packet_id, topic="t")]))
    assert rig.stored() == [message(payload=b"2", timeout=9)]
    assert neighbor.got() == [SUBSCRIBE]


def test_neighbors_suback_and_msgack_without_id_are_ignored(rig):
    neighbor = rig.neighbor()
    neighbor.send(
        Suback(packet_id=1, reason=0), bytes.fromhex("4004032c0174 6008 4004032c0174c000")
    )
    assert neighbor.got() == [Pingresp()]


def test_request_is_forwarded_only_without_a_local_subscriber(rig):
    local, neighbor, requester = rig.subscriber("local"), rig.neighbor(), rig.client("a/b")
    requester.send(request(1, "local"), request(2, timeout=9), request(3, timeout=9))
    two, three = neighbor.got()
    assert len(local.got()) == 1
    assert two == request(2, timeout=9, response_destination=f"{OWN_ID}/a/b")
    neighbor.send(reqack(2, 2, response_destination=two.response_destination), response(three))
    requester.send(reqack(6, 2))
    assert requester.got() == [response(three)]
    assert neighbor.got() == [reqack(6, 2, response_destination=f"{OWN_ID}/a/b", topic="t")]
    assert rig.stored() == []


def test_client_named_like_a_neighbors_client_gets_its_own_response(rig):
    responder, neighbor, lookalike = rig.subscriber("t"), rig.neighbor(A), rig.client(f"{A}/x")
    lookalike.send(request())
    neighbor.send(request(response_destination=f"{A}/x"))
    local, remote = responder.got()
    responder.send(response(remote, b"remote"), response(local, b"local"))
    assert lookalike.payloads() == [b"local"]
    delivered = reqack(2, response_destination=f"{A}/x", topic="t")
    assert neighbor.got() == [delivered, response(remote, b"remote")]


def test_neighbor_cancels_only_its_own_requests(rig):
    responder, a, b = rig.subscriber("t"), rig.neighbor(A), rig.neighbor(B)
    rig.client().send(request())
    a.send(request(response_destination=f"{A}/x"))
    cancels = [
        reqack(6, response_destination=seen.response_destination, topic="t")
        for seen in responder.got()
    ]
    b.send(*cancels)
    assert responder.got() == []
    a.send(*cancels)
    assert responder.got() == cancels[1:]


def test_largest_request_still_crosses_a_link():
    origin, far = Rig(max_packet=1000), Rig(max_packet=1000, broker_id=A)
    responder, outgoing, incoming = far.subscriber("t"), origin.neighbor(A), far.neighbor(OWN_ID)
    origin.client("x" * 990).send(request(payload=bytes(991)))
    incoming.send(*outgoing.got())
    assert responder.payloads() == [bytes(991)]
