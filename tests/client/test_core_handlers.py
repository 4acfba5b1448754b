"""Which handlers get a PUBLISH, and whose answer counts."""

import itertools

import pytest

import tbus.client
from tbus.codec import wire
from tests.client.rig import Rig, request

BY_RANK = ["x/y", "$share/g/x/y", "x/y/#", "x/#", "$share/g/x/#", "#"]


@pytest.mark.parametrize("silent", range(len(BY_RANK)))
@pytest.mark.parametrize("step", [1, -1])
def test_most_specific_answer_counts_whichever_handler_ends_first(silent, step):
    rig = Rig()
    for place, name in enumerate(BY_RANK):
        answer = name.encode() if place >= silent else None
        rig.subscribe(name, lambda _, it=answer: it)
    rig.receive(request("x/y"))
    ready = rig.core.inbox.ready
    queues = sorted(ready, key=lambda queue: step * BY_RANK.index(queue.topic_filter))
    ready.clear()
    ready.extend(queues)
    rig.run_handlers()
    assert [each.payload.decode() for each in rig.sent()] == [BY_RANK[silent]]


def test_answer_waits_for_no_wider_handler_and_no_listener():
    rig = Rig()
    rig.subscribe("x/y", print, answers=False)
    rig.subscribe("x/#", lambda _: b"answer")
    rig.subscribe("#", print)
    rig.receive(request("x/y"))
    ready = rig.core.inbox.ready
    ready.popleft(), ready.pop()
    rig.run_handlers()
    assert [each.payload for each in rig.sent()] == [b"answer"]


def test_answer_is_released_when_a_more_specific_filter_ends():
    rig = Rig()
    rig.subscribe("x/y", print)
    rig.subscribe("#", lambda _: b"wide")
    rig.receive(request("x/y"))
    rig.core.inbox.ready.reverse()
    rig.core.unsubscribe("x/y", 0)
    rig.run_handlers()
    assert rig.sent()[-1].payload == b"wide"


def test_listener_says_so_and_alone_gets_what_cannot_be_answered():
    rig, seen = Rig(), []
    assert rig.subscribe("#", seen.append, answers=False) == ["$listen/#", "#"]
    rig.subscribe("x", lambda _: b"no")
    rig.receive(request("x", destination=None))
    rig.run_handlers()
    assert [each.is_request for each in seen] == [True] and rig.sent() == []
    assert rig.subscribe("#", print) == ["$listen/#"]
    rig.subscribe("#", print, answers=False)
    rig.core.unsubscribe("#", 0)
    assert rig.acknowledge(rig.sent()) == ["#", "$listen/#"]


def test_broker_that_takes_a_watch_for_a_plain_filter_is_an_error():
    rig = Rig()
    outcome = rig.core.subscribe("$watch/#", print, 0)
    rig.acknowledge(rig.sent())
    assert isinstance(outcome.error, tbus.client.Refused)
    assert [each.NAME for each in rig.sent()] == ["UNSUBSCRIBE"]


def test_member_handles_all_that_comes_before_its_unsuback():
    rig, done, numbers = Rig(), [], itertools.count()
    assert rig.subscribe("$share/g/j", done.append) == ["$SYS/labels", "$share/g/j"]

    def job():
        rig.receive(wire.Publish(topic="j", payload=b"%d" % next(numbers)))

    job()
    rig.core.unsubscribe("$share/g/j", 0)
    job()
    rig.acknowledge(rig.sent())
    job()
    rig.core.stop(0, "", 0)
    assert rig.core.inbox.unfinished_jobs == 2
    rig.run_handlers()
    assert [each.payload for each in done] == [b"0", b"1"]
    assert rig.core.inbox.unfinished_jobs == 0


def test_member_that_comes_back_before_its_unsuback_stays():
    rig = Rig()
    rig.subscribe("$share/g/j", print)
    rig.core.unsubscribe("$share/g/j", 0)
    assert rig.subscribe("$share/g/j", print) == ["$share/g/j"] * 2
    assert list(rig.core.inbox.queues) == ["$share/g/j"]


def test_reconnection_repeats_what_the_broker_must_know():
    rig = Rig(reconnect=True)
    rig.subscribe("a", print, answers=False)
    rig.subscribe("$SUM/k/+", print)
    rig.core.socket_failed(None, 0)
    rig.redial(0)
    expected = ["$listen/a", "a", "$SYS/labels", "$resume/$SUM/k/+", "$SUM/k/+"]
    assert rig.acknowledge(rig.sent()) == expected
