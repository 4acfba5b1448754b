"""The oracle finds faults and names their rule, and accuses no broker that keeps every MUST."""

import asyncio
import json
import time
from itertools import islice

import pytest

from tbus.conformance.settings import Settings
from tbus.fuzz import machine
from tbus.fuzz.campaign import Campaign
from tbus.fuzz.jobs import open_trials
from tbus.fuzz.script import Message, Op, Script, Step, from_json, to_json
from tests.brokers import CATALOG
from tests.conformance.running import REFERENCE, command_for
from tests.dialects import ALL_DIFFERENT, DEFAULT, write_dialect
from tests.fuzz.campaigns import until_first_finding


def first_scripts(count, seed=1, dialect=DEFAULT, disruptive=True):
    return list(islice(machine.scripts(seed, dialect, disruptive=disruptive), count))


def test_a_seed_repeats_its_scripts_and_they_survive_json():
    scripts = first_scripts(15)
    assert scripts == first_scripts(15) != first_scripts(15, seed=2)
    assert [from_json(json.loads(json.dumps(to_json(each)))) for each in scripts] == scripts


def test_making_the_first_script_does_not_use_up_a_campaign():
    def slow_at_first():
        time.sleep(2)
        while True:
            yield Script()

    async def played():
        async with open_trials([Settings(spawn=REFERENCE)]) as trials:
            campaign = Campaign(trials, 2, lambda finding: None)
            await campaign.run(slow_at_first())
        return campaign.scripts

    assert asyncio.run(played()) > 1


def test_only_disruptive_campaigns_write_disruptive_scripts():
    assert any(script.is_disruptive for script in first_scripts(15))
    assert not any(script.is_disruptive for script in first_scripts(40, disruptive=False))


@pytest.mark.parametrize(
    "name",
    [
        "canceled-stays-stored",
        "plus-is-wildcard",
        "id-takeover",
        "malformed-connect-unanswered",
        "exits-on-malformed",
    ],
)
def test_fault_is_found_named_and_shrunk(name):
    (finding,) = asyncio.run(until_first_finding(command_for(name), seconds=120)).findings
    # A stray delivery that follows an UNSUBSCRIBE is blamed on that.
    symptoms = {"plus-is-wildcard": {"SUB-6"}}.get(name, set())
    assert finding.rule in {CATALOG[name].rule, *symptoms}
    assert len(finding.failure.play.story) <= 8


async def failures(command, scripts, dialect=DEFAULT):
    async with open_trials([Settings(spawn=command, dialect=dialect, disruptive=True)]) as trials:
        found = [await trials.run(script, patience=3) for script in scripts]
        assert trials.steps > sum(len(each.steps) for each in scripts) / 2
    return [(each.rule, each.expected, each.observed, each.play.story) for each in found if each]


@pytest.mark.slow
def test_reference_broker_passes_in_another_dialect(tmp_path):
    command = f"{REFERENCE} --dialect {write_dialect(ALL_DIFFERENT, tmp_path)}"
    scripts = first_scripts(40, dialect=ALL_DIFFERENT)
    assert asyncio.run(failures(command, scripts, ALL_DIFFERENT)) == []


def test_free_choices_and_broken_shoulds_are_no_finding():
    async def both():
        names = ("contrary", "sloppy", "published")
        return await asyncio.gather(*(until_first_finding(command_for(each), 8) for each in names))

    for campaign in asyncio.run(both()):
        assert (campaign.findings, campaign.scripts > 0) == ([], True)


def test_burst_of_long_topics_stays_within_what_every_broker_must_take():
    burst = Step(op=Op.PUBLISH, messages=(Message(topic="a{17000}"),), repeat=2000, bulk=True)
    script = Script(steps=(Step(op=Op.CONNECT), burst))
    assert asyncio.run(failures(command_for("smallest-max-packet"), [script])) == []
