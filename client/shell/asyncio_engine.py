"""The engine for asyncio: callers await, and handlers run on the loop.

The I/O stays on its own thread, so that whatever blocks the loop cannot stop the pings.
"""

import asyncio
import contextlib
import contextvars
import inspect
from collections.abc import Callable
from time import monotonic
from typing import TypeVar

from tbus.codec.wire import DisconnectReason

from ..core.additions import Properties
from ..core.connection import State
from ..core.inbox import HandlerQueue, handler_depth
from ..core.options import Options
from ..core.outbox import BATCH_BYTES
from ..core.outcome import Outcome
from ..errors import TBusError
from .engine import HANDLER_GRACE_SECONDS, Engine, Steps, until

T = TypeVar("T")

_MESSAGES_BETWEEN_YIELDS = 256


class AsyncioEngine(Engine):
    _loop: asyncio.AbstractEventLoop
    _context: contextvars.Context

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._runners: set[asyncio.Task[None]] = set()
        self._guard: asyncio.Task[None] | None = None
        self._any_change = Outcome()  # never done
        self._is_scheduled = False  # the loop has been asked to run the ready queues
        self._is_write_due = False

    async def run(self, steps: Steps[T]) -> T:
        """Do the waiting in this task."""
        try:
            while True:
                with self._lock:
                    step = next(steps)
                    if isinstance(step, Outcome):
                        if step.done or self.core.state is State.CLOSED:
                            continue
                        outcome, seconds = step, None
                    else:
                        outcome, seconds = self._any_change, step
                    woken, wake = _future()
                    outcome.waiters.append(wake)
                try:
                    if seconds is None:
                        await woken
                    else:
                        async with asyncio.timeout(seconds):
                            await woken
                except (TimeoutError, asyncio.CancelledError) as error:
                    with self._lock, contextlib.suppress(ValueError):
                        outcome.waiters.remove(wake)
                    if not isinstance(error, TimeoutError):
                        raise
        except StopIteration as end:
            result: T = end.value
            return result
        except BaseException as error:
            self._interrupt(steps, error)
            raise

    async def open(self, clean_start: bool, keep_alive: int) -> None:
        if self.core.state is State.CLOSED:
            self._loop, self._context = asyncio.get_running_loop(), contextvars.copy_context()
            self._is_scheduled = self._is_write_due = False
        await self.run(self.connect(clean_start, keep_alive))
        self._guard = asyncio.create_task(self._close_with_the_loop())
        await asyncio.sleep(0)  # a task that is canceled before it starts runs no code

    async def leave(self, steps: Steps[None]) -> None:
        """Run `disconnect` or `drain`, and then stop the handlers that are left."""
        try:
            await self.run(steps)
        finally:
            if self.core.state is State.CLOSED and not handler_depth.get():
                await self._stop_handlers()

    async def publish(
        self, topic: str, payload: bytes, priority: bool, timeout: float, properties: Properties
    ) -> None:
        core = self.core
        if not core.may_publish():
            await self.run(until(core.may_publish))
        with self._lock:
            now = monotonic()
            must_send = core.publish(topic, payload, priority, timeout, now, properties)
            is_batch_full = core.outbox.size >= BATCH_BYTES
            if must_send:
                self._send(now)
        if is_batch_full:
            await asyncio.sleep(0)

    def on_exit(self) -> None:
        """No loop is left to run handlers, so none is waited for."""
        self._quietly(self._close(DisconnectReason.NORMAL, "", True))

    def on_fork(self) -> object:
        self._any_change, self._runners = Outcome(), set()
        return super().on_fork()

    async def _close_with_the_loop(self) -> None:
        core = self.core
        try:
            await self.run(self._until_closed())
        except asyncio.CancelledError:
            try:
                await self.run(self._close(DisconnectReason.NORMAL, "", True))
            except TBusError as error:
                core.log.error(str(error))
            raise

    def _until_closed(self) -> Steps[None]:
        yield self.core.closed

    async def _stop_handlers(self) -> None:
        for runner in self._runners:
            runner.cancel()
        if self._runners and self.core.options.has_session:  # they hold its file
            await asyncio.wait(self._runners, timeout=HANDLER_GRACE_SECONDS)

    def _send_later(self) -> None:
        """Write from the loop's thread. Handing each message to the I/O thread halves the rate."""
        if self.core.outbox.size >= BATCH_BYTES:
            self._write()
        elif not self._is_write_due:
            self._is_write_due = True
            asyncio.get_running_loop().call_soon(self._write_due)

    def _write_due(self) -> None:
        with self._lock:
            self._is_write_due = False
            self._write()

    def _notify(self) -> None:
        super()._notify()
        self._any_change.wake()

    def _run_ready_queues(self) -> None:
        if self.core.inbox.ready and not self._is_scheduled:
            self._is_scheduled = True
            with contextlib.suppress(RuntimeError):  # the loop is closed
                self._loop.call_soon_threadsafe(self._start_runners, context=self._context)

    def _start_runners(self) -> None:
        with self._lock:
            self._is_scheduled = False
            ready = self.core.inbox.ready
            while ready:
                runner = asyncio.create_task(self._run_queue(ready.popleft()))
                self._runners.add(runner)
                runner.add_done_callback(self._runners.discard)

    async def _run_queue(self, queue: HandlerQueue) -> None:
        core, count = self.core, 0
        handler_depth.set(queue.depth)
        while core is self.core:  # or this is the child of a fork
            with self._lock:
                if not (message := core.inbox.next_message(queue)):
                    return self._on_queue_done()
            result = None
            try:
                returned = queue.handler(message)
                if (
                    returned is not None
                    and type(returned) is not bytes
                    and inspect.isawaitable(returned)
                ):
                    returned = await returned
                if returned is not None and message.is_request and not core.may_publish():
                    await self.run(until(core.may_publish))
                result = returned
            except (Exception, asyncio.CancelledError) as error:
                task = asyncio.current_task()
                if task and task.cancelling():
                    core.handler_canceled(queue, message)
                else:
                    core.handler_raised(queue, message, error)
            if core is self.core:
                with self._lock:
                    self._on_result(queue, message, result)
            count += 1
            if count % _MESSAGES_BETWEEN_YIELDS == 0:
                try:
                    await asyncio.sleep(0)
                except asyncio.CancelledError:
                    queue.ended = True


def _future() -> tuple["asyncio.Future[None]", Callable[[], None]]:
    """A future, and a function by which any thread ends it."""
    loop = asyncio.get_running_loop()
    future = loop.create_future()

    def end() -> None:
        if not future.done():
            future.set_result(None)

    def wake() -> None:
        with contextlib.suppress(RuntimeError):  # the loop is closed
            loop.call_soon_threadsafe(end)

    return future, wake
