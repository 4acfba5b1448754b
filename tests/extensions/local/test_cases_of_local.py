"""The cases pass on the reference broker, and those of each rule catch a fault against it."""

import asyncio
import shlex
import sys

import pytest

from tbus.conformance.engine.run import check
from tbus.conformance.suites.tbus.broker_suite import BROKER_SUITE
from tbus.conformance.suites.tbus.extensions import extension_cases
from tbus.conformance.suites.tbus.settings import TBusSettings
from tbus.spec.protocols.tbus.extensions import load
from tests.conformance.running import ROOT, breaches

CASES = [case for case in extension_cases() if case.rule.extension == "local"]
# The faults of one run do not mask each other.
RUNS = [[f"LOCAL-{n}" for n in run] for run in ((1, 2, 3, 5, 9, 11), (6, 7, 8, 10), (4,))]


def judge(faults, cases, **settings):
    words = ["env", f"PYTHONPATH={ROOT}", sys.executable, "-m", "tests.extensions.local.faulty"]
    command = shlex.join([*words, ",".join(faults), "--extension", "local,errors,shared"])
    asked = TBusSettings(
        spawn=f"{command} --port {{port}}", disruptive=True, selected=cases, **settings
    )
    return asyncio.run(check(BROKER_SUITE, asked))


def test_the_reference_broker_passes_every_case():
    report = judge((), CASES)
    assert {each.case for each in report.results if each.verdict.value == "pass"} == set(CASES)


def test_every_rule_has_a_fault():
    assert {rule for run in RUNS for rule in run} == set(load("local").rules)


@pytest.mark.parametrize("faults", RUNS, ids=",".join)
def test_a_fault_is_caught_by_its_own_rule(faults):
    report = judge(faults, [case for case in CASES if case.rule.id in faults], timeout=0.5)
    assert {rule for rule, *_ in breaches(report).values()} == set(faults)
