"""Which identity each client id belongs to (AUTH-6, AUTH-11)."""

from ...core.broker import Broker
from .rights import Identity, Rights

_SPARE_USERS = 1024
# For each identity, so that none can make the broker forget the ids of another.
_MAX_CLAIMED_BYTES = 1 << 20
_CLAIM_BYTES = 200


class ClientIds:
    def __init__(self, broker: Broker) -> None:
        self._requests = broker.requests
        self._context = context = broker.context
        self._prefix = context.broker_id + context.codec.destination_separator
        self._users: dict[str, str] = {}  # who last used an id, while it has open requests
        self._most_users = _SPARE_USERS
        self._claims: dict[str, str] = {}  # who first used one that a pattern gives to several
        self._claimed: dict[str, dict[str, None]] = {}  # by identity, least recently used first
        self._claimed_bytes: dict[str, int] = {}

    def is_granted(self, rights: Rights, identity: Identity, client_id: str) -> bool:
        return identity.take_over or identity.name in rights.ids.grant_of(client_id).identities

    def objection_to(self, rights: Rights, identity: Identity, client_id: str) -> str | None:
        """An id that is connected is refused further in, by CONN-3."""
        if identity.take_over or client_id in self._context.clients:
            return None
        if not self.is_granted(rights, identity, client_id):
            return "may not use"
        user = self._other(rights, self._users, identity, client_id)
        if user and self._holds(client_id):
            return "may not take over"
        is_listed = rights.ids.grant_of(client_id).is_exact
        if not is_listed and self._other(rights, self._claims, identity, client_id):
            return "was not the first to use"
        return None

    def prepare(self, identity: Identity, client_id: str) -> None:
        """When a reload has given an id to another identity, the id's open requests are dropped."""
        is_anothers = self._users.get(client_id, identity.name) != identity.name
        if is_anothers and not (identity.take_over or client_id in self._context.clients):
            self._requests.requester_connected(client_id, clean_start=True)

    def note_use(self, rights: Rights, identity: Identity, client_id: str) -> None:
        self._users[client_id] = identity.name
        if len(self._users) > self._most_users:
            self._users = {
                each: user
                for each, user in self._users.items()
                if each in self._context.clients or self._holds(each)
            }
            self._most_users = 2 * len(self._users) + _SPARE_USERS
        if not self._other(rights, self._claims, identity, client_id):
            self._claim(identity.name, client_id)

    def _other(
        self, rights: Rights, table: dict[str, str], identity: Identity, client_id: str
    ) -> bool:
        """Whether the table has another identity for this id, which still has a right to it."""
        other = rights.identities.get(table.get(client_id, identity.name), identity)
        return other is not identity and self.is_granted(rights, other, client_id)

    def _holds(self, client_id: str) -> bool:
        """Whether it has open requests, which a stored response keeps open too."""
        return bool(self._requests.table.of(self._prefix + client_id))

    def _claim(self, name: str, client_id: str) -> None:
        self._release(client_id)
        self._claims[client_id] = name
        own = self._claimed.setdefault(name, {})
        own[client_id] = None
        self._claimed_bytes[name] = self._claimed_bytes.get(name, 0) + _size(client_id)
        while self._claimed_bytes[name] > _MAX_CLAIMED_BYTES:
            self._release(next(iter(own)))

    def _release(self, client_id: str) -> None:
        if (name := self._claims.pop(client_id, None)) is not None:
            del self._claimed[name][client_id]
            self._claimed_bytes[name] -= _size(client_id)


def _size(client_id: str) -> int:
    return _CLAIM_BYTES + len(client_id)
