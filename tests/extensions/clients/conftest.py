import time

import jwt
import pytest

from tests.conformance.running import REFERENCE, serving

SECRET = "a secret for these tests, and for nothing else at all, of 64 bytes"
RIGHTS = """
version = 1
identity.admin.everything = true
identity.reader.subscribe = ["news/#"]
"""


@pytest.fixture(scope="session")
def token_for():
    def token_for(name, seconds=3600):
        return jwt.encode({"sub": name, "exp": int(time.time()) + seconds}, SECRET, "HS256")

    return token_for


@pytest.fixture(scope="module")
def port(tmp_path_factory):
    """Of a broker with every extension that both clients know."""
    folder = tmp_path_factory.mktemp("auth")
    for name, text in {"key": SECRET, "rights": RIGHTS}.items():
        (folder / name).write_text(text)
        (folder / name).chmod(0o600)
    flags = ["--auth-secret", folder / "key", "--auth-rights", folder / "rights"]
    with serving(REFERENCE, "--extension", "auth,errors,operators,shared", *flags) as address:
        yield int(address.rpartition(":")[2])


@pytest.fixture(scope="module")
def plain_port():
    with serving(REFERENCE) as address:
        yield int(address.rpartition(":")[2])
