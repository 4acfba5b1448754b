import pytest

from tbus.codec.wire import Suback, Subscribe, Unsubscribe
from tbus.reference_broker.status.snapshot import snapshot
from tests.reference_broker.rig import Rig, message, reqack, request, response

GROUP = "$share/g/t"


@pytest.fixture
def rig():
    return Rig(extensions=("shared",))


def ids(peer):
    return [packet.packet_id for packet in peer.got()]


def suback_for(peer, topic_filter):
    peer.send(Subscribe(packet_id=1, topic_filter=topic_filter))
    return peer.got()[0].reason


@pytest.mark.parametrize("sender", [Rig.client, Rig.neighbor])
def test_a_burst_is_spread_though_its_route_was_known(rig, sender):
    plain, publisher = rig.subscriber("t"), sender(rig)
    publisher.send(message(payload=b"a"), message(payload=b"b"))
    members = [rig.subscriber(GROUP) for _ in range(2)]
    publisher.send(*(message(payload=b"%d" % n) for n in range(4)))
    assert [each.payloads() for each in members] == [[b"0", b"2"], [b"1", b"3"]]
    assert len(plain.got()) == 6


def test_other_topics_keep_the_fast_path(rig):
    rig.subscriber(GROUP)
    rig.client().send(message("other"), message("t"))
    assert [route.topic for route in rig.broker.context.routes.from_clients.values()] == ["other"]


def test_requests_by_a_plain_filter_are_load_until_they_expire(rig):
    busy, idle, requester = rig.subscriber(GROUP, "own"), rig.subscriber(GROUP), rig.client()
    requester.send(request(1, "own", timeout=2), message(), message())
    assert (len(busy.got()), len(idle.got())) == (1, 2)
    rig.wait(2.1)
    requester.send(message(), message())
    assert (len(busy.got()), len(idle.got())) == (1, 1)


def test_a_member_of_a_smaller_group_serves_the_larger_too(rig):
    other, both = rig.subscriber(GROUP), rig.subscriber(GROUP, "$share/small/t")
    rig.client().send(message(), message())
    assert (len(both.got()), other.got()) == (2, [])


def test_subscription_limits_hold():
    member = Rig(extensions=("shared",), max_subscriptions=2).subscriber(GROUP, "t")
    assert [suback_for(member, each) for each in ("$share/h/t", GROUP)] == [128, 0]


def test_filters_that_only_look_shared_are_plain(rig):
    client = rig.subscriber("$share", "$shared/g/t")
    rig.client().send(message("$share"), message("$shared/g/t"), message("t"))
    assert [each.topic for each in client.got()] == ["$share", "$shared/g/t"]
    assert suback_for(client, "$share/#") == 143


@pytest.mark.parametrize(
    ("other", "inner"), [("operators", "$AVG/temp/+"), ("errors", "$SYS/errors")]
)
def test_a_filter_of_another_extension_cannot_be_shared(rig, other, inner):
    assert suback_for(rig.client(), f"$share/g/{inner}") == 0
    assert suback_for(Rig(extensions=("shared", other)).client(), f"$share/g/{inner}") == 143


def test_rights_are_those_to_the_inner_filter(rig):
    assert [rig.extensions[0].reads(each) for each in (GROUP, "t")] == [["t"], None]


def test_the_status_shows_the_group_and_takes_no_turn():
    rig = Rig(extensions=("shared",), is_metered=True)
    _, second, publisher = rig.client("a", GROUP), rig.client("b", GROUP), rig.client()
    publisher.send(message())
    status = snapshot(rig.broker.context, rig.now)
    assert status["filters"] == [
        {"filter": GROUP, "subscriber_count": 2, "subscribers": ["a", "b"]}
    ]
    assert (status["filter_count"], status["topics"][0]["subscribers"]) == (1, ["a", "b"])
    publisher.send(message())
    assert len(second.got()) == 1


