"""The figures of the summary, against the rows that they came from."""

import json
import pickle
import subprocess
import sys
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest

from tbus.spark.common.times import SECOND
from tbus.spark.protocols.tbus.summary.tally import Tally
from tbus.spark.report.cells import WIDTHS
from tests.spark.summary import samples
from tests.spark.summary.samples import START, Requests, summary_of, tally_of


def encoded(table):
    return pa.table(
        {
            name: column.dictionary_encode() if column.type == pa.string() else column
            for name, column in zip(table.column_names, table.columns, strict=True)
        }
    )


@pytest.mark.parametrize("is_crowded", [False, True])
def test_cuts_order_and_encoding_make_no_difference(is_crowded):
    requests, _ = samples.three_incidents(count=80_000)
    if is_crowded:  # so many names that the counters give up resolution
        requests.responder += (np.arange(80_000) % 12).astype(str).astype(object)
        requests.topic += (np.arange(80_000) % 250).astype(str).astype(object)
    table = requests.table()
    tables = {
        "requests": table,
        "packets": samples.packets_of(table),
        "violations": samples.violations(
            *({"frame": n % 3, "detail": str(n), "client_id": str(n % 7)} for n in range(40))
        ),
        "connections": samples.connections(
            *({"connection": str(n), "gaps": n % 3} for n in range(200))
        ),
    }
    random, tallies = np.random.default_rng(1), [Tally() for _ in range(4)]
    for name, rows in tables.items():
        cuts = [0, 0, 1, *sorted(random.integers(1, rows.num_rows, 7)), rows.num_rows]
        for start, end in random.permutation(list(pairwise(cuts))):
            batch = (encoded(rows) if start % 2 else rows).slice(start, end - start)
            getattr(tallies[random.integers(3)], f"add_{name}")(batch)
    merged = Tally()
    for tally in reversed(tallies):
        merged.merge(pickle.loads(pickle.dumps(tally)))
    summaries = summary_of(merged), summary_of(tally_of(**tables))
    for summary in summaries if is_crowded else ():
        by_topic = summary["latency"]["by_topic"]
        assert by_topic["over_time_approximate"] and not by_topic["approximate"]
        for each in by_topic["busiest"] + by_topic["slowest"]:
            del each["over_time"]
    assert summaries[0] == summaries[1]


def test_chunks_may_have_dictionaries_of_their_own():
    chunks = [samples.packets({"topic": topic}, {"topic": "both"}) for topic in ("a", None)]
    summary = summary_of(tally_of(packets=pa.concat_tables(map(encoded, chunks))))
    assert [(each["name"], each["published"]) for each in summary["topics"]["busiest"]] == [
        ("both", 2),
        ("a", 1),
    ]


def test_latency_agrees_with_the_rows():
    requests = Requests(jitter=1.0)
    requests.outcome[:7], requests.outcome[7:10] = "evicted", "open"
    summary = summary_of(tally_of(requests=requests.table()))
    assert {key: n for key, n in summary["outcomes"].items() if n} == {
        "answered": 19_990,
        "evicted": 7,
        "open": 3,
    }
    latencies = (requests.broker_in + requests.service + requests.broker_out)[10:]
    slowest = summary["latency"]["by_responder"]["slowest"][0]
    for figures, values in (
        (summary["latency"]["total"], latencies),
        (summary["latency"]["service"], requests.service[10:]),
        (slowest, latencies[requests.responder[10:] == "search"]),
    ):
        for percent in (50, 95, 99):
            exact = np.percentile(values, percent, method="inverted_cdf")
            assert figures[f"p{percent}_ms"] == pytest.approx(exact, rel=0.014)
    frames = [each["frame"] for each in summary["slowest_requests"]]
    assert frames == list(np.argsort(-latencies)[:20] + 11)


