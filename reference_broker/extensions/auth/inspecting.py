"""What a token says, and why a broker would refuse it."""

import contextlib
import json
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import jwt

from tbus.spec.protocols.tbus.extensions.auth import EXPIRY_CLAIM, IDENTITY_CLAIM

from .keys import Key, read_verifying_keys
from .rights_file import read_rights
from .tokens import BadToken, Claims, Verifier, fingerprint_of

# Without the real key, the claims are signed anew, so that the broker's own checks can judge them.
_STAND_IN = Key(bytes(32), ("HS256",), "")


def _signed_by_stand_in(claims: dict[str, Any]) -> str:
    return jwt.PyJWS().encode(json.dumps(claims).encode(), _STAND_IN.material)


def describe(token: str, key_file: Path | None, rights_file: Path | None) -> dict[str, Any]:
    """Raises ValueError with a sentence. The result lets nobody log in."""
    try:
        read = jwt.decode_complete(token, options={"verify_signature": False})
    except (jwt.PyJWTError, RecursionError):
        raise ValueError("the token is not a well-formed JWT") from None
    claims, expires = read["payload"], None
    with contextlib.suppress(TypeError, ValueError, OverflowError, OSError):
        expires = datetime.fromtimestamp(float(claims.get(EXPIRY_CLAIM)), UTC).isoformat()
    keys = key_file and read_verifying_keys(key_file)
    rights = rights_file and read_rights(rights_file)
    identity, fingerprint, problem = claims.get(IDENTITY_CLAIM), fingerprint_of(token), None
    # Which audience a broker wants is not known here, so the token's own will do.
    verifier = Verifier(keys or [_STAND_IN], audience=claims.get("aud"))
    try:
        verifier.verify(token if keys else _signed_by_stand_in(claims))
    except BadToken as error:
        problem = str(error)
    else:
        if rights and rights.revokes(Claims(identity, 0, fingerprint, claims.get("jti"))):
            problem = "the token is revoked"
        elif rights and identity not in rights.identities:
            problem = "the rights do not list the token's identity"
    return {
        "identity": identity,
        "expires": expires,
        "fingerprint": fingerprint,
        "algorithm": read["header"].get("alg"),
        "claims": claims,
        "checked": ["claims", *["signature"] * bool(keys), *["rights"] * bool(rights)],
        "problem": problem,
    }
