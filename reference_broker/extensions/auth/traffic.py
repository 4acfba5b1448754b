"""The checks on what connected peers send. A BULK's packets come here one by one."""

from typing import Any

from tbus.spec.extensions.auth import NOT_AUTHORIZED, OPEN_FILTERS

from ... import wire
from ...core.broker import Broker
from ...core.connection import Connection
from ...core.lifecycle import Action
from ...core.watching import observed_filter
from .logins import Logins, NotAuthorized
from .rights import Identity


class Traffic:
    def __init__(self, broker: Broker, logins: Logins) -> None:
        self._broker = broker
        self._context = broker.context
        self._logins = logins
        guards = {
            "publish": self._guard_publishing,
            "open_request": self._guard_publishing,
            "relay_message": self._guard_relaying,
            "relay_request": self._guard_relaying,
            "subscribe": self._guard_subscribing,
            "respond": self._guard_answering,
            "cancel_request": self._guard_answering,
        }
        for action, guard in guards.items():
            broker.lifecycle.wrap(action, guard)

    def _identity(self, connection: Connection) -> Identity:
        identity = self._logins.identity_of(connection)
        if identity is None:
            raise NotAuthorized("this connection has shown no token")
        return identity

    def _check_topic(self, sender: Connection, topic: str) -> None:
        identity = self._identity(sender)
        if not identity.may_publish(topic):
            raise NotAuthorized(f"the identity {identity.name} may not publish on {topic[:200]}")

    def _guard_publishing(self, proceed: Action) -> Action:
        def publish(client: Connection, packet: wire.Publish, frame: bytes) -> Any:
            self._check_topic(client, packet.topic or "")  # AUTH-3
            return proceed(client, packet, frame)

        return publish

    def _guard_relaying(self, proceed: Action) -> Action:
        def relay(neighbor: Connection, packet: wire.Publish, frame: bytes) -> Any:
            if packet.topic == wire.MEMORY_LIMIT_TOPIC:  # never forwarded, so it is its own doing
                self._check_topic(neighbor, packet.topic)
            return proceed(neighbor, packet, frame)

        return relay

    def _guard_subscribing(self, proceed: Action) -> Action:
        def subscribe(client: Connection, packet: wire.Subscribe, frame: bytes) -> Any:
            identity, topic_filter = self._identity(client), packet.topic_filter
            if identity.everything or all(map(identity.may_read, self._sources(topic_filter))):
                return proceed(client, packet, frame)
            why = f"the identity {identity.name} may not read all that the filter matches"
            answer = wire.Suback(
                packet_id=packet.packet_id, reason=NOT_AUTHORIZED, reason_string=why
            )
            client.send_control(self._context.codec.encode(answer))
            self._context.note_refusal(
                "subscribe failed", id=client.id, filter=topic_filter[:200], why=why
            )
            return None

        return subscribe

    def _sources(self, topic_filter: str) -> list[str]:
        """The plain filters that it draws on (AUTH-8), says the extension that will get it."""
        if topic_filter in OPEN_FILTERS or topic_filter == wire.LABELS_FILTER:
            return []
        if (observed := observed_filter(topic_filter)) is not None:
            return [observed]
        for extension in reversed(self._broker.lifecycle.extensions):
            if (sources := extension.reads(topic_filter)) is not None:
                return sources
        return [topic_filter]

    def _guard_answering(self, proceed: Action) -> Action:
        """AUTH-7. A cancel needs no check: the core looks only among its sender's requests."""

        def answer(client: Connection, packet: wire.Publish | wire.Reqack, frame: bytes) -> Any:
            if getattr(packet, "request_state", None) == wire.RequestState.CANCELED:
                return proceed(client, packet, frame)
            identity, request = self._identity(client), self._broker.requests.table.find(packet)
            if request is None or identity in map(self._logins.identity_of, request.recipients):
                return proceed(client, packet, frame)
            why = f"the identity {identity.name} did not get the request"
            self._context.note_refusal("response refused", id=client.id, why=why)
            return None

        return answer
