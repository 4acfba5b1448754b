"""One script on the broker, or on two, and what went wrong if anything did."""

from dataclasses import dataclass, field

from tbus.conformance.credentials import conceal_text
from tbus.conformance.outcome import Symptom
from tbus.conformance.preflight import is_alive
from tbus.conformance.spawn import DidNotStart
from tbus.conformance.target import Target

from .oracle.play import Play, play
from .oracle.session import Coverage
from .script import Script

CRASH = "crash"
DIFFERENCE = "difference"


@dataclass(kw_only=True)
class Failure:
    rule: str
    check: str
    expected: str
    observed: str
    play: Play
    broker: str
    is_silence: bool = False  # which only a full wait can prove
    stderr: str = ""


class BrokerGone(Exception):
    """It crashed or hangs, and it is not ours to restart."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


@dataclass
class Trials:
    targets: list[Target]
    coverage: Coverage = field(default_factory=Coverage)
    steps: int = 0
    was_whole: bool = True  # the last script that did not fail was played to its end

    async def run(
        self, script: Script, patience: float | None, *, thorough: bool = False
    ) -> Failure | None:
        """`thorough` also checks that the broker has outlived a script that went well."""
        plays = []
        for target in self.targets:
            plays.append(await play(target, script, self.coverage, patience, len(self.targets) > 1))
            self.steps += len(plays[-1].story)
            if failure := await self._failure(target, plays[-1], thorough):
                return failure
        self.was_whole = all(each.is_whole for each in plays)
        return self._difference(*plays) if len(plays) > 1 else None

    async def _failure(self, target: Target, played: Play, thorough: bool) -> Failure | None:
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

    async def _crash(self, target: Target, played: Play) -> Failure:
        failure = Failure(
            rule=played.violation.rule if played.violation else "CONN-1",
            check=CRASH,
            expected="the broker keeps serving",
            observed="it stopped answering",
            play=played,
            broker=_name_of(target),
        )
        launcher = target.launcher
        if launcher is None:
            raise BrokerGone(failure)
        broker = launcher.brokers[-1]
        await broker.ended(within=0.5)  # its sockets close before it is gone
        failure.observed = f"it {broker.ending or 'stopped answering'}"
        await broker.stop()
        failure.stderr = broker.stderr
        launcher.brokers.remove(broker)
        try:
            target.address = (await launcher.listening()).address
        except DidNotStart as error:
            failure.observed += f", and on restarting it {error}"
            raise BrokerGone(failure) from None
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


def _name_of(target: Target) -> str:
    return conceal_text(target.launcher.template) if target.launcher else str(target.address)
