"""Trying cases again on fresh servers, to learn what really brings a failure about.

A failure can be the work of an earlier case, which leaked something or left a timer behind. A
server can also be killed from outside. Both look like a fault of the case that was running. So a
case is blamed only if it fails, or kills, a server that has served nothing else. If it does not,
the earlier cases are run again in a few batches, with a check after each, and the first batch that
does the damage is divided in the same way.
"""

import asyncio
import contextlib
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..transport.spawn import DidNotStart, Launcher
from .attempt import attempt
from .case import Case
from .outcome import Attempt, Breach
from .scheduler import Scheduler, ServerDied
from .suite import ServerSuite
from .target import Target

_BATCHES, _TIMER_BATCHES = 12, 4
_SEARCH_SECONDS = 30
_SUSPECTS_TIMEOUTS = 8
_TRIES = 3  # for a fault that shows only now and then
_QUICK_SECONDS = 1
_RETURN_SECONDS = 3  # for whoever restarts a server that is not ours

Check = Callable[[Target], Awaitable[bool]]


class NoFreshServer(Exception):
    pass


class Cause(NamedTuple):
    recurs: bool  # the earlier cases did the damage again
    case: Case | None = None  # and this one does it by itself


class Reproducer:
    def __init__(self, suite: ServerSuite, target: Target) -> None:
        self.suite = suite
        self.target = target

    @contextlib.asynccontextmanager
    async def fresh_server(self) -> AsyncIterator[Target]:
        """A new one, or, without --spawn, the one that has died, if it comes back."""
        old = self.target.launcher
        launcher = old and Launcher(old.template, old.start_seconds)
        target = replace(self.target, launcher=launcher, broken=set(), open_connections=0)
        target.pace = replace(target.pace)
        try:
            if launcher:
                try:
                    target.address = (await launcher.listening()).address
                except DidNotStart:
                    raise NoFreshServer from None
            else:
                await self._comes_back(target)
            yield target
        finally:
            if launcher:
                await launcher.stop()

    async def recurs(self, failed: Attempt, earlier: Sequence[Case] = ()) -> int:
        """At which try it fails on a server of its own; 0 if at none."""
        async with self.fresh_server() as target:
            for case in earlier:
                await self._run(target, [case])
            for count in range(1, _TRIES + 1):
                started = time.monotonic()
                if await self.fails_again(failed, target):
                    return count
                if time.monotonic() > started + _QUICK_SECONDS:
                    break
        return 0

    async def cause_of_failure(self, failed: Attempt, earlier: Sequence[Case]) -> Cause:
        return await self._search(earlier, lambda target: self.fails_again(failed, target))

    async def killer_among(self, suspects: Sequence[Case]) -> Attempt | None:
        """The first that kills a server of its own, and how it did."""
        deadline = time.monotonic() + _SUSPECTS_TIMEOUTS * self.target.timeout
        left = [*suspects[:1]] * (_TRIES - 1) + [*suspects]
        while left:
            tried: list[Attempt] = []
            async with self.fresh_server() as target:
                while not (tried and await self._is_dead(target)):
                    if len(tried) == len(left) or time.monotonic() > deadline:
                        return None
                    case = left[len(tried)]
                    tried.append(await attempt(case, self.suite.new_harness(target, case, False)))
            if all(each.case is case for each in tried):
                return tried[-1]
            left = left[len(tried) - 1 :]  # those before it may have had a part in it
        return None

    async def cause_of_death(self, earlier: Sequence[Case]) -> Cause:
        return await self._search(earlier, self._is_dead)

    async def _search(self, cases: Sequence[Case], is_damaged: Check) -> Cause:
        left = list(dict.fromkeys(cases))
        recurs = False
        with contextlib.suppress(TimeoutError, NoFreshServer):
            async with asyncio.timeout(_SEARCH_SECONDS + 5 * self.target.timeout):
                while batch := await self._first_harmful(_batches(left, recurs), is_damaged):
                    recurs = True
                    if len(left) == 1:
                        return Cause(True, left[0])
                    left = batch
        return Cause(recurs)

    async def _first_harmful(self, batches: list[list[Case]], is_damaged: Check) -> list[Case]:
        async with self.fresh_server() as target:
            for batch in batches:
                await self._run(target, batch)
                if await is_damaged(target):
                    return batch
        return []

    async def fails_again(self, failed: Attempt, target: Target) -> bool:
        harness = self.suite.new_harness(target, failed.case, failed.alone)
        harness.min_depth = failed.depth.reached if failed.depth else 0
        again = await attempt(failed.case, harness)
        if isinstance(failed.problem, Breach):
            return isinstance(again.problem, Breach)
        return bool(again.wire_faults)

    async def _run(self, target: Target, cases: list[Case]) -> None:
        with contextlib.suppress(ServerDied):
            await Scheduler(self.suite, target, None, lambda done: None).run(cases)

    async def _is_dead(self, target: Target) -> bool:
        await asyncio.sleep(0.02 + target.round_trip)  # it may die of the case's last close
        return not await self.suite.is_alive(target)

    async def _comes_back(self, target: Target) -> None:
        deadline = time.monotonic() + _RETURN_SECONDS
        while not await self.suite.is_alive(target):
            if time.monotonic() > deadline:
                raise NoFreshServer
            await asyncio.sleep(0.1)


def _batches(cases: list[Case], are_harmful: bool) -> list[list[Case]]:
    """Cases that wait for timers stay in one batch if possible, so that their waits overlap."""
    quick = [case for case in cases if not case.seconds]
    timers = [case for case in cases if case.seconds]
    parts = _TIMER_BATCHES if are_harmful and not quick else 1
    return _divided(quick, _BATCHES) + _divided(timers, parts)


def _divided(cases: list[Case], count: int) -> list[list[Case]]:
    size = max(1, math.ceil(len(cases) / count))
    return [cases[start : start + size] for start in range(0, len(cases), size)]
