"""All that the engine needs to know about a protocol."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import Any, Generic, TypeVar

from tbus.conformance.engine.target import Target

from .outcome import Coverage, Failure, PlayMode, PlayResult
from .script import S
from .shrinking import Retry, Shrinker

T = TypeVar("T", bound=Target)


class Adapter(ABC, Generic[T, S]):
    server_noun = "server"  # what the protocol's users call one
    crash_rule = ""  # for a crash that no check of the oracle came before
    shoulds: frozenset[str] = frozenset()  # the rules whose breach is only a warning

    @abstractmethod
    async def play(self, target: T, script: S, coverage: Coverage, mode: PlayMode) -> PlayResult[S]:
        """Play the steps, but not `script.before`, and judge the replies."""

    @abstractmethod
    async def is_alive(self, target: T) -> bool:
        """Whether it still answers a new connection."""

    async def seems_alive(self, target: T, short_wait: float) -> bool:
        """The same with less patience, while a failure is being shrunk."""
        return await self.is_alive(target)

    def diagnose(self, target: T, outage: Failure[S]) -> Failure[S]:
        """Say more exactly how the server has stopped serving."""
        return outage

    def signature(self, failure: Failure[S]) -> Hashable:
        """What tells apart two faults that have the same rule and the same check."""
        return None

    @abstractmethod
    def to_json(self, script: S) -> dict[str, Any]: ...

    def shrinker(self, script: S, retry: Retry[S]) -> Shrinker[S]:
        return Shrinker(script, retry)

    def rule_of(self, failure: Failure[S], *, is_minimal: bool) -> str:
        """The rule to blame. A fully shrunk script can show a better one than the check's own."""
        return failure.rule

    async def before_confirming(self, target: T) -> None:
        """Find out whatever else could explain a failure, such as other users of the server."""

    async def before_first_finding(self, target: T) -> None:
        """Raise CannotDo if the fault is in how the fuzzer was set up."""
