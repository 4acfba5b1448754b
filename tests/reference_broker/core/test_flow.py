import pytest

from tbus.codec.wire import Pingreq, Pingresp, Subscribe, Unsubscribe
from tbus.reference_broker.core.limits import Limits
from tests.reference_broker.rig import MIB, Rig, message, reqack, request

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


def test_unsuback_comes_behind_the_messages_of_its_filter_and_a_flush_does_not(rig):
    subscriber = slow_subscriber(rig)
    publisher = rig.client()
    publisher.send(message(payload=b"written"))
    publisher.send(message(payload=b"waiting"))
    subscriber.send(
        *(Unsubscribe(packet_id=n, topic_filter=f) for n, f in [(1, "t"), (2, "$SYS/flush")])
    )
    subscriber.take(MIB)
    seen = [getattr(packet, "payload", None) or packet.packet_id for packet in subscriber.got()]
    assert seen == [b"written", 2, b"waiting", 1]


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


@pytest.mark.parametrize("rate", [0, 100, 30_000])
@pytest.mark.parametrize("size", [3 * MIB, 50 * MIB])
def test_slow_subscriber_within_the_limits_stays_and_holds_up_nobody(rig, rate, size):
    subscriber, publisher = slow_subscriber(rig), rig.client()
    began, left = rig.now, size // READ
    while left := left - flood(publisher, left):
        rig.wait(0.1)
    assert rig.now - began < 5
    for _ in range(60):
        subscriber.take(rate)
        subscriber.send(Pingreq())
        rig.wait(1)
        publisher.send(*[message(payload=bytes(1000))] * 70)
    assert not publisher.paused and not subscriber.closed
    subscriber.take(100 * MIB)
    assert len(subscriber.got()) == size // READ + 60 * 71


def test_stopped_subscriber_is_disconnected_when_its_queue_overflows(rig):
    subscriber, publisher = slow_subscriber(rig), rig.client()
    assert flood(publisher) == SLOWING_BACKLOG // READ
    longest = 0
    while not subscriber.closed:
        longest = subscriber.connection.backlog()
        rig.wait(0.2)
        assert flood(publisher, 1) == 1
    assert FULL_BACKLOG < longest < FULL_BACKLOG + 2 * READ
    subscriber.take(MIB)
    assert subscriber.got()[-1].reason == 128


def test_one_message_over_the_limit_waits_for_a_slow_subscriber():
    rig = Rig(max_queued=MIB)
    subscriber, publisher = slow_subscriber(rig), rig.client()
    publisher.send(message(payload=bytes(4 * MIB)))
    for _ in range(30):
        rig.wait(1)
        subscriber.send(Pingreq())
    assert not subscriber.closed and not publisher.paused


def test_when_all_queues_together_overflow_only_the_longest_goes():
    rig = Rig(max_total=16 * MIB)
    long, short, publisher = rig.subscriber("long"), slow_subscriber(rig), rig.client()
    long.reading = False
    publisher.send(message("long", bytes(13 * MIB)), message(payload=bytes(2 * MIB)))
    rig.wait(10)
    for _ in range(12):
        flood(publisher, 1)
        rig.wait(0.5)
    assert (long.closed, short.closed) == (True, False)


def test_subscriber_that_catches_up_slows_its_publisher_again_and_loses_nothing(rig):
    subscriber, publisher = slow_subscriber(rig), rig.client()
    sent = flood(publisher)
    rig.wait(60)
    for _ in range(200):
        subscriber.take(READ // 2)
        rig.wait(0.3)
        sent += flood(publisher)
    subscriber.take(100 * MIB)
    assert len(subscriber.got()) == sent and not subscriber.closed


def test_marked_pieces_can_be_withdrawn_from_a_dropped_backlog(rig):
    class Job(bytes):
        pass

    connection = slow_subscriber(rig).connection
    for piece in (b"written", Job(b"first"), b"dropped"):
        connection.send(piece, False)
        connection.flush()
    connection.send(Job(b"second"), False)
    connection.send(Job(b"urgent"), True)
    connection.drop_backlog()
    assert connection.withdraw(Job) == [b"urgent", b"first", b"second"]
    assert connection.queued() == len(b"written")


def trickle(rig, peer, data, rate):
    """The times at which PINGRESPs come while `data` arrives, after the time that it began."""
    times, step = [rig.now], rate // 10
    for start in range(0, len(data), step):
        peer.send(data[start : start + step])
        times += [rig.now] * peer.got().count(Pingresp())
        rig.wait(0.1)
    return times


@pytest.mark.parametrize(
    ("size", "count", "rate", "keep_alive"),
    [
        (4_000_000, 1, 300_000, 0),
        (1001, 4000, 300_000, 60),
        (15 * MIB, 1, 2 * MIB, 60),
        (100_001, 200, 2 * MIB, 2),
    ],
)
def test_sender_on_a_slow_link_hears_from_the_broker(rig, size, count, rate, keep_alive):
    data = rig.codec.encode(message(payload=bytes(size))) * count
    times = trickle(rig, rig.client(keep_alive=keep_alive), data, rate)
    assert max(b - a for a, b in zip(times, [*times[1:], rig.now], strict=True)) < 2


@pytest.mark.parametrize(("size", "count", "rate"), [(100_001, 100, 3 * MIB), (100, 1, 10)])
def test_sender_whose_ping_would_get_through_hears_nothing(rig, size, count, rate):
    data = rig.codec.encode(message(payload=bytes(size))) * count
    assert len(trickle(rig, rig.client(keep_alive=60), data, rate)) == 1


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
