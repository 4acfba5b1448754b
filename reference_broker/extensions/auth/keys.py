"""Key files. The flag decides a key's kind, and the kind its algorithms: a token has no say."""

import hmac
from pathlib import Path
from typing import Any, NamedTuple

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed448, ed25519, rsa

from tbus.common.textfile import read_lines

from .public_keys import holds_a_key, public_keys_in

_HMAC_BYTES = {"HS256": 32, "HS384": 48, "HS512": 64}  # RFC 7518 §3.2
_RSA_BITS = 2048  # §3.3
_RSA = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512")
_CURVES = {"secp256r1": "ES256", "secp384r1": "ES384", "secp521r1": "ES512"}
_LARGEST_FILE = 1 << 20


class Key(NamedTuple):
    material: Any
    algorithms: tuple[str, ...]
    fingerprint: str


def read_secret(path: Path) -> Key:
    """Like the other readers, it raises ValueError with a sentence."""
    return _secret(path, _contents(path))


def read_public_keys(path: Path) -> list[Key]:
    data = _contents(path)
    if keys := public_keys_in(data):
        return [_pair(path, key, key) for key in keys]
    if holds_a_key(data):
        raise ValueError(f"{path} is not a public key, but a private, damaged or unknown one")
    raise ValueError(f"{path} is not a public key: give an HMAC secret with --auth-secret")


def read_signing_key(path: Path) -> Key:
    return _signing_key(path, _contents(path))


def _signing_key(path: Path, data: bytes) -> Key:
    if b"-----BEGIN" not in data:
        return _secret(path, data)
    try:
        private = serialization.load_pem_private_key(data, None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        wanted = "private key without a password"
        raise ValueError(f"{path} is in PEM format, but is not a {wanted}") from None
    return _pair(path, private, private.public_key())


def read_verifying_keys(path: Path) -> list[Key]:
    """From a secret, or from either half of a pair. A broker must be told which it is."""
    data = _contents(path)
    if keys := public_keys_in(data):
        return [_pair(path, key, key) for key in keys]
    key = _signing_key(path, data)
    is_secret = isinstance(key.material, bytes)
    return [key if is_secret else key._replace(material=key.material.public_key())]


def _contents(path: Path) -> bytes:
    """Text without what editors add to it, or a key in DER."""
    if path.is_file() and path.stat().st_size > _LARGEST_FILE:
        raise ValueError(f"{path} is over {_LARGEST_FILE} bytes, which no key is")
    try:
        return "\n".join(read_lines(path)).strip().encode()
    except ValueError as error:
        try:
            data = path.read_bytes() if path.is_file() else b""
        except OSError:
            raise error from None
        if holds_a_key(data):
            return data
        raise


def _secret(path: Path, data: bytes) -> Key:
    # Anybody could sign with a public key. Without its NULs, UTF-16 that lacks a BOM is ASCII.
    if holds_a_key(data) or holds_a_key(data.replace(b"\0", b"")):
        raise ValueError(f"{path} holds a key, not a secret: give a public key with --auth-key")
    algorithms = tuple(name for name, size in _HMAC_BYTES.items() if len(data) >= size)
    if not algorithms:
        least = min(_HMAC_BYTES.values())
        raise ValueError(f"the secret in {path} has {len(data)} bytes, and needs {least} or more")
    return Key(data, algorithms, _fingerprint(data))


def _pair(path: Path, material: Any, public: Any) -> Key:
    algorithms = _algorithms(path, public)
    form = serialization.PublicFormat.SubjectPublicKeyInfo
    der = public.public_bytes(serialization.Encoding.DER, form)
    return Key(material, algorithms, _fingerprint(der))


def _fingerprint(data: bytes) -> str:
    """Not a plain hash, which for a long secret would be as good as the secret (RFC 2104 §2)."""
    return hmac.digest(data, b"fingerprint", "sha256")[:16].hex()


def _algorithms(path: Path, key: object) -> tuple[str, ...]:
    if isinstance(key, rsa.RSAPublicKey) and key.key_size >= _RSA_BITS:
        return _RSA
    if isinstance(key, ec.EllipticCurvePublicKey) and key.curve.name in _CURVES:
        return (_CURVES[key.curve.name],)
    if isinstance(key, ed25519.Ed25519PublicKey | ed448.Ed448PublicKey):
        return ("EdDSA",)
    raise ValueError(
        f"the key in {path} is not RSA of {_RSA_BITS} bits or more, P-256, P-384, P-521 or EdDSA"
    )
