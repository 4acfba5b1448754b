"""The threads that run handlers: one for each that is at work, so none waits on another."""

import contextlib
import contextvars
import inspect
import threading
from collections.abc import Awaitable, Callable
from time import monotonic

from ._inbox import Lane, Message, handler_depth
from ._session import Session

_IDLE_SECONDS = 10.0


class Workers:
    """Callers hold `lock`."""

    def __init__(
        self,
        session: Session,
        lock: threading.RLock,
        on_result: Callable[[Lane, Message, object], None],
        on_progress: Callable[[], None],
    ) -> None:
        self._session = session
        self._lock = lock
        self._on_result = on_result
        self._on_progress = on_progress
        self._work = threading.Condition(lock)
        self._idle = 0
        self._is_called = False  # a thread is on its way to the next ready lane
        self.is_inherited = False  # this is the child of a fork

    def attend(self) -> None:
        """Call one thread, which calls the next, so that quick handlers share a few."""
        if self._is_called or not self._session.inbox.ready:
            return
        if self._idle:
            self._work.notify()
            self._is_called = True
            return
        # With no thread to be had, the lane waits for one that is at work.
        with contextlib.suppress(RuntimeError):
            threading.Thread(target=self._run, name="tbus-handler", daemon=True).start()
            self._is_called = True

    def stand_in(self) -> None:
        """Run in this thread what no other can be started for, as at exit from Python 3.12 on."""
        self.attend()
        ready = self._session.inbox.ready
        while ready and not self._is_called:
            contextvars.copy_context().run(self._drain, ready.popleft())

    def dismiss(self) -> None:
        self._work.notify_all()

    def _run(self) -> None:
        session, ready = self._session, self._session.inbox.ready
        self._lock.acquire()
        try:
            self._is_called = False
            while True:
                while ready:
                    lane = ready.popleft()
                    self.attend()
                    self._drain(lane)
                if not session.is_usable:
                    return
                leave_at = monotonic() + _IDLE_SECONDS
                self._idle += 1
                self._work.wait(_IDLE_SECONDS)
                self._idle -= 1
                self._is_called = False
                if not ready and monotonic() >= leave_at:
                    return
        finally:
            if not self.is_inherited:
                self._lock.release()

    def _drain(self, lane: Lane) -> None:
        inbox = self._session.inbox
        handler_depth.set(lane.depth)
        while message := inbox.next_message(lane):
            self._lock.release()
            try:
                result = lane.handler(message)
                if result is not None and inspect.isawaitable(result):
                    result = _run_to_its_end(result)
            except BaseException as error:  # even sys.exit() must not strand the lane
                if self.is_inherited:
                    raise
                self._session.handler_raised(lane, message, error)
                result = None
            if self.is_inherited:
                raise SystemExit  # the handler has forked, and the messages are the parent's
            self._lock.acquire()
            self._on_result(lane, message, result)
        self._on_progress()


def _run_to_its_end(awaitable: Awaitable[object]) -> object:
    import asyncio

    async def awaited() -> object:
        return await awaitable

    return asyncio.run(awaited())
