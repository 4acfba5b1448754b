"""A search with a time limit, which keeps its findings however it ends."""

import asyncio
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Generic

from tbus.common.cli import Exit
from tbus.common.errors import CannotDo
from tbus.conformance.transport.spawn import DidNotStart

from .adapter import T
from .findings import FindingLog
from .outcome import Failure
from .runner import Runner, ServerGone
from .script import S
from .triage import Triage

INTERRUPTED = "interrupted"
_OVERTIME = 16  # seconds to finish the current failure; with the clean-up, it is within 20 s
_LONGEST_HISTORY = 12  # seconds of scripts, which a failure that needs them has to play again
_RETURN_SECONDS = 3  # for a server that something else restarts


@dataclass(kw_only=True)
class BaseCampaign(ABC, Generic[T, S]):
    runner: Runner[T, S]
    log: FindingLog[S]
    seconds: float
    scripts: int = 0  # that were played to their end or to a failure
    ending: str = ""  # why it stopped early
    triage: Triage[T, S] = field(init=False)

    def __post_init__(self) -> None:
        self.triage = Triage(self.runner, self.log)

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.log.began

    @property
    def activity(self) -> str:
        return self.triage.activity or "searching"

    @property
    def longest_history(self) -> float:
        """Seconds of scripts after which a server of our own is restarted."""
        return _LONGEST_HISTORY

    def exit_code(self) -> Exit:
        """After `run`. Raises CannotDo if having no finding says nothing about the server."""
        noun = self.runner.adapter.server_noun
        if self.log.findings:
            return Exit.AT_FAULT
        if self.ending == INTERRUPTED:
            raise CannotDo("the campaign was interrupted")
        if self.ending:
            raise CannotDo(self.ending)
        if how := self.triage.unexplained:
            raise CannotDo(
                f"the {noun} stopped answering ({how}), and no script makes that happen again"
            )
        if not self.scripts:
            raise CannotDo(f"no script could be played to its end: the {noun} is full, or too slow")
        return Exit.FINE

    @abstractmethod
    async def search(self) -> None:
        """Until `seconds` have elapsed: choose a script, `play` it, and `follow_up`."""

    async def run(self) -> None:
        """Cancelling it keeps all that was found. A failure that is being examined is flaky."""
        self.log.began = time.monotonic()
        self.triage.deadline = self.log.began + self.seconds + _OVERTIME
        try:
            async with asyncio.timeout(self.seconds + _OVERTIME):
                try:
                    await self.search()
                except ServerGone as gone:
                    await self._see_if_it_returns(gone.failure)
        except DidNotStart as error:
            self.ending = f"on restarting, the --spawn command {error}"
            noun = self.runner.adapter.server_noun
            self._keep_as_flaky(self.triage.current, f"the {noun} did not start again")
        except (TimeoutError, asyncio.CancelledError) as stop:
            if isinstance(stop, asyncio.CancelledError):
                self.ending = INTERRUPTED
            self._keep_as_flaky(self.triage.current, "the campaign ended before it was confirmed")

    async def play(self, script: S) -> Failure[S] | None:
        failure = await self.runner.run(script, self.triage.short_wait)
        assert self.runner.last
        self.scripts += bool(failure or self.runner.last.is_complete)
        return failure

    async def follow_up(self, script: S, failure: Failure[S] | None) -> None:
        """Examine the failure of the script that was just played, and get ready for the next."""
        runner = self.runner
        assert runner.last
        if failure:
            await self.triage.examine(script, failure)
        elif runner.last.is_complete:
            self.triage.speed_up()
        elif not runner.last.skipped:
            await asyncio.sleep(0.2)  # the server is full, so give it a moment
            await runner.restart()
        await self.keep_history_short(script)

    async def keep_history_short(self, script: S) -> None:
        runner = self.runner
        if runner.history_seconds > self.longest_history:
            # The last script may have crashed the server, and a restart would hide that.
            assert runner.last
            last = replace(runner.last, violation=None)
            if failure := await runner.failure_of(runner.targets[0], last, checks_alive=True):
                await self.triage.examine(script, failure)
            await runner.restart()

    def _keep_as_flaky(self, failure: Failure[S] | None, why: str) -> None:
        if failure:
            self.log.add(failure, is_minimal=False, why_flaky=why)

    async def _see_if_it_returns(self, failure: Failure[S]) -> None:
        """Only a script that brings the server down a second time is to blame."""
        runner, noun = self.runner, self.runner.adapter.server_noun
        self.ending = f"the {noun} stopped answering"
        deadline = time.monotonic() + _RETURN_SECONDS
        while time.monotonic() < deadline:
            if all([await runner.adapter.is_alive(each) for each in runner.targets]):
                try:
                    await runner.run(failure.play.script, None, checks_alive=True)
                except ServerGone as gone:
                    return self.log.add(gone.failure, is_minimal=False)
                break
            await asyncio.sleep(0.2)
        self._keep_as_flaky(failure, f"the {noun} may have been stopped from outside")
