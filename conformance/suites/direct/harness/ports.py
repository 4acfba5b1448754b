"""The ports that a case names in its messages. It holds each, so nobody else is ever called."""

import asyncio
import socket
from collections.abc import Callable

from tbus.common.address import Address


class Ports:
    def __init__(self) -> None:
        self.numbers: set[int] = set()
        self._held: list[socket.socket | asyncio.Server] = []

    def refusing(self, host: str) -> Address:
        return Address(host, self._bind(host).getsockname()[1])

    async def listening(self, host: str, accept: Callable[[], asyncio.Protocol]) -> Address:
        port = (bound := self._bind(host)).getsockname()[1]
        self._held.append(await asyncio.get_running_loop().create_server(accept, sock=bound))
        return Address(host, port)

    def _bind(self, host: str) -> socket.socket:
        self._held.append(bound := socket.socket(_family(host)))
        bound.bind((host, 0))
        self.numbers.add(bound.getsockname()[1])
        return bound

    def close(self) -> None:
        while self._held:
            self._held.pop().close()


def is_this_machine(host: str) -> bool:
    with socket.socket(_family(host)) as trial:
        try:
            trial.bind((host, 0))
        except OSError:
            return False
    return host not in ("0.0.0.0", "::")


def _family(host: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in host else socket.AF_INET
