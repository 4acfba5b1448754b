"""The two things that tbus-fuzz does: a campaign, and a replay."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from pathlib import Path

from tbus.common.cli import Exit
from tbus.common.errors import CannotDo
from tbus.conformance.suites.tbus.extensions import asking_capabilities
from tbus.conformance.suites.tbus.harness.bus import Bus
from tbus.conformance.suites.tbus.harness.target import TBusTarget
from tbus.conformance.suites.tbus.probes import wildcard_subscriber as bystander
from tbus.conformance.suites.tbus.probes.neighbour_loss import fails_on_neighbour_loss
from tbus.conformance.suites.tbus.probes.preflight import preflight
from tbus.conformance.suites.tbus.probes.room import ask_room, why_not_store
from tbus.conformance.suites.tbus.probes.timing import measure_pace
from tbus.conformance.suites.tbus.settings import TBusSettings
from tbus.spec.protocols.tbus.rules import Profile

from . import report
from .blame import rule_of
from .campaign import Campaign
from .finding import Finding, Stored
from .ledger import Ledger
from .plan import Plan
from .script import Script
from .trial import BrokerGone, Trials


async def _get_to_know(target: TBusTarget, settings: TBusSettings) -> None:
    await preflight(target, 0 if target.launcher else settings.wait)
    async with asking_capabilities(target):
        await measure_pace(target)
        if target.disruptive:
            with contextlib.closing(Bus(target)) as bus:
                target.reports_room = await ask_room(bus) is not None
    if target.disruptive and target.profile is Profile.FULL:
        target.fails_on_neighbour_loss = await fails_on_neighbour_loss(target)


@contextlib.asynccontextmanager
async def open_trials(brokers: list[TBusSettings]) -> AsyncIterator[Trials]:
    async with contextlib.AsyncExitStack() as stack:
        targets = [await stack.enter_async_context(TBusTarget.open(each)) for each in brokers]
        for target, settings in zip(targets, brokers, strict=True):
            await _get_to_know(target, settings)
        # The probes have been there, so the broker does not count as fresh.
        yield Trials(targets, history=[Script()])


async def _why_not_store(trials: Trials, settings: TBusSettings) -> str:
    for target in trials.targets:
        if why := await why_not_store(target, may_store=settings.may_store):
            for each in trials.targets:
                each.has_wildcard_subscriber = True  # finding out would store an item
            trials.terms = replace(trials.terms, most_stored=0)
            return why
    return ""


async def prepare(
    trials: Trials,
    settings: TBusSettings,
    seconds: float,
    seed: int,
    keep: Callable[[Finding], None],
) -> Campaign:
    plan = Plan(seed, trials.targets, disruptive=settings.disruptive)
    campaign = Campaign(trials, plan, Ledger(keep, settings.strict), seconds)
    campaign.why_not_stored = await _why_not_store(trials, settings)
    if settings.disruptive and not trials.can_restart:
        campaign.gentle_plan = Plan(seed, trials.targets, disruptive=False)
    return campaign


async def run_campaign(brokers: list[TBusSettings], seconds: float, seed: int, out: Path) -> Exit:
    first = brokers[0]

    def keep(finding: Finding) -> None:
        finding.save(out, first.dialect, seed)
        against = ["--against", brokers[1].url] if brokers[1:] else []
        against += ["--disruptive"] * bool(against and first.spawn and first.disruptive)
        report.show_finding(finding, first.command(*against, "--replay", str(finding.path)))

    async with open_trials(brokers) as trials:
        campaign = await prepare(trials, first, seconds, seed, keep)
        progress = asyncio.create_task(report.show_progress(campaign))
        try:
            await campaign.run()
        finally:
            progress.cancel()
            await asyncio.wait([progress])
    report.summarise(campaign, out, seed, first)
    if campaign.ledger.findings:
        return Exit.AT_FAULT
    if campaign.ending == "interrupted":
        raise CannotDo("the campaign was interrupted")
    if campaign.ending:
        raise CannotDo(campaign.ending)
    if how := campaign.examiner.unexplained:
        raise CannotDo(f"the broker stopped answering ({how}), and no script brings that about")
    if not campaign.scripts:
        raise CannotDo("no script could be played to its end: the broker is full, or too slow")
    return Exit.FINE


async def replay(brokers: list[TBusSettings], stored: Stored) -> Exit:
    async with open_trials(brokers) as trials:
        why_not_stored = await _why_not_store(trials, brokers[0])
        if why_not_stored and stored.script.may_store:
            raise CannotDo(f"the script stores items, but {why_not_stored}")
        for target in trials.targets:
            if not (target.launcher or target.has_wildcard_subscriber):
                target.has_wildcard_subscriber = await bystander.has_wildcard_subscriber(target)
        trials.terms = replace(trials.terms, waived=stored.waived)
        if stored.script.before or stored.script.is_workload:
            await trials.restart()
        try:
            failure = await trials.run(stored.script, None, thorough=True)
        except BrokerGone as gone:
            failure = gone.failure
    if failure:
        report.show_failure("STILL FAILS", rule_of(failure, is_minimal=True), failure)
        return Exit.AT_FAULT
    assert trials.last
    if not trials.last.is_whole:
        why = trials.last.skipped or "the broker is full, or too slow"
        raise CannotDo(f"the script could not be played to its end: {why}")
    print("The script now passes.")
    return Exit.FINE
