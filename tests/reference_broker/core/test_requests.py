import pytest

from tbus.codec.wire import Connack, Subscribe, Unsubscribe
from tests.reference_broker.rig import reqack, request, response


def test_first_response_reaches_only_the_requester(rig):
    one, two = rig.subscriber("t"), rig.subscriber("t")
    requester, other = rig.client("x" * 70_000), rig.client("other")
    other.send(request(1))
    [others_request] = one.got()
    requester.send(request(1, response_destination=others_request.response_destination))
    [seen] = one.got()
    one.send(response(seen, b"first"))
    two.send(response(seen, b"second"))
    assert requester.got() == [response(seen, b"first")]
    assert other.got() == []
    assert not two.closed


def test_cancel_reaches_those_that_got_the_request_and_still_subscribe(rig):
    staying, leaving, requester = rig.subscriber("t"), rig.subscriber("t"), rig.client()
    requester.send(request())
    [seen] = staying.got()
    leaving.send(Unsubscribe(packet_id=1, topic_filter="t"))
    leaving.got()
    late = rig.subscriber("t")
    late.send(reqack(6, response_destination=seen.response_destination))
    requester.send(reqack(2), reqack(10))
    assert staying.got() == []
    requester.send(reqack(6))
    assert staying.got() == [reqack(6, response_destination=seen.response_destination, topic="t")]
    staying.send(response(seen))
    assert leaving.got() == late.got() == requester.got() == []


def test_reused_packet_id_cancels_the_older_request_first(rig):
    responder = rig.subscriber("t")
    rig.client().send(request(0), request(0, priority=True))
    old, cancel, new = responder.got()
    assert (old.priority, cancel.request_state, new.priority) == (False, 6, True)


@pytest.mark.parametrize(
    ("timeout", "delay", "answered"),
    [(None, 4.9, True), (None, 5.1, False), (0, 4.9, True), (9, 8.9, True), (9, 9.1, False)],
)
def test_request_stays_open_for_its_timeout(rig, timeout, delay, answered):
    responder, requester = rig.subscriber("t"), rig.client()
    requester.send(request(timeout=timeout))
    rig.wait(delay)
    responder.send(response(*responder.got()))
    assert len(requester.got()) == answered


@pytest.mark.parametrize(
    ("timeout", "delay", "clean_start", "count"),
    [(9, 3, False, 1), (9, 4.1, False, 0), (9, 0, True, 0)],
)
def test_response_waits_for_an_offline_requester(rig, timeout, delay, clean_start, count):
    responder, requester = rig.subscriber("t"), rig.client("a")
    requester.send(request(timeout=timeout, priority=True))
    requester.drop()
    rig.wait(5)
    [seen] = responder.got()
    responder.send(response(seen, b"first"), response(seen, b"second"))
    rig.wait(delay)
    back = rig.connect("a", clean_start=clean_start)
    assert back.got() == [Connack(reason=0)] + [response(seen, b"first")] * count
    back.drop()
    assert rig.connect("a").got() == [Connack(reason=0)]


def test_clean_start_cancels_only_that_ids_stored_requests(rig):
    for name in "ab":
        client = rig.client(name)
        client.send(request(payload=name.encode(), timeout=9))
        client.drop()
    rig.client("a", clean_start=True)
    rig.client("b")
    assert [item.payload for item in rig.stored()] == [b"b"]


def test_request_that_cannot_be_stored_gets_reqack_10(rig):
    rig.limit_store(0)
    requester = rig.client("a")
    requester.send(request(4, timeout=9))
    assert requester.got() == [reqack(10, 4, response_destination="a", topic="t")]


def test_restored_request_is_answered(rig):
    requester, responder = rig.client(), rig.client()
    requester.send(request(timeout=9))
    responder.send(Subscribe(packet_id=1, topic_filter="#"))
    responder.send(response(responder.got()[1], b"late"))
    assert requester.payloads() == [b"late"]
