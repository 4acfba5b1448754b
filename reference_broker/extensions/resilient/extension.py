"""Opens the store and the port, and commits once for all that one turn of the loop has read."""

import contextlib
import os
import signal
import time
from collections.abc import AsyncIterator, Callable, Mapping
from pathlib import Path
from typing import Any

from tbus.codec import wire
from tbus.codec.loading import load
from tbus.sessions.packets import dialect_sample
from tbus.sessions.paths import default_path
from tbus.sessions.store import Store, StoreError
from tbus.spec.protocols.retcp.protocol import retcp
from tbus.spec.protocols.tbus.protocol import tbus

from ...core.broker import Broker
from ...core.settings import join_address
from ...errors import CannotStart
from ...shell.extension import Extension, Host
from .links import Links
from .sessions import SessionLimits, Sessions


class Resilient(Extension):
    layer = 0
    goes_by_filters = True
    store: Store

    def __init__(self, broker: Broker, flags: Mapping[str, Any]) -> None:
        super().__init__(broker, flags)
        self._flags = flags
        self._port: int = flags["retcp_port"]
        self._is_due = self._is_stopped = False
        self._failure: str | None = None
        self._frames = load(retcp(tbus(flags["dialect"])))
        self._links = Links(self.context, self._frames)
        if flags["retcp_store"] is not None:
            self.store = _open(flags["retcp_store"], is_default=False)

    def needs_payload(self, packet: wire.Publish) -> bool:
        return False  # a session is sent bytes, and so is the store

    def capabilities(self) -> dict[str, Any]:
        return {"port": self._port}

    def start(self, on_change: Callable[[], None], wall_clock: Callable[[], float]) -> Links:
        """Once every extension is installed. Each `on_change` asks for a `settle` of the result."""
        frames, log = self._frames, self.context.log
        limits = SessionLimits(
            *(self._flags[f"retcp_max_{name}"] for name in SessionLimits._fields)
        )
        broker, logins = self.broker, None
        if self._flags.get("auth_rights"):
            from .logins import SessionLogins  # which needs PyJWT

            logins = SessionLogins(broker, wall_clock)
        try:
            self.store.check_dialect(dialect_sample(wire, self.context.codec))
            sessions = Sessions(broker, frames, self.store, limits, logins, wall_clock, on_change)
            self._links.serve(sessions)
            sessions.restore()
            self._links.settle()
        except StoreError as error:
            raise CannotStart(str(error)) from None
        except wire.MalformedPacket:
            raise CannotStart(f"{self.store.name} was written in another dialect") from None
        if self.store.warning:
            log.warn("writes undone", why=self.store.warning)
        if self.store.is_on_disk:
            log.info("sessions restored", count=len(sessions.by_key), store=self.store.path)
        else:
            log.warn("sessions end with this process", why="their store is in memory")
        return self._links

    @contextlib.asynccontextmanager
    async def running(self, server: Host) -> AsyncIterator[None]:
        def settle_soon() -> None:
            if not self._is_due:
                self._is_due = True
                server.loop.call_soon(server.act, self._settle)

        with contextlib.ExitStack() as stack:
            host, self._port = await self._listen(server, stack)
            if self._flags["retcp_store"] is None:
                self.store = _open(_default_store(host, self._port), is_default=True)
            stack.callback(self.store.close)
            self.context.timers.now = server.now()
            self.start(settle_soon, time.time)
            self.broker.on_stopping.append(self._stop)
            self.context.log.info("retcp port", address=join_address(host, self._port))
            try:
                yield
            finally:
                self._is_stopped = True
        if self._failure:
            raise CannotStart(self._failure)

    async def _listen(self, server: Host, stack: contextlib.ExitStack) -> tuple[str, int]:
        """A port that is picked must not be one at which another broker has left its sessions."""
        is_free_to_pick = not self._port and self._flags["retcp_store"] is None
        with contextlib.ExitStack() as passed_over:
            while True:
                ip = self._flags["ip"].strip("[] ")
                acceptor = await server.listen(ip, self._port, self._links)
                host, port = acceptor.sockets[0].getsockname()[:2]
                if not (is_free_to_pick and os.path.lexists(_default_store(host, port))):
                    stack.callback(acceptor.close)
                    return host, port
                passed_over.callback(acceptor.close)

    def _settle(self) -> None:
        self._is_due = False
        if self._is_stopped:
            return
        try:
            self._links.settle()
        except Exception as error:
            # Memory is ahead of the file, and only a restart brings the two together again.
            self._failure = str(error) if isinstance(error, StoreError) else repr(error)
            self.context.log.error("stopping", why=self._failure)
            self._is_stopped = True
            self._links.stop()
            signal.raise_signal(signal.SIGTERM)

    def _stop(self) -> None:
        """Before the core says DISCONNECT, of which sessions and their file must hear nothing."""
        self._settle()
        self._is_stopped = True
        self._links.stop()


def _default_store(host: str, port: int) -> Path:
    """Named after where clients look for their sessions, which only one broker can hold."""
    return default_path("broker", host, port)


def _open(path: str | Path, *, is_default: bool) -> Store:
    try:
        return Store(path, "a broker", is_default=is_default)
    except StoreError as error:
        raise CannotStart(str(error)) from None


EXTENSION = Resilient
