"""A whole run: foundations, the selected cases, then a second look at what timed out."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from datetime import UTC, datetime

from tbus.codec.cli import CannotDo
from tbus.spec import extensions

from .attempt import attempt
from .blame import Blame, blocked, skipped
from .bus import Bus
from .case import Ability, Case, Stage
from .cases import CASES
from .conclusion import conclude
from .connect import open_target
from .credentials import conceal_text
from .describe import quote
from .detection import check_dialect
from .extensions import asking_capabilities, extension_cases
from .outcome import Attempt, Breach, Report, Result, SkipCause, Symptom
from .preflight import is_alive, preflight
from .probes import bystander
from .probes.fragility import minds_losing_neighbours
from .scheduler import BrokerDied, Scheduler
from .settings import Settings
from .spawn import DidNotStart
from .target import Target

# Told of each case that has ended: (how many have, of how many, its id).
Progress = Callable[[int, int, str], None]

_CONFIRMING_TIMEOUTS = 20  # the budget for second attempts, in units of --timeout
_RETRIAL_SECONDS = 8  # for finding out which case kills the broker
_USUAL_CLIENTS = 3
_KEPT_EXCHANGE_BYTES = 256 << 20


async def check_broker(settings: Settings, progress: Progress) -> Report:
    """Cancelling it, once the cases have begun, gives the report so far."""
    started, origin = datetime.now(UTC), time.monotonic()
    async with open_target(settings) as target:
        await preflight(target, 0 if target.launcher else settings.wait)
        run = Run(settings, target, progress)
        try:
            await run.all_cases()
        except BrokerDied as death:
            await run.name_the_killer(death)
        except asyncio.CancelledError:
            run.stopped = run.unfinished = "the run was interrupted"
    report = Report(
        target=conceal_text(settings.spawn or settings.url),
        dialect=settings.dialect,
        started=started,
        seconds=time.monotonic() - origin,
        round_trip=target.round_trip,
        disruptive=settings.disruptive,
        strict=settings.strict,
        results=run.results(),
        broker_stderr=target.launcher.stderr if target.launcher else "",
        notes=run.notes,
        unfinished=run.unfinished,
    )
    conclude(report, settings)
    return report


def _every_case() -> tuple[Case, ...]:
    return *CASES, *extension_cases()


class Run:
    def __init__(self, settings: Settings, target: Target, progress: Progress) -> None:
        self.settings = settings
        self.target = target
        self.notes: list[str] = []
        self.stopped = ""  # why the remaining cases did not run
        self.unfinished = ""
        self._progress = progress
        self._attempts: dict[Case, Attempt] = {}
        self._scheduler = Scheduler(target, settings.jobs, self._record)
        self._kept_bytes = 0
        self._confirming_left = 0.0
        self._has_checked_dialect = False
        self._failed_rules: set[str] = set()
        self._selected = list(settings.selected)
        self._left_out = {case: why for case in _every_case() if (why := self._why_not(case))}
        self._planned = [case for case in settings.selected if self._may_run(case)]
        stages = {Stage.SHARED, *(case.stage for case in self._planned)}
        self._foundations = [
            case for case in CASES if case.proves and case.stage in stages and self._may_run(case)
        ]
        self._total = len({*self._planned, *self._foundations})
        if not self._planned:
            reasons = (self._left_out.get(case, "--skip names it") for case in settings.selected)
            raise CannotDo(f"no selected case can run: {next(reasons)}")

    def _may_run(self, case: Case) -> bool:
        return case not in self._left_out and case not in self.settings.skipped

    def _why_not(self, case: Case) -> str:
        settings = self.settings
        if case.own_broker and not settings.spawn:
            return "it starts a broker of its own; use --spawn"
        if case.stage is Stage.PLACES and not (settings.spawn or settings.client_limit):
            more = "" if settings.disruptive else "--disruptive and "
            return f"it fills the client places; add {more}--client-limit N, or use --spawn"
        if case.disruptive and not settings.disruptive:
            return f"it {case.disruptive}; add --disruptive"
        is_limited = settings.client_limit and not settings.spawn and case.stage is not Stage.PLACES
        if is_limited and case.clients > (settings.client_limit or 0):
            return "it needs more connections than --client-limit allows"
        return ""

    def _record(self, done: Attempt) -> None:
        self._attempts[done.case] = done
        if isinstance(done.problem, Breach) and not done.unsettled and not done.problem.setup_rule:
            self._failed_rules.add(done.case.rule.id)
        size = sum(len(event.data) for event in done.trace.events)
        if self.settings.keep_exchanges and self._kept_bytes + size <= _KEPT_EXCHANGE_BYTES:
            self._kept_bytes += size
        else:
            done.trace.events = []
            if self.settings.keep_exchanges:
                self.notes.append(f"The capture is full, and lacks {done.case.id}.")
        self._progress(len(self._attempts), self._total, done.case.id)

    async def all_cases(self) -> None:
        target = self.target
        self._confirming_left = _CONFIRMING_TIMEOUTS * (target.timeout + 10 * target.round_trip)
        if any(case.stored for case in self._foundations):
            await self._look_for_bystander()
        if any(case.stage in (Stage.MESH, Stage.STORE) for case in self._foundations):
            target.minds_losing_neighbours = await minds_losing_neighbours(target)
        has_question = self.settings.if_offered or any(case.extensions for case in self._planned)
        # These wait until the store's own limit is known for sure, as they overwrite it.
        setting_limit = [case for case in self._foundations if case.proves is Ability.MEMORY_LIMIT]
        async with asking_capabilities(target) if has_question else contextlib.nullcontext():
            await self._run([case for case in self._foundations if case not in setting_limit])
        self._add_offered_cases()
        await self._settle(lambda case: True)
        await self._run(setting_limit)
        await self._settle(lambda case: case in setting_limit)
        target.broken = set(Blame(self._attempts).broken)
        if Ability.CONNECT not in target.broken:
            await self._run([case for case in self._planned if case not in self._attempts])
            await self._settle(lambda case: case.stage is Stage.MESH)
        too_many = self._scheduler.admission.too_many
        if too_many and too_many <= _USUAL_CLIENTS:
            self.unfinished = "the broker ran out of client places (CONNACK 131)"

    def _add_offered_cases(self) -> None:
        offered = self.target.capabilities
        more = [case for case in self.settings.if_offered if case.rule.extension in offered]
        self._selected += more
        self._planned += filter(self._may_run, more)
        self._total = len({*self._planned, *self._foundations})
        if unknown := sorted(offered.keys() - set(extensions.names())):
            listed = ", ".join(map(quote, unknown[:10]))
            self.notes.append(
                f"The broker has extensions that this suite has no cases for: {listed}."
            )

    async def _run(self, cases: list[Case]) -> None:
        await self._scheduler.run(case for case in cases if self._may_run(case))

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
        if self.target.launcher or self.target.has_bystander:
            return
        if await bystander.has_bystander(self.target):
            self.target.has_bystander = True
            for case in _every_case():
                is_settled = case in self._attempts and not self._attempts[case].problem
                if case.stored and not is_settled and self._may_run(case):
                    self._left_out[case] = bystander.REASON
                    self._attempts.pop(case, None)

    async def _confirm(self) -> None:
        """Try again, alone, each case that load could have failed. One proof a rule is enough."""
        while self._confirming_left > 0 and (doubtful := self._doubtful()):
            started = time.monotonic()
            if any(case.stored for case in doubtful):
                await self._look_for_bystander()
            deadline = started + self._confirming_left

            def wanted(case: Case, deadline: float = deadline) -> bool:
                in_time = time.monotonic() < deadline
                return in_time and self._may_run(case) and not self._is_proven(case)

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

    async def name_the_killer(self, death: BrokerDied) -> None:
        launcher = self.target.launcher
        self.stopped = "the broker died"
        if launcher:
            await launcher.brokers[0].ended(within=1)  # its sockets close before it is gone
        how = (launcher and launcher.brokers[0].ending) or "stopped answering"
        for case in [case for case, done in self._attempts.items() if done.unsettled]:
            del self._attempts[case]
        if not death.suspects:
            self.unfinished = f"the broker {how}"
            return
        killer, certain = death.suspects[0], death.certain
        if launcher and not certain and (proven := await self._kill_again(death.suspects)):
            killer, certain = proven, True
        hedge = "" if certain else " (the likeliest of those running; --jobs 1 tells for sure)"
        self.notes.append(f"The broker {how} during {killer.case.id}{hedge}.")
        killer.problem = Breach("the broker keeps serving", f"the broker {how}{hedge}")
        if killer.case.stage is Stage.HOSTILE:
            killer.problem.setup_rule = "WIRE-5"
        elif killer.case.rule.level != "MUST":
            killer.problem.setup_rule = "CONN-1"
        if not killer.trace.lines:
            killer.trace.write_lines(self.target.codec)
        self._attempts[killer.case] = killer

    async def _kill_again(self, suspects: list[Attempt]) -> Attempt | None:
        assert self.target.launcher
        broker = self.target.launcher.start()
        try:
            await broker.listening(self.target.launcher.start_seconds)
        except DidNotStart:
            return None
        self.target.address = broker.address
        deadline = time.monotonic() + _RETRIAL_SECONDS
        for suspect in suspects:
            if time.monotonic() > deadline:
                break
            again = await attempt(
                suspect.case, Bus(self.target, extensions=suspect.case.extensions)
            )
            if not await is_alive(self.target):
                return again
        return None

    def results(self) -> list[Result]:
        # Without a second attempt, silence is no proof.
        unproven = {case for case in self._doubtful() if self._is_breach(case)}
        attempts = {case: done for case, done in self._attempts.items() if case not in unproven}
        blame = Blame(attempts, published_only=self.settings.published_only)
        if unproven and not self.stopped:
            self.unfinished = "too many cases timed out to confirm them all; raise --timeout"
        found = blame.with_roots(self._selected, self._not_attempted)
        for case, result in found.items():
            if result.is_breach:
                shows_it = blame.wire_witness if result.trace is not attempts[case].trace else None
                result.rerun = self.settings.rerun(case, *filter(None, [shows_it]))
        return [found[case] for case in _every_case() if case in found]

    def _is_breach(self, case: Case) -> bool:
        return isinstance(self._attempts[case].problem, Breach)

    def _not_attempted(self, case: Case, blame: Blame) -> Result:
        if case in self.settings.skipped:
            return skipped(case, SkipCause.ASKED, "--skip names it")
        if case in self._left_out:
            return skipped(case, SkipCause.LEFT_OUT, self._left_out[case])
        if Ability.CONNECT in blame.broken and not self.stopped:
            return blocked(case, blame.broken[Ability.CONNECT])
        return skipped(case, SkipCause.NOT_RUN, f"not run: {self.stopped or self.unfinished}")
