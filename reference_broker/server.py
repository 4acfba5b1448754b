"""The asyncio shell: the listening socket, the clock, calls to neighbours, and signals."""

import asyncio
import contextlib
import ipaddress
import math
import os
import signal
import socket
import sys
import time
from collections.abc import Callable
from typing import Any

from .console import Console
from .core.broker import Broker
from .core.log import Level, Log
from .core.settings import Settings, join_address, split_address
from .link import Link, explain

_LISTEN_BACKLOG = 4096
_DIAL_SECONDS = 5.0
_GOODBYE_SECONDS = 1.0
_TIMER_SLACK = 0.001  # an event loop may round a delay down


class CannotStart(Exception):
    """The message is one sentence for the user."""


def serve(
    ip: str, port: int, neighbor: tuple[str, int] | None, settings: Settings, level: Level
) -> None:
    """Run a broker until SIGINT or SIGTERM."""
    _fill_standard_descriptors()
    with _listen(ip, port) as listener, contextlib.closing(Console(1)) as console:
        broker_id = _own_address(listener, neighbor)
        with asyncio.Runner(loop_factory=_loop_factory()) as runner:
            server = Server(runner.get_loop(), broker_id, settings, Log(level, console))
            runner.run(server.run(listener, neighbor))


class Server:
    def __init__(
        self, loop: asyncio.AbstractEventLoop, broker_id: str, settings: Settings, log: Log
    ) -> None:
        self.loop = loop
        self.now = time.monotonic
        self.broker = Broker(broker_id, settings, log, self._dial)
        self.links: set[Link] = set()
        self._id = broker_id
        self._log = log
        self._calls: set[asyncio.Task[None]] = set()
        self._alarm: asyncio.TimerHandle | None = None
        self._alarm_time = math.inf

    async def run(self, listener: socket.socket, neighbor: tuple[str, int] | None) -> None:
        stop = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: self.loop.call_soon_threadsafe(stop.set))
            with contextlib.suppress(NotImplementedError):  # Windows has only the line above
                self.loop.add_signal_handler(number, stop.set)
        self.loop.set_exception_handler(self._report_error)
        address = join_address(*listener.getsockname()[:2])
        acceptor = await self.loop.create_server(
            lambda: Link(self), sock=listener, backlog=_LISTEN_BACKLOG
        )
        self._log.info("listening", address=address, id=self._id)
        if neighbor is not None:
            self.broker.join(join_address(*neighbor), self.now())
        await stop.wait()
        acceptor.close()
        await self._say_goodbye()
        self._log.info("stopped")

    def schedule_wake(self) -> None:
        """Call this after each call to the broker."""
        due = self.broker.next_wake()
        if due is not None and due < self._alarm_time:
            if self._alarm is not None:
                self._alarm.cancel()
            self._alarm_time = due
            self._alarm = self.loop.call_later(max(due - self.now(), 0) + _TIMER_SLACK, self._wake)

    def _wake(self) -> None:
        self._alarm_time = math.inf
        try:
            self.broker.wake(self.now())
        finally:
            self.schedule_wake()

    async def _say_goodbye(self) -> None:
        for call in self._calls:
            call.cancel()
        if self._alarm is not None:
            self._alarm.cancel()
        self.broker.stop()
        deadline = self.now() + _GOODBYE_SECONDS
        while self.links and self.now() < deadline:
            await asyncio.sleep(0.01)
        for link in list(self.links):
            link.abort()

    def _dial(self, address: str) -> None:
        call = self.loop.create_task(self._call(address))
        self._calls.add(call)
        call.add_done_callback(self._calls.discard)

    async def _call(self, address: str) -> None:
        try:
            if (target := split_address(address)) is None:
                raise ValueError("that is not an address")
            async with asyncio.timeout(_DIAL_SECONDS):
                await self.loop.create_connection(lambda: Link(self, address), *target)
        except (OSError, ValueError) as error:
            self.broker.dial_failed(address, explain(error), self.now())
            self.schedule_wake()

    def _report_error(self, _: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        self._log.error(
            "internal error", why=context["message"], error=repr(context.get("exception"))
        )
        self.loop.default_exception_handler(context)


def _listen(ip: str, port: int) -> socket.socket:
    try:
        found = socket.getaddrinfo(ip, port, type=socket.SOCK_STREAM)
        family, _, _, _, address = min(found, key=lambda each: each[0] != socket.AF_INET)
        return socket.create_server(address, family=family, backlog=_LISTEN_BACKLOG)
    except (OSError, UnicodeError) as error:
        raise CannotStart(f"cannot listen on {join_address(ip, port)}: {explain(error)}") from None


def _own_address(listener: socket.socket, neighbor: tuple[str, int] | None) -> str:
    """The broker's id. On a wildcard address, it is the one at which the neighbour sees us."""
    host, port = listener.getsockname()[:2]
    if neighbor is not None and ipaddress.ip_address(host).is_unspecified:
        probe = socket.socket(listener.family, socket.SOCK_DGRAM)
        with probe, contextlib.suppress(OSError, UnicodeError):
            probe.connect(neighbor)  # picks a route, and sends nothing
            host = probe.getsockname()[0]
    return join_address(host, port)


def _fill_standard_descriptors() -> None:
    """If standard output is closed, a client's socket would get its number, and the log."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)
    if sys.stdout is None:
        sys.stdout = os.fdopen(1, "w", closefd=False)


def _loop_factory() -> Callable[[], asyncio.AbstractEventLoop]:
    try:
        import uvloop
    except ImportError:
        return asyncio.new_event_loop
    return uvloop.new_event_loop
