"""With the auth extension: what a session's token proved is kept, and the token is not."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast

from ...core.broker import Broker

if TYPE_CHECKING:
    from ..auth.tokens import Claims, Verifier


class KeptLogins:
    """Stands in for the verifier of tokens. Rights are looked up anew at each restart."""

    def __init__(self, verifier: "Verifier", wall_clock: Callable[[], float]) -> None:
        self._verifier = verifier
        self._wall_clock = wall_clock
        self.latest: dict[str, Any] = {}
        self.replayed: dict[str, Any] | None = None  # only while a session is being restored

    @classmethod
    def install(cls, broker: Broker, wall_clock: Callable[[], float]) -> "KeptLogins":
        from ..auth.logins import Logins

        observers = (getattr(each, "__self__", None) for each in broker.context.on_closed)
        [logins] = (each for each in observers if isinstance(each, Logins))
        kept = cls(logins.verifier, wall_clock)
        logins.verifier = cast("Verifier", kept)
        return kept

    def verify(self, token: str | None) -> "Claims":
        from ..auth.tokens import Claims

        if self.replayed and (seconds_left := self.replayed["until"] - self._wall_clock()) > 0:
            return Claims(self.replayed["identity"], seconds_left)
        claims = self._verifier.verify(token)
        until = self._wall_clock() + claims.seconds_left
        self.latest = {"identity": claims.identity, "until": until}
        return claims
