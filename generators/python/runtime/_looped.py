"""A session on an asyncio loop: its transport, its timer and the tasks that run handlers."""

import asyncio
import contextlib
import inspect
import math
from collections.abc import Callable
from time import monotonic
from typing import cast

from ._connection import Options, State
from ._errors import Disconnected
from ._inbox import Lane, handler_depth
from ._outbox import BATCH_BYTES
from ._outcome import Outcome
from ._session import BURST_SECONDS, HANDLER_GRACE_SECONDS, session_for
from .wire import CLIENT_REPLY_SECONDS

_MESSAGES_A_TURN = 256


class _Link(asyncio.Protocol):
    """One socket. Once it is not the engine's `link`, its events mean nothing."""

    transport: asyncio.Transport

    def __init__(self, engine: "Looped") -> None:
        self._engine = engine
        self.is_writable = True

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        if self._engine.session.state is not State.DIALING:
            self.transport.abort()
            return
        self.transport.set_write_buffer_limits(0)  # what waits in the outbox can still be joined
        self._engine.link = self
        self._engine.session.socket_opened(monotonic())
        self._engine.turn()

    def data_received(self, data: bytes) -> None:
        if self._engine.link is self:
            self._engine.session.receive(data, monotonic())
            self._engine.turn()

    def connection_lost(self, error: Exception | None) -> None:
        if self._engine.link is self:
            self._engine.session.socket_failed(error, monotonic())
            self._engine.turn()

    def pause_writing(self) -> None:
        self.is_writable = False

    def resume_writing(self) -> None:
        self.is_writable = True
        self._engine.turn_soon()


