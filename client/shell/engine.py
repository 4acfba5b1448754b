"""What both clients are built on: a core behind a lock, and the thread that does its I/O.

Each call that may have to wait is written once, as a generator of steps that runs under the lock.
It yields what it waits for: an Outcome, or a number of seconds to wait for any change in the core.
The threaded client does the waiting in `block`, and the asyncio client in `AsyncioEngine.run`.
An exception that interrupts the wait, such as Ctrl-C, is thrown into the generator.
"""

import contextlib
import inspect
import math
import threading
from collections.abc import Callable, Generator, Mapping
from functools import partial
from time import monotonic
from typing import Any, TypeVar

from tbus.codec.wire import CLIENT_REPLY_SECONDS, DisconnectReason
from tbus.spec.protocols.tbus.capabilities import CAPABILITIES_TOPIC

from ..core.additions import Properties
from ..core.client import ClientCore
from ..core.connection import State
from ..core.forked import ForkedCore
from ..core.inbox import Handler, HandlerQueue, Message, handler_depth
from ..core.options import Options
from ..core.outcome import Outcome
from ..core.requests import Request
from ..errors import RequestFailed, TBusError, TimedOut
from ..extensions import capabilities, core_for
from . import process
from .io_thread import IoThread

T = TypeVar("T")
Steps = Generator[Outcome | float, None, T]

# A message that follows the last within this time is part of a burst, and is worth batching.
_BURST_SECONDS = 25e-6
# How long `disconnect` lets handlers finish, so that their responses are sent.
HANDLER_GRACE_SECONDS = 1.0
_LONGEST_WAIT_SECONDS = 3600.0


def until(is_true: Callable[[], object], deadline: float = math.inf) -> Steps[bool]:
    while not is_true():
        if (left := deadline - monotonic()) <= 0:
            return False
        yield min(left, _LONGEST_WAIT_SECONDS)
    return True


def _deadline(timeout: float | None) -> float:
    if timeout is not None and not timeout >= 0:
        raise ValueError(f"a timeout must be a number of seconds from 0, not {timeout}")
    return math.inf if timeout is None else monotonic() + timeout


