"""The search: play the plan's scripts in haste, and hand what fails to the examiner."""

import asyncio
import contextlib
import time
from dataclasses import dataclass, field, replace

from tbus.common.errors import CannotDo
from tbus.conformance.suites.tbus.harness.target import GENTLE_STORED_ITEMS
from tbus.conformance.suites.tbus.probes.preflight import is_alive
from tbus.conformance.suites.tbus.probes.room import has_room
from tbus.conformance.transport.spawn import DidNotStart

from .examining import FIRST_PATIENCE, Examiner
from .ledger import Ledger, is_about_a_should
from .plan import CONVERSATIONS, LONG_CYCLES, Plan
from .script import Script
from .trial import BrokerGone, Failure, Trials
from .waiting import STORED_BESIDE, Waiting

_OVERTIME = 16  # with the clean-up, within 20 s
_LONGEST_HISTORY = 12  # seconds of scripts, which a failure that needs them has to play again
_SHORTEST_WITH_TIMERS = 10
_RETURN_SECONDS = 3  # for a broker that something else restarts
_BUDGET = 1 / 20  # of the campaign, for one workload
_LONG_BUDGET = 1 / 4


@dataclass
class Campaign:
    trials: Trials
    plan: Plan
    ledger: Ledger
    seconds: float
    # For while timers share the broker, which a disruptive script would disturb.
    gentle_plan: Plan | None = None
    why_not_stored: str = ""
    why_no_timers: str = ""
    scripts: int = 0
    ending: str = ""  # why it stopped early
    examiner: Examiner = field(init=False)
    # By SHOULD rule, whose breaches are examined on another broker while the search goes on.
    _aside: dict[str, asyncio.Task[None]] = field(default_factory=dict)
    _one_aside: asyncio.Lock = field(default_factory=asyncio.Lock)

    def __post_init__(self) -> None:
        self.examiner = Examiner(self.trials, self.ledger)

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.ledger.began

    @property
    def activity(self) -> str:
        return self.examiner.activity or "searching"

    async def run(self) -> None:
        """Cancelling it keeps all that was found, the failure in hand included."""
        # Hypothesis fills its caches for the first script, which can outlast a short campaign.
        first = next(self.plan.sources[CONVERSATIONS])
        self.ledger.began = time.monotonic()
        self.examiner.deadline = self.ledger.began + self.seconds + _OVERTIME
        try:
            async with asyncio.timeout(self.seconds + _OVERTIME):
                await self._run(first)
        except DidNotStart as error:
            self.ending = f"on restarting, the --spawn command {error}"
            self._keep_in_doubt(self.examiner.in_hand, "the broker did not start again")
        except (TimeoutError, asyncio.CancelledError) as stop:
            if isinstance(stop, asyncio.CancelledError):
                self.ending = "interrupted"
            self._keep_in_doubt(self.examiner.in_hand, "the campaign ended before it was confirmed")

    def _keep_in_doubt(self, failure: Failure | None, doubt: str) -> None:
        if failure:
            self.ledger.add(failure, is_minimal=False, doubt=doubt)

    async def _run(self, first: Script) -> None:
        waiting = Waiting(self.trials, self.plan, self.ledger, self.examiner.deadline)
        await self._set_terms(shares_store=False)
        if not self.why_not_stored:
            await self.examiner.look_for_bystanders()
        beside = asyncio.create_task(self._wait_for_timers(waiting))
        try:
            await self._search(first, beside)
            while self._aside or (waiting.examining and not beside.done()):
                await asyncio.sleep(0.05)
        except BrokerGone as gone:
            beside.cancel()
            await self._see_if_it_returns(gone.failure)
        finally:
            for task in (tasks := [beside, *self._aside.values()]):
                task.cancel()
            for task in tasks:
                with contextlib.suppress(asyncio.CancelledError):
                    await task

    async def _wait_for_timers(self, waiting: Waiting) -> None:
        if self.seconds < _SHORTEST_WITH_TIMERS:
            self.why_no_timers = f"they need --seconds {_SHORTEST_WITH_TIMERS} or more"
        elif self.trials.can_restart:
            try:
                await waiting.on_own_brokers()
            except* DidNotStart as errors:
                self.why_no_timers = f"a second --spawn command {errors.exceptions[0]}"
        else:
            waiting.plan = self.gentle_plan or self.plan
            with contextlib.suppress(BrokerGone, TimeoutError):  # the search notices it too
                async with asyncio.timeout(self.seconds / 3 if self.gentle_plan else None):
                    await waiting.on_the_shared_broker()

    async def _set_terms(self, *, shares_store: bool, share: float = _BUDGET) -> None:
        most = 0 if self.why_not_stored else GENTLE_STORED_ITEMS - STORED_BESIDE * shares_store
        for target in self.trials.targets:
            if most and target.reports_room and not target.disruptive:
                most *= await has_room(target, GENTLE_STORED_ITEMS)
        self.trials.terms = replace(
            self.trials.terms,
            most_stored=most,
            waived=self.ledger.waived.union(self._aside),
            budget=max(0.2, min(self.seconds * share, self.seconds - self.elapsed)),
        )

    async def _search(self, first: Script, beside: "asyncio.Task[None]") -> None:
        trials, examiner, plan = self.trials, self.examiner, self.plan
        name, script, began = CONVERSATIONS, first, time.monotonic()
        if self.gentle_plan:
            name, script = self.gentle_plan.next()
        while self.elapsed < self.seconds:
            is_shared = not (trials.can_restart or beside.done())
            share = _LONG_BUDGET if name == LONG_CYCLES else _BUDGET
            await self._set_terms(shares_store=is_shared, share=share)
            failure = await trials.run(script, examiner.patience)
            plan.spent[name] += time.monotonic() - began
            assert trials.last
            self.scripts += bool(failure or trials.last.is_whole)
            has_spare_broker = trials.can_restart and len(trials.targets) == 1 and not beside.done()
            if failure and has_spare_broker and is_about_a_should(failure):
                if failure.rule not in self._aside:
                    examining = self._examine_aside(script, failure)
                    self._aside[failure.rule] = asyncio.create_task(examining)
            elif failure:
                await examiner.examine(script, failure)
            elif trials.last.is_whole:
                examiner.patience = max(FIRST_PATIENCE, 0.95 * examiner.patience)
            elif not trials.last.skipped:
                await asyncio.sleep(0.2)  # it is full: leave it in peace for a moment
                await trials.restart()
            if trials.history_seconds > _LONGEST_HISTORY:
                await self._renew(script)
            plan = self.gentle_plan if self.gentle_plan and is_shared else self.plan
            began = time.monotonic()
            name, script = plan.next()

    async def _examine_aside(self, script: Script, failure: Failure) -> None:
        try:
            # The search meets these two troubles as well, and reports them.
            with contextlib.suppress(CannotDo, DidNotStart):
                async with self._one_aside, self.trials.on_another_broker() as trials:
                    trials.terms = replace(trials.terms, waived=failure.play.waived)
                    examiner = Examiner(trials, self.ledger, self.examiner.deadline)
                    await examiner.examine(script, failure)
        finally:
            del self._aside[failure.rule]

    async def _renew(self, script: Script) -> None:
        """The last script may have been the end of the broker, unnoticed as yet."""
        assert self.trials.last
        target, last = self.trials.targets[0], replace(self.trials.last, violation=None)
        if failure := await self.trials.failure_of(target, last, thorough=True):
            await self.examiner.examine(script, failure)
        await self.trials.restart()

    async def _see_if_it_returns(self, failure: Failure) -> None:
        """Only a script that brings the broker down a second time is to blame."""
        self.ending = "the broker stopped answering"
        deadline = time.monotonic() + _RETURN_SECONDS
        while time.monotonic() < deadline:
            if all([await is_alive(each) for each in self.trials.targets]):
                try:
                    await self.trials.run(failure.play.script, None, thorough=True)
                except BrokerGone as gone:
                    return self.ledger.add(gone.failure, is_minimal=False)
                break
            await asyncio.sleep(0.2)
        self._keep_in_doubt(failure, "the broker may have been stopped from outside")
