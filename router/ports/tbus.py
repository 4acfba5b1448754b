"""TBus: a plain connection, which confirms nothing, or a session of the `resilient` extension."""

import asyncio
import contextlib
import re
import secrets
from collections.abc import AsyncIterator, Iterator
from functools import partial
from typing import Annotated, Any, ClassVar

from msgspec import Meta

from tbus import client as tbus
from tbus.client.core import topics
from tbus.codec import wire
from tbus.spec import load_dialect
from tbus.spec.protocols.retcp import constants as retcp
from tbus.spec.protocols.tbus.urls import UNIX_SCHEME, parse_url

from ..port import (
    BadSetting,
    Context,
    Event,
    Inlet,
    Link,
    Message,
    NetworkPort,
    NetworkSettings,
    Port,
    Rejected,
    Role,
    Secret,
)
from ._batches import Batches
from ._shared import Name, Names, Subscribed, check_topics, listed

_QUEUED_BYTES = 1 << 20  # beyond the pending events; more waits at the broker
_SENDER_VALIDITY_SECONDS = 10
_POLL_SECONDS = 0.25


class TBusSettings(NetworkSettings, kw_only=True, frozen=True):
    subscribe: Names = ()
    publish: Name | None = None
    timeout: Annotated[int, Meta(ge=0, le=0xFFFF)] = 0
    client_id: Name | None = None
    session_store: Name | None = None
    dialect: Name | None = None
    token: Secret | None = None


