"""Scripts that mostly wait for a timer. They run beside the search, and beside each other.

They cost no time, so they are played with full waits from the start. With --spawn they have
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

from .ledger import Ledger
from .plan import Plan
from .play import Play, play
from .script import Op, Script
from .trial import CRASH, Failure, Trials

STORED_BESIDE = 3  # of the items that a gentle campaign may store
_TIMEOUTS, _TIMERS = 28, 21  # at once
_STAGGER = 0.06  # which also spreads them over the phases of a broker's clock
_LONGEST_ROUND = 17
_SPARE_SECONDS = 15
_MOST_SKIPPED = 4  # in a row
_EXAMINED = 8  # failures of one round, each on a broker of its own


@dataclass
class Waiting:
    trials: Trials
    plan: Plan
    ledger: Ledger
    deadline: float
    examining: int = 0

    async def on_own_brokers(self) -> None:
        lanes = self.plan.with_own_brokers, self.plan.meshes
        await together([self._crowded(), *map(self._alone, lanes)])

    async def on_the_shared_broker(self) -> None:
        """Few at a time, as the broker may have few places and little room."""

        async def one_by_one(scripts: Iterator[Script], most_stored: int) -> None:
            for script in scripts:
                trials = Trials(self.trials.targets[:1], self.trials.coverage)
                most = min(most_stored, self.trials.terms.most_stored)
                trials.terms = replace(
                    self.trials.terms, most_stored=most, waived=self.ledger.waived
                )
                failure = await trials.run(script, None)
                if failure and self.ledger.is_worth_a_look(failure):
                    self.ledger.count_look(failure)
                    with self._holding():
                        self._note(failure, await trials.run(failure.play.script, None))
                await asyncio.sleep(_STAGGER)

        await together(
            [one_by_one(self.plan.timeouts, STORED_BESIDE), one_by_one(self.plan.timers, 0)]
        )

    @contextlib.asynccontextmanager
    async def _fresh(self) -> AsyncIterator[Trials]:
        async with self.trials.on_another_broker() as trials:
            trials.terms = replace(trials.terms, waived=self.ledger.waived)
            yield trials

    @contextlib.contextmanager
    def _holding(self) -> Iterator[None]:
        self.examining += 1
        try:
            yield
        finally:
            self.examining -= 1

    def _note(self, failure: Failure, again: Failure | None) -> None:
        if again:
            self.ledger.add(again, is_minimal=False)
        elif not failure.is_silence:
            self.ledger.add(failure, is_minimal=False, doubt="it did not happen again")

    async def _replay(self, script: Script, like: Failure) -> Failure | None:
        async with self._fresh() as trials:
            trials.terms = replace(trials.terms, waived=like.play.waived)
            failure = await trials.run(script, None, thorough=True)
            if failure and failure.check != CRASH and not self.ledger.findings:
                try:
                    await check_dialect(trials.targets[0])
                except CannotDo:
                    await asyncio.Future()  # the search finds that out too, and ends the campaign
            return failure

    async def _alone(self, scripts: Iterator[Script]) -> None:
        skipped = 0
        for script in scripts:
            async with self._fresh() as trials:
                failure = await trials.run(script, None, thorough=True)
            skipped = skipped + 1 if trials.last and trials.last.skipped else 0
            if skipped == _MOST_SKIPPED:
                return  # or it would do nothing but start brokers
            if failure and self.ledger.is_worth_a_look(failure):
                self.ledger.count_look(failure)
                with self._holding():
                    self._note(failure, await self._replay(script, failure))

    async def _crowded(self) -> None:
        pace = self.trials.targets[0].pace
        while True:
            scripts = list(islice(self.plan.timers, pace.affordable(_TIMERS, 0.1)))
            for _ in range(pace.affordable(_TIMEOUTS, 0.1)):
                scripts.append(next(self.plan.timeouts))
                await asyncio.sleep(0)
            await self._round(scripts)

    async def _round(self, scripts: list[Script]) -> None:
        async with self._fresh() as trials, asyncio.TaskGroup() as examinations:
            target, brokers_left = trials.targets[0], _EXAMINED

            async def judge(script: Script, played: Play) -> None:
                nonlocal brokers_left
                failure = await trials.failure_of(target, played, thorough=False)
                if not failure or brokers_left <= 0:
                    return
                # After a crash, any of them may be the cause.
                if failure.check == CRASH or self.ledger.is_worth_a_look(failure):
                    brokers_left -= 1
                    self.ledger.count_look(failure)
                    examinations.create_task(self._examine(script, failure))

            await _side_by_side(trials, scripts, judge)

    async def _examine(self, script: Script, failure: Failure) -> None:
        with self._holding():
            script = script if script.is_workload or failure.check == CRASH else failure.play.script
            again = await self._replay(script, failure)
            if again and self.ledger.has(again, is_minimal=False):
                return
            # Shrinking plays it twice more.
            has_time = time.monotonic() + 2 * failure.play.seconds + _SPARE_SECONDS < self.deadline
            if again and has_time and not script.is_workload and again.check != CRASH:
                again = await self._replay(await self._thinned(again), again) or again
            if again or failure.check != CRASH:
                self._note(failure, again)

    async def _thinned(self, failure: Failure) -> Script:
        """Without each step that it fails without. All of those tries run at once."""
        script, needless = failure.play.script, set()
        places = [n for n, step in enumerate(script.steps[:-1]) if step.op is not Op.WAIT]
        tries = {replace(script, steps=script.steps[:n] + script.steps[n + 1 :]): n for n in places}

        async def judge(tried: Script, played: Play) -> None:
            if played.violation and played.violation.check == failure.check:
                needless.add(tries[tried])

        async with self._fresh() as trials:
            await _side_by_side(trials, list(tries), judge)
        steps = (step for place, step in enumerate(script.steps) if place not in needless)
        return replace(script, steps=tuple(steps))


async def _side_by_side(
    trials: Trials, scripts: list[Script], judge: Callable[[Script, Play], Awaitable[None]]
) -> None:
    async def run(place: int, script: Script) -> None:
        await asyncio.sleep(place * _STAGGER)
        terms = replace(trials.terms, patience=None)
        await judge(script, await play(trials.targets[0], script, trials.coverage, terms))

    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_LONGEST_ROUND + len(scripts) * _STAGGER):
            await together(run(*each) for each in enumerate(scripts))
