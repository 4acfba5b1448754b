"""Making a failing script as short as it can be, before a deadline."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any, Generic

from .script import S

# Plays a script. If it fails in the same way, returns it cut down to the steps that were played.
Retry = Callable[[S], Awaitable[S | None]]


class Shrinker(Generic[S]):
    """`best` is valid at every moment, so the caller can cancel `run` whenever it must."""

    def __init__(self, script: S, retry: Retry[S]) -> None:
        self.best = script
        self._retry = retry
        self._tried: set[S] = set()

    async def run(self) -> None:
        before = None
        while before != self.best:
            before = self.best
            await self._drop_history()
            await self.shrink_steps()

    async def shrink_steps(self) -> None:
        """Drop runs of steps, first long ones. A subclass also makes the steps simpler."""
        size = max(1, len(self.best.steps) // 2)
        while size:
            end = len(self.best.steps)
            while end > 0:
                steps = self.best.steps
                await self.try_steps(steps[: max(0, end - size)] + steps[end:])
                end = min(end - size, len(self.best.steps))
            size = size // 2 if size > 3 else size - 1

    async def try_script(self, candidate: S) -> bool:
        """Keep it as the best if it still fails."""
        if candidate == self.best or candidate in self._tried or not candidate.steps:
            return False
        self._tried.add(candidate)
        played = await self._retry(candidate)
        self.best = played or self.best
        return played is not None

    async def try_steps(self, steps: tuple[Any, ...]) -> bool:
        return await self.try_script(replace(self.best, steps=steps))

    async def _drop_history(self) -> None:
        size = (len(self.best.before) + 1) // 2
        while size:
            start = 0
            while start < len(earlier := self.best.before):
                shorter = earlier[:start] + earlier[start + size :]
                start += size * (not await self.try_script(replace(self.best, before=shorter)))
            size //= 2
