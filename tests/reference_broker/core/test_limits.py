"""Each limit, on the core: the last that is taken, the first that is refused, and the log."""

import pytest

from tbus.codec.wire import Bulk, Connect, Pingresp, Subscribe, Unsubscribe
from tbus.reference_broker.core.limits import RECORD_SIZE
from tests.reference_broker.core.test_flow import READ, flood, slow_subscriber
from tests.reference_broker.rig import MIB, Rig, message, reqack, request, response


def subscribe(peer, topic_filter):
    peer.send(Subscribe(packet_id=1, topic_filter=topic_filter))
    return peer.got()[0].reason


@pytest.mark.parametrize(
    ("limit", "fits", "too_much"),
    [
        ({"max_topic_length": 64}, "é" * 32, "é" * 32 + "a"),
        ({"max_topic_depth": 3}, "a/b/c", "a/b/c/"),
    ],
)
def test_topics_and_filters(limit, fits, too_much):
    rig = Rig(**limit)
    client = rig.subscriber(fits)
    assert subscribe(client, too_much) == 128
    client.send(message(fits), message(too_much))
    delivered, goodbye = client.got()
    assert (delivered.topic, goodbye.reason, client.closed) == (fits, 128, True)
    assert "over the limit" in goodbye.reason_string
    assert {"subscribe failed", "refused"} <= set(rig.events)


def test_a_connect_that_is_too_long_is_refused_at_its_header():
    rig = Rig(max_topic_length=64)
    rig.client("c" * 64)
    assert [packet.reason for packet in rig.connect("d" * 65).got()] == [129]
    peer = rig.open()
    peer.send(rig.codec.encode(Connect(client_id="e" * 1000, keep_alive=0))[:4])
    assert [packet.reason for packet in peer.got()] == [129]


def test_subscriptions_of_one_client():
    rig = Rig(max_subscriptions=2)
    client = rig.subscriber("a", "b")
    assert [subscribe(client, "c"), subscribe(client, "a"), subscribe(rig.client(), "c")] == [
        128,
        0,
        0,
    ]
    client.send(Unsubscribe(packet_id=1, topic_filter="a"))
    client.got()
    assert subscribe(client, "c") == 0


def test_a_greedy_subscriber_leaves_room_for_others_and_frees_its_share():
    rig = Rig(max_total=MIB)
    for _ in range(3):
        greedy = rig.client()
        taken = sum(subscribe(greedy, f"{number:0488}") == 0 for number in range(1000))
        assert taken == MIB // 2 // (RECORD_SIZE + 488)
        greedy.drop()
    assert rig.events.count("subscribe failed") == 20  # in one second


def test_open_requests_of_one_client():
    rig = Rig(max_open_requests=2)
    responder, asker = rig.subscriber("t"), rig.client()
    asker.send(request(1), request(2), request(3))
    first, _ = responder.got()
    assert asker.got() == [reqack(10, 3)] and "request refused" in rig.events
    responder.send(response(first))
    asker.send(request(3))
    assert [packet.packet_id for packet in responder.got()] == [3]


def test_requests_left_by_clients_that_have_gone_give_way():
    rig = Rig(max_total=MIB)
    responder, patient = rig.subscriber("t"), rig.client()
    patient.send(request(timeout=1000))
    [waiting] = responder.got()
    for _ in range(100):
        passer = rig.client()
        passer.send(*(request(number, timeout=1 << 31) for number in range(100)))
        passer.drop()
        assert rig.broker.context.counts.open_requests <= MIB // RECORD_SIZE
    responder.send(response(waiting, b"still open"))
    assert patient.payloads() == [b"still open"] and "requests dropped" in rig.events


def test_a_long_id_cannot_multiply_a_small_packet():
    rig = Rig(max_queued=MIB)
    responder, asker = rig.subscriber("t"), rig.client("c" * 100_000)
    asker.send(Bulk(packets=[request(number) for number in range(1000)]))
    assert len(responder.got()) == 10 and len(asker.got()) == 990


def test_stored_bytes_evict_by_the_usual_order_and_an_item_too_large_only_itself():
    rig = Rig(max_stored=3 * (RECORD_SIZE + 1001))
    client = rig.client()
    client.send(message(payload=b"p" * 1000, priority=True, timeout=9))
    client.send(*(message(payload=bytes([number]) * 1000, timeout=9) for number in range(4)))
    client.send(request(payload=bytes(9000), priority=True, timeout=9))
    assert [packet.request_state for packet in client.got()] == [10]
    assert [packet.payload[0] for packet in rig.stored()] == [ord("p"), 2, 3]
    assert rig.broker.context.store.size == 0 and "store full" in rig.events


def test_silent_connections_give_way_to_a_new_one():
    rig = Rig(max_pending=2)
    first, second = rig.open(), rig.open()
    rig.client()
    rig.client()
    assert (first.closed, second.closed) == (True, False)
    assert [packet.reason for packet in first.got()] == [131]


def test_the_oldest_unfinished_packet_gives_way():
    rig = Rig(max_total=MIB)
    subscriber, senders = rig.subscriber("t"), [rig.client() for _ in range(3)]
    frame = rig.codec.encode(message(payload=bytes(400_000)))
    for _ in range(2):
        for sender in senders:
            sender.send(frame[:-1])
        for sender in senders:
            sender.send(frame[-1:])
    assert [sender.closed for sender in senders] == [True, False, False]
    assert len(subscriber.got()) == 4


def test_many_slow_readers_share_one_bound():
    rig = Rig(max_total=8 * MIB)
    readers, publisher = [slow_subscriber(rig) for _ in range(8)], rig.client()
    for _ in range(20):
        flood(publisher)
        rig.wait(0.1)
    assert max(reader.connection.backlog() for reader in readers) <= MIB + 2 * READ


def test_a_publisher_held_by_a_full_queue_gets_a_pingresp_in_time():
    rig = Rig(max_queued=2 * MIB)
    subscriber, publisher = slow_subscriber(rig), rig.client(keep_alive=1)
    answered = [rig.now]
    for step in range(300):
        flood(publisher)
        if step % 20 == 0:
            subscriber.take(READ // 2 + 1000)
        rig.wait(0.1)
        answered += [rig.now] * publisher.got().count(Pingresp())
    waits = [
        later - earlier for earlier, later in zip(answered, [*answered[1:], rig.now], strict=True)
    ]
    assert max(waits) < 3 and not publisher.closed and not subscriber.closed
