"""The oracle finds faults and names their rule, and accuses no broker that keeps every MUST."""

import asyncio
import json
from itertools import islice

import pytest

from tbus.conformance.suites.tbus.settings import TBusSettings
from tbus.fuzz.tbus import machine
from tbus.fuzz.tbus.choices import Scope
from tbus.fuzz.tbus.jobs import open_runner
from tbus.fuzz.tbus.script import Life, Message, Op, Script, Step, from_json, to_json
from tests.brokers import CATALOG
from tests.conformance.running import REFERENCE, command_for
from tests.dialects import ALL_DIFFERENT, DEFAULT, write_dialect
from tests.fuzz.campaigns import until_first_finding


def first_scripts(count, seed=1, dialect=DEFAULT, disruptive=True):
    scope = Scope(dialect=dialect, disruptive=disruptive, has_mesh=True)
    return list(islice(machine.scripts(seed, scope), count))


def test_a_seed_repeats_its_scripts_and_they_survive_json():
    scripts = first_scripts(15)
    assert scripts == first_scripts(15) != first_scripts(15, seed=2)
    assert [from_json(json.loads(json.dumps(to_json(each)))) for each in scripts] == scripts


def test_only_disruptive_campaigns_write_disruptive_scripts():
    assert any(script.is_disruptive for script in first_scripts(15))
    assert not any(script.is_disruptive for script in first_scripts(40, disruptive=False))


@pytest.mark.parametrize(
    "name",
    [
        "id-takeover",
        "exits-on-malformed",
        pytest.param("canceled-stays-stored", marks=pytest.mark.slow),
        pytest.param("plus-is-wildcard", marks=pytest.mark.slow),
        pytest.param("malformed-connect-unanswered", marks=pytest.mark.slow),
    ],
)
def test_fault_is_found_named_and_shrunk(name):
    (finding,) = asyncio.run(until_first_finding(command_for(name), seconds=120)).log.findings
    # A workload blames the rule of the check that failed, whatever led to it.
    assert finding.rule == CATALOG[name].rule or finding.failure.play.script.is_workload
    assert len(finding.failure.play.story) <= 8


async def failures(command, scripts, dialect=DEFAULT):
    async with open_runner(
        [TBusSettings(spawn=command, dialect=dialect, disruptive=True)]
    ) as runner:
        found = [await runner.run(script, short_wait=3) for script in scripts]
        assert runner.coverage.steps > sum(len(each.steps) for each in scripts) / 2
    return [(each.rule, each.expected, each.observed, each.play.story) for each in found if each]


@pytest.mark.slow
def test_reference_broker_passes_in_another_dialect(tmp_path):
    command = f"{REFERENCE} --dialect {write_dialect(ALL_DIFFERENT, tmp_path)}"
    scripts = first_scripts(40, dialect=ALL_DIFFERENT)
    assert asyncio.run(failures(command, scripts, ALL_DIFFERENT)) == []


@pytest.mark.slow
@pytest.mark.parametrize("name", ["contrary", "sloppy", "published", "slow-release"])
def test_free_choices_and_broken_shoulds_are_no_finding(name):
    campaign = asyncio.run(until_first_finding(command_for(name), 30))
    assert (campaign.log.findings, campaign.scripts > 0) == ([], True)


@pytest.mark.parametrize(
    ("name", "rules"), [("late-expiry", []), ("messages-never-expire", ["STORE-3"])]
)
def test_item_is_due_before_its_timeout_and_gone_after_it(name, rules):
    items = tuple(Message(topic=each, life=Life.LONG, timeout=1) for each in "ab")
    steps = (
        Step(op=Op.CONNECT),
        Step(op=Op.CONNECT, who="b"),
        Step(op=Op.PUBLISH, messages=items),
        Step(op=Op.SUBSCRIBE, who="b", name="a"),
        Step(op=Op.WAIT, how="after"),
        Step(op=Op.SUBSCRIBE, who="b", name="b"),
    )
    found = asyncio.run(failures(command_for(name), [Script(steps=steps)]))
    assert [each[0] for each in found] == rules


def test_burst_of_long_topics_stays_within_what_every_broker_must_take():
    burst = Step(op=Op.PUBLISH, messages=(Message(topic="a{17000}"),), repeat=2000, bulk=True)
    script = Script(steps=(Step(op=Op.CONNECT), burst))
    assert asyncio.run(failures(command_for("smallest-max-packet"), [script])) == []
