"""The sample corpus, captured badly, gives what it gives when captured well."""

import random

import pytest

from tests.spark.capture import variants
from tests.spark.capture.variants import MICROSECOND, MILLISECOND, SECOND, merged, shifted, stepped
from tests.spark.pipeline import analyzed

pytestmark = pytest.mark.slow

PLACES = ("file", "frame")


def doubled(records, delay=5 * MICROSECOND, change=bytes):
    return merged(records, shifted(records, delay, change))


def overlapping(records, offset):
    return [records[: len(records) * 3 // 5], shifted(records[len(records) * 2 // 5 :], offset)]


DOUBLINGS = {
    "mirror": lambda all: [doubled(all)],
    "slow mirror": lambda all: [doubled(all, 3 * MILLISECOND)],
    "three times": lambda all: [merged(doubled(all), shifted(all, 2 * MILLISECOND))],
    "router": lambda all: [doubled(all, change=variants.routed)],
    "merged, clocks apart": lambda all: [doubled(all, 3 * SECOND)],
    "some": lambda all: [merged(all, shifted(random.Random(1).sample(all, len(all) // 3), 5000))],
    "fragments": lambda all: [doubled(list(variants.fragmented(all)))],
    "appended": lambda all: [all + all],
    "two files": lambda all: [all, all],
    "overlap": lambda all: overlapping(all, 0),
    "overlap, clocks apart": lambda all: overlapping(all, -3 * SECOND),
}


@pytest.fixture(scope="module")
def records(night):
    return [record for file in variants.records_of(night[0]) for record in file]


@pytest.fixture(scope="module")
def clean(night):
    return analyzed(night[0])


def analyze(write, files, link=1):
    paths = [write(variants.pcap(each, link), str(at)) for at, each in enumerate(files)]
    return analyzed(*paths, flow_buckets=2, split_size=1 << 20)


def tables(result):
    return [
        [{key: row[key] for key in row if key not in PLACES} for row in table]
        for table in (result.connections, result.packets, result.requests, result.violations)
    ]


def verdicts(result):
    return (
        [(each["cause"], each["who"]) for each in result.summary["findings"]],
        [(row["rule"], row["client_id"]) for row in result.violations],
        [(row["retransmissions"], row["out_of_order"], row["gaps"]) for row in result.connections],
    )


@pytest.mark.parametrize("name", DOUBLINGS)
def test_doubled_frames_change_no_row(write, records, clean, name):
    result = analyze(write, DOUBLINGS[name](records))
    assert verdicts(result) == verdicts(clean)
    assert tables(result) == tables(clean)
    assert result.summary["doubled_frames"] > len(records) // 6
    assert clean.summary["doubled_frames"] == 0


def test_any_interface_over_a_bridge_changes_no_row(write, records, clean):
    both = (shifted(records, 5 * MICROSECOND * at, variants.cooked(at)) for at in (0, 1))
    assert tables(analyze(write, [merged(*both)], link=276)) == tables(clean)


@pytest.mark.parametrize("seconds", [-5, 5])
@pytest.mark.parametrize("share", [0.23, 0.5, 0.855])
def test_clock_step_changes_no_verdict(write, records, clean, seconds, share):
    capture, half = stepped(records, int(len(records) * share), seconds * SECOND), len(records) // 2
    result = analyze(write, [capture[:half], capture[half:]])
    assert verdicts(result) == verdicts(clean)
    assert min(row["latency_ms"] or 0 for row in result.requests) >= 0
