"""MQTT 5 and 3.1.1, at QoS 1.

A source has a session that outlives the router, and a destination a connection of its own.
"""

import asyncio
import contextlib
import re
import secrets
from collections import deque
from collections.abc import AsyncIterator
from functools import partial
from time import monotonic
from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta
from paho.mqtt.client import topic_matches_sub
from paho.mqtt.reasoncodes import ReasonCode

from ..links import log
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
from ._paho import Paho, publish_properties
from ._shared import InOrder, Name, Names, Subscribed, check_topics, fail_all, finish, listed
from ._stream import Stream

_NEVER = 0xFFFF_FFFF
_FILTER = re.compile(r"((\+|[^+#/\0]*)/)*(\+|#|[^+#/\0]*)")
_SHARE = re.compile(r"^\$share/[^/]+/")
_PASSING_REASONS = (0x80, 0x91, 0x97)  # unspecified, packet id in use, quota exceeded
_ECHO_SECONDS = 5
_MOST_HANG_UPS = 5
_GUESS_SECONDS = 60  # after which a size is tried again, since the limit may have been raised
# A broker drops what its queue cannot hold, in Mosquitto after 1,000, but keeps all that is in
# flight. So we allow it far more than we have room for, and leave the rest unread.
_RECEIVE_MAXIMUM = 60_000


class MqttSettings(NetworkSettings, kw_only=True, frozen=True):
    subscribe: Names = ()
    publish: Name | None = None
    protocol: Literal["5", "3.1.1"] = "5"
    client_id: Name | None = None
    session_expiry: Annotated[int, Meta(ge=1, le=_NEVER)] = _NEVER
    username: str | Secret | None = None
    password: Secret | None = None


class MqttPort(NetworkPort):
    SETTINGS = MqttSettings
    DEFAULT_PORTS: ClassVar = {"mqtt": 1883, "mqtts": 8883}
    TLS_SCHEME = "mqtts"
    settings: MqttSettings

    def __init__(self, settings: MqttSettings, context: Context) -> None:
        super().__init__(settings, context)
        self._filters, self._topic = listed(settings.subscribe), settings.publish or ""
        if not all(map(_FILTER.fullmatch, self._filters)):
            raise BadSetting("+ and # must be whole levels, and # the last one", "subscribe")
        if re.search("[+#]", self._topic) or not self._topic.isprintable():
            raise BadSetting("a topic has neither wildcards nor control characters", "publish")
        self._is_v5 = settings.protocol == "5"
        self.binding = Binding(("",)) if self._is_v5 else None
        self._login = self.login()
        self._client_id = settings.client_id or context.identity
        self._sizes = _SizeLimit()

    def check(self, role: Role) -> None:
        check_topics(self, role)

    def feeds(self, source: Port) -> bool:
        assert isinstance(source, MqttPort)
        filters = (_SHARE.sub("", each) for each in source._filters)
        is_heard = any(topic_matches_sub(each, self._topic) for each in filters)
        return is_heard and self.has_server_of(source)

    def claim(self) -> object:
        return "mqtt", self.host, self.port, self._client_id

    async def receive(self, inlet: Inlet) -> None:
        acks = InOrder()  # MQTT-4.6.0-2

        def on_received(message: Message, packet_id: int | None) -> None:
            inlet.take(message, acks.add(partial(paho.ack, packet_id, 1)) if packet_id else None)

        async with self._connection(self._client_id, inlet) as paho:
            paho.on_received = on_received
            is_shared = any(map(_SHARE.match, self._filters))  # the rest is for other members
            in_flight = inlet.max_pending if is_shared else _RECEIVE_MAXIMUM
            await paho.start(self.settings.session_expiry, in_flight)
            subscribed = Subscribed(self, self._client_id)
            if paho.is_resumed and subscribed.filters == self._filters:
                inlet.up()  # the SUBACK waits behind the backlog
            if subscribed.filters and not paho.is_resumed:
                log.error("%s: the broker has lost the session, and what waited in it", self.name)
            if not await paho.subscribe_to(self._filters) and not self.is_best_effort:
                raise ConnectionError("the broker grants only QoS 0, which is best effort")
            # Only now, or an event that both the old and the new filters match could meet neither.
            if old := [each for each in subscribed.filters if each not in self._filters]:
                await paho.unsubscribe_from(old)
            subscribed.save(self._filters)
            inlet.up()
            await paho.run()

    async def connect(self, link: Link) -> None:
        # A replay may run beside the router, so the id is new each time unless the user sets it.
        own_id = self.settings.client_id and self._client_id + "-out" * bool(self._filters)
        async with self._connection(own_id or f"tbusroute{secrets.token_hex(7)}", None) as paho:
            await paho.start(None, None)
            # A 3.1.1 broker acknowledges what it drops. What it sends back, it has taken.
            wants_echo = not (self._is_v5 or self.is_best_effort)
            if wants_echo:
                await paho.subscribe_to([self._topic], qos=0)
            if paho.limits.get("MaximumQoS") == 0 and not self.is_best_effort:
                raise ConnectionError("the broker takes only QoS 0, which is best effort")
            self._publisher = publisher = _Publisher(paho, self._topic, wants_echo, self._sizes)
            link.up()
            try:
                await paho.run()
            except OSError:
                if not self._is_v5:
                    self._sizes.note_hang_up(publisher.largest_unconfirmed)
                raise
            finally:
                publisher.fail()

    async def send(self, event: Event) -> None:
        await self._publisher.send(self.encode(event))

    @contextlib.asynccontextmanager
    async def _connection(self, client_id: str, inlet: Inlet | None) -> AsyncIterator[Paho]:
        async with Stream.to(self) as stream:
            paho = Paho(stream, client_id, self._is_v5, inlet)
            paho.username_pw_set(*self._login)
            try:
                yield paho
            finally:
                paho.disconnect()


