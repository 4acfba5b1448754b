"""One script on the broker, or on two, and what went wrong if anything did."""

import contextlib
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, field, replace

from tbus.conformance.engine.outcome import Symptom
from tbus.conformance.suites.tbus.harness.target import TBusTarget
from tbus.conformance.suites.tbus.probes.preflight import is_alive
from tbus.conformance.transport.credentials import conceal_text
from tbus.conformance.transport.spawn import Launcher

from .oracle.session import Coverage, Terms
from .play import Play, play
from .script import Script

CRASH = "crash"
DIFFERENCE = "difference"
_SETTING_UP = 0.1  # the patience for scripts that only prepare the broker


@dataclass(kw_only=True)
class Failure:
    rule: str
    check: str
    expected: str
    observed: str
    play: Play
    broker: str
    is_silence: bool = False  # which only a full wait can prove
    has_exited: bool = False
    stderr: str = ""


class BrokerGone(Exception):
    """It does not answer, and we cannot start it again."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


@dataclass
class Trials:
    targets: list[TBusTarget]
    coverage: Coverage = field(default_factory=Coverage)
    terms: Terms = field(default_factory=Terms)
    last: Play | None = None
    # What the brokers have been through since they started.
    history: list[Script] = field(default_factory=list)
    history_seconds: float = 0
    _has_crashed: bool = False

    @property
    def can_restart(self) -> bool:
        return bool(self.targets[0].launcher)

    async def run(
        self, script: Script, patience: float | None, *, thorough: bool = False
    ) -> Failure | None:
        """`thorough` also checks that the broker has outlived a script that went well."""
        if self._has_crashed:
            await self.restart()
        began, plays = time.monotonic(), []
        terms = replace(self.terms, patience=patience, compares=len(self.targets) > 1)
        if patience is None or script.before:
            terms = replace(terms, budget=Terms.budget)
        self.history += [*script.before, replace(script, before=())]
        try:
            for target in self.targets:
                for each in script.before:
                    await play(target, each, Coverage(), replace(terms, patience=_SETTING_UP))
                self.last = await play(target, script, self.coverage, terms)
                plays.append(self.last)
                self.history[-1:] = [replace(self.last.script, before=())]
                if failure := await self.failure_of(target, self.last, thorough):
                    return failure
                if not self.last.is_whole:
                    return None
        finally:
            self.history_seconds += time.monotonic() - began
        return self._difference(*plays) if len(plays) > 1 else None

    async def restart(self) -> None:
        """Make a broker of ours as good as new, unless it is."""
        target = self.targets[0]
        if (launcher := target.launcher) and self.history:
            await launcher.stop()
            launcher.servers.clear()
            target.address = (await launcher.listening()).address
            await is_alive(target)  # a program's first answer is often slow
        self.history, self.history_seconds, self._has_crashed = [], 0, False

    @contextlib.asynccontextmanager
    async def on_another_broker(self) -> AsyncIterator["Trials"]:
        """Raises DidNotStart if the command cannot run twice at once."""
        target = self.targets[0]
        assert target.launcher
        launcher = Launcher(target.launcher.template, target.launcher.start_seconds)
        try:
            address = (await launcher.listening()).address
            pace = replace(target.pace)
            twin = replace(target, launcher=launcher, address=address, pace=pace)
            yield Trials([twin], self.coverage, self.terms)
        finally:
            await launcher.stop()

    async def failure_of(self, target: TBusTarget, played: Play, thorough: bool) -> Failure | None:
        violation = played.violation
        if (violation or thorough) and not await is_alive(target):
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
            broker=_name_of(target),
        )

    async def _crash(self, target: TBusTarget, played: Play) -> Failure:
        failure = Failure(
            rule=played.violation.rule if played.violation else "CONN-1",
            check=CRASH,
            expected="the broker keeps serving",
            observed="it stopped answering",
            play=played,
            broker=_name_of(target),
        )
        if target.launcher is None:
            raise BrokerGone(failure)
        self._has_crashed = True
        for broker in target.launcher.servers:
            await broker.ended(within=0.5)  # its sockets close before it is gone
            failure.observed = f"it {broker.ending or 'stopped answering'}"
            failure.has_exited = broker.ending is not None
            await broker.stop()
            failure.stderr = broker.stderr
        return failure

    def _difference(self, one: Play, other: Play) -> Failure | None:
        for ours, theirs in zip(one.remarks, other.remarks, strict=False):
            if ours == theirs:
                continue
            if ours.rule is None or (ours.rule, ours.what) != (theirs.rule, theirs.what):
                return None  # a FREE choice: from here on the two may rightly differ
            first, second = map(_name_of, self.targets)
            return Failure(
                rule=ours.rule,
                check=DIFFERENCE,
                expected=f"both brokers agree on {ours.what}",
                observed=f"{ours.value} from {first}, and {theirs.value} from {second}",
                play=one,
                broker=f"{first} against {second}",
            )
        return None


def _name_of(target: TBusTarget) -> str:
    return conceal_text(target.launcher.template) if target.launcher else str(target.address)
