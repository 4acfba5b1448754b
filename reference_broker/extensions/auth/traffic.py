"""The checks on what connected peers send. A BULK's packets come here one by one."""

from collections import defaultdict
from typing import Any

from tbus.codec import wire
from tbus.spec.protocols.tbus.extensions.auth import GROUP_PREFIX, NOT_AUTHORIZED, OPEN_FILTERS

from ...core.broker import Broker
from ...core.connection import Connection
from ...core.lifecycle import Action
from ...core.topics import is_valid_filter
from ...core.watching import observed_filter
from .logins import Logins, NotAuthorized
from .policy import Policy
from .rights import Identity, line_to_add
from .version1 import Version1

_TOPICS_TOLD = 10  # warnings for one identity, which may well be only a monitor


class Traffic:
    def __init__(self, broker: Broker, policy: Policy, logins: Logins) -> None:
        self._broker = broker
        self._context = broker.context
        self._policy = policy
        self._logins = logins
        self._version1 = Version1(broker.context)
        self._told: defaultdict[str, set[str]] = defaultdict(set)  # topics, by identity
        self._rights_noted: list[str] = []
        self._note_rights()
        broker.context.may_answer = self._takes_request
        guards = {
            "admit_neighbor": self._guard_meshing,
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

    def recheck(self) -> None:
        """After a reload: end what would not be allowed now (AUTH-2)."""
        self._told.clear()
        self._note_rights()
        self._logins.recheck(self._lost_filter)

    def _note_rights(self) -> None:
        """A route must not reach across the edge of a right."""
        for topic_filter in self._rights_noted:
            self._context.routes.note_filter(topic_filter, -1)
        self._rights_noted = [
            topic_filter
            for identity in self._policy.rights.identities.values()
            for right in (identity.publish, identity.answer)
            for topic_filter, _ in right.items()
        ]
        for topic_filter in self._rights_noted:
            self._context.routes.note_filter(topic_filter, +1)

    def _lost_filter(self, client: Connection) -> str | None:
        for topic_filter in client.filters:
            if why := self._objection_to(self._identity(client), topic_filter):
                return f"the subscription to {topic_filter[:200]} has ended: {why}"
        return None

    def _end_inferred_members(self) -> None:
        for client in list(self._context.clients.values()):
            is_member = any(each.startswith(GROUP_PREFIX) for each in client.filters)
            if is_member and (why := self._lost_filter(client)):
                self._broker.lifecycle.refuse(client, NotAuthorized(why))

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
            route = proceed(client, packet, frame)
            # Version 1 infers who may answer, and that can change at any time.
            return None if packet.request and self._policy.rights.version == 1 else route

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
            if (why := self._objection_to(identity, topic_filter)) is None:
                if self._policy.rights.version == 1:
                    self._note_subscription(client, identity, topic_filter)
                return proceed(client, packet, frame)
            answer = wire.Suback(
                packet_id=packet.packet_id, reason=NOT_AUTHORIZED, reason_string=why
            )
            client.send_control(self._context.codec.encode(answer))
            self._context.note_refusal(
                "subscribe failed", id=client.id, filter=topic_filter[:200], why=why
            )
            return None

        return subscribe

    def _objection_to(self, identity: Identity, topic_filter: str) -> str | None:
        if identity.everything:
            return None
        sources = self._sources(topic_filter)
        if not all(map(identity.may_read, sources)):
            return f"the identity {identity.name} may not read all that the filter matches"
        if (group := _group_of(topic_filter, sources)) is None:
            return None
        rights = self._policy.rights  # AUTH-12
        members = rights.groups.grant_of(group).identities
        is_inferred = rights.version == 1 and not members
        if identity.name in members or (
            is_inferred and self._version1.may_join(rights, identity, topic_filter, sources[0])
        ):
            return None
        line = line_to_add(identity.name, "groups", group)
        return f"the identity {identity.name} may not join the group {group[:80]}; {line}"

    def _note_subscription(self, client: Connection, identity: Identity, topic_filter: str) -> None:
        sources = self._sources(topic_filter)
        is_plain = sources == [topic_filter] and is_valid_filter(topic_filter)
        takes_work = is_plain and wire.LISTEN_PREFIX + topic_filter not in client.filters
        if (takes_work or _group_of(topic_filter, sources)) and self._version1.note_subscription(
            identity, topic_filter, sources[0]
        ):
            self._end_inferred_members()

    def _guard_meshing(self, proceed: Action) -> Action:
        def admit(neighbor: Connection, packet: wire.Connect, frame: bytes) -> Any:
            proceed(neighbor, packet, frame)
            if self._policy.rights.version == 1:  # less can be inferred in a mesh
                self._end_inferred_members()

        return admit

    def _sources(self, topic_filter: str) -> list[str]:
        """The plain filters behind a filter (AUTH-8). An extension says so for its own filters."""
        if topic_filter in OPEN_FILTERS or topic_filter == wire.LABELS_FILTER:
            return []
        if (observed := observed_filter(topic_filter)) is not None:
            return [observed]
        for extension in reversed(self._broker.context.extensions):
            if (sources := extension.reads(topic_filter)) is not None:
                return sources
        return [topic_filter]

    def _may_answer(self, identity: Identity, topic: str) -> bool:
        """AUTH-13."""
        rights = self._policy.rights
        return identity.may_answer(topic) or (
            rights.version == 1 and self._version1.may_answer(rights, identity, topic)
        )

    def _takes_request(self, client: Connection, topic: str) -> bool:
        identity = self._logins.identity_of(client)
        if identity is None or client in self._logins.ending:
            return False
        if self._may_answer(identity, topic):
            return True
        told = self._told[identity.name]
        if len(told) < _TOPICS_TOLD and topic not in told:
            told.add(topic)
            self._context.log.warn(
                "subscriber may not answer", id=client.id, why=_no_answer(identity, topic)
            )
        return False

    def _guard_answering(self, proceed: Action) -> Action:
        """AUTH-7. A cancel needs no check: the core looks only among its sender's requests."""

        def answer(client: Connection, packet: wire.Publish | wire.Reqack, frame: bytes) -> Any:
            if getattr(packet, "request_state", None) == wire.RequestState.CANCELED:
                return proceed(client, packet, frame)
            identity, request = self._identity(client), self._broker.requests.table.find(packet)
            if request is None:
                return proceed(client, packet, frame)
            if not self._may_answer(identity, request.topic):
                why = _no_answer(identity, request.topic)
            elif identity not in map(self._logins.identity_of, request.recipients):
                why = f"the identity {identity.name} did not get the request"
            else:
                return proceed(client, packet, frame)
            self._context.note_refusal("response refused", id=client.id, why=why)
            return None

        return answer


def _no_answer(identity: Identity, topic: str) -> str:
    line = line_to_add(identity.name, "answer", topic)
    return f"the identity {identity.name} may not answer on {topic[:200]}; {line}"


def _group_of(topic_filter: str, sources: list[str]) -> str | None:
    """None also if no extension serves it as a shared filter."""
    if not topic_filter.startswith(GROUP_PREFIX) or sources in ([], [topic_filter]):
        return None
    return topic_filter.removeprefix(GROUP_PREFIX).partition(wire.LEVEL_SEPARATOR)[0]
