"""A TCP connection for a library that parses bytes: paho and pika both run on it.

It gives them asyncio's TLS and one write for many packets, and lets a full source stop reading.
"""

import asyncio
import contextlib
import socket
import sys
from collections.abc import AsyncIterator, Callable

from ..port import Inlet, NetworkPort

CONNECT_SECONDS = 20
_READ_BYTES = 32 << 10


class Stream:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self._socket = writer.get_extra_info("socket")
        self._unwritten: list[bytes] = []
        self.drain = writer.drain

    @classmethod
    @contextlib.asynccontextmanager
    async def to(cls, port: NetworkPort) -> AsyncIterator["Stream"]:
        async with asyncio.timeout(CONNECT_SECONDS):
            reader, writer = await asyncio.open_connection(port.host, port.port, ssl=port.tls)
        stream = cls(reader, writer)
        try:
            yield stream
        except asyncio.CancelledError:
            # To close with unread input would reset the connection, and drop our last writes.
            stream._flush()
            with contextlib.suppress(OSError):
                async with asyncio.timeout(0.5):
                    while await reader.read(_READ_BYTES):
                        pass
            raise
        finally:
            writer.transport.abort()

    def write(self, data: bytes) -> None:
        if not self._unwritten:
            asyncio.get_running_loop().call_soon(self._flush)
        self._unwritten.append(data)

    async def read(self) -> bytes:
        """Nothing, if a second passes. Raises at the connection's end."""
        await asyncio.sleep(0)  # the events of the last read have their turn
        try:
            async with asyncio.timeout(1) as limit:
                data = await self._reader.read(_READ_BYTES)
        except TimeoutError:
            if limit.expired():
                return b""
            raise
        if not data:
            raise ConnectionError("the broker has closed the connection")
        # A stock Mosquitto holds back small packets until TCP has acknowledged the last one, which
        # Linux puts off for 40 ms. The echo and the PUBACK of one event would be that far apart.
        if sys.platform == "linux" and not self._writer.is_closing():
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
        return data

    async def wait_for_room(self, inlet: Inlet, keep_alive: Callable[[], None]) -> None:
        while not inlet.free:
            try:
                async with asyncio.timeout(1):
                    await inlet.room()
            except TimeoutError:
                keep_alive()
                await self.drain()  # which raises if the broker has gone

    def _flush(self) -> None:
        if self._unwritten and not self._writer.is_closing():
            self._writer.write(b"".join(self._unwritten))
        self._unwritten.clear()
