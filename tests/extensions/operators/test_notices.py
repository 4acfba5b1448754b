"""When a statistic is withheld, when it is right again, and how its subscriber is told."""

import random
import tracemalloc
from decimal import Decimal

import pytest

from tbus.codec import wire
from tbus.reference_broker.extensions.operators.buffers import BufferLimits, Reading, Window
from tests.extensions.operators.steps import NOTICE, Bench, outline, results
from tests.reference_broker.rig import MIB, message


def test_last_values_are_right_again_when_the_topic_sends_a_number():
    bench = Bench()
    total, count = bench.subscriber("$SUM/+"), bench.subscriber("$COUNT$GT;5/+")
    for topic, payload in ("a", 7), ("b", 8), ("b", "2,500"), ("a", 9), ("b", 2):
        bench.publish(topic, payload)
    assert (outline(total), outline(count)) == ("7 15 ? ? 11", "1 2 ? ? 1")


def test_the_expiry_of_a_last_value_is_told_when_it_happens():
    bench = Bench(last_value_seconds=10)
    subscriber = bench.subscriber("$SUM/+")
    bench.publish("a", 1)
    bench.wait(5)
    bench.publish("b", 2)
    bench.publish("c", "off")
    bench.wait(5)
    assert outline(subscriber) == "1 3 ?"
    bench.wait(1.1)
    assert "'a' has expired" in results(subscriber)[0]
    bench.wait(10)
    bench.publish("d", 4)
    assert outline(subscriber) == "? 4"


def test_an_extreme_of_nothing_is_taken_back():
    bench = Bench()
    subscriber = bench.subscriber("$MAX$GT;30/t")
    bench.publish("t", 40, 20, 20)
    assert outline(subscriber) == "40 ?"


def test_a_window_is_right_again_when_the_unreadable_payload_has_left_it():
    bench = Bench()
    subscriber = bench.subscriber("$TMPSUM;00:00:01/t")
    bench.publish("t", 1, "99 C")
    bench.wait(60)
    bench.publish("t", 2)
    bench.wait(0.1)
    bench.publish("t", 4)
    assert outline(subscriber) == "1 ? ? 6"


def test_an_unreadable_payload_costs_its_period_and_is_told_at_once():
    bench = Bench()
    blocks = ("$HOURLYSUM", "$MAX$HOURLYSUM", "$GT;0$HOURLYSUM")
    subscribers = [bench.subscriber(f"{block}/+") for block in blocks]
    bench.publish("a", 1, "x", "y", 2)
    bench.publish("b", 4)
    assert list(map(outline, subscribers)) == ["?"] * 3
    bench.wait(3600)
    assert list(map(outline, subscribers)) == ["?", "?", "? 4"]
    bench.publish("a", 8)
    bench.wait(3600)
    assert list(map(outline, subscribers)) == ["8"] * 3


@pytest.mark.parametrize("block", ["$GT;5", "$GT;5$SUM", "$TMPSUM;00:01:00"])
def test_notices_are_no_flood_and_account_for_everything(block):
    bench = Bench()
    subscriber = bench.subscriber(f"{block}/t")
    for _ in range(30):
        bench.publish("t", *["x"] * 50)
        bench.wait(1)
    bench.wait(10)
    notices = results(subscriber)
    more = [int(each.split("(and ")[1].split()[0]) for each in notices if "(and " in each]
    assert len(notices) <= 24 and len(notices) + sum(more) == 1500


def test_a_statistic_is_taken_back_at_once_however_many_notices_came_before():
    bench = Bench()
    subscriber = bench.subscriber("$SUM/t")
    bench.publish("t", *["x"] * 50, 1, "x", "x", 2)
    bench.wait(60)
    assert outline(subscriber).endswith("? 1 ? ? 2")


def test_12_000_topics_are_counted():
    bench = Bench()
    subscriber = bench.subscriber("$COUNT/+")
    bench.sensor.send(*(message(f"t{number}", b"1") for number in range(12_000)))
    assert results(subscriber)[-1] == "12000"


@pytest.mark.parametrize(("name", "expected"), [("MAX", 999), ("SUM", 101_999)])
def test_a_window_holds_101_000_readings_in_under_a_megabyte(name, expected):
    window = Window(BufferLimits(None, None, 2 * MIB), name, 3600, has_topics=False)
    window.add(Reading(0, "t", Decimal(999)))
    for number in range(101_000):
        window.add(Reading(number / 30, "t", Decimal(1)))
    assert window.result(3600) == expected


