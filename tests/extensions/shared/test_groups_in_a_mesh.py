"""A job runs once in each group, and is spread evenly, wherever the members are."""

import functools
import itertools
import random
from collections import Counter

import pytest

from tbus.codec.wire import LABELS_FILTER, Publish, Reqack, Subscribe, Unsubscribe
from tbus.spec.protocols.tbus.extensions.shared import NOTE_PREFIX, Note, Verb
from tests.extensions.errors.test_errors import failure, opted, states
from tests.extensions.shared.mesh_rig import Mesh
from tests.reference_broker.rig import Rig, message, reqack, request, response

GROUP, SHARED, BOTH = "$share/g/t", ("shared",), ("errors", "shared")
JOIN, LEAVE = (kind(packet_id=1, topic_filter=GROUP) for kind in (Subscribe, Unsubscribe))
KINDS = {
    "message": lambda n, **more: message(payload=b"%d" % n, **more),
    "request": lambda n, **more: request(n + 1, payload=b"%d" % n, **more),
}
each_kind = pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)


def join(mesh, *counts, name=GROUP):
    places = [rig for rig, count in zip(mesh.rigs, counts, strict=True) for _ in range(count)]
    members = [rig.subscriber(name) for rig in places]
    mesh.carry()
    return members


def publishes(peer):
    return [each for each in peer.got() if isinstance(each, Publish)]


def work_of(*members):
    return sorted(int(each.payload) for member in members for each in publishes(member))


def note(*fields):
    return Subscribe(packet_id=1, topic_filter=Note(*fields).as_filter())


