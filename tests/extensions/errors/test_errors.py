import random

import pytest

from tbus.codec import codec_for
from tbus.codec.tbus.layered import extended_wire
from tbus.codec.wire import Disconnect, Publish, Reqack, Suback, Subscribe, Unsubscribe
from tbus.spec.protocols.tbus.extensions.errors import ERRORS_TOPIC, NEIGHBOR_FILTER
from tests.extensions.shared.mesh_rig import Mesh
from tests.reference_broker.rig import Rig, message, reqack, request, response

GROUP, ERRORS, BOTH = "$share/g/t", ("errors",), ("errors", "shared")
OPT_IN = Subscribe(packet_id=1, topic_filter=ERRORS_TOPIC)


@pytest.fixture
def rig():
    return Rig(extensions=BOTH)


def opted(rig, *filters, name=None):
    peer = rig.client(name, *filters)
    peer.send(OPT_IN)
    assert peer.got() == [message(ERRORS_TOPIC), Suback(packet_id=1, reason=0)]
    return peer


def failure(seen, reason=None, extensions=BOTH):
    codec = codec_for(None, extensions)
    return codec.encode(
        extended_wire(codec).Reqack(
            packet_id=seen.packet_id,
            request_state=128,
            response_destination=seen.response_destination,
            reason_string=reason,
        )
    )


def states(peer):
    return [each.request_state for each in peer.got()]


def test_opting_in_and_the_topic_are_hidden_from_others(rig):
    watcher, neighbor = rig.subscriber("$SYS/#"), rig.neighbor()
    client = opted(rig)
    client.send(message(ERRORS_TOPIC, timeout=9), request(1, ERRORS_TOPIC, timeout=9))
    neighbor.send(message(ERRORS_TOPIC), request(1, ERRORS_TOPIC, response_destination="far"))
    assert states(client) == [130]
    assert watcher.got() == neighbor.got() == rig.stored("$SYS/#") == []
    assert rig.events.count("publish refused") == 4


def test_no_greeting_comes_with_a_refusal():
    client = Rig(extensions=ERRORS, max_subscriptions=1).subscriber("t")
    client.send(OPT_IN, request(1, "nobody"))
    assert [each.reason for each in client.got()] == [128]


def test_a_report_from_a_plain_client_is_treated_as_in_plain_tbus(rig):
    requester, responder = opted(rig), rig.subscriber("t")
    requester.send(request())
    [seen] = responder.got()
    responder.send(failure(seen))
    assert requester.got() == []
    responder.send(failure(seen, "why"))
    assert [(type(each), each.reason) for each in responder.got()] == [(Disconnect, 128)]


def test_the_first_reason_is_kept_and_cut(rig):
    requester, responders = opted(rig, name="me"), [opted(rig, "t") for _ in range(2)]
    requester.send(request())
    for responder, letter in zip(responders, "ab", strict=True):
        responder.send(failure(*responder.got(), letter * 5000))
    [error] = requester.got()
    assert (error.reason_string, error.response_destination, error.topic) == ("a" * 1024, "me", "t")


def test_a_later_eviction_is_still_reqack_10(rig):
    rig.limit_store(1)
    requester = opted(rig)
    requester.send(request(1, timeout=9), request(2, timeout=9))
    assert [(each.packet_id, each.request_state) for each in requester.got()] == [(1, 10)]


def test_what_cannot_be_stored_but_was_forwarded_is_no_no_responder(rig):
    rig.limit_store(0)
    requester, _ = opted(rig), rig.neighbor()
    requester.send(request(timeout=9))
    assert states(requester) == [10]


@pytest.mark.parametrize(("wait", "clean_start"), [(0, True), (10, False)])
def test_a_waiting_error_ends_with_its_request(rig, wait, clean_start):
    requester, responder = opted(rig, name="me"), rig.subscriber("t")
    requester.send(request(timeout=9))
    requester.drop()
    responder.drop()
    rig.wait(wait)
    returned = rig.client("me", clean_start=clean_start)
    returned.send(OPT_IN)
    assert [type(each) for each in returned.got()] == [Publish, Suback]


@pytest.mark.parametrize(
    ("timeout", "limit", "expected"), [(None, 9, [129]), (9, 9, []), (9, 0, [129])]
)
def test_redelivery_and_storage_come_before_responder_gone(rig, timeout, limit, expected):
    rig.limit_store(limit)
    requester, first, second = opted(rig), rig.subscriber(GROUP), rig.subscriber(GROUP)
    requester.send(request(timeout=timeout))
    first.drop()
    assert (len(second.got()), requester.got()) == (1, [])
    second.drop()
    assert states(requester) == expected


