"""Campaigns and single scripts in this process, for tests and benchmarks."""

import asyncio

from tbus.conformance.suites.tbus.settings import TBusSettings
from tbus.fuzz.tbus.jobs import open_trials, prepare


async def until_first_finding(command, seconds, seed=1, **more):
    settings = TBusSettings(spawn=command, disruptive=True, **more)

    def stop_at(finding):
        if not (finding.doubt or finding.is_warning):
            search.cancel()

    async with open_trials([settings]) as trials:
        campaign = await prepare(trials, settings, seconds, seed, stop_at)
        search = asyncio.ensure_future(campaign.run())
        await asyncio.wait([search])
        if not search.cancelled():
            search.result()
    return campaign
