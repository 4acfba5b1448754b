"""NATS: JetStream, or with `jetstream = false` core NATS, which confirms nothing."""

import asyncio
import contextlib
import hashlib
import re
from collections.abc import AsyncIterator, Coroutine
from functools import partial
from typing import ClassVar

from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.js import JetStreamContext
from nats.js.api import AckPolicy, ConsumerConfig
from nats.js.errors import APIError, NoStreamResponseError, NotFoundError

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
from ._shared import Name, Names, check_topics, listed

_FILTER = re.compile(r"((\*|[^\s.*>]+)\.)*(\*|>|[^\s.*>]+)")
_ACK_WAIT_SECONDS = 15  # after which a killed router's events come again
_ANSWER_SECONDS = 10
_LARGEST_BATCH = 64
_TOO_LARGE = (10054, 10097)  # a message, or its headers, for the stream


class NatsSettings(NetworkSettings, kw_only=True, frozen=True):
    subscribe: Names = ()
    publish: Name | None = None
    jetstream: bool = True
    username: str | Secret | None = None
    password: Secret | None = None
    token: Secret | None = None


class NatsPort(NetworkPort):
    SETTINGS = NatsSettings
    DEFAULT_PORTS: ClassVar = {"nats": 4222}
    settings: NatsSettings
    binding = Binding(("ce-",), is_percent_encoded=True, has_content_type=False)

    def __init__(self, settings: NatsSettings, context: Context) -> None:
        super().__init__(settings, context)
        self._filters, self._subject = listed(settings.subscribe), settings.publish or ""
        if not all(map(_FILTER.fullmatch, self._filters)):
            raise BadSetting("* and > must be whole tokens, and no token is empty", "subscribe")
        if self._subject and (not _FILTER.fullmatch(self._subject) or {*"*>"} & {*self._subject}):
            raise BadSetting("a subject has no wildcards, spaces or empty tokens", "publish")
        self._user, self._password = self.login()
        self._token = self.secret("token")
        if self._user and not self._password:  # nats://TOKEN@host
            self.secrets.append(self._user)
            self._user, self._token = None, self._token or self._user

    def check(self, role: Role) -> None:
        check_topics(self, role)

    def confirms(self, role: Role) -> bool:
        return self.settings.jetstream

    def feeds(self, source: Port) -> bool:
        assert isinstance(source, NatsPort)
        patterns = (
            re.escape(each).replace(r"\*", "[^.]+").replace(">", ".+") for each in source._filters
        )
        is_heard = any(re.fullmatch(each, self._subject) for each in patterns)
        return is_heard and self.has_server_of(source)

    async def receive(self, inlet: Inlet) -> None:
        async with self._connection() as (client, closed):
            if self.settings.jetstream:
                puller = _Puller(client, inlet)
                jobs = [await puller.subscribe(it, self.context.identity) for it in self._filters]
                inlet.up()
                return await _until_one_ends(closed, puller.acknowledge(), *(job() for job in jobs))

            async def on_message(message: Msg) -> None:
                await inlet.room()
                inlet.take(_message_of(message), None)

            for each in self._filters:
                await client.subscribe(each, cb=on_message)
            await client.flush()
            inlet.up()
            try:
                await closed
            except asyncio.CancelledError:
                await client.drain()
                raise

    async def connect(self, link: Link) -> None:
        async with self._connection() as (self._client, closed):
            if self.settings.jetstream:
                await _stream_of(self._client, self._subject)
            link.up()
            await closed

    async def send(self, event: Event) -> None:
        client, message = self._client, self.encode(event)
        headers = dict(message.headers)
        if message.content_type:
            headers["Content-Type"] = message.content_type
        if self.settings.jetstream:
            # A stream drops what repeats an id, on any of its subjects. Only a true repeat may.
            identity = ascii((self._subject, sorted(event.attributes.items()))).encode()
            headers["Nats-Msg-Id"] = hashlib.sha256(identity + message.body).hexdigest()
        size = (
            len(message.body) + sum(len(name + value) + 4 for name, value in headers.items()) + 12
        )
        if size > client.max_payload:
            raise Rejected(f"the server takes messages of at most {client.max_payload} bytes")
        if not self.settings.jetstream:
            await client.publish(self._subject, message.body, headers=headers)
            return await client.flush(_ANSWER_SECONDS)
        try:
            await client.jetstream().publish(
                self._subject, message.body, _ANSWER_SECONDS, headers=headers
            )
        except NoStreamResponseError:
            raise ConnectionError(f"no stream takes the subject {self._subject}") from None
        except APIError as error:
            kind = Rejected if error.err_code in _TOO_LARGE else ConnectionError
            raise kind(f"the stream says: {error.description}") from None

    @contextlib.asynccontextmanager
    async def _connection(self) -> AsyncIterator[tuple[Client, Coroutine[None, None, None]]]:
        client, has_ended = Client(), asyncio.Event()

        async def on_end(_: Exception | None = None) -> None:
            has_ended.set()

        async def closed() -> None:
            await has_ended.wait()
            raise client.last_error or ConnectionError("the server has closed the connection")

        host = f"[{self.host}]" if ":" in self.host else self.host
        try:
            await client.connect(
                f"nats://{host}:{self.port}",
                error_cb=on_end,  # such as a missing permission, or a slow consumer's loss
                closed_cb=on_end,
                name=f"tbus route {self.name}",
                allow_reconnect=False,
                connect_timeout=_ANSWER_SECONDS,
                ping_interval=15,
                drain_timeout=2,
                tls=self.tls,
                user=self._user,
                password=self._password,
                token=self._token,
            )
            with contextlib.closing(closed()) as ending:
                yield client, ending
        finally:
            with contextlib.suppress(Exception):
                await client.close()


