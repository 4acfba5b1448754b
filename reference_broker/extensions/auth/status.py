"""Who may see the status page and the metrics."""

import base64
import math

from ...core.context import Context
from .policy import Policy
from .tokens import BadToken

_SECONDS_A_VISIT = 60  # the page polls, and each request carries the token


class StatusGate:
    def __init__(self, context: Context, policy: Policy) -> None:
        self._context = context
        self._policy = policy
        self._last_seen: dict[str, float] = {}

    def admits(self, authorization: str) -> bool:
        try:
            claims = self._policy.verifier.verify(_token_in(authorization))
            if why := self._policy.objection_to(claims):
                raise BadToken(why)
        except BadToken as error:
            self._context.note_refusal("status refused", why=str(error))
            return False
        name, known = claims.identity, self._policy.rights.identities
        if name not in known or not known[name].status:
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
