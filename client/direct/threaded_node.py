"""The threaded node."""

import inspect
import weakref
from collections.abc import Iterator
from concurrent.futures import Future
from functools import partial
from typing import Any, Self

from ..errors import TBusError
from .base_node import BaseNode
from .core.calls import Call, Reply
from .core.engine import Engine, handling
from .core.errors import log
from .core.messages import Handler, Lane, Message, Subscription
from .core.routes import Target
from .core.settings import resolved
from .core.waiting import Steps
from .threads import SLOW_SECONDS, Threads


class Node(BaseNode):
    """A node of the peer-to-peer bus. Any thread may call any method, and so may a handler."""

    _threads: Threads

    def __enter__(self) -> Self:
        """Connect, unless that has been done. Leaving the block closes the node."""
        self.connect()
        return self

    def __exit__(self, raised: object = None, *_: object) -> None:
        try:
            self.close(timeout=1 if raised is KeyboardInterrupt else None)
        except TBusError as error:
            if raised is None:
                raise
            log.error("%s", error)

    def connect(self) -> None:
        """Open the listeners and register with the directory, or raise Disconnected or TimedOut."""
        if self._is_running:
            return
        endpoints, threads = resolved(self._settings.directory), Threads()
        self._threads = threads
        self._begin(Engine(self._settings, threads, self))
        with threads.lock:
            threads.start(self._engine.tick)
            try:
                threads.run(self._engine.connect(endpoints))
            except BaseException:
                threads.stop()
                raise

    def close(self, timeout: float | None = None) -> None:
        """Unsubscribe, handle what has arrived, send what is queued, and close every socket.

        Raises Undelivered if a message is lost, now or since the last `flush`. Without a
        `timeout`, it gives up only when nothing has moved for the node's own.
        """
        if engine := self._started:
            threads = self._threads
            with threads.lock:
                try:
                    threads.run(engine.close(timeout))
                finally:
                    if engine.routes.is_closed:
                        threads.stop()

    def _at_exit(self, is_worker: bool) -> None:
        if self._is_running:  # a worker of `multiprocessing` has not yet joined its other threads
            self.flush() if is_worker else self.close()

    def wait_closed(self, timeout: float | None = None) -> bool:
        """Wait until some other thread or a handler has closed the node. False on timeout."""
        steps = self._engine.wait_closed(timeout)
        return self._threads.block(steps)

    def signal(
        self,
        topic: str,
        body: bytes = b"",
        *,
        timeout: float | None = None,
        exclusive: bool = False,
        local: bool = False,
    ) -> int:
        """Send a signal to every matching subscription, and return how many those are.

        It blocks for a lookup, and while `max_out_bytes` are unsent. With a `timeout`, a signal
        that has not left by then is dropped. `exclusive` raises Ambiguous for more than one
        recipient, and `local` keeps to this node's own subscriptions.
        """
        steps = self._engine.signal(topic, body, timeout, exclusive, local)
        return self._threads.block(steps)

    def flush(self, timeout: float | None = None) -> None:
        """Wait until every signal has reached its subscriber's socket.

        Raises Undelivered if one was lost since the last call, or TimedOut.
        """
        self._perform(self._engine.peers.flush(timeout))

    def request(
        self,
        topic: str,
        body: bytes = b"",
        *,
        timeout: float | None = None,
        exclusive: bool = False,
    ) -> bytes:
        """Ask the best provider, and return its reply.

        Raises NoResponder, NoReply, ResponderGone or TimedOut; with `exclusive`, Ambiguous.
        """
        engine, threads = self._engine, self._threads
        call = engine.call(topic, body, timeout)
        call.is_attended = True
        with threads.lock:
            threads.run(engine.calls.start(call, exclusive))
            self._read_reply(call)
            return threads.run(engine.calls.only_reply(call))

    def _read_reply(self, call: Call) -> None:
        """A quick reply is read by the thread that wants it, which then need not be woken."""
        for peer in [*call.legs.values()]:
            link = peer.link
            try:
                if link.is_connected and len(peer.legs) == 1 and not (link.is_lent or link.queue):
                    link.is_lent = True
                    link.watch()
                    self._threads.lock.release()
                    try:
                        link.poller.poll(SLOW_SECONDS * 1000)
                    finally:
                        self._threads.lock.acquire()
                        link.is_lent = False
                    link.read()
            finally:
                if peer.legs:  # if not, the reactor gets it back at its next tick
                    link.watch()

    def submit(
        self,
        topic: str,
        body: bytes = b"",
        *,
        timeout: float | None = None,
        exclusive: bool = False,
    ) -> "Future[bytes]":
        """Like `request`, but return once it is sent. The future takes callbacks, and
        `concurrent.futures.as_completed` makes a queue of many."""
        call, future = self._engine.call(topic, body, timeout), Future[bytes]()
        future.set_running_or_notify_cancel()
        threads = self._threads

        def settle() -> None:
            threads.lock.release()
            try:
                if call.error:
                    future.set_exception(call.error)
                else:
                    future.set_result(call.replies[0].body)
            finally:
                threads.lock.acquire()

        call.on_done = lambda _: threads.run_soon(settle)
        try:
            threads.block(self._engine.calls.start(call, exclusive))
        except TBusError as error:
            if isinstance(error, ValueError):
                raise
            future.set_exception(error)
        return future

    def replies(
        self,
        topic: str,
        body: bytes = b"",
        *,
        multi_target: bool = False,
        multi_result: bool = True,
        timeout: float | None = None,
        exclusive: bool = False,
    ) -> Iterator[Reply]:
        """Send a request now, and yield its replies as they come, all within `timeout`.

        `multi_target` asks every provider, and `multi_result` lets each give many replies. If one
        fails, the others' replies are yielded before its error is raised.
        """
        engine, threads = self._engine, self._threads
        call = engine.call(topic, body, timeout, multi_target, multi_result)
        threads.block(engine.calls.start(call, exclusive))

        def each_reply() -> Iterator[Reply]:
            while reply := threads.block(engine.calls.next_reply(call)):
                yield reply

        weakref.finalize(found := each_reply(), call.abandon)
        return found

    def subscribe(
        self,
        topic: str,
        handler: Handler | None = None,
        *,
        exclusive: bool = False,
        no_subtopics: bool = False,
    ) -> Subscription:
        """Call `handler` with each signal that matches, one at a time and in order.

        That holds across all its subscriptions. Once this returns, every sender knows of the new
        one. Raises SubscriptionRefused.
        """
        steps = self._engine.subscribe(
            topic, _plain(handler), request=False, exclusive=exclusive, no_subtopics=no_subtopics
        )
        return self._threads.block(steps)

    def provide(
        self,
        topic: str,
        handler: Handler | None = None,
        *,
        priority: int = 0,
        exclusive: bool = False,
        no_subtopics: bool = False,
        persist: float = 0,
        concurrency: int = 1,
    ) -> Subscription:
        """Answer each matching request with the bytes that `handler` returns.

        None or an exception gives NoReply. For `persist` seconds after this node has gone,
        requests wait for one with the same `id`. Up to `concurrency` handlers run at once.
        """
        steps = self._engine.subscribe(
            topic,
            _plain(handler),
            request=True,
            priority=priority,
            exclusive=exclusive,
            no_subtopics=no_subtopics,
            persist=persist,
            concurrency=concurrency,
        )
        return self._threads.block(steps)

    def receive(self, subscription: Subscription, timeout: float | None = None) -> Message:
        """The next message of a subscription that has no handler, or TimedOut."""
        steps = self._engine.inbox.receive(subscription, timeout)
        return self._threads.block(steps)

    def unsubscribe(self, subscription: Subscription) -> None:
        """End it now, even if it persists. Its handler is not started again."""
        registration = self._engine.registration
        with self._threads.lock:
            registration.unsubscribe(subscription)

    def lookup(self, topic: str) -> list[Target]:
        """The subscriptions that match, the best provider first. `a.*` lists all in `a`."""
        steps = self._engine.lookup(topic)
        return self._threads.block(steps)

    def _perform(self, steps: Steps[Any]) -> Any:
        return self._threads.block(steps)

    def _start_handler(self, lane: Lane) -> None:
        threads = self._threads
        start = threads.run_apart if lane.concurrency > 1 else threads.run_soon
        start(partial(_handle_all, self._engine, threads, lane))


def _handle_all(engine: Engine, threads: Threads, lane: Lane) -> None:
    inbox, handler = engine.inbox, lane.handler
    assert handler is not None
    handling.set(engine)
    try:
        while message := inbox.next_message(lane):
            threads.lock.release()
            try:
                result = handler(message)
            except BaseException as error:
                result = error
            threads.lock.acquire()
            threads.run(inbox.finish(message, result))
    finally:
        inbox.handler_ended(lane)


def _plain(handler: Handler | None) -> Handler | None:
    if inspect.iscoroutinefunction(handler):
        raise TypeError("an async handler needs an AsyncNode")
    return handler
