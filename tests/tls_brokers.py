"""Reference brokers for those who connect by TLS, each started once a process."""

import atexit
import contextlib
import shlex
import tempfile
from functools import cache
from pathlib import Path

from tests.certificates import make_certificates
from tests.conformance.running import REFERENCE, serving

_lasting = contextlib.ExitStack()
atexit.register(_lasting.close)


@cache
def certificates():
    return make_certificates(Path(_lasting.enter_context(tempfile.TemporaryDirectory())))


def flags_of(kind):
    made = certificates()
    good = ["--certfile", made.server_cert, "--keyfile", made.server_key, "--cafile", made.ca]
    flags = {
        "plain": [],
        "good": good,
        "demanding": [*good, "--require-client-cert"],
        "misnamed": ["--certfile", made.misnamed_cert, "--keyfile", made.misnamed_key],
    }
    return [*map(str, flags[kind])]


def command_of(kind):
    return f"{REFERENCE} {shlex.join(flags_of(kind))}"


@cache
def port_of(kind):
    return int(_lasting.enter_context(serving(command_of(kind))).rpartition(":")[2])


def files(cafile=None, identity=None):
    """Options for a client: the attribute of `certificates()` to trust, and whom to pose as."""
    names = {"cafile": cafile} if cafile else {}
    names |= {"certfile": f"{identity}_cert", "keyfile": f"{identity}_key"} if identity else {}
    return {option: str(getattr(certificates(), name)) for option, name in names.items()}


def as_flags(options):
    return [word for name, path in options.items() for word in (f"--{name}", path)]


# The kind of broker, the arguments of `files`, and what the error must say.
REFUSALS = {
    "system-store": ("good", (), "certificate cannot be trusted"),
    "wrong-ca": ("good", ("other_ca",), "certificate cannot be trusted"),
    "wrong-name": ("misnamed", ("ca",), "mismatch"),
    "no-client-certificate": ("demanding", ("ca",), "wants? a client certificate"),
    "foreign-client-certificate": ("demanding", ("ca", "stranger"), "wants? a client certificate"),
    "plain-broker": ("plain", ("ca",), "not (seem to )?speak TLS"),
}
