"""Running the scenarios in scenarios/ under a sanitizer, and playing their broker."""

import contextlib
import platform
import re
import socket
import subprocess

from tbus.codec.wire import CODEC, Connect
from tests.generators.cpp import building

SOURCES = {path.name: path.read_text("utf-8") for path in (building.HERE / "scenarios").iterdir()}
ON_ANY_BROKER = re.findall(r"SCENARIO\((\w+)\)", SOURCES["any_broker.hpp"])
SANITIZERS = {"address": building.ADDRESS, "thread": building.THREAD}


def command(name, address, sanitizer="address"):
    files = building.generated() | SOURCES
    if sanitizer == "thread" and name in ON_ANY_BROKER:
        # The default tests need no more of this build, and the rest takes seconds to compile.
        files["main.cpp"] = re.sub(r'#include "(?!any_broker).*', "", files["main.cpp"])
    program = building.program(files, ["main.cpp"], "-O0", *SANITIZERS[sanitizer])
    # Some kernels randomize addresses more widely than the sanitizers allow for.
    return ["setarch", platform.machine(), "-R", program, name, *address.rsplit(":", 1)]


@contextlib.contextmanager
def scenario(name, address, sanitizer="address"):
    """The running scenario, which must have passed soon after the block."""
    words, pipe = command(name, address, sanitizer), subprocess.PIPE
    with subprocess.Popen(words, stdin=pipe, stdout=pipe, stderr=pipe, text=True) as process:
        try:
            yield process
            out, err = process.communicate(timeout=180)
        finally:
            process.kill()
    assert (process.returncode, out) == (0, "passed\n"), err


def proceed(process):
    process.stdin.write("\n")
    process.stdin.flush()


@contextlib.contextmanager
def listening():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(60)
        yield listener, f"127.0.0.1:{listener.getsockname()[1]}"


def answer_connect(listener, answer):
    peer, _ = listener.accept()
    peer.settimeout(60)
    assert isinstance(CODEC.decode(peer.recv(1000)), Connect)
    peer.sendall(answer if isinstance(answer, bytes) else CODEC.encode(answer))
    return peer
