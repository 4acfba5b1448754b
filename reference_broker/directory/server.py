"""The directory's asyncio shell: sockets, the clock and signals."""

import asyncio
import contextlib
import math
import secrets
import signal
import socket
import time
from collections.abc import Callable, Coroutine
from functools import partial
from ipaddress import ip_address
from typing import Any, cast

from tbus.codec.direct_stream import IP, unmapped
from tbus.common.sockets import in_transit, tune
from tbus.spec.protocols.direct.constants import PROBE_SECONDS

from ..core.log import Level, Log
from ..shell.console import Console
from ..shell.listening import LISTEN_BACKLOG, address_of, listen_on, listen_on_unix
from ..shell.process import descriptors_for_links, fill_standard_descriptors, loop_factory
from .core.connection import Connection
from .core.context import Context, Link, Settings
from .core.directory import Directory

_FULL_BYTES = 1 << 20  # with this much unsent, whoever causes more is no longer read
_CLOSING_SECONDS = 2  # for a peer to take the last bytes

Accept = Callable[[Link], Connection]


def serve(host: str, port: int, unix_path: str | None, settings: Settings, level: Level) -> None:
    """Run a directory until SIGINT or SIGTERM. Raises CannotStart."""
    fill_standard_descriptors()
    descriptors_for_links()
    with contextlib.ExitStack() as stack:
        listeners = [stack.enter_context(listen_on(host, port))]
        if unix_path is not None:
            listeners.append(stack.enter_context(listen_on_unix(unix_path)))
        log = Log(level, stack.enter_context(contextlib.closing(Console(1))))
        runner = stack.enter_context(asyncio.Runner(loop_factory=loop_factory()))
        stop = asyncio.Event()
        for number in signal.SIGINT, signal.SIGTERM:
            runner.get_loop().add_signal_handler(number, stop.set)
        log.info("listening", address=address_of(listeners[0]), unix=unix_path)
        runner.run(Server(runner.get_loop(), listeners, settings, log).run(stop))
        log.info("stopped")


class Server:
    """The core's `Network`. The first of its listeners is for TCP."""

    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        listeners: list[socket.socket],
        settings: Settings,
        log: Log,
    ) -> None:
        self.loop, self._listeners = loop, listeners
        self._host, self.port = listeners[0].getsockname()[:2]
        bound = ip_address(self._host)
        loopback = ip_address("127.0.0.1" if bound.version == 4 else "::1")
        self.local_ip = loopback if bound.is_unspecified else bound
        self.links: set[_Link] = set()
        self._context = Context(settings, self, log)
        self._tasks: set[asyncio.Task[None]] = set()
        self._alarm: asyncio.TimerHandle | None = None
        self._alarm_at = math.inf

    async def run(self, stop: asyncio.Event) -> None:
        directory = Directory(self._context)
        for listener in self._listeners:
            self._listen(listener, directory.accept)
        await stop.wait()
        for task in self._tasks:
            task.cancel()
        # Without a word to anyone: an update would take away routes that are still good.
        for link in [*self.links]:
            link.abandon()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def act(self, action: Callable[..., object], *arguments: object) -> None:
        """Every call into the core goes through here, which gives it the time and its timers."""
        timers = self._context.timers
        timers.now = time.monotonic()
        action(*arguments)
        if (due := timers.next_due()) is not None and due < self._alarm_at:
            if self._alarm:
                self._alarm.cancel()
            self._alarm_at = due
            self._alarm = self.loop.call_later(max(due - timers.now, 0.001), self._ring)

    def _ring(self) -> None:
        self._alarm_at = math.inf
        self.act(self._context.timers.run_due)

    def _start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = self.loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def _listen(self, listener: socket.socket, accept: Accept) -> asyncio.Task[None]:
        task = self._start(self._accept_on(listener, accept))
        task.add_done_callback(lambda _: listener.close())  # it may be canceled before it begins
        return task

    async def _accept_on(self, listener: socket.socket, accept: Accept) -> None:
        is_unix = listener.family == socket.AF_UNIX
        create: Any = self.loop.create_unix_server if is_unix else self.loop.create_server
        server = await create(partial(_Link, self, accept), sock=listener, backlog=LISTEN_BACKLOG)
        with contextlib.closing(server):
            await asyncio.Event().wait()

    def open_port(self, accept: Accept) -> tuple[int, Callable[[], None]]:
        family = self._listeners[0].family
        listener = socket.create_server((self._host, 0), family=family, backlog=LISTEN_BACKLOG)
        task = self._listen(listener, accept)
        return listener.getsockname()[1], cast(Callable[[], None], task.cancel)

    def probe(self, ip: IP, port: int, then: Callable[[bool], None]) -> None:
        async def connect() -> None:
            transport = None
            with contextlib.suppress(OSError):
                async with asyncio.timeout(PROBE_SECONDS):
                    transport, _ = await self.loop.create_connection(
                        asyncio.Protocol, str(ip), port
                    )
                transport.close()
            self.act(then, transport is not None)

        self._start(connect())

    def secret(self) -> int:
        return secrets.randbits(64)


class _Link(asyncio.Protocol):
    """The core's `Link`."""

    def __init__(self, server: Server, accept: Accept) -> None:
        self._server, self._accept = server, accept
        self.peer_ip: IP | None = None
        self.own_ip = server.local_ip
        self._connection: Connection | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._transport.set_write_buffer_limits(_FULL_BYTES)
        self._socket = transport.get_extra_info("socket")
        if self._socket.family != socket.AF_UNIX:
            if not (peer := transport.get_extra_info("peername")):  # it has gone already
                self._transport.abort()
                return
            self.peer_ip = unmapped(ip_address(peer[0]))
            self.own_ip = unmapped(ip_address(transport.get_extra_info("sockname")[0]))
            tune(self._socket)
        self._server.links.add(self)
        self._server.act(self._open)

    def _open(self) -> None:
        self._connection = self._accept(self)

    def data_received(self, data: bytes) -> None:
        if self._connection:
            self._server.act(self._connection.receive, data)

    def pause_writing(self) -> None:
        if self._connection:
            self._connection.on_full(True)

    def resume_writing(self) -> None:
        if self._connection:
            self._server.act(self._connection.on_full, False)

    def eof_received(self) -> None:
        if self._connection:
            self._server.act(self._connection.peer_closed)

    def connection_lost(self, exc: Exception | None) -> None:
        self._server.links.discard(self)
        self.eof_received()

    def abandon(self) -> None:
        self._connection = None
        self._transport.abort()

    def write(self, data: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(data)

    def backlog(self) -> int:
        return self._transport.get_write_buffer_size()

    def undelivered(self) -> int:
        if self._transport.is_closing() or not self._connection:
            return 0
        return self.backlog() + in_transit(self._socket, self._connection.is_local)

    def set_reading(self, is_reading: bool) -> None:
        if not self._transport.is_closing():
            (self._transport.resume_reading if is_reading else self._transport.pause_reading)()

    def close(self) -> None:
        self._transport.close()
        if self.backlog():
            self._server.loop.call_later(_CLOSING_SECONDS, self._give_up)

    def _give_up(self) -> None:
        if self in self._server.links:  # asyncio cannot abort a transport that has drained
            self._transport.abort()
