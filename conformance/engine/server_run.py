"""A run on a server: prerequisites, the selected cases, second attempts, and reruns."""

import asyncio
import time
from collections.abc import Iterable

from tbus.common.errors import CannotDo

from .blame import Blame
from .case import Case
from .death import investigate
from .outcome import Attempt, Breach, Result, Symptom
from .reproducer import Reproducer
from .reruns import UNTRIED, Reruns
from .run import Run
from .scheduler import Scheduler, ServerDied
from .settings import Settings
from .signals import INTERRUPTED
from .suite import Progress, ServerSuite
from .target import Target

_CONFIRMING_TIMEOUTS = 20  # the budget for second attempts, in units of --timeout
_CONFIRMING_PACKETS = 4000  # a slow server also gets the time that it needs for this many
_USUAL_CLIENTS = 3
_KEPT_EXCHANGE_BYTES = 256 << 20
_LARGEST_KEPT_PASS = 9 << 20  # a flood that went well is of no interest
_DYING_SECONDS = 1  # a server that is told to stop may disconnect its clients, which fails cases


class ServerRun(Run):
    suite: ServerSuite
    target: Target  # once the server has started
    _scheduler: Scheduler  # once its pace is known

    def __init__(self, suite: ServerSuite, settings: Settings, progress: Progress) -> None:
        super().__init__(suite, settings, progress)
        self._history: list[Case] = []  # of attempts, as they ended
        self._failed_at: dict[Case, float] = {}
        self._killer: Case | None = None
        self._kept_bytes = 0
        self._total = 0
        self._confirming_left = 0.0
        self._failed_rules: set[str] = set()

    # The steps that a suite may override, in the order in which they happen

    async def connect(self) -> None:
        """Raise CannotDo unless the right kind of server is there."""
        if not await self.suite.is_alive(self.target):
            raise CannotDo(f"no {self.suite.role} answers at {self.target.address}")
        self.target.answers_connect = True

    async def probe(self) -> None:
        """Learn what decides how the run goes, such as the server's pace."""

    async def run_prerequisites(self, cases: list[Case]) -> None:
        await self.run_cases(cases)
        await self.confirm()

    def adapt_plan(self) -> None:
        """React to `target.broken`, before the selected cases run."""

    async def review(self) -> None:
        """Every case has had its first attempt."""
        await self.confirm()

    async def before_retrying(self, cases: list[Case]) -> None:
        """Look for another explanation of these failures."""

    # What those steps may call

    async def run_cases(self, cases: Iterable[Case]) -> None:
        await self._scheduler.run(filter(self.plan.may_run, cases))

    async def confirm(self) -> None:
        """Try again, alone, each case that load could have failed. One proof a rule is enough."""
        while self._confirming_left > 0 and (doubtful := self.doubtful()):
            started = time.monotonic()
            await self.before_retrying(doubtful)
            deadline = started + self._confirming_left

            def wanted(case: Case, deadline: float = deadline) -> bool:
                in_time = time.monotonic() < deadline
                return in_time and self.plan.may_run(case) and not self.is_proven(case)

            await self._scheduler.run(doubtful, alone=True, wanted=wanted)
            self._confirming_left -= time.monotonic() - started

    # The run itself

    async def execute(self) -> dict[Case, Result]:
        async with self.suite.open_target(self.settings) as self.target:
            await self.connect()
            self.progress(0, len(self.plan.cases), "connected")
            found = await self._results()
        self.round_trip = self.target.round_trip
        self.stderr = self.target.launcher.stderr if self.target.launcher else ""
        return found

    async def _results(self) -> dict[Case, Result]:
        found = None
        try:
            try:
                await self._all_cases()
            except ServerDied as died:
                await self._explain(died)
            found, evidence = self._judge()
            evidence = {case: done for case, done in evidence.items() if case is not self._killer}
            if evidence and self.target.launcher and self.settings.tries_fresh_servers:
                step = f"trying each failure on a fresh {self.suite.role}"
                self.progress(self._total, self._total, step)
                reruns = Reruns(found, evidence, self._history, self.settings)
                await reruns.check(Reproducer(self.suite, self.target))
                self.notes += filter(None, [reruns.note])
        except asyncio.CancelledError:
            self.stopped = self.unfinished = INTERRUPTED
        return found or self._judge()[0]

    async def _all_cases(self) -> None:
        suite, target, plan = self.suite, self.target, self.plan
        await self.probe()
        self._adapt_to_pace()
        prerequisites = plan.prerequisites
        self._total = len({*plan.cases, *prerequisites})
        # The --after cases run just before the selected ones, or they would fail a prerequisite.
        selects_only_prerequisites = set(plan.cases) <= set(prerequisites)
        if selects_only_prerequisites:
            await self._run_earlier_cases()
        await self.run_prerequisites(prerequisites)
        target.broken = set(self.blame().broken)
        self.adapt_plan()
        if suite.handshake not in target.broken:
            self._total = len({*plan.cases, *prerequisites})
            if not selects_only_prerequisites:
                await self._run_earlier_cases()
            await self.run_cases([case for case in plan.cases if case not in self.attempts])
            await self._try_skipped_prerequisites()
            await self.review()
        too_many = self._scheduler.admission.too_many
        if too_many and too_many <= _USUAL_CLIENTS:
            self.unfinished = f"the {suite.role} ran out of client slots ({suite.full_reply})"

    def _adapt_to_pace(self) -> None:
        target = self.target
        self._scheduler = Scheduler(self.suite, target, self.settings.jobs, self._record)
        if target.pace.is_slow:
            self.notes.append(
                f"The {self.suite.role} takes {target.pace.packet_seconds * 1000:.2g} ms a packet, "
                "so it was given less to do at once, and more time."
            )
        self._confirming_left = _CONFIRMING_TIMEOUTS * (target.timeout + 10 * target.round_trip)
        self._confirming_left += _CONFIRMING_PACKETS * target.pace.packet_seconds

    async def _run_earlier_cases(self) -> None:
        for case in self.settings.after:
            await Scheduler(self.suite, self.target, 1, lambda done: None).run([case])

    async def _try_skipped_prerequisites(self) -> None:
        """A failure that depends on a skipped prerequisite counts only if that one passes."""
        failed = (done for done in self.attempts.values() if isinstance(done.problem, Breach))
        used = {feature for done in failed for feature in done.used}
        skipped = self.settings.skipped
        wanted = [case for case in self.suite.cases if case in skipped and case.proves in used]
        await self._scheduler.run(wanted, alone=True)

    def _record(self, done: Attempt) -> None:
        self.attempts[done.case] = done
        self._history.append(done.case)
        if isinstance(done.problem, Breach):
            self._failed_at[done.case] = time.monotonic()
            if not done.needs_confirming and not (done.problem.setup_rule or done.problem.rule):
                self._failed_rules.add(done.case.rule.id)
        size = sum(len(event.data) for event in done.trace.events)
        if size > _LARGEST_KEPT_PASS and not done.problem:
            done.trace.events = []
        elif self.settings.keep_exchanges and self._kept_bytes + size <= _KEPT_EXCHANGE_BYTES:
            self._kept_bytes += size
        else:
            done.trace.events = []
            if self.settings.keep_exchanges:
                self.notes.append(f"The capture is full, and lacks {done.case.id}.")
        self.progress(len(self.attempts), self._total, done.case.id)

    def is_proven(self, case: Case, blame: Blame | None = None) -> bool:
        problem = self.attempts[case].problem
        is_slow_to_repeat = isinstance(problem, Breach) and problem.symptom is Symptom.SILENCE
        # Each prerequisite decides what is blocked, so each must be certain.
        return is_slow_to_repeat and not case.proves and case.rule.id in self._failed_rules

    async def _explain(self, died: ServerDied) -> None:
        role = self.suite.role
        self.stopped = f"the {role} stopped answering"
        attempts = {case: done for case, done in self.attempts.items() if not done.needs_confirming}
        too_late = {case for case, at in self._failed_at.items() if at > died.at - _DYING_SECONDS}
        self.attempts = {case: done for case, done in attempts.items() if case not in too_late}
        self.progress(len(attempts), self._total, f"finding out why the {role} stopped")
        reproducer = Reproducer(self.suite, self.target)
        death = await investigate(died, self._history, reproducer, self.settings)
        self.notes += filter(None, [death.note])
        if death.killer:
            self._killer = death.killer.case
            self.attempts = attempts | {self._killer: death.killer}
        elif death.is_its_fault:
            self.objections.append(f"the {role} {death.how}")
        how = "" if death.how in self.stopped else f" (it {death.how})"
        is_blamed = death.killer and self.plan.may_blame(death.killer.case.rule)
        self.unfinished = "" if is_blamed or death.is_its_fault else self.stopped + how

    def _judge(self) -> tuple[dict[Case, Result], dict[Case, Attempt]]:
        """The results, and the attempt that shows each breach."""
        attempts, plan = self.attempts, self.plan
        # Without a second attempt, silence is no proof.
        unproven = {case for case in self.doubtful() if isinstance(attempts[case].problem, Breach)}
        blame = self.blame(without=unproven)
        if unproven and not self.stopped:
            self.unfinished = "too many cases timed out to confirm them all; raise --timeout"
        blame.excuse(lambda each: plan.may_run(each.case) and plan.may_blame(each.rule))
        found = blame.with_roots(plan.selected, self.not_attempted)
        if self._killer:
            found[self._killer] = blame.results[self._killer]
        found |= {case: self.not_attempted(case, blame) for case in found if not plan.may_run(case)}
        evidence = {}
        for case, result in found.items():
            if result.is_breach:
                shows_it = blame.saw_malformed if result.trace is not attempts[case].trace else None
                evidence[case] = attempts[shows_it or case]
                result.rerun = self.settings.rerun(case, *filter(None, [shows_it]))
                result.rerun_note = "" if self.target.launcher else UNTRIED.format(self.suite.role)
        return found, evidence