class Engine:
    def __init__(self, options: Options) -> None:
        self.core = core_for(options)
        # Re-entrant, so that a signal handler can disconnect.
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._io: IoThread | None = None
        self._burst_until = 0.0
        process.register(self)

    def connect(self, clean_start: bool, keep_alive: int) -> Steps[None]:
        core = self.core
        yield from until(lambda: self._io is None or core.state is not State.CLOSED)
        core.start(clean_start, keep_alive)
        core.retry_until = monotonic() + core.options.connect_retry
        opened = core.opened
        process.hook_worker_exit()
        try:
            io = IoThread(core, self._changed, self._on_turn)
            io.thread.start()
            self._io = io
            yield from until(opened.is_done)
            deadline = monotonic() + CLIENT_REPLY_SECONDS  # the first payload may be a large one
            yield from until(lambda: not core.side or core.side.is_settled, deadline)
        except BaseException:
            core.close(None)
            self._wake()
            raise
        opened.result()

    def subscribe(self, topic_filter: str, handler: Handler, answers: bool = True) -> Steps[None]:
        yield from until(self.core.may_subscribe)
        yield from self._await_acknowledgement(
            self.core.subscribe(topic_filter, handler, monotonic(), answers)
        )

    def unsubscribe(self, topic_filter: str, finish: bool) -> Steps[None]:
        if finish:
            self.core.check_usable()
            yield from self._retire([topic_filter], math.inf)
            return
        yield from until(self.core.may_subscribe)
        yield from self._await_acknowledgement(self.core.unsubscribe(topic_filter, monotonic()))

    def flush(self, timeout: float | None) -> Steps[None]:
        return self._confirm(_deadline(timeout))

    def drain(self, timeout: float | None) -> Steps[None]:
        core, deadline = self.core, _deadline(timeout)
        if handler_depth.get() and core.is_usable:
            return self._leave_later(self.drain(timeout))
        core.check_usable()
        is_retired = yield from self._retire(list(core.inbox.queues), deadline)
        if not (is_retired and (yield from until(core.is_drained, deadline))):
            raise TimedOut(f"handlers or requests were still at work after {timeout:g} s")
        yield from self._confirm(deadline)
        yield from self._close(DisconnectReason.NORMAL, "", False)

    def disconnect(self, code: int, reason: str, keep_session: bool = False) -> Steps[None]:
        core, inbox = self.core, self.core.inbox
        is_kept = core.is_kept(keep_session)  # a kept session keeps its jobs too
        groups = [name for name, queue in inbox.queues.items() if queue.must_finish and not is_kept]
        if not handler_depth.get():
            yield from self._retire(groups, math.inf)
            yield from until(lambda: is_kept or self._jobs_are_done())
            if core.is_usable or core.notices.is_busy:
                yield from until(lambda: inbox.is_idle, monotonic() + HANDLER_GRACE_SECONDS)
        elif groups or (inbox.unfinished_jobs and not is_kept):
            return self._leave_later(self.disconnect(code, reason, keep_session))
        yield from self._close(code, reason, keep_session)

    def wait_closed(self, timeout: float | None) -> Steps[bool]:
        core, closed = self.core, self.core.closed
        if not (yield from until(closed.is_done, _deadline(timeout and max(timeout, 0)))):
            return False
        if closed.error:
            core.confirmations.clear_errors()
        closed.result()
        return True

    def exit_block(self, has_raised: bool) -> Steps[None]:
        """The end of a `with` block. A failure to disconnect must not hide the block's error."""
        try:
            yield from self.disconnect(DisconnectReason.NORMAL, "", keep_session=has_raised)
        except TBusError as error:
            if not has_raised:
                raise
            self.core.log.error(str(error))

    def send_request(
        self,
        topic: str,
        payload: bytes,
        priority: bool,
        timeout: float,
        store: bool,
        properties: Properties = None,
    ) -> Steps[Request]:
        if not self.core.may_request():
            yield from until(self.core.may_request)
        now = monotonic()
        request = self.core.request(topic, payload, priority, timeout, now, store, properties)
        self._send(now)
        return request

    def send_packet(self, name: str, values: Mapping[str, Any]) -> Steps[None]:
        yield from until(self.core.may_publish)
        self.core.send_packet(name, values)
        self._send(monotonic())

    def response(self, packet_id: int) -> Steps[bytes]:
        request = self.core.find(packet_id, monotonic())
        if request.topic is None:
            self._wake()  # it is from an earlier run, so its timer may be new
        if not request.done:
            yield request
        return self.core.collect(request)

    def round_trip(
        self,
        topic: str,
        payload: bytes,
        priority: bool,
        timeout: float,
        store: bool,
        properties: Properties = None,
    ) -> Steps[bytes]:
        """Send a request and wait for its response. Interrupting the wait cancels the request."""
        request = yield from self.send_request(topic, payload, priority, timeout, store, properties)
        try:
            yield request
            return self.core.collect(request)
        except GeneratorExit:
            raise  # from the garbage collector, which may run in the middle of a write
        except BaseException:
            self.core.abandon(request)
            self._write()
            self._notify()
            raise

    def capabilities(self, timeout: float) -> Steps[dict[str, Any]]:
        try:
            response = yield from self.round_trip(CAPABILITIES_TOPIC, b"", False, timeout, False)
        except (TimedOut, RequestFailed):
            return {}
        return capabilities.listed(response)

    def cancel(self, packet_id: int) -> None:
        with self._lock:
            self.core.cancel(packet_id, monotonic())
            self._write()
            self._notify()

    def locked(self, call: Callable[[ClientCore], T]) -> T:
        with self._lock:
            return call(self.core)

    def with_store(self, call: Callable[[ClientCore], T]) -> T:
        """Run a call on a session's failed messages, and then whatever it has replayed."""
        with self._lock:
            result = call(self.core)
            self._run_ready_queues()
            self._wake()
        return result

    def block(self, steps: Steps[T]) -> T:
        """Do the waiting in this thread."""
        try:
            while True:
                with self._lock:
                    step = next(steps)
                    if not isinstance(step, Outcome):
                        self._changed.wait(step)
                        continue
                    if step.done or self.core.state is State.CLOSED:
                        continue
                    # Each waiter has a lock of its own, so that no other thread is woken.
                    gate = threading.Lock()
                    gate.acquire()
                    step.waiters.append(gate.release)
                gate.acquire()
        except StopIteration as end:
            result: T = end.value
            return result
        except BaseException as error:
            self._interrupt(steps, error)
            raise

    def on_exit(self) -> None:
        """The threads are daemons, so what is queued would otherwise be lost."""
        self._quietly(self.disconnect(DisconnectReason.NORMAL, "", keep_session=True))

    def on_worker_exit(self) -> None:
        """Other threads may still be using the client, so it stays connected."""
        if self.core.is_usable and self.core.confirmations.has_unconfirmed:
            self._quietly(self.flush(CLIENT_REPLY_SECONDS))

    def on_fork(self) -> object:
        """Runs in the child. Returns any object of the parent's that must never be finalized."""
        core, options = self.core, self.core.options
        self._lock = threading.RLock()  # a thread that is gone may hold the old one
        self._changed = threading.Condition(self._lock)
        if self._io:
            process.release_in_child(self._io.sockets())
            self._io = None
        is_the_parents = core.state is not State.CLOSED or options.has_session
        if not isinstance(core, ForkedCore):
            self.core = ForkedCore(options, core.hooks) if is_the_parents else core_for(options)
        return core if options.has_session else None

    def _interrupt(self, steps: Steps[object], error: BaseException) -> None:
        """Let the steps clean up, unless the error came from them."""
        with self._lock:
            if inspect.getgeneratorstate(steps) == inspect.GEN_SUSPENDED:
                steps.throw(error)

    def _await_acknowledgement(self, outcome: Outcome) -> Steps[None]:
        self._run_ready_queues()  # a session may have kept messages for a new handler
        self._write()
        yield outcome
        outcome.result()

    def _confirm(self, deadline: float) -> Steps[None]:
        core = self.core
        while (yield from until(core.may_flush, deadline)):
            barrier = core.flush(monotonic())
            self._write()
            yield from until(partial(core.is_settled, barrier), deadline)
            if not barrier.done:
                break
            if barrier.error is None:  # otherwise its socket was lost, so send another
                return core.confirmations.raise_any(with_possible_loss=True)
        raise TimedOut("the broker has not confirmed all that was sent")

    def _retire(self, filters: list[str], deadline: float) -> Steps[bool]:
        """End these subscriptions, whose handlers get all that is still on its way."""
        core, outcomes = self.core, []
        for topic_filter in filters:
            yield from until(core.may_subscribe)
            if core.is_usable:
                outcomes.append(core.retire(topic_filter, monotonic()))
                self._write()
        return (yield from until(lambda: all(each.done for each in outcomes), deadline))

    def _close(self, code: int, reason: str, keep_session: bool) -> Steps[None]:
        core = self.core
        if core.has_backlog():
            deadline = monotonic() + CLIENT_REPLY_SECONDS
            yield from until(lambda: core.state in (State.OPEN, State.CLOSED), deadline)
            yield from until(lambda: core.state is not State.OPEN or core.may_flush())
        closed, was_closed = core.closed, core.closed.done
        core.stop(code, reason, monotonic(), keep_session)
        self._wake()
        self._notify()  # a `connect` must not wait for a dial that hangs
        yield from until(closed.is_done)
        # A thread that is dialling cannot be interrupted, and ends by itself.
        yield from until(lambda: not self._io or core.closed is not closed, monotonic() + 1)
        if not was_closed and closed.error:
            core.confirmations.clear_errors()
            closed.result()
        core.confirmations.raise_any(with_possible_loss=False)

    def _leave_later(self, steps: Steps[None]) -> None:
        """Run the steps in a new thread: a handler cannot wait for the messages behind its own."""
        threading.Thread(target=self._quietly, args=[steps], name="tbus-leave", daemon=True).start()

    def _quietly(self, steps: Steps[None]) -> None:
        with contextlib.suppress(KeyboardInterrupt):
            try:
                self.block(steps)
            except TBusError as error:
                self.core.log.error(str(error))

    def _send(self, now: float) -> None:
        """A lone message leaves at once; a burst waits a moment, and is joined."""
        if now < self._burst_until:
            self._send_later()
            self._burst_until = now + _BURST_SECONDS
        else:
            self._write()
            self._burst_until = monotonic() + _BURST_SECONDS

    def _send_later(self) -> None:
        if self._io:
            self._io.wake()

    def _write(self) -> None:
        if self._io:
            was_full = not self.core.may_publish()
            self._io.flush()
            if was_full:
                self._notify()

    def _wake(self) -> None:
        if self._io:
            self._io.wake()

    def _run_ready_queues(self) -> None:
        """Have the handlers run whose queues are ready."""
        raise NotImplementedError

    def _jobs_are_done(self) -> bool:
        return not self.core.inbox.unfinished_jobs

    def _notify(self) -> None:
        self._changed.notify_all()

    def _on_turn(self) -> None:
        self._run_ready_queues()
        if self._io and self._io.is_finished:
            self._io = None
        self._notify()

    def _on_result(self, queue: HandlerQueue, message: Message, result: object) -> None:
        core, now = self.core, monotonic()
        if core.finish(queue, message, result, now):
            self._send(now)
        if not core.is_reading and core.wants_data():
            self._wake()
        if queue.must_finish and not core.inbox.unfinished_jobs:
            self._notify()

    def _on_queue_done(self) -> None:
        if not self.core.is_reading or self.core.inbox.needs_tick:
            self._wake()
        self._notify()
