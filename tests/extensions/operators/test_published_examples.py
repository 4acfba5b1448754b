"""The worked examples of chapter 4 of the MQTT+ thesis."""

from decimal import Decimal

import pytest

from tests.extensions.operators.steps import Bench, numbers, results

DEIB = "tmp/polimi/deib"


def current(bench, topic_filter):
    """The tables compute at a moment at which nothing is published."""
    buffer = bench.operators.computations[topic_filter].buffer
    buffer.expire(bench.now)
    return buffer.result(bench.now)


def test_tables_22_and_23_give_20_333():
    bench, topic_filter = Bench(), f"$TMPAVG;00:02:00/{DEIB}/room1/+"
    subscriber = bench.subscriber(topic_filter)
    for time, sensor, value in [
        ("22:30", "room1/sensor1", 18),
        ("22:35", "room1/sensor1", 19),
        ("22:45", "room1/sensor1", 20),
        ("22:45", "room1/sensor2", 21),
        ("22:47", "room1/sensor2", 20),
        ("23:00", "room2/sensor1", 25),
        ("23:04", "room2/sensor1", 23),
    ]:
        bench.until(f"2018-02-21 {time}")
        bench.publish(f"{DEIB}/{sensor}", value)
    assert results(subscriber) == ["18", "18.5", "19", "19.5", "19.6"]
    bench.until("2018-02-22 00:37")
    assert round(current(bench, topic_filter), 3) == Decimal("20.333")
    bench.publish(f"{DEIB}/room1/sensor1", 23)
    assert results(subscriber) == ["21"]  # (20 + 21 + 20 + 23) / 4


def test_tables_24_and_28_give_24():
    bench, topic_filter = Bench(), f"$AVG/{DEIB}/#"
    subscriber = bench.subscriber(topic_filter)
    for time, sensor, value in [
        ("22:45", "room1/sensor1", 20),
        ("22:47", "room1/sensor2", 25),
        ("22:55", "room2/sensor1", 23),
    ]:
        bench.until(f"2018-02-21 {time}")
        bench.publish(f"{DEIB}/{sensor}", value)
    bench.until("2018-02-21 23:46")
    assert current(bench, topic_filter) == 24
    bench.publish(f"{DEIB}/room2/sensor1", 23)
    assert numbers(subscriber) == ["20", "22.5", "22.666666666666667", "24"]


def test_table_29_gives_18_22():
    """It prints 17.97, from a total of 1257.71 that should be 1275.71."""
    bench = Bench()
    blocks = ("$DAILYAVG", "$DAILYSUM", "$DAILYCOUNT", "$AVG$DAILYAVG", "$GTE;17$DAILYAVG")
    subscribers = [bench.subscriber(f"{block}/{DEIB}/#") for block in blocks]
    for sensor, total, count in [
        ("room1/sensor1", "420.24", 25),
        ("room1/sensor2", "230.24", 10),
        ("room2/sensor1", "625.23", 35),
    ]:
        bench.publish(f"{DEIB}/{sensor}", Decimal(total) - 17 * (count - 1), *[17] * (count - 1))
    bench.until("2018-02-21 23:59:59")
    assert not any(map(results, subscribers))
    bench.wait(1)
    rounded = [[round(float(each), 2) for each in results(one)] for one in subscribers]
    assert rounded == [[18.22], [1275.71], [70], [19.23], [23.02, 17.86]]


ROOM = "temperature/polimi/deib/room1"


@pytest.mark.parametrize(
    ("topic_filter", "topic", "payload", "is_delivered"),
    [
        *(
            (f"$AVG/{ROOM}/sensor1;sensor2;sensor3", f"{ROOM}/sensor{number}", 1, number < 4)
            for number in (1, 2, 3, 4)
        ),
        (f"$AVG$DAILYAVG/{ROOM}/sensor1", f"{ROOM}/sensor1", 1, True),
        ("$SUM$DAILYAVG/temperature/polimi/deib/#", f"{ROOM}/sensor1", 1, True),
        ("$AVG$DAILYAVG/temperature/polimi/room2/sensor3", f"{ROOM}/sensor1", 1, False),
        ("$MIN/tmp/+/+/room1/+", f"{DEIB}/room1/sensor1", 1, True),
        ("$GT;20,25/tmp/+", "tmp/sensor1", 25, True),
        ("$LT;30,76/tmp/+", "tmp/sensor1", 25, True),
        ("$NEQ;26/tmp/+", "tmp/sensor1", 25, True),
        ("$CONTAINS;exa/string/sensor2", "string/sensor2", "example", True),
        ("$GT;30/tmp/+", "tmp/sensor1", 25, False),
        ("$EQ;14/tmp/+", "tmp/sensor1", 25, False),
        ("$CONTAINS;randomString/string/+", "string/sensor2", "example", False),
    ],
)
def test_matches_and_mismatches_of_section_4_2(topic_filter, topic, payload, is_delivered):
    bench = Bench("2018-02-21 23:59")
    subscriber = bench.subscriber(topic_filter)
    bench.publish(topic, payload)
    bench.wait(60)
    assert numbers(subscriber) == [str(payload)] * is_delivered


@pytest.mark.parametrize(
    ("block", "why"),
    [
        ("$AVG$COUNTPEOPLE", None),
        ("$DAILYAVG$COUNTPEOPLE", None),
        ("$CONTAINS;text$COUNTPEOPLE", "$CONTAINS cannot take a number,"),
        ("$CONTAINS;1$DAILYAVG", "$CONTAINS cannot take a number for each topic"),
        ("$COUNTPEOPLE$AVG", "$COUNTPEOPLE cannot take a finished statistic"),
    ],
)
def test_type_checks_of_section_4_4(block, why):
    answer = Bench(extractor=["COUNTPEOPLE=builtins:len"]).answer(f"{block}/image/+")
    assert answer.reason == (143 if why else 0)
    assert (answer.reason_string or "").startswith(why or "")
