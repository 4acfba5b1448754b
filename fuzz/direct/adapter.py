"""A directory, as the engine sees it."""

import contextlib
from dataclasses import replace

from tbus.conformance.engine.outcome import Breach, ServerFull, Skip, Symptom
from tbus.conformance.suites.direct.harness.bus import Bus
from tbus.spec.protocol import Protocol

from ..engine.shrinking import Retry
from ..generic.adapter import GenericAdapter
from ..generic.connection import Connection
from ..generic.script import Script
from ..generic.server import Server
from .plan import DirectPlan
from .player import Player
from .shrinking import DirectShrinker

_BRIEF_WAIT = 0.25


class DirectAdapter(GenericAdapter):
    name = "direct"
    server_noun = "directory"
    _served_at_first = False

    def plan(self, protocol: Protocol, seed: int, *, disruptive: bool) -> DirectPlan:
        return DirectPlan(protocol, seed, disruptive=disruptive)

    def shrinker(self, script: Script, retry: Retry[Script]) -> DirectShrinker:
        return DirectShrinker(script, retry)

    async def prepare(self, target: Server) -> None:
        self._served_at_first = await _serves(target)

    async def converse(
        self, target: Server, first: Connection, script: Script, pause: float, wait: float
    ) -> None:
        with contextlib.closing(Player(target, first, pause, wait)) as player:
            await player.play(script)

    async def is_alive(self, target: Server) -> bool:
        return await super().is_alive(target) and await self._still_serves(target)

    async def seems_alive(self, target: Server, short_wait: float) -> bool:
        hurried = replace(target, timeout=max(_BRIEF_WAIT, short_wait))
        return await super().seems_alive(target, short_wait) and await self._still_serves(hurried)

    async def _still_serves(self, target: Server) -> bool:
        return not self._served_at_first or await _serves(target)


async def _serves(target: Server) -> bool:
    """Its table can be stuck while it still gives out ids. Any answer will do."""
    with contextlib.closing(Bus(target)) as bus:
        try:
            node = await bus.node()
            await node.lookup("t")
            await node.subscribe()
        except Breach as breach:
            return breach.symptom not in (Symptom.SILENCE, Symptom.CLOSED)
        except (ServerFull, Skip):
            pass
    return True
