"""Saves each session's CONNECT and subscriptions, and replays them after a restart."""

import json
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

from tbus.codec import wire
from tbus.common.text import printable
from tbus.sessions.packets import packets_in
from tbus.sessions.store import Store
from tbus.spec.protocols.tbus.extensions.operators import RESUME_PREFIX
from tbus.spec.protocols.tbus.extensions.operators.syntax import is_operator_filter

from ...core.broker import Broker
from ...core.connection import Connection
from ...core.lifecycle import Action, Refusal
from .endpoint import Endpoint

if TYPE_CHECKING:
    from .logins import SessionLogins

_GRANTED = wire.SubackReason.SUCCESS


class Clients:
    """Hooks in after all other extensions, which may serve a SUBSCRIBE without passing it on."""

    def __init__(self, broker: Broker, store: Store, logins: "SessionLogins | None") -> None:
        self._logins = logins
        self._broker = broker
        self._codec = broker.context.codec
        self._store = store
        self._is_replaying = False
        broker.lifecycle.wrap("admit_client", self._watch_connect)
        broker.lifecycle.wrap("admit_neighbor", self._refuse_neighbors)
        broker.lifecycle.wrap("subscribe", self._watch_subscribe)
        broker.lifecycle.wrap("unsubscribe", self._watch_unsubscribe)
        broker.context.on_closed.append(self._watch_end)

    def note(self, endpoint: Endpoint, **facts: object) -> None:
        endpoint.client_state |= facts
        self._store.update(
            "sessions", endpoint.session.row, client=json.dumps(endpoint.client_state)
        )

    def renew(self, endpoint: Endpoint, token: str | None) -> str | None:
        """RETCP-20. Why the session must go on waiting for a token, if it must."""
        if not (endpoint.token_problem and token and self._logins) or endpoint.is_closed:
            return endpoint.token_problem
        if why := self._logins.renew(endpoint, token):
            return why
        endpoint.token_problem = None
        self.note(endpoint, login=self._logins.proof_of(endpoint))
        return None

    def restore(self, endpoint: Endpoint) -> None:
        """Replay its CONNECT and subscriptions silently. A refusal ends its connection."""
        facts, now = endpoint.client_state, self._broker.context.timers.now
        query = "SELECT filter FROM filters WHERE session = ? ORDER BY rowid"
        filters = [name for (name,) in self._store.read(query, endpoint.session.row)]
        self._is_replaying = True
        refused = None if self._connect(endpoint, facts) else "its log-in or its CONNECT"
        for name in filters:
            is_computed = is_operator_filter(name) and not self._broker.clients.is_plain(name)
            if is_computed:  # OP-23
                self._subscribe(endpoint, RESUME_PREFIX + name)
            answers = self._subscribe(endpoint, name)
            for frame in packets_in(self._codec, b"".join(answers)) if is_computed else ():
                if self._codec.packet_type(frame, 0) == wire.Publish.TYPE:
                    endpoint.write(frame)  # that its statistic was interrupted
            if not (refused or self._is_granted(answers)):
                refused = f"its subscription to '{printable(name, 80)}'"
        self._is_replaying = False
        if refused:
            why = f"the broker has restarted, and now refuses {refused}"
            self._broker.context.log.error("session ended", id=facts["id"], why=why)
            reason = wire.DisconnectReason.UNSPECIFIED_ERROR
            endpoint.write(self._codec.encode(wire.Disconnect(reason=reason, reason_string=why)))
            endpoint.disconnect(why, now)

    def _subscribe(self, endpoint: Endpoint, topic_filter: str) -> list[bytes]:
        packet = wire.Subscribe(packet_id=1, topic_filter=topic_filter)
        with endpoint.muted() as answers:
            endpoint.feed(self._codec.encode(packet), self._broker.context.timers.now)
        return answers

    def _connect(self, endpoint: Endpoint, facts: dict[str, Any]) -> bool:
        connect = wire.Connect(client_id=facts["id"], keep_alive=facts["keep_alive"])
        login = self._logins.replaying(facts.get("login")) if self._logins else nullcontext()
        with login, endpoint.muted():
            endpoint.feed(self._codec.encode(connect), self._broker.context.timers.now)
        return not endpoint.is_closed

    def _watch_connect(self, proceed: Action) -> Action:
        def admit(client: Connection, packet: wire.Connect, frame: bytes) -> None:
            proceed(client, packet, frame)
            if isinstance(endpoint := client.transport, Endpoint):
                endpoint.client_id, endpoint.idle_timeout = client.id, client.idle_timeout
                self._broker.lifecycle.expect_input(client, 0)  # RETCP-15
                if not self._is_replaying:
                    login = self._logins and self._logins.proof_of(endpoint)
                    facts = {"id": client.id, "keep_alive": packet.keep_alive, "login": login}
                    self.note(endpoint, **facts, extended=endpoint.is_extended)

        return admit

    def _watch_end(self, client: Connection) -> None:
        if isinstance(endpoint := client.transport, Endpoint) and endpoint.client_state:
            self.note(endpoint, ended=True)

    def _refuse_neighbors(self, proceed: Action) -> Action:
        def admit(neighbor: Connection, packet: wire.Connect, frame: bytes) -> None:
            if isinstance(neighbor.transport, Endpoint):
                raise Refusal("a session carries a client, not a neighbor")
            proceed(neighbor, packet, frame)

        return admit

    def _watch_subscribe(self, proceed: Action) -> Action:
        def subscribe(client: Connection, packet: wire.Subscribe, frame: bytes) -> None:
            if self._is_replaying or not isinstance(endpoint := client.transport, Endpoint):
                proceed(client, packet, frame)
                return
            with endpoint.watched() as answers:
                proceed(client, packet, frame)
            if self._is_granted(answers) and not packet.topic_filter.startswith(RESUME_PREFIX):
                self._store.put("filters", endpoint.session.row, packet.topic_filter, True)

        return subscribe

    def _watch_unsubscribe(self, proceed: Action) -> Action:
        def unsubscribe(client: Connection, packet: wire.Unsubscribe, frame: bytes) -> None:
            proceed(client, packet, frame)
            if isinstance(endpoint := client.transport, Endpoint):
                statement = "DELETE FROM filters WHERE session = ? AND filter = ?"
                self._store.write(statement, endpoint.session.row, packet.topic_filter)

        return unsubscribe

    def _is_granted(self, written: list[bytes]) -> bool:
        for frame in packets_in(self._codec, b"".join(written)):
            if self._codec.packet_type(frame, 0) == wire.Suback.TYPE:
                answer = self._codec.decode(frame)
                return isinstance(answer, wire.Suback) and answer.reason == _GRANTED
        return False
