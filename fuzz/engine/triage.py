"""From a failure to a finding: repeat it, shrink it, and confirm it.

The search waits only briefly for each reply, so a slow server can fail there without any fault. A
failure is therefore confirmed with the full waits that the rules allow, and on a fresh server if
we can start one. If the shrunk script passes on a fresh server, the fault depends on what ran
earlier. More and more of the earlier scripts are then put in front of it, until it fails again.
"""

import asyncio
import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Generic

from .adapter import T
from .findings import FindingLog
from .outcome import Failure
from .runner import Runner
from .script import S

_SHORTEST_WAIT = 0.04
_LONGEST_WAIT = 1.0
_SILENCE_FACTOR = 6  # a reply must stay away this many short waits before it is worth shrinking
_SHRINKING_SECONDS = 7
_WARNING_SECONDS = 1.5  # of shrinking: the time is better spent on MUST rules
_CONFIRMING_SECONDS = 12  # that shrinking leaves before the deadline
_REPLAYS = 6


@dataclass
class Triage(Generic[T, S]):
    runner: Runner[T, S]
    log: FindingLog[S]
    deadline: float = 0
    short_wait: float = _SHORTEST_WAIT  # for a reply; it grows if the server is slow
    activity: str = ""
    current: Failure[S] | None = None  # the failure that is being examined
    unexplained: str = ""  # how the server ended, if no script makes that happen again

    def speed_up(self) -> None:
        """After a script that went well."""
        self.short_wait = max(_SHORTEST_WAIT, 0.95 * self.short_wait)

    async def examine(self, script: S, failure: Failure[S]) -> None:
        """`script` is as it was planned, and `failure` holds as much of it as was played."""
        if self.log.is_worth_examining(failure):
            what = f"a failure of {failure.rule}" if failure.rule else f"a {failure.check}"
            self.current, self.activity = failure, f"examining {what}"
            await self._examine(script, failure)
            self.current, self.activity = None, ""
        elif script.is_workload:
            await self.runner.restart()  # it may have left anything behind

    async def _examine(self, script: S, failure: Failure[S]) -> None:
        runner, history = self.runner, tuple(self.runner.history)
        # It must get as far again, even if the campaign's time is up or the machine is busier.
        runner.mode = replace(runner.mode, budget=runner.mode.budget + 2 * failure.play.seconds)
        # A workload may fail in another round next time, and leaves the server in an unknown state.
        needs_fresh = runner.can_restart and (script.is_workload or failure.is_outage)
        whole = script if script.is_workload else failure.play.script
        is_minimal, candidates = False, [whole]
        if not needs_fresh:
            wait = self.short_wait * (_SILENCE_FACTOR if failure.is_silence else 1)
            if await self._repeated(whole, failure, wait):
                is_minimal = await self._shrink(is_fresh=False)
                assert self.current
                candidates.insert(0, self.current.play.script)
                if self.log.has(self.current, is_minimal=is_minimal):
                    return self.log.count_examined(failure)
            elif failure.is_silence:
                return self._slow_down()
            elif not runner.can_restart:
                return self._give_up(failure)
        elif failure.is_silence and not await runner.run(whole, self.short_wait):
            return self._slow_down()  # the server had only stalled for a moment
        if runner.can_restart:
            shrunk = candidates[0] if len(candidates) > 1 else None
            candidates += _with_history(history, candidates[0])
            for candidate in candidates:
                if again := await self._repeated(
                    candidate, failure, self.short_wait, is_fresh=True
                ):
                    self.current = again
                    if candidate is not shrunk:
                        is_minimal = await self._shrink(is_fresh=True)
                    break
            else:
                return self._slow_down() if failure.is_silence else self._give_up(failure)
        self.log.count_examined(failure)
        await self._confirm(is_minimal=is_minimal)

    async def _confirm(self, *, is_minimal: bool) -> None:
        runner, failure = self.runner, self.current
        assert failure
        if self.log.has(failure, is_minimal=is_minimal):
            return await runner.restart()
        for target in runner.targets:
            await runner.adapter.before_confirming(target)
        confirmed = await self._repeated(failure.play.script, failure, None, is_fresh=True)
        await runner.restart()
        if confirmed is None and failure.has_exited:
            confirmed = failure  # it has exited twice, even if it does so only with short waits
        if confirmed is None:
            return self._slow_down()
        if not self.log.findings and not confirmed.is_outage:
            for target in runner.targets:
                await runner.adapter.before_first_finding(target)
        self.log.add(confirmed, is_minimal=is_minimal)

    def _give_up(self, failure: Failure[S]) -> None:
        self.log.count_examined(failure)
        self.log.add(failure, is_minimal=False, why_flaky="it did not happen again")
        if failure.is_outage:
            self.unexplained = failure.observed

    def _slow_down(self) -> None:
        """The server or this machine was only slow, which the rules allow."""
        self.short_wait = min(_LONGEST_WAIT, 2 * self.short_wait)

    async def _repeated(
        self, script: S, failure: Failure[S], short_wait: float | None, *, is_fresh: bool = False
    ) -> Failure[S] | None:
        """A fault that depends on a race gets a few tries, if they are cheap."""
        runner, began = self.runner, time.monotonic()
        if is_fresh:
            await runner.restart()
        for _ in range(1 if failure.is_silence or script.before else _REPLAYS):
            again = await runner.run(script, short_wait, checks_alive=failure.is_outage)
            # Full waits, or a fresh server, may show the same fault at another check.
            if again and (again.check == failure.check or short_wait is None or is_fresh):
                # What the earlier tries did may be part of the cause.
                before = tuple(runner.history[:-1]) if is_fresh else ()
                if runner.can_restart and not script.before and not script.is_workload:
                    again.play.script = replace(again.play.script, before=before)
                return again
            if time.monotonic() - began > 2:
                break
        return None

    async def _shrink(self, *, is_fresh: bool) -> bool:
        """Whether it finished in time."""
        runner = self.runner

        async def retry(script: S) -> S | None:
            assert self.current
            check, is_outage = self.current.check, self.current.is_outage
            # A reply has to stay away twice, or a stall of this machine would mislead the shrinker.
            for _ in range(2 if self.current.is_silence and not is_fresh else 1):
                if is_fresh:
                    await runner.restart()
                again = await runner.run(script, self.short_wait, checks_alive=is_outage)
                if again is None or again.check != check:
                    return None
            self.current = again
            return again.play.script if again else None

        assert self.current
        most = _WARNING_SECONDS if self.log.is_about_a_should(self.current) else _SHRINKING_SECONDS
        reserved = _CONFIRMING_SECONDS + runner.history_seconds * is_fresh
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(min(most, self.deadline - time.monotonic() - reserved)):
                await runner.adapter.shrinker(self.current.play.script, retry).run()
                return True
        return False


def _with_history(history: tuple[S, ...], script: S) -> Iterator[S]:
    """The history ends with the script that failed, which may be what did the harm."""
    for length in sorted({min(each, len(history)) for each in (3, len(history))} - {0, 1}):
        yield replace(script, before=history[-length:])
