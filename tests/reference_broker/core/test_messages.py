import pytest
from hypothesis import given
from hypothesis import strategies as st

from tbus.codec import codec_for
from tbus.codec.wire import Bulk, Subscribe, Unsubscribe
from tbus.reference_broker.core import routes
from tbus.reference_broker.core.timers import Timers
from tests.dialects import ALL_DIFFERENT, DEFAULT
from tests.reference_broker.rig import Rig, message, request

DEEP = "/" * 70_000


@pytest.mark.parametrize(
    ("topic_filter", "matching", "others"),
    [
        ("a/b", ["a/b"], ["a/b/", "A/b", "a", "a//b"]),
        ("a/#", ["a", "a/", "a/b", "a/b/c"], ["ab/c", "a0", "a.", "b/a/"]),
        ("#", ["a", "/", "%", "!", "a/$"], ["$", "$SYS/x"]),
        ("$SYS/#", ["$SYS/x"], ["$SYSTEM"]),
        ("/#", ["/", "/a"], ["a"]),
        ("a/+", ["a/+"], ["a/b"]),
        pytest.param(DEEP + "#", [DEEP, DEEP + "a"], [DEEP[2:]], id="deep"),
    ],
)
def test_filter_matches_live_and_stored_topics_alike(rig, topic_filter, matching, others):
    publisher = rig.client()
    publisher.send(*(message(topic, timeout=9) for topic in others + matching))
    assert [item.topic for item in rig.stored(topic_filter)] == matching
    subscriber = rig.subscriber(topic_filter)
    publisher.send(*map(message, others + matching))
    assert [packet.topic for packet in subscriber.got()] == matching


@pytest.mark.parametrize("topic_filter", ["", "a#", "#/a", "a/#/#", "##"])
def test_invalid_filter_gets_suback_143(rig, topic_filter):
    client = rig.client()
    client.send(Subscribe(packet_id=7, topic_filter=topic_filter), message("a"))
    assert [(packet.packet_id, packet.reason) for packet in client.got()] == [(7, 143)]
    assert not client.closed


def test_overlapping_filters_give_one_copy_until_the_last_ends(rig):
    client = rig.subscriber("a/b", "a/b", "a/#", "b/#")
    for topic_filter, reason, copies in [("a/b", 0, 1), ("a/b", 17, 1), ("a/#", 0, 0)]:
        client.send(Unsubscribe(packet_id=1, topic_filter=topic_filter), message("a/b"))
        answer, *rest = client.got()
        assert (answer.reason, len(rest)) == (reason, copies)
    client.send(message("b/c"))
    assert client.got() == [message("b/c")]


def test_packet_id_is_removed_from_every_plain_message(rig):
    subscriber = rig.subscriber("t")
    rig.client().send(*[message(packet_id=5, timeout=3)] * 3)
    assert subscriber.got() == [message(timeout=3)] * 3


def test_subscription_inside_a_bulk_changes_a_known_route(rig):
    client = rig.client()
    before, after = message(payload=b"1"), message(payload=b"2")
    client.send(Bulk(packets=[before, before, Subscribe(packet_id=1, topic_filter="t"), after]))
    assert client.got()[1:] == [after]


def test_route_cache_is_bounded(rig, monkeypatch):
    monkeypatch.setattr(routes, "_BUDGET", 10_000)
    client = rig.subscriber("#")
    client.send(*(message(f"t/{number}", timeout=number) for number in range(1000)))
    assert len(client.got()) == 1000
    assert 0 < len(client.connection.routes) < 50


def test_route_cache_has_room_for_a_route_to_each_subscription(rig, monkeypatch):
    monkeypatch.setattr(routes, "_BUDGET", 10_000)
    client, topics = rig.client(), [f"device/{number}" for number in range(200)]
    client.send(*(Subscribe(packet_id=1, topic_filter=f"{each}/#") for each in topics))
    client.send(*(message(f"{each}/state") for each in topics))
    assert len(client.connection.routes) == len(topics)


MESSAGES = st.builds(
    message,
    topic=st.sampled_from(["a", "a/b", "b", "a/" + "x" * 200]),
    payload=st.sampled_from([b"", b"1", b"2", bytes(130), bytes(17_000)]),
    timeout=st.sampled_from([None, 0]),
)


@pytest.mark.parametrize("dialect", [DEFAULT, ALL_DIFFERENT], ids=["default", "other"])
@given(st.lists(st.lists(MESSAGES, max_size=6)), st.integers(60, 40_000))
def test_messages_arrive_unchanged_however_they_are_bulked_and_cut(dialect, groups, cut):
    rig = Rig(codec=codec_for(dialect))
    subscriber, publisher = rig.subscriber("a/#"), rig.client()
    packets = [p for group in groups for p in (group if len(group) % 2 else [Bulk(packets=group)])]
    data = b"".join(map(rig.codec.encode, packets))
    for at in range(0, len(data), cut):
        publisher.send(data[at : at + cut])
    assert subscriber.got() == [one for group in groups for one in group if one.topic != "b"]


def test_stored_items_come_once_priority_first_then_oldest(rig):
    rig.client().send(
        message("t/b", b"2", timeout=9),
        request(1, "t/a", payload=b"3", timeout=9),
        message("t/c", b"1", timeout=9, priority=True),
        message("t/d", b"never stored", timeout=0),
    )
    assert [item.payload for item in rig.stored("t/#")] == [b"1", b"2", b"3"]
    assert rig.stored("t/#") == []


def test_full_store_drops_by_rank_then_age(rig):
    rig.limit_store(3)
    client = rig.client()
    client.send(
        message(payload=b"urgent", timeout=9, priority=True),
        request(1, payload=b"old", timeout=9),
        message(payload=b"plain", timeout=9),
        request(2, payload=b"new", timeout=9),
        message(payload=b"arriving", timeout=9),
    )
    assert client.got() == []
    rig.limit_store(2)
    assert [(packet.packet_id, packet.request_state) for packet in client.got()] == [(1, 10)]
    assert [item.payload for item in rig.stored()] == [b"urgent", b"new"]


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        *[("0", 0), ("0" * 5000 + "7", 7), ("9" * 5000, 501)],
        *[(text, 500) for text in ("", "-1", " 1", "1e1", "\N{ARABIC-INDIC DIGIT ONE}")],
    ],
    ids=lambda value: ascii(value)[:8],
)
def test_memory_limit_takes_only_digits(rig, text, kept):
    spy = rig.subscriber("$memoryLimit")
    rig.limit_store(text)
    rig.client().send(*[message(timeout=9)] * 501)
    assert len(rig.stored()) == kept
    assert spy.got() == []


@pytest.mark.parametrize("payload", [b"", b"1", b"\x011x"])
def test_memory_limit_must_be_one_whole_string(rig, payload):
    rig.client().send(message("$memoryLimit", payload), *[message(timeout=9)] * 2)
    assert len(rig.stored()) == 2


def test_canceled_timers_leave_nothing_behind():
    timers, fired = Timers(), []
    timers.start(50_000, fired.append, "kept")
    for delay in range(20_000):
        timers.cancel(timers.start(delay, fired.append, delay))
    assert len(timers._ticks) < 300
    timers.now = 50_000
    timers.run_due()
    assert (fired, timers.next_due()) == (["kept"], None)
