"""The cases pass on the reference broker, and those of each rule catch a fault against it."""

import asyncio
import itertools
import shlex
import sys

import pytest

from tbus.conformance.extensions import extension_cases
from tbus.conformance.runner import check_broker
from tbus.conformance.settings import Settings
from tbus.spec.extensions import load
from tests.conformance.running import ROOT, breaches

pytestmark = pytest.mark.xdist_group("shared-and-errors")

NAMES = ("shared", "errors")
CASES = [case for case in extension_cases() if case.rule.extension in NAMES]
# The faults of the two extensions cannot mask each other, so a run has one of each.
PAIRS = [
    tuple(filter(None, pair))
    for pair in itertools.zip_longest(*(load(name).rules for name in NAMES))
]


async def judge(faults, cases, **settings):
    words = ["env", f"PYTHONPATH={ROOT}", sys.executable, "-m", "tests.extensions.shared.faulty"]
    words += [",".join(faults), "--extension", ",".join(NAMES)]
    command = f"{shlex.join(words)} --port {{port}}"
    asked = Settings(spawn=command, disruptive=True, selected=cases, **settings)
    return await check_broker(asked, lambda *_: None)


def test_the_reference_broker_passes_every_case():
    report = asyncio.run(judge((), CASES))
    assert breaches(report) == {}
    assert {each.case for each in report.results if each.verdict.value == "pass"} >= set(CASES)


@pytest.fixture(scope="module")
def reports():
    async def run():
        places = asyncio.Semaphore(4)

        async def one(pair):
            async with places:
                return await judge(pair, [c for c in CASES if c.rule.id in pair], timeout=0.5)

        return await asyncio.gather(*map(one, PAIRS))

    return dict(zip(PAIRS, asyncio.run(run()), strict=True))


def test_a_fault_against_each_rule_is_caught_by_that_rule(reports):
    caught = {pair: {rule for rule, *_ in breaches(reports[pair]).values()} for pair in PAIRS}
    assert caught == {pair: set(pair) for pair in PAIRS}
