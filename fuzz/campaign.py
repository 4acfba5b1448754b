"""The search: play scripts in haste, then shrink what fails and prove it with full waits."""

import asyncio
import contextlib
import itertools
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from tbus.conformance.detection import check_dialect
from tbus.conformance.probes import bystander

from .blame import rule_of
from .finding import Finding
from .script import Script
from .shrinking import Shrinker
from .trial import CRASH, BrokerGone, Failure, Trials

_FIRST_PATIENCE = 0.04
_MOST_PATIENCE = 1.0
_SECOND_LOOK = 6  # times the patience, before a silence is worth shrinking
_SHRINKING_SECONDS = 15
_SHRINKING_OVERTIME = 4
_OVERTIME = 13  # with the clean-up, within 20 s
_REPLAYS = 3
_LOOKS = 2  # at failures of one sort, before the rest count as duplicates


@dataclass
class Campaign:
    trials: Trials
    seconds: float
    # Told of each finding at once, so that it is on disk whatever happens next.
    keep: Callable[[Finding], None]
    findings: list[Finding] = field(default_factory=list)
    flaky: list[Finding] = field(default_factory=list)
    scripts: int = 0
    duplicates: int = 0
    activity: str = "searching"
    ending: str = ""  # why it stopped early
    began: float = field(default_factory=time.monotonic)

    _patience: float = _FIRST_PATIENCE
    _looks: Counter[tuple[str, str]] = field(default_factory=Counter)
    _in_hand: Failure | None = None

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.began

    async def run(self, scripts: Iterator[Script]) -> None:
        """Cancelling it keeps all that was found, the failure in hand included."""
        # Hypothesis fills its caches for the first script, which can outlast a short campaign.
        scripts = itertools.chain([next(scripts)], scripts)
        self.began = time.monotonic()
        try:
            async with asyncio.timeout(self.seconds + _OVERTIME):
                await self._search(scripts)
        except BrokerGone as gone:
            self.ending = f"the broker is gone: {gone.failure.observed}"
            self._report(gone.failure, is_minimal=False)
        except (TimeoutError, asyncio.CancelledError) as stop:
            if isinstance(stop, asyncio.CancelledError):
                self.ending = "interrupted"
            if self._in_hand:
                self._report(
                    self._in_hand,
                    is_minimal=False,
                    doubt="the campaign ended before it was confirmed",
                )

    async def _search(self, scripts: Iterator[Script]) -> None:
        await self._look_for_bystanders()
        previous = Script()
        while self.elapsed < self.seconds:
            script = next(scripts)
            failure = await self.trials.run(script, self._patience)
            self.scripts += bool(failure or self.trials.was_whole)
            if failure and failure.check == CRASH and not failure.play.story:
                failure.play.script = previous  # it was gone before this one began
            if failure:
                await self._examine(failure)
                self._in_hand, self.activity = None, "searching"
            elif not self.trials.was_whole:
                await asyncio.sleep(0.2)  # it is full: leave it in peace for a moment
            else:
                self._patience = max(_FIRST_PATIENCE, 0.95 * self._patience)
            previous = script

    async def _look_for_bystanders(self) -> None:
        for target in self.trials.targets:
            if not (target.launcher or target.has_bystander):
                target.has_bystander = await bystander.has_bystander(target)

    async def _examine(self, failure: Failure) -> None:
        sort = rule_of(failure, is_minimal=False), failure.check
        if self._looks[sort] >= _LOOKS:
            self.duplicates += 1
            return
        self._in_hand, self.activity = failure, f"shrinking a failure of {sort[0]}"
        patience = self._patience * (_SECOND_LOOK if failure.is_silence else 1)
        if await self._repeated(failure, patience) is None:
            if failure.is_silence:
                self._slow_down()
            else:
                self._looks[sort] += 1
                self._report(failure, is_minimal=False, doubt="it did not happen again")
            return
        self._looks[sort] += 1
        is_minimal = await self._shrink()
        shrunk = self._in_hand
        if self._is_known(rule_of(shrunk, is_minimal=is_minimal), shrunk.check, self.findings):
            self.duplicates += 1
            return
        self.activity = f"confirming a failure of {sort[0]}"
        await self._look_for_bystanders()
        if proven := await self._repeated(shrunk, None, tries=1):
            if not self.findings and proven.check != CRASH:
                for target in self.trials.targets:
                    await check_dialect(target)
            self._report(proven, is_minimal=is_minimal)
        else:
            self._slow_down()

    def _slow_down(self) -> None:
        """The broker or this machine was only slow, within its rights."""
        self._patience = min(_MOST_PATIENCE, 2 * self._patience)

    async def _repeated(
        self, failure: Failure, patience: float | None, tries: int = _REPLAYS
    ) -> Failure | None:
        for _ in range(1 if failure.is_silence else tries):
            again = await self.trials.run(
                failure.play.script, patience, thorough=failure.check == CRASH
            )
            # Full waits may show the same fault at another check.
            if again and (again.check == failure.check or patience is None):
                return again
        return None

    async def _shrink(self) -> bool:
        """Whether it got to the end."""

        async def retry(script: Script) -> Script | None:
            assert self._in_hand
            check = self._in_hand.check
            again = await self.trials.run(script, self._patience, thorough=check == CRASH)
            if again is None or again.check != check:
                return None
            if again.is_silence and not await self._repeated(again, self._patience):
                return None  # or a stall of this machine would shrink the fault away
            self._in_hand = again
            return again.play.script

        assert self._in_hand
        left = min(_SHRINKING_SECONDS, self.seconds + _SHRINKING_OVERTIME - self.elapsed)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(left):
                await Shrinker(self._in_hand.play.script, retry).run()
                return True
        return False

    @staticmethod
    def _is_known(rule: str, check: str, among: list[Finding]) -> bool:
        return any((each.rule, each.failure.check) == (rule, check) for each in among)

    def _report(self, failure: Failure, *, is_minimal: bool, doubt: str = "") -> None:
        rule = rule_of(failure, is_minimal=is_minimal)
        if self._is_known(rule, failure.check, self.findings + self.flaky * bool(doubt)):
            self.duplicates += 1
            return
        finding = Finding(rule=rule, failure=failure, found_after=self.elapsed, doubt=doubt)
        (self.flaky if doubt else self.findings).append(finding)
        self.keep(finding)
