"""The connection through which the engine checks that a broker has survived bad input."""

import contextlib

from tbus.codec import wire
from tbus.conformance.engine.outcome import Breach, ServerFull, Skip

from ..harness.bus import Bus
from ..harness.client import Client
from ..harness.target import TBusTarget

_PING_SECONDS = 0.2


class TBusPinger:
    def __init__(self, target: TBusTarget) -> None:
        self._target = target
        self._bus: Bus | None = None
        self._client: Client | None = None

    async def connect(self) -> bool:
        if self._client is None and self._target.answers_pings:
            self._bus = Bus(self._target)
            with contextlib.suppress(Breach, ServerFull, Skip):
                self._client = await self._bus.client("pinger")
            if self._client is None:
                self.close()
        return self._client is not None

    async def ping(self) -> bool:
        assert self._client
        await self._client.send(wire.Pingreq())
        try:
            await self._client.expect(wire.Pingresp, within=_PING_SECONDS)
        except Breach:
            return False
        return True

    def close(self) -> None:
        if self._bus:
            self._bus.close()
        self._bus = self._client = None
