"""Numbers, clocks, names and limits."""

import itertools
import random

import pytest

from tbus.reference_broker.core.topics import FilterIndex
from tbus.reference_broker.errors import CannotStart
from tbus.spec.protocols.tbus.extensions.operators.syntax import (
    STATISTICS,
    delivers,
    is_operator_filter,
)
from tests.extensions.operators.steps import Bench, moment, numbers, outline, results
from tests.reference_broker.rig import message

PLAINLY = {"AVG": lambda v: sum(v) / len(v), "SUM": sum, "MIN": min, "MAX": max, "COUNT": len}


@pytest.mark.parametrize("name", STATISTICS)
def test_running_statistics_equal_those_computed_anew(name):
    bench, chance, history = Bench(last_value_seconds=60), random.Random(1), []
    last, window = (bench.subscriber(f"{b}/t/+") for b in (f"${name}", f"$TMP{name};00:00:01"))
    for _ in range(300):
        bench.wait(chance.choice([0, 0, 5, 10, 30, 61]))
        history.append((bench.now, f"t/{chance.randrange(4)}", chance.randrange(-5, 6)))
        bench.publish(*history[-1][1:])
        recent = [(topic, value) for time, topic, value in history if time >= bench.now - 60]
        for subscriber, values in (last, dict(recent).values()), (window, [v for _, v in recent]):
            assert list(map(float, numbers(subscriber))) == [pytest.approx(PLAINLY[name](values))]


def test_a_huge_reading_leaves_no_trace_in_a_sum():
    bench = Bench()
    subscriber = bench.subscriber("$SUM/+")
    bench.publish("a", "0,1")
    bench.publish("b", "9e100", "1e-100", " 0.20\r\n", "-0.1", "-0")
    assert results(subscriber)[3:] == ["0.3", "0", "0.1"]


def test_text_is_passed_on_as_it_came_and_can_be_counted():
    bench = Bench()
    passed = bench.subscriber("$CONTAINS;é;x/log")
    counted = bench.subscriber("$TMPCOUNT;00:00:01$CONTAINS;é;x/log")
    bench.publish("log", b"\xff" + "é;x 1,50".encode(), "é", "é;x")
    assert passed.payloads() == [b"\xff" + "é;x 1,50".encode(), "é;x".encode()]
    assert results(counted) == ["1", "2"]


@pytest.mark.parametrize(
    ("period", "zone", "start", "ends"),
    [
        ("QUARTERHOURLY", "UTC", "2018-02-21 08:14", ["2018-02-21 08:15", "2018-02-21 08:30"]),
        ("HOURLY", "Asia/Kathmandu", "2018-02-21 08:00", ["2018-02-21 08:15", "2018-02-21 09:15"]),
        ("DAILY", "Europe/Rome", "2018-03-24 22:00", ["2018-03-24 23:00", "2018-03-25 22:00"]),
        ("DAILY", "America/Sao_Paulo", "2018-11-04 02:00", ["2018-11-04 03:00"]),  # no 00:00
    ],
)
def test_periods_end_on_the_zones_wall_clock(period, zone, start, ends):
    bench = Bench(start, period_zone=zone)
    subscriber = bench.subscriber(f"${period}SUM/t")
    for end in ends:
        bench.publish("t", 1, 2)
        bench.wait(moment(end) - bench.offset - bench.now - 1)
        assert results(subscriber) == []
        bench.wait(1)
        assert results(subscriber) == ["3"]


def test_an_empty_period_has_only_a_count():
    bench = Bench()
    count, mean = bench.subscriber("$HOURLYCOUNT/t"), bench.subscriber("$HOURLYAVG/t")
    bench.wait(7200)
    assert (outline(count), outline(mean)) == ("0 0", "? ?")


def test_a_wall_clock_that_is_set_is_followed():
    bench = Bench()
    subscriber = bench.subscriber("$HOURLYSUM/t")
    bench.publish("t", 1)
    bench.offset += 86_400
    bench.publish("t", 2)  # before any timer
    assert results(subscriber) == ["1"]
    bench.offset -= 86_400
    bench.wait(3600)
    assert results(subscriber) == ["2"]