def test_requests_are_spread_over_those_left_and_cancels_follow(rig):
    leaver, requester = rig.subscriber(GROUP), rig.client()
    requester.send(*(request(n) for n in range(1, 5)))
    first, second = rig.subscriber(GROUP), rig.subscriber(GROUP)
    leaver.send(Unsubscribe(packet_id=1, topic_filter=GROUP))
    leaver.drop()
    assert (ids(first), ids(second)) == ([1, 3], [2, 4])
    first.drop()
    assert ids(second) == [1, 3]
    requester.send(reqack(6, 3))
    assert [(each.packet_id, each.request_state) for each in second.got()] == [(3, 6)]


def test_only_the_group_of_the_leaver_gets_it_again(rig):
    leaver, heir = rig.subscriber(GROUP), rig.subscriber(GROUP)
    others = [rig.subscriber(each) for each in ("t", "$share/h/t", "$share/h/t")]
    rig.client().send(request())
    leaver.drop()
    assert [ids(each) for each in (heir, *others)] == [[1], [1], [1], []]


def test_a_plain_subscribers_request_is_not_delivered_again(rig):
    leaver = rig.subscriber("t")
    rig.client().send(request(timeout=9))
    member = rig.subscriber(GROUP)
    leaver.drop()
    assert member.got() == rig.stored() == []


def test_it_is_stored_only_once_nobody_has_it(rig):
    member, plain = rig.subscriber(GROUP), rig.subscriber("t")
    rig.client().send(request(1, timeout=9), request(2))
    member.drop()
    assert rig.stored() == []
    plain.drop()
    assert [each.packet_id for each in rig.stored()] == [1]


def test_a_stored_request_moves_on_until_its_first_timeout_ends(rig):
    rig.client().send(request(timeout=9, payload=b"work"))
    for _ in range(3):
        assert [each.payload for each in rig.stored(GROUP)] == [b"work"]
        rig.wait(3.1)
    assert rig.stored(GROUP) == []


def test_without_a_member_here_it_goes_to_neighbors(rig):
    member, neighbor, requester = rig.subscriber(GROUP), rig.neighbor(), rig.client()
    requester.send(request())
    assert neighbor.got() == []
    member.drop()
    neighbor.send(response(*neighbor.got(), b"far"))
    assert requester.payloads() == [b"far"]


def test_a_neighbors_request_moves_between_members_and_is_never_stored(rig):
    first, second, neighbor = rig.subscriber(GROUP), rig.subscriber(GROUP), rig.neighbor()
    neighbor.send(request(timeout=9, response_destination="127.0.0.1:6000/far"))
    first.drop()
    assert ids(second) == [1]
    second.drop()
    assert [each.request_state for each in neighbor.got()] == [2]
    assert rig.stored() == []


def test_kept_payloads_are_bounded_and_leave_room_for_others():
    rig = Rig(extensions=("shared",), max_total=100_000)
    leaver, greedy, modest = rig.subscriber(GROUP), rig.client(), rig.client()
    greedy.send(*(request(n, payload=bytes(20_000)) for n in range(1, 5)))
    modest.send(request(9, payload=bytes(20_000)))
    heir = rig.subscriber(GROUP)
    assert ids(leaver) == [1, 2, 3, 4, 9]
    leaver.drop()
    assert ids(heir) == [1, 2, 9]
    assert rig.events.count("request not kept") == 2
    rig.wait(6)
    greedy.send(request(5, payload=bytes(45_000)))
    assert rig.events.count("request not kept") == 2


def test_shutdown_hands_out_no_work(rig):
    members = [rig.subscriber(GROUP) for _ in range(2)]
    rig.client().send(request(1), request(2))
    assert [ids(each) for each in members] == [[1], [2]]
    rig.broker.stop()
    assert [[packet.NAME for packet in each.got()] for each in members] == [["DISCONNECT"]] * 2


def test_without_the_extension_the_filter_is_plain():
    rig = Rig()
    member = rig.subscriber(GROUP)
    rig.client().send(message("t"), message(GROUP))
    assert [each.topic for each in member.got()] == [GROUP]
    member.send(Subscribe(packet_id=1, topic_filter="$share/#"))
    assert member.got() == [Suback(packet_id=1, reason=0)]
