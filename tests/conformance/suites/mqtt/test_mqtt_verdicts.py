"""The MQTT suite passes every correct broker, and each of its cases fails some faulty one."""

import asyncio

import pytest

from tbus.conformance.suites.mqtt.suite import SUITE
from tbus.spec.protocols.mqtt.rules import RULES, UNTESTED
from tests.conformance.suites.mqtt.judging import breaches, judge
from tests.conformance.suites.mqtt.mqtt_broker import Broker
from tests.conformance.suites.mqtt.switches import CHOICES, FAULTS

# How many normative statements each section of the standard has, by its Appendix B.
STATEMENTS = """
1.5.3:3 2.2.2:2 2.3.1:7 3.1.0:2 3.1.2:24 3.1.3:11 3.1.4:5 3.2.0:1 3.2.2:6 3.3.1:12 3.3.2:3 3.3.4:1
3.3.5:2 3.6.1:1 3.8.1:1 3.8.3:4 3.8.4:6 3.9.3:2 3.10.1:1 3.10.3:2 3.10.4:6 3.12.4:1 3.14.1:1
3.14.4:3 4.1.0:2 4.3.1:1 4.3.2:2 4.3.3:2 4.4.0:1 4.5.0:2 4.6.0:6 4.7.1:3 4.7.2:1 4.7.3:4 4.8.0:2
6.0.0:4 7.0.0:2 7.1.1:1 7.1.2:1
"""
SAMPLE = {"MQTT-3.1.0-2", "MQTT-3.1.2-17", "MQTT-3.3.1-9", "MQTT-3.9.3-2", "MQTT-4.6.0-6"}


def test_each_statement_has_cases_and_faults_or_else_a_reason():
    counts = dict(word.split(":") for word in STATEMENTS.split())
    ids = [f"MQTT-{part}-{n + 1}" for part, count in counts.items() for n in range(int(count))]
    assert sorted([*RULES, *UNTESTED]) == sorted(ids)
    assert {case.rule.id for case in SUITE.cases} == set(RULES) == set(FAULTS)


def test_a_correct_broker_passes_every_case_and_is_left_empty():
    broker = Broker()
    report = asyncio.run(judge(broker, disruptive=True))
    assert breaches(report) == {}
    assert (report.exit_code, report.summary["pass"]) == (0, len(SUITE.cases))
    assert (broker.retained, broker.sessions) == ({}, {})


@pytest.mark.parametrize(
    "choices",
    [
        pytest.param([it for it in CHOICES if it != "grants-qos-0"], id="nearly-all"),
        *(pytest.param([it], id=it, marks=pytest.mark.slow) for it in CHOICES),
    ],
)
def test_what_the_standard_leaves_free_is_no_fault(choices):
    broker = Broker(*choices)
    report = asyncio.run(judge(broker, disruptive=True))
    assert (breaches(report), report.exit_code) == ({}, 0)
    assert report.summary["pass"] > 0.75 * len(SUITE.cases)
    assert (broker.retained, broker.sessions) == ({}, {})


@pytest.mark.parametrize(
    "rule", [pytest.param(it, marks=() if it in SAMPLE else pytest.mark.slow) for it in FAULTS]
)
def test_each_fault_is_found_and_each_case_finds_one(rule):
    async def judge_all():
        brokers = [Broker(*fault.split("+")) for fault in FAULTS[rule]]
        return await asyncio.gather(
            *(judge(it, rule, disruptive=True, timeout=1) for it in brokers)
        )

    failed = set()
    for fault, report in zip(FAULTS[rule], asyncio.run(judge_all()), strict=True):
        found = {it.case.id for it in report.results if it.is_breach and it.rule.id == rule}
        assert found and report.exit_code == 1, (fault, breaches(report))
        failed |= found
    assert {case.id for case in SUITE.cases if case.rule.id == rule} - failed == set()
