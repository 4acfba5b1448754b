"""Shrinking that leaves no race: a replay is slow, and would outlast a short Timeout."""

import contextlib
from dataclasses import replace

from tbus.conformance.suites.direct.harness.messages import encode, wire

from ..generic.script import Script, Step
from ..generic.shrinking import PacketShrinker

_AMPLE = 10 * wire.TICKS_PER_SECOND


class DirectShrinker(PacketShrinker):
    async def run(self) -> None:
        await self.try_steps(tuple(map(_unhurried, self.best.steps)))
        await super().run()
        for at, step in enumerate(self.best.steps):
            steps = self.best.steps
            await self.try_steps((*steps[:at], _unhurried(step), *steps[at + 1 :]))

    async def try_script(self, candidate: Script) -> bool:
        return _hurry(candidate) <= _hurry(self.best) and await super().try_script(candidate)


def _unhurried(step: Step) -> Step:
    with contextlib.suppress(wire.MalformedPacket):
        message = wire.CODEC.decode(step.data)
        if hasattr(message, "timeout") and 0 < message.timeout < wire.TICKS_PER_SECOND:
            message.timeout = _AMPLE
            return replace(step, data=encode(message))
    return step


def _hurry(script: Script) -> int:
    """How many short Timeouts it has."""
    return sum(_unhurried(step) is not step for it in script.connections for step in it.steps)
