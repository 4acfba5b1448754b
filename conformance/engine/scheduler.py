"""Runs a batch of cases side by side, and notices when the server is gone."""

import asyncio
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from ..transport.trace import Trace
from .admission import Admission, Group
from .attempt import attempt
from .case import Case, Stage
from .crash_detector import CrashDetector
from .harness import Harness
from .outcome import Attempt, Breach, Inconclusive, ServerFull, Skip
from .suite import ServerSuite
from .target import Target

_TICK = 0.02
_IDLE_SECONDS = 0.1


class ServerDied(Exception):
    def __init__(self, suspects: list[Attempt], at: float) -> None:
        self.suspects = suspects  # the likeliest killer first
        self.at = at  # when that was first suspected


class Scheduler:
    def __init__(
        self,
        suite: ServerSuite,
        target: Target,
        jobs: int | None,
        record: Callable[[Attempt], None],
    ) -> None:
        self.admission = Admission(target, jobs)
        self._suite = suite
        self._target = target
        self._record = record
        # Over a slow network, taking turns would cost two round trips a case.
        new_pinger = None if target.has_high_latency else suite.new_pinger
        self._detector = CrashDetector(new_pinger(target) if new_pinger else None)
        self._running: dict[asyncio.Task[Attempt], tuple[Case, Harness[Any]]] = {}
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
            self._detector.close()

    def _start_some(self, queue: list[Case], alone: bool) -> None:
        while case := self.admission.next_case(queue, [each for each, _ in self._running.values()]):
            if alone and not all(
                self._leaves_alone(case, *each) for each in self._running.values()
            ):
                return
            queue.remove(case)
            harness = self._suite.new_harness(self._target, case, alone)
            harness.has_short_waits = (
                not alone and case.stage is Stage.STORE and self._store_has_timed_out
            )
            harness.min_depth = self._depths.get(case, 0)
            harness.guard = partial(self._detector.guard, case)
            self._running[asyncio.create_task(attempt(case, harness))] = case, harness

    def _leaves_alone(self, case: Case, other: Case, harness: Harness[Any]) -> bool:
        # A connection that is hostile or stalled can disturb a server by merely staying open.
        lingering = {Stage.HOSTILE, Stage.BANDWIDTH} & {case.stage, other.stage}
        if lingering and (case.rule is not other.rule or Stage.BANDWIDTH in lingering):
            return False
        return harness.sleeping or harness.quiet_for > _IDLE_SECONDS + self._target.round_trip

    def _drop_too_large(self, queue: list[Case]) -> None:
        too_many = self.admission.too_many
        for case in [case for case in queue if case.clients >= too_many] if too_many else []:
            queue.remove(case)
            why = f"the {self._suite.role} has too few free client slots ({self._suite.full_reply})"
            self._record(Attempt(case=case, trace=Trace(), problem=Skip(why)))

    async def _collect(self, queue: list[Case]) -> None:
        done = [task.result() for task in self._running if task.done()]
        self._running = {task: each for task, each in self._running.items() if not task.done()}
        self._recent = [*self._recent[-4:], *done]
        self._hostile.update((each.case, each) for each in done if each.case.stage is Stage.HOSTILE)
        self._depths.update((each.case, each.depth.reached) for each in done if each.depth)
        for each in done:
            if isinstance(each.problem, ServerFull):
                self.admission.refused(each.case, alone=not self._running)
                queue[:] = self.admission.in_order([each.case, *queue])
            else:
                self.admission.finished()
        finished = [each for each in done if not isinstance(each.problem, ServerFull)]
        doubtful = [each for each in finished if self._casts_doubt(each)]
        for each in finished:
            if each not in doubtful:
                self._record(each)
        self._store_has_timed_out |= any(
            each.case.stage is Stage.STORE and each.needs_confirming for each in doubtful
        )
        if doubtful or not (queue or self._running):
            await self._check_health()
        for each in doubtful:
            self._record(each)

    def _casts_doubt(self, done: Attempt) -> bool:
        """Whether this failure could come from a server that is dying."""
        is_bad = isinstance(done.problem, Breach) or bool(done.wire_faults)
        return is_bad and self.admission.group(done.case) is not Group.OWN_SERVER

    async def _check_health(self) -> None:
        if not self._target.answers_connect or self._suite.handshake in self._target.broken:
            return
        suspected_at = time.monotonic()
        if await self._suite.is_alive(self._target):
            return
        # One of our own connections may be holding it up.
        interrupted = await self._interrupt()
        if not await self._suite.is_alive(self._target):
            raise ServerDied(self._suspects([*self._recent, *interrupted]), suspected_at)
        for each in interrupted:
            self._record(each)

    async def _interrupt(self) -> list[Attempt]:
        running, self._running = self._running, {}
        stopped = []
        for task, (case, harness) in running.items():
            if task.done() and not task.cancelled():
                stopped.append(task.result())
            else:
                problem = Inconclusive(f"the {self._suite.role} stopped answering for a while")
                stopped.append(Attempt(case=case, trace=harness.trace, problem=problem))
                stopped[-1].unanswered_since = harness.unanswered_since
            if isinstance(stopped[-1].problem, ServerFull):
                stopped[-1].problem = Inconclusive(
                    f"the {self._suite.role} had no free client slot"
                )
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)
        return stopped

    def _suspects(self, attempts: list[Attempt]) -> list[Attempt]:
        on_target = [
            each for each in attempts if self.admission.group(each.case) is not Group.OWN_SERVER
        ]
        # A server reads in the order of arrival, so the oldest unanswered bytes are the likeliest.
        never = time.monotonic()
        on_target.sort(
            key=lambda each: (
                each.problem is None,
                each.case.seconds > 0,
                each.unanswered_since or never,
            )
        )
        by_case = self._hostile | {each.case: each for each in on_target}
        if self._detector.suspect in by_case:
            first = by_case[self._detector.suspect]
            return [first, *(each for each in on_target if each is not first)]
        return on_target
