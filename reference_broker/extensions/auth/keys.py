"""Key files. The kind of key decides the algorithms: a token has no say in that."""

from pathlib import Path
from typing import Any, NamedTuple

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed448, ed25519, rsa

from tbus.spec.textfile import read_lines

_HMAC_BYTES = {"HS256": 32, "HS384": 48, "HS512": 64}  # RFC 7518 §3.2
_RSA_BITS = 2048  # §3.3
_RSA = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512")
_CURVES = {"secp256r1": "ES256", "secp384r1": "ES384", "secp521r1": "ES512"}
_PEM = b"-----BEGIN"
# These are public. Taken for a secret, one would let anybody sign.
_OTHER_FORMATS = (b"ssh-", b"ecdsa-sha2-", b"---- BEGIN", b"{", b"MIIB", b"MIIC", b"MFkw", b"MCow")


class Key(NamedTuple):
    material: Any
    algorithms: tuple[str, ...]


def read_key(path: Path, *, to_sign: bool = False) -> Key:
    """Raises ValueError with a sentence."""
    data = "\n".join(read_lines(path)).strip().encode()
    if _PEM not in data:
        return _secret(path, data)
    try:
        if to_sign:
            private = serialization.load_pem_private_key(data, None)
            material: Any = private
            public: Any = private.public_key()
        else:
            material = public = serialization.load_pem_public_key(data)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        wanted = "private key without a password" if to_sign else "public key (BEGIN PUBLIC KEY)"
        raise ValueError(f"{path} is in PEM format, but is not a {wanted}") from None
    return Key(material, _algorithms(path, public))


def _secret(path: Path, data: bytes) -> Key:
    if data.startswith(_OTHER_FORMATS):
        raise ValueError(f"{path} looks like a public key, but is not in PEM format")
    algorithms = tuple(name for name, size in _HMAC_BYTES.items() if len(data) >= size)
    if not algorithms:
        least = min(_HMAC_BYTES.values())
        raise ValueError(f"the secret in {path} has {len(data)} bytes, and needs {least} or more")
    return Key(data, algorithms)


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
