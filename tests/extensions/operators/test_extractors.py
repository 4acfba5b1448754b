"""The plug-in interface, with extractors that need no model."""

import threading
from queue import SimpleQueue

import pytest

from tbus.codec.wire import Unsubscribe
from tbus.reference_broker.extensions.operators import extractors
from tests.extensions.operators.steps import Bench, numbers, outline, results


def finish(bench, jobs):
    steps = SimpleQueue()
    with bench.operators.extraction.working(steps.put):
        for _ in range(jobs):
            bench.broker.act(steps.get(timeout=15), bench.now)


def with_extractor(function, **flags):
    bench = Bench(**flags)
    bench.operators.extraction.extractors["COUNTMALE"] = function
    return bench


def test_an_image_is_looked_at_once_and_on_another_thread():
    threads = []
    bench = with_extractor(lambda image: threads.append(threading.current_thread()) or len(image))
    blocks = ("$COUNTMALE", "$COUNTMALE", "$SUM$COUNTMALE", "$GT;2$COUNTMALE")
    subscribers = [bench.subscriber(f"{block}/camera/+") for block in blocks]
    bench.publish("elsewhere", "x")
    bench.publish("camera/1", "xx")
    bench.publish("camera/2", "xxx")
    finish(bench, 2)
    assert list(map(results, subscribers)) == [["2", "3"], ["2", "3"], ["2", "5"], ["3"]]
    assert len(threads) == 2 and threading.current_thread() not in threads


def test_a_burst_waits_but_a_large_image_or_a_lasting_excess_is_dropped_and_told():
    bench = with_extractor(len, max_image=4, max_waiting_images=2)
    subscriber = bench.subscriber("$COUNTMALE/c")
    bench.publish("c", "large", "a", "bb", "ccc")
    bench.wait(6)
    bench.publish("c", "dddd")
    finish(bench, 3)
    assert outline(subscriber) == "? ? 1 2 3"
    assert bench.events.count("image dropped") == 2


@pytest.mark.parametrize("dropped", [1, 1000])
def test_an_earlier_image_does_not_stand_in_for_a_dropped_one(dropped):
    bench = with_extractor(len, max_image=4)
    subscriber = bench.subscriber("$SUM$COUNTMALE/+")
    bench.publish("a", "x", *["large"] * dropped)
    bench.publish("b", "xx")
    finish(bench, 2)
    assert numbers(subscriber) == ["1"]


def test_an_image_counts_in_the_period_and_the_window_of_its_arrival():
    bench = with_extractor(len)
    period, window = (
        bench.subscriber(f"{block}$COUNTMALE/c") for block in ("$HOURLYSUM", "$TMPSUM;00:00:01")
    )
    bench.wait(3530)
    bench.publish("c", "x")
    finish(bench, 1)
    bench.wait(55)
    bench.publish("c", "xx")
    bench.wait(50)
    bench.publish("c", "xxxx")
    finish(bench, 2)
    assert (outline(period), outline(window)) == ("3", "1 3 6")


def test_a_stuck_extractor_is_told_of():
    bench = with_extractor(len)
    subscriber = bench.subscriber("$COUNTMALE/c")
    bench.publish("c", "x")
    bench.wait(120)
    assert "has waited" in results(subscriber)[0]


def test_images_that_only_the_absent_want_leave_room_for_others():
    bench = with_extractor(len, max_waiting_images=4)
    bench.subscriber("$SUM$COUNTMALE/absent").drop()
    subscriber = bench.subscriber("$COUNTMALE/c")
    for _ in range(4):
        bench.publish("absent", "x")
        bench.wait(6)
    bench.publish("c", "xx")
    finish(bench, 3)
    assert outline(subscriber) == "2"


def test_a_failing_extractor_costs_only_that_reading():
    def extract(payload):
        if payload == b"exit":
            raise SystemExit
        return {b"nan": float("nan"), b"none": None, b"text": "many", b"fine": 0.5}[payload]

    bench = with_extractor(extract)
    subscriber = bench.subscriber("$COUNTMALE/c")
    bench.publish("c", "exit", "raises", "nan", "none", "text", "fine")
    finish(bench, 6)
    *notices, result = results(subscriber)
    assert (len(notices), result) == (4, "0.5")
    assert notices[1].endswith("it raised KeyError")  # its message is for the log alone
    assert bench.events.count("extraction failed") == 4


def test_an_image_that_nobody_wants_any_more_is_skipped():
    seen = []
    bench = with_extractor(seen.append)
    subscriber = bench.subscriber("$COUNTMALE/c")
    bench.publish("c", "x")
    subscriber.send(Unsubscribe(packet_id=2, topic_filter="$COUNTMALE/c"))
    finish(bench, 1)
    assert seen == []


def test_extractors_come_from_flags_and_entry_points(tmp_path, monkeypatch):
    (record := tmp_path / "plugin-1.dist-info").mkdir()
    (record / "METADATA").write_text("Name: plugin\nVersion: 1\n")
    (record / "entry_points.txt").write_text("[tbus.extractors]\nCOUNTFEMALE = builtins:sum\n")
    monkeypatch.syspath_prepend(tmp_path)
    bench = Bench(extractor=["size=builtins:len"])
    subscriber = bench.subscriber("$COUNTFEMALE/c", "$EXTRACT;size/c")
    bench.publish("c", b"\3\4")
    finish(bench, 2)
    assert results(subscriber) == ["7", "2"]


def test_a_missing_extractor_is_refused_with_the_remedy(monkeypatch):
    monkeypatch.setattr(extractors.util, "find_spec", lambda _: None)
    bench = Bench()
    for block, remedy in [
        ("$COUNTPEOPLE", "pip install '.[vision]'"),
        ("$COUNTFEMALE", "no model that guesses gender"),
        ("$EXTRACT;cars", "--extractor cars="),
    ]:
        answer = bench.answer(f"{block}/c")
        assert answer.reason == 143 and remedy in answer.reason_string
