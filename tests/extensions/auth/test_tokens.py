"""Keys, tokens and the rights file."""

import base64
import hmac
import subprocess
import sys
import time

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from tbus.common.tokens import read_token
from tbus.reference_broker.errors import CannotStart
from tbus.reference_broker.extensions.auth.rights_file import read_rights
from tests.extensions.auth.setting import RIGHTS, AuthRig, token

KEYS = {
    "RS256": lambda: rsa.generate_private_key(65537, 2048),
    "ES256": lambda: ec.generate_private_key(ec.SECP256R1()),
    "EdDSA": ed25519.Ed25519PrivateKey.generate,
}


def public_pem(key):
    form = serialization.PublicFormat.SubjectPublicKeyInfo
    return key.public_key().public_bytes(serialization.Encoding.PEM, form).decode()


def private_pem(key):
    form, plain = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    return key.private_bytes(serialization.Encoding.PEM, form, plain).decode()


def encoded(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=")


@pytest.mark.parametrize("algorithm", KEYS)
def test_a_public_key_verifies_and_is_no_hmac_secret(tmp_path, algorithm):
    key = KEYS[algorithm]()
    rig = AuthRig(tmp_path, key=public_pem(key))
    assert rig.reason_for(token(key=key, algorithm=algorithm)) == 0
    assert rig.reason_for(token(key=KEYS[algorithm](), algorithm=algorithm)) == 134
    signed = token().rpartition(".")[0].encode()
    mark = encoded(hmac.digest(public_pem(key).strip().encode(), signed, "sha256"))
    assert rig.reason_for((signed + b"." + mark).decode()) == 134


@pytest.mark.parametrize(
    "claims",
    [
        {"exp": 1},
        {"exp": None},
        {"exp": "soon"},
        {"exp": float("inf")},
        {"exp": float("nan")},
        {"exp": 10**400},
        {"sub": None},
        {"sub": ["admin"]},
        {"nbf": 4102444800},
        {"aud": "another service"},
        {"padding": "x" * 20_000},
    ],
    ids=lambda claims: str(claims)[:30],
)
def test_bad_claims_get_134(tmp_path, claims):
    assert AuthRig(tmp_path).reason_for(token(**claims)) == 134


def test_issuer_and_audience_are_required_once_named(tmp_path):
    rig = AuthRig(tmp_path, auth_issuer="us", auth_audience="bus")
    assert rig.reason_for(token(iss="us", aud=["x", "bus"], iat=int(time.time()) + 60)) == 0
    for iss, aud in [("u", "bus"), ("us", "bu"), (None, "bus"), ("us", None)]:
        assert rig.reason_for(token(iss=iss, aud=aud)) == 134


@pytest.mark.parametrize("iss", ["", "https://", "example.org", "https://example.org/", None])
def test_the_issuer_must_be_the_very_one(tmp_path, iss):
    assert AuthRig(tmp_path, auth_issuer="https://example.org").reason_for(token(iss=iss)) == 134


@pytest.mark.parametrize(("ahead", "reason"), [(2, 0), (59, 0), (120, 134)])
def test_the_issuers_clock_may_be_a_minute_ahead(tmp_path, ahead, reason):
    then = int(time.time()) + ahead
    assert AuthRig(tmp_path).reason_for(token(iat=then, nbf=then)) == reason


def test_a_token_that_has_just_expired_gets_no_leeway(tmp_path):
    assert AuthRig(tmp_path).reason_for(token(exp=int(time.time()) - 1)) == 134


@pytest.mark.parametrize("bom", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_token_file_opens_in_any_encoding(tmp_path, encoding, bom):
    text, path = token("broker"), tmp_path / "own"
    path.write_bytes(f"{bom}{text[:80]}\r\n{text[80:]} \r\n".encode(encoding))
    assert read_token("--token-file", path) == text


def test_an_unlisted_identity_gets_135(tmp_path):
    assert AuthRig(tmp_path).reason_for(token("Admin")) == 135


def test_a_connection_ends_with_its_token(tmp_path):
    rig = AuthRig(tmp_path)
    client, leaver = rig.log_in("admin"), rig.log_in("admin")
    leaver.drop()
    rig.wait(3590)
    assert not client.closed
    rig.wait(11)
    assert [packet.reason for packet in client.got()] == [135] and client.closed


@pytest.mark.parametrize(
    ("key", "words"),
    [
        ("short", "needs 32 or more"),
        ("ssh-ed25519 " + "A" * 68, "not a secret"),
        (private_pem(KEYS["EdDSA"]()), "not a public key"),
        (public_pem(ec.generate_private_key(ec.SECP256K1())), "P-256"),
    ],
    ids=["short", "ssh", "private", "curve"],
)
def test_an_unfit_key_stops_the_start(tmp_path, key, words):
    with pytest.raises(CannotStart, match=words):
        AuthRig(tmp_path, key=key)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_rights_open_as_editors_save_them(tmp_path, encoding):
    (path := tmp_path / "r").write_bytes(RIGHTS.replace("\n", " \r\n\xa0").encode(encoding))
    assert read_rights(path).identities["narrow"].may_publish("a/b")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "version = 2"),
        ("version = 3\nroles = 1", "has version 3"),
        ("version = 1\n[identities.a]", "'identities'; the nearest is 'identity'"),
        ("version = 1\n[identity.a]\nneighbour = true", "the nearest is 'neighbor'"),
        ("version = 1\n[identity.a]\npublish = 'a/#'", "must be a list"),
        ("version = 1\n[identity.a]\npublish = ['a#']", "has 'a#'"),
        ("version = 1\n[identity.a]\nstatus = 'false'", "true or false"),
        ("version = 1\n[identity.a]\neverything = true\nstatus = false", "other keys"),
        ("version = 1\n[identity.a.org]\nstatus = true", "needs quotes"),
        ("version = 2\n[identity.a]\nids = 'a'", "must be a list of names"),
        ("version = 2\n[identity.a]\ngroups = ['a/#']", r"only wildcard is a \*"),
        ("version = 2\n[identity.a]\nids = ['*-a']", r"only wildcard is a \*"),
        ("version = 2\nrevoked = ['a']", "each revoked token is a table"),
        ("version = 2\n[[revoked]]\njti = 7", "in quotes"),
        ("version = 2\n[[revoked]]\nfingerprint = 'abc'", "32 lower-case hex digits"),
        ("version = 1\n[identity", "not valid TOML"),
    ],
)
def test_a_mistake_in_the_rights_is_named(tmp_path, text, words):
    (path := tmp_path / "r").write_text(text)
    with pytest.raises(ValueError, match=words):
        read_rights(path)


def test_a_minted_token_is_accepted_and_a_key_is_never_overwritten(tmp_path):
    path = tmp_path / "new.key"
    command = [sys.executable, "-m", "tbus.reference_broker.extensions.auth"]
    command += ["--new-key", path, "admin"]
    first, second = (subprocess.run(command, capture_output=True, text=True) for _ in range(2))
    assert second.returncode == 2 and "File exists" in second.stderr
    assert path.stat().st_mode & 0o777 == 0o600
    assert AuthRig(tmp_path, key=path.read_text()).reason_for(first.stdout.strip()) == 0