def test_a_members_failure_is_final_for_its_group(rig):
    requester, member, spare = opted(rig), opted(rig, GROUP), opted(rig, GROUP)
    plain = rig.subscriber("t")
    requester.send(request(timeout=9))
    member.send(failure(*member.got()))
    member.drop()
    assert requester.got() == []
    plain.drop()
    assert (states(requester), spare.got(), rig.stored()) == ([128], [], [])


def test_errors_cross_links_when_the_last_broker_has_given_up():
    mesh = Mesh(ERRORS, ERRORS, ERRORS)
    requester, near, far = opted(mesh.rigs[0]), opted(mesh.rigs[1], "t"), opted(mesh.rigs[2], "t")
    mesh.carry()
    requester.send(request(1, "nobody"), request(2, "nobody", timeout=9), request(3, timeout=9))
    mesh.carry()
    assert [(each.packet_id, each.request_state) for each in requester.got()] == [(1, 130)]
    near.send(failure(*near.got(), "why", ERRORS))
    mesh.carry()
    mesh.rigs[0].wait(4)
    assert requester.got() == []
    far.drop()
    mesh.carry()
    assert [(each.request_state, each.reason_string) for each in requester.got()] == [(128, "why")]


def test_a_stored_request_that_a_neighbor_fetches_can_fail_there():
    mesh = Mesh(ERRORS, ERRORS)
    requester, responder = opted(mesh.rigs[0]), opted(mesh.rigs[1])
    requester.send(request(timeout=9))
    mesh.carry()
    responder.send(Subscribe(packet_id=1, topic_filter="t"))
    mesh.carry()
    responder.drop()
    mesh.carry()
    assert states(requester) == [129]


def test_a_plain_neighbor_is_asked_once_and_never_ruled_out(rig):
    neighbor, requester = rig.neighbor(), opted(rig)
    rig.client().send(request())
    assert [type(each) for each in neighbor.got()] == [Publish]
    requester.send(request(1), request(2))
    question, first, _ = neighbor.got()
    assert question == Subscribe(packet_id=1, topic_filter=NEIGHBOR_FILTER)
    rig.wait(4)
    neighbor.send(response(first, b"late"))
    rig.wait(4)
    assert requester.payloads() == [b"late"]


def test_a_silent_neighbor_holds_a_failure_back_for_three_seconds(rig):
    requester, _ = opted(rig), rig.neighbor()
    requester.send(request(timeout=9))
    rig.wait(1)
    assert rig.stored()
    rig.wait(1.9)
    assert requester.got() == []
    rig.wait(0.2)
    assert states(requester) == [129]


def test_a_neighbor_cannot_fail_what_it_was_not_sent(rig):
    requester, responder, neighbor = opted(rig), rig.subscriber("t"), rig.neighbor()
    requester.send(request(1, "elsewhere"), request(2))
    neighbor.send(failure(*responder.got(), "not mine"))
    responder.drop()
    assert states(requester) == [129]


@pytest.mark.parametrize("seed", range(20))
def test_in_any_order_of_events_a_request_ends_once_and_leaves_nothing(rig, seed):
    chance, requester, workers, seen = random.Random(seed), opted(rig), [], {}
    rig.limit_store(3)
    for number in range(1, 300):
        worker = chance.choice(workers) if workers else None
        if worker:
            seen[worker] += [each for each in worker.got() if isinstance(each, Publish)]
        match chance.randrange(9):
            case 0:
                workers.append(worker := opted(rig))
                seen[worker] = []
                for each in chance.sample([GROUP, "$share/h/#", "t"], chance.randint(1, 2)):
                    worker.send(Subscribe(packet_id=1, topic_filter=each))
            case 1 if worker:
                workers.remove(worker)
                worker.drop()
            case 2 if worker and seen[worker]:
                worker.send(chance.choice([failure, response])(chance.choice(seen[worker])))
            case 3 if worker:
                worker.send(Unsubscribe(packet_id=1, topic_filter=GROUP))
            case 4:
                requester.send(reqack(6, chance.randint(1, number)))
            case 5:
                rig.wait(chance.random())
            case _:
                requester.send(request(number, timeout=chance.choice([None, 4])))
    endings = [each.packet_id for each in requester.got() if isinstance(each, Publish | Reqack)]
    assert endings and len(endings) == len(set(endings))
    rig.wait(6)
    table = rig.broker.requests.table
    assert (table.room, table.held) == (rig.broker.context.settings.max_total, {})
    redelivery, reporter, _ = rig.broker.requests._observers
    assert not (redelivery._kept or redelivery._size or reporter._progress or reporter._unreported)
