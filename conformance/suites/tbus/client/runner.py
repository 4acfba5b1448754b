"""A whole run on a client: the handshake, the selected cases, then a second look at timeouts."""

import asyncio
import contextlib
import os
import time
from datetime import UTC, datetime

from tbus.common.errors import CannotDo
from tbus.conformance.engine.blame import Blame, blocked, skipped
from tbus.conformance.engine.case import Case, Feature
from tbus.conformance.engine.conclusion import conclude
from tbus.conformance.engine.excerpt import write_lines
from tbus.conformance.engine.outcome import Attempt, Breach, Inconclusive, Report, Result, SkipCause
from tbus.conformance.engine.runner import Progress
from tbus.conformance.start import INTERRUPTED
from tbus.conformance.suites.tbus.settings import TBusSettings
from tbus.conformance.transport.spawn import DidNotStart

from ..harness.describe import quote
from .cases import CASES
from .rig import DriverFloods, Rig

_JOBS = 24
_MOST_STARTING = 4
_CONFIRMING_SECONDS = 60
_KEPT_STDERR = 64 << 10


async def check_client(settings: TBusSettings, progress: Progress) -> Report:
    """Cancelling it, once a driver has greeted, gives the report so far."""
    assert settings.client
    started, origin = datetime.now(UTC), time.monotonic()
    run = Run(settings, progress)
    try:
        await run.all_cases()
    except asyncio.CancelledError:
        if not run.has_greeted:
            raise
        run.unfinished = INTERRUPTED
    results = run.results()
    report = Report(
        role="client",
        target=settings.client,
        dialect=settings.dialect,
        started=started,
        seconds=time.monotonic() - origin,
        round_trip=0,
        disruptive=False,
        strict=settings.strict,
        results=results,
        client_stderr=run.stderr(results),
        notes=run.notes(results),
        unfinished=run.unfinished,
    )
    conclude(report, settings)
    return report


