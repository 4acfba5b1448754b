"""The asyncio client."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import TYPE_CHECKING, Any, Self, TypeVar

from ._client import check_callable
from ._connection import MAX_QUEUED_BYTES, Options, State
from ._destination import File, destination, without_session_scheme
from ._errors import RequestFailed, TimedOut
from ._extensions import capabilities
from ._extensions.auth import Token
from ._extensions.constants import CAPABILITIES_TOPIC
from ._inbox import Message
from ._looped import Looped
from ._outcome import Outcome
from ._requests import Request
from ._typed import RequestT, ResponseT, Service, Topic
from .wire import DEFAULT_KEEP_ALIVE, DEFAULT_PORT, DisconnectReason

if TYPE_CHECKING:
    from ssl import SSLContext

T = TypeVar("T")


class AsyncTBusClient:
    """`TBusClient` for asyncio: the same options and methods, each of them a coroutine.

    A handler may be a coroutine function. A plain one runs on the loop, and must not block.
    """

    def __init__(
        self,
        client_id: str,
        host: str = "127.0.0.1",
        port: int = DEFAULT_PORT,
        logging: bool = False,
        bulking: bool = True,
        *,
        bulk_window: bool = False,
        reconnect: bool = False,
        follow_redirects: bool = False,
        max_queued_bytes: int = MAX_QUEUED_BYTES,
        tls: "bool | SSLContext | None" = None,
        cafile: File | None = None,
        certfile: File | None = None,
        keyfile: File | None = None,
        error_replies: bool = False,
        token: Token | None = None,
        session_store: File | None = None,
        session_validity: int | None = None,
    ) -> None:
        host, port, has_session = without_session_scheme(host, port)
        address, context = destination(host, port, tls, cafile, certfile, keyfile)
        options = Options(
            client_id=client_id,
            address=address,
            tls=context,
            logging=logging,
            bulking=bulking,
            bulk_window=bulk_window,
            reconnect=reconnect,
            follow_redirects=follow_redirects,
            max_queued_bytes=max_queued_bytes,
            error_replies=error_replies,
            token=token,
            has_session=has_session,
            session_store=session_store,
            session_validity=session_validity,
        )
        self._engine = Looped(options)
        self._session = self._engine.session

    async def __aenter__(self) -> Self:
        if not self._session.is_usable:
            await self.connect_to_broker()
        return self

    async def __aexit__(self, raised: object = None, *_: object) -> None:
        await self.disconnect(keep_session=raised is not None)

    @property
    def connected(self) -> bool:
        return self._session.state is State.OPEN

    @property
    def published(self) -> int:
        return self._session.published

    async def connect_to_broker(
        self, clean_start: bool = True, keep_alive: int = DEFAULT_KEEP_ALIVE
    ) -> None:
        await self._engine.connect(clean_start, keep_alive)

    async def disconnect(
        self, code: int = DisconnectReason.NORMAL, reason: str = "", *, keep_session: bool = False
    ) -> None:
        await self._engine.disconnect(code, reason, keep_session)

    async def wait_closed(self, timeout: float | None = None) -> bool:
        closed = self._session.closed
        try:
            async with asyncio.timeout(timeout):
                await self._engine.wait(closed)
        except TimeoutError:
            return False
        closed.result()
        return True

    async def subscribe(self, topic_filter: str, callback: Callable[[bytes], object]) -> None:
        check_callable(callback)
        await self.on_message(topic_filter, lambda message: callback(message.payload))

    async def on_message(self, topic_filter: str, handler: Callable[[Message], object]) -> None:
        check_callable(handler)
        await self._change(lambda: self._session.subscribe(topic_filter, handler, monotonic()))

    async def unsubscribe(self, topic_filter: str) -> None:
        await self._change(lambda: self._session.unsubscribe(topic_filter, monotonic()))

    async def publish_message(
        self, topic: str, payload: bytes, priority: bool = False, timeout: float = 0
    ) -> None:
        if not self._session.may_publish():
            await self._engine.until(self._session.may_publish)
        now = monotonic()
        self._session.publish(topic, payload, priority, timeout, now)
        if self._engine.send(now):
            await asyncio.sleep(0)

    async def publish_request(
        self,
        topic: str,
        payload: bytes,
        priority: bool = False,
        timeout: float = 0,
        *,
        store: bool = True,
    ) -> int:
        return (await self._send_request(topic, payload, priority, timeout, store)).packet_id

    async def await_and_process_response(self, packet_id: int, callback: Callable[[bytes], T]) -> T:
        request = self._session.requests.find(packet_id, monotonic())
        self._engine.turn_soon()
        await self._engine.wait(request)
        return callback(self._session.collect(request))

    async def cancel_request(self, packet_id: int) -> None:
        self._session.cancel(packet_id, monotonic())
        self._engine.turn()

    async def request(
        self,
        topic: str,
        payload: bytes,
        *,
        priority: bool = False,
        timeout: float = 0,
        store: bool = True,
    ) -> bytes:
        """Send a request and wait for its response. Canceling the task cancels the request."""
        request = await self._send_request(topic, payload, priority, timeout, store)
        try:
            await self._engine.wait(request)
            return self._session.collect(request)
        except (Exception, asyncio.CancelledError):
            self._session.abandon(request)
            self._engine.turn()
            raise

    async def capabilities(self, timeout: float = capabilities.DEFAULT_SECONDS) -> dict[str, Any]:
        """The broker's extensions by name. A plain broker's silence gives {} after `timeout`."""
        try:
            response = await self.request(CAPABILITIES_TOPIC, b"", timeout=timeout, store=False)
        except (TimedOut, RequestFailed):
            return {}
        return capabilities.listed(response)

    async def publish(
        self, topic: Topic[T], value: T, *, priority: bool = False, timeout: float = 0
    ) -> None:
        await self.publish_message(topic.name, topic.serializer.encode(value), priority, timeout)

    async def listen(self, topic: Topic[T], handler: Callable[[T], object]) -> None:
        check_callable(handler)

        async def on_payload(payload: bytes) -> None:
            await _settled(handler(topic.serializer.decode(payload)))

        await self.subscribe(topic.name, on_payload)

    async def call(
        self,
        service: Service[RequestT, ResponseT],
        value: RequestT,
        *,
        priority: bool = False,
        timeout: float = 0,
        store: bool = True,
    ) -> ResponseT:
        payload = service.request.encode(value)
        response = await self.request(
            service.name, payload, priority=priority, timeout=timeout, store=store
        )
        return service.response.decode(response)

    async def serve(
        self,
        service: Service[RequestT, ResponseT],
        handler: Callable[[RequestT], Awaitable[ResponseT] | ResponseT],
    ) -> None:
        check_callable(handler)

        async def on_payload(payload: bytes) -> bytes:
            response: ResponseT = await _settled(handler(service.request.decode(payload)))
            return service.response.encode(response)

        await self.subscribe(service.name, on_payload)

    async def _change(self, begin: Callable[[], Outcome]) -> None:
        await self._engine.until(self._session.may_subscribe)
        outcome = begin()
        self._engine.turn()
        await self._engine.wait(outcome)
        outcome.result()

    async def _send_request(
        self, topic: str, payload: bytes, priority: bool, timeout: float, store: bool
    ) -> Request:
        await self._engine.until(self._session.may_request)
        now = monotonic()
        request = self._session.request(topic, payload, priority, timeout, now, store)
        self._engine.send(now)
        return request


async def _settled(value: Awaitable[T] | T) -> T:
    return await value if inspect.isawaitable(value) else value