def test_the_bytes_of_a_bulk_count_once():
    inner = {"in_bulk": True, "size": 300, "topic": "t", "payload_size": 290}
    table = samples.packets({"type": "BULK", "size": 3003}, *[inner] * 10, {"type": "PINGREQ"})
    summary = summary_of(tally_of(packets=table))
    assert (summary["packets"], summary["bytes"]) == (12, 3023)
    mix = {each["type"]: each["bytes"] for each in summary["packet_types"]}
    assert mix == {"PUBLISH": 3000, "BULK": 3, "PINGREQ": 20}
    assert summary["bulk"]["saved_bytes"] == (10 - 3) * 40 - 3


def test_each_width_divides_the_next():
    assert all(wider % width == 0 for width, wider in pairwise(WIDTHS))


@pytest.mark.parametrize("seconds", [1, 3600, 200 * 86_400, START // SECOND])
def test_any_span_has_a_readable_number_of_bins(seconds):
    table = samples.packets({}, {"time_ns": START - seconds * SECOND})
    counts = summary_of(tally_of(packets=table))["traffic"]["from_clients"]["packets"]
    assert 48 <= len(counts) <= 240
    assert (counts[0], counts[-1], sum(counts)) == (1, 1, 2)


def test_very_many_topics_are_pruned_and_the_summary_says_so():
    tally = Tally()
    for batch in range(2):
        requests = Requests(30_000, seed=batch)
        requests.topic[100:] = [f"{'device/' * 20}{batch}/{n}" for n in range(29_900)]
        requests.topic[:100], requests.topic[100:110] = "busy", "slow"
        requests.service[:100], requests.service[100:110] = 0.1, 5000
        tally.add_requests(table := requests.table())
        tally.add_packets(samples.packets_of(table))
    assert len(pickle.dumps(tally)) < 4_000_000
    summary = summary_of(tally)
    by_topic = summary["latency"]["by_topic"]
    assert by_topic["approximate"] and summary["topics"]["approximate"]
    assert not summary["latency"]["by_responder"]["approximate"]
    assert (by_topic["busiest"][0]["name"], by_topic["busiest"][0]["requests"]) == ("busy", 200)
    assert by_topic["slowest"][0]["name"] == "slow"
    assert (summary["requests"], summary["packets"]) == (60_000, 120_000)


def test_long_topics_are_shortened_and_stay_apart():
    table = samples.packets(*({"topic": "é" * 70_000 + end} for end in "aab"))
    topics = summary_of(tally_of(packets=table))["topics"]["busiest"]
    assert [each["published"] for each in topics] == [2, 1]
    assert len(topics[0]["name"]) <= 240


@pytest.mark.slow
def test_very_many_offenders_are_counted_in_bounded_space(monkeypatch):
    def rule_after(count):
        tally = Tally()
        for batch in range(2):
            part = tally_of(violations=samples.violations(*[{"client_id": "loop"}] * 9))
            once = ({"client_id": str(n)} for n in range(batch * count // 3, count))
            part.add_violations(samples.violations(*once))
            tally.merge(part)
        assert len(pickle.dumps(tally)) < 500_000
        return summary_of(tally)["violations_by_rule"][0]

    rule = rule_after(6000)
    assert (rule["offender_count"], rule["offender_count_approximate"]) == (6001, False)
    assert (rule["offenders"][0]["offender"], rule["offenders"][0]["count"]) == ("loop", 18)
    assert rule["offenders"][0]["count_is_minimum"] and len(rule["offenders"]) == 200
    monkeypatch.setattr("tbus.spark.protocols.tbus.summary.offenders._MOST_HASHES", 2000)
    rule = rule_after(6000)
    assert rule["offender_count_approximate"]
    assert rule["offender_count"] == pytest.approx(6001, rel=0.05)


def test_the_summary_is_strict_json_with_times_in_the_zone():
    summary = samples.eventful()
    assert json.loads(json.dumps(summary, allow_nan=False)) == summary
    known, unknown = summary["violations_by_rule"]
    assert (known["rule"], known["level"], unknown["level"]) == ("CLI-1", "MUST", None)
    assert known["examples"][0]["time"] == "2023-11-14T23:13:20.000000+01:00"


def test_executors_need_no_template_engine():
    code = "import sys, tbus.spark.protocols.tbus.summary.tally; print('jinja2' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
