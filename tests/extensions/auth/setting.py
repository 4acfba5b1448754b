"""A key, rights and tokens, in files and on a rig."""

import shlex
import time

import jwt

from tbus.codec.tbus.layered import extended_wire
from tbus.codec.wire import Subscribe
from tests.reference_broker.rig import Rig

SECRET = "3f9c1e7a" * 4
RIGHTS = """
version = 2
[identity.admin]
everything = true
[identity.guest]
publish = ["tbus-conform/both/#", "tbus-conform/publish/#"]
subscribe = ["tbus-conform/both/#", "tbus-conform/subscribe/#"]
answer = ["tbus-conform/subscribe/answer/#"]
ids = ["tbc*"]
groups = ["tbc*"]
[identity.wide]
ids = ["asker"]
publish = ["#"]
subscribe = ["#"]
[identity.narrow]
publish = ["a/#", "$memoryLimit"]
subscribe = ["a/#", "b"]
answer = ["b"]
ids = ["server"]
groups = ["g", "a"]
[identity.heir]
take_over = true
[identity.broker]
neighbor = true
[identity.watcher]
status = true
"""


def token(identity="admin", key=SECRET, algorithm="HS256", **claims):
    claims = {"sub": identity, "exp": int(time.time()) + 3600, **claims}
    return jwt.encode({k: v for k, v in claims.items() if v is not None}, key, algorithm)


def write_files(folder, key=SECRET, rights=RIGHTS):
    (folder / "key").write_text(key + "\n")
    (folder / "rights.toml").write_text(rights)
    for name in ("admin", "guest", "broker"):
        (folder / name).write_text(token(name) + "\n")
    flag = "auth_key" if "BEGIN" in key else "auth_secret"
    return {flag: [str(folder / "key")], "auth_rights": str(folder / "rights.toml")}


def command_flags(folder):
    files = write_files(folder)
    [key], rights = files.values()
    return ["--extension", "auth", "--auth-secret", key, "--auth-rights", rights]


def spawning(command, folder):
    return f"{command} {shlex.join(command_flags(folder))}"


def subscribe(peer, topic_filter):
    peer.send(Subscribe(packet_id=1, topic_filter=topic_filter))
    return peer.got()[-1].reason


class AuthRig(Rig):
    def __init__(self, folder, *others, key=SECRET, rights=RIGHTS, **flags):
        flags = write_files(folder, key, rights) | flags
        super().__init__(extensions=("auth", *others), flags=flags)
        self.folder, self.auth = folder, self.extensions[-1]
        self.reasons = []  # that the log gives from now on
        warn = self.broker.context.log.warn

        def noting(event, **fields):
            self.reasons.append(fields.get("why", ""))
            warn(event, **fields)

        self.broker.context.log.warn = noting

    def reload(self, rights=None):
        if rights is not None:
            (self.folder / "rights.toml").write_text(rights)
        self.auth.reload()
        self.broker.flow.flush()

    def knock(self, text, client_id=None, **flags):
        """The peer, and all that it got."""
        peer, connect = self.open(), extended_wire(self.codec).Connect
        client_id = client_id or f"shell-{len(self.peers)}"
        peer.send(connect(client_id=client_id, keep_alive=0, has_token=True, token=text, **flags))
        return peer, peer.got()

    def reason_for(self, text, client_id=None, **flags):
        peer, [connack, *_] = self.knock(text, client_id, **flags)
        assert peer.closed == (connack.reason != 0)
        return connack.reason

    def log_in(self, identity, client_id=None, **flags):
        client_id = client_id or f"{identity}-{len(self.peers)}"
        peer, [connack] = self.knock(token(identity), client_id, **flags)
        assert connack.reason == 0
        return peer
