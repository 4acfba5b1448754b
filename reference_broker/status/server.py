"""The status port: one request a connection, with bounds that keep it from disturbing the bus."""

import asyncio
import contextlib
import ipaddress
import socket
import ssl
from collections.abc import Callable
from http import HTTPStatus
from typing import cast

from ..core.log import Log
from .messages import BadRequest, Request, Response, parse_request, plain
from .routes import Admit, Routes, TakeSnapshot

_MOST_CONNECTIONS = 32
_CONNECTION_SECONDS = 10.0  # for the handshake, the request and the response together
_SECONDS_BETWEEN_ACCEPTS = 0.005
_SECONDS_AFTER_FAILED_ACCEPT = 0.25
_MOST_READS = 256
_MOST_BYTES_READ = 256 * 1024

_CurrentTls = Callable[[], ssl.SSLContext | None]


class StatusServer:
    def __init__(self, take_snapshot: TakeSnapshot, log: Log, admit: Admit | None = None) -> None:
        self._routes = Routes(take_snapshot, admit)
        self._log = log
        self._on_loopback = True
        self._acceptor: asyncio.Task[None] | None = None
        self._visits: list[asyncio.Task[None]] = []  # oldest first

    async def start(self, listener: socket.socket, tls: _CurrentTls) -> None:
        """Serve on a listening socket, which is closed with the server."""
        listener.setblocking(False)
        self._on_loopback = ipaddress.ip_address(listener.getsockname()[0]).is_loopback
        self._acceptor = asyncio.create_task(self._accept(listener, tls))
        self._acceptor.add_done_callback(lambda _: listener.close())

    def close(self) -> None:
        if self._acceptor is not None:
            self._acceptor.cancel()
        for visit in self._visits:
            visit.cancel()

    async def _accept(self, listener: socket.socket, tls: _CurrentTls) -> None:
        """Unlike `create_server`, this sets the pace, and counts unfinished TLS handshakes."""
        while True:
            try:
                peer, _ = await asyncio.get_running_loop().sock_accept(listener)
            except OSError:  # out of descriptors, most likely
                await asyncio.sleep(_SECONDS_AFTER_FAILED_ACCEPT)
                continue
            self._visits = [visit for visit in self._visits if not visit.done()]
            if len(self._visits) >= _MOST_CONNECTIONS:
                self._visits.pop(0).cancel()  # so that silent peers cannot fail a health check
            self._visits.append(asyncio.create_task(self._visit(peer, tls())))
            await asyncio.sleep(_SECONDS_BETWEEN_ACCEPTS)

    async def _visit(self, peer: socket.socket, tls: ssl.SSLContext | None) -> None:
        exchange = _Exchange(self._answer)
        with contextlib.suppress(OSError):  # a timeout, a reset or a failed handshake
            async with asyncio.timeout(_CONNECTION_SECONDS):
                transport, _ = await asyncio.get_running_loop().connect_accepted_socket(
                    lambda: exchange, peer, ssl=tls
                )
                try:
                    await exchange.ended.wait()
                finally:
                    if not exchange.ended.is_set():
                        transport.abort()

    def _answer(self, request: Request) -> Response:
        try:
            response = self._routes.answer(request, self._on_loopback)
        except Exception as error:
            self._log.error("internal error", why="status request failed", error=repr(error))
            response = plain(HTTPStatus.INTERNAL_SERVER_ERROR, "see the broker's log")
        self._log.trace("status request", path=request.path, status=response.status.value)
        return response


class _Exchange(asyncio.Protocol):
    _transport: asyncio.Transport

    def __init__(self, answer: Callable[[Request], Response]) -> None:
        self.ended = asyncio.Event()
        self._answer = answer
        self._received = bytearray()
        self._reads = 0
        self._answered = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self.ended.set()

    def data_received(self, data: bytes) -> None:
        self._received += data
        self._reads += 1
        if self._reads > _MOST_READS or len(self._received) > _MOST_BYTES_READ:
            self._transport.abort()
        elif not self._answered:
            try:
                if request := parse_request(self._received):
                    self._send(self._answer(request))
            except BadRequest as error:
                self._send(plain(error.status, str(error)))

    def _send(self, response: Response) -> None:
        self._answered = True
        body = b"" if self._received.startswith(b"HEAD ") else response.body
        self._transport.write(response.head() + body)
        # Closing with input unread would reset the connection, and could lose the response.
        if self._transport.can_write_eof():
            with contextlib.suppress(OSError):
                self._transport.write_eof()
        else:
            self._transport.close()
