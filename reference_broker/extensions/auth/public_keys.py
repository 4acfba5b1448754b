"""The forms in which public keys are handed around."""

import base64
import contextlib
import json
import re
from collections.abc import Callable, Iterator
from typing import Any

import jwt
from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

_FAULTS = (
    ValueError,
    TypeError,
    KeyError,
    AttributeError,
    RecursionError,
    UnsupportedAlgorithm,
    jwt.PyJWTError,
)
_PEM_BLOCK = re.compile(rb"-----BEGIN ([A-Z0-9 ]+)-----(.*?)-----END \1-----", re.DOTALL)
_CURVES = (ec.SECP256R1(), ec.SECP384R1(), ec.SECP521R1(), ec.SECP256K1())
# What gives a key away even if it is damaged, or of a kind that cannot be loaded.
_MARKS = re.compile(
    rb"""
    -----BEGIN | ----\ BEGIN | ["']kty["'] | <RSAKeyValue>
    | (?:ssh-(?:rsa|dss|ed25519|ed448) | ecdsa-sha2-nistp\d+)(?:\ AAAA|\x00\x00)
    | \x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x01  # the OIDs of RSA,
    | \x06\x07\x2a\x86\x48\xce(?:\x3d\x02|\x38\x04)\x01  # of EC and DSA,
    | \x30\x05\x06\x03\x2b\x65[\x6e-\x71]  # and of the Edwards and Montgomery curves
    """,
    re.VERBOSE,
)


def public_keys_in(data: bytes) -> list[Any]:
    """Those of a file in PEM, DER, base64, OpenSSH or JWK form. Empty unless all of it loads."""
    for load in (_der, _pem, _jwk, _openssh, _bare):
        if keys := _attempt(load, data):
            return keys
    return []


def holds_a_key(data: bytes) -> bool:
    """Whether there is an asymmetric key in it, however it is spelled or labelled."""
    return any(
        _MARKS.search(each) or _attempt(_der, each) or _is_point(each) for each in _readings(data)
    )


def _attempt(load: Callable[[bytes], list[Any]], data: bytes) -> list[Any]:
    try:
        return load(data)
    except _FAULTS:
        return []


def _der(data: bytes) -> list[Any]:
    with contextlib.suppress(ValueError):
        return [serialization.load_der_public_key(data)]
    return [x509.load_der_x509_certificate(data).public_key()]


def _bare(data: bytes) -> list[Any]:
    return _der(_from_base64(data))


def _pem(data: bytes) -> list[Any]:
    blocks = _PEM_BLOCK.findall(data)
    if len(blocks) != data.count(b"-----BEGIN"):
        return []
    # Behind a certificate come its authorities, whose keys sign no tokens.
    if blocks and blocks[0][0] == b"CERTIFICATE":
        del blocks[1:]
    return [key for _, body in blocks for key in _bare(body)]


def _openssh(data: bytes) -> list[Any]:
    return [serialization.load_ssh_public_key(line) for line in data.splitlines() if line]


def _jwk(data: bytes) -> list[Any]:
    document = json.loads(data)
    listed = document.get("keys", [document])
    if any(each["kty"] == "oct" or "d" in each for each in listed):
        return []
    signing = (each for each in listed if each.get("use") != "enc")
    # PyJWT finds the algorithm for every curve but Ed448.
    return [jwt.PyJWK(each, "EdDSA" if each["kty"] == "OKP" else None).key for each in signing]


def _from_base64(text: bytes) -> bytes:
    return base64.urlsafe_b64decode(b"".join(text.split()) + b"==")


def _readings(data: bytes) -> Iterator[bytes]:
    yield data
    joined = re.sub(rb"\s|\\[rn]", b"", data)
    for word in {*re.findall(rb"[\w+/-]{40,}", data), *re.findall(rb"[\w+/-]{40,}", joined)}:
        for start in range(4):  # a label may have run into it
            yield _from_base64(word[start : len(word) - ((len(word) - start) % 4 == 1)])
    for word in re.findall(rb"[0-9a-fA-F]{64,}", re.sub(rb":|0x|,", b"", joined)):
        for start in range(2):
            yield bytes.fromhex(word[start : len(word) - (len(word) - start) % 2].decode())


def _is_point(data: bytes) -> bool:
    """An uncompressed one, which random bytes never are."""
    for curve in _CURVES if data.startswith(b"\x04") else ():
        with contextlib.suppress(ValueError, UnsupportedAlgorithm):
            return bool(ec.EllipticCurvePublicKey.from_encoded_point(curve, data))
    return False
