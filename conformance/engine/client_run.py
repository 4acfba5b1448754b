"""A run on a client: the handshake, the selected cases, then second attempts.

Each attempt starts a driver of its own, so no case can damage another.
"""

import asyncio
import contextlib
import os
import time
from collections.abc import Collection

from tbus.common.errors import CannotDo
from tbus.common.text import quote

from ..transport.spawn import DidNotStart
from .blame import Blame, blocked
from .case import Case
from .client_harness import ClientHarness, DriverFloods
from .excerpt import write_lines
from .outcome import Attempt, Breach, Inconclusive, Result, Skip
from .run import Run
from .settings import Settings
from .signals import INTERRUPTED
from .suite import ClientSuite, Progress

_JOBS = 24
_MOST_STARTING = 4
_CONFIRMING_SECONDS = 60
_KEPT_STDERR = 64 << 10


class ClientRun(Run):
    suite: ClientSuite

    def __init__(self, suite: ClientSuite, settings: Settings, progress: Progress) -> None:
        super().__init__(suite, settings, progress)
        self._has_greeted = False
        self._stderr: dict[Case, str] = {}
        self._stray = b""
        self._running = asyncio.Semaphore(settings.jobs or _JOBS)
        # Starting an interpreter takes a whole core, and the running cases are being timed.
        self._starting = asyncio.Semaphore(min(os.cpu_count() or 1, _MOST_STARTING))
        self._planned = sorted(self.plan.cases, key=lambda case: -case.seconds)
        self._prerequisites = {case.proves: case for case in self.plan.prerequisites}

    async def execute(self) -> dict[Case, Result]:
        try:
            await self._all_cases()
        except asyncio.CancelledError:
            if not self._has_greeted:
                raise
            self.unfinished = INTERRUPTED
        found = self.blame(without=self.doubtful()).with_roots(
            self.plan.selected, self.not_attempted
        )
        for case, result in found.items():
            result.rerun = self.settings.rerun(case) if result.is_breach else ""
        self.stderr = self._joined_stderr({case for case in found if found[case].is_breach})
        if self._stray:
            line = quote(self._stray.decode(errors="replace"))
            self.notes.append(
                f"Lines that are no answer and no event were ignored, such as {line}."
            )
        return found

    async def _all_cases(self) -> None:
        handshake = self.suite.handshake
        # One case goes first and alone, so that a command that is no driver is started only once.
        await self._attempt(self._prerequisites.get(handshake, self._planned[-1]))
        await self._confirm()
        if handshake in self.blame().broken:
            return
        await self._run(self._planned)
        # The other prerequisites matter only if they may explain a failure.
        used = {each for done in self.attempts.values() if done.problem for each in done.used}
        await self._run([case for feature, case in self._prerequisites.items() if feature in used])
        await self._confirm()

    async def _run(self, cases: list[Case]) -> None:
        async with asyncio.TaskGroup() as group:
            for case in cases:
                if case not in self.attempts:
                    group.create_task(self._attempt(case))

    async def _attempt(self, case: Case, *, alone: bool = False) -> None:
        async with self._running, contextlib.AsyncExitStack() as stack:
            harness = self.suite.new_harness(case, self.settings)
            record = Attempt(case=case, trace=harness.trace, used=harness.used, alone=alone)
            try:
                async with self._starting:
                    if self.unfinished:
                        return
                    await harness.start(stack)
                self._has_greeted = True
                record.observation = await case.script(harness, *case.arguments) or ""
                harness.check_well_formed()
            except (Breach, Inconclusive, Skip) as problem:
                problem.__context__ = None
                record.problem = problem.with_traceback(None)
            except (DidNotStart, OSError) as error:
                cause = f"the --client command {'failed: ' * isinstance(error, OSError)}{error}"
                if not self._has_greeted:
                    raise CannotDo(cause) from None
                record.problem = Inconclusive(cause)
                self.unfinished = cause if alone else self.unfinished
            except DriverFloods as error:
                record.problem, self.unfinished = Inconclusive(str(error)), str(error)
            self._record(record, harness)
        if not self.settings.keep_exchanges:
            harness.trace.events = []

    def _record(self, done: Attempt, harness: ClientHarness) -> None:
        done.seconds = time.monotonic() - done.trace.origin
        if isinstance(done.problem, Breach):
            write_lines(done.trace, harness.decoder, self.suite.role, done.problem)
        if harness.has_driver:
            self._stderr[done.case] = harness.driver.stderr
            self._stray = self._stray or b"".join(harness.driver.strays[:1])
        self.attempts[done.case] = done
        self.progress(len(self.attempts), len({*self._planned, *self.attempts}), done.case.id)

    async def _confirm(self) -> None:
        """Try again, alone, each case that load could have failed. One proof a rule is enough."""
        deadline = time.monotonic() + max(_CONFIRMING_SECONDS, 20 * self.settings.timeout)
        while not self.unfinished and (doubtful := self.doubtful()):
            if time.monotonic() > deadline:
                self.unfinished = "too many cases timed out to confirm them all"
            else:
                most_basic = min(doubtful, key=lambda c: (not c.proves, c.proves, c.seconds))
                await self._attempt(most_basic, alone=True)

    def is_proven(self, case: Case, blame: Blame) -> bool:
        results = blame.results
        certain = (results[it] for it, done in self.attempts.items() if not done.needs_confirming)
        failed_rules = {result.rule for result in certain if result.is_breach}
        return not case.proves and results[case].is_breach and results[case].rule in failed_rules

    def blame(self, *, without: Collection[Case] = ()) -> Blame:
        """A client's prerequisites ask for so little that a broken one explains any failure."""
        blame = super().blame(without=without)
        for case, result in blame.results.items():
            done = self.attempts[case]
            broken = [feature for feature in done.used if feature in blame.broken]
            if result.is_breach and broken and not case.proves:
                blame.results[case] = blocked(case, blame.broken[min(broken)], done)
        return blame

    def _joined_stderr(self, failed: set[Case]) -> str:
        """Each distinct text once. Those of failures come last, since reports show the end."""
        cases = sorted(self._stderr, key=lambda case: case in failed)
        texts = {self._stderr[case].rstrip(): case for case in cases}
        ordered = sorted(texts.items(), key=lambda each: each[1] in failed)
        parts = (f"--- in {case.id} ---\n{text}\n" for text, case in ordered if text)
        return "".join(parts)[-_KEPT_STDERR:]
