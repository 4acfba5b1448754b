"""The asyncio shell: the listening socket, the clock, dialing neighbours, and shutdown."""

import asyncio
import contextlib
import gc
import itertools
import os
import socket
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from typing import Any

from ..core.broker import Broker
from ..core.log import Level, Log
from ..core.settings import Settings, join_address, split_address
from ..errors import CannotStart, explain
from . import signals
from .alarm import Alarm
from .certificates import Tls
from .closing import Closing
from .console import Console
from .extension import Extension
from .link import Link, Receiver
from .listening import LISTEN_BACKLOG, Place, address_of, listen_on, listen_on_unix, own_address
from .process import descriptors_for_links, fill_standard_descriptors, loop_factory
from .tls import TlsLink

_DIAL_SECONDS = 5.0
_POLL_SECONDS = 0.02  # how often a stopping broker looks at its links
_DRAIN_SECONDS = 0.5  # for publishers to close, and for the others to fall quiet
_MAX_READING_SECONDS = 5
_SAME_SIGNAL_POLLS = 50  # a second signal within this time is the first, forwarded by a parent


def serve(
    place: Place,
    settings: Settings,
    level: Level,
    logs_json: bool,
    extend: Callable[[Broker], list[Extension]],
) -> None:
    """Run a broker until SIGINT or SIGTERM."""
    fill_standard_descriptors()
    with contextlib.ExitStack() as stack:
        listeners, broker_id = [], join_address(*place.address)
        if not (place.unix and place.unix.is_alone):
            listeners.append(stack.enter_context(listen_on(*place.address)))
            broker_id = own_address(listeners[0], place)
        if place.unix:
            listeners.append(stack.enter_context(listen_on_unix(place.unix.path, place.unix.mode)))
        http = place.http and stack.enter_context(listen_on(*place.http))
        console = stack.enter_context(contextlib.closing(Console(1, as_json=logs_json)))
        settings = replace(
            settings,
            is_metered=http is not None,
            speedups=not os.environ.get("TBUS_NO_SPEEDUPS"),
            announces_id=broker_id != address_of(listeners[0]),
        )
        runner = stack.enter_context(asyncio.Runner(loop_factory=loop_factory()))
        server = Server(runner.get_loop(), broker_id, settings, Log(level, console), place.tls)
        server.extensions = extend(server.broker)
        gc.freeze()  # or each full collection would walk every module, while all clients wait
        runner.run(server.run(listeners, http, place.neighbor))


