"""Planted causes of slow requests, and what the summary makes of them."""

from datetime import datetime

import pytest

from tbus.spark.common.times import SECOND
from tests.spark.summary import samples
from tests.spark.summary.samples import Requests


def summary_of(requests, without=()):
    return samples.summary_of(samples.tally_of(requests=requests.table(without)))


def blamed(requests, without=()):
    return sorted(
        (each["cause"], each["who"]) for each in summary_of(requests, without)["findings"]
    )


def second_of(time):
    return datetime.fromisoformat(time).timestamp() - samples.START // SECOND


@pytest.mark.parametrize("seed", range(3))
def test_three_incidents_in_one_capture_are_told_apart(seed):
    requests, hit = samples.three_incidents(seed=seed)
    assert blamed(requests) == [("broker", "broker"), ("network", "stock"), ("service", "billing")]
    expected = {"service": (909, 8), "broker": (1500, 0.21), "network": (222, 2.2)}
    for finding in summary_of(requests)["findings"]:
        seconds = requests.second[hit[finding["cause"]]]
        slow, usual = expected[finding["cause"]]
        assert finding["requests"] == pytest.approx(len(seconds), abs=3)
        assert second_of(finding["start"]) == pytest.approx(seconds[0], abs=30)
        assert second_of(finding["end"]) == pytest.approx(seconds[-1], abs=30)
        assert finding["slow_ms"] == pytest.approx(slow, rel=0.03)
        assert finding["usual_ms"] == pytest.approx(usual, rel=0.25)


@pytest.mark.parametrize("count", [1, 40, 2_000, 100_000])
@pytest.mark.parametrize("jitter", [0.3, 1.0])
def test_healthy_traffic_gives_no_finding(count, jitter):
    requests = Requests(count, jitter=jitter, seed=count)
    requests.outcome[requests.chance(0.0005)] = "timed_out"
    requests.outcome[requests.chance(0.01)] = "canceled"
    requests.requester_losses[requests.chance(0.01)] = 1
    requests.responder_losses[requests.chance(0.0005)] = 1
    summary = summary_of(requests)
    assert summary["findings"] + summary["unexplained"] == []


def test_an_hour_is_found_in_three_months():
    requests = Requests(100_000, seconds=90 * 86_400)
    hit = requests.during(4e6, 4e6 + 3600)
    requests.broker_out[hit] += 400
    (finding,) = summary_of(requests)["findings"]
    assert (finding["cause"], finding["requests"]) == ("broker", hit.sum())
    assert second_of(finding["start"]) == pytest.approx(requests.second[hit][0], abs=0.001)


def test_two_stalls_are_two_findings():
    requests = Requests()
    requests.broker_in[requests.during(1000, 1200) | requests.during(1500, 1700)] += 300
    starts = sorted(second_of(each["start"]) for each in summary_of(requests)["findings"])
    assert starts == pytest.approx([1000, 1500], abs=2)


@pytest.mark.parametrize(
    ("when", "pattern", "usual"),
    [
        (lambda requests: requests.during(0, 3600), "throughout", 2),
        (lambda requests: requests.during(1200, 3600), "period", 8),
        (lambda requests: requests.chance(0.01), "scattered", 8),
    ],
)
def test_a_slow_service_is_found_in_any_pattern(when, pattern, usual):
    requests = Requests()
    hit = when(requests) & (requests.responder == "billing")
    requests.service[hit] += 400
    (finding,) = summary_of(requests)["findings"]
    assert (finding["cause"], finding["who"], finding["pattern"]) == ("service", "billing", pattern)
    assert finding["requests"] == pytest.approx(hit.sum(), rel=0.01)
    assert finding["usual_ms"] == pytest.approx(usual, rel=0.25)


def test_timeouts_at_one_responder_are_that_services():
    requests = Requests()
    hit = requests.during(100, 200) & (requests.responder == "users")
    requests.outcome[hit] = "timed_out"
    (finding,) = summary_of(requests)["findings"]
    assert (finding["who"], finding["timed_out"], finding["slow_ms"]) == ("users", hit.sum(), None)
    assert f"{hit.sum()} requests timed out" in finding["text"]


def test_timeouts_that_the_broker_used_up_are_the_brokers():
    requests = Requests()
    hit = requests.during(100, 200)
    requests.outcome[hit], requests.broker_in[hit] = "timed_out", 4999
    assert blamed(requests) == [("broker", "broker")]


def test_requests_kept_for_an_absent_service_are_no_broker_stall():
    requests = Requests()
    requests.broker_in[requests.during(100, 200) & (requests.responder == "users")] += 2000
    assert blamed(requests) == [("service", "users")]


def test_a_requesters_lossy_link_is_not_blamed_on_the_broker():
    requests = Requests()
    hit = requests.during(100, 900) & (requests.client == "web-3") & requests.chance(0.3)
    requests.broker_out[hit] += 210
    requests.requester_losses[hit] = 1
    assert blamed(requests) == [("network", "web-3")]
    assert blamed(requests, without=["client_id"]) == [("network", "link of web-3")]
    parts = ["responder", "responder_connection", "broker_in_ms", "service_ms", "broker_out_ms"]
    assert blamed(requests, without=parts) == [("network", "web-3")]


def test_stray_retransmissions_do_not_excuse_a_slow_service():
    requests = Requests()
    hit = requests.during(100, 900) & (requests.responder == "stock")
    requests.service[hit] += 700
    requests.responder_losses[hit & requests.chance(0.05)] = 1
    requests.requester_losses[hit & requests.chance(0.5)] = 1
    assert blamed(requests) == [("service", "stock")]
    assert blamed(requests, without=["responder"]) == [("service", "link of stock")]


def test_losses_that_left_no_trace_do_not_make_a_slow_service():
    requests = Requests()
    hit = requests.during(100, 900) & (requests.responder == "stock") & requests.chance(0.3)
    requests.service[hit] += 220
    requests.responder_losses[hit & requests.chance(0.85)] = 1
    assert blamed(requests) == [("network", "stock")]


def test_nobody_is_blamed_when_the_responders_side_is_missing():
    requests = Requests()
    requests.service[requests.during(100, 300) & (requests.responder == "stock")] += 700
    parts = ["responder", "responder_connection", "broker_in_ms", "service_ms", "broker_out_ms"]
    summary = summary_of(requests, without=parts)
    assert summary["findings"] == []
    assert [(each["cause"], each["who"]) for each in summary["unexplained"]] == [
        (None, "stock/get")
    ]


def test_a_lossy_link_is_named_by_its_connection():
    (finding,) = (each for each in samples.eventful()["findings"] if each["cause"] == "network")
    assert finding["connections"] == ["link of stock"]
