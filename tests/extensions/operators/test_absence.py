"""Statistics while their subscriber is away, and after a restart (OP-23)."""

import asyncio
from types import SimpleNamespace

import pytest

from tbus.codec.wire import Unsubscribe
from tbus.spec.protocols.tbus.extensions.operators import RESUME_PREFIX
from tests.extensions.operators.steps import Bench, outline, results

WINDOW = "$TMPSUM;00:02:00/t"


def resumed(bench, topic_filter, client_id="display"):
    return bench.client(client_id, RESUME_PREFIX + topic_filter, topic_filter)


@pytest.mark.parametrize("comes_back", [resumed, lambda bench, it: bench.client("another", it)])
def test_a_window_goes_on_through_a_reconnect(comes_back):
    bench = Bench()
    first = bench.client("display", WINDOW)
    bench.publish("t", 1)
    first.drop()
    bench.wait(3000)
    bench.publish("t", 2)
    second = comes_back(bench, WINDOW)
    bench.wait(3000)
    bench.publish("t", 4)
    assert outline(second) == "7"


def test_periods_that_end_meanwhile_go_to_the_same_client_id_once():
    bench, topic_filter = Bench(), "$QUARTERHOURLYSUM/t"
    bench.client("display", topic_filter).drop()
    for values in (1, 2), ("x",), (4,):
        bench.publish("t", *values)
        bench.wait(900)
    stranger, back = bench.subscriber(topic_filter), resumed(bench, topic_filter)
    bench.wait(1)
    assert (outline(stranger), outline(back)) == ("", "3 ? 4")
    back.drop()
    back = resumed(bench, topic_filter)
    bench.wait(1)
    assert outline(back) == ""


def test_more_results_than_are_kept_for_the_absent_end_in_a_notice():
    bench, topic_filter = Bench(), "$GT;0$QUARTERHOURLYSUM/+"
    bench.client("display", topic_filter).drop()
    for number in range(1000):
        bench.publish(f"t{number}", 1)
    bench.wait(900)
    back = resumed(bench, topic_filter)
    bench.wait(1)
    *kept, notice = results(back)
    assert set(kept) == {"1"} and "than are kept" in notice


def test_a_statistic_ends_an_hour_after_its_last_subscriber_and_a_rule_at_once():
    bench = Bench()
    first = bench.subscriber("$SUM/+", "$DAILYSUM/+", "$TMPSUM;01:00:00/+", "$GT;0/+")
    bench.publish("a", 1)
    first.send(Unsubscribe(packet_id=2, topic_filter="$SUM/+"))
    first.drop()
    assert len(bench.operators.computations) == 3
    bench.wait(3700)
    assert (bench.operators.computations, bench.operators.environment.room.used) == ({}, 0)
    assert bench.broker.next_wake() is None


def test_one_who_was_away_too_long_is_told_even_without_resuming():
    bench = Bench()
    bench.client("display", WINDOW).drop()
    bench.publish("t", 1)
    bench.wait(3700)
    back = bench.client("display", WINDOW)
    bench.publish("t", 2)
    assert outline(back) == "? 2"


def test_the_absent_give_up_their_place():
    bench = Bench(max_expressions=2)
    bench.subscriber("$SUM/present")
    bench.client("display", WINDOW).drop()
    assert [bench.answer(f"$SUM/{level}").reason for level in "ab"] == [0, 128]


def test_the_absent_give_up_their_bytes():
    bench = Bench(max_buffered=11_000)
    bench.client("display", "$COUNT/#").drop()
    present = bench.subscriber("$COUNT/new/+")
    for number in range(10):
        bench.publish(f"old/{number}", 1)
    for number in range(10):
        bench.publish(f"new/{number}", 1)
    assert outline(present) == "1 2 3 4 5 6 7 8 9 10"
    back = bench.client("display", "$COUNT/#")
    bench.wait(1)
    assert outline(back) == "?"


def test_after_a_restart_a_resumed_window_is_withheld_until_it_is_whole():
    bench = Bench()
    newcomer, first, second = bench.subscriber(WINDOW), *(resumed(bench, WINDOW, n) for n in "ab")
    bench.wait(3600)
    bench.publish("t", 1)
    assert list(map(outline, (newcomer, first, second))) == ["1", "? ?", "? ?"]
    second.send(Unsubscribe(packet_id=2, topic_filter=WINDOW))
    second.got()
    bench.answer(WINDOW, second)
    bench.publish("t", 2)
    bench.wait(3601)
    bench.publish("t", 4)
    assert list(map(outline, (newcomer, first, second))) == ["3 7", "? 7", "3 7"]


def test_after_a_restart_the_broken_period_has_no_result_and_last_values_a_notice():
    bench = Bench("2018-02-21 22:30")
    period, last = resumed(bench, "$HOURLYSUM/t"), resumed(bench, "$SUM/t", "other")
    bench.publish("t", 1)
    bench.wait(1800)
    bench.publish("t", 2)
    assert outline(last) == "? 1 2"
    bench.wait(3600)
    assert outline(period) == "? ? 2"


def test_a_subscription_that_a_session_store_restored_counts_as_resumed():
    bench = Bench()
    restored = bench.subscriber(WINDOW)

    async def begin_to_listen():
        server = SimpleNamespace(act=lambda step: bench.broker.act(step, bench.now))
        async with bench.operators.running(server):
            newcomer = bench.subscriber(WINDOW)
            bench.publish("t", 1)
            assert (outline(restored), outline(newcomer)) == ("? ?", "1")

    asyncio.run(begin_to_listen())
