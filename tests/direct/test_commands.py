"""`tbus directory`, and the shell's tools with `--protocol direct`."""

import math
import re
import signal

import pytest

from tbus.client.direct import Node, NoReply
from tbus.command.messaging import flags, tools
from tbus.common.errors import CannotDo
from tbus.reference_broker.directory import cli
from tests.command.conftest import start, tbus  # noqa: F401
from tests.direct.rig import eventually


def test_a_killed_directory_starts_again_on_the_same_port_and_socket(start, tmp_path):  # noqa: F811
    def directory(port):
        process = start("directory", "--port", port, "--unix", "d")
        return process, re.search(r'address="127.0.0.1:(\d+)"', str(process.stdout.readline()))[1]

    first, port = directory("0")
    with Node(f"unix:{tmp_path}/d") as provider, Node(f"127.0.0.1:{port}") as asker:
        provider.provide("echo.*", lambda message: message.body)
        assert asker.request("echo.old", b"1") == b"1"
        first.kill()
        first.wait()
        assert asker.request("echo.old", b"2") == b"2"
        second, _ = directory(port)
        eventually(lambda: asker.lookup("echo.new"))
        second.send_signal(signal.SIGTERM)
        assert second.wait() == 0 and not (tmp_path / "d").exists()
        assert asker.request("echo.new", b"3") == b"3"


@pytest.mark.parametrize("seconds", [-1, math.nan, math.inf])
def test_a_cache_time_that_the_wire_cannot_hold_is_refused(seconds):
    with pytest.raises(CannotDo, match="--cache-seconds must be"):
        cli.directory(port=0, cache_seconds=seconds)


def test_pub_reaches_sub_once_and_in_order(start, tbus, directory, node):  # noqa: F811
    sub = start("sub", f"direct://{directory.address}", "a.b", "a.*", "--count", "3")
    watcher = node()
    eventually(lambda: watcher.lookup("a.b"))
    words = "pub", "--protocol", "direct", "-", "a.b"
    assert tbus(*words, stdin=b"1\n2\n3\n", TBUS_DIRECTORY=directory.address) == (0, "", "")
    assert sub.communicate(timeout=60) == (b"a.b\t1\na.b\t2\na.b\t3\n", b"")


def test_serve_tells_of_a_failing_command(start, directory, node):  # noqa: F811
    words = "--protocol", "direct", directory.address, "find", "--listen", "relay", "--count", "2"
    serve, asker = start("serve", *words, "--", "grep", "x"), node()
    eventually(lambda: asker.lookup("find"))
    with pytest.raises(NoReply, match="failed"):
        asker.request("find", b"y")
    assert (asker.request("find", b"x"), serve.wait(60)) == (b"x\n", 0)


@pytest.mark.parametrize(
    ("words", "why"),
    [
        ("pub --protocol direct ADDRESS a x --cafile f", "--cafile is not for"),
        ("pub --protocol direct ADDRESS a.* x", "may have no *"),
        ("sub --protocol direct ADDRESS a/#", "is not a topic"),
        ("sub ADDRESS a --listen relay", "needs --protocol direct"),
    ],
)
def test_what_does_not_fit_is_refused(directory, words, why):
    tool, *rest = words.replace("ADDRESS", directory.address).split()
    with pytest.raises(CannotDo, match=re.escape(why)):
        tools.run(tool, flags.parse(tool, tool, rest, is_standalone=False))
