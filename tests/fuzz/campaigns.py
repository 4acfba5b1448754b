"""Campaigns in this process, for tests and benchmarks."""

import asyncio

from tbus.conformance.settings import Settings
from tbus.fuzz.campaign import Campaign
from tbus.fuzz.jobs import open_trials
from tbus.fuzz.machine import scripts


async def until_first_finding(command, seconds, seed=1):
    settings = Settings(spawn=command, disruptive=True)
    async with open_trials([settings]) as trials:
        campaign = Campaign(trials, seconds, lambda finding: finding.doubt or search.cancel())
        search = asyncio.ensure_future(
            campaign.run(scripts(seed, settings.dialect, disruptive=True))
        )
        await asyncio.wait([search])
        if not search.cancelled():
            search.result()
    return campaign
