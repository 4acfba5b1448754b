"""Opens the store and the port, and commits once for all that one turn of the loop has read."""

import contextlib
import signal
import time
from collections.abc import AsyncIterator, Callable, Mapping
from typing import TYPE_CHECKING, Any

from tbus.codec.extensions.resilient.store import Store, StoreError
from tbus.codec.framing import framing_wire
from tbus.spec import Dialect

from ... import wire
from ...core.broker import Broker
from ...core.extension import Extension
from ...core.settings import join_address
from ...errors import CannotStart
from .links import Links
from .logins import KeptLogins
from .sessions import Bounds, Sessions

if TYPE_CHECKING:
    from ...server import Server


class Resilient(Extension):
    layer = 0

    def __init__(self, broker: Broker, flags: Mapping[str, Any]) -> None:
        super().__init__(broker, flags)
        self._flags = flags
        self._port: int = flags["retcp_port"]
        self._is_due = self._is_stopped = False
        self._failure: str | None = None
        try:
            self.store = Store(flags["retcp_store"], "a broker")
        except StoreError as error:
            raise CannotStart(str(error)) from None

    def capabilities(self) -> dict[str, Any]:
        return {"port": self._port}

    def start(self, on_change: Callable[[], None], wall_clock: Callable[[], float]) -> Links:
        """Once every extension is installed. Each `on_change` asks for a `settle` of the result."""
        frames = framing_wire("resilient", _dialect_of(self.context.codec))
        bounds = Bounds(*(self._flags[f"retcp_max_{name}"] for name in Bounds._fields))
        broker, has_auth = self.broker, self._flags.get("auth_rights") is not None
        logins = KeptLogins.install(broker, wall_clock) if has_auth else None
        try:
            sessions = Sessions(broker, frames, self.store, bounds, logins, wall_clock, on_change)
            self._links = Links(self.context, frames, sessions)
            sessions.restore()
            self._links.settle()
        except StoreError as error:
            raise CannotStart(str(error)) from None
        except wire.MalformedPacket:
            raise CannotStart("the session store was written in another dialect") from None
        if self._flags["retcp_store"] is None:
            self.context.log.warn("sessions end with this process", why="no --retcp-store")
        else:
            self.context.log.info("sessions restored", count=len(sessions.by_key))
        return self._links

    @contextlib.asynccontextmanager
    async def running(self, server: "Server") -> AsyncIterator[None]:
        def settle_soon() -> None:
            if not self._is_due:
                self._is_due = True
                server.loop.call_soon(server.act, self._settle)

        with contextlib.closing(self.store):
            self.context.timers.now = server.now()
            links = self.start(settle_soon, time.time)
            self.broker.on_stopping.append(self._stop)
            acceptor = await server.listen(self._flags["ip"].strip("[] "), self._port, links)
            host, self._port = acceptor.sockets[0].getsockname()[:2]
            self.context.log.info("retcp port", address=join_address(host, self._port))
            with contextlib.closing(acceptor):
                try:
                    yield
                finally:
                    self._is_stopped = True
        if self._failure:
            raise CannotStart(self._failure)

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


def _dialect_of(codec: wire.Codec) -> Dialect:
    """As far as frames follow it."""
    is_big = codec.encode(wire.Subscribe(packet_id=1, topic_filter="a"))[3] == 1
    is_low_first = codec.encode_varint(0x80)[0] == 0x80
    return Dialect(
        byte_order="big" if is_big else "little",
        varint_order="low-first" if is_low_first else "high-first",
    )


EXTENSION = Resilient
