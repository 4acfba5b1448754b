"""One connection, between asyncio and the core."""

import asyncio
import contextlib
import socket
from collections.abc import Callable
from typing import Any, Protocol, cast

from tbus.common.sockets import UNIX_PREFIX, credentials

from ..core.broker import Broker
from ..core.connection import Transport
from ..core.settings import join_address
from ..errors import explain
from . import sockets
from .certificates import Tls
from .closing import Closing

# Megabytes in the kernel could not be overtaken, and would hide a slow reader's progress.
_KERNEL_UNSENT_BYTES = 128 * 1024
# Likewise, what a slowed publisher has in the kernel delays its pings.
_SLOWED_WINDOW_BYTES = 256 * 1024
_NO_LIMIT = 2**31 - 1
# One read can hold 40,000 packets, and seconds of work. It is served in slices of about this time.
_TURN_SECONDS = 0.05
_SMALLEST_SLICE = 16 * 1024
_QUICK_READ = 1024  # not worth timing


class Receiver(Protocol):
    """Gets a link's events. It is the broker, or an extension's protocol that carries TBus.

    The link passes what `accepted` returns to the other methods, and sets its `congested`.
    """

    def accepted(self, transport: Transport, peer: str, now: float) -> Any: ...
    def received(self, connection: Any, data: bytes, now: float) -> None: ...
    def writable(self, connection: Any) -> None: ...
    def lost(self, connection: Any, why: str, now: float) -> None: ...
    def refuse(self, connection: Any, why: str, now: float) -> None: ...
    def drop_oldest_pending(self, why: str, now: float) -> None: ...


class LinkOwner(Protocol):
    """The server, as a link sees it."""

    loop: asyncio.AbstractEventLoop
    now: Callable[[], float]
    broker: Broker
    tls: Tls | None
    links: "set[Link]"
    closing: Closing
    schedule_wake: Callable[[], None]  # to be called after each call to the broker

    def is_short_of_descriptors(self) -> bool: ...


def _unnamed(sock: socket.socket) -> str:
    """A Unix socket's peer is known by its process. Any other without a name has gone already."""
    with contextlib.suppress(OSError, AttributeError):
        if sock.family == socket.AF_UNIX:
            return f"{UNIX_PREFIX}{credentials(sock)[0]}"
    return "unknown"


