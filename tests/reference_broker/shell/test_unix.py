"""The broker on a Unix socket, and the clients and tools that dial one."""

import asyncio
import os
import socket
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tbus.client import AsyncTBusClient, Disconnected, TBusClient
from tbus.common.errors import CannotDo
from tbus.reference_broker.command import broker as run_broker
from tbus.reference_broker.errors import CannotStart
from tbus.reference_broker.shell.listening import listen_on_unix
from tbus.spec.protocols.tbus.urls import parse_address
from tests.reference_broker.processes import PATIENCE, Process
from tests.router.rig import event, in_loop, running, until


@pytest.fixture
def path():
    with tempfile.TemporaryDirectory() as folder:  # pytest's own are too long for a socket
        yield Path(folder, "a bus.sock")


@pytest.fixture(scope="module")
def served():
    with tempfile.TemporaryDirectory() as folder:
        broker = Process("--unix", f"{folder}/bus.sock")
        yield f"tbus+unix://{folder}/bus.sock", broker.port
        assert not broker.kill()


def test_both_clients_reach_a_tcp_client(served):
    url, port = served

    async def ask():
        async with AsyncTBusClient("asyncio", url) as client:
            return await client.request("upper", b"b")

    with TBusClient("tcp", port=port) as service, TBusClient("threads", url) as client:
        service.subscribe("upper", bytes.upper)
        assert (client.request("upper", b"a"), asyncio.run(ask())) == (b"A", b"B")
        assert str(client.address) == url


@pytest.mark.parametrize(
    "words",
    [
        "pub URL a 1",
        "conform URL --only STORE-11 --pcap out.pcap",
        "bench URL --seconds 0.1 --shape topics",
        pytest.param("fuzz URL --seconds 5", marks=pytest.mark.slow),
    ],
)
def test_tools(served, tmp_path, words):
    tbus = Path(sys.executable).with_name("tbus")
    command = [tbus, *words.replace("URL", served[0]).split()]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "--may-store" not in done.stdout


@in_loop
async def test_router(served, tmp_path):
    url, _ = served
    ports = {"out": {"url": url, "publish": "e"}, "in": {"url": url, "subscribe": "e"}}
    for port in ports.values():
        port["delivery"] = "best-effort"
    async with running(tmp_path, ports, [("a", "out"), ("in", "b")]) as rig:
        rig["a"].offer(event(1))
        await until(lambda: rig["b"].got)


def test_socket_is_private_alone_and_removed_at_exit(start, path):
    broker = start("--unix", path, "--unix-only")
    assert f'address="{path}"' in broker.await_log("listening")
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    with TBusClient("near", f"tbus+unix://{path}"):
        assert f'peer="unix:{os.getpid()}"' in broker.await_log("client connected")
    broker.process.terminate()
    assert broker.process.wait(PATIENCE) == 0 and not path.exists()


def test_only_a_stale_socket_is_replaced(path):
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind(str(path))
    (link := path.with_name("link")).symlink_to(path)
    (file := path.with_name("file")).write_text("kept")
    for other in link, file:
        with pytest.raises(CannotStart, match="is no socket"), listen_on_unix(str(other)):
            pass
    with listen_on_unix(str(path), 0o660):
        with pytest.raises(CannotStart, match="in use"), listen_on_unix(str(path)):
            pass
        assert stat.S_IMODE(path.stat().st_mode) == 0o660
        path.unlink()
        path.write_text("a successor's")
    assert link.is_symlink() and file.read_text() == "kept" and path.exists()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"unix": "/tmp/" + "x" * 200}, "may have 107 bytes, and this has 205"),
        ({"unix": "/no/such/folder/s"}, "no such file or directory"),
        ({"unix": "s", "unix_mode": "rw"}, "three octal digits"),
        ({"unix_mode": "666"}, "need --unix"),
        ({"unix_only": True}, "need --unix"),
    ],
)
def test_bad_flags(flags, words):
    defaults = {name: it.default for name, it in run_broker.__signature__.parameters.items()}
    with pytest.raises(CannotDo, match=words):
        run_broker(**defaults | {"port": 0} | flags)


@pytest.mark.parametrize(
    ("host", "options", "words"),
    [
        ("tbus+unix://bus.sock", {}, "whole path"),
        ("/run/bus.sock", {}, "write tbus.unix:///run/bus.sock"),
        ("tbus+unix:///" + "x" * 200, {}, "may have 107 bytes"),
        ("tbus+unix:///run/bus.sock", {"tls": True}, "has no TLS"),
    ],
)
def test_bad_addresses(host, options, words):
    with pytest.raises(ValueError, match=words):
        TBusClient("a", host, **options)


def test_a_token_may_go_there_and_a_referral_may_not(path):
    with pytest.raises(Disconnected, match=r"cannot connect to tbus\+unix:.*No such file"):
        TBusClient("a", f"tbus+unix://{path}", token="secret").connect_to_broker()
    with pytest.raises(ValueError, match="not an address"):
        parse_address(f"tbus+unix://{path}")
