"""The threaded client."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self, TypeVar

from ._connection import MAX_QUEUED_BYTES, Options, State
from ._destination import File, destination, without_session_scheme
from ._errors import RequestFailed, TimedOut
from ._extensions import capabilities
from ._extensions.auth import Token
from ._extensions.constants import CAPABILITIES_TOPIC
from ._inbox import Message
from ._threaded import Threaded
from ._typed import RequestT, ResponseT, Service, Topic
from .wire import DEFAULT_KEEP_ALIVE, DEFAULT_PORT, DisconnectReason

if TYPE_CHECKING:
    from ssl import SSLContext

T = TypeVar("T")


class TBusClient:
    """A connection to a broker. Any thread may call any method, and so may a handler.

    `logging` prints what happens to stderr; errors are logged regardless.
    `bulking` joins messages that are already waiting into one BULK.
    `bulk_window` also holds fast traffic back for a while, to make larger ones.
    `reconnect` dials again when the connection is lost, and restores the subscriptions.
    `follow_redirects` tries the brokers that a full one names.
    `max_queued_bytes` bounds each of: unsent packets, unhandled messages, unawaited responses.

    A `tbuss://host[:port]` host, `tls=True` or any of the three files turns TLS on. The broker is
    verified against `cafile`, or else the system's authorities. `certfile` and `keyfile` are this
    client's own. An `ssl.SSLContext` given as `tls` is used as it is.

    For brokers with extensions: `error_replies` makes a request that has failed raise
    RequestFailed at once, and reports this client's handlers that raise. `token` names this
    client to the broker; a callable is asked for a fresh one at each connection.

    A `retcp://host[:port]` host puts the connection in a session, which delivers exactly once and
    in order across broken links. In the file `session_store` it outlives this process too, for
    `session_validity` seconds.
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
        self._engine = Threaded(options)

    def __enter__(self) -> Self:
        """Connect, unless that has been done. Leaving the block disconnects."""
        if not self._engine.session.is_usable:
            self.connect_to_broker()
        return self

    def __exit__(self, raised: object = None, *_: object) -> None:
        self.disconnect(keep_session=raised is not None)

    @property
    def connected(self) -> bool:
        """Whether the connection is up now. It is not while reconnecting."""
        return self._engine.session.state is State.OPEN

    @property
    def published(self) -> int:
        """How many messages the session store has taken, in this run and all earlier ones."""
        return self._engine.session.published

    def connect_to_broker(
        self, clean_start: bool = True, keep_alive: int = DEFAULT_KEEP_ALIVE
    ) -> None:
        """Connect, or raise Disconnected, Refused or TimedOut.

        Without `clean_start`, earlier requests stay open, and their responses can be awaited.
        """
        self._engine.connect(clean_start, keep_alive)

    def disconnect(
        self, code: int = DisconnectReason.NORMAL, reason: str = "", *, keep_session: bool = False
    ) -> None:
        """Send what is queued, or raise Disconnected; then close. All subscriptions end.

        With `keep_session`, a stored session stays, and so do its subscriptions.
        """
        self._engine.disconnect(code, reason, keep_session)

    def wait_closed(self, timeout: float | None = None) -> bool:
        """Wait for the end: True after `disconnect`, False on timeout. Raises if it was lost."""
        return self._engine.wait_closed(timeout)

    def subscribe(self, topic_filter: str, callback: Callable[[bytes], object]) -> None:
        """Call `callback` with each matching payload. Bytes that it returns answer a request.

        It runs on a thread of the client, one payload at a time. Subscribing again replaces it.
        """
        check_callable(callback)
        self._engine.subscribe(topic_filter, lambda message: callback(message.payload))

    def on_message(self, topic_filter: str, handler: Callable[[Message], object]) -> None:
        """Like `subscribe`, for a handler that wants the topic, or to notice a cancel."""
        check_callable(handler)
        self._engine.subscribe(topic_filter, handler)

    def unsubscribe(self, topic_filter: str) -> None:
        """End the subscription to exactly this filter. Its handler is not started again."""
        self._engine.unsubscribe(topic_filter)

    def publish_message(
        self, topic: str, payload: bytes, priority: bool = False, timeout: float = 0
    ) -> None:
        """Send a message, which the broker keeps for `timeout` seconds if nobody takes it.

        Blocks only while the queue of unsent packets is full.
        """
        self._engine.publish(topic, payload, priority, timeout)

    def publish_request(
        self,
        topic: str,
        payload: bytes,
        priority: bool = False,
        timeout: float = 0,
        *,
        store: bool = True,
    ) -> int:
        """Send a request, and give its packet id. A `timeout` of 0 means the protocol's default.

        Without `store`, the broker does not keep it for a subscriber that comes later.
        """
        return self._engine.request(topic, payload, priority, timeout, store).packet_id

    def await_and_process_response(self, packet_id: int, callback: Callable[[bytes], T]) -> T:
        """Wait for the response, and give what `callback` makes of it.

        Raises TimedOut, RequestCanceled, RequestEvicted, RequestFailed, Disconnected or
        UnknownRequest.
        """
        return callback(self._engine.response(self._engine.find(packet_id)))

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
    ) -> bytes:
        """Send a request and wait for its response. Ctrl-C cancels it."""
        request = self._engine.request(topic, payload, priority, timeout, store)
        try:
            return self._engine.response(request)
        except BaseException:
            self._engine.abandon(request)
            raise

    def capabilities(self, timeout: float = capabilities.DEFAULT_SECONDS) -> dict[str, Any]:
        """The broker's extensions by name. A plain broker's silence gives {} after `timeout`."""
        try:
            response = self.request(CAPABILITIES_TOPIC, b"", timeout=timeout, store=False)
        except (TimedOut, RequestFailed):
            return {}
        return capabilities.listed(response)

    def publish(
        self, topic: Topic[T], value: T, *, priority: bool = False, timeout: float = 0
    ) -> None:
        """`publish_message`, typed."""
        self.publish_message(topic.name, topic.serializer.encode(value), priority, timeout)

    def listen(self, topic: Topic[T], handler: Callable[[T], object]) -> None:
        """`subscribe`, typed. It answers no request."""
        check_callable(handler)

        def on_payload(payload: bytes) -> None:
            handler(topic.serializer.decode(payload))

        self.subscribe(topic.name, on_payload)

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
        payload = service.request.encode(value)
        response = self.request(
            service.name, payload, priority=priority, timeout=timeout, store=store
        )
        return service.response.decode(response)

    def serve(
        self, service: Service[RequestT, ResponseT], handler: Callable[[RequestT], ResponseT]
    ) -> None:
        """Answer each of the service's requests with what `handler` returns."""
        check_callable(handler)

        def on_payload(payload: bytes) -> bytes:
            return service.response.encode(handler(service.request.decode(payload)))

        self.subscribe(service.name, on_payload)


def check_callable(handler: object) -> None:
    if not callable(handler):
        raise TypeError(f"a handler must be callable, not {type(handler).__name__}")
