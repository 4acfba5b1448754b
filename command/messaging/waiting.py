"""The main thread only waits, so that it can notice Ctrl-C, a lost connection and a deadline."""

import math
import time
from collections.abc import Callable
from queue import SimpleQueue
from threading import Thread

from .bus import Bus, Received

_POLL_SECONDS = 0.02
BACKLOG_BYTES = 64 << 20
_OVERHEAD_BYTES = 256  # about what Python needs for a message, beside its topic and payload


class Ending:
    """How a job on another thread has ended."""

    def __init__(self) -> None:
        self._outcomes: SimpleQueue[Exception | None] = SimpleQueue()

    @property
    def is_reached(self) -> bool:
        return not self._outcomes.empty()

    def reach(self, error: Exception | None = None) -> None:
        self._outcomes.put(error)

    def after(self, job: Callable[[], None]) -> None:
        """Run the job on a new thread, and end with it."""

        def run() -> None:
            try:
                job()
            except Exception as error:
                self.reach(error)
            else:
                self.reach()

        Thread(target=run, daemon=True).start()

    def wait(
        self, bus: Bus, seconds: float | None = None, check: Callable[[], None] = lambda: None
    ) -> None:
        deadline = math.inf if seconds is None else time.monotonic() + seconds
        while not self.is_reached and time.monotonic() < deadline:
            bus.wait_closed(_POLL_SECONDS)
            check()

    def raise_any(self) -> None:
        if self.is_reached and (error := self._outcomes.get()):
            raise error


class Backlog:
    """Runs a handler on a thread of its own, and drops what is too much for it.

    A broker slows publishers down for a reader that falls behind, which a watcher must not cause.
    """

    def __init__(
        self, handler: Callable[[Received], object], on_drop: Callable[[int], None]
    ) -> None:
        self._handler, self._on_drop = handler, on_drop
        self._queue: SimpleQueue[Received | None] = SimpleQueue()
        self._added = self._handled = self._dropped = 0  # each is written by one thread only
        self._thread = Thread(target=self._run, daemon=True)
        self._thread.start()

    def add(self, message: Received) -> None:
        if self._added - self._handled > BACKLOG_BYTES:
            self._dropped += 1
        else:
            self._added += _size(message)
            self._queue.put(message)

    def finish(self) -> None:
        self._queue.put(None)
        self._thread.join()

    def _run(self) -> None:
        told, next_telling = 0, 0.0
        while message := self._queue.get():
            if self._dropped > told and (self._queue.empty() or time.monotonic() > next_telling):
                told, next_telling = self._dropped, time.monotonic() + 1
                self._on_drop(told)
            self._handler(message)
            self._handled += _size(message)
        if self._dropped > told:
            self._on_drop(self._dropped)


def _size(message: Received) -> int:
    return len(message.topic) + len(message.payload) + _OVERHEAD_BYTES
