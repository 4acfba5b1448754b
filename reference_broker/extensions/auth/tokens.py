"""Verifying a token. No message here repeats any part of one."""

import time
from dataclasses import dataclass
from typing import NamedTuple

import jwt

from tbus.spec.extensions.auth import EXPIRY_CLAIM, IDENTITY_CLAIM

from .keys import Key

_LONGEST_TOKEN = 16 * 1024
_LONGEST_LIFE = 10 * 365 * 86400  # of a connection, so that any `exp` fits a timer
# The library's own messages may quote the token.
_FAULTS: dict[type[Exception], str] = {
    jwt.ExpiredSignatureError: "the token has expired",
    jwt.ImmatureSignatureError: "the token is not valid yet",
    jwt.InvalidSignatureError: "the token's signature is wrong",
    jwt.InvalidAlgorithmError: "the token's algorithm does not go with the broker's key",
    jwt.InvalidIssuerError: "the token is from another issuer",
    jwt.InvalidAudienceError: "the token is for another audience",
}
_MALFORMED = "the token is not a well-formed JWT"


class BadToken(Exception):
    """The message may be logged, and told to the peer."""


class Claims(NamedTuple):
    identity: str
    seconds_left: float


@dataclass(frozen=True)
class Verifier:
    key: Key
    issuer: str | None = None
    audience: str | None = None

    def verify(self, token: str | None) -> Claims:
        if not token:
            raise BadToken("a token is required")
        if len(token) > _LONGEST_TOKEN:
            raise BadToken(f"the token is over the limit of {_LONGEST_TOKEN} bytes")
        try:
            claims = jwt.decode(
                token,
                self.key.material,
                algorithms=self.key.algorithms,
                issuer=self.issuer,
                audience=self.audience,
                # Checking `iat` would fail the new tokens of an issuer whose clock is ahead.
                options={"require": [IDENTITY_CLAIM, EXPIRY_CLAIM], "verify_iat": False},
            )
            seconds_left = min(float(claims[EXPIRY_CLAIM]) - time.time(), _LONGEST_LIFE)
        except jwt.MissingRequiredClaimError as error:
            raise BadToken(f"the token has no `{error.claim}` claim") from None
        except (jwt.PyJWTError, ValueError, TypeError, OverflowError, RecursionError) as error:
            raise BadToken(_FAULTS.get(type(error), _MALFORMED)) from None
        if not isinstance(claims[IDENTITY_CLAIM], str):
            raise BadToken(_MALFORMED)
        return Claims(claims[IDENTITY_CLAIM], seconds_left)
