"""The threads that run handlers: one for each running handler, so none waits for another."""

import contextlib
import contextvars
import inspect
import threading
from collections.abc import Awaitable, Callable
from time import monotonic

from ..core.client import ClientCore
from ..core.inbox import HandlerQueue, Message, handler_depth

_IDLE_SECONDS = 10.0


class Workers:
    """Callers hold `lock`."""

    def __init__(
        self,
        core: ClientCore,
        lock: threading.RLock,
        changed: threading.Condition,
        on_result: Callable[[HandlerQueue, Message, object], None],
        on_progress: Callable[[], None],
    ) -> None:
        self._core = core
        self._lock = lock
        self._changed = changed
        self._on_result = on_result
        self._on_progress = on_progress
        self._work = threading.Condition(lock)
        self._idle = 0
        self._is_scheduled = False  # a thread has been woken or started for the next ready queue
        self.is_inherited = False  # this is the child of a fork

    def start_if_needed(self) -> None:
        """Wake one thread, which wakes the next, so that quick handlers share a few threads."""
        if self._is_scheduled or not self._core.inbox.ready:
            return
        if self._idle:
            self._work.notify()
            self._is_scheduled = True
            return
        # If no thread can be started, the queue waits until a running one is free.
        with contextlib.suppress(RuntimeError):
            threading.Thread(target=self._run, name="tbus-handler", daemon=True).start()
            self._is_scheduled = True

    def run_here_if_needed(self) -> None:
        """Run the handlers in this thread if no other can start, as at exit from Python 3.12 on."""
        self.start_if_needed()
        ready = self._core.inbox.ready
        while ready and not self._is_scheduled:
            contextvars.copy_context().run(self._drain, ready.popleft())

    def wake_idle(self) -> None:
        self._work.notify_all()

    def _run(self) -> None:
        core, ready = self._core, self._core.inbox.ready
        self._lock.acquire()
        try:
            self._is_scheduled = False
            while True:
                while ready:
                    queue = ready.popleft()
                    self.start_if_needed()
                    self._drain(queue)
                if not core.is_usable:
                    return
                leave_at = monotonic() + _IDLE_SECONDS
                self._idle += 1
                self._work.wait(_IDLE_SECONDS)
                self._idle -= 1
                self._is_scheduled = False
                if not ready and monotonic() >= leave_at:
                    return
        finally:
            if not self.is_inherited:
                self._lock.release()

    def _drain(self, queue: HandlerQueue) -> None:
        inbox = self._core.inbox
        handler_depth.set(queue.depth)
        while message := inbox.next_message(queue):
            self._lock.release()
            try:
                result = queue.handler(message)
                if result is not None and type(result) is not bytes and inspect.isawaitable(result):
                    result = _run_to_its_end(result)
            except BaseException as error:  # even sys.exit() must not stop the queue for good
                if self.is_inherited:
                    raise
                self._core.handler_raised(queue, message, error)
                result = None
            if self.is_inherited:
                raise SystemExit  # the handler has forked, and the messages are the parent's
            self._lock.acquire()
            if result is not None and message.is_request and not self._core.may_publish():
                self._changed.wait_for(self._core.may_publish)
            self._on_result(queue, message, result)
        self._on_progress()


def _run_to_its_end(awaitable: Awaitable[object]) -> object:
    import asyncio

    async def awaited() -> object:
        return await awaitable

    return asyncio.run(awaited())