@each_kind
@pytest.mark.parametrize("timeout", [None, 9])
@pytest.mark.parametrize("counts", [(1, 1), (0, 1, 1), (1, 3, 0), (2, 1, 3, 4), (0, 5)])
def test_each_member_gets_the_same_share_of_a_burst(kind, timeout, counts):
    mesh = Mesh(*[SHARED] * len(counts))
    members = join(mesh, *counts)
    mesh.rigs[0].client().send(*(kind(n, timeout=timeout) for n in range(100)))
    mesh.carry()
    shares = [work_of(each) for each in members]
    assert sorted(itertools.chain(*shares)) == list(range(100))
    assert {len(each) for each in shares} == {100 // len(members)}
    assert not any(len(rig.broker.context.store) for rig in mesh.rigs)


@each_kind
def test_publishers_on_every_broker_spread_evenly_and_are_answered(kind):
    mesh = Mesh(SHARED, SHARED, SHARED)
    members, publishers = join(mesh, 1, 3, 0), [rig.client() for rig in mesh.rigs]
    done = Counter()
    for number in range(120):
        publishers[number % 3].send(sent := kind(number))
        mesh.carry()
        [(member, seen)] = [(each, it) for each in members for it in each.got()]
        done[member] += 1
        if sent.request:
            member.send(response(seen, seen.payload))
            mesh.carry()
            assert publishers[number % 3].payloads() == [sent.payload]
    assert list(done.values()) == [30] * 4


def test_a_busy_broker_is_passed_over():
    mesh = Mesh(SHARED, SHARED)
    (near, far), requester = join(mesh, 1, 1), mesh.rigs[0].client()
    for number in range(1, 7):
        requester.send(request(number))
        mesh.carry()
        for seen in near.got():
            near.send(response(seen))
    assert (len(requester.got()), len(far.got())) == (5, 1)


@each_kind
def test_plain_subscribers_other_groups_and_watchers_get_their_copies_once(kind):
    mesh = Mesh(SHARED, SHARED, SHARED, ())
    group, other = join(mesh, 0, 1, 2, 0), join(mesh, 0, 2, 1, 0, name="$share/h/#")
    plain = [rig.subscriber("t") for rig in mesh.rigs[1:]]
    watcher = mesh.rigs[1].client()
    watcher.send(Subscribe(packet_id=1, topic_filter="$watch/t"))
    mesh.rigs[0].client().send(*map(kind, range(12)))
    mesh.carry()
    for readers in (group, other, [watcher], *([each] for each in plain)):
        assert work_of(*readers) == list(range(12))


def test_a_member_with_a_plain_filter_on_another_broker_does_only_its_share():
    mesh = Mesh(SHARED, SHARED)
    both = mesh.rigs[1].subscriber(LABELS_FILTER, "t", GROUP)
    [near] = join(mesh, 1, 0)
    mesh.rigs[0].client().send(*[message()] * 100)
    mesh.carry()
    assert Counter(each.topic for each in both.got()) == {"t": 50, "$for//t": 50}
    assert len(near.got()) == 50


@each_kind
def test_a_job_for_a_member_that_has_just_left_comes_back(kind):
    mesh = Mesh(SHARED, SHARED, SHARED)
    (leaver, heir), plain = join(mesh, 0, 1, 1), mesh.rigs[1].subscriber("t")
    leaver.send(LEAVE)
    mesh.rigs[0].client().send(*map(kind, range(10)))
    mesh.carry()
    assert work_of(leaver) == []
    assert work_of(heir) == work_of(plain) == list(range(10))


@each_kind
@pytest.mark.parametrize("place", range(3))
def test_with_no_member_left_it_waits_for_one_on_any_broker(kind, place):
    mesh = Mesh(SHARED, SHARED, SHARED)
    [leaver], plain = join(mesh, 0, 1, 0), mesh.rigs[2].subscriber("t")
    leaver.drop()
    mesh.rigs[0].client().send(kind(7, timeout=9))
    mesh.carry()
    (heir := mesh.rigs[place].client()).send(JOIN)
    mesh.carry()
    assert work_of(heir) == work_of(plain) == [7]


@each_kind
def test_what_a_lost_link_did_not_carry_goes_to_other_members(kind):
    mesh = Mesh(SHARED, SHARED)
    (near, far), publisher = join(mesh, 1, 1), mesh.rigs[0].client()
    publisher.send(*map(kind, range(10)))
    mesh.carry()
    for seen in (had := far.got()):
        if seen.request:
            far.send(response(seen))
    mesh.carry()
    publisher.send(*map(kind, range(10, 20)))
    mesh.cut(*mesh.rigs)
    publisher.send(*map(kind, range(20, 30)))
    assert sorted(work_of(near, far) + [int(each.payload) for each in had]) == list(range(30))


def test_a_request_stays_with_its_member_while_the_link_goes_and_comes():
    mesh = Mesh(BOTH, BOTH)
    [member], requester = join(mesh, 0, 1), opted(mesh.rigs[0])
    requester.send(request(timeout=9))
    mesh.carry()
    mesh.cut(*mesh.rigs)
    mesh.link(*mesh.rigs)
    mesh.carry()
    member.send(response(*member.got(), b"done"))
    mesh.carry()
    assert requester.payloads() == [b"done"]


@each_kind
def test_jobs_run_once_while_a_link_comes_up(kind):
    mesh = Mesh(SHARED, SHARED)
    members, publishers = join(mesh, 1, 1), [rig.client() for rig in mesh.rigs]
    mesh.cut(*mesh.rigs)
    mesh.link(*mesh.rigs)
    numbers = itertools.count()
    for pair in (mesh.rigs, mesh.rigs[::-1], mesh.rigs):
        mesh.pass_on(*pair)
        for publisher in publishers:
            publisher.send(kind(next(numbers)), kind(next(numbers)))
    mesh.carry()
    assert work_of(*members) == list(range(12))


@each_kind
@pytest.mark.parametrize("is_carried", [False, True])
def test_stored_jobs_run_once_though_members_join_everywhere_at_once(kind, is_carried):
    mesh = Mesh(SHARED, SHARED, SHARED)
    mesh.rigs[0].client().send(*(kind(n, timeout=9) for n in range(10)))
    if is_carried:
        mesh.carry()
    members = [rig.client() for rig in mesh.rigs[1:]]
    for member in members:
        member.send(JOIN)
    mesh.carry()
    assert work_of(*members) == list(range(10))
    assert len(mesh.rigs[0].broker.context.store) == 0


@each_kind
def test_stored_jobs_go_out_when_a_broker_with_members_links(kind):
    mesh = Mesh(SHARED, SHARED)
    mesh.cut(*mesh.rigs)
    members = join(mesh, 0, 2)
    mesh.rigs[0].client().send(*(kind(n, timeout=9) for n in range(4)))
    mesh.link(*mesh.rigs)
    mesh.carry()
    assert [work_of(each) for each in members] == [[0, 2], [1, 3]]


def test_the_queue_of_a_brokers_last_member_goes_to_another_broker():
    mesh = Mesh(SHARED, SHARED, ("shared", "operators"))
    (leaver, heir), plain = join(mesh, 0, 1, 1), mesh.rigs[2].subscriber("t")
    counter = mesh.rigs[2].subscriber("$SUM/t")
    leaver.connection.congested = True
    mesh.rigs[0].client().send(*map(KINDS["message"], range(10)))
    mesh.carry()
    counter.got()
    leaver.drop()
    mesh.carry()
    assert work_of(heir) == work_of(plain) == list(range(10))
    assert counter.got() == []


def test_a_request_moves_from_broker_to_broker_and_its_cancel_follows():
    mesh = Mesh(BOTH, BOTH, BOTH)
    members, requester = join(mesh, 1, 2, 1), opted(mesh.rigs[0])
    requester.send(request())
    for _ in range(3):
        mesh.carry()
        [holder] = [each for each in members if each.got()]
        holder.drop()
        members.remove(holder)
    mesh.carry()
    requester.send(reqack(6))
    mesh.carry()
    assert [type(each) for each in members[0].got()] == [Publish, Reqack]
    assert requester.got() == []


@pytest.mark.parametrize(("timeout", "expected"), [(None, [129]), (9, [])])
def test_responder_gone_comes_only_when_no_broker_has_a_member(timeout, expected):
    mesh = Mesh(BOTH, BOTH, BOTH)
    members, requester = join(mesh, 0, 1, 1), opted(mesh.rigs[0])
    requester.send(request(timeout=timeout))
    for member in members:
        mesh.carry()
        assert (len(member.got()), requester.got()) == (1, [])
        member.drop()
    mesh.carry()
    assert states(requester) == expected


def test_a_failure_on_another_broker_is_reported_and_final():
    mesh = Mesh(BOTH, BOTH, BOTH)
    failing, spare = (opted(rig, GROUP) for rig in mesh.rigs[1:])
    mesh.carry()
    (requester := opted(mesh.rigs[0])).send(request(timeout=9))
    mesh.carry()
    failing.send(failure(*failing.got(), "why"))
    mesh.carry()
    assert [(each.request_state, each.reason_string) for each in requester.got()] == [(128, "why")]
    assert spare.got() == []


def test_a_broker_whose_members_may_not_answer_hands_requests_back():
    mesh = Mesh(BOTH, BOTH, BOTH)
    (mute, able), requester = join(mesh, 0, 1, 1), opted(mesh.rigs[0])
    mesh.rigs[1].broker.context.may_answer = lambda *_: False
    requester.send(*(KINDS["request"](n, timeout=9) for n in range(4)))
    mesh.carry()
    assert work_of(able) == list(range(4))
    able.drop()
    mesh.carry()
    assert (mute.got(), requester.got(), len(mesh.rigs[0].broker.context.store)) == ([], [], 4)


def test_members_that_are_away_yield_to_those_of_another_broker():
    mesh = Mesh(SHARED, SHARED, SHARED)
    members, publisher = join(mesh, 1, 1, 1), mesh.rigs[0].client()
    for rig, member in zip(mesh.rigs[:2], members, strict=False):
        set_away = rig.broker.context.planner.set_away
        rig.broker.act(functools.partial(set_away, member.connection, True), rig.now)
    mesh.carry()
    publisher.send(*[message()] * 6)
    mesh.carry()
    assert [len(each.got()) for each in members] == [0, 0, 6]


def test_a_plain_neighbor_is_sent_one_hello_and_then_plain_tbus():
    rig = Rig(extensions=SHARED)
    rig.subscriber(GROUP)
    caller = rig.neighbor()
    rig.broker.join("127.0.0.1:7000", rig.now)
    called = rig.answer_dial("127.0.0.1:7000")
    assert called.got()[1:] == [note(Verb.HELLO)]
    called.send(b"\x20\x02\x00\x00")
    caller.got()
    rig.client("member", GROUP).send(message())
    for neighbor in (caller, called):
        assert neighbor.got() == [Subscribe(packet_id=1, topic_filter="t"), message()]


def test_a_request_from_a_plain_broker_reaches_one_member_on_each_other():
    mesh = Mesh((), SHARED, SHARED)
    members, requester = join(mesh, 0, 2, 2), mesh.rigs[0].client()
    requester.send(request())
    mesh.carry()
    for first in members[::2]:
        first.send(response(*first.got(), b"done"))
    mesh.carry()
    assert (requester.payloads(), work_of(*members)) == ([b"done"], [])


def test_a_joining_member_fetches_what_a_plain_neighbor_stored():
    mesh = Mesh((), SHARED)
    plain, sharing = mesh.rigs
    plain.client().send(message("a/b", b"m", timeout=9), request(1, "a/c", timeout=9, payload=b"r"))
    mesh.carry()
    member = sharing.client()
    member.send(Subscribe(packet_id=1, topic_filter="$share/g/a/#"))
    mesh.carry()
    assert [each.payload for each in member.got()[1:]] == [b"m", b"r"]
    assert plain.stored("a/#") == []


def test_other_topics_keep_the_fast_path_on_both_sides():
    mesh = Mesh(SHARED, SHARED)
    publisher = mesh.rigs[0].client()
    publisher.send(message(), message())
    join(mesh, 0, 1)
    publisher.send(message("other"), message())
    mesh.carry()
    first, second = (rig.broker.context.routes for rig in mesh.rigs)
    for routes in (first.from_clients, second.from_neighbors):
        assert [region for _, region in routes] == [b"#"]  # and none for the group's "t"


@pytest.mark.parametrize(
    "text",
    ["", "members", "members/x/$share/g/t", "members/-1/$share/g/t", "members/1/t", "new/1/",
     "members/1/$share/g/a#", f"members/{'9' * 5000}/$share/g/t", "back/7/", "took/7/"],
)  # fmt: skip
def test_a_note_that_makes_no_sense_changes_nothing(text):
    rig = Rig(extensions=SHARED)
    neighbor = rig.neighbor()
    neighbor.send(note(Verb.HELLO), Subscribe(packet_id=1, topic_filter=NOTE_PREFIX + text))
    rig.client().send(message())
    assert neighbor.got() == [note(Verb.HELLO), message()]


def test_what_a_neighbor_can_make_a_broker_keep_is_bounded():
    rig = Rig(extensions=SHARED, max_total=10_000)
    neighbor = rig.neighbor()
    neighbor.send(note(Verb.HELLO), *(note(Verb.MEMBERS, 1, f"$share/g/{n}") for n in range(25)))
    rig.client().send(*[message("1")] * 25)
    assert rig.events.count("group ignored") == rig.events.count("message not kept") == 6
    neighbor.send(*[note(Verb.SKIP)] * 25)
    assert neighbor.closed


@pytest.mark.parametrize("seed", range(12))
def test_in_any_order_of_events_each_job_runs_once_and_leaves_nothing(seed):
    chance, mesh = random.Random(seed), Mesh(BOTH, BOTH, BOTH)
    publishers = [opted(rig) for rig in mesh.rigs]
    members, ran, requested, count = [], [], [], 0

    def work(member):
        for seen in publishes(member):
            ran.append(int(seen.payload))
            if seen.request:
                member.send(response(seen, seen.payload))

    for _ in range(400):
        match chance.randrange(12):
            case 0:
                members.append(chance.choice(mesh.rigs).client())
                members[-1].send(JOIN)
            case 1 | 2 if members:
                leaver = members.pop(chance.randrange(len(members)))
                work(leaver)
                leaver.send(LEAVE) if chance.random() < 0.5 else leaver.drop()
            case 3 if members:
                work(chance.choice(members))
            case 4 | 5:
                sent = chance.choice(list(KINDS.values()))(count, timeout=9)
                chance.choice(publishers).send(sent)
                requested += [count] * sent.request
                count += 1
            case _ if busy := mesh.busy():
                mesh.pass_on(*chance.choice(busy))
    members.append(mesh.rigs[0].client())
    members[-1].send(JOIN)
    mesh.carry()
    for member in members:
        work(member)
    mesh.carry()
    assert sorted(ran) == list(range(count))
    assert sorted(int(it.payload) for each in publishers for it in each.got()) == requested
    for rig in mesh.rigs:
        table, shared = rig.broker.requests.table, rig.extensions[-1]
        assert (table.room, table.held) == (rig.broker.context.settings.max_total, {})
        assert not (
            shared._redelivery._kept or shared._redelivery._unassigned or shared._unsent._stored
        )
        assert shared._peers._messages_size == len(rig.broker.context.store) == 0
        assert not any(peer.assignments for peer in shared._peers._peers.values())
