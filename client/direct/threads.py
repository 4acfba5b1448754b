"""The threads of a `Node`.

Waking another thread costs as much as a whole round trip, so the usual request wakes none. The
*leader*, which is the thread that reads the sockets, runs a handler itself. If that takes long or
waits for the node, a new thread becomes the leader, and the old one ends with its handler's work.
"""

import contextvars
import math
import selectors
import socket
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from selectors import EVENT_READ, EVENT_WRITE
from time import monotonic, sleep
from typing import TypeVar

from .core.errors import log
from .core.settings import TICK_SECONDS
from .core.waiting import Changes, Steps

T = TypeVar("T")
Job = Callable[[], object]  # it is called with the lock, and releases that around others' code

SLOW_SECONDS = 0.005  # a handler holds up the node for between one and two of these


class Threads:
    """A `Reactor`. All but `block` is called with `lock` held."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self._selector = selectors.DefaultSelector()
        self._callbacks: dict[int, dict[int, Callable[[], object]]] = {}  # by descriptor and event
        self._jobs: deque[Job] = deque()
        self._leader: threading.Thread | None = None
        self._job_count = 0
        self._is_in_job = False
        self._is_busy = threading.Event()  # wakes the watchdog
        self._is_stopped = False
        self._bell, self._clapper = socket.socketpair()
        self._clapper.setblocking(False)
        self.add_reader(self._bell.fileno(), lambda: self._bell.recv(4096))

    def start(self, tick: Callable[[], None]) -> None:
        self._tick, self._tick_at = tick, monotonic() + TICK_SECONDS
        self._replace_leader()
        threading.Thread(target=self._watch, name="tbus-watchdog", daemon=True).start()

    def stop(self) -> None:
        self._is_stopped = True
        self._is_busy.set()
        self._ring()

    def add_reader(self, fd: int, callback: Callable[[], object]) -> None:
        self._set(fd, EVENT_READ, callback)

    def add_writer(self, fd: int, callback: Callable[[], object]) -> None:
        self._set(fd, EVENT_WRITE, callback)

    def remove_reader(self, fd: int) -> None:
        self._set(fd, EVENT_READ, None)

    def remove_writer(self, fd: int) -> None:
        self._set(fd, EVENT_WRITE, None)

    def _set(self, fd: int, event: int, callback: Callable[[], object] | None) -> None:
        """The callbacks of a closed socket are emptied, so none is run for a reused number."""
        callbacks = self._callbacks.pop(fd, {})
        if callbacks:
            self._selector.unregister(fd)
        callbacks.pop(event, None)
        if callback:
            callbacks[event] = callback
        if callbacks:
            self._selector.register(fd, sum(callbacks), callbacks)
            self._callbacks[fd] = callbacks

    def run_soon(self, job: Job) -> None:
        if self._is_stopped:
            return self.run_apart(job)
        self._jobs.append(job)
        if threading.current_thread() is not self._leader:
            self._ring()

    def run_apart(self, job: Job) -> None:
        def locked() -> None:
            with self.lock:
                job()

        try:
            threading.Thread(target=locked, name="tbus-handler", daemon=True).start()
        except RuntimeError:  # the interpreter is exiting, or has all the threads that it can
            self._jobs.append(job)

    def _ring(self) -> None:
        with suppress(OSError):
            self._clapper.send(b"!")

    def _replace_leader(self) -> None:
        old, new = self._leader, threading.Thread(target=self._lead, name="tbus-node", daemon=True)
        try:
            self._leader = new
            new.start()
            self._is_in_job = False
        except RuntimeError:
            if old is None:
                raise
            self._leader = old

    def _lead(self) -> None:
        me = threading.current_thread()
        with self.lock:
            while self._leader is me:
                try:
                    if self._jobs:
                        self._run_job(me)
                    elif self._is_stopped:
                        return self._release()
                    else:
                        self._serve_sockets()
                except Exception:  # without this thread, every call would wait in vain
                    log.exception("the node has met an error of its own")

    def _release(self) -> None:
        self._leader = None
        for each in self._selector, self._bell, self._clapper:
            each.close()

    def _run_job(self, me: threading.Thread) -> None:
        self._is_in_job, self._job_count = True, self._job_count + 1
        if not self._is_busy.is_set():
            self._is_busy.set()
        try:
            contextvars.Context().run(self._jobs.popleft())
        finally:
            if self._leader is me:
                self._is_in_job = False

    def _serve_sockets(self) -> None:
        if (now := monotonic()) >= self._tick_at:
            self._tick_at = now + TICK_SECONDS
            return self._tick()
        self.lock.release()
        try:
            ready = self._selector.select(self._tick_at - now)
        finally:
            self.lock.acquire()
        for key, events in ready:
            for event in EVENT_READ, EVENT_WRITE:
                if events & event and (callback := key.data.get(event)):
                    callback()

    def _watch(self) -> None:
        while self._is_busy.wait() and not self._is_stopped:
            seen = self._job_count
            sleep(SLOW_SECONDS)
            if seen == self._job_count:
                with self.lock:
                    if seen == self._job_count and not self._is_stopped:
                        if self._is_in_job:
                            self._replace_leader()
                        self._is_busy.clear()

    def block(self, steps: Steps[T]) -> T:
        with self.lock:
            return self.run(steps)

    def run(self, steps: Steps[T]) -> T:
        try:
            while True:
                self._wait(*next(steps))
        except StopIteration as end:
            result: T = end.value
            return result
        finally:
            steps.close()

    def _wait(self, changes: Changes, deadline: float) -> None:
        if threading.current_thread() is self._leader:
            self._replace_leader()
        gate = threading.Lock()
        gate.acquire()
        changes.wakers[gate.release] = None
        seconds = -1 if deadline == math.inf else max(deadline - monotonic(), 0)
        self.lock.release()
        try:
            gate.acquire(timeout=min(seconds, threading.TIMEOUT_MAX))
        finally:
            self.lock.acquire()
            changes.wakers.pop(gate.release, None)
