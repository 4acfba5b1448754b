"""With the auth extension: a session outlives its token, and keeps only what that proved."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, cast

from ...core.broker import Broker
from ...core.connection import Connection
from ..auth.extension import Auth
from ..auth.tokens import BadToken
from .endpoint import Endpoint


class SessionLogins:
    """Keys, revocations and rights are checked anew at each restart, against what was proved."""

    def __init__(self, broker: Broker, wall_clock: Callable[[], float]) -> None:
        [auth] = (each for each in broker.context.extensions if isinstance(each, Auth))
        self._logins = auth.logins
        self._logins.wall_clock = wall_clock
        self._logins.hold = _hold

    def proof_of(self, endpoint: Endpoint) -> dict[str, Any]:
        return self._logins.proof_of(cast(Connection, endpoint.connection))

    @contextmanager
    def replaying(self, proof: Mapping[str, Any] | None) -> Iterator[None]:
        self._logins.replayed = proof
        yield
        self._logins.replayed = None

    def renew(self, endpoint: Endpoint, token: str) -> str | None:
        """Why this token will not do, or None if it does."""
        try:
            self._logins.renew(cast(Connection, endpoint.connection), token)
        except BadToken as error:
            return str(error)
        return None


def _hold(connection: Connection, why: str) -> bool:
    """RETCP-20. The client of any other session could never bring a new token."""
    endpoint = connection.transport
    if isinstance(endpoint, Endpoint) and endpoint.is_extended:
        endpoint.await_token(why)
        return True
    return False
