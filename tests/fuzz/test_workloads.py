"""Workloads pass on a correct broker, and their failures end as small, confirmed findings."""

import asyncio
import json
import time
from dataclasses import replace
from itertools import islice

import pytest

from tbus.codec import codec_for, wire
from tbus.conformance.suites.tbus.harness.target import TBusTarget
from tbus.conformance.suites.tbus.harness.values import WORDS
from tbus.conformance.suites.tbus.settings import TBusSettings
from tbus.conformance.transport.credentials import Credentials
from tbus.fuzz.engine.findings import FindingLog
from tbus.fuzz.engine.triage import Triage
from tbus.fuzz.packets.damage import cut_short
from tbus.fuzz.tbus.jobs import open_runner
from tbus.fuzz.tbus.plan import CONVERSATIONS, Plan
from tbus.fuzz.tbus.script import Op, Script, Step, from_json, to_json
from tbus.spec.protocols.tbus.protocol import tbus
from tbus.spec.protocols.tbus.rules import Profile
from tbus.spec.protocols.tbus.urls import parse_url
from tests.conformance.running import REFERENCE, command_for, odd_broker, serving
from tests.extensions.auth.setting import command_flags
from tests.fuzz.campaigns import until_first_finding

EXTENDED = f"{REFERENCE} --extension shared --extension errors --extension operators"


def planned(count, *, disruptive=True, profile=Profile.FULL):
    plan = Plan(1, [TBusTarget(address=None, profile=profile)], disruptive=disruptive)
    sources = [*plan.sources.values(), plan.timers, plan.with_own_brokers, plan.meshes]
    sources.remove(plan.sources[CONVERSATIONS])
    return [script for source in sources for script in islice(source, count)]


def test_a_seed_repeats_its_workloads_and_they_survive_json():
    scripts = planned(20)
    assert scripts == planned(20)
    assert [from_json(json.loads(json.dumps(to_json(each)))) for each in scripts] == scripts


def test_gentle_plans_disturb_nobody_and_core_ones_need_no_mesh():
    assert not any(each.is_disruptive for each in planned(60, disruptive=False))
    core = planned(60, profile=Profile.CORE)
    assert not any(step.needs_mesh for each in core for step in each.steps)


async def play_each_kind(settings, sources, count):
    async with open_runner([settings]) as runner:
        plan, seen = Plan(1, runner.targets, disruptive=True), set()
        for source in sources:
            for script in islice(plan.sources.get(source) or getattr(plan, source), count):
                (step,) = script.steps
                if (step.op, step.how) not in seen:
                    seen.add((step.op, step.how))
                    brief = Script(steps=(replace(step, repeat=min(step.repeat, 12)),))
                    failure = await runner.run(brief, short_wait=3)
                    assert not failure, (failure.play.story, failure.expected, failure.observed)
                    assert runner.last.is_complete, (runner.last.story, runner.last.skipped)
    return {how or op for op, how in seen}


def test_reference_broker_passes_each_kind_of_workload():
    sources = ("sweeps", "names", "cycles", "visits", "crowds", "floods", "fillings", "extensions")
    kinds = asyncio.run(play_each_kind(TBusSettings(spawn=EXTENDED, disruptive=True), sources, 150))
    assert {"roads", "topics", "acknowledge", "requesting", "late", "overflow", "shared"} <= kinds


@pytest.mark.slow
def test_reference_broker_passes_the_workloads_that_wait():
    settings = TBusSettings(spawn=REFERENCE, disruptive=True)
    kinds = asyncio.run(play_each_kind(settings, ["with_own_brokers", "meshes"], 5))
    assert {"places", "dial", "join"} <= kinds


@pytest.mark.slow
def test_reference_broker_refuses_each_forged_token(tmp_path, monkeypatch):
    monkeypatch.setattr("tbus.conformance.transport.credentials._known", set())
    command = " ".join([REFERENCE, *map(str, command_flags(tmp_path))])
    credentials = Credentials.read(tmp_path / "admin")
    settings = TBusSettings(spawn=command, disruptive=True, credentials=credentials)
    assert asyncio.run(play_each_kind(settings, ["extensions"], 1)) == {"auth"}