class Server:
    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        broker_id: str,
        settings: Settings,
        log: Log,
        tls: Tls | None,
    ) -> None:
        self.loop = loop
        self.now: Callable[[], float] = time.monotonic
        self.broker = Broker(broker_id, settings, log, self._dial)
        self.broker.context.started = self.now()
        self.broker.context.timers.now = self.now()
        self.extensions: list[Extension] = []
        self.links: set[Link] = set()
        self._id = broker_id
        self._log = log
        self.tls = tls
        self._most_links = descriptors_for_links()
        self._dials: set[asyncio.Task[None]] = set()
        self.closing = Closing(loop, self.broker, self.is_short_of_descriptors)
        self._alarm = Alarm(loop, self.broker, self.now)
        self.schedule_wake: Callable[[], None] = self._alarm.schedule

    def is_short_of_descriptors(self) -> bool:
        return len(self.links) > self._most_links

    async def run(
        self,
        listeners: list[socket.socket],
        http: socket.socket | None,
        neighbor: tuple[str, int] | None,
    ) -> None:
        stop = asyncio.Event()
        self.loop.set_exception_handler(self._report_error)
        async with contextlib.AsyncExitStack() as stack:
            stack.enter_context(signals.handled(self.loop, stop.set, self._reload))
            for extension in self.extensions:
                await stack.enter_async_context(extension.running(self))
            self.schedule_wake()
            await self._serve_until(stop, listeners, http, neighbor)
        self._log.info("stopped")

    def act(self, action: Callable[[], None]) -> None:
        """Run an extension's action, which may change the broker."""
        self.broker.act(action, self.now())
        self.schedule_wake()

    async def listen(self, ip: str, port: int, receiver: Receiver) -> asyncio.Server:
        """Open a port for an extension, with the broker's TLS settings. Raises CannotStart."""

        def link() -> Link:
            if self.tls:
                return TlsLink(self, self.tls, receiver=receiver)
            return Link(self, receiver=receiver)

        return await self.loop.create_server(link, sock=listen_on(ip, port), backlog=LISTEN_BACKLOG)

    def _reload(self) -> None:
        """The TLS files are replaced all together or not at all, and so are each extension's."""
        if self.broker.is_stopping:
            return
        failures = 0
        for reload in (self._reload_tls, *(each.reload for each in self.extensions)):
            try:
                self.act(reload)
            except CannotStart as error:
                failures += 1
                self._log.error("reload failed, keeping the old files", why=str(error))
        if not failures:
            self._log.info("reloaded")

    def _reload_tls(self) -> None:
        if self.tls:
            self.tls = self.tls.reloaded()
            for link in list(self.links):
                if isinstance(link, TlsLink):
                    link.check_trust()

    async def _serve_until(
        self,
        stop: asyncio.Event,
        listeners: list[socket.socket],
        http: socket.socket | None,
        neighbor: tuple[str, int] | None,
    ) -> None:
        acceptors = contextlib.ExitStack()
        for listener in listeners:
            acceptors.callback((await self._accept_on(listener)).close)
        address, *unix = map(address_of, listeners)
        scanner = "C" if self.broker.context.has_speedups else "Python"
        self._log.info(
            "listening",
            address=address,
            unix=unix[0] if unix else None,
            id=self._id,
            tls=self.tls and True,
            scanner=scanner,
        )
        if self.tls and self.tls.key_log:
            self._log.warn("writing TLS secrets, as SSLKEYLOGFILE asks", file=self.tls.key_log)
        with acceptors:
            async with self._status_page(http):
                if neighbor is not None:
                    self.broker.join(join_address(*neighbor), self.now())
                await stop.wait()
            self._log.info("shutting down")
            self.broker.flow.prepare_to_stop()
            await asyncio.sleep(_POLL_SECONDS)  # accepts, reads and answers what is there
        await self._drain_input()
        await self._close_connections(stop)

    @contextlib.asynccontextmanager
    async def _status_page(self, listener: socket.socket | None) -> AsyncIterator[None]:
        if listener is None:
            yield
            return
        from ..status.server import StatusServer
        from ..status.snapshot import snapshot

        address = address_of(listener)
        status = StatusServer(
            lambda by_rate=True: snapshot(self.broker.context, self.now(), by_rate),
            self._log,
            lambda headers: all(each.admits_to_status(headers) for each in self.extensions),
        )
        await status.start(listener, lambda: self.tls.accepting if self.tls else None)
        self._log.info("status page", address=address)
        with contextlib.closing(status):
            yield

    async def _accept_on(self, listener: socket.socket) -> asyncio.Server:
        if isinstance(listener.getsockname(), tuple):
            return await self.loop.create_server(self._link, sock=listener, backlog=LISTEN_BACKLOG)
        return await self.loop.create_unix_server(
            lambda: Link(self), sock=listener, backlog=LISTEN_BACKLOG
        )

    def _link(self, dialed: str | None = None, host: str | None = None) -> Link:
        return TlsLink(self, self.tls, dialed, host) if self.tls else Link(self, dialed)

    async def _drain_input(self) -> None:
        """Serve what publishers have sent, while its subscribers are still connected."""
        publishers = {link for link in list(self.links) if link.disconnect_early()}
        began = self.now()
        while self.now() < began + _MAX_READING_SECONDS:
            before = sum(link.read for link in self.links)
            await asyncio.sleep(_POLL_SECONDS)
            is_quiet = before == sum(link.read for link in self.links)
            is_late = self.now() >= began + _DRAIN_SECONDS
            is_over = is_late or (is_quiet and publishers.isdisjoint(self.links))
            if is_over and not any(link.has_input() for link in self.links):
                return

    async def _close_connections(self, stop: asyncio.Event) -> None:
        """Wait while readers take their queues, unless the signal comes again."""
        for call in self._dials:
            call.cancel()
        self._alarm.cancel()
        self.broker.stop()
        store = self.broker.context.store
        if len(store) and not store.on_added:  # an extension that follows the store keeps it
            self._log.warn("stored items discarded", count=len(store))
        last = set(self.links)
        for link in last:
            link.close()
        for poll in itertools.count():
            if poll <= _SAME_SIGNAL_POLLS:
                stop.clear()
            if stop.is_set() or last.isdisjoint(self.links):
                break
            await asyncio.sleep(_POLL_SECONDS)
        for link in list(self.links):
            self.closing.give_up(link)

    def _dial(self, address: str) -> None:
        call = self.loop.create_task(self._connect_to(address))
        self._dials.add(call)
        call.add_done_callback(self._dials.discard)

    async def _connect_to(self, address: str) -> None:
        try:
            if (target := split_address(address)) is None:
                raise ValueError("that is not an address")
            async with asyncio.timeout(_DIAL_SECONDS):
                await self.loop.create_connection(lambda: self._link(address, target[0]), *target)
        except (OSError, ValueError) as error:
            self.broker.dial_failed(address, explain(error), self.now())
            self.schedule_wake()

    def _report_error(self, _: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        self._log.error(
            "internal error", why=context["message"], error=repr(context.get("exception"))
        )
        self.loop.default_exception_handler(context)
