"""The asyncio node."""

import asyncio
import inspect
import math
import weakref
from collections.abc import AsyncIterator, Coroutine
from contextvars import Context
from time import monotonic
from typing import Any, Self, TypeVar

from ..errors import TBusError
from .base_node import BaseNode
from .core.calls import Reply
from .core.engine import Engine, handling
from .core.errors import log
from .core.messages import Handler, Lane, Message, Subscription
from .core.routes import Target
from .core.settings import TICK_SECONDS, resolved
from .core.waiting import Changes, Steps

T = TypeVar("T")


class AsyncNode(BaseNode):
    """`Node` for asyncio: the same options and methods, each of them a coroutine.

    It has no thread. Handlers, plain or async, run on the loop. A task takes the place of `submit`.
    """

    async def __aenter__(self) -> Self:
        await self.connect()
        return self

    async def __aexit__(self, raised: object = None, *_: object) -> None:
        try:
            await self.close(1 if raised in (KeyboardInterrupt, asyncio.CancelledError) else None)
        except TBusError as error:
            if raised is None:
                raise
            log.error("%s", error)

    async def connect(self) -> None:
        if self._is_running:
            return
        endpoints = await asyncio.to_thread(resolved, self._settings.directory)
        self._loop = asyncio.get_running_loop()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._begin(Engine(self._settings, self._loop, self))
        self._tick(self._engine)
        await self._run(self._engine.connect(endpoints))
        self._closer = self._loop.create_task(self._close_with_the_loop(self._engine))

    async def _close_with_the_loop(self, engine: Engine) -> None:
        """`asyncio.run` cancels the tasks that are left, and waits for them."""
        try:
            await self._run(engine.wait_closed(None))
        except asyncio.CancelledError:
            if engine is self._started and self._is_running:
                await self.__aexit__(SystemExit)
            raise

    def _tick(self, engine: Engine) -> None:
        if not engine.routes.is_closed:
            self._loop.call_later(TICK_SECONDS, self._tick, engine)
            engine.tick()

    async def close(self, timeout: float | None = None) -> None:
        if engine := self._started:
            try:
                await self._run(engine.close(timeout))
            finally:
                if engine.routes.is_closed and handling.get() is not engine:
                    for task in self._tasks:
                        task.cancel()

    async def wait_closed(self, timeout: float | None = None) -> bool:
        return await self._run(self._engine.wait_closed(timeout))

    async def signal(
        self,
        topic: str,
        body: bytes = b"",
        *,
        timeout: float | None = None,
        exclusive: bool = False,
        local: bool = False,
    ) -> int:
        return await self._run(self._engine.signal(topic, body, timeout, exclusive, local))

    async def flush(self, timeout: float | None = None) -> None:
        await self._run(self._engine.peers.flush(timeout))

    async def request(
        self,
        topic: str,
        body: bytes = b"",
        *,
        timeout: float | None = None,
        exclusive: bool = False,
    ) -> bytes:
        calls, call = self._engine.calls, self._engine.call(topic, body, timeout)
        await self._run(calls.start(call, exclusive))
        return await self._run(calls.only_reply(call))

    def replies(
        self,
        topic: str,
        body: bytes = b"",
        *,
        multi_target: bool = False,
        multi_result: bool = True,
        timeout: float | None = None,
        exclusive: bool = False,
    ) -> AsyncIterator[Reply]:
        """For `async for`. The request is sent when that begins."""
        engine = self._engine
        call = engine.call(topic, body, timeout, multi_target, multi_result)

        async def each_reply() -> AsyncIterator[Reply]:
            await self._run(engine.calls.start(call, exclusive))
            while reply := await self._run(engine.calls.next_reply(call)):
                yield reply

        weakref.finalize(found := each_reply(), call.abandon)
        return found

    async def subscribe(
        self,
        topic: str,
        handler: Handler | None = None,
        *,
        exclusive: bool = False,
        no_subtopics: bool = False,
    ) -> Subscription:
        steps = self._engine.subscribe(
            topic, handler, request=False, exclusive=exclusive, no_subtopics=no_subtopics
        )
        return await self._run(steps)

    async def provide(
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
        steps = self._engine.subscribe(
            topic,
            handler,
            request=True,
            priority=priority,
            exclusive=exclusive,
            no_subtopics=no_subtopics,
            persist=persist,
            concurrency=concurrency,
        )
        return await self._run(steps)

    async def receive(self, subscription: Subscription, timeout: float | None = None) -> Message:
        return await self._run(self._engine.inbox.receive(subscription, timeout))

    async def unsubscribe(self, subscription: Subscription) -> None:
        self._engine.registration.unsubscribe(subscription)

    async def lookup(self, topic: str) -> list[Target]:
        return await self._run(self._engine.lookup(topic))

    async def _run(self, steps: Steps[T]) -> T:
        try:
            while True:
                await self._wait(*next(steps))
        except StopIteration as end:
            result: T = end.value
            return result
        finally:
            steps.close()

    async def _wait(self, changes: Changes, deadline: float) -> None:
        woken = self._loop.create_future()

        def wake() -> None:
            if not woken.done():
                woken.set_result(None)

        changes.wakers[wake] = None
        timer = self._loop.call_later(deadline - monotonic(), wake) if deadline < math.inf else None
        try:
            await woken
        finally:
            changes.wakers.pop(wake, None)
            if timer:
                timer.cancel()

    def _perform(self, steps: Steps[Any]) -> Any:
        """They begin at once, so that a plain handler, which cannot await, can reply too."""
        if next(steps, None):
            return self._start(self._run(steps))
        (done := self._loop.create_future()).set_result(None)
        return done

    def _start(self, work: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        task = self._loop.create_task(work, context=Context())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def _start_handler(self, lane: Lane) -> None:
        self._start(self._handle_all(self._engine, lane))

    async def _handle_all(self, engine: Engine, lane: Lane) -> None:
        inbox, handler, task = engine.inbox, lane.handler, asyncio.current_task()
        assert handler is not None and task
        handling.set(engine)
        try:
            while message := inbox.next_message(lane):
                try:
                    result = handler(message)
                    if result is not None and inspect.isawaitable(result):
                        result = await result
                except (Exception, asyncio.CancelledError) as error:
                    if task.cancelling():
                        raise
                    result = error
                await self._run(inbox.finish(message, result))
        finally:
            inbox.handler_ended(lane)
