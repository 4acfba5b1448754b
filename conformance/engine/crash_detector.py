"""Finds out which case's bad input made a server stop answering."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Protocol

from .case import Case


class Pinger(Protocol):
    """A well-behaved connection to the server."""

    async def connect(self) -> bool:
        """Connect, unless it is connected already. False if that is not possible."""

    async def ping(self) -> bool:
        """Whether the server answers at once."""

    def close(self) -> None: ...


class CrashDetector:
    """Lets one case at a time send its bad input, and pings the server after each.

    If the server dies, the suspect is the first case after which no ping was answered.
    """

    def __init__(self, pinger: Pinger | None) -> None:
        self._pinger = pinger
        self._lock = asyncio.Lock()
        self.suspect: Case | None = None

    async def guard(self, case: Case, send: Callable[[], Awaitable[None]]) -> None:
        if self._pinger is None:
            return await send()
        async with self._lock:
            is_connected = await self._pinger.connect()
            await send()
            if is_connected and await self._pinger.ping():
                self.suspect = None
            elif is_connected:
                self.suspect = self.suspect or case
                self.close()

    def close(self) -> None:
        if self._pinger:
            self._pinger.close()
