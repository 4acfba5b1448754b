"""TBus as the engine sees it."""

from typing import Any

from tbus.conformance.suites.tbus.detection import check_dialect
from tbus.conformance.suites.tbus.harness.target import TBusTarget
from tbus.conformance.suites.tbus.probes.preflight import is_alive
from tbus.conformance.suites.tbus.probes.wildcard_subscriber import has_wildcard_subscriber

from ..engine.adapter import Adapter
from ..engine.outcome import Coverage, Failure, PlayMode, PlayResult
from ..engine.runner import Runner
from ..engine.shrinking import Retry
from .blame import SHOULDS, rule_of
from .play import play
from .script import Script, to_json
from .shrinking import StepShrinker

TBusRunner = Runner[TBusTarget, Script]


class TBusAdapter(Adapter[TBusTarget, Script]):
    server_noun = "broker"
    crash_rule = "CONN-1"
    shoulds = SHOULDS

    async def play(
        self, target: TBusTarget, script: Script, coverage: Coverage, mode: PlayMode
    ) -> PlayResult[Script]:
        return await play(target, script, coverage, mode)

    async def is_alive(self, target: TBusTarget) -> bool:
        return await is_alive(target)

    def to_json(self, script: Script) -> dict[str, Any]:
        return to_json(script)

    def shrinker(self, script: Script, retry: Retry[Script]) -> StepShrinker:
        return StepShrinker(script, retry)

    def rule_of(self, failure: Failure[Script], *, is_minimal: bool) -> str:
        return rule_of(failure, is_minimal=is_minimal)

    async def before_confirming(self, target: TBusTarget) -> None:
        await look_for_wildcard_subscriber(target)

    async def before_first_finding(self, target: TBusTarget) -> None:
        await check_dialect(target)


async def look_for_wildcard_subscriber(target: TBusTarget) -> None:
    """Another user's `#` takes the messages that a script expects to be stored."""
    if not (target.launcher or target.has_wildcard_subscriber):
        target.has_wildcard_subscriber = await has_wildcard_subscriber(target)
