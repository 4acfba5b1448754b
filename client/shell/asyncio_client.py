"""The asyncio client."""

from collections.abc import Awaitable, Callable
from typing import Any, Self, TypeVar

from tbus.codec.wire import DEFAULT_KEEP_ALIVE, WATCH_PREFIX, DisconnectReason

from ..core.additions import Properties
from ..core.inbox import Message
from ..extensions import capabilities
from ..typed import RequestT, ResponseT, Service, Topic
from . import handlers
from .asyncio_engine import AsyncioEngine
from .base_client import BaseClient

T = TypeVar("T")


class AsyncTBusClient(BaseClient[AsyncioEngine]):
    """`TBusClient` for asyncio: the same options and methods, each of them a coroutine.

    Handlers run on the loop. One that blocks holds up the loop, but not the connection.
    """

    _ENGINE = AsyncioEngine

    async def __aenter__(self) -> Self:
        if not self._engine.core.is_usable:
            await self.connect_to_broker()
        return self

    async def __aexit__(self, raised: object = None, *_: object) -> None:
        await self._engine.leave(self._engine.exit_block(raised is not None))

    async def connect_to_broker(
        self, clean_start: bool = True, keep_alive: int = DEFAULT_KEEP_ALIVE
    ) -> None:
        await self._engine.open(clean_start, keep_alive)

    async def disconnect(
        self, code: int = DisconnectReason.NORMAL, reason: str = "", *, keep_session: bool = False
    ) -> None:
        await self._engine.leave(self._engine.disconnect(code, reason, keep_session))

    async def flush(self, timeout: float | None = None) -> None:
        await self._engine.run(self._engine.flush(timeout))

    async def drain(self, timeout: float | None = None) -> None:
        await self._engine.leave(self._engine.drain(timeout))

    async def wait_closed(self, timeout: float | None = None) -> bool:
        return await self._engine.run(self._engine.wait_closed(timeout))

    async def subscribe(self, topic_filter: str, callback: Callable[[bytes], object]) -> None:
        await self.on_message(topic_filter, handlers.of_payloads(callback))

    async def on_message(
        self, topic_filter: str, handler: Callable[[Message], object], *, answers: bool = True
    ) -> None:
        steps = self._engine.subscribe(topic_filter, handlers.checked(handler), answers)
        await self._engine.run(steps)

    async def watch(self, topic_filter: str, handler: Callable[[Message], object]) -> None:
        on_copy = handlers.watching(topic_filter, handler)
        await self.on_message(WATCH_PREFIX + topic_filter, on_copy)

    async def unsubscribe(self, topic_filter: str, *, finish: bool = False) -> None:
        await self._engine.run(self._engine.unsubscribe(topic_filter, finish))

    async def publish_message(
        self,
        topic: str,
        payload: bytes,
        priority: bool = False,
        timeout: float = 0,
        *,
        properties: Properties = None,
    ) -> None:
        await self._engine.publish(topic, payload, priority, timeout, properties)

    async def publish_request(
        self,
        topic: str,
        payload: bytes,
        priority: bool = False,
        timeout: float = 0,
        *,
        store: bool = True,
        properties: Properties = None,
    ) -> int:
        steps = self._engine.send_request(topic, payload, priority, timeout, store, properties)
        return (await self._engine.run(steps)).packet_id

    async def await_and_process_response(self, packet_id: int, callback: Callable[[bytes], T]) -> T:
        return callback(await self._engine.run(self._engine.response(packet_id)))

    async def cancel_request(self, packet_id: int) -> None:
        self._engine.cancel(packet_id)

    async def request(
        self,
        topic: str,
        payload: bytes,
        *,
        priority: bool = False,
        timeout: float = 0,
        store: bool = True,
        properties: Properties = None,
    ) -> bytes:
        """Send a request and wait for its response. Canceling the task cancels the request."""
        steps = self._engine.round_trip(topic, payload, priority, timeout, store, properties)
        return await self._engine.run(steps)

    async def send_packet(self, name: str, /, **fields: Any) -> None:
        await self._engine.run(self._engine.send_packet(name, fields))

    async def capabilities(self, timeout: float = capabilities.DEFAULT_SECONDS) -> dict[str, Any]:
        return await self._engine.run(self._engine.capabilities(timeout))

    async def publish(
        self, topic: Topic[T], value: T, *, priority: bool = False, timeout: float = 0
    ) -> None:
        await self.publish_message(topic.name, topic._values.encode(value), priority, timeout)

    async def listen(self, topic: Topic[T], handler: Callable[[T], object]) -> None:
        await self.on_message(topic.name, handlers.listening(topic, handler), answers=False)

    async def call(
        self,
        service: Service[RequestT, ResponseT],
        value: RequestT,
        *,
        priority: bool = False,
        timeout: float = 0,
        store: bool = True,
    ) -> ResponseT:
        payload = service._requests.encode(value)
        response = await self.request(
            service.name, payload, priority=priority, timeout=timeout, store=store
        )
        return service._responses.decode(response)

    async def serve(
        self,
        service: Service[RequestT, ResponseT],
        handler: Callable[[RequestT], Awaitable[ResponseT] | ResponseT],
    ) -> None:
        await self.on_message(service.name, handlers.serving(service, handler))