@pytest.mark.parametrize(
    ("part", "keyword", "participants"),
    [
        ("temp/+/+", "temp/$A/$A", "temp/hall;lab/1;2"),
        ("temp/#", "temp/$A", "temp/hall/1;lab/2"),
        ("temp/hall;roof/+", "temp/hall;roof/$A", "temp/hall;roof/1"),
        ("temp/lab/2/#", "temp/lab/2/$A", "temp/lab/2/"),
    ],
)
def test_both_namings_are_known_to_clients(part, keyword, participants):
    for naming, name in ("keyword", keyword), ("participants", participants):
        bench = Bench(result_topics=naming)
        subscriber = bench.subscriber(f"$AVG/{part}")
        bench.publish("temp/lab/2", 1)
        bench.publish("temp/hall/1", 1)
        assert subscriber.got()[-1].topic == f"$AVG/{name}"
        assert delivers(f"$AVG/{part}", f"$AVG/{name}")
        assert not delivers(f"$SUM/{part}", f"$AVG/{name}")
        assert not delivers("$AVG/temp/+/+/+/+", f"$AVG/{name}")


def test_participants_expire_and_a_long_list_gives_way_to_the_keyword():
    bench = Bench(result_topics="participants")
    subscriber = bench.subscriber("$MAX/+")
    bench.publish("a" * 20_000, 1)
    bench.wait(3601)
    bench.publish("b", 1)
    assert [packet.topic for packet in subscriber.got()] == ["$MAX/$A", "$MAX/$A", "$MAX/b"]


def test_only_operators_are_reserved():
    assert all(map(is_operator_filter, ["$AVG", "$X$GT;1/t", "$EXTRACT;cars/t"]))
    assert not any(map(is_operator_filter, ["AVG/t", "a$AVG/t", "$SYS/$AVG", "$A/t", "$", ""]))


def test_results_come_only_from_what_reads_names():
    levels = ["a", "b", "$x", ""]
    topics = ["/".join(path) for n in (1, 2, 3) for path in itertools.product(levels, repeat=n)]
    topics.remove("")
    many = ";".join(["a", *map(str, range(70))])
    bench = Bench(result_topics="participants")
    for part in ["+", "#", "a/+", "a;$x/b", "+/a", "a;b/+/a", "/#", f"$x;a/{many}", f"$x;{many}"]:
        index, subscriber = FilterIndex(), bench.subscriber(f"$GT;-1/{part}")
        for source in bench.operators.reads(f"$GT;-1/{part}"):
            assert not {"+", ";"} & set(source)
            index.add(source, source)
        for number, topic in enumerate(topics):
            bench.publish(topic, number)
        seen = [topics[int(number)] for number in results(subscriber)]
        assert seen and all(map(index.match, seen))
    assert bench.operators.reads("$AVG/a;b/c/+/d") == ["a/c/#", "b/c/#"]
    assert bench.operators.reads("a/+") is None


def test_other_topics_keep_the_fast_path_and_inputs_never_take_it():
    bench = Bench()
    bench.publish("t/a", 1)  # its route is remembered
    subscriber = bench.subscriber("$TMPCOUNT;00:00:01/t/+")
    for topic in ("t/a", "t/a/deeper", "other"):
        bench.publish(topic, 1, 1, 1)
    remembered = bench.broker.context.routes.from_clients.values()
    assert {route.topic for route in remembered} == {"t/a/deeper", "other"}
    assert results(subscriber) == ["1", "2", "3"]


def test_equal_subscriptions_share_a_computation():
    bench = Bench()
    first = bench.subscriber("$SUM/+")
    bench.publish("a", 1)
    second = bench.subscriber("$SUM/+")
    bench.publish("b", 2)
    assert (results(first), results(second)) == (["1", "3"], ["3"])


def test_a_bare_wildcard_and_a_neighbour_get_no_results_and_cannot_forge_them():
    bench = Bench()
    subscriber, everything = bench.subscriber("$SUM/t"), bench.subscriber("#")
    neighbor = bench.neighbor()
    neighbor.send(message("$SUM/t", b"666"), message("t", b"1,0"))
    assert (results(subscriber), results(everything), neighbor.got()) == (["1"], ["1,0"], [])
    assert "publish dropped" in bench.events


def test_filters_are_limited():
    bench = Bench(max_expressions=3, max_client_expressions=2, settings={"max_topic_depth": 3})
    assert bench.answer("$SUM/a/b/c").reason == 128
    assert bench.answer("$GT;1" * 1000 + "/t").reason == 128
    greedy = bench.subscriber("$SUM/a", "$SUM/b", "$SUM/b")
    assert bench.answer("$SUM/c", greedy).reason == 128
    assert [bench.answer(f"$SUM/{level}").reason for level in "cda"] == [0, 128, 0]


@pytest.mark.parametrize(
    "flags",
    [
        {"result_topics": "both"},
        {"period_zone": "Europe/Atlantis"},
        {"period_zone": "../x"},
        {"extractor": ["cars"]},
        {"extractor": ["cars=no_such_module:count"]},
        {"extractor": ["cars=math:pi"]},
    ],
)
def test_bad_flags_stop_the_start(flags):
    with pytest.raises(CannotStart):
        Bench(**flags)
