"""Scripts that mostly wait for a timer. They run in the background, many at a time.

They do not hold the search up, so they are played with full waits. With --spawn they have
brokers of their own, which the search's floods and limits do not reach.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice

from tbus.common.errors import CannotDo
from tbus.conformance.suites.tbus.detection import check_dialect
from tbus.conformance.suites.tbus.harness.bus import together

from ..engine.findings import FindingLog
from ..engine.outcome import CRASH, Failure, PlayResult
from ..engine.runner import Runner
from .adapter import TBusRunner
from .plan import Plan
from .play import play
from .script import Op, Script

STORED_IN_BACKGROUND = 3  # of the items that a gentle campaign may store
_TIMEOUTS, _TIMERS = 28, 21  # at once
_STAGGER = 0.06  # between two starts, which also spreads them over a broker's timer ticks
_LONGEST_ROUND = 17
_SPARE_SECONDS = 15
_MOST_SKIPPED = 4  # in a row
_EXAMINED = 8  # failures of one round, each on a broker of its own


@dataclass
class Background:
    runner: TBusRunner
    plan: Plan
    log: FindingLog[Script]
    deadline: float
    examining: int = 0

    async def on_own_brokers(self) -> None:
        sources = self.plan.with_own_brokers, self.plan.meshes
        await together([self._in_rounds(), *map(self._each_on_a_fresh_broker, sources)])

    async def on_the_shared_broker(self) -> None:
        """Few at a time, as the broker may have few client slots and a small store."""

        async def one_by_one(scripts: Iterator[Script], most_stored: int) -> None:
            main = self.runner
            for script in scripts:
                most = min(most_stored, main.mode.most_stored)
                mode = replace(main.mode, most_stored=most, waived=self.log.waived)
                runner = Runner(main.adapter, main.targets[:1], mode, main.coverage)
                failure = await runner.run(script, None)
                if failure and self.log.is_worth_examining(failure):
                    self.log.count_examined(failure)
                    with self._counted_as_examining():
                        self._record(failure, await runner.run(failure.play.script, None))
                await asyncio.sleep(_STAGGER)

        await together(
            [one_by_one(self.plan.timeouts, STORED_IN_BACKGROUND), one_by_one(self.plan.timers, 0)]
        )

    @contextlib.asynccontextmanager
    async def _fresh(self) -> AsyncIterator[TBusRunner]:
        async with self.runner.on_another_server() as runner:
            runner.mode = replace(runner.mode, waived=self.log.waived)
            yield runner

    @contextlib.contextmanager
    def _counted_as_examining(self) -> Iterator[None]:
        self.examining += 1
        try:
            yield
        finally:
            self.examining -= 1

    def _record(self, failure: Failure[Script], again: Failure[Script] | None) -> None:
        if again:
            self.log.add(again, is_minimal=False)
        elif not failure.is_silence:
            self.log.add(failure, is_minimal=False, why_flaky="it did not happen again")

    async def _replay(self, script: Script, like: Failure[Script]) -> Failure[Script] | None:
        async with self._fresh() as runner:
            runner.mode = replace(runner.mode, waived=like.play.waived)
            failure = await runner.run(script, None, checks_alive=True)
            if failure and failure.check != CRASH and not self.log.findings:
                try:
                    await check_dialect(runner.targets[0])
                except CannotDo:
                    await asyncio.Future()  # the search finds that out too, and ends the campaign
            return failure

    async def _each_on_a_fresh_broker(self, scripts: Iterator[Script]) -> None:
        skipped = 0
        for script in scripts:
            async with self._fresh() as runner:
                failure = await runner.run(script, None, checks_alive=True)
            skipped = skipped + 1 if runner.last and runner.last.skipped else 0
            if skipped == _MOST_SKIPPED:
                return  # or it would do nothing but start brokers
            if failure and self.log.is_worth_examining(failure):
                self.log.count_examined(failure)
                with self._counted_as_examining():
                    self._record(failure, await self._replay(script, failure))

    async def _in_rounds(self) -> None:
        pace = self.runner.targets[0].pace
        while True:
            scripts = list(islice(self.plan.timers, pace.affordable(_TIMERS, 0.1)))
            for _ in range(pace.affordable(_TIMEOUTS, 0.1)):
                scripts.append(next(self.plan.timeouts))
                await asyncio.sleep(0)
            await self._round(scripts)

    async def _round(self, scripts: list[Script]) -> None:
        async with self._fresh() as runner, asyncio.TaskGroup() as examinations:
            target, brokers_left = runner.targets[0], _EXAMINED

            async def judge(script: Script, played: PlayResult[Script]) -> None:
                nonlocal brokers_left
                failure = await runner.failure_of(target, played, checks_alive=False)
                if not failure or brokers_left <= 0:
                    return
                # After a crash, any of them may be the cause.
                if failure.check == CRASH or self.log.is_worth_examining(failure):
                    brokers_left -= 1
                    self.log.count_examined(failure)
                    examinations.create_task(self._examine(script, failure))

            await _play_together(runner, scripts, judge)

    async def _examine(self, script: Script, failure: Failure[Script]) -> None:
        with self._counted_as_examining():
            script = script if script.is_workload or failure.check == CRASH else failure.play.script
            again = await self._replay(script, failure)
            if again and self.log.has(again, is_minimal=False):
                return
            # Shrinking plays it twice more.
            has_time = time.monotonic() + 2 * failure.play.seconds + _SPARE_SECONDS < self.deadline
            if again and has_time and not script.is_workload and again.check != CRASH:
                again = await self._replay(await self._shrunk(again), again) or again
            if again or failure.check != CRASH:
                self._record(failure, again)

    async def _shrunk(self, failure: Failure[Script]) -> Script:
        """Try leaving out each step, all at the same time, and drop those that are not needed."""
        script, needless = failure.play.script, set()
        indexes = [n for n, step in enumerate(script.steps[:-1]) if step.op is not Op.WAIT]
        tries = {
            replace(script, steps=script.steps[:n] + script.steps[n + 1 :]): n for n in indexes
        }

        async def judge(tried: Script, played: PlayResult[Script]) -> None:
            if played.violation and played.violation.check == failure.check:
                needless.add(tries[tried])

        async with self._fresh() as runner:
            await _play_together(runner, list(tries), judge)
        steps = (step for place, step in enumerate(script.steps) if place not in needless)
        return replace(script, steps=tuple(steps))


async def _play_together(
    runner: TBusRunner,
    scripts: list[Script],
    judge: Callable[[Script, PlayResult[Script]], Awaitable[None]],
) -> None:
    async def run(place: int, script: Script) -> None:
        await asyncio.sleep(place * _STAGGER)
        mode = replace(runner.mode, short_wait=None)
        await judge(script, await play(runner.targets[0], script, runner.coverage, mode))

    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_LONGEST_ROUND + len(scripts) * _STAGGER):
            await together(run(*each) for each in enumerate(scripts))