class _Puller:
    """Durable pull consumers, one for each filter."""

    def __init__(self, client: Client, inlet: Inlet) -> None:
        self._client, self._inlet = client, inlet
        self._held: set[str] = set()  # the subjects to which acknowledgements go
        self._done: asyncio.Queue[str] = asyncio.Queue()

    async def subscribe(
        self, subject: str, identity: str
    ) -> "partial[Coroutine[None, None, None]]":
        durable = f"{identity}-{hashlib.sha256(subject.encode()).hexdigest()[:8]}"
        config = ConsumerConfig(
            ack_policy=AckPolicy.EXPLICIT,
            ack_wait=_ACK_WAIT_SECONDS,
            max_deliver=-1,
            max_ack_pending=-1,  # it pulls only what it has room for
        )
        stream = await _stream_of(self._client, subject)
        consumer = await self._client.jetstream().pull_subscribe(subject, durable, stream, config)
        return partial(self._pull, consumer)

    async def acknowledge(self) -> None:
        """Also tell the server which events are still in progress, or it would send them again."""
        loop = asyncio.get_running_loop()
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout_at(loop.time() + _ACK_WAIT_SECONDS / 3):
                    while True:
                        self._held.discard(reply := await self._done.get())
                        await self._client.publish(reply)
            for reply in list(self._held):
                await self._client.publish(reply, b"+WPI")

    async def _pull(self, consumer: JetStreamContext.PullSubscription) -> None:
        inlet, waiting = self._inlet, 0
        while True:
            await inlet.room()
            try:  # a batch that asks for more than there is would wait to be filled
                batch = await consumer.fetch(max(1, min(waiting, inlet.free, _LARGEST_BATCH)))
            except TimeoutError:
                waiting = (await consumer.consumer_info()).num_pending or 0  # raises if it is gone
                continue
            for message in batch:
                self._held.add(message.reply)
                inlet.take(_message_of(message), partial(self._release, message.reply))
            waiting = batch[-1].metadata.num_pending if batch else 0

    def _release(self, reply: str, _: object) -> None:
        self._done.put_nowait(reply)


async def _stream_of(client: Client, subject: str) -> str:
    try:
        return await client.jetstream().find_stream_name_by_subject(subject)
    except NotFoundError:
        raise ConnectionError(f"no JetStream stream has the subject {subject}") from None
    except APIError:
        raise ConnectionError("the server has no JetStream") from None


async def _until_one_ends(*jobs: Coroutine[None, None, None]) -> None:
    try:
        async with asyncio.TaskGroup() as group:
            for job in jobs:
                group.create_task(job)
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None


def _message_of(message: Msg) -> Message:
    headers = list((message.headers or {}).items())
    content_type = next((value for name, value in headers if name.lower() == "content-type"), None)
    return Message(message.data, content_type, headers, message.subject)
