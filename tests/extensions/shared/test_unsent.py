"""Work that has not reached a member is not lost with it."""

import pytest

from tbus.codec.wire import LABELS_FILTER, Disconnect, Publish, Subscribe
from tests.reference_broker.rig import MIB, Rig, message, request, response

GROUP = "$share/g/t"


@pytest.fixture
def rig():
    return Rig(extensions=("shared",))


def stalled(rig, *filters):
    """A member whose transport is full, so that all it is sent waits in the broker."""
    member = rig.subscriber(*filters)
    member.reading, member.connection.congested = False, True
    return member


def jobs(count, **fields):
    return [message(payload=b"%d" % n, **fields) for n in range(count)]


def work_of(member):
    member.take(64 * MIB)
    return [int(each.payload[:9].strip()) for each in member.got() if isinstance(each, Publish)]


@pytest.mark.parametrize("goodbye", [None, Disconnect(reason=0), b"\xff\x00"])
def test_the_queue_of_a_member_that_ends_goes_to_the_others(rig, goodbye):
    leaver, heir, plain = stalled(rig, GROUP), rig.subscriber(GROUP), rig.subscriber("t")
    rig.client().send(*jobs(100))
    leaver.send(goodbye) if goodbye else leaver.drop()
    assert (work_of(leaver), sorted(work_of(heir))) == ([], list(range(100)))
    assert work_of(plain) == list(range(100))


def test_the_queue_of_a_member_that_stopped_reading_goes_to_the_others():
    rig = Rig(extensions=("shared",), max_queued=MIB)
    frozen, heir, publisher = stalled(rig, GROUP), rig.subscriber(GROUP), rig.client()
    for number in range(100):
        publisher.send(message(payload=(b"%d" % number).ljust(50_000)))
        rig.wait(0.5)
    assert frozen.closed
    assert (work_of(frozen), sorted(work_of(heir))) == ([], list(range(100)))


def test_with_no_member_left_it_waits_for_its_group_while_its_timeout_runs(rig):
    leaver, publisher = stalled(rig, GROUP), rig.client()
    publisher.send(*(message(payload=b"%d" % n, timeout=n or None) for n in (0, 2, 5, 9)))
    rig.wait(3)
    leaver.drop()
    assert rig.events.count("message dropped") == 2
    assert rig.stored("t") == rig.stored("$share/other/t") == []
    rig.wait(3)
    assert [each.payload for each in rig.stored(GROUP)] == [b"9"]
    assert len(rig.broker.context.store) == 0


def test_stored_messages_that_the_first_member_never_read_go_to_the_next(rig):
    rig.client().send(*jobs(100, timeout=9))
    first = stalled(rig)
    first.send(Subscribe(packet_id=1, topic_filter=GROUP))
    second = rig.subscriber(GROUP)
    first.drop()
    assert (work_of(first), work_of(second)) == ([], list(range(100)))


def test_a_shutdown_writes_the_queues_out(rig):
    members = [stalled(rig, GROUP) for _ in range(2)]
    rig.client().send(*jobs(4))
    rig.broker.stop()
    assert [work_of(each) for each in members] == [[0, 2], [1, 3]]


def test_a_layer_below_can_hand_messages_back(rig):
    first, second = rig.subscriber(LABELS_FILTER, GROUP, "t"), rig.subscriber("$share/h/#")
    held, planner = [GROUP, "$share/h/#", "$share/h/u", "t"], rig.broker.context.planner
    for topic in ("t", "$for//t", "$for/$share%2Fh%2F%23/t"):
        rig.broker.act(lambda: planner.take_back(held, message(topic)), rig.now)  # noqa: B023
    assert [each.topic for each in first.got()] == ["$for/;$share%2Fg%2Ft/t"]
    assert [each.topic for each in second.got()] == ["t", "t"]


def test_a_request_that_only_a_logger_has_left_goes_to_the_next_member(rig):
    member, logger, requester = rig.subscriber(GROUP), rig.subscriber("t"), rig.client()
    requester.send(request(timeout=9))
    member.drop()
    heir = rig.client()
    heir.send(Subscribe(packet_id=1, topic_filter=GROUP))
    heir.send(response(heir.got()[1], b"done"))
    assert (requester.payloads(), len(logger.got())) == ([b"done"], 1)


def test_a_member_that_may_not_answer_gets_messages_and_no_request(rig):
    mute, able, requester = rig.subscriber(GROUP), rig.subscriber(GROUP), rig.client()
    rig.broker.context.may_answer = lambda client, _: client is not mute.connection
    requester.send(message(), message(), request(1, timeout=9), request(2, timeout=9))
    assert [len(each.got()) for each in (mute, able)] == [1, 3]
    able.drop()
    mute.send(Subscribe(packet_id=1, topic_filter=GROUP))
    assert (len(mute.got()), len(rig.stored(GROUP))) == (1, 2)


def test_a_member_that_is_away_has_a_turn_only_if_none_is_present(rig):
    away, present, publisher = rig.subscriber(GROUP), rig.subscriber(GROUP), rig.client()
    rig.broker.context.planner.set_away(away.connection, True)
    publisher.send(*jobs(4))
    present.drop()
    publisher.send(*jobs(1))
    assert (work_of(present), work_of(away)) == ([0, 1, 2, 3], [0])
