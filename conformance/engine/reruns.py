"""Gives each failure a command that repeats it, or says what else it needs."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Mapping, Sequence

from .blame import blocked
from .case import Case
from .outcome import Attempt, Result
from .reproducer import NoFreshServer, Reproducer
from .settings import Settings

_TRIED_A_RULE = 2  # as many as the terminal shows in full
_MOST_TRIED = 12
_AT_ONCE = 3
_SORTING_TIMEOUTS = 4
UNTRIED = "It may need what ran before it; with --spawn the suite tries it on a fresh {}."
_NOT_TRIED = "It was not tried on a fresh {}, and may need what ran before it."
_NOW_AND_THEN = "It fails only now and then, so run it a few times."
_NEEDS_THE_RUN = "It passes on a fresh {}: it needs what ran before it."
_UNEXPLAINED = "It passes on a fresh {}: it needs what ran before it, or fails only by chance."


class Reruns:
    def __init__(
        self,
        results: dict[Case, Result],
        attempts: Mapping[Case, Attempt],
        history: Sequence[Case],
        settings: Settings,
    ) -> None:
        """`attempts` has, for each failure, the attempt that shows it."""
        self._results = results
        self._attempts = attempts
        self._history = history
        self._settings = settings
        self.note = ""

    async def check(self, reproducer: Reproducer) -> None:
        """Needs --spawn. Changes the results."""
        target, role = reproducer.target, reproducer.suite.role
        assert target.launcher
        await target.launcher.stop()
        for case in self._attempts:
            self._results[case].rerun_note = _NOT_TRIED.format(role)
        chosen = self._sample()
        slots = asyncio.Semaphore(_AT_ONCE)
        passing = await asyncio.gather(*(self._passes(case, reproducer, slots) for case in chosen))
        if vanished := [case for case, passes in zip(chosen, passing, strict=True) if passes]:
            untried = [case for case in self._attempts if case not in chosen]
            with contextlib.suppress(NoFreshServer):
                vanished += await self._those_that_pass(untried, reproducer, target.timeout)
            await self._find_damage(vanished, reproducer)

    def _sample(self) -> list[Case]:
        """The first failure of every rule, then the second."""
        counts: Counter[str] = Counter()
        ranks = {}
        for case in self._attempts:
            ranks[case] = counts[rule := self._results[case].rule.id]
            counts[rule] += 1
        shown = (case for case, rank in ranks.items() if rank < _TRIED_A_RULE)
        return sorted(shown, key=ranks.__getitem__)[:_MOST_TRIED]

    async def _passes(self, case: Case, reproducer: Reproducer, slots: asyncio.Semaphore) -> bool:
        async with slots:
            try:
                tries = await reproducer.recurs(self._attempts[case], self._settings.after)
            except NoFreshServer:
                return False
        self._results[case].rerun_note = _NOW_AND_THEN if tries > 1 else ""
        return not tries

    async def _those_that_pass(
        self, cases: list[Case], reproducer: Reproducer, timeout: float
    ) -> list[Case]:
        """One server serves until a case fails on it, which then gets one of its own."""
        deadline = time.monotonic() + _SORTING_TIMEOUTS * timeout
        left, passing = cases[::-1], []
        while left and time.monotonic() < deadline:
            async with reproducer.fresh_server() as target:
                first = left[-1]
                while left and not await reproducer.fails_again(self._attempts[left[-1]], target):
                    passing.append(left.pop())
                if left and left[-1] is first:
                    self._results[left.pop()].rerun_note = ""
        return passing

    async def _find_damage(self, vanished: list[Case], reproducer: Reproducer) -> None:
        role = reproducer.suite.role
        for case in vanished:
            self._results[case].rerun = self._settings.command(*self._settings.selection_flags)
            self._results[case].rerun_note = _NEEDS_THE_RUN.format(role)
        victim = min(vanished, key=self._rank_as_example)
        failed = self._attempts[victim]
        last = max(n for n, case in enumerate(self._history) if case is failed.case)
        earlier = [case for case in self._history[:last] if case is not failed.case]
        # A case that has failed by itself is the likeliest to have done damage too.
        failing = [case for case in earlier if case in self._attempts and case not in vanished]
        culprit = None
        with contextlib.suppress(NoFreshServer):
            if failing and await reproducer.recurs(failed, failing[:1]):
                culprit = failing[0]
        if culprit is None:
            recurs, culprit = await reproducer.cause_of_failure(failed, earlier)
            for case in () if recurs else vanished:
                self._results[case].rerun_note = _UNEXPLAINED.format(role)
        if culprit is None:
            return
        result = self._results[victim]
        result.after, result.rerun_note = culprit.id, ""
        result.rerun = self._settings.rerun(*dict.fromkeys([victim, failed.case]), after=culprit)
        others = {case.id for case in vanished if case is not victim}
        for case, each in self._results.items():
            if case.id in others or each.blocked_by in others:
                self._results[case] = blocked(case, victim)
        self.note = f"{culprit.id} damages the {role}: {victim.id} fails only after it."

    def _rank_as_example(self, case: Case) -> tuple[bool, bool, float]:
        """A failure before a warning, and then one that is quick to try again and again."""
        result = self._results[case]
        return result.verdict != "fail", result.rule is not case.rule, self._attempts[case].seconds
