"""A port at work in one role: kept connected, and bounded in what it may have under way."""

import asyncio
import contextlib
import logging
import random
from collections.abc import Callable, Iterator
from time import monotonic

from .config import Limits
from .loops import Repeats
from .port import Ack, Event, Message, Port, Rejected, RetryAfter

log = logging.getLogger("tbus.router")

_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 5.0
_SILENT_SECONDS = 10.0  # after which a destination that answers nothing is reported as down
_STEADY_SECONDS = 2.0  # a connection that ends sooner does not reset the back-off


def pauses() -> Iterator[float]:
    """Exponential back-off. The jitter parts an event that breaks a connection from the others."""
    pause = _FIRST_PAUSE_SECONDS
    while True:
        yield random.uniform(pause / 2, pause)
        pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)


class Connection:
    ROLE: str

    def __init__(self, port: Port, stop_router: Callable[[], None]) -> None:
        self.port = port
        self.stop_router = stop_router
        self.fault: str | None = "not connected yet"
        self._is_up = asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    @property
    def is_connected(self) -> bool:
        return self._is_up.is_set()

    def up(self) -> None:
        self._is_up.set()
        self._report(None)

    def down(self, why: str) -> None:
        self._is_up.clear()
        self._report(why)

    def open(self) -> None:
        self._task = asyncio.create_task(self._keep_connected())

    async def close(self) -> None:
        self._is_up.clear()
        while self._task and not self._task.done():  # a library may swallow a cancellation
            self._task.cancel()
            await asyncio.wait([self._task], timeout=_LONGEST_PAUSE_SECONDS)
        self._is_up.clear()

    async def _run(self) -> None:
        raise NotImplementedError

    async def _keep_connected(self) -> None:
        backoff = pauses()
        while True:
            began = monotonic()
            try:
                await self._run()
                self.down("the connection has ended")
            except Exception as error:
                self.down(self.port.explain(error))
            if monotonic() > began + _STEADY_SECONDS:
                backoff = pauses()
            await asyncio.sleep(next(backoff))

    def _report(self, fault: str | None) -> None:
        if fault != self.fault:
            self.fault = fault
            if fault is None:
                log.info("%s %s is up", self.ROLE, self.port.name)
            else:
                log.warning("%s %s is down: %s", self.ROLE, self.port.name, fault)


class Source(Connection):
    """The `Inlet` of a port. It lasts over reloads, and so does the count of its pending events."""

    ROLE = "source"

    def __init__(
        self,
        port: Port,
        stop_router: Callable[[], None],
        limits: Limits,
        route: Callable[["Source", Message, Ack | None], None],
    ) -> None:
        super().__init__(port, stop_router)
        self.limits = limits
        self.pending = self.pending_bytes = 0
        self.repeats = Repeats()
        self._route = route
        self._forced_room: int | None = None
        self._changed = asyncio.Event()

    @property
    def max_pending(self) -> int:
        return self.limits.max_pending

    @property
    def free(self) -> int:
        if self._forced_room is not None:
            return self._forced_room
        if self.pending_bytes >= self.limits.max_pending_bytes:
            return 0
        return max(0, self.max_pending - self.pending)

    async def room(self) -> None:
        await self._until(lambda: self.free > 0)

    def take(self, message: Message, ack: Ack | None) -> None:
        self.pending += 1
        self.pending_bytes += _size(message)
        self._route(self, message, ack)

    def settle(self, message: Message) -> None:
        self.pending -= 1
        self.pending_bytes -= _size(message)
        self._changed.set()

    def open(self) -> None:
        self._force_room(None)
        super().open()

    async def wind_down(self, seconds: float) -> None:
        """Take no more, let pending events finish so that they are acknowledged, and close."""
        self._force_room(0)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._until(lambda: not self.pending)
        if not self.port.confirms("source"):  # what it has read already will not come again
            self._force_room(self.max_pending)
        await self.close()

    async def _run(self) -> None:
        await self.room()  # or each new connection would bring the pending events again
        await self.port.receive(self)

    def _force_room(self, room: int | None) -> None:
        self._forced_room = room
        self._changed.set()

    async def _until(self, is_true: Callable[[], bool]) -> None:
        while not is_true():
            self._changed.clear()
            await self._changed.wait()


class Destination(Connection):
    ROLE = "destination"

    def __init__(self, port: Port, stop_router: Callable[[], None]) -> None:
        super().__init__(port, stop_router)
        self.waiting = 0
        self._window = asyncio.Semaphore(port.window)
        self._not_before = 0.0
        self._sending = 0
        self._silent_since = 0.0

    def check_silence(self) -> None:
        """A frozen peer keeps its connection, and no attempt fails."""
        if self._sending and not self.fault and monotonic() > self._silent_since + _SILENT_SECONDS:
            self._report(f"it has confirmed nothing for {_SILENT_SECONDS:g} s")

    async def replace(self, port: Port) -> None:
        """The events that wait go to the new port."""
        await self.close()
        if port.window != self.port.window:
            self._window = asyncio.Semaphore(port.window)
        self.port, self._not_before = port, 0.0
        self.open()

    async def deliver(self, event: Event, on_retry: Callable[[], None]) -> None:
        """Try until the port confirms the event, or raises Rejected."""
        backoff = None
        while True:
            async with self._window:
                while not self.is_connected or self._not_before > monotonic():
                    await self._is_up.wait()
                    if (left := self._not_before - monotonic()) > 0:
                        await asyncio.sleep(min(left, 1))  # a reload may end the wait
                if not self._sending:
                    self._silent_since = monotonic()
                self._sending += 1
                try:
                    await self.port.send(event)
                except Rejected:
                    raise
                except Exception as error:
                    if isinstance(error, RetryAfter):
                        self._not_before = monotonic() + error.seconds
                    if self.is_connected:
                        self._report(self.port.explain(error))
                else:
                    if self.fault and self.is_connected:
                        self._report(None)
                    return
                finally:
                    self._sending -= 1
                    self._silent_since = monotonic()
                on_retry()
                # This much is spent in the window, which spares a failing destination a flood.
                await asyncio.sleep(_FIRST_PAUSE_SECONDS)
            backoff = backoff or pauses()
            await asyncio.sleep(next(backoff))

    async def _run(self) -> None:
        await self.port.connect(self)


def _size(message: Message) -> int:
    if not message.headers:
        return len(message.body)
    return len(message.body) + sum([len(name) + len(value) for name, value in message.headers])
