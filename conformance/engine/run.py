"""What every kind of run shares: its attempts so far, and the report that is made of them."""

import time
from abc import ABC, abstractmethod
from collections.abc import Collection
from datetime import UTC, datetime

from ..transport.credentials import conceal_text
from .blame import Blame, blocked, skipped
from .case import Case
from .conclusion import conclude
from .outcome import Attempt, Details, Report, Result, SkipCause
from .settings import Settings
from .suite import Progress, Suite


async def check(suite: Suite, settings: Settings, progress: Progress = lambda *_: None) -> Report:
    """Run a suite. Cancelling this, once the cases have begun, gives the report so far."""
    report = await suite.examine(suite, settings, progress)
    conclude(report, settings)
    return report


class Run(ABC):
    def __init__(self, suite: Suite, settings: Settings, progress: Progress) -> None:
        self.suite = suite
        self.settings = settings
        self.progress = progress
        self.plan = suite.plan(suite.cases, settings)
        self.attempts: dict[Case, Attempt] = {}  # the last one of each case
        self.notes: list[str] = []
        self.objections: list[str] = []
        self.stopped = ""  # why the remaining cases did not run
        self.unfinished = ""  # why there is no verdict
        self.round_trip = 0.0
        self.stderr = ""

    @classmethod
    async def examine(cls, suite: Suite, settings: Settings, progress: Progress) -> Report:
        """A report that still lacks its conclusion."""
        started, origin = datetime.now(UTC), time.monotonic()
        run = cls(suite, settings, progress)
        found = await run.execute()
        results = [found[case] for case in suite.cases if case in found]
        return Report(
            specification=suite.specification,
            role=suite.role,
            target=conceal_text(settings.client or settings.spawn or settings.url),
            started=started,
            seconds=time.monotonic() - origin,
            round_trip=run.round_trip,
            disruptive=settings.disruptive,
            details=run.details(results),
            strict=settings.strict,
            results=results,
            stderr=run.stderr,
            notes=run.notes,
            objections=run.objections,
            unfinished=run.unfinished,
        )

    @abstractmethod
    async def execute(self) -> dict[Case, Result]:
        """Run the cases, and judge them."""

    @abstractmethod
    def is_proven(self, case: Case, blame: Blame) -> bool:
        """Whether its rule has failed for certain, so that its breach needs no second attempt."""

    def details(self, results: list[Result]) -> Details:
        """What the suite adds to the report."""
        return Details()

    def blame(self, *, without: Collection[Case] = ()) -> Blame:
        attempts = {case: done for case, done in self.attempts.items() if case not in without}
        return Blame(self.suite, attempts, published_only=self.settings.published_only)

    def doubtful(self) -> list[Case]:
        """The cases that load could have failed. They count only after a second attempt, alone."""
        blame = self.blame()
        return [
            case
            for case, done in self.attempts.items()
            if done.needs_confirming
            and not blame.results[case].blocked_by
            and not self.is_proven(case, blame)
        ]

    def not_attempted(self, case: Case, blame: Blame) -> Result:
        if case in self.plan.left_out:
            return skipped(case, *self.plan.left_out[case])
        if self.suite.handshake in blame.broken and not self.stopped:
            return blocked(case, blame.broken[self.suite.handshake])
        return skipped(case, SkipCause.NOT_RUN, f"not run: {self.stopped or self.unfinished}")
