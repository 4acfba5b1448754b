"""Opening a connection to a server, plain or with TLS."""

import asyncio
import itertools
from typing import Any, cast

from tbus.common.address import Address
from tbus.common.sockets import THIS_MACHINE
from tbus.common.tls import Channel
from tbus.common.tokens import is_loopback

from .credentials import PLAIN_FLAG
from .tls import Tls

_STAND_IN_PORTS = itertools.cycle(range(10_000, 0x10000))


class HandshakeFailed(ConnectionError):
    def __init__(self, channel: Channel) -> None:
        super().__init__(channel.why_unanswered())
        self.is_final = channel.fault is not None


class TokenInClear(ConnectionError):
    def __init__(self, address: Address) -> None:
        super().__init__(
            f"the token would travel in clear to {address}: use TLS, or add {PLAIN_FLAG}"
        )


async def dial(
    protocol: asyncio.Protocol, address: Address, tls: Tls | None, *, is_private: bool = False
) -> None:
    """With `is_private`, a connection without TLS must stay on this machine."""
    loop = asyncio.get_running_loop()
    if address.is_unix:
        await loop.create_unix_connection(lambda: protocol, address.host)
        return
    if tls is None:
        transport, _ = await loop.create_connection(lambda: protocol, *address)
        peer = transport.get_extra_info("peername")  # None if it has hung up already
        if is_private and peer and not is_loopback(peer[0]):
            transport.abort()
            raise TokenInClear(address)
        return
    layer = TlsLayer(protocol, Channel(tls.context, address.host))
    transport, _ = await loop.create_connection(lambda: layer, *address)
    try:
        await layer.settled.wait()
        if not layer.channel.is_established:
            raise HandshakeFailed(layer.channel)
    except BaseException:
        transport.abort()
        raise


def ends_of(transport: asyncio.BaseTransport, usual_port: int) -> tuple[Address, Address]:
    """Ours, then the peer's. In traces and captures, a Unix socket is shown as loopback TCP."""
    ours, theirs = map(transport.get_extra_info, ("sockname", "peername"))
    if isinstance(ours, str):
        return Address(THIS_MACHINE, next(_STAND_IN_PORTS)), Address(THIS_MACHINE, usual_port)
    nameless = "0.0.0.0", 0  # it has hung up already
    return Address(*(ours or nameless)[:2]), Address(*(theirs or nameless)[:2])


class TlsLayer(asyncio.Protocol, asyncio.Transport):
    """The socket's protocol, and the transport of the protocol above.

    Cases half-close and watch the unsent bytes, which asyncio's own TLS does not allow.
    """

    def __init__(self, above: asyncio.Protocol, channel: Channel) -> None:
        self.channel = channel
        self.settled = asyncio.Event()  # the handshake is over, for better or worse
        self._above = above
        self._has_written_eof = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._below = cast(asyncio.Transport, transport)
        self._flush()

    def data_received(self, data: bytes) -> None:
        plain = self.channel.decrypt(data)
        self._flush()
        if self.channel.is_established and not self.settled.is_set():
            self.settled.set()
            self._above.connection_made(self)
        if plain:
            self._above.data_received(plain)
        if self.channel.is_ended:
            self.eof_received()

    def eof_received(self) -> None:
        if self.channel.is_established:
            self._above.eof_received()
        self.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self.settled.set()
        if self.channel.is_established:
            self._above.connection_lost(exc)

    def _flush(self) -> None:
        if (data := self.channel.outgoing()) and not (self._has_written_eof or self.is_closing()):
            self._below.write(data)

    def write(self, data: "bytes | bytearray | memoryview[Any]") -> None:
        self.channel.encrypt(bytes(data))
        self._flush()

    def write_eof(self) -> None:
        self.channel.finish_writing()
        self._flush()
        self._has_written_eof = True
        self._below.write_eof()

    def abort(self) -> None:
        self._below.abort()

    def is_closing(self) -> bool:
        return self._below.is_closing()

    def pause_reading(self) -> None:
        self._below.pause_reading()

    def resume_reading(self) -> None:
        self._below.resume_reading()

    def get_write_buffer_size(self) -> int:
        return self._below.get_write_buffer_size()

    def get_extra_info(self, name: str, default: Any = None) -> Any:
        return self._below.get_extra_info(name, default)