class _SizeLimit:
    """A 3.1.1 broker does not tell its packet limit, and hangs up on what exceeds it. Retrying such
    an event would keep breaking the connection, and duplicate the events around it.
    """

    def __init__(self) -> None:
        self._largest_taken = 0
        # For each of the last hang-ups, the largest size that was on its way.
        self._suspects = deque([0] * _MOST_HANG_UPS, _MOST_HANG_UPS)
        self._until = 0.0

    def note_taken(self, size: int) -> None:
        self._largest_taken = max(self._largest_taken, size)

    def note_hang_up(self, size: int) -> None:
        if size > self._largest_taken:
            self._suspects.append(size)
            self._until = monotonic() + _GUESS_SECONDS

    def check(self, size: int) -> None:
        if (
            self._largest_taken < (least := min(self._suspects)) <= size
            and monotonic() < self._until
        ):
            raise Rejected(f"the broker keeps hanging up on packets of about {least} bytes or more")


class _Publisher:
    """The publishes of one connection."""

    def __init__(self, paho: Paho, topic: str, wants_echo: bool, sizes: _SizeLimit) -> None:
        self._paho, self._topic, self._wants_echo = paho, topic, wants_echo
        self._sizes = sizes
        self._quota = asyncio.Semaphore(paho.limits.get("ReceiveMaximum", 20))
        self._largest = paho.limits.get("MaximumPacketSize", (1 << 28) - 1)
        self._qos = min(paho.limits.get("MaximumQoS", 1), 1)
        self._unconfirmed: dict[int, tuple[asyncio.Future[None], int]] = {}  # with their sizes
        self._echoes: dict[asyncio.Future[None], bytes] = {}
        paho.on_publish, paho.on_received = self._on_puback, self._on_echo

    @property
    def largest_unconfirmed(self) -> int:
        return max((size for _, size in self._unconfirmed.values()), default=0)

    async def send(self, message: Message) -> None:
        paho, loop = self._paho, asyncio.get_running_loop()
        properties = publish_properties(message.content_type, tuple(message.headers))
        size = len(message.body) + len(self._topic.encode()) + len(properties.pack()) + 9
        if size > self._largest:
            raise Rejected(f"the broker takes packets of at most {self._largest} bytes")
        self._sizes.check(size)
        async with self._quota:
            await paho.stream.drain()
            info = paho.publish(self._topic, message.body, self._qos, properties=properties)
            if info.rc:
                raise ConnectionError("the connection has ended")
            if not self._qos:
                return
            confirmed = loop.create_future()
            self._unconfirmed[info.mid] = confirmed, size
            if not self._wants_echo:
                await confirmed
                return
            self._echoes[echo := loop.create_future()] = message.body
            try:
                await confirmed
                if not echo.done():
                    await asyncio.wait([echo], timeout=_ECHO_SECONDS)
            finally:
                del self._echoes[echo]
            if not echo.done():
                raise (
                    Rejected("the broker acknowledged the event, but did not send it back")
                    if paho.is_connected()
                    else ConnectionError("the connection has ended")
                )

    def fail(self) -> None:
        fail_all(confirmed for confirmed, _ in self._unconfirmed.values())

    def _on_puback(self, _: object, __: object, mid: int, reason: ReasonCode, ___: Any) -> None:
        if mid in self._unconfirmed:
            confirmed, size = self._unconfirmed.pop(mid)
            self._sizes.note_taken(size)
            kind = ConnectionError if reason.value in _PASSING_REASONS else Rejected
            finish(confirmed, kind(f"the broker says: {reason}") if reason.is_failure else None)

    def _on_echo(self, message: Message, _: object) -> None:
        for echo, body in self._echoes.items():
            if body == message.body and not echo.done():
                return finish(echo)
