"""Campaigns and single scripts in this process, for tests and benchmarks."""

import asyncio

from tbus.conformance.suites.tbus.settings import TBusSettings
from tbus.fuzz.tbus.jobs import open_runner, prepare


async def until_first_finding(command, seconds, seed=1, **more):
    settings = TBusSettings(spawn=command, disruptive=True, **more)

    def stop_at(finding):
        if not (finding.why_flaky or finding.is_warning):
            search.cancel()

    async with open_runner([settings]) as runner:
        campaign = await prepare(runner, settings, seconds, seed, stop_at)
        search = asyncio.ensure_future(campaign.run())
        await asyncio.wait([search])
        if not search.cancelled():
            search.result()
    return campaign
