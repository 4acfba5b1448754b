"""The two things that tbus-fuzz does: a campaign, and a replay."""

import contextlib
from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from pathlib import Path

from tbus.common.cli import Exit
from tbus.common.errors import CannotDo
from tbus.conformance.suites.tbus.extensions import asking_capabilities
from tbus.conformance.suites.tbus.harness.bus import Bus
from tbus.conformance.suites.tbus.harness.target import GENTLE_STORED_ITEMS, TBusTarget
from tbus.conformance.suites.tbus.probes.neighbour_loss import fails_on_neighbour_loss
from tbus.conformance.suites.tbus.probes.preflight import preflight
from tbus.conformance.suites.tbus.probes.room import ask_room, why_not_store
from tbus.conformance.suites.tbus.probes.timing import measure_pace
from tbus.conformance.suites.tbus.settings import TBusSettings
from tbus.spec.protocols.tbus.rules import Profile

from ..engine.findings import Finding, FindingLog
from ..engine.outcome import PlayMode
from ..engine.printing import run_with_progress
from ..engine.runner import Runner, ServerGone
from . import finding_file, report
from .adapter import TBusAdapter, TBusRunner, look_for_wildcard_subscriber
from .blame import rule_of
from .campaign import Campaign
from .plan import Plan
from .script import Script


async def _probe(target: TBusTarget, settings: TBusSettings) -> None:
    await preflight(target, 0 if target.launcher else settings.wait)
    async with asking_capabilities(target):
        await measure_pace(target)
        if target.disruptive:
            with contextlib.closing(Bus(target)) as bus:
                target.reports_room = await ask_room(bus) is not None
    if target.disruptive and target.profile is Profile.FULL:
        target.fails_on_neighbour_loss = await fails_on_neighbour_loss(target)


@contextlib.asynccontextmanager
async def open_runner(brokers: list[TBusSettings]) -> AsyncIterator[TBusRunner]:
    async with contextlib.AsyncExitStack() as stack:
        targets = [await stack.enter_async_context(TBusTarget.open(each)) for each in brokers]
        for target, settings in zip(targets, brokers, strict=True):
            await _probe(target, settings)
        # The probes have used the broker, so it does not count as fresh.
        mode = PlayMode(most_stored=GENTLE_STORED_ITEMS)
        yield Runner(TBusAdapter(), targets, mode, history=[Script()])


async def _why_not_store(runner: TBusRunner, settings: TBusSettings) -> str:
    for target in runner.targets:
        if why := await why_not_store(target, may_store=settings.may_store):
            for each in runner.targets:
                each.has_wildcard_subscriber = True  # finding out would store an item
            runner.mode = replace(runner.mode, most_stored=0)
            return why
    return ""


async def prepare(
    runner: TBusRunner,
    settings: TBusSettings,
    seconds: float,
    seed: int,
    keep: Callable[[Finding[Script]], None],
) -> Campaign:
    plan = Plan(seed, runner.targets, disruptive=settings.disruptive)
    log = FindingLog(runner.adapter, keep, settings.strict)
    campaign = Campaign(runner=runner, plan=plan, log=log, seconds=seconds)
    campaign.why_not_stored = await _why_not_store(runner, settings)
    if settings.disruptive and not runner.can_restart:
        campaign.gentle_plan = Plan(seed, runner.targets, disruptive=False)
    return campaign


async def run_campaign(brokers: list[TBusSettings], seconds: float, seed: int, out: Path) -> Exit:
    first = brokers[0]

    def keep(finding: Finding[Script]) -> None:
        finding_file.save(finding, out, first.dialect, seed, [each.name for each in first.vendors])
        against = ["--against", brokers[1].url] if brokers[1:] else []
        against += ["--disruptive"] * bool(against and first.spawn and first.disruptive)
        report.show_finding(finding, first.command(*against, "--replay", str(finding.path)))

    async with open_runner(brokers) as runner:
        campaign = await prepare(runner, first, seconds, seed, keep)
        await run_with_progress(campaign, lambda: report.progress(campaign))
    report.summarise(campaign, out, seed, first)
    return campaign.exit_code()


async def replay(brokers: list[TBusSettings], stored: finding_file.Stored) -> Exit:
    async with open_runner(brokers) as runner:
        why_not_stored = await _why_not_store(runner, brokers[0])
        if why_not_stored and stored.script.may_store:
            raise CannotDo(f"the script stores items, but {why_not_stored}")
        for target in runner.targets:
            await look_for_wildcard_subscriber(target)
        runner.mode = replace(runner.mode, waived=stored.waived)
        if stored.script.before or stored.script.is_workload:
            await runner.restart()
        try:
            failure = await runner.run(stored.script, None, checks_alive=True)
        except ServerGone as gone:
            failure = gone.failure
    if failure:
        report.show_failure("STILL FAILS", rule_of(failure, is_minimal=True), failure)
        return Exit.AT_FAULT
    assert runner.last
    if not runner.last.is_complete:
        why = runner.last.skipped or "the broker is full, or too slow"
        raise CannotDo(f"the script could not be played to its end: {why}")
    print("The script now passes.")
    return Exit.FINE
