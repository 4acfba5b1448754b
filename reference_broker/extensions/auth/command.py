"""`tbus token`, for those who have no issuer of their own.

The functions import what they need, so that `--help` does not wait for the cryptography.
"""

import json
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Context, Option, Typer

from tbus.common import cli
from tbus.common.errors import CannotDo
from tbus.common.text import printable
from tbus.common.tokens import read_token
from tbus.spec.protocols.tbus.extensions.auth import EXPIRY_CLAIM, IDENTITY_CLAIM

_MAX_HOURS = 1_000_000

app = Typer(**cli.SETTINGS)


@app.callback(invoke_without_command=True)
def _token(context: Context, version: cli.VersionOption = False) -> None:
    """Keys and tokens for a broker that runs with --extension auth."""
    if context.invoked_subcommand is None:
        print(context.get_help())


@contextmanager
def _as_sentence() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise CannotDo(str(error)) from None


def _read(name: str) -> str:
    return read_token("TOKEN", Path("/dev/stdin" if name == "-" else name))


@app.command()
def key(
    file: Annotated[Path, Argument(metavar="FILE", help="It must not exist yet.")],
    kind: Annotated[
        Literal["secret", "ed25519", "p256", "rsa"],
        Option(metavar="secret|ed25519|p256|rsa", help="An HMAC secret, or a pair of keys."),
    ] = "secret",
    version: cli.VersionOption = False,
) -> None:
    """Make a key that signs tokens. The public half of a pair goes to FILE.pub."""
    from .new_keys import write_pair, write_secret

    with _as_sentence():
        if kind == "secret":
            write_secret(file)
            flag = f"--auth-secret {file}"
        else:
            flag = f"--auth-key {write_pair(file, kind)}"
    print(printable(f"{file} signs tokens. Start the broker with {flag}"))


@app.command()
def issue(
    key_file: Annotated[
        Path, Argument(metavar="KEY", help="A file with an HMAC secret or a PEM private key.")
    ],
    identity: Annotated[str, Argument(metavar="IDENTITY", help="As the rights file names it.")],
    out: Annotated[
        Path | None,
        Option(metavar="FILE", help="Write it to this new file, which only you can read."),
    ] = None,
    hours: Annotated[float, Option(metavar="N", help="How long the token lasts.")] = 24,
    issuer: Annotated[str | None, Option(metavar="TEXT", help="Its `iss`.")] = None,
    audience: Annotated[str | None, Option(metavar="TEXT", help="Its `aud`.")] = None,
    new_key: Annotated[
        bool, Option("--new-key", help="First write a random secret to KEY, which must not exist.")
    ] = False,
    version: cli.VersionOption = False,
) -> None:
    """Print a new token for an identity."""
    import jwt

    from .keys import read_signing_key
    from .new_keys import create, write_secret

    if not 0 < hours <= _MAX_HOURS:
        raise CannotDo(f"--hours must be above 0 and at most {_MAX_HOURS}, not {hours:g}")
    if not identity:
        raise CannotDo("IDENTITY is empty")
    if out and out.exists():  # now, or --new-key would leave a key behind
        raise CannotDo(f"cannot create {out}: File exists")
    claims = {IDENTITY_CLAIM: identity, EXPIRY_CLAIM: round(time.time() + 3600 * hours)}
    claims["jti"] = secrets.token_urlsafe(12)  # so that no two tokens are revoked together
    claims |= {name: value for name, value in (("iss", issuer), ("aud", audience)) if value}
    with _as_sentence():
        if new_key:
            write_secret(key_file)
        signing = read_signing_key(key_file)
        token = jwt.encode(claims, signing.material, signing.algorithms[0])
        if out:
            create(out, f"{token}\n".encode())
        else:
            print(token)


@app.command()
def inspect(
    token: Annotated[str, Argument(metavar="TOKEN", help="A token's file, or - for stdin.")],
    key_file: Annotated[
        Path | None,
        Option("--key", metavar="FILE", help="Check the signature with this secret or key."),
    ] = None,
    rights: Annotated[
        Path | None,
        Option(
            metavar="FILE", help="Check that it lists the identity, and does not revoke the token."
        ),
    ] = None,
    version: cli.VersionOption = False,
) -> int:
    """Print what a token says, as JSON. Exit 1 if a broker would refuse it."""
    from .inspecting import describe

    with _as_sentence():
        found = describe(_read(token), key_file, rights)
    print(json.dumps(found, indent=2))
    return cli.Exit.AT_FAULT if found["problem"] else cli.Exit.FINE


@app.command()
def revoke(
    token: Annotated[
        str,
        Argument(
            metavar="TOKEN", help="A token's file, - for stdin, or a fingerprint from the log."
        ),
    ],
    rights: Annotated[Path, Option(metavar="FILE", help="The brokers' rights file.")],
    version: cli.VersionOption = False,
) -> None:
    """Revoke a token. Each broker that reads the rights file ends the token's connections."""
    from . import revoking
    from .tokens import FINGERPRINT, fingerprint_of

    with _as_sentence():
        is_given = FINGERPRINT.fullmatch(token) and not Path(token).exists()
        fingerprint = token if is_given else fingerprint_of(_read(token))
        revoking.revoke(fingerprint, rights)
    when = f"Brokers that read this file notice within {revoking.NOTICE_SECONDS} s"
    print(printable(f"{rights} revokes {fingerprint}. {when}."))
