import pytest

from tbus.codec.wire import Disconnect, Msgack, Suback, Subscribe, Unsubscribe
from tests.reference_broker.rig import Rig, message, request, response


def watcher_of(rig, topic_filter):
    peer = rig.client()
    peer.send(Subscribe(packet_id=1, topic_filter="$watch/" + topic_filter))
    assert peer.got() == [Suback(packet_id=1, reason=0, reason_string="watching")]
    return peer


def test_watcher_sees_every_message_and_leaves_it_in_the_store(rig):
    watcher = watcher_of(rig, "#")
    rig.client().send(*[message("t", b"live")] * 3, message("t", b"kept", timeout=9))
    assert watcher.got() == [message("$watch/t", each) for each in [b"live"] * 3 + [b"kept"]]
    assert watcher_of(rig, "t").got() == []
    assert [item.payload for item in rig.stored()] == [b"kept"]


def test_watched_request_is_forwarded_and_stored(rig):
    watcher, neighbor = watcher_of(rig, "#"), rig.neighbor()
    rig.client().send(request(7, timeout=9))
    assert watcher.got() == [message("$watch/t", packet_id=7)]
    assert [packet.packet_id for packet in neighbor.got()] == [7]
    assert [item.packet_id for item in rig.stored()] == [7]


def test_watcher_acknowledges_nothing_to_a_neighbor(rig):
    watcher, neighbor = watcher_of(rig, "t"), rig.neighbor()
    neighbor.send(message(packet_id=3), request(4, response_destination="127.0.0.1:6000/a"))
    assert len(watcher.got()) == 2
    assert neighbor.got() == []


@pytest.mark.parametrize("filters", [("$listen/#", "#"), ("#", "$listen/#")])
def test_listener_takes_messages_and_only_sees_requests(rig, filters):
    listener, neighbor = rig.subscriber(*filters), rig.neighbor()
    rig.client().send(message(timeout=9), request(7, timeout=9))
    assert listener.got() == [message(timeout=9), request(7, timeout=9)]
    assert [packet.request for packet in neighbor.got()] == [False, True]
    assert [item.packet_id for item in rig.stored()] == [7]
    neighbor.got()
    neighbor.send(message(packet_id=3))
    assert neighbor.got() == [Msgack(message_id=3, topic="t")]


def test_listener_fetches_stored_requests_only_once_it_stops_listening(rig):
    caller = rig.client()
    caller.send(message(timeout=9), request(7, timeout=9))
    listener = rig.subscriber("$listen/t")
    listener.send(Subscribe(packet_id=1, topic_filter="t"))
    assert listener.got()[1:] == [message(timeout=9)]
    listener.send(Unsubscribe(packet_id=2, topic_filter="$listen/t"))
    listener.send(response(listener.got()[1], b"late"))
    assert caller.payloads() == [b"late"]


def test_listener_with_a_service_gets_one_copy_that_it_can_answer(rig):
    both = rig.subscriber("$listen/#", "#", "t")
    rig.client().send(request(7))
    [copy] = both.got()
    assert copy.response_destination


@pytest.mark.parametrize("filters", [("$watch/#",), ("$listen/#", "#")])
def test_observer_holds_back_no_error(filters):
    rig = Rig(extensions=("errors",))
    observer, caller = rig.client(), rig.client()
    observer.send(*(Subscribe(packet_id=1, topic_filter=each) for each in filters))
    caller.send(Subscribe(packet_id=1, topic_filter="$SYS/errors"))
    caller.got()
    caller.send(request(7))
    [report] = caller.got()
    assert report.request_state == 130


def test_observers_leave_nothing_behind(rig):
    peer = rig.client()
    filters = ("$watch/#", "$listen/a", "a", "b", "$listen/b", "$listen/c")
    peer.send(*(Subscribe(packet_id=1, topic_filter=each) for each in filters))
    peer.drop()
    context = rig.broker.context
    indexes = context.subscribers, context.observers.watchers, context.observers.listeners
    assert [len(index) for index in indexes] == [0, 0, 0]


@pytest.mark.parametrize(
    "topic_filter", ["$watch/", "$listen/", "$watch/$listen/a", "$watch/$share/g/a", "$watch/a#"]
)
def test_only_a_plain_filter_can_be_observed(topic_filter):
    peer = Rig(extensions=("shared",)).client()
    peer.send(Subscribe(packet_id=1, topic_filter=topic_filter))
    assert [packet.reason for packet in peer.got()] == [143]


@pytest.mark.parametrize("topic", ["$watch/t", "$listen/t", "$for//t", "$SYS/labels"])
def test_nobody_can_forge_what_the_broker_says(rig, topic):
    watcher, forger, neighbor = watcher_of(rig, "t"), rig.client(), rig.neighbor()
    forger.send(message(topic))
    neighbor.send(message(topic))
    assert [type(packet) for packet in forger.got()] == [Disconnect]
    assert watcher.got() == neighbor.got() == []


def test_what_observers_get_is_counted():
    rig = Rig(is_metered=True)
    watcher, listener = watcher_of(rig, "t"), rig.subscriber("$listen/t", "t")
    rig.client().send(message(), request())
    assert [each.connection.messages_out for each in (watcher, listener)] == [2, 2]
    assert rig.broker.context.meter.topics["t"].deliveries == 4