class Run:
    def __init__(self, settings: TBusSettings, progress: Progress) -> None:
        self.settings = settings
        self.has_greeted = False
        self.unfinished = ""
        self._progress = progress
        self._attempts: dict[Case, Attempt] = {}
        self._stderr: dict[Case, str] = {}
        self._stray = b""
        self._places = asyncio.Semaphore(settings.jobs or _JOBS)
        # Starting an interpreter takes a whole core, and the running cases are being timed.
        self._starting = asyncio.Semaphore(min(os.cpu_count() or 1, _MOST_STARTING))
        planned = (case for case in settings.selected if case not in settings.skipped)
        self._planned = sorted(planned, key=lambda case: -case.seconds)
        self._foundations = {
            case.proves: case for case in CASES if case.proves and case not in settings.skipped
        }

    async def all_cases(self) -> None:
        # One case goes first and alone, so that a command that is no driver is started only once.
        await self._attempt(self._foundations.get(Feature.CONNECT, self._planned[-1]))
        await self._confirm()
        if Feature.CONNECT in self._blame().broken:
            return
        await self._run(self._planned)
        # The other foundations matter only as roots of a failure.
        used = {each for done in self._attempts.values() if done.problem for each in done.used}
        await self._run([case for ability, case in self._foundations.items() if ability in used])
        await self._confirm()

    async def _run(self, cases: list[Case]) -> None:
        async with asyncio.TaskGroup() as group:
            for case in cases:
                if case not in self._attempts:
                    group.create_task(self._attempt(case))

    async def _attempt(self, case: Case, *, alone: bool = False) -> None:
        async with self._places, contextlib.AsyncExitStack() as stack:
            rig = Rig(case, self.settings)
            record = Attempt(case=case, trace=rig.trace, used=rig.used, alone=alone)
            try:
                async with self._starting:
                    if self.unfinished:
                        return
                    await rig.start(stack)
                self.has_greeted = True
                record.observation = await case.script(rig, *case.arguments) or ""
                rig.check_well_formed()
            except (Breach, Inconclusive) as problem:
                problem.__context__ = None
                record.problem = problem.with_traceback(None)
            except (DidNotStart, OSError) as error:
                cause = f"the --client command {'failed: ' * isinstance(error, OSError)}{error}"
                if not self.has_greeted:
                    raise CannotDo(cause) from None
                record.problem = Inconclusive(cause)
                self.unfinished = cause if alone else self.unfinished
            except DriverFloods as error:
                record.problem, self.unfinished = Inconclusive(str(error)), str(error)
            self._record(record, rig)
        if not self.settings.keep_exchanges:
            rig.trace.events = []

    def _record(self, done: Attempt, rig: Rig) -> None:
        done.seconds = time.monotonic() - rig.trace.origin
        if isinstance(done.problem, Breach):
            write_lines(rig.trace, rig.codec, done.problem)
        if rig.has_driver:
            self._stderr[done.case] = rig.driver.stderr
            self._stray = self._stray or b"".join(rig.driver.strays[:1])
        self._attempts[done.case] = done
        total = len({*self._planned, *self._attempts})
        self._progress(len(self._attempts), total, done.case.id)

    async def _confirm(self) -> None:
        """Try again, alone, each case that load could have failed. One proof a rule is enough."""
        deadline = time.monotonic() + max(_CONFIRMING_SECONDS, 20 * self.settings.timeout)
        while not self.unfinished and (doubtful := self._doubtful()):
            if time.monotonic() > deadline:
                self.unfinished = "too many cases timed out to confirm them all"
            else:
                roots_first = min(doubtful, key=lambda c: (not c.proves, c.proves, c.seconds))
                await self._attempt(roots_first, alone=True)

    def _doubtful(self) -> list[Case]:
        results = self._blame().results
        proven = {
            results[case].rule
            for case, done in self._attempts.items()
            if results[case].is_breach and not done.unsettled
        }
        return [
            case
            for case, done in self._attempts.items()
            if done.unsettled
            and not results[case].blocked_by
            and (case.proves or not results[case].is_breach or results[case].rule not in proven)
        ]

    def _blame(self, *, without: frozenset[Case] = frozenset()) -> Blame:
        attempts = {case: done for case, done in self._attempts.items() if case not in without}
        blame = Blame(attempts, published_only=self.settings.published_only)
        for case, done in attempts.items():
            # A foundation asks for so little that what leans on a broken one has nothing to add.
            leaned_on = [each for each in done.used if each in blame.broken]
            if blame.results[case].is_breach and leaned_on and not case.proves:
                blame.results[case] = blocked(case, blame.broken[min(leaned_on)], done)
        return blame

    def results(self) -> list[Result]:
        blame = self._blame(without=frozenset(self._doubtful()))
        found = blame.with_roots(self.settings.selected, self._not_attempted)
        for case, result in found.items():
            result.rerun = self.settings.rerun(case) if result.is_breach else ""
        return [found[case] for case in CASES if case in found]

    def _not_attempted(self, case: Case, blame: Blame) -> Result:
        if case in self.settings.skipped:
            return skipped(case, SkipCause.ASKED, "--skip names it")
        if Feature.CONNECT in blame.broken:
            return blocked(case, blame.broken[Feature.CONNECT])
        return skipped(case, SkipCause.NOT_RUN, f"not run: {self.unfinished}")

    def stderr(self, results: list[Result]) -> str:
        """Each distinct text once. Those of failures come last, since reports show the end."""
        failed = {result.case for result in results if result.is_breach}
        cases = sorted(self._stderr, key=lambda case: case in failed)
        texts = {self._stderr[case].rstrip(): case for case in cases}
        ordered = sorted(texts.items(), key=lambda each: each[1] in failed)
        parts = (f"--- in {case.id} ---\n{text}\n" for text, case in ordered if text)
        return "".join(parts)[-_KEPT_STDERR:]

    def notes(self, results: list[Result]) -> list[str]:
        notes = []
        if self._stray:
            line = quote(self._stray.decode(errors="replace"))
            notes.append(f"Lines that are no answer and no event were ignored, such as {line}.")
        if any(each.is_breach and each.case.proves is Feature.CONNECT for each in results):
            notes.append("If the client speaks another dialect, name it with --dialect FILE.")
        return notes
