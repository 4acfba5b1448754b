"""What the two clients have in common: their options, and the methods that never wait."""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from tbus.codec.wire import DEFAULT_PORT
from tbus.common.address import Address

from ..core.connection import State
from ..core.failed import FailedMessage
from ..core.inbox import Message
from ..core.options import MAX_QUEUED_BYTES, Options, Token
from ..errors import TBusError
from ..wire_format import DialectChoice, ExtensionChoice, WireFormat
from .destination import File, destinations, tls_context
from .engine import Engine
from .handlers import checked

if TYPE_CHECKING:
    from ssl import SSLContext

EngineT = TypeVar("EngineT", bound=Engine)


class BaseClient(Generic[EngineT]):
    _ENGINE: type[EngineT]

    def __init__(
        self,
        client_id: str,
        host: str | Sequence[str] = "127.0.0.1",
        port: int = DEFAULT_PORT,
        logging: bool = False,
        bulking: bool = True,
        *,
        dialect: DialectChoice = None,
        extensions: ExtensionChoice = None,
        bulk_window: bool = False,
        reconnect: bool | None = None,
        connect_retry: float = 0,
        on_connection_lost: Callable[[TBusError], object] | None = None,
        on_connection_restored: Callable[[Address], object] | None = None,
        on_unconfirmed: Callable[[list[Message]], object] | None = None,
        on_packet: Callable[[Any], object] | None = None,
        follow_redirects: bool = False,
        max_queued_bytes: int = MAX_QUEUED_BYTES,
        max_packet: int | None = None,
        tls: "bool | SSLContext | None" = None,
        cafile: File | None = None,
        certfile: File | None = None,
        keyfile: File | None = None,
        shared_memory: bool = True,
        error_replies: bool = False,
        token: Token | None = None,
        allow_plain_token: bool = False,
        session_store: File | None = None,
        session_validity: int | None = None,
        handler_attempts: int | None = None,
    ) -> None:
        """Nothing is sent until the client connects.

        `dialect` is a `tbus.spec.Dialect`, or the path of a dialect file. `extensions` names the
        extensions that this client may use, by default all built-in ones; a vendor's is named as
        for `--extension`. A standalone copy has both built in.

        `logging` prints what happens to stderr; errors are logged regardless.
        `bulking` joins messages that are already waiting into one BULK.
        `bulk_window` also holds fast traffic back for a while, to make larger ones.
        `on_unconfirmed` gets the messages that may have died with a connection.
        `on_packet` gets each packet of a type that a vendor's extension adds, in order.
        `follow_redirects` tries the brokers that a full one names.
        `max_queued_bytes` bounds each of: unsent packets, unhandled messages, unawaited responses.
        `max_packet` is the largest packet to send. By default it is what the broker states, or else
        the reference broker's default. A larger one raises InvalidPayload at the call.

        `host` may be a list of addresses, which are tried in turn. `connect_retry` is for how many
        seconds the first connection is tried again, or `math.inf`. `reconnect` dials again when the
        connection is lost, and restores the subscriptions. It is on by default if there are several
        addresses, or `on_connection_restored`. That callback gets the broker's address once all
        subscriptions are back, and `on_connection_lost` gets the cause, once for each outage.

        A `tbus+unix:///path` host is a broker's Unix socket.

        A `tbuss://host[:port]` host, `tls=True` or any of the three files turns TLS on. The broker
        is verified against `cafile`, or else the system's authorities. `certfile` and `keyfile` are
        this client's own. An `ssl.SSLContext` given as `tls` is used as it is.

        For brokers with extensions: `error_replies` makes a request that has failed raise
        RequestFailed at once, and reports this client's handlers that raise. `token` names this
        client to the broker; a callable is asked for a fresh one at each connection. Without TLS it
        stays on this machine, unless `allow_plain_token` is set.

        With `shared_memory`, large payloads travel as that if a broker on this machine offers it.

        A `retcp://host[:port]` host puts the connection in a session, which loses nothing across
        broken links. It outlives this process too, for `session_validity` seconds, in the file
        `session_store`: by default one in the user's state folder, and with ":memory:" none. There,
        a handler that raises gets `handler_attempts`, and then its message is kept as failed.
        """
        first, *others = destinations(host, port)
        options = Options(
            client_id=client_id,
            address=first.address,
            fallbacks=tuple(each.address for each in others),
            wire_format=WireFormat(dialect, extensions),
            tls=tls_context(first.is_tls, tls, cafile, certfile, keyfile),
            logging=logging,
            bulking=bulking,
            bulk_window=bulk_window,
            reconnect=bool(others or on_connection_restored) if reconnect is None else reconnect,
            connect_retry=connect_retry,
            on_connection_lost=on_connection_lost and checked(on_connection_lost),
            on_connection_restored=on_connection_restored and checked(on_connection_restored),
            on_unconfirmed=on_unconfirmed and checked(on_unconfirmed),
            on_packet=on_packet and checked(on_packet),
            follow_redirects=follow_redirects,
            max_queued_bytes=max_queued_bytes,
            max_packet=max_packet,
            shared_memory=shared_memory,
            error_replies=error_replies,
            token=token,
            allow_plain_token=allow_plain_token,
            has_session=first.has_session,
            session_store=session_store,
            session_validity=session_validity,
            handler_attempts=handler_attempts,
        )
        self._engine = self._ENGINE(options)

    @property
    def connected(self) -> bool:
        """Whether the connection is up now. It is not while reconnecting."""
        return self._engine.core.state is State.OPEN

    @property
    def address(self) -> Address:
        """The broker that is in use, or is being dialled."""
        return self._engine.core.dial_plan.address

    @property
    def max_packet(self) -> int:
        """The size of the largest packet that may be sent: a payload, its topic and a header."""
        return self._engine.core.packet_limit.size

    @property
    def published(self) -> int:
        """How many messages the session store has taken, in this run and all earlier ones."""
        return self._engine.core.published

    def failed_messages(self) -> list[FailedMessage]:
        """What a session has kept because a handler failed on it, or it could not be published.

        This and the next two methods need no connection, and are not coroutines on either client.
        """
        return self._engine.with_store(lambda core: core.failed_messages())

    def replay_failed(self, ids: Iterable[int] | None = None) -> int:
        """Give those with these ids, or all, to their handlers or the broker again. Says how many.

        Without a connection, that happens at the next one.
        """
        return self._engine.with_store(lambda core: core.replay_failed(ids))

    def discard_failed(self, ids: Iterable[int] | None = None) -> int:
        """Delete those with these ids, or all. Says how many."""
        return self._engine.with_store(lambda core: core.discard_failed(ids))

    def hold(self, message: Message, topic_filter: str) -> int:
        """In the handler of this filter: keep the message in the session's store after the handler
        has returned, until `release` gets the id that this returns. Else the next run gets it too.
        """
        return self._engine.locked(lambda core: core.hold(message, topic_filter))

    def release(self, ids: Iterable[int]) -> None:
        """Delete held messages, in one commit."""
        self._engine.locked(lambda core: core.release(ids))
