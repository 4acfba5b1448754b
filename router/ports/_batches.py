"""Group commit: one sync or one round trip confirms all that gathered during the one before."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping

from ._shared import finish


class Batches:
    def __init__(
        self, commit: Callable[[list[bytes]], Awaitable[Mapping[bytes, Exception] | None]]
    ) -> None:
        """`commit` raises if the batch fails, and returns the errors of single items."""
        self._commit = commit
        self._waiting: list[tuple[bytes, asyncio.Future[None]]] = []
        self._task: asyncio.Task[None] | None = None

    async def add(self, item: bytes) -> None:
        done = asyncio.get_running_loop().create_future()
        self._waiting.append((item, done))
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._run())
        try:
            await done
        except asyncio.CancelledError:
            if (item, done) in self._waiting:
                self._waiting.remove((item, done))
            raise

    async def _run(self) -> None:
        while batch := self._waiting:
            self._waiting = []
            try:
                errors = await self._commit([item for item, _ in batch])
            except Exception as error:
                errors = {item: error for item, _ in batch}
            for item, done in batch:
                finish(done, errors.get(item) if errors else None)
