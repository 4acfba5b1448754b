"""The two things that tbus-fuzz does: a campaign, and a replay."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from pathlib import Path

from tbus.codec.cli import CannotDo, Exit
from tbus.conformance.connect import open_target
from tbus.conformance.preflight import preflight
from tbus.conformance.probes import bystander
from tbus.conformance.probes.fragility import minds_losing_neighbours
from tbus.conformance.settings import Settings

from . import report
from .blame import rule_of
from .campaign import Campaign
from .finding import Finding, Stored
from .machine import scripts
from .trial import BrokerGone, Trials


@contextlib.asynccontextmanager
async def open_trials(brokers: list[Settings]) -> AsyncIterator[Trials]:
    async with contextlib.AsyncExitStack() as stack:
        targets = [await stack.enter_async_context(open_target(each)) for each in brokers]
        for target, settings in zip(targets, brokers, strict=True):
            await preflight(target, 0 if target.launcher else settings.wait)
            if target.disruptive:
                target.minds_losing_neighbours = await minds_losing_neighbours(target)
        yield Trials(targets)


async def run_campaign(brokers: list[Settings], seconds: float, seed: int, out: Path) -> Exit:
    first = brokers[0]

    def keep(finding: Finding) -> None:
        finding.save(out, first.dialect, seed)
        against = ["--against", brokers[1].url] if brokers[1:] else []
        against += ["--disruptive"] * bool(against and first.spawn and first.disruptive)
        report.show_finding(finding, first.command(*against, "--replay", str(finding.path)))

    async with open_trials(brokers) as trials:
        campaign = Campaign(trials, seconds, keep)
        progress = asyncio.create_task(report.show_progress(campaign))
        try:
            await campaign.run(scripts(seed, first.dialect, disruptive=first.disruptive))
        finally:
            progress.cancel()
            await asyncio.wait([progress])
    report.summarise(campaign, out, seed, disruptive=first.disruptive)
    if campaign.findings:
        return Exit.AT_FAULT
    if campaign.ending:
        raise CannotDo("the campaign was interrupted")
    if not campaign.scripts:
        raise CannotDo("no script could be played to its end: the broker is full, or too slow")
    return Exit.FINE


async def replay(brokers: list[Settings], stored: Stored) -> Exit:
    async with open_trials(brokers) as trials:
        for target in trials.targets:
            target.has_bystander = not target.launcher and await bystander.has_bystander(target)
        try:
            failure = await trials.run(stored.script, None, thorough=True)
        except BrokerGone as gone:
            failure = gone.failure
    if failure:
        report.show_failure("STILL FAILS", rule_of(failure, is_minimal=True), failure)
        return Exit.AT_FAULT
    if not trials.was_whole:
        raise CannotDo("the script could not be played to its end: the broker is full, or too slow")
    print("The script now passes.")
    return Exit.FINE
