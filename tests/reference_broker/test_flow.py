from tbus.codec.wire import Pingreq, Subscribe
from tbus.reference_broker.core.limits import Limits
from tests.reference_broker.rig import MIB, message, reqack, request

FULL_BACKLOG = Limits().max_queued
SLOWING_BACKLOG = FULL_BACKLOG // 8
READ = 256 * 1024
STEP = 3 / 64


def slow_subscriber(rig):
    subscriber = rig.subscriber("t")
    subscriber.reading = False
    return subscriber


def flood(publisher, most=10_000):
    """Publish until paused, and return how many messages that took."""
    frame = publisher.rig.codec.encode(message(payload=bytes(READ)))
    count = 0
    while count < most and not publisher.paused:
        publisher.send(frame)
        count += 1
    return count


def test_priority_and_replies_overtake_a_backlog_but_a_cancel_does_not(rig):
    subscriber, publisher = slow_subscriber(rig), rig.client()
    publisher.send(message(payload=b"written"), message("s", b"stored", timeout=9, priority=True))
    publisher.send(request(payload=b"waiting"), reqack(6))
    publisher.send(message(payload=b"urgent", priority=True))
    subscriber.send(Pingreq(), Subscribe(packet_id=1, topic_filter="s"))
    subscriber.take(MIB)
    assert [getattr(packet, "payload", packet.NAME) for packet in subscriber.got()] == [
        *(b"written", b"urgent", "PINGRESP", "SUBACK", b"stored", b"waiting", "REQACK")
    ]


def test_subscriber_at_the_slowest_pace_loses_nothing_in_bounded_memory(rig):
    subscriber, publisher = slow_subscriber(rig), rig.client(keep_alive=1)
    sent = 0
    for step in range(640):
        sent += flood(publisher)
        assert subscriber.connection.backlog() < FULL_BACKLOG + 2 * READ
        if step % 42 == 0:
            subscriber.take(READ // 2)
        rig.wait(STEP)
    assert not subscriber.closed
    assert not publisher.closed
    subscriber.take(100 * MIB)
    assert len(subscriber.got()) == sent
    rig.wait(2 * STEP)
    assert not publisher.paused


def test_stopped_subscriber_is_disconnected_before_it_stops_the_publisher(rig):
    subscriber, publisher = slow_subscriber(rig), rig.client()
    assert flood(publisher) == SLOWING_BACKLOG // READ
    began = rig.now
    while not subscriber.closed:
        rig.wait(0.2)
        assert flood(publisher, 1) == 1
    assert 4 <= rig.now - began < 4.5
    subscriber.take(MIB)
    assert subscriber.got()[-1].reason == 128


def test_light_publisher_is_not_paused_by_a_long_queue(rig):
    slow_subscriber(rig)
    heavy, light = rig.client(), rig.client()
    flood(heavy)
    light.send(message(), *[message("elsewhere", bytes(READ))] * 4)
    assert (heavy.paused, light.paused) == (True, False)


def test_small_backlog_may_wait(rig):
    subscriber, publisher = slow_subscriber(rig), rig.client()
    for _ in range(2000):
        publisher.send(message(payload=bytes(64)))
    rig.wait(60)
    subscriber.take(MIB)
    assert subscriber.payloads() == [bytes(64)] * 2000