class Looped:
    def __init__(self, options: Options) -> None:
        self.session = session_for(options)
        self.link: _Link | None = None
        self._dialer: asyncio.Task[None] | None = None
        self._runners: set[asyncio.Task[None]] = set()
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = math.inf
        self._changed = Outcome()  # never done, and woken at each turn
        self._is_turn_due = self._is_leaving = False
        self._burst_until = 0.0

    async def connect(self, clean_start: bool, keep_alive: int) -> None:
        session = self.session
        session.start(clean_start, keep_alive)
        opened, self._is_leaving = session.opened, False
        self._dialer = asyncio.create_task(self._keep_dialing(session.closed))
        try:
            await self.wait(opened)
        except asyncio.CancelledError:
            session.close(None)
            self.turn()
            raise
        opened.result()

    async def disconnect(self, code: int, reason: str, keep_session: bool = False) -> None:
        session = self.session
        is_outside = not handler_depth.get()
        if session.is_usable and is_outside:
            self._is_leaving = True
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(HANDLER_GRACE_SECONDS):
                    await self.until(lambda: session.inbox.is_idle)
        closed, was_closed = session.closed, session.closed.done
        session.stop(code, reason, monotonic(), keep_session)
        self.turn()
        await self.wait(closed)
        if is_outside:
            for runner in self._runners:
                runner.cancel()
            if self._runners and session.options.has_session:  # they hold its file
                await asyncio.wait(self._runners, timeout=HANDLER_GRACE_SECONDS)
        if not was_closed:
            closed.result()

    async def wait(self, outcome: Outcome) -> None:
        """Until it is done or the session is closed."""
        if not outcome.done and self.session.state is not State.CLOSED:
            await _woken(outcome)

    async def until(self, is_true: Callable[[], bool]) -> None:
        while not is_true():
            await _woken(self._changed)

    def send(self, now: float) -> bool:
        """A lone message leaves at once, a burst together. True if the caller should yield."""
        is_batch_full = self.session.outbox.size >= BATCH_BYTES
        if now < self._burst_until and not is_batch_full:
            self.turn_soon()
        else:
            self.turn()
        self._burst_until = monotonic() + BURST_SECONDS
        return is_batch_full

    def turn_soon(self) -> None:
        if not self._is_turn_due:
            self._is_turn_due = True
            asyncio.get_running_loop().call_soon(self.turn)

    def turn(self) -> None:
        """Do whatever the session now wants."""
        session, now = self.session, monotonic()
        self._is_turn_due = False
        session.tick(now)
        if self.link and session.needs_socket:
            self._exchange(self.link, now)
        elif self.link:
            self.link.transport.abort()
            self.link = None
        if self._dialer and session.state is State.CLOSED:
            self._dialer.cancel()
            self._dialer = None
        while session.inbox.ready:
            runner = asyncio.create_task(self._drain(session.inbox.ready.popleft()))
            self._runners.add(runner)
            runner.add_done_callback(self._runners.discard)
        self._set_timer(now)
        self._changed.wake()

    def _exchange(self, link: _Link, now: float) -> None:
        session, transport = self.session, link.transport
        while link.is_writable and not transport.is_closing():
            if not (data := session.data_to_send(now)):
                break
            transport.write(data)
        if session.state is State.LINGERING and transport.can_write_eof():
            with contextlib.suppress(OSError):
                transport.write_eof()
        is_reading = session.wants_data()
        session.set_reading(is_reading, now)
        if is_reading != transport.is_reading():
            (transport.resume_reading if is_reading else transport.pause_reading)()

    def _set_timer(self, now: float) -> None:
        is_closed = self.session.state is State.CLOSED
        deadline = math.inf if is_closed else self.session.next_deadline()
        if deadline < self._timer_at or is_closed:
            if self._timer:
                self._timer.cancel()
            self._timer, self._timer_at = None, deadline
            if not is_closed:
                self._timer = asyncio.get_running_loop().call_later(deadline - now, self._on_timer)

    def _on_timer(self) -> None:
        self._timer_at = math.inf
        self.turn()

    async def _keep_dialing(self, closed: Outcome) -> None:
        session, loop = self.session, asyncio.get_running_loop()
        try:
            while True:
                await asyncio.sleep(session.route.dial_at - monotonic())
                try:
                    async with asyncio.timeout(CLIENT_REPLY_SECONDS):
                        await loop.create_connection(lambda: _Link(self), *session.route.address)
                except (OSError, ValueError) as error:
                    session.socket_failed(error, monotonic())
                    self.turn()
                await self.until(lambda: session.state is State.DIALING)
        finally:
            if not closed.done:  # the loop is shutting down: hand the socket what it will take
                self._dialer = None
                self.turn()
                session.is_usable = False
                session.close(Disconnected("the event loop has ended"))
                self.turn()

    async def _drain(self, lane: Lane) -> None:
        session, inbox = self.session, self.session.inbox
        handler_depth.set(lane.depth)
        count = 0
        while message := inbox.next_message(lane):
            result = None
            try:
                returned = lane.handler(message)
                if returned is not None and inspect.isawaitable(returned):
                    returned = await returned
                if returned is not None and message.is_request:
                    await self.until(session.may_publish)
                result = returned
            except (Exception, asyncio.CancelledError) as error:
                task = asyncio.current_task()
                if task and task.cancelling():
                    session.handler_cut_short(lane, message)
                else:
                    session.handler_raised(lane, message, error)
            was_full, now = inbox.is_full, monotonic()
            if session.finish(lane, message, result, now):
                self.send(now)
            if was_full:
                self.turn_soon()
            count += 1
            if count % _MESSAGES_A_TURN == 0:
                try:
                    await asyncio.sleep(0)
                except asyncio.CancelledError:
                    lane.ended = True
        if not session.is_reading or self._is_leaving:
            self.turn_soon()


async def _woken(outcome: Outcome) -> None:
    future = asyncio.get_running_loop().create_future()

    def wake() -> None:
        if not future.done():
            future.set_result(None)

    outcome.waiters.append(wake)
    try:
        await future
    except asyncio.CancelledError:
        with contextlib.suppress(ValueError):
            outcome.waiters.remove(wake)
        raise
