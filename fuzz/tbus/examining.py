"""From a failure in haste to a finding: repeat it, shrink it, and prove it with full waits.

Where we start the broker, the proof is on a fresh one. If the shrunk script passes there, the
fault needs what ran before it, so more and more of that is put in front until it fails again.
"""

import asyncio
import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

from tbus.conformance.suites.tbus.detection import check_dialect
from tbus.conformance.suites.tbus.probes import wildcard_subscriber as bystander

from .ledger import Ledger, is_about_a_should
from .script import Script
from .shrinking import Shrinker
from .trial import CRASH, Failure, Trials

FIRST_PATIENCE = 0.04
_MOST_PATIENCE = 1.0
_SECOND_LOOK = 6  # times the patience, before a silence is worth shrinking
_SHRINKING_SECONDS = 7
_WARNING_SECONDS = 1.5  # of shrinking: the time is better spent on MUST rules
_PROOF_SECONDS = 12  # that shrinking leaves before the deadline
_REPLAYS = 6


@dataclass
class Examiner:
    trials: Trials
    ledger: Ledger
    deadline: float = 0
    patience: float = FIRST_PATIENCE
    activity: str = ""
    in_hand: Failure | None = None
    unexplained: str = ""  # how the broker ended, if no script brings that about

    async def look_for_bystanders(self) -> None:
        for target in self.trials.targets:
            if not (target.launcher or target.has_wildcard_subscriber):
                target.has_wildcard_subscriber = await bystander.has_wildcard_subscriber(target)

    async def examine(self, script: Script, failure: Failure) -> None:
        """`script` is as it was planned, and `failure` holds as much of it as was played."""
        if self.ledger.is_worth_a_look(failure):
            self.in_hand, self.activity = failure, f"examining a failure of {failure.rule}"
            await self._examine(script, failure)
            self.in_hand, self.activity = None, ""
        elif script.is_workload:
            await self.trials.restart()  # it may have left anything behind

    async def _examine(self, script: Script, failure: Failure) -> None:
        trials, history = self.trials, tuple(self.trials.history)
        # It must get as far again, even if the campaign's time is up or the machine is busier.
        trials.terms = replace(trials.terms, budget=trials.terms.budget + 2 * failure.play.seconds)
        # A workload may fail in another round on another day, and it leaves a broker unfit.
        needs_fresh = trials.can_restart and (script.is_workload or failure.check == CRASH)
        whole = script if script.is_workload else failure.play.script
        is_minimal, candidates = False, [whole]
        if not needs_fresh:
            patience = self.patience * (_SECOND_LOOK if failure.is_silence else 1)
            if await self._repeated(whole, failure, patience):
                is_minimal = await self._shrink(is_fresh=False)
                assert self.in_hand
                candidates.insert(0, self.in_hand.play.script)
                if self.ledger.has(self.in_hand, is_minimal=is_minimal):
                    return self.ledger.count_look(failure)
            elif failure.is_silence:
                return self._slow_down()
            elif not trials.can_restart:
                return self._give_up(failure)
        elif failure.is_silence and not await trials.run(whole, self.patience):
            return self._slow_down()  # a silence that does not last was a stall
        if trials.can_restart:
            shrunk = candidates[0] if len(candidates) > 1 else None
            candidates += _with_history(history, candidates[0])
            for candidate in candidates:
                if again := await self._repeated(candidate, failure, self.patience, is_fresh=True):
                    self.in_hand = again
                    if candidate is not shrunk:
                        is_minimal = await self._shrink(is_fresh=True)
                    break
            else:
                return self._slow_down() if failure.is_silence else self._give_up(failure)
        self.ledger.count_look(failure)
        await self._prove(is_minimal=is_minimal)

    async def _prove(self, *, is_minimal: bool) -> None:
        assert self.in_hand
        if self.ledger.has(self.in_hand, is_minimal=is_minimal):
            return await self.trials.restart()
        await self.look_for_bystanders()
        proven = await self._repeated(self.in_hand.play.script, self.in_hand, None, is_fresh=True)
        await self.trials.restart()
        if proven is None and self.in_hand.has_exited:
            proven = self.in_hand  # twice is proof of a crash, even if it takes haste
        if proven is None:
            return self._slow_down()
        if not self.ledger.findings and proven.check != CRASH:
            for target in self.trials.targets:
                await check_dialect(target)
        self.ledger.add(proven, is_minimal=is_minimal)

    def _give_up(self, failure: Failure) -> None:
        self.ledger.count_look(failure)
        self.ledger.add(failure, is_minimal=False, doubt="it did not happen again")
        if failure.check == CRASH:
            self.unexplained = failure.observed

    def _slow_down(self) -> None:
        """The broker or this machine was only slow, within its rights."""
        self.patience = min(_MOST_PATIENCE, 2 * self.patience)

    async def _repeated(
        self, script: Script, failure: Failure, patience: float | None, *, is_fresh: bool = False
    ) -> Failure | None:
        """A fault that depends on a race gets a few tries, if they are cheap."""
        began = time.monotonic()
        if is_fresh:
            await self.trials.restart()
        for _ in range(1 if failure.is_silence or script.before else _REPLAYS):
            again = await self.trials.run(script, patience, thorough=failure.check == CRASH)
            # Full waits, or a fresh broker, may show the same fault at another check.
            if again and (again.check == failure.check or patience is None or is_fresh):
                # What the tries before it did may be part of it.
                before = tuple(self.trials.history[:-1]) if is_fresh else ()
                if self.trials.can_restart and not script.before and not script.is_workload:
                    again.play.script = replace(again.play.script, before=before)
                return again
            if time.monotonic() - began > 2:
                break
        return None

    async def _shrink(self, *, is_fresh: bool) -> bool:
        """Whether it got to the end."""

        async def retry(script: Script) -> Script | None:
            assert self.in_hand
            check = self.in_hand.check
            for _ in range(2 if self.in_hand.is_silence and not is_fresh else 1):
                if is_fresh:
                    await self.trials.restart()
                again = await self.trials.run(script, self.patience, thorough=check == CRASH)
                # A silence has to come twice, or a stall of this machine would shrink it away.
                if again is None or again.check != check:
                    return None
            self.in_hand = again
            return again.play.script if again else None

        assert self.in_hand
        most = _WARNING_SECONDS if is_about_a_should(self.in_hand) else _SHRINKING_SECONDS
        left = (
            self.deadline
            - time.monotonic()
            - _PROOF_SECONDS
            - self.trials.history_seconds * is_fresh
        )
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(min(most, left)):
                await Shrinker(self.in_hand.play.script, retry).run()
                return True
        return False


def _with_history(history: tuple[Script, ...], probe: Script) -> Iterator[Script]:
    """The history ends with the script that failed, which may be what did the harm."""
    for length in sorted({min(each, len(history)) for each in (3, len(history))} - {0, 1}):
        yield replace(probe, before=history[-length:])
