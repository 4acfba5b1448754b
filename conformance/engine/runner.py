"""A whole run: foundations, the selected cases, a second look at what timed out, and reruns."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from datetime import UTC, datetime

from tbus.spec.protocols.tbus import extensions
from tbus.spec.protocols.tbus.rules import MESH_GROUP, Profile

from ..start import INTERRUPTED
from ..suites.tbus.broker import CASES
from ..suites.tbus.connect import open_target
from ..suites.tbus.detection import check_dialect
from ..suites.tbus.extensions import asking_capabilities
from ..suites.tbus.harness.describe import quote
from ..suites.tbus.harness.target import TBusTarget
from ..suites.tbus.probes import room
from ..suites.tbus.probes import wildcard_subscriber as bystander
from ..suites.tbus.probes.neighbour_loss import fails_on_neighbour_loss
from ..suites.tbus.probes.preflight import preflight
from ..suites.tbus.probes.timing import measure_pace
from ..suites.tbus.settings import TBusSettings
from ..transport.credentials import conceal_text
from .blame import Blame, blocked, skipped
from .case import Case, Feature, Stage
from .conclusion import conclude
from .death import investigate
from .outcome import Attempt, Breach, Report, Result, SkipCause, Symptom
from .plan import Plan, every_case
from .reruns import UNTRIED, Reruns
from .scheduler import BrokerDied, Scheduler

# Told of each case that has ended: (how many have, of how many, its id).
Progress = Callable[[int, int, str], None]

_CONFIRMING_TIMEOUTS = 20  # the budget for second attempts, in units of --timeout
_CONFIRMING_PACKETS = 4000  # and what a slow broker needs for these
_USUAL_CLIENTS = 3
_KEPT_EXCHANGE_BYTES = 256 << 20
_LARGEST_KEPT_PASS = 9 << 20  # a flood that went well is of no interest
_DYING_SECONDS = 1  # a broker that is told to stop says DISCONNECT first, which fails cases
_MESH_ABILITIES = {Feature.NEIGHBOURS, Feature.FORWARDING}


async def check_broker(settings: TBusSettings, progress: Progress) -> Report:
    """Cancelling it, once the cases have begun, gives the report so far."""
    report = await examine(settings, progress)
    conclude(report, settings)
    return report


async def examine(settings: TBusSettings, progress: Progress) -> Report:
    """A report that still lacks its conclusion."""
    started, origin = datetime.now(UTC), time.monotonic()
    plan = Plan(settings)
    async with open_target(settings) as target:
        target.profile = plan.profile
        await preflight(target, 0 if target.launcher else settings.wait)
        progress(0, len(plan.cases), "connected")
        run = Run(settings, plan, target, progress)
        results = await run.results()
    ran = [result.case for result in results if result.verdict != "skip"]
    return Report(
        target=conceal_text(settings.spawn or settings.url),
        dialect=settings.dialect,
        started=started,
        seconds=time.monotonic() - origin,
        round_trip=target.round_trip,
        disruptive=settings.disruptive,
        profile=Profile.FULL if any(case.mesh for case in ran) else Profile.CORE,
        is_storage_judged=run.is_storage_judged,
        strict=settings.strict,
        results=results,
        broker_stderr=target.launcher.stderr if target.launcher else "",
        notes=run.notes,
        objections=run.objections,
        unfinished=run.unfinished,
    )


class Run:
    _scheduler: Scheduler  # once the broker's pace is known

    def __init__(
        self, settings: TBusSettings, plan: Plan, target: TBusTarget, progress: Progress
    ) -> None:
        self.settings = settings
        self.plan = plan
        self.target = target
        self.notes: list[str] = []
        self.objections: list[str] = []
        self.stopped = ""  # why the remaining cases did not run
        self.unfinished = ""
        self.is_storage_judged = True
        self._progress = progress
        self._attempts: dict[Case, Attempt] = {}
        self._history: list[Case] = []  # of attempts, as they ended
        self._failed_at: dict[Case, float] = {}
        self._killer: Case | None = None
        self._kept_bytes = 0
        self._total = 0
        self._confirming_left = 0.0
        self._has_checked_dialect = False
        self._failed_rules: set[str] = set()

    async def results(self) -> list[Result]:
        found = None
        try:
            try:
                await self._all_cases()
            except BrokerDied as died:
                await self._explain(died)
            found, witnesses = self._judge()
            witnesses = {case: done for case, done in witnesses.items() if case is not self._killer}
            if witnesses and self.target.launcher and self.settings.tries_fresh_brokers:
                self._progress(self._total, self._total, "trying the failures on fresh brokers")
                reruns = Reruns(found, witnesses, self._history, self.settings)
                await reruns.check(self.target)
                self.notes += filter(None, [reruns.note])
        except asyncio.CancelledError:
            self.stopped = self.unfinished = INTERRUPTED
        found = found or self._judge()[0]
        return [found[case] for case in every_case() if case in found]

    def _record(self, done: Attempt) -> None:
        self._attempts[done.case] = done
        self._history.append(done.case)
        if isinstance(done.problem, Breach):
            self._failed_at[done.case] = time.monotonic()
            if not done.unsettled and not (done.problem.setup_rule or done.problem.rule):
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
        self._progress(len(self._attempts), self._total, done.case.id)

    async def _all_cases(self) -> None:
        target, plan = self.target, self.plan
        await self._probe()
        foundations = plan.foundations
        self._total = len({*plan.cases, *foundations})
        # The earlier cases come just before the selected ones, or they would fail a foundation.
        is_early = set(plan.cases) <= set(foundations)
        await self._run_earlier_cases(is_early)
        has_question = self.settings.if_offered or any(case.extensions for case in plan.cases)
        # These wait until the store's own limit is known for sure, as they overwrite it.
        setting_limit = [case for case in foundations if case.proves is Feature.MEMORY_LIMIT]
        async with asking_capabilities(target) if has_question else contextlib.nullcontext():
            await self._run([case for case in foundations if case not in setting_limit])
        self._add_offered_cases()
        await self._settle(lambda case: True)
        await self._run(setting_limit)
        await self._settle(lambda case: case in setting_limit)
        target.broken = set(Blame(self._attempts).broken)
        if target.broken & _MESH_ABILITIES:
            self._meet_broken_mesh()
        if Feature.CONNECT not in target.broken:
            self._total = len({*plan.cases, *foundations})
            await self._run_earlier_cases(not is_early)
            await self._run([case for case in plan.cases if case not in self._attempts])
            await self._try_skipped_foundations()
            await self._settle(lambda case: case.stage is Stage.MESH)
        too_many = self._scheduler.admission.too_many
        if too_many and too_many <= _USUAL_CLIENTS:
            self.unfinished = "the broker ran out of client places (CONNACK 131)"

    async def _run_earlier_cases(self, is_time: bool) -> None:
        for case in self.settings.after if is_time else ():
            await Scheduler(self.target, 1, lambda done: None).run([case])

    async def _probe(self) -> None:
        target, plan = self.target, self.plan
        if target.answers_connect:
            await measure_pace(target)
        self._scheduler = Scheduler(target, self.settings.jobs, self._record)
        if target.pace.is_slow:
            self.notes.append(
                f"The broker takes {target.pace.packet_seconds * 1000:.2g} ms a packet, so it was "
                "given less to do at once, and more time."
            )
        self._confirming_left = _CONFIRMING_TIMEOUTS * (target.timeout + 10 * target.round_trip)
        self._confirming_left += _CONFIRMING_PACKETS * target.pace.packet_seconds
        if why := await room.why_not_store(target, may_store=self.settings.may_store):
            self.is_storage_judged = not any(case.stored for case in plan.cases)
            plan.leave_out(lambda case: case.stored, why)
        if any(case.stored for case in plan.foundations):
            await self._look_for_bystander()
        has_crowded_cases = any(case.mesh or case.stage is Stage.STORE for case in plan.foundations)
        if has_crowded_cases and target.profile is Profile.FULL:
            target.fails_on_neighbour_loss = await fails_on_neighbour_loss(target)

    def _meet_broken_mesh(self) -> None:
        if self.plan.judges_mesh:
            self.notes.append("If the broker is not meant to have a mesh, add --profile core.")
        else:
            self.target.profile = Profile.CORE
            why = f"the broker's mesh does not work, and no {MESH_GROUP} rule is selected"
            self.plan.leave_out(lambda case: case.mesh, why)

    def _add_offered_cases(self) -> None:
        offered = self.target.capabilities
        self.plan.selected += [
            case for case in self.settings.if_offered if case.rule.extension in offered
        ]
        if unknown := sorted(offered.keys() - set(extensions.names())):
            listed = ", ".join(map(quote, unknown[:10]))
            self.notes.append(
                f"The broker has extensions that this suite has no cases for: {listed}."
            )

    async def _run(self, cases: list[Case]) -> None:
        await self._scheduler.run(filter(self.plan.may_run, cases))

    async def _try_skipped_foundations(self) -> None:
        """A failure that leaned on something skipped stands only if that works."""
        failed = (done for done in self._attempts.values() if isinstance(done.problem, Breach))
        leaned_on = {ability for done in failed for ability in done.used}
        wanted = [
            case for case in CASES if case in self.settings.skipped and case.proves in leaned_on
        ]
        await self._scheduler.run(wanted, alone=True)

    async def _settle(self, is_telling: Callable[[Case], bool]) -> None:
        """Confirm the failures so far, or stop the run if they come from another dialect."""
        smells = any(
            done.wire_faults or (is_telling(case) and isinstance(done.problem, Breach))
            for case, done in self._attempts.items()
        )
        if smells and not self._has_checked_dialect:
            self._has_checked_dialect = True
            await check_dialect(self.target)
        await self._confirm()

    async def _look_for_bystander(self) -> None:
        if self.target.launcher or self.target.has_wildcard_subscriber:
            return
        if await bystander.has_wildcard_subscriber(self.target):
            self.target.has_wildcard_subscriber = True
            passed = {case for case, done in self._attempts.items() if not done.problem}
            self.plan.leave_out(lambda case: case.stored and case not in passed, bystander.REASON)
            self.is_storage_judged = not any(case.stored for case in self.plan.selected)
            self._attempts = {
                case: done for case, done in self._attempts.items() if self.plan.may_run(case)
            }

    async def _confirm(self) -> None:
        """Try again, alone, each case that load could have failed. One proof a rule is enough."""
        while self._confirming_left > 0 and (doubtful := self._doubtful()):
            started = time.monotonic()
            if any(case.stored for case in doubtful):
                await self._look_for_bystander()
            deadline = started + self._confirming_left

            def wanted(case: Case, deadline: float = deadline) -> bool:
                in_time = time.monotonic() < deadline
                return in_time and self.plan.may_run(case) and not self._is_proven(case)

            await self._scheduler.run(doubtful, alone=True, wanted=wanted)
            self._confirming_left -= time.monotonic() - started

    def _is_proven(self, case: Case) -> bool:
        """Whether its rule has failed for certain, so that its own breach can stand."""
        problem = self._attempts[case].problem
        is_slow_to_repeat = isinstance(problem, Breach) and problem.symptom is Symptom.SILENCE
        # Each foundation decides what is blocked, so each must be certain.
        return is_slow_to_repeat and not case.proves and case.rule.id in self._failed_rules

    def _doubtful(self) -> list[Case]:
        results = Blame(self._attempts).results
        return [
            case
            for case, done in self._attempts.items()
            if done.unsettled and not results[case].blocked_by and not self._is_proven(case)
        ]

    async def _explain(self, died: BrokerDied) -> None:
        self.stopped = "the broker stopped answering"
        attempts = {case: done for case, done in self._attempts.items() if not done.unsettled}
        last_words = {case for case, at in self._failed_at.items() if at > died.at - _DYING_SECONDS}
        self._attempts = {case: done for case, done in attempts.items() if case not in last_words}
        self._progress(len(attempts), self._total, "finding out why the broker stopped")
        death = await investigate(died, self._history, self.target, self.settings)
        self.notes += filter(None, [death.note])
        if death.killer:
            self._killer = death.killer.case
            self._attempts = attempts | {self._killer: death.killer}
        elif death.is_its_fault:
            self.objections.append(f"the broker {death.how}")
        how = "" if death.how in self.stopped else f" (it {death.how})"
        is_blamed = death.killer and self.plan.may_blame(death.killer.case.rule)
        self.unfinished = "" if is_blamed or death.is_its_fault else self.stopped + how

    def _judge(self) -> tuple[dict[Case, Result], dict[Case, Attempt]]:
        """The results, and the attempt that shows each breach."""
        # Without a second attempt, silence is no proof.
        unproven = {case for case in self._doubtful() if self._is_breach(case)}
        attempts = {case: done for case, done in self._attempts.items() if case not in unproven}
        blame = Blame(attempts, published_only=self.settings.published_only)
        if unproven and not self.stopped:
            self.unfinished = "too many cases timed out to confirm them all; raise --timeout"
        blame.excuse(lambda each: self.plan.may_run(each.case) and self.plan.may_blame(each.rule))
        found = blame.with_roots(self.plan.selected, self._not_attempted)
        if self._killer:
            found[self._killer] = blame.results[self._killer]
        found |= {
            case: self._not_attempted(case, blame) for case in found if not self.plan.may_run(case)
        }
        witnesses = {}
        for case, result in found.items():
            if result.is_breach:
                shows_it = blame.wire_witness if result.trace is not attempts[case].trace else None
                witnesses[case] = attempts[shows_it or case]
                result.rerun = self.settings.rerun(case, *filter(None, [shows_it]))
                result.rerun_note = "" if self.target.launcher else UNTRIED
        return found, witnesses

    def _is_breach(self, case: Case) -> bool:
        return isinstance(self._attempts[case].problem, Breach)

    def _not_attempted(self, case: Case, blame: Blame) -> Result:
        if case in self.plan.left_out:
            return skipped(case, *self.plan.left_out[case])
        if Feature.CONNECT in blame.broken and not self.stopped:
            return blocked(case, blame.broken[Feature.CONNECT])
        return skipped(case, SkipCause.NOT_RUN, f"not run: {self.stopped or self.unfinished}")
