"""A campaign and a replay, on a server of any protocol."""

import contextlib
from collections.abc import AsyncIterator
from pathlib import Path

from tbus.common.cli import Exit
from tbus.common.errors import CannotDo
from tbus.conformance.engine.settings import Settings
from tbus.spec.protocol import Protocol

from ..engine.findings import Finding, FindingLog
from ..engine.printing import run_with_progress
from ..engine.runner import Runner, ServerGone
from . import finding_file, report
from .adapter import GenericAdapter
from .campaign import Campaign
from .describing import story
from .script import Script
from .server import Server, Sign


@contextlib.asynccontextmanager
async def _open_runner(
    adapter: GenericAdapter, settings: Settings
) -> AsyncIterator[Runner[Server, Script]]:
    async with Server.open(settings) as server:
        try:
            await server.examine(0 if server.launcher else settings.wait)
        finally:
            for each in server.launcher.servers if server.launcher else ():
                if each.ending:
                    raise CannotDo(f"the server {each.ending} after a connection that sent nothing")
        await adapter.prepare(server)
        yield Runner(adapter, [server])


async def run_campaign(
    adapter: GenericAdapter,
    protocol: Protocol,
    settings: Settings,
    seconds: float,
    seed: int,
    out: Path,
) -> Exit:
    def keep(finding: Finding[Script]) -> None:
        failure = finding.failure
        failure.play.story = story(failure.play.script)
        finding_file.save(finding, out, seed, protocol, runner.targets[0], adapter.name)
        heading = f"{'UNCONFIRMED' if finding.why_flaky else 'FINDING'} {finding.name}"
        replay = settings.command("--replay", str(finding.path))
        report.show_failure(heading, failure, ("Replay", replay))

    plan = adapter.plan(protocol, seed, disruptive=settings.disruptive)
    async with _open_runner(adapter, settings) as runner:
        log = FindingLog(runner.adapter, keep)
        campaign = Campaign(runner=runner, plan=plan, log=log, seconds=seconds)
        await run_with_progress(campaign, lambda: report.progress(campaign))
    report.summarise(campaign, out, seed, protocol.title)
    code = campaign.exit_code()
    if log.flaky and code is Exit.FINE:
        raise CannotDo(f"the server stopped serving, but {log.flaky[0].why_flaky}")
    return code


async def replay(adapter: GenericAdapter, settings: Settings, stored: finding_file.Stored) -> Exit:
    async with _open_runner(adapter, settings) as runner:
        server = runner.targets[0]
        for probe in stored.probes:
            if not server.probes and await server.answers(probe):
                server.probes.append(probe)
        if stored.is_hang and stored.sign not in (server.sign, Sign.LISTENS):
            raise CannotDo(
                f"even before the script, the server no longer {stored.sign} as it did, "
                "so a hang could not be seen"
            )
        try:
            failure = await runner.run(stored.script, None, checks_alive=True)
        except ServerGone as gone:
            failure = gone.failure
    if failure:
        report.show_failure("STILL FAILS", failure)
        return Exit.AT_FAULT
    assert runner.last
    if not runner.last.is_complete:
        raise CannotDo("the script could not be played: the server is full, or too slow")
    print("The script now passes.")
    return Exit.FINE
