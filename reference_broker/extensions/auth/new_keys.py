"""Writing new keys. Each function raises ValueError with a sentence, and replaces no file."""

import os
import secrets
from collections.abc import Callable
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
)

_PAIRS: dict[str, Callable[[], PrivateKeyTypes]] = {
    "ed25519": ed25519.Ed25519PrivateKey.generate,
    "p256": lambda: ec.generate_private_key(ec.SECP256R1()),
    "rsa": lambda: rsa.generate_private_key(65537, 3072),
}


def create(path: Path, data: bytes, mode: int = 0o600) -> None:
    try:
        with open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(data)
    except OSError as error:
        raise ValueError(f"cannot create {path}: {error.strerror}") from None


def write_secret(path: Path) -> None:
    create(path, f"{secrets.token_hex(32)}\n".encode())


def write_pair(path: Path, kind: str) -> Path:
    """Returns where the public key is."""
    private, public_path = _PAIRS[kind](), Path(f"{path}.pub")
    public = private.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
    create(path, private.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    try:
        create(public_path, public, 0o644)
    except ValueError:
        path.unlink()
        raise
    return public_path
