"""AMQP 0-9-1, as RabbitMQ speaks it: persistent and mandatory messages, with confirms."""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncIterator
from datetime import datetime
from functools import partial
from typing import Any, ClassVar
from urllib.parse import unquote

import pika
from pika.exceptions import ChannelClosedByBroker
from pika.spec import Basic

from ..port import (
    BadSetting,
    Binding,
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
from ._pika import Pika
from ._shared import Name, Names, check_topics, fail_all, finish, listed
from ._stream import Stream

_NOT_FOUND = 404
_PERSISTENT = 2
_LARGEST_BODY = 512 << 20  # RabbitMQ's own ceiling


class AmqpSettings(NetworkSettings, kw_only=True, frozen=True):
    subscribe: Names = ()  # queues
    publish: Name | None = None  # the routing key
    exchange: str = ""
    username: str | Secret | None = None
    password: Secret | None = None


class AmqpPort(NetworkPort):
    SETTINGS = AmqpSettings
    DEFAULT_PORTS: ClassVar = {"amqp": 5672, "amqps": 5671}
    TLS_SCHEME = "amqps"
    HAS_PATH = True
    settings: AmqpSettings
    binding = Binding(("ce-", "cloudevents_", "cloudevents:"))  # the SDK's, and those of AMQP 1.0
    window = 1000

    def __init__(self, settings: AmqpSettings, context: Context) -> None:
        super().__init__(settings, context)
        if self.url.query or "@" in self.url.path:
            raise BadSetting("write amqp://host:port/vhost, with nothing behind it", "url")
        self._queues, self._key = listed(settings.subscribe), settings.publish or ""
        names = {"subscribe": self._queues, "publish": [self._key], "exchange": [settings.exchange]}
        for key, values in names.items():
            if any(len(value.encode()) > 255 for value in values):
                raise BadSetting("a name has at most 255 bytes", key)
        self._vhost = unquote(self.url.path[1:]) or "/"
        self._login = self.login()

    def check(self, role: Role) -> None:
        if role == "source" or not self.settings.exchange:
            check_topics(self, role)

    def feeds(self, source: Port) -> bool:
        """Only the broker knows the bindings of a named exchange."""
        assert isinstance(source, AmqpPort)
        is_heard = not self.settings.exchange and self._key in source._queues
        return is_heard and self._vhost == source._vhost and self.has_server_of(source)

    async def receive(self, inlet: Inlet) -> None:
        def acknowledge(channel: Any, tag: int, _: object) -> None:
            if channel.is_open:  # if not, the broker has queued the message again
                channel.basic_ack(tag)

        def on_message(channel: Any, method: Any, properties: Any, body: bytes) -> None:
            headers = properties.headers or {}
            pairs = [
                (_text(name), _text(each)) for name, each in headers.items() if each is not None
            ]
            content_type = properties.content_type and _text(properties.content_type)
            message = Message(body, content_type, pairs, _text(method.routing_key))
            inlet.take(message, partial(acknowledge, channel, method.delivery_tag))

        async with self._connection() as connection:
            channel = await connection.open_channel()
            for queue in self._queues:
                try:
                    await connection.call(channel.queue_declare, queue, passive=True)
                except ChannelClosedByBroker as error:
                    if error.reply_code != _NOT_FOUND:
                        raise
                    channel = await connection.open_channel()
                    await connection.call(channel.queue_declare, queue, durable=True)
            prefetch = max(1, inlet.max_pending // len(self._queues))
            await connection.call(channel.basic_qos, prefetch_count=prefetch)
            channel.add_on_cancel_callback(lambda _: connection.end("the queue is gone"))
            for queue in self._queues:
                await connection.call(channel.basic_consume, queue, on_message, auto_ack=False)
            inlet.up()
            await connection.run(inlet=inlet)

    async def connect(self, link: Link) -> None:
        async with self._connection() as connection:
            channel = await connection.open_channel()
            if self.settings.exchange:
                await connection.call(
                    channel.exchange_declare, self.settings.exchange, passive=True
                )
            self._publisher = publisher = _Publisher(channel, connection.stream)
            await connection.call(channel.confirm_delivery, publisher.on_confirm)
            connection.add_on_connection_blocked_callback(
                lambda *_: link.down("the broker is full")
            )
            connection.add_on_connection_unblocked_callback(lambda *_: link.up())
            link.up()
            try:
                await connection.run()
            finally:
                publisher.fail()

    async def send(self, event: Event) -> None:
        await self._publisher.send(self.settings.exchange, self._key, self.encode(event))

    @contextlib.asynccontextmanager
    async def _connection(self) -> AsyncIterator[Pika]:
        name, password = self._login
        parameters = pika.ConnectionParameters(
            self.host,
            self.port,
            self._vhost,
            pika.PlainCredentials(name or "guest", password or ("" if name else "guest")),
            heartbeat=30,
            client_properties={"connection_name": f"tbus route {self.name}"},
            max_inbound_message_body_size=_LARGEST_BODY,
        )
        async with Stream.to(self) as stream:
            connection = Pika(stream, parameters)
            try:
                await connection.start()
                yield connection
            finally:
                connection.leave()


class _Publisher:
    """The publishes of one channel."""

    def __init__(self, channel: Any, stream: Stream) -> None:
        self._channel, self._stream = channel, stream
        self._last_tag = 0
        self._unconfirmed: dict[int, tuple[asyncio.Future[None], bytes]] = {}
        channel.add_on_return_callback(self._on_return)

    async def send(self, exchange: str, key: str, message: Message) -> None:
        await self._stream.drain()
        properties = pika.BasicProperties(
            message.content_type, headers=dict(message.headers) or None, delivery_mode=_PERSISTENT
        )
        self._channel.basic_publish(exchange, key, message.body, properties, mandatory=True)
        self._last_tag += 1
        confirmed = asyncio.get_running_loop().create_future()
        self._unconfirmed[self._last_tag] = confirmed, message.body
        await confirmed

    def on_confirm(self, frame: Any) -> None:
        method, last = frame.method, frame.method.delivery_tag
        tags = itertools.takewhile(last.__ge__, self._unconfirmed) if method.multiple else [last]
        is_taken = isinstance(method, Basic.Ack)
        for tag in list(tags):
            confirmed, _ = self._unconfirmed.pop(tag)
            finish(confirmed, None if is_taken else ConnectionError("the broker refuses (nack)"))

    def fail(self) -> None:
        fail_all(confirmed for confirmed, _ in self._unconfirmed.values())

    def _on_return(self, _: object, method: Any, __: object, body: bytes) -> None:
        """A return has no tag, and an Ack follows it. So it counts for all with the same body."""
        for confirmed, sent in self._unconfirmed.values():
            if sent == body:
                finish(confirmed, Rejected(f"no queue takes it ({method.reply_text})"))


def _text(value: object) -> str:
    """A header's value as the canonical string of an attribute."""
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    if isinstance(value, datetime):
        return value.replace(tzinfo=None).isoformat() + "Z"
    return str(value).lower() if isinstance(value, bool) else str(value)
