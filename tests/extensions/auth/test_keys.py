"""Secrets and public keys, in the forms in which people have them."""

import base64
import datetime
import json
import os
import secrets
import textwrap
from functools import cache

import jwt
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed448, ed25519, rsa
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
)

from tbus.reference_broker.errors import CannotStart
from tbus.reference_broker.extensions.auth.keys import read_public_keys, read_secret
from tbus.reference_broker.extensions.auth.public_keys import holds_a_key
from tests.extensions.auth.setting import SECRET, AuthRig, token

_MAKERS = {
    "RS256": lambda: rsa.generate_private_key(65537, 2048),
    "ES256": lambda: ec.generate_private_key(ec.SECP256R1()),
    "ES384": lambda: ec.generate_private_key(ec.SECP384R1()),
    "ES512": lambda: ec.generate_private_key(ec.SECP521R1()),
    "Ed25519": ed25519.Ed25519PrivateKey.generate,
    "Ed448": ed448.Ed448PrivateKey.generate,
}


@cache
def private(kind):
    return _MAKERS[kind]()


def algorithm(kind):
    return "EdDSA" if kind.startswith("Ed") else kind


def certificate(kind):
    name, now = x509.Name.from_rfc4514_string("CN=issuer"), datetime.datetime.now()
    builder = x509.CertificateBuilder(name, name, private(kind).public_key(), 1, now, now)
    return builder.sign(private("ES256"), hashes.SHA256())


def usable_forms(kind):
    key = private(kind).public_key()
    pem = key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
    der = key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
    jwk = jwt.get_algorithm_by_name(algorithm(kind)).to_jwk(key, as_dict=True)
    forms = {
        "pem": pem,
        "pem from Windows": pem.decode().replace("\n", "\r\n").encode("utf-16"),
        "der": der,
        "base64": base64.b64encode(der),
        "base64url": base64.urlsafe_b64encode(der).rstrip(b"="),
        "base64 in lines": base64.encodebytes(der),
        "jwk": json.dumps(jwk).encode(),
        "jwks": json.dumps({"keys": [jwk]}, indent=2).encode(),
        "certificate": certificate(kind).public_bytes(Encoding.PEM),
        "certificate in der": certificate(kind).public_bytes(Encoding.DER),
        "x5c": base64.b64encode(certificate(kind).public_bytes(Encoding.DER)),
    }
    if kind != "Ed448":
        forms["openssh"] = key.public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH) + b" ann@host"
    if kind == "RS256":
        forms["pkcs1"] = key.public_bytes(Encoding.PEM, PublicFormat.PKCS1)
        forms["bare pkcs1"] = base64.b64encode(key.public_bytes(Encoding.DER, PublicFormat.PKCS1))
    return forms


def other_forms(kind):
    usable = usable_forms(kind)
    bare, der = usable["base64"], usable["der"]
    forms = {
        "hex": der.hex().encode(),
        "hex dump": "\n".join(textwrap.wrap(der.hex(":"), 45)).encode(),
        "quoted": b'"%s"' % bare,
        "labelled": b"JWT_PUBLIC_KEY=" + bare,
        "commented": b"# the key of our issuer\n" + base64.encodebytes(der),
        "in json": json.dumps({"realm": "a", "public_key": bare.decode()}).encode(),
        "cut short": bare[:-8],
        "pem in base64": base64.b64encode(usable["pem"]),
        "jwk in base64": base64.b64encode(usable["jwk"]),
        "utf-16 without a bom": bare.decode().encode("utf-16-le"),
        "private": private(kind).private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()),
    }
    if "openssh" in usable:
        forms["openssh without its label"] = usable["openssh"].split()[1]
    if kind.startswith("ES"):
        key = private(kind).public_key()
        point = key.public_bytes(Encoding.X962, PublicFormat.UncompressedPoint)
        forms |= {"point": base64.b64encode(point), "point in hex": point.hex().encode()}
    return forms


@pytest.mark.parametrize("kind", _MAKERS)
def test_no_form_of_a_key_is_taken_for_a_secret(tmp_path, kind):
    path, taken = tmp_path / "file", []
    for name, data in (usable_forms(kind) | other_forms(kind)).items():
        path.write_bytes(data)
        try:
            read_secret(path)
            taken.append(name)
        except ValueError as error:
            assert "with --auth-key" in str(error), name
    assert taken == []


@pytest.mark.parametrize("kind", _MAKERS)
def test_each_form_of_a_public_key_verifies_only_its_own_signatures(tmp_path, kind):
    path, signed = tmp_path / "public", token(key=private(kind), algorithm=algorithm(kind))
    for name, data in usable_forms(kind).items():
        path.write_bytes(data)
        rig = AuthRig(tmp_path, auth_secret=None, auth_key=[str(path)])
        assert rig.reason_for(signed) == 0, name
        if name == "base64":
            assert rig.reason_for(token(key=data)) == 134


def test_random_secrets_and_passphrases_are_not_taken_for_keys():
    texts = ["MIIB" + SECRET, "ssh-into the bus, with a long passphrase", "{" + SECRET, "ž" * 40]
    for size in range(24, 140):
        texts += [secrets.token_hex(size), secrets.token_urlsafe(size)]
        texts.append("04" + secrets.token_hex(size))
    assert [text for text in texts if holds_a_key(text.encode())] == []


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (SECRET.encode(), "give an HMAC secret with --auth-secret"),
        (b"", "not a public key"),
        (b"[" * 100_000, "not a public key"),
        (b'{"kty": "oct", "k": "%s"}' % SECRET.encode(), "not a public key"),
        (b"A" * (2 << 20), "which no key is"),
    ],
    ids=["secret", "empty", "nested", "symmetric", "huge"],
)
def test_the_flag_for_public_keys_takes_nothing_else(tmp_path, data, words):
    (path := tmp_path / "file").write_bytes(data)
    with pytest.raises(CannotStart, match=words):
        AuthRig(tmp_path, auth_key=[str(path)])


def test_a_bundle_gives_each_key_and_a_chain_only_its_first(tmp_path):
    path = tmp_path / "file"
    for form, expected in [("pem", [("ES256",), ("ES384",)]), ("certificate", [("ES256",)])]:
        path.write_bytes(usable_forms("ES256")[form] + usable_forms("ES384")[form])
        assert [key.algorithms for key in read_public_keys(path)] == expected


def test_every_key_that_is_given_counts(tmp_path):
    files = {"old": SECRET.encode(), "new": b"n" * 32, "a": usable_forms("ES384")["pem"]}
    files |= {"b": usable_forms("Ed25519")["pem"], "c": usable_forms("Ed448")["pem"]}
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    paths = [str(tmp_path / name) for name in files]
    rig = AuthRig(tmp_path, auth_secret=paths[:2], auth_key=paths[2:])
    good = [token(), token(key="n" * 32)]
    good += [
        token(key=private(it), algorithm=algorithm(it)) for it in ("ES384", "Ed25519", "Ed448")
    ]
    assert [rig.reason_for(each) for each in (*good, token(key="x" * 32))] == [0] * 5 + [134]


def test_a_secret_from_a_pipe_outlasts_a_reload(tmp_path):
    reader, writer = os.pipe()
    with open(reader), open(writer, "w") as file:
        file.write(SECRET)
        file.close()
        rig = AuthRig(tmp_path, auth_secret=[f"/dev/fd/{reader}"])
        rig.reload()
    assert rig.reason_for(token()) == 0
