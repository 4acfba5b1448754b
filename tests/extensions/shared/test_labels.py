"""A member that reads labels does its share of the work, whatever else it holds."""

import pytest

from tbus.codec.wire import LABELS_FILTER, Publish, Unsuback, Unsubscribe
from tests.reference_broker.rig import MIB, Rig, message, request, response

GROUP, OTHER = "$share/g/jobs/#", "$share/h/jobs/a"
FOR_GROUP, FOR_OTHER = "$for/$share%2Fg%2Fjobs%2F%23/jobs/a", "$for/$share%2Fh%2Fjobs%2Fa/jobs/a"
FOR_PLAIN = "$for//jobs/a"
KINDS = [lambda _: message("jobs/a"), lambda number: request(number + 1, "jobs/a")]


@pytest.fixture
def rig():
    return Rig(extensions=("shared",))


def topics(peer):
    return [each.topic for each in peer.got()]


@pytest.mark.parametrize("sender", [Rig.client, Rig.neighbor])
def test_a_member_with_a_plain_filter_gets_every_copy_and_half_of_the_work(rig, sender):
    both, other = rig.subscriber(LABELS_FILTER, "jobs/#", GROUP), rig.subscriber(GROUP)
    sender(rig).send(*[message("jobs/a")] * 100)
    assert topics(both) == ["jobs/a", FOR_PLAIN] * 50
    assert topics(other) == ["jobs/a"] * 50


def test_its_requests_are_shared_too(rig):
    both, other = rig.subscriber(LABELS_FILTER, "jobs/#", GROUP), rig.subscriber(GROUP)
    requester, seen = rig.client(), []
    for number in range(1, 5):
        requester.send(request(number, "jobs/a"))
        seen += both.got()
        both.send(response(seen[-1]))
    assert [each.topic for each in seen] == ["jobs/a", FOR_PLAIN] * 2
    assert (len(other.got()), len(requester.got())) == (2, 4)


def test_its_plain_copies_of_open_requests_are_no_load(rig):
    both, other = rig.subscriber(LABELS_FILTER, "jobs/#", GROUP), rig.subscriber(GROUP)
    rig.client().send(*(request(number, "jobs/a") for number in range(1, 101)))
    assert (topics(both), len(other.got())) == (["jobs/a", FOR_PLAIN] * 50, 50)
    rig.wait(6)
    assert rig.extensions[0]._planner.load_of(both.connection) == 0


def test_a_listener_gets_a_request_to_answer_only_in_its_turn(rig):
    listener = rig.subscriber(LABELS_FILTER, "$listen/jobs/#", "jobs/#", GROUP)
    other = rig.subscriber(GROUP)
    rig.client().send(request(1, "jobs/a"), request(2, "jobs/a"))
    seen = [(each.topic, each.response_destination is None) for each in listener.got()]
    assert (seen, topics(other)) == ([("jobs/a", False), (FOR_PLAIN, True)], ["jobs/a"])


@pytest.mark.parametrize("kind", KINDS)
def test_in_overlapping_groups_each_job_runs_once_in_each(rig, kind):
    members = [rig.subscriber(LABELS_FILTER, *it) for it in ([GROUP], [GROUP, OTHER], [OTHER])]
    rig.client().send(*map(kind, range(10)))
    seen = [topics(each) for each in members]
    assert (set(seen[0]), set(seen[2])) == ({FOR_GROUP}, {FOR_OTHER})
    in_group = [sum(it in ("jobs/a", FOR_GROUP) for it in each) for each in seen[:2]]
    in_other = [sum(it in ("jobs/a", FOR_OTHER) for it in each) for each in seen[1:]]
    assert sum(in_group) == sum(in_other) == 10
    assert min(in_group + in_other) >= 3


def test_a_member_without_labels_stands_for_all_of_its_groups(rig):
    labelled, old = rig.subscriber(LABELS_FILTER, GROUP), rig.subscriber(GROUP, OTHER)
    others = [rig.subscriber(LABELS_FILTER, OTHER) for _ in range(2)]
    rig.client().send(*(message("jobs/a", b"%d" % n) for n in range(12)))
    of_old, everything = old.payloads(), sorted(b"%d" % n for n in range(12))
    assert sorted(of_old + labelled.payloads()) == everything
    assert sorted(of_old + others[0].payloads() + others[1].payloads()) == everything


def test_a_request_that_moves_to_one_who_has_its_plain_copy_is_for_the_group_alone(rig):
    leaver, heir = rig.subscriber(GROUP), rig.subscriber(LABELS_FILTER, "jobs/#", GROUP)
    requester = rig.client()
    requester.send(request(1, "jobs/a"))
    leaver.drop()
    first, second = heir.got()
    assert (first.topic, second.topic) == (FOR_PLAIN, FOR_GROUP.replace("/", "/;", 1))
    heir.send(response(second, b"done"))
    assert requester.payloads() == [b"done"]
    assert rig.broker.requests.table.held == {}


def test_the_unsuback_is_behind_the_work_and_later_copies_are_no_work(rig):
    member, publisher = rig.subscriber(LABELS_FILTER, "jobs/#", GROUP), rig.client()
    member.reading = False
    for priority in (False, False, True, False):
        publisher.send(message("jobs/a", priority=priority))
    rig.subscriber(GROUP)
    member.send(Unsubscribe(packet_id=1, topic_filter=GROUP))
    publisher.send(message("jobs/a", priority=True))
    member.take(MIB)
    *before, last = member.got()
    assert type(last) is Unsuback
    assert (
        sorted(it.topic for it in before if isinstance(it, Publish)) == [FOR_PLAIN] + ["jobs/a"] * 4
    )
