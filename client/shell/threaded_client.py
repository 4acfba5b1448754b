"""The threaded client."""

from collections.abc import Awaitable, Callable
from typing import Any, Self, TypeVar

from tbus.codec.wire import DEFAULT_KEEP_ALIVE, WATCH_PREFIX, DisconnectReason

from ..core.additions import Properties
from ..core.inbox import Message
from ..extensions import capabilities
from ..typed import RequestT, ResponseT, Service, Topic
from . import handlers
from .base_client import BaseClient
from .threaded_engine import ThreadedEngine

T = TypeVar("T")


class TBusClient(BaseClient[ThreadedEngine]):
    """A connection to a broker. Any thread may call any method, and so may a handler."""

    _ENGINE = ThreadedEngine

    def __enter__(self) -> Self:
        """Connect, unless that has been done. Leaving the block disconnects."""
        if not self._engine.core.is_usable:
            self.connect_to_broker()
        return self

    def __exit__(self, raised: object = None, *_: object) -> None:
        self._engine.block(self._engine.exit_block(raised is not None))

    def connect_to_broker(
        self, clean_start: bool = True, keep_alive: int = DEFAULT_KEEP_ALIVE
    ) -> None:
        """Connect, or raise Disconnected, Refused or TimedOut.

        Without `clean_start`, earlier requests stay open, and their responses can be awaited.
        """
        self._engine.block(self._engine.connect(clean_start, keep_alive))

    def disconnect(
        self, code: int = DisconnectReason.NORMAL, reason: str = "", *, keep_session: bool = False
    ) -> None:
        """Finish the messages of shared filters, send what is queued, and close.

        Raises Disconnected if a message was refused or could not be sent, now or earlier.
        With `keep_session`, a stored session stays, and so do its subscriptions.
        """
        self._engine.block(self._engine.disconnect(code, reason, keep_session))

    def flush(self, timeout: float | None = None) -> None:
        """Return once the broker has read all that was sent, or raise Disconnected or TimedOut."""
        self._engine.block(self._engine.flush(timeout))

    def drain(self, timeout: float | None = None) -> None:
        """Unsubscribe, finish all that has arrived and all open requests, flush, and disconnect.

        Raises TimedOut, and stays connected, if that takes longer than `timeout`.
        """
        self._engine.block(self._engine.drain(timeout))

    def wait_closed(self, timeout: float | None = None) -> bool:
        """Wait for the end: True after `disconnect`, False on timeout. Raises if it was lost."""
        return self._engine.block(self._engine.wait_closed(timeout))

    def subscribe(self, topic_filter: str, callback: Callable[[bytes], object]) -> None:
        """Call `callback` with each matching payload. Bytes that it returns answer a request.

        It runs on a thread of the client, one payload at a time. Subscribing again replaces it.
        """
        self.on_message(topic_filter, handlers.of_payloads(callback))

    def on_message(
        self, topic_filter: str, handler: Callable[[Message], object], *, answers: bool = True
    ) -> None:
        """Like `subscribe`, for a handler that wants the topic, or to notice a cancel.

        With `answers=False` it answers no request, and takes none from a service.
        """
        self._engine.block(self._engine.subscribe(topic_filter, handlers.checked(handler), answers))

    def watch(self, topic_filter: str, handler: Callable[[Message], object]) -> None:
        """See matching messages and requests, and take none from a subscriber or the store.

        Raises Refused if the broker offers no watching. Unsubscribe "$watch/" + the filter.
        """
        self.on_message(WATCH_PREFIX + topic_filter, handlers.watching(topic_filter, handler))

    def unsubscribe(self, topic_filter: str, *, finish: bool = False) -> None:
        """End the subscription to exactly this filter.

        Its handler is not started again, except to finish the work that a shared filter got.
        With `finish`, it still gets all that has come or is on its way.
        """
        self._engine.block(self._engine.unsubscribe(topic_filter, finish))

    def publish_message(
        self,
        topic: str,
        payload: bytes,
        priority: bool = False,
        timeout: float = 0,
        *,
        properties: Properties = None,
    ) -> None:
        """Send a message, which the broker keeps for `timeout` seconds if nobody takes it.

        Blocks only while the queue of unsent packets is full. `properties` has values for what
        vendors' extensions add to PUBLISH, by name.
        """
        self._engine.publish(topic, payload, priority, timeout, properties)

    def publish_request(
        self,
        topic: str,
        payload: bytes,
        priority: bool = False,
        timeout: float = 0,
        *,
        store: bool = True,
        properties: Properties = None,
    ) -> int:
        """Send a request, and give its packet id. A `timeout` of 0 means the protocol's default.

        Without `store`, the broker does not keep it for a subscriber that comes later.
        """
        steps = self._engine.send_request(topic, payload, priority, timeout, store, properties)
        return self._engine.block(steps).packet_id

    def await_and_process_response(self, packet_id: int, callback: Callable[[bytes], T]) -> T:
        """Wait for the response, and give what `callback` makes of it.

        Raises TimedOut, RequestCanceled, RequestEvicted, RequestFailed, Disconnected or
        UnknownRequest.
        """
        return callback(self._engine.block(self._engine.response(packet_id)))

    def cancel_request(self, packet_id: int) -> None:
        """Tell the responder to stop. Awaiting the request raises RequestCanceled from now on."""
        self._engine.cancel(packet_id)

    def request(
        self,
        topic: str,
        payload: bytes,
        *,
        priority: bool = False,
        timeout: float = 0,
        store: bool = True,
        properties: Properties = None,
    ) -> bytes:
        """Send a request and wait for its response. Ctrl-C cancels it."""
        return self._engine.block(
            self._engine.round_trip(topic, payload, priority, timeout, store, properties)
        )

    def send_packet(self, name: str, /, **fields: Any) -> None:
        """Send a packet that a vendor's extension adds. It is not sent again after a break."""
        self._engine.block(self._engine.send_packet(name, fields))

    def capabilities(self, timeout: float = capabilities.DEFAULT_SECONDS) -> dict[str, Any]:
        """The broker's extensions by name. A plain broker's silence gives {} after `timeout`."""
        return self._engine.block(self._engine.capabilities(timeout))

    def publish(
        self, topic: Topic[T], value: T, *, priority: bool = False, timeout: float = 0
    ) -> None:
        """`publish_message`, typed."""
        self.publish_message(topic.name, topic._values.encode(value), priority, timeout)

    def listen(self, topic: Topic[T], handler: Callable[[T], object]) -> None:
        """`subscribe`, typed. It answers no request, and takes none from a service."""
        self.on_message(topic.name, handlers.listening(topic, handler), answers=False)

    def call(
        self,
        service: Service[RequestT, ResponseT],
        value: RequestT,
        *,
        priority: bool = False,
        timeout: float = 0,
        store: bool = True,
    ) -> ResponseT:
        """`request`, typed."""
        payload = service._requests.encode(value)
        response = self.request(
            service.name, payload, priority=priority, timeout=timeout, store=store
        )
        return service._responses.decode(response)

    def serve(
        self,
        service: Service[RequestT, ResponseT],
        handler: Callable[[RequestT], Awaitable[ResponseT] | ResponseT],
    ) -> None:
        """Answer each of the service's requests with what `handler` returns."""
        self.on_message(service.name, handlers.serving(service, handler))
