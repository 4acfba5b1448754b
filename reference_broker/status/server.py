"""Accepts connections to the status port, within limits that keep them from slowing the bus."""

import asyncio
import contextlib
import ipaddress
import socket
import ssl
from collections.abc import Callable
from http import HTTPStatus

from ..core.log import Log
from .exchange import Exchange
from .routes import Admit, Request, Response, Routes, TakeSnapshot, plain

_MAX_CONNECTIONS = 32
_CONNECTION_SECONDS = 10.0  # for the handshake, the request and the response together
_SECONDS_BETWEEN_ACCEPTS = 0.005
_SECONDS_AFTER_FAILED_ACCEPT = 0.25

_CurrentTls = Callable[[], ssl.SSLContext | None]


class StatusServer:
    def __init__(self, take_snapshot: TakeSnapshot, log: Log, admit: Admit | None = None) -> None:
        self._routes = Routes(take_snapshot, admit)
        self._log = log
        self._on_loopback = True
        self._acceptor: asyncio.Task[None] | None = None
        self._connections: list[asyncio.Task[None]] = []  # oldest first

    async def start(self, listener: socket.socket, tls: _CurrentTls) -> None:
        """Serve on a listening socket, which is closed with the server."""
        listener.setblocking(False)
        self._on_loopback = ipaddress.ip_address(listener.getsockname()[0]).is_loopback
        self._acceptor = asyncio.create_task(self._accept(listener, tls))
        self._acceptor.add_done_callback(lambda _: listener.close())

    def close(self) -> None:
        if self._acceptor is not None:
            self._acceptor.cancel()
        for task in self._connections:
            task.cancel()

    async def _accept(self, listener: socket.socket, tls: _CurrentTls) -> None:
        """Unlike a stock server, this limits the rate of accepts, and counts TLS handshakes too."""
        while True:
            try:
                peer, _ = await asyncio.get_running_loop().sock_accept(listener)
            except OSError:  # out of descriptors, most likely
                await asyncio.sleep(_SECONDS_AFTER_FAILED_ACCEPT)
                continue
            self._connections = [task for task in self._connections if not task.done()]
            if len(self._connections) >= _MAX_CONNECTIONS:
                self._connections.pop(0).cancel()  # so that silent peers cannot fail a health check
            self._connections.append(asyncio.create_task(self._serve(peer, tls())))
            await asyncio.sleep(_SECONDS_BETWEEN_ACCEPTS)

    async def _serve(self, peer: socket.socket, tls: ssl.SSLContext | None) -> None:
        exchange = Exchange(self._answer)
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
