"""Verifying a token. No message here repeats any part of one."""

import hashlib
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jwt

from tbus.spec.protocols.tbus.extensions.auth import (
    CLOCK_SKEW_SECONDS,
    EXPIRY_CLAIM,
    IDENTITY_CLAIM,
)

from .keys import Key

FINGERPRINT_DIGITS = 32
FINGERPRINT = re.compile(f"[0-9a-f]{{{FINGERPRINT_DIGITS}}}")
_LONGEST_TOKEN = 16 * 1024
_LONGEST_LIFE = 10 * 365 * 86400  # of a connection, so that any `exp` fits a timer
# The library's own messages may quote the token.
_FAULTS: dict[type[Exception], str] = {
    jwt.ExpiredSignatureError: "the token has expired",
    jwt.ImmatureSignatureError: "the token is not valid yet",
    jwt.InvalidSignatureError: "the token's signature is wrong",
    jwt.InvalidAlgorithmError: "the token's algorithm goes with none of the broker's keys",
    jwt.InvalidIssuerError: "the token is from another issuer",
    jwt.InvalidAudienceError: "the token is for another audience",
}
_MALFORMED = "the token is not a well-formed JWT"


class BadToken(Exception):
    """The message may be logged, and told to the peer."""


class Claims(NamedTuple):
    """What a token proved. All of it may be stored: it lets nobody log in."""

    identity: str
    seconds_left: float
    fingerprint: str | None = None
    jti: str | None = None
    key: str | None = None  # the fingerprint of the key that verified it


def fingerprint_of(token: str) -> str:
    """Of the signed part only: its holder can respell a signature, or make a twin of it (ECDSA)."""
    return hashlib.sha256(token.rpartition(".")[0].encode()).hexdigest()[:FINGERPRINT_DIGITS]


@dataclass
class Verifier:
    keys: Sequence[Key]
    issuer: str | None = None
    audience: str | None = None

    def verify(self, token: str | None) -> Claims:
        if not token:
            raise BadToken("a token is required")
        if len(token) > _LONGEST_TOKEN:
            raise BadToken(f"the token is over the limit of {_LONGEST_TOKEN} bytes")
        try:
            claims, key = self._decode(token)
            seconds_left = min(float(claims[EXPIRY_CLAIM]) - time.time(), _LONGEST_LIFE)
            if seconds_left <= 0:  # the leeway is only for a token's beginning
                raise jwt.ExpiredSignatureError
            if self.issuer is not None and claims.get("iss") != self.issuer:
                raise jwt.InvalidIssuerError
        except jwt.MissingRequiredClaimError as error:
            raise BadToken(f"the token has no `{error.claim}` claim") from None
        except (jwt.PyJWTError, ValueError, TypeError, OverflowError, RecursionError) as error:
            raise BadToken(_FAULTS.get(type(error), _MALFORMED)) from None
        identity, fingerprint = claims[IDENTITY_CLAIM], fingerprint_of(token)
        return Claims(identity, seconds_left, fingerprint, claims.get("jti"), key.fingerprint)

    def _decode(self, token: str) -> tuple[dict[str, Any], Key]:
        algorithm = jwt.get_unverified_header(token).get("alg")
        fitting = [key for key in self.keys if algorithm in key.algorithms]
        for key in fitting:
            try:
                claims = jwt.decode(
                    token,
                    key.material,
                    algorithms=key.algorithms,
                    audience=self.audience,
                    leeway=CLOCK_SKEW_SECONDS,
                    # `iat` only informs (RFC 7519 §4.1.6).
                    options={"require": [IDENTITY_CLAIM, EXPIRY_CLAIM], "verify_iat": False},
                )
            except jwt.InvalidSignatureError:
                continue
            return claims, key
        raise jwt.InvalidSignatureError if fitting else jwt.InvalidAlgorithmError