@pytest.mark.parametrize("name", ["MIN", "MAX", "SUM", "COUNT"])
def test_long_windows_equal_those_computed_anew_and_count_their_bytes(name):
    room, chance, history = BufferLimits(None, None, MIB), random.Random(2), []
    window, value = Window(room, name, 500, has_topics=False), Decimal(0)
    for second in range(3000):
        value += Decimal(chance.randrange(1, 99)) / 10 * (-1) ** (second // 700)
        window.expire(second)
        for each in value, value + chance.randrange(-2, 3):
            history.append(each)
            window.add(Reading(second, "t", each))
        if second % 7 == 0:
            plainly = {"MIN": min, "MAX": max, "SUM": sum, "COUNT": len}[name]
            assert window.result(second) == plainly(history[-1002:])
    window.expire(4000)
    assert room.used == 0


def test_a_window_takes_no_more_than_it_is_charged():
    room = BufferLimits(None, None, MIB)
    tracemalloc.start()
    window = Window(room, "SUM", 86_400, has_topics=False)
    for second in range(10_000):
        window.add(Reading(second, "t", Decimal(second) / 8))
    taken, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert taken < 1.2 * room.used


@pytest.mark.parametrize("block", ["$SUM", "$TMPSUM;00:01:00", "$SUM$QUARTERHOURLYSUM"])
@pytest.mark.parametrize("limit", [{"max_expression_topics": 3}, {"max_buffered": 4096}])
def test_a_limit_is_told_and_changes_no_number(block, limit):
    bench = Bench(result_topics="participants", **limit)
    subscriber = bench.subscriber(f"{block}/+")
    for topic in "abcdefgha":
        bench.publish(topic, 1)
    bench.wait(900)
    assert outline(subscriber).removeprefix("1 2 3 ").strip("? ") == ""
    assert "reading dropped" in bench.events
    bench.wait(3600)
    assert bench.operators.environment.room.used == 0
    subscriber.got()
    bench.publish("z", 5)
    bench.wait(900)
    assert outline(subscriber) == "5"


def test_a_full_window_has_no_result_until_the_lost_reading_is_out():
    bench = Bench(max_window_readings=2)
    subscriber = bench.subscriber("$TMPMAX;00:00:01/t")
    for value, pause in (9, 1), (2, 1), (1, 30), (5, 31), (3, 0):
        bench.publish("t", value)
        bench.wait(pause)
    assert outline(subscriber) == "9 9 ? ? 5"


def test_a_reader_that_loses_results_is_told_where():
    bench = Bench(result_topics="participants", settings={"max_queued": MIB})
    subscriber = bench.subscriber("$SUM/+")
    subscriber.reading = False
    bench.publish("a" * 10_000, 0)
    bench.publish("b", *range(1, 1000))
    assert subscriber.connection.queued() < 2.1 * MIB
    subscriber.reading = True
    subscriber.take(3 * MIB)
    bench.publish("b", 1000)
    *first, notice, last = results(subscriber)
    assert first == list(map(str, range(len(first)))) and last == "1000"
    assert notice.startswith(f"{NOTICE}results are dropped")


def test_overlapping_filters_are_told_apart_by_labels_or_get_no_number():
    bench, filters = Bench(), ("$SUM/k/+", "$SUM/k/#", "$SUM/other/+")
    labelled, plain = bench.subscriber(wire.LABELS_FILTER, *filters), bench.subscriber(*filters)
    bench.publish("k/a/deep", 100)
    bench.publish("k/a", 1)
    bench.publish("other/a", 2)
    assert [(each.topic, each.payload) for each in labelled.got()][:3] == [
        ("$for/$SUM%2Fk%2F%23/$SUM/k/$A", b"100"),
        ("$for/$SUM%2Fk%2F+/$SUM/k/$A", b"1"),
        ("$for/$SUM%2Fk%2F%23/$SUM/k/$A", b"101"),
    ]
    assert outline(plain) == "? ? ? 2"
    plain.send(wire.Unsubscribe(packet_id=2, topic_filter="$SUM/k/#"))
    plain.got()
    bench.publish("k/b", 2)
    assert outline(plain) == "3"


def stored(number, payload=b"1"):
    return message("t", payload, timeout=3600, packet_id=number)


def test_what_a_neighbour_stored_before_the_filter_is_no_reading_when_it_is_fetched():
    bench = Bench()
    neighbor = bench.neighbor()
    neighbor.send(stored(1, b"100"))
    subscriber = bench.subscriber("$SUM/t")
    neighbor.send(stored(2, b"7"))
    bench.subscriber("t")
    neighbor.send(stored(1, b"100"), stored(2, b"7"))
    assert outline(subscriber) == "7"


@pytest.mark.parametrize(("has_restarted", "expected"), [(True, "1 ? 2"), (False, "1 ?")])
def test_a_lost_link_is_told_and_a_restarted_neighbour_numbers_anew(has_restarted, expected):
    bench = Bench()
    subscriber, other = (bench.subscriber(f"$TMPSUM;00:01:00/{topic}") for topic in "tu")
    (neighbor := bench.neighbor()).send(stored(1))
    neighbor.drop()
    neighbor = bench.neighbor()
    if not has_restarted:
        bench.subscriber("t")  # which fetches it
    neighbor.send(stored(1))
    bench.wait(1)
    assert (outline(subscriber), outline(other)) == (expected, "")


@pytest.mark.slow
def test_a_neighbours_numbers_come_round_and_an_old_message_still_counts_once():
    bench = Bench()
    subscriber, neighbor = bench.subscriber("$TMPSUM;00:01:00/t"), bench.neighbor()
    neighbor.send(*(stored(number % 0xFFFF + 1) for number in range(70_000)))
    neighbor.send(*(stored(number) for number in range(30_000, 30_500)))
    assert results(subscriber)[-1] == "70000"
