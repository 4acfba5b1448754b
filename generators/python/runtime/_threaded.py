"""A session behind a lock, with the threads that serve it and the ways to wait for it."""

import atexit
import contextlib
import os
import threading
from collections.abc import Callable
from time import monotonic

from ._connection import Options, State
from ._errors import TBusError
from ._inbox import Handler, Lane, Message, handler_depth
from ._outcome import Outcome
from ._pump import Pump
from ._requests import Request
from ._session import BURST_SECONDS, HANDLER_GRACE_SECONDS, session_for
from ._workers import Workers
from .wire import DisconnectReason

_connected: set["Threaded"] = set()


class Threaded:
    def __init__(self, options: Options) -> None:
        self.session = session_for(options)
        # Re-entrant, so that a signal handler can disconnect.
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._workers = Workers(self.session, self._lock, self._on_result, self._on_progress)
        self._pump: Pump | None = None
        self._burst_until = 0.0

    def connect(self, clean_start: bool, keep_alive: int) -> None:
        session = self.session
        with self._lock:
            self._changed.wait_for(lambda: self._pump is None or session.state is not State.CLOSED)
            session.start(clean_start, keep_alive)
            opened = session.opened
            try:
                pump = Pump(session, self._changed, self._on_turn)
                pump.thread.start()
                self._pump = pump
                _connected.add(self)
                self._changed.wait_for(lambda: opened.done)
            except BaseException:
                session.close(None)
                self._wake()
                raise
        opened.result()

    def disconnect(self, code: int, reason: str, keep_session: bool = False) -> None:
        session = self.session
        with self._lock:
            if session.is_usable and not handler_depth.get():
                self._changed.wait_for(lambda: session.inbox.is_idle, HANDLER_GRACE_SECONDS)
            closed, was_closed = session.closed, session.closed.done
            session.stop(code, reason, monotonic(), keep_session)
            self._wake()
            self._changed.wait_for(lambda: closed.done)
            # A thread that is dialling cannot be interrupted, and ends by itself.
            self._changed.wait_for(lambda: self._pump is None or session.closed is not closed, 1)
        if not was_closed:
            closed.result()

    def wait_closed(self, timeout: float | None) -> bool:
        with self._lock:
            closed = self.session.closed
            if not self._changed.wait_for(lambda: closed.done, timeout):
                return False
        closed.result()
        return True

    def subscribe(self, topic_filter: str, handler: Handler) -> None:
        self._change(lambda: self.session.subscribe(topic_filter, handler, monotonic()))

    def unsubscribe(self, topic_filter: str) -> None:
        self._change(lambda: self.session.unsubscribe(topic_filter, monotonic()))

    def publish(self, topic: str, payload: bytes, priority: bool, timeout: float) -> None:
        session = self.session
        with self._lock:
            if not session.may_publish():
                self._changed.wait_for(session.may_publish)
            now = monotonic()
            session.publish(topic, payload, priority, timeout, now)
            self._send(now)

    def request(
        self, topic: str, payload: bytes, priority: bool, timeout: float, store: bool
    ) -> Request:
        with self._lock:
            self._changed.wait_for(self.session.may_request)
            now = monotonic()
            request = self.session.request(topic, payload, priority, timeout, now, store)
            self._send(now)
        return request

    def find(self, packet_id: int) -> Request:
        with self._lock:
            request = self.session.requests.find(packet_id, monotonic())
            if request.topic is None:
                self._wake()  # its timer may be new
        return request

    def response(self, request: Request) -> bytes:
        self._wait(request)
        with self._lock:
            return self.session.collect(request)

    def cancel(self, packet_id: int) -> None:
        with self._lock:
            self.session.cancel(packet_id, monotonic())
            self._flush()
            self._changed.notify_all()

    def abandon(self, request: Request) -> None:
        with self._lock:
            self.session.abandon(request)
            self._flush()
            self._changed.notify_all()

    def _change(self, begin: Callable[[], Outcome]) -> None:
        with self._lock:
            self._changed.wait_for(self.session.may_subscribe)
            outcome = begin()
            self._workers.attend()  # a session may have kept messages for this handler
            self._flush()
        self._wait(outcome)
        outcome.result()

    def _wait(self, outcome: Outcome) -> None:
        """Until it is done or the session is closed. A gate each, so that only one thread wakes."""
        with self._lock:
            if outcome.done or self.session.state is State.CLOSED:
                return
            gate = threading.Lock()
            gate.acquire()
            outcome.waiters.append(gate.release)
        gate.acquire()

    def _send(self, now: float) -> None:
        """A lone message leaves at once; a burst is left to the I/O thread, which joins it."""
        if now < self._burst_until:
            self._wake()
            self._burst_until = now + BURST_SECONDS
        else:
            self._flush()
            self._burst_until = monotonic() + BURST_SECONDS

    def _flush(self) -> None:
        if self._pump:
            was_full = not self.session.may_publish()
            self._pump.flush()
            if was_full:
                self._changed.notify_all()

    def _wake(self) -> None:
        if self._pump:
            self._pump.wake()

    def _on_turn(self) -> None:
        self._workers.attend()
        if self._pump and self._pump.is_finished:
            self._pump = None
            self._workers.dismiss()
            _connected.discard(self)
        self._changed.notify_all()

    def _on_result(self, lane: Lane, message: Message, result: object) -> None:
        session = self.session
        if result is not None and message.is_request:
            self._changed.wait_for(session.may_publish)
        now = monotonic()
        if session.finish(lane, message, result, now):
            self._send(now)
        if not session.is_reading and session.wants_data():
            self._wake()

    def _on_progress(self) -> None:
        if not self.session.is_reading:
            self._wake()
        self._changed.notify_all()


@atexit.register
def _disconnect_all() -> None:
    """The threads are daemons, so what is queued at exit would otherwise be lost."""
    for each in list(_connected):
        with contextlib.suppress(KeyboardInterrupt):
            try:
                each.disconnect(DisconnectReason.NORMAL, "", keep_session=True)
            except TBusError as error:
                each.session.log.error(str(error))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_connected.clear)  # the connections stay the parent's
