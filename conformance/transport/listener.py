"""The ports of simulated neighbours. A server may dial one again, so the suite keeps them."""

import asyncio
from collections import deque
from collections.abc import Callable

from tbus.common.address import Address


class _HangUp(asyncio.Protocol):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        transport.close()


class Listener:
    """Hangs up on every caller, unless a case has set `answer`."""

    address: Address

    def __init__(self) -> None:
        self.answer: Callable[[], asyncio.Protocol] | None = None

    @property
    def broker_id(self) -> str:
        return str(self.address)

    def protocol(self) -> asyncio.Protocol:
        return self.answer() if self.answer else _HangUp()


class Listeners:
    """Keeps every listener open until the run ends."""

    def __init__(self) -> None:
        self._servers: list[asyncio.Server] = []
        self.broker_ids: set[str] = set()
        self.ring: deque[Listener] = deque()  # for a long run, which must use them again

    async def open(self, host: str, port: int = 0) -> Listener:
        listener = Listener()
        server = await asyncio.get_running_loop().create_server(listener.protocol, host, port)
        self._servers.append(server)
        listener.address = Address(host, server.sockets[0].getsockname()[1])
        self.broker_ids.add(listener.broker_id)
        return listener

    def close(self) -> None:
        for server in self._servers:
            server.close()
