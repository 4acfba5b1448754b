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

pytestmark = pytest.mark.xdist_group("shared-and-errors")

NAMES = ("shared", "errors")
CASES = [case for case in extension_cases() if case.rule.extension in NAMES]
RULES = [it.id for name in NAMES for it in load(name).rules.values() if it.level != "FREE"]
# A run has the faults whose numbers end in the same digit: those do not mask each other.
RUNS = [tuple(rule for rule in RULES if rule.endswith(digit)) for digit in "0123456789"]


async def judge(faults, cases, **settings):
    words = ["env", f"PYTHONPATH={ROOT}", sys.executable, "-m", "tests.extensions.shared.faulty"]
    words += [",".join(faults), "--extension", ",".join(NAMES)]
    command = f"{shlex.join(words)} --port {{port}}"
    asked = TBusSettings(spawn=command, disruptive=True, selected=cases, **settings)
    return await check(BROKER_SUITE, asked)


def test_the_reference_broker_passes_every_case():
    report = asyncio.run(judge((), CASES))
    assert breaches(report) == {}
    passed = {each.case for each in report.results if each.verdict.value == "pass"}
    assert passed >= {case for case in CASES if case.rule.level != "FREE"}
    [free] = [each for each in report.results if each.case.rule.id == "SHARE-16"]
    assert "go to another member" in repr(free)


@pytest.fixture(scope="module")
def reports():
    async def run():
        places = asyncio.Semaphore(4)

        async def one(faults):
            async with places:
                return await judge(faults, [c for c in CASES if c.rule.id in faults], timeout=0.5)

        return await asyncio.gather(*map(one, RUNS))

    return dict(zip(RUNS, asyncio.run(run()), strict=True))


def test_a_fault_against_each_rule_is_caught_by_that_rule(reports):
    caught = {faults: {rule for rule, *_ in breaches(reports[faults]).values()} for faults in RUNS}
    assert caught == {faults: set(faults) for faults in RUNS}