class TBusPort(NetworkPort):
    SETTINGS = TBusSettings
    DEFAULT_PORTS: ClassVar = {
        "tbus": wire.DEFAULT_PORT,
        "tbuss": wire.DEFAULT_PORT,
        retcp.URL_SCHEME: retcp.DEFAULT_PORT,
    }
    TLS_SCHEME = "tbuss"
    settings: TBusSettings
    window = 1000

    def __init__(self, settings: TBusSettings, context: Context) -> None:
        super().__init__(settings, context)
        self._filters, self._topic = listed(settings.subscribe), settings.publish or ""
        self._has_session = self.url.scheme == retcp.URL_SCHEME
        self._client_id = settings.client_id or context.identity
        self._token = self.secret("token")
        self._dialect = None
        if "@" in self.url.netloc:
            raise BadSetting("TBus has no passwords: give a token", "url")
        if settings.session_store and not self._has_session:
            raise BadSetting(f"only a {retcp.URL_SCHEME}:// port has a session", "session_store")
        with _blaming("subscribe"):
            for each in self._filters:
                topics.check_filter(each)
        with _blaming("publish"):
            if self._topic:
                topics.check_topic(self._topic)
        with _blaming("dialect"):
            if settings.dialect:
                self._dialect = load_dialect(context.folder / settings.dialect)

    def locate(self) -> None:
        if not UNIX_SCHEME.startswith(f"{self.url.scheme}:"):
            super().locate()
            host = f"[{self.host}]" if ":" in self.host else self.host
            self._address = f"{self.url.scheme}://{host}:{self.port}"
            return
        if self.settings.tls is not False:
            raise BadSetting("a Unix socket has no TLS", "tls")
        if self.url.query or self.url.fragment:
            raise BadSetting(f"write {UNIX_SCHEME}/path, with nothing behind it", "url")
        with _blaming("url"):
            address, _ = parse_url(UNIX_SCHEME + self.url.netloc + self.url.path)
        (self.host, self.port), self._address = address, str(address)

    def check(self, role: Role) -> None:
        check_topics(self, role)

    def confirms(self, role: Role) -> bool:
        return self._has_session

    def feeds(self, source: Port) -> bool:
        assert isinstance(source, TBusPort)
        filters = (re.sub(r"^\$(share/[^/]+|watch)/", "", each) for each in source._filters)
        is_heard = any(topics.matches(each, self._topic) for each in filters)
        return is_heard and self.has_server_of(source)

    def claim(self) -> object:
        return "tbus", self.host, self.port, self._client_id

    async def receive(self, inlet: Inlet) -> None:
        options: dict[str, Any] = {}
        if self._has_session:
            store = self.settings.session_store
            options = {
                "session_store": store and self.context.folder / store,
                "session_validity": 0,  # the longest
                "handler_attempts": 1 << 30,  # no event is given up because the router was killed
            }

        done: list[int] = []

        def release() -> None:
            client.release(done)
            done.clear()

        def acknowledge(held: int, _: object) -> None:
            if not done:  # one commit for all that end in this turn of the loop
                asyncio.get_running_loop().call_soon(release)
            done.append(held)

        async def on_message(topic_filter: str, message: tbus.Message) -> None:
            if not inlet.free:
                await inlet.room()
            ack = None
            if self._has_session:  # a handler that waited would have only one event on its way
                ack = partial(acknowledge, client.hold(message, topic_filter))
            inlet.take(Message(message.payload, topic=message.topic), ack)

        async with self._connection(self._client_id, options) as client:
            subscribed = Subscribed(self, self._client_id)
            earlier = subscribed.filters if self._has_session else []
            # The earlier ones come first, since their backlog stands before any SUBACK.
            for each in dict.fromkeys(earlier + self._filters):
                await client.on_message(each, partial(on_message, each))
            if self._has_session:
                for each in earlier:
                    if each not in self._filters:
                        await client.unsubscribe(each, finish=True)
                subscribed.save(self._filters)
            try:
                await _watch(client, inlet)
            except asyncio.CancelledError:
                if not self._has_session:
                    with contextlib.suppress(tbus.TBusError):
                        await client.drain(2)
                raise

    async def connect(self, link: Link) -> None:
        # The source keeps what is unconfirmed, so this session need not outlive the process.
        options = {"session_store": ":memory:", "session_validity": _SENDER_VALIDITY_SECONDS}
        own_id = self.settings.client_id and self._client_id + "-out" * bool(self._filters)
        client_id = own_id or f"{self._client_id}-{secrets.token_hex(4)}"
        async with self._connection(client_id, options if self._has_session else {}) as client:
            self._batches = Batches(partial(self._publish, client))
            await _watch(client, link)

    async def send(self, event: Event) -> None:
        await self._batches.add(self.encode(event).body)

    async def _publish(
        self, client: tbus.AsyncTBusClient, payloads: list[bytes]
    ) -> dict[bytes, Exception]:
        refusals: dict[bytes, Exception] = {}
        for payload in payloads:
            try:
                await client.publish_message(self._topic, payload, timeout=self.settings.timeout)
            except (tbus.InvalidPayload, tbus.InvalidTopic) as error:
                refusals[payload] = Rejected(str(error))
        try:
            await client.flush()
        except tbus.Refused:
            if not (self._has_session and (failed := client.failed_messages())):
                raise
            refusals |= {each.payload: Rejected(each.reason) for each in failed}
            client.discard_failed(each.id for each in failed)
        return refusals

    @contextlib.asynccontextmanager
    async def _connection(
        self, client_id: str, options: dict[str, Any]
    ) -> AsyncIterator[tbus.AsyncTBusClient]:
        client = tbus.AsyncTBusClient(
            client_id,
            [self._address],
            dialect=self._dialect,
            max_queued_bytes=_QUEUED_BYTES,
            tls=self.tls,
            token=self._token,
            **options,
        )
        await client.connect_to_broker()
        try:
            yield client
        finally:
            with contextlib.suppress(tbus.TBusError):
                await client.disconnect(keep_session=True)


async def _watch(client: tbus.AsyncTBusClient, link: Link) -> None:
    """A session finds its broker again by itself. Raises when the connection has ended."""
    was_connected = False
    while True:
        if was_connected != (was_connected := client.connected):
            link.up() if was_connected else link.down("the link to the broker is broken")
        if await client.wait_closed(_POLL_SECONDS):
            return


@contextlib.contextmanager
def _blaming(key: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise BadSetting(str(error), key) from None
