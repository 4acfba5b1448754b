"""The TBus client, with the two things more that a router needs of a session."""

import asyncio
import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import cast

from tbus.client import AsyncTBusClient, Message
from tbus.client.extensions.resilient.client import ResilientCore


class HoldingClient(AsyncTBusClient):
    def hold(self, message: Message, topic_filter: str) -> Callable[[object], None]:
        """Keep a message on disk after its handler has returned, until the result is called.

        A handler that waited for the destinations would have only one message on its way.
        """
        with self._engine._lock:
            return partial(self._release, self._core.inbox._rows[message].pop(topic_filter))

    async def retire(self, filters: list[str]) -> None:
        """Unsubscribe, but still handle what has come for these filters."""
        await self._engine.run(self._engine._retire(filters, math.inf))

    @property
    def _core(self) -> ResilientCore:
        return cast(ResilientCore, self._engine.core)

    @cached_property
    def _released(self) -> list[int]:
        return []

    def _release(self, row: int, _: object) -> None:
        if not self._released:
            asyncio.get_running_loop().call_soon(self._delete_released)
        self._released.append(row)

    def _delete_released(self) -> None:
        with self._engine._lock:
            if self._core.inbox.is_delivering:  # if not, they come again
                for row in self._released:
                    self._core.inbox._delete(row)
                self._core._commit()
        self._released.clear()
