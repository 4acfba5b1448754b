"""Who is behind each connection and each client id, and until when."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from tbus.spec.extensions.auth import BAD_TOKEN, NOT_AUTHORIZED

from ... import wire
from ...core.broker import Broker
from ...core.connection import Connection
from ...core.lifecycle import Action, ConnectRefusal, Refusal
from ...core.timers import Timer
from .rights import Identity
from .tokens import BadToken, Verifier

_MOST_DEPARTED = 4096
_SPARE_OWNERS = 1024


class NotAuthorized(Refusal):
    disconnect_reason = NOT_AUTHORIZED


class _Login(NamedTuple):
    identity: Identity
    expiry: Timer


class Logins:
    def __init__(self, broker: Broker, verifier: Verifier, known: Mapping[str, Identity]) -> None:
        self._broker = broker
        self._context = context = broker.context
        self.verifier = verifier  # another extension may wrap it, to restore a log-in
        self._known = known
        self._prefix = context.broker_id + context.codec.destination_separator
        self._logins: dict[Connection, _Login] = {}
        self._departed: dict[Connection, Identity] = {}  # may yet answer what they were asked
        self._owners: dict[str, Identity] = {}  # by client id
        self._most_owners = _SPARE_OWNERS
        broker.lifecycle.wrap("admit_client", self._guard_admission)
        broker.lifecycle.wrap("admit_neighbor", self._guard_admission)
        context.on_closed.append(self._forget)

    def identity_of(self, connection: Connection) -> Identity | None:
        login = self._logins.get(connection)
        return login.identity if login else self._departed.get(connection)

    def _guard_admission(self, proceed: Action) -> Action:
        def admit(connection: Connection, packet: wire.Connect, frame: bytes) -> Any:
            identity, seconds_left = self._authorize(packet)
            expiry = self._context.timers.start(seconds_left, self._expire, connection)
            self._logins[connection] = _Login(identity, expiry)
            proceed(connection, packet, frame)
            if not packet.broker_connect:
                self._own(packet.client_id, identity)
            if connection.routes is self._context.routes.from_clients:
                connection.routes = identity.routes
            self._context.log.info(
                "logged in", identity=identity.name, id=packet.client_id, peer=connection.peer
            )

        return admit

    def _authorize(self, packet: wire.Connect) -> tuple[Identity, float]:
        try:
            name, seconds_left = self.verifier.verify(getattr(packet, "token", None))
        except BadToken as error:
            raise ConnectRefusal(BAD_TOKEN, str(error)) from None
        identity = self._known.get(name)
        if identity is None:
            why = "has no rights here"
        elif packet.broker_connect and not identity.neighbor:
            why = "may not join as a neighbor"
        elif not packet.broker_connect and not self._may_use(packet.client_id, identity):
            why = f"may not take over the client id {packet.client_id[:80]}"
        else:
            return identity, seconds_left
        raise ConnectRefusal(NOT_AUTHORIZED, f"the identity {name[:80]} {why}")

    def _may_use(self, client_id: str, identity: Identity) -> bool:
        """AUTH-6. An id that is connected is refused further in, by CONN-3."""
        if identity.take_over or client_id in self._context.clients:
            return True
        return self._owners.get(client_id, identity) is identity or not self._holds(client_id)

    def _holds(self, client_id: str) -> bool:
        """Whether it has open requests, which a stored response keeps open too."""
        return self._prefix + client_id in self._broker.requests.table.by_destination

    def _own(self, client_id: str, identity: Identity) -> None:
        self._owners[client_id] = identity
        if len(self._owners) > self._most_owners:
            self._owners = {
                each: owner
                for each, owner in self._owners.items()
                if each in self._context.clients or self._holds(each)
            }
            self._most_owners = 2 * len(self._owners) + _SPARE_OWNERS

    def _expire(self, connection: Connection) -> None:
        name = self._logins[connection].identity.name
        self._broker.lifecycle.refuse(connection, NotAuthorized(f"the token of {name} has expired"))

    def _forget(self, connection: Connection) -> None:
        if login := self._logins.pop(connection, None):
            self._context.timers.cancel(login.expiry)
            if connection.state == "client":
                assert connection.id is not None
                if not self._holds(connection.id):
                    self._owners.pop(connection.id, None)
                self._departed[connection] = login.identity
                if len(self._departed) > _MOST_DEPARTED:
                    del self._departed[next(iter(self._departed))]
