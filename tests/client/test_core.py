"""The core without I/O, on a clock that the test sets."""

import pytest

import tbus.client
from tbus.codec import wire
from tests.client.rig import Rig, response


def test_70000_unawaited_requests_use_neither_id_0_nor_an_open_one():
    rig = Rig()
    early = rig.request(600)
    for _ in range(70_000):
        assert rig.core.may_request()
        packet_id = rig.request().packet_id
        assert packet_id not in (0, early.packet_id)
        rig.core.data_to_send(0)
        rig.receive(response(packet_id))
    rig.receive(response(early.packet_id, b"at last"))
    assert rig.core.collect(early) == b"at last"


def test_unawaited_results_give_way_oldest_first():
    rig = Rig(max_queued_bytes=250)
    ids = [rig.request().packet_id for _ in range(3)]
    rig.receive(*(response(each, bytes(100)) for each in ids))
    with pytest.raises(tbus.client.UnknownRequest):
        rig.core.requests.find(ids[0], 0)
    assert rig.core.requests.find(ids[1], 0).payload == bytes(100)


def test_a_new_client_without_clean_start_keeps_a_stored_response():
    rig = Rig(clean_start=False)
    rig.receive(response(7, b"stored"))
    assert rig.core.collect(rig.core.requests.find(7, 0)) == b"stored"


def test_request_before_suback_runs_both_handlers_and_gets_one_response():
    rig, seen = Rig(), []
    for topic_filter in ("a/b", "a/#", "a/c"):
        rig.core.subscribe(topic_filter, lambda _, f=topic_filter: seen.append(f) or b"r", 0)
    rig.sent()
    rig.receive(wire.Publish(request=True, topic="a/b", packet_id=4, response_destination="you"))
    rig.run_handlers()
    assert seen == ["a/b", "a/#"]
    assert [(each.packet_id, each.payload) for each in rig.sent()] == [(4, b"r")]


@pytest.mark.parametrize("topic", ["", "a#", "#/a", "a/#/#", "\ud800"])
def test_invalid_topics_and_filters_send_nothing(topic):
    rig = Rig()
    with pytest.raises(tbus.client.InvalidTopic):
        rig.core.publish(topic, b"", False, 0, 0)
    with pytest.raises(tbus.client.InvalidTopic):
        rig.core.subscribe(topic, print, 0)
    assert rig.sent() == []


def test_bulks_hold_only_publish_in_order_and_within_the_guaranteed_size():
    rig = Rig()
    payloads = [bytes([n]) * 20_000 for n in range(250)]
    for payload in payloads:
        rig.publish(payload)
    rig.core.subscribe("s", print, 0)
    *bulks, last = rig.sent()
    assert isinstance(last, wire.Subscribe) and isinstance(bulks[0], wire.Bulk)
    assert max(len(wire.CODEC.encode(each)) for each in bulks) <= wire.GUARANTEED_PACKET_BYTES
    assert [p.payload for each in bulks for p in getattr(each, "packets", [each])] == payloads


@pytest.mark.parametrize(("window", "at_once", "later"), [(False, 20, []), (True, 10, [10])])
def test_only_the_published_window_holds_messages_back(window, at_once, later):
    rig, sent = Rig(bulk_window=window), []
    for step in range(20):
        rig.publish(now=step / 1000)
        sent += rig.sent(step / 1000)
    assert len(sent) == at_once
    assert [len(bulk.packets) for bulk in rig.sent(0.061)] == later


def test_full_queues_stop_the_flow_and_an_unread_pingresp_is_no_fault():
    rig = Rig(max_queued_bytes=1000)
    rig.core.subscribe("t", lambda _: None, 0)
    rig.publish(bytes(1000))
    assert not rig.core.may_publish()
    rig.receive(wire.Suback(packet_id=1, reason=0), wire.Publish(topic="t", payload=bytes(1000)))
    assert not rig.core.wants_data()
    rig.core.set_reading(False, 0)
    assert rig.sent(30)[0] == wire.Pingreq() and rig.sent(60) == [wire.Pingreq()]
    rig.run_handlers()
    assert rig.core.wants_data() and rig.core.may_publish()
    rig.core.set_reading(True, 61)
    rig.sent(66)
    with pytest.raises(tbus.client.Disconnected, match="no PINGRESP"):
        rig.core.closed.result()


def test_reconnecting_restores_subscriptions_first_and_drops_expired_requests():
    rig = Rig(reconnect=True)
    rig.core.subscribe("s", print, 0)
    rig.receive(wire.Suback(packet_id=1, reason=0))
    rig.core.socket_failed(None, 0)
    rig.request(1)
    rig.publish(b"kept")
    rig.core.socket_opened(2)
    assert [each.clean_start for each in rig.sent(2)] == [False]
    rig.receive(wire.Connack(reason=0), now=2)
    [subscribe] = rig.sent(2)
    rig.acknowledge([subscribe], 2)
    [publish] = rig.sent(4)
    assert (subscribe.topic_filter, publish.payload) == ("s", b"kept")


def test_redirects_are_followed_once_each():
    rig = Rig(greet=False, follow_redirects=True)
    full = wire.Connack(reason=131, server_reference="no such;127.0.0.1:1;127.0.0.1:2")
    rig.receive(full)
    assert rig.core.dial_plan.address.port == 2 and not rig.core.opened.done
    rig.core.socket_opened(0)
    rig.receive(full)
    assert rig.core.opened.error.code == 131


def test_nonsense_points_to_dialect_detection():
    rig = Rig(greet=False)
    rig.core.receive(b"\x20\x00", 0)
    with pytest.raises(tbus.client.ProtocolError, match="--detect-dialect"):
        rig.core.opened.result()
