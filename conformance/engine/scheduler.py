"""Runs a batch of cases side by side, and notices when the broker is gone."""

import asyncio
import time
from collections.abc import Callable, Iterable
from functools import partial

from ..suites.tbus.harness.bus import Bus
from ..suites.tbus.harness.target import TBusTarget
from ..suites.tbus.probes.preflight import is_alive
from ..transport.trace import Trace
from .admission import Admission, Lane
from .attempt import Sentinel, attempt
from .case import Case, Feature, Stage
from .outcome import Attempt, Breach, BrokerFull, Inconclusive, Skip

_TICK = 0.02
_IDLE_SECONDS = 0.1


class BrokerDied(Exception):
    def __init__(self, suspects: list[Attempt], at: float) -> None:
        self.suspects = suspects  # the likeliest killer first
        self.at = at  # when that was first suspected


class Scheduler:
    def __init__(
        self, target: TBusTarget, jobs: int | None, record: Callable[[Attempt], None]
    ) -> None:
        self.admission = Admission(target, jobs)
        self._target = target
        self._record = record
        self._sentinel = Sentinel(target)
        self._running: dict[asyncio.Task[Attempt], tuple[Case, Bus]] = {}
        self._store_has_timed_out = False  # those cases run one by one, so their waits add up
        self._recent: list[Attempt] = []
        self._hostile: dict[Case, Attempt] = {}
        self._depths: dict[Case, int] = {}

    async def run(
        self,
        cases: Iterable[Case],
        *,
        alone: bool = False,
        wanted: Callable[[Case], bool] | None = None,
    ) -> None:
        """With `alone`, a case starts only once all others have gone quiet."""
        queue = self.admission.in_order(cases)
        try:
            while (queue := list(filter(wanted, queue)) if wanted else queue) or self._running:
                self._drop_too_large(queue)
                self._start_some(queue, alone)
                if not self._running:
                    await asyncio.sleep(_TICK)
                    continue
                await asyncio.wait(
                    self._running,
                    timeout=_TICK if queue else None,
                    return_when=asyncio.FIRST_COMPLETED,
                )
                await self._collect(queue)
        finally:
            await self._interrupt()
            self._sentinel.close()

    def _start_some(self, queue: list[Case], alone: bool) -> None:
        while case := self.admission.next_case(queue, [each for each, _ in self._running.values()]):
            if alone and not all(
                self._leaves_alone(case, *each) for each in self._running.values()
            ):
                return
            queue.remove(case)
            bus = Bus(self._target, careful=alone, extensions=case.extensions)
            bus.has_short_waits = (
                not alone and case.stage is Stage.STORE and self._store_has_timed_out
            )
            bus.min_depth = self._depths.get(case, 0)
            bus.guard = partial(self._sentinel.guard, case)
            self._running[asyncio.create_task(attempt(case, bus))] = case, bus

    def _leaves_alone(self, case: Case, other: Case, bus: Bus) -> bool:
        # A connection that is hostile or stalled can disturb a broker by merely staying open.
        lingering = {Stage.HOSTILE, Stage.BANDWIDTH} & {case.stage, other.stage}
        if lingering and (case.rule is not other.rule or Stage.BANDWIDTH in lingering):
            return False
        return bus.sleeping or bus.quiet_for > _IDLE_SECONDS + self._target.round_trip

    def _drop_too_large(self, queue: list[Case]) -> None:
        too_many = self.admission.too_many
        for case in [case for case in queue if case.clients >= too_many] if too_many else []:
            queue.remove(case)
            why = "the broker has too few free client places (CONNACK 131)"
            self._record(Attempt(case=case, trace=Trace(), problem=Skip(why)))

    async def _collect(self, queue: list[Case]) -> None:
        done = [task.result() for task in self._running if task.done()]
        self._running = {task: each for task, each in self._running.items() if not task.done()}
        self._recent = [*self._recent[-4:], *done]
        self._hostile.update((each.case, each) for each in done if each.case.stage is Stage.HOSTILE)
        self._depths.update((each.case, each.depth.reached) for each in done if each.depth)
        for each in done:
            if isinstance(each.problem, BrokerFull):
                self.admission.refused(each.case, alone=not self._running)
                queue[:] = self.admission.in_order([each.case, *queue])
            else:
                self.admission.finished()
        finished = [each for each in done if not isinstance(each.problem, BrokerFull)]
        doubtful = [each for each in finished if self._casts_doubt(each)]
        for each in finished:
            if each not in doubtful:
                self._record(each)
        self._store_has_timed_out |= any(
            each.case.stage is Stage.STORE and each.unsettled for each in doubtful
        )
        if doubtful or not (queue or self._running):
            await self._check_health()
        for each in doubtful:
            self._record(each)

    def _casts_doubt(self, done: Attempt) -> bool:
        """Whether the broker may be on its way out, which would explain this."""
        is_bad = isinstance(done.problem, Breach) or bool(done.wire_faults)
        return is_bad and self.admission.lane(done.case) is not Lane.ASIDE

    async def _check_health(self) -> None:
        if not self._target.answers_connect or Feature.CONNECT in self._target.broken:
            return
        suspected_at = time.monotonic()
        if await is_alive(self._target):
            return
        # One of our own connections may be holding it up.
        interrupted = await self._interrupt()
        if not await is_alive(self._target):
            raise BrokerDied(self._suspects([*self._recent, *interrupted]), suspected_at)
        for each in interrupted:
            self._record(each)

    async def _interrupt(self) -> list[Attempt]:
        running, self._running = self._running, {}
        stopped = []
        for task, (case, bus) in running.items():
            if task.done() and not task.cancelled():
                stopped.append(task.result())
            else:
                problem = Inconclusive("the broker stopped answering for a while")
                stopped.append(Attempt(case=case, trace=bus.trace, problem=problem))
                stopped[-1].unanswered_since = bus.unanswered_since
            if isinstance(stopped[-1].problem, BrokerFull):
                stopped[-1].problem = Inconclusive("the broker had no free client place")
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)
        return stopped

    def _suspects(self, attempts: list[Attempt]) -> list[Attempt]:
        on_target = [each for each in attempts if self.admission.lane(each.case) is not Lane.ASIDE]
        # A broker reads in the order of arrival, so the oldest unanswered bytes are the likeliest.
        never = time.monotonic()
        on_target.sort(
            key=lambda each: (
                each.problem is None,
                each.case.seconds > 0,
                each.unanswered_since or never,
            )
        )
        by_case = self._hostile | {each.case: each for each in on_target}
        if self._sentinel.suspect in by_case:
            first = by_case[self._sentinel.suspect]
            return [first, *(each for each in on_target if each is not first)]
        return on_target
