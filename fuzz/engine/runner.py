"""Playing one script on the server, or on two, and noticing crashes and differences."""

import contextlib
import math
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, field, replace
from typing import Generic

from tbus.conformance.engine.outcome import Symptom
from tbus.conformance.engine.target import Target
from tbus.conformance.transport.credentials import conceal_text
from tbus.conformance.transport.spawn import Launcher

from .adapter import Adapter, T
from .outcome import CRASH, DIFFERENCE, Coverage, Failure, PlayMode, PlayResult
from .script import S

_SETUP_WAIT = 0.1  # for a reply, in the scripts that only prepare the server


class ServerGone(Exception, Generic[S]):
    """It does not answer, and we cannot start it again."""

    def __init__(self, failure: Failure[S]) -> None:
        self.failure = failure


@dataclass
class Runner(Generic[T, S]):
    adapter: Adapter[T, S]
    targets: list[T]
    mode: PlayMode = field(default_factory=PlayMode)
    coverage: Coverage = field(default_factory=Coverage)
    last: PlayResult[S] | None = None
    # What has been played on the servers since they started.
    history: list[S] = field(default_factory=list)
    history_seconds: float = 0
    _has_crashed: bool = False

    @property
    def can_restart(self) -> bool:
        return bool(self.targets[0].launcher)

    async def run(
        self, script: S, short_wait: float | None, *, checks_alive: bool = False
    ) -> Failure[S] | None:
        """With `checks_alive`, the server must also still answer after a script that went well."""
        if self._has_crashed:
            await self.restart()
        began, results, play = time.monotonic(), [], self.adapter.play
        mode = replace(self.mode, short_wait=short_wait, compares=len(self.targets) > 1)
        if short_wait is None or script.before:
            mode = replace(mode, budget=math.inf)
        hurry = short_wait if checks_alive else None
        self.history += [*script.before, replace(script, before=())]
        try:
            for target in self.targets:
                for each in script.before:
                    await play(target, each, Coverage(), replace(mode, short_wait=_SETUP_WAIT))
                self.last = await play(target, script, self.coverage, mode)
                results.append(self.last)
                self.history[-1:] = [replace(self.last.script, before=())]
                if failure := await self.failure_of(target, self.last, checks_alive, hurry):
                    return failure
                if not self.last.is_complete:
                    return None
        finally:
            self.history_seconds += time.monotonic() - began
        return self._difference(*results) if len(results) > 1 else None

    async def restart(self) -> None:
        """Start our server afresh, unless nothing has been played on it."""
        target = self.targets[0]
        if (launcher := target.launcher) and self.history:
            await launcher.stop()
            launcher.servers.clear()
            target.address = (await launcher.listening()).address
            await self.adapter.is_alive(target)  # a program's first answer is often slow
        self.history, self.history_seconds, self._has_crashed = [], 0, False

    @contextlib.asynccontextmanager
    async def on_another_server(self) -> AsyncIterator["Runner[T, S]"]:
        """Raises DidNotStart if the command cannot run twice at once."""
        target = self.targets[0]
        assert target.launcher
        launcher = Launcher(target.launcher.template, target.launcher.start_seconds)
        try:
            address = (await launcher.listening()).address
            other = replace(target, launcher=launcher, address=address, pace=replace(target.pace))
            yield Runner(self.adapter, [other], self.mode, self.coverage)
        finally:
            await launcher.stop()

    async def failure_of(
        self, target: T, played: PlayResult[S], checks_alive: bool, short_wait: float | None = None
    ) -> Failure[S] | None:
        violation = played.violation
        if (violation or checks_alive) and not await self._is_alive(target, short_wait):
            return await self._crash(target, played)
        if violation is None:
            return None
        return Failure(
            rule=violation.rule,
            check=violation.check,
            expected=violation.breach.expected,
            observed=violation.breach.observed,
            is_silence=violation.breach.symptom is Symptom.SILENCE,
            play=played,
            server=_name_of(target),
        )

    async def _is_alive(self, target: T, short_wait: float | None) -> bool:
        if short_wait is None:
            return await self.adapter.is_alive(target)
        return await self.adapter.seems_alive(target, short_wait)

    async def _crash(self, target: T, played: PlayResult[S]) -> Failure[S]:
        failure = Failure(
            rule=played.violation.rule if played.violation else self.adapter.crash_rule,
            check=CRASH,
            expected=f"the {self.adapter.server_noun} keeps serving",
            observed="it stopped answering",
            play=played,
            server=_name_of(target),
        )
        if target.launcher is None:
            raise ServerGone(self.adapter.diagnose(target, failure))
        self._has_crashed = True
        for server in target.launcher.servers:
            await server.ended(within=0.5)  # its sockets close before it is gone
            failure.observed = f"it {server.ending or 'stopped answering'}"
            failure.has_exited = server.ending is not None
            await server.stop()
            failure.stderr = server.stderr
        return self.adapter.diagnose(target, failure)

    def _difference(self, one: PlayResult[S], other: PlayResult[S]) -> Failure[S] | None:
        for ours, theirs in zip(one.observations, other.observations, strict=False):
            if ours == theirs:
                continue
            if ours.rule is None or (ours.rule, ours.what) != (theirs.rule, theirs.what):
                return None  # a FREE choice: from here on the two may rightly differ
            first, second = map(_name_of, self.targets)
            return Failure(
                rule=ours.rule,
                check=DIFFERENCE,
                expected=f"both {self.adapter.server_noun}s agree on {ours.what}",
                observed=f"{ours.value} from {first}, and {theirs.value} from {second}",
                play=one,
                server=f"{first} against {second}",
            )
        return None


def _name_of(target: Target) -> str:
    return conceal_text(target.launcher.template) if target.launcher else str(target.address)