def examined(command, *scripts, strict=False):
    """The log of findings after these scripts, of which one fails."""

    async def run():
        async with open_runner([TBusSettings(spawn=command, disruptive=True)]) as runner:
            log = FindingLog(runner.adapter, lambda finding: None, strict)
            for script in scripts:
                if failure := await runner.run(script, short_wait=0.2):
                    await Triage(runner, log, time.monotonic() + 100).examine(script, failure)
                    return log
        pytest.fail("no script failed")

    return asyncio.run(run())


def only(**values):
    return Script(steps=(Step(**values),))


def test_word_that_crashes_is_singled_out():
    script = only(op=Op.NAMES, how="topics", words=WORDS["member-names"][:4])
    (finding,) = examined(odd_broker("dies-on-constructor"), script).findings
    assert (finding.failure.check, "not a function" in finding.failure.stderr) == ("crash", True)
    assert finding.failure.play.script.steps[0].words[0] == "constructor"


def test_filter_that_matches_too_much_is_singled_out():
    script = only(op=Op.SWEEP, how="live-filters", words=("b", "a", "a.b", "a/a"))
    (finding,) = examined(odd_broker("takes-dot-for-slash"), script).findings
    assert (finding.rule, finding.failure.play.script.steps[0].words) == ("SUB-2", ("a.b",))


def test_packets_are_cut_with_a_true_length():
    dialect = TBusTarget(address=None).dialect
    codec, packet = codec_for(dialect), wire.Publish(topic="ab", timeout=0)
    cuts = list(filter(None, cut_short(packet, tbus(dialect).schema, codec)))
    assert all(codec.frame_end(each) == len(each) for each in cuts)
    assert {0, 1, 2, 3, 4, 5} <= {len(each) - 2 for each in cuts}


def test_count_of_a_cycle_shrinks_to_near_the_limit():
    script = only(op=Op.CYCLE, how="subscribe", repeat=65_606)
    (finding,) = examined(odd_broker("counts-ended-subscriptions"), script).findings
    assert finding.rule == "SUB-1"
    assert 1024 <= finding.failure.play.script.steps[0].repeat <= 1200


@pytest.mark.slow
def test_publisher_that_is_never_resumed_is_a_finding():
    script = only(op=Op.FLOOD, how="leaves", ending="reset", repeat=270, size=60_000)
    (finding,) = examined(odd_broker("resumes-only-when-drained"), script).findings
    assert (finding.rule, finding.failure.check) == ("MSG-3", "resumed")


def test_failure_that_needs_earlier_scripts_keeps_them():
    ping = Script(steps=(Step(op=Op.CONNECT), Step(op=Op.PING)))
    (finding,) = examined(odd_broker("wears-out"), *[ping] * 4).findings
    earlier = finding.failure.play.script.before
    assert sum(step.op is Op.PING for each in earlier for step in each.steps) == 3


def test_fault_that_does_not_come_back_on_a_running_broker_is_flaky():
    async def run():
        with serving(odd_broker("errs-once")) as address:
            async with open_runner([TBusSettings(address=parse_url(address)[0])]) as runner:
                log, script = FindingLog(runner.adapter, lambda finding: None), only(op=Op.CONNECT)
                await Triage(runner, log).examine(script, await runner.run(script, 1))
                return log

    log = asyncio.run(run())
    assert (log.findings, [each.rule for each in log.flaky]) == ([], ["SUB-1"])


@pytest.mark.parametrize("strict", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_breach_of_a_should_counts_only_if_strict(strict):
    script = Script(steps=(Step(op=Op.CONNECT), Step(op=Op.SUBSCRIBE, name="a#")))
    log = examined(command_for("glued-wildcard-accepted"), script, strict=strict)
    rules = [[each.rule for each in found] for found in (log.findings, log.warnings)]
    assert rules == ([["SUB-7"], []] if strict else [[], ["SUB-7"]])


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["dies-on-constructor", "counts-ended-subscriptions", "resumes-only-when-drained"]
)
def test_campaign_finds_a_fault_of_each_dimension(name):
    assert asyncio.run(until_first_finding(odd_broker(name), 120)).log.findings


@pytest.mark.slow
def test_slow_broker_is_not_accused():
    campaign = asyncio.run(until_first_finding(odd_broker("blocks-on-each-publish"), 60))
    assert (campaign.log.findings, campaign.scripts > 0) == ([], True)
