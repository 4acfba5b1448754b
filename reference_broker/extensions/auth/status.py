"""Who may see the status page and the metrics."""

import base64
import math
from collections.abc import Mapping

from ...core.context import Context
from .rights import Identity
from .tokens import BadToken, Verifier

_SECONDS_A_VISIT = 60  # the page polls, and each request carries the token


class StatusGate:
    def __init__(self, context: Context, verifier: Verifier, known: Mapping[str, Identity]) -> None:
        self._context = context
        self._verifier = verifier
        self._known = known
        self._last_seen: dict[str, float] = {}

    def admits(self, authorization: str) -> bool:
        try:
            name = self._verifier.verify(_token_in(authorization)).identity
        except BadToken as error:
            self._context.note_refusal("status refused", why=str(error))
            return False
        if name not in self._known or not self._known[name].status:
            why = f"the identity {name[:80]} may not see the status"
            self._context.note_refusal("status refused", why=why)
            return False
        now = self._context.timers.now
        if now - self._last_seen.get(name, -math.inf) > _SECONDS_A_VISIT:
            self._context.log.info("logged in", identity=name, to="status page")
        self._last_seen[name] = now
        return True


def _token_in(authorization: str) -> str | None:
    """A browser can only send Basic: the password is the token, and the user name is ignored."""
    scheme, _, value = authorization.partition(" ")
    if scheme.lower() == "bearer":
        return value.strip()
    if scheme.lower() != "basic":
        return None
    try:
        return base64.b64decode(value).decode("latin-1").partition(":")[2].strip()
    except ValueError:
        return None
