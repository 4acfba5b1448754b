"""Who is behind each connection, and until when."""

import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from tbus.codec import wire
from tbus.spec.protocols.tbus.extensions.auth import BAD_TOKEN, NOT_AUTHORIZED

from ...core.broker import Broker
from ...core.connection import Connection, Routes
from ...core.lifecycle import Action, ConnectRefusal, Refusal
from ...core.timers import Timer
from .client_ids import ClientIds
from .policy import Policy
from .rights import Identity, line_to_add
from .tokens import BadToken, Claims

_SPARE_DEPARTED = 4096


class NotAuthorized(Refusal):
    disconnect_reason = NOT_AUTHORIZED


@dataclass(slots=True)
class _Login:
    claims: Claims
    until: float  # by the wall clock
    expiry: Timer


class Logins:
    def __init__(self, broker: Broker, policy: Policy) -> None:
        self._broker = broker
        self._context = context = broker.context
        self._policy = policy
        # For an extension whose connections outlive a token. `hold` is told why one no longer
        # counts, and says whether it will keep that connection idle until `renew`.
        self.hold: Callable[[Connection, str], bool] | None = None
        self.replayed: Mapping[str, Any] | None = None  # a `proof_of`, to admit without a token
        self.wall_clock: Callable[[], float] = time.time
        self.ending: set[Connection] = set()  # ended by one reload; none gets another's requests
        self._logins: dict[Connection, _Login] = {}
        self._departed: dict[Connection, str] = {}  # may yet answer what they were asked
        self._most_departed = _SPARE_DEPARTED
        self._ids = ClientIds(broker)
        # A known route skips the check of rights, so identities may not share them.
        self._routes: defaultdict[str, Routes] = defaultdict(dict)
        broker.lifecycle.wrap("admit_client", self._guard_admission)
        broker.lifecycle.wrap("admit_neighbor", self._guard_admission)
        context.on_closed.append(self._forget)

    def identity_of(self, connection: Connection) -> Identity | None:
        login = self._logins.get(connection)
        name = login.claims.identity if login else self._departed.get(connection)
        return None if name is None else self._policy.rights.identities.get(name)

    def proof_of(self, connection: Connection) -> dict[str, Any]:
        """What its token proved, as JSON without a secret."""
        login = self._logins[connection]
        proof = login.claims._asdict() | {"until": login.until}
        del proof["seconds_left"]
        return proof

    def renew(self, connection: Connection, token: str | None) -> None:
        """Go on under another token of the same identity, or raise BadToken."""
        claims, login = self._verify(token), self._logins[connection]
        if claims.identity != login.claims.identity:
            raise BadToken("the token is of another identity")
        self._context.timers.cancel(login.expiry)
        self._begin(connection, claims)
        if claims.fingerprint != login.claims.fingerprint:
            self._log("token renewed", connection, claims)

    def recheck(self, objection_to: Callable[[Connection], str | None]) -> None:
        """End the connections that could not log in now, or to which there is an objection."""
        self._context.routes.clear()
        self._broker.requests.quick.settle()  # so that each response meets the new rights
        endings = []
        for connection, login in self._logins.items():
            if why := self._lost_right(connection, login.claims) or objection_to(connection):
                endings.append((self._end, connection, why))
            elif why := self._policy.objection_to(login.claims):
                endings.append((self._token_failed, connection, why))
        self.ending = {connection for _, connection, _ in endings}
        for act, connection, why in endings:
            if connection.state != "closed":
                act(connection, why)
        self.ending = set()

    def _lost_right(self, connection: Connection, claims: Claims) -> str | None:
        try:
            identity = self._identity(claims, is_neighbor=connection.state == "neighbor")
        except ConnectRefusal as refusal:
            return str(refusal)
        rights, client_id = self._policy.rights, connection.id or ""
        if connection.state == "client" and not self._ids.is_granted(rights, identity, client_id):
            return f"the identity {identity.name} may no longer use its client id"
        return None

    def _guard_admission(self, proceed: Action) -> Action:
        def admit(connection: Connection, packet: wire.Connect, frame: bytes) -> Any:
            identity, claims = self._authorize(packet)
            self._begin(connection, claims)
            why = self._policy.objection_to(claims) if self.replayed else None
            if why and not self._is_held(connection, why):
                raise ConnectRefusal(BAD_TOKEN, why)
            if not packet.broker_connect:
                self._ids.prepare(identity, packet.client_id)
            proceed(connection, packet, frame)
            if not packet.broker_connect:
                self._ids.note_use(self._policy.rights, identity, packet.client_id)
            if connection.routes is self._context.routes.from_clients:
                connection.routes = self._routes[identity.name]
            self._log("logged in", connection, claims)

        return admit

    def _authorize(self, packet: wire.Connect) -> tuple[Identity, Claims]:
        try:
            claims = self._restored() or self._verify(getattr(packet, "token", None))
        except BadToken as error:
            raise ConnectRefusal(BAD_TOKEN, str(error)) from None
        identity = self._identity(claims, is_neighbor=packet.broker_connect)
        name, client_id = identity.name, packet.client_id
        if packet.broker_connect or not client_id:  # the core refuses an empty id
            return identity, claims
        if why := self._ids.objection_to(self._policy.rights, identity, client_id):
            why = f"the identity {name} {why} the client id {client_id[:80]}"
            raise ConnectRefusal(NOT_AUTHORIZED, f"{why}; {line_to_add(name, 'ids', client_id)}")
        return identity, claims

    def _restored(self) -> Claims | None:
        if not (proof := self.replayed):
            return None
        known = {name: proof[name] for name in Claims._fields if name in proof}
        return Claims(**known, seconds_left=proof["until"] - self.wall_clock())

    def _verify(self, token: str | None) -> Claims:
        claims = self._policy.verifier.verify(token)
        if why := self._policy.objection_to(claims):
            raise BadToken(why)
        return claims

    def _identity(self, claims: Claims, *, is_neighbor: bool) -> Identity:
        identity = self._policy.rights.identities.get(claims.identity)
        if identity is None:
            why = "has no rights here"
        elif is_neighbor and not identity.neighbor:
            why = "may not join as a neighbor"
        else:
            return identity
        raise ConnectRefusal(NOT_AUTHORIZED, f"the identity {claims.identity[:80]} {why}")

    def _begin(self, connection: Connection, claims: Claims) -> None:
        expiry = self._context.timers.start(claims.seconds_left, self._expire, connection)
        self._logins[connection] = _Login(claims, self.wall_clock() + claims.seconds_left, expiry)

    def _expire(self, connection: Connection) -> None:
        name = self._logins[connection].claims.identity
        self._token_failed(connection, f"the token of {name} has expired")

    def _token_failed(self, connection: Connection, why: str) -> None:
        if not self._is_held(connection, why):
            self._end(connection, why)

    def _end(self, connection: Connection, why: str) -> None:
        self._broker.lifecycle.refuse(connection, NotAuthorized(why))

    def _is_held(self, connection: Connection, why: str) -> bool:
        self._context.timers.cancel(self._logins[connection].expiry)
        return self.hold is not None and self.hold(connection, why)

    def _log(self, event: str, connection: Connection, claims: Claims) -> None:
        self._context.log.info(
            event,
            identity=claims.identity,
            id=connection.id,
            peer=connection.peer,
            fingerprint=claims.fingerprint,
        )

    def _forget(self, connection: Connection) -> None:
        if login := self._logins.pop(connection, None):
            self._context.timers.cancel(login.expiry)
            if connection.state == "client":
                self._departed[connection] = login.claims.identity
                if len(self._departed) > self._most_departed:
                    self._sweep_departed()

    def _sweep_departed(self) -> None:
        tables = self._broker.requests.table.by_destination.values()
        asked = {each for own in tables for request in own.values() for each in request.recipients}
        self._departed = {each: name for each, name in self._departed.items() if each in asked}
        self._most_departed = 2 * len(self._departed) + _SPARE_DEPARTED