class Link(asyncio.Protocol):
    """An asyncio protocol that is also the core's `Transport`."""

    _transport: asyncio.Transport
    _socket: socket.socket
    _connection: Any
    peer: str

    def __init__(
        self, server: LinkOwner, dialed: str | None = None, receiver: Receiver | None = None
    ) -> None:
        self._server = server
        self._broker: Receiver = receiver or server.broker
        self._dialed = dialed
        self._peer_finished = self._is_closed = False
        self.read = 0
        self._slice = _SMALLEST_SLICE
        self._rest: bytes | None = None  # of a read that goes on in the loop's next turn
        self._has_more = self._is_paused = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._socket = sock = transport.get_extra_info("socket")
        with contextlib.suppress(OSError, AttributeError):  # gone already, or no such option
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _KERNEL_UNSENT_BYTES)
        if not isinstance(name := transport.get_extra_info("peername"), tuple):
            name = None
        self.peer = peer = join_address(*name[:2]) if name else self._dialed or _unnamed(sock)
        server = self._server
        server.links.add(self)
        if self._dialed is None:
            self._connection = self._broker.accepted(self, peer, server.now())
            if server.is_short_of_descriptors():
                self._broker.drop_oldest_pending(
                    "the broker has no file descriptor to spare", server.now()
                )
        else:
            self._connection = server.broker.dialed(self._dialed, self, peer, server.now())
        server.schedule_wake()

    def data_received(self, data: bytes) -> None:
        self.read += len(data)
        if len(data) <= _QUICK_READ and not self._has_more:
            self._receive(data)
        else:
            self._serve(data)

    def eof_received(self) -> bool:
        self._peer_finished = True
        self._report_loss("the peer closed the connection")
        self.close()
        return True

    def connection_lost(self, exc: Exception | None) -> None:
        rest, self._rest = self._rest, None
        if rest:
            self._receive(rest)
        if exc and not self._is_closed:
            # A write to a peer that has gone fails before its last messages have been read.
            for data in sockets.remains(self._socket):
                self._receive(data)
        self._report_loss(explain(exc) if exc else "the connection closed")
        self._server.closing.discard(self)
        self._server.links.discard(self)

    def pause_writing(self) -> None:
        self._connection.congested = True

    def resume_writing(self) -> None:
        self._broker.writable(self._connection)

    def write(self, data: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(data)

    def unsent(self) -> int:
        return self._transport.get_write_buffer_size()

    def undelivered(self) -> int:
        """How many written bytes have not reached the peer."""
        return self.unsent() + sockets.unacknowledged(self._socket)

    def has_input(self) -> bool:
        """Whether bytes wait that the broker is going to read and serve."""
        if self._is_closed:
            return False
        return bool(self._rest) or (not self._is_paused and sockets.unread(self._socket) > 0)

    def disconnect_early(self) -> bool:
        """Whether this is a client that the core could disconnect ahead of the others."""
        if self._broker is not self._server.broker:
            return False
        self._server.broker.disconnect_early(self._connection)
        return bool(self._connection.disconnect_sent)

    def pause_reading(self) -> None:
        self._is_paused = True
        if not self._transport.is_closing():
            self._transport.pause_reading()
            with contextlib.suppress(OSError, AttributeError):
                self._socket.setsockopt(
                    socket.IPPROTO_TCP, socket.TCP_WINDOW_CLAMP, _SLOWED_WINDOW_BYTES
                )

    def resume_reading(self) -> None:
        self._is_paused = False
        if self._rest is None and not self._transport.is_closing():
            self._transport.resume_reading()

    def close(self) -> None:
        """Finish writing, and read on until the peer closes too.

        Closing with unread input would send RST, which can cost the peer our last packets.
        """
        self._is_closed, self._rest = True, None
        if self._transport.is_closing():
            return
        self._server.closing.add(self)
        if self._transport.is_closing():  # there was no room for its backlog
            return
        if self._server.broker.is_stopping:
            # What the kernel holds goes on to a very slow reader even after this process has gone.
            with contextlib.suppress(OSError, AttributeError):
                self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _NO_LIMIT)
        if self._peer_finished or self._server.is_short_of_descriptors():
            self._transport.close()
            return
        try:
            self._transport.resume_reading()
            self._transport.write_eof()
        except OSError:
            self.abort()

    def abort(self) -> None:
        self._transport.abort()

    def _serve(self, data: bytes) -> None:
        now = self._server.now
        began = before = now()
        while data and not self._is_closed:
            piece, data = data[: self._slice], data[self._slice :]
            if self._has_more:
                self._has_more = bool(data) or sockets.unread(self._socket) > 0
            self._receive(piece)
            after = now()
            if after - before > _TURN_SECONDS:
                self._slice = max(
                    int(len(piece) * _TURN_SECONDS / (after - before)), _SMALLEST_SLICE
                )
            elif data and after - before < _TURN_SECONDS / 2:
                self._slice *= 2
            before = after
            if after > began + _TURN_SECONDS and not self._is_closed:
                self._rest, self._has_more = data, True
                if not self._transport.is_closing():
                    self._transport.pause_reading()
                self._server.loop.call_soon(self._serve_rest)
                return

    def _serve_rest(self) -> None:
        if (rest := self._rest) is not None:
            self._rest = None
            self._serve(rest)
            if not self._is_paused:
                self.resume_reading()

    def _receive(self, data: bytes) -> None:
        server = self._server
        if self._has_more and self._broker is server.broker:
            server.broker.received(self._connection, data, server.now(), has_more=True)
        else:
            self._broker.received(self._connection, data, server.now())
        server.schedule_wake()

    def _report_loss(self, why: str) -> None:
        self._broker.lost(self._connection, why, self._server.now())
        self._server.schedule_wake()
