"""The search on a server of any protocol: find probes, then play scripts and probe after each."""

import asyncio
import math
import statistics
import time
from collections.abc import Hashable
from dataclasses import dataclass, field

from ..engine.campaign import BaseCampaign
from .adapter import GenericAdapter, symptom
from .plan import Plan
from .script import Script
from .server import FIRST_WAIT, REPEATS, Server
from .traits import traits

_MOST_PROBES = 3
_PROBING_SHARE = 1 / 4  # of the campaign, for the first round of probes
_MOST_TRIED_AGAIN = 8  # in a second round, if the first has found none
_LEISURE = 0.2  # seconds before each connection of the second round
_REPEATS_SHARE = 1 / 5  # of the campaign, for scripts that only show a known fault again
_GENTLE_SECONDS = 0.01  # from one script to the next, on a server that others may be using


@dataclass(kw_only=True)
class Campaign(BaseCampaign[Server, Script]):
    plan: Plan
    _known: list[tuple[Hashable, frozenset[Hashable]]] = field(default_factory=list)
    _spent_on_known: float = 0
    _reaction_seconds: list[float] = field(default_factory=list)

    @property
    def server(self) -> Server:
        return self.runner.targets[0]

    @property
    def longest_history(self) -> float:
        """It starts short, since a fault that needs earlier connections is then quick to shrink."""
        return min(max(1, self.elapsed / 8), super().longest_history)

    async def search(self) -> None:
        await self._find_probes()
        while True:
            began = time.monotonic()
            name, script = self.plan.next()
            if self._spent_on_known < _REPEATS_SHARE * self.elapsed or not self._alike(script):
                await self.play(script)
                await self._check(script)
                await self.keep_history_short(script)
            rest = 0 if self.server.disruptive else began + _GENTLE_SECONDS - time.monotonic()
            await asyncio.sleep(max(0, rest))
            self.plan.spent[name] += time.monotonic() - began
            if self.elapsed >= self.seconds:
                return

    async def _find_probes(self) -> None:
        """They are played like any script, since an ordinary packet may do harm too."""
        candidates = [*{traits(each): each for each in self.plan.possible_probes()}.values()]
        await self._try_probes(candidates, 0, _PROBING_SHARE * self.seconds)
        if not self.server.probes:
            # A server with a limit of connections may still have counted our previous one.
            await self._try_probes(candidates[:_MOST_TRIED_AGAIN], _LEISURE, math.inf)

    async def _try_probes(self, candidates: list[Script], rest: float, until: float) -> None:
        for probe in candidates:
            if await self._is_answered(probe, rest):
                await self.runner.restart()  # the answer must not rest on an earlier probe
                if all([await self._is_answered(probe, rest) for _ in range(REPEATS)]):
                    self.server.probes.append(probe)
            if self.elapsed > until or len(self.server.probes) == _MOST_PROBES:
                break

    async def _is_answered(self, probe: Script, rest: float) -> bool:
        runner, server = self.runner, self.server
        await asyncio.sleep(rest)
        await runner.run(probe, FIRST_WAIT)
        assert runner.last and isinstance(runner.adapter, GenericAdapter)
        connection = runner.adapter.last_connection
        if connection and (seconds := connection.reaction_seconds) is not None:
            self._reaction_seconds.append(seconds)
            server.round_trip = statistics.median_low(self._reaction_seconds)
        return await self._check(probe) and bool(connection and connection.received)

    async def _check(self, script: Script) -> bool:
        """Whether the server has survived the script that was just played."""
        began = time.monotonic()
        assert self.runner.last
        failure = await self.runner.failure_of(self.server, self.runner.last, checks_alive=True)
        if failure is None:
            return True
        if symptom(failure) in self._alike(script):
            self.log.duplicates += 1
            is_new = False
        else:
            await self.triage.examine(script, failure)
            is_new = len(self.log.findings) > len(self._known)
            failures = (each.failure for each in self.log.findings)
            self._known = [(symptom(each), traits(each.play.script)) for each in failures]
        await self.runner.restart()
        self._spent_on_known += 0 if is_new else time.monotonic() - began
        return False

    def _alike(self, script: Script) -> list[Hashable]:
        """The symptoms of the findings whose traits this script has too."""
        own = traits(script) if self._known else frozenset()
        return [each for each, needed in self._known if needed <= own]
