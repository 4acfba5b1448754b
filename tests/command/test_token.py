"""`tbus token`"""

import json
import shutil
import time

import jwt
import pytest
from typer.testing import CliRunner

from tbus.common.errors import CannotDo
from tbus.reference_broker.extensions.auth.command import app
from tbus.reference_broker.extensions.auth.policy import Policy
from tests.reference_broker.processes import Process
from tests.shared_files import CHECKOUT

RELEASED = CHECKOUT / "tests/extensions/auth/released"


@pytest.fixture(autouse=True)
def released_files(tmp_path, monkeypatch):
    shutil.copytree(RELEASED, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def token(line):
    return CliRunner().invoke(app, line.split(), catch_exceptions=False, standalone_mode=False)


def problem(line):
    done = token(f"inspect {line}")
    found = json.loads(done.output)["problem"]
    assert done.return_value == bool(found)
    return found


def policy(**flags):
    unset = dict.fromkeys(["auth_secret", "auth_key", "auth_issuer", "auth_audience"])
    return Policy(unset | {"auth_rights": "rights.toml"} | flags)


@pytest.mark.parametrize("kind", ["secret", "ed25519", "p256", "rsa"])
def test_a_new_key_signs_tokens_that_a_broker_accepts(tmp_path, kind):
    *_, flag, name = token(f"key new --kind {kind}").output.split()
    token("issue new admin --out t.jwt")
    verifier = policy(**{flag[2:].replace("-", "_"): [name]}).verifier
    assert verifier.verify((tmp_path / "t.jwt").read_text().strip()).identity == "admin"
    assert {(tmp_path / each).stat().st_mode & 0o777 for each in ("new", "t.jwt")} == {0o600}
    assert problem("t.jwt --key new") is problem(f"t.jwt --key {name}") is None
    assert problem("t.jwt --key secret.key")


@pytest.mark.parametrize(
    "line",
    [
        "key secret.key",
        "key k --kind p256",
        "issue secret.key admin --out admin.jwt",
        "issue --new-key new admin --out admin.jwt",
    ],
)
def test_no_file_is_replaced(tmp_path, line):
    (tmp_path / "k.pub").write_text("mine")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(CannotDo, match="File exists"):
        token(line)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_inspect_says_why_a_token_would_be_refused(tmp_path):
    token("issue secret.key stranger --audience lab --out t.jwt")
    assert problem("t.jwt --key secret.key") is None
    assert "do not list" in problem("t.jwt --rights rights.toml")
    token("revoke t.jwt --rights rights.toml")
    assert "revoked" in problem("t.jwt --rights rights.toml")
    (tmp_path / "old").write_text(jwt.encode({"sub": "a", "exp": time.time() - 1}, "k" * 32))
    assert "expired" in problem("old")


def test_only_revocations_take_effect_without_a_reload(tmp_path):
    running, rights = policy(auth_secret=["secret.key"]), tmp_path / "rights.toml"
    rights.write_text("version = ")
    assert not running.read_revocations()
    rights.write_text('version = 2\n[[revoked]]\njti = "x"\n')
    assert running.read_revocations()
    assert running.rights.revoked == {("jti", "x")} and "admin" in running.rights.identities


def test_revoking_ends_a_connection_to_a_running_broker(start, tbus, request):
    files = ("--auth-secret", "secret.key", "--auth-rights", "rights.toml")
    request.addfinalizer((broker := Process("--extension", "auth", *files)).kill)
    token("issue secret.key admin --out t.jwt")
    words = (f"127.0.0.1:{broker.port}", "a", "--token-file", "t.jwt")
    watcher = start("watch", *words)
    broker.await_log("$watch/a")
    assert tbus("token", "revoke", "t.jwt", "--rights", "rights.toml")[0] == 0
    assert watcher.wait(60) == 2 and b"the token is revoked" in watcher.stderr.read()
    code, _, err = tbus("pub", *words, "x")
    assert code == 2 and "the token is revoked" in err
