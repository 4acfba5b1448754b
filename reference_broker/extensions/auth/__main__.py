"""Mints a token, for those who have no issuer of their own, or revokes one."""

import os
import secrets
import time
from pathlib import Path
from typing import Annotated

import jwt
from typer import Argument, Option

from tbus.common.cli import VersionOption, run
from tbus.common.errors import CannotDo
from tbus.common.tokens import read_token
from tbus.spec.protocols.tbus.extensions.auth import EXPIRY_CLAIM, IDENTITY_CLAIM

from .keys import read_signing_key
from .revoking import revoke
from .tokens import FINGERPRINT, fingerprint_of

_MAX_HOURS = 1_000_000


def mint(
    key_file: Annotated[
        Path | None,
        Argument(metavar="KEY", help="A file with an HMAC secret or a PEM private key."),
    ] = None,
    identity: Annotated[
        str | None, Argument(metavar="IDENTITY", help="As the rights file names it.")
    ] = None,
    new_key: Annotated[
        bool, Option("--new-key", help="First write a random secret to KEY, which must not exist.")
    ] = False,
    hours: Annotated[float, Option(metavar="N", help="How long the token lasts.")] = 24,
    issuer: Annotated[str | None, Option(metavar="TEXT", help="Its `iss`.")] = None,
    audience: Annotated[str | None, Option(metavar="TEXT", help="Its `aud`.")] = None,
    revoked: Annotated[
        str | None,
        Option("--revoke", metavar="FILE", help="A token, or its fingerprint from the log."),
    ] = None,
    rights: Annotated[
        Path | None, Option(metavar="FILE", help="The rights file that --revoke adds it to.")
    ] = None,
    version: VersionOption = False,
) -> None:
    """Print a token for a broker that runs with --extension auth, or revoke one."""
    if revoked is not None and rights is not None and key_file is None:
        return _revoke(revoked, rights)
    if key_file is None or identity is None or revoked is not None or rights is not None:
        raise CannotDo("give either KEY and IDENTITY, or --revoke FILE and --rights FILE")
    if not 0 < hours <= _MAX_HOURS:
        raise CannotDo(f"--hours must be above 0 and at most {_MAX_HOURS}, not {hours:g}")
    if new_key:
        _write_secret(key_file)
    try:
        key = read_signing_key(key_file)
    except ValueError as error:
        raise CannotDo(str(error)) from None
    claims = {IDENTITY_CLAIM: identity, EXPIRY_CLAIM: round(time.time() + 3600 * hours)}
    claims["jti"] = secrets.token_urlsafe(12)  # so that no two tokens are revoked together
    claims |= {name: value for name, value in (("iss", issuer), ("aud", audience)) if value}
    print(jwt.encode(claims, key.material, key.algorithms[0]))


def _revoke(token: str, rights: Path) -> None:
    try:
        is_given = FINGERPRINT.fullmatch(token) and not Path(token).exists()
        fingerprint = token if is_given else fingerprint_of(read_token("--revoke", Path(token)))
        revoke(fingerprint, rights)
    except ValueError as error:
        raise CannotDo(str(error)) from None
    print(f"{rights} revokes {fingerprint}. Send SIGHUP to each broker that reads it.")


def _write_secret(path: Path) -> None:
    try:
        with open(path, "x", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            print(secrets.token_hex(32), file=file)
    except OSError as error:
        raise CannotDo(f"cannot create {path}: {error.strerror}") from None


if __name__ == "__main__":
    run(f"python -m {__package__}", mint)
