"""Any protocol, as the engine sees it."""

import asyncio
import contextlib
import re
import time
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

from tbus.conformance.transport.trace import Trace
from tbus.spec.protocol import Protocol

from ..engine.adapter import Adapter
from ..engine.outcome import CRASH, HANG, Coverage, Failure, PlayMode, PlayResult
from ..engine.shrinking import Retry
from .connection import Connection
from .describing import describe
from .plan import Plan
from .script import Script, to_json
from .server import FIRST_WAIT, Server, Sign
from .shrinking import PacketShrinker
from .traits import traits

PAUSES_A_WAIT = 20
_LAST_MOMENT = 0.2  # for a crash that comes a little after the connection has ended
_SYMPTOMS = {
    Sign.ANSWERS: "it no longer answers what it answered before, even on a new connection",
    Sign.CLOSES: "it no longer closes a new connection that the client has ended, as it did before",
}


class GenericAdapter(Adapter[Server, Script]):
    """It knows only a schema. A subclass that knows more has a `name`, which findings keep."""

    name = ""
    last_connection: Connection | None = None

    def plan(self, protocol: Protocol, seed: int, *, disruptive: bool) -> Plan:
        return Plan(protocol, seed, disruptive=disruptive)

    async def prepare(self, target: Server) -> None:
        """Before the first script."""

    async def converse(
        self, target: Server, first: Connection, script: Script, pause: float, wait: float
    ) -> None:
        await first.play(script, pause=pause, last_pause=pause, wait=wait, is_probe=False)

    async def play(
        self, target: Server, script: Script, coverage: Coverage, mode: PlayMode
    ) -> PlayResult[Script]:
        result, began = PlayResult(script, [], [], Trace(), frozenset()), time.monotonic()
        wait = target.patience
        if mode.short_wait is not None:
            wait = mode.short_wait + (len(script.steps) + 1) * target.round_trip
        pause = (mode.short_wait or FIRST_WAIT) / PAUSES_A_WAIT
        connection = self.last_connection = await target.connect(max(wait, FIRST_WAIT))
        if connection is None:
            result.is_complete = False
            return result
        with contextlib.closing(connection):
            await self.converse(target, connection, script, pause, wait)
        if mode.short_wait is None:
            await asyncio.sleep(_LAST_MOMENT)
        coverage.steps += len(script.steps)
        result.trace, result.seconds = connection.trace, time.monotonic() - began
        return result

    async def is_alive(self, target: Server) -> bool:
        return await target.is_alive()

    async def seems_alive(self, target: Server, short_wait: float) -> bool:
        return await target.is_alive(short_wait)

    def diagnose(self, target: Server, outage: Failure[Script]) -> Failure[Script]:
        if outage.has_exited:
            return outage
        if target.was_refused:
            check = HANG if target.launcher else CRASH
            return replace(outage, check=check, observed="it refuses new connections")
        return replace(outage, check=HANG, observed=_SYMPTOMS[target.sign])

    def signature(self, failure: Failure[Script]) -> Hashable:
        return symptom(failure), traits(failure.play.script)

    def to_json(self, script: Script) -> dict[str, Any]:
        return to_json(script, describe)

    def shrinker(self, script: Script, retry: Retry[Script]) -> PacketShrinker:
        return PacketShrinker(script, retry)


def symptom(failure: Failure[Script]) -> Hashable:
    """The first word of a crash's last line is often the name of its exception."""
    last_line = failure.stderr.strip().rpartition("\n")[2] if failure.has_exited else ""
    return failure.observed, *re.findall(r"[A-Za-z][\w.]+", last_line)[:1]
