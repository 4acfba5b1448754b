"""The search on a TBus broker: the plan's scripts one by one, and timers in the background."""

import asyncio
import contextlib
import time
from dataclasses import dataclass, field, replace

from tbus.common.errors import CannotDo
from tbus.conformance.suites.tbus.harness.target import GENTLE_STORED_ITEMS, TBusTarget
from tbus.conformance.suites.tbus.probes.room import has_room
from tbus.conformance.transport.spawn import DidNotStart

from ..engine.campaign import BaseCampaign
from ..engine.outcome import Failure
from ..engine.runner import ServerGone
from ..engine.triage import Triage
from .adapter import look_for_wildcard_subscriber
from .background import STORED_IN_BACKGROUND, Background
from .plan import CONVERSATIONS, LONG_CYCLES, Plan
from .script import Script

_SHORTEST_WITH_TIMERS = 10
_BUDGET = 1 / 20  # of the campaign, for one workload
_LONG_BUDGET = 1 / 4


@dataclass(kw_only=True)
class Campaign(BaseCampaign[TBusTarget, Script]):
    plan: Plan
    # Used while timer scripts run on the same broker, as a disruptive script would disturb them.
    gentle_plan: Plan | None = None
    why_not_stored: str = ""
    why_no_timers: str = ""
    _first: Script = field(init=False)
    # By SHOULD rule: the task that examines its breach on another broker while the search goes on.
    _side_tasks: dict[str, asyncio.Task[None]] = field(default_factory=dict)
    _one_side_broker: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def run(self) -> None:
        # Before the clock starts: Hypothesis's first script can take longer than a short campaign.
        self._first = next(self.plan.sources[CONVERSATIONS])
        await super().run()

    async def search(self) -> None:
        background = Background(self.runner, self.plan, self.log, self.triage.deadline)
        await self._set_mode(shares_store=False)
        for target in () if self.why_not_stored else self.runner.targets:
            await look_for_wildcard_subscriber(target)
        timers = asyncio.create_task(self._run_timers(background))
        try:
            await self._play_the_plan(timers)
            while self._side_tasks or (background.examining and not timers.done()):
                await asyncio.sleep(0.05)
        finally:
            for task in (tasks := [timers, *self._side_tasks.values()]):
                task.cancel()
            for task in tasks:
                with contextlib.suppress(asyncio.CancelledError):
                    await task

    async def _run_timers(self, background: Background) -> None:
        if self.seconds < _SHORTEST_WITH_TIMERS:
            self.why_no_timers = f"they need --seconds {_SHORTEST_WITH_TIMERS} or more"
        elif self.runner.can_restart:
            try:
                await background.on_own_brokers()
            except* DidNotStart as errors:
                self.why_no_timers = f"a second --spawn command {errors.exceptions[0]}"
        else:
            background.plan = self.gentle_plan or self.plan
            with contextlib.suppress(ServerGone, TimeoutError):  # the search notices it too
                async with asyncio.timeout(self.seconds / 3 if self.gentle_plan else None):
                    await background.on_the_shared_broker()

    async def _set_mode(self, *, shares_store: bool, share: float = _BUDGET) -> None:
        most = GENTLE_STORED_ITEMS - STORED_IN_BACKGROUND * shares_store
        most = 0 if self.why_not_stored else most
        for target in self.runner.targets:
            if most and target.reports_room and not target.disruptive:
                most *= await has_room(target, GENTLE_STORED_ITEMS)
        self.runner.mode = replace(
            self.runner.mode,
            most_stored=most,
            waived=self.log.waived.union(self._side_tasks),
            budget=max(0.2, min(self.seconds * share, self.seconds - self.elapsed)),
        )

    async def _play_the_plan(self, timers: "asyncio.Task[None]") -> None:
        runner, plan = self.runner, self.plan
        name, script, began = CONVERSATIONS, self._first, time.monotonic()
        if self.gentle_plan:
            name, script = self.gentle_plan.next()
        while self.elapsed < self.seconds:
            is_shared = not (runner.can_restart or timers.done())
            share = _LONG_BUDGET if name == LONG_CYCLES else _BUDGET
            await self._set_mode(shares_store=is_shared, share=share)
            failure = await self.play(script)
            plan.spent[name] += time.monotonic() - began
            has_spare_broker = runner.can_restart and len(runner.targets) == 1 and not timers.done()
            if failure and has_spare_broker and self.log.is_about_a_should(failure):
                if failure.rule not in self._side_tasks:
                    examining = self._examine_on_another_broker(script, failure)
                    self._side_tasks[failure.rule] = asyncio.create_task(examining)
                await self.keep_history_short(script)
            else:
                await self.follow_up(script, failure)
            plan = self.gentle_plan if self.gentle_plan and is_shared else self.plan
            began = time.monotonic()
            name, script = plan.next()

    async def _examine_on_another_broker(self, script: Script, failure: Failure[Script]) -> None:
        try:
            # The search meets these two errors as well, and reports them.
            with contextlib.suppress(CannotDo, DidNotStart):
                async with self._one_side_broker, self.runner.on_another_server() as runner:
                    runner.mode = replace(runner.mode, waived=failure.play.waived)
                    await Triage(runner, self.log, self.triage.deadline).examine(script, failure)
        finally:
            del self._side_tasks[failure.rule]
