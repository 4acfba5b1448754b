import ast
import contextlib
import signal
import socket
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import pytest

from tbus.codec import codec_for
from tbus.codec.wire import Pingreq, Pingresp
from tbus.conformance.transport.spawn import free_port
from tbus.generators.tbus import broker as broker_target
from tbus.reference_broker import cli
from tbus.spec import load_dialect
from tbus.spec.protocols.tbus.protocol import tbus
from tests.reference_broker.processes import COMMAND, PATIENCE, Client
from tests.reference_broker.rig import MIB, message, request, response

WITHOUT_UVLOOP = [
    sys.executable,
    "-c",
    "import sys; sys.modules['uvloop'] = None; import tbus.reference_broker.__main__",
]


def complaint(*flags):
    result = subprocess.run([*COMMAND, *flags], capture_output=True, text=True, timeout=PATIENCE)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    return result.stderr


@pytest.mark.parametrize(
    ("number", "command"), [(signal.SIGINT, COMMAND), (signal.SIGTERM, WITHOUT_UVLOOP)]
)
def test_signal_says_disconnect_and_exits_cleanly(start, number, command):
    broker = start(command=command)
    client = broker.client("a")
    broker.process.send_signal(number)
    assert (client.read().reason, client.read()) == (0, None)
    client.socket.close()
    assert broker.process.wait(PATIENCE) == 0
    assert "INFO" in broker.await_log("stopped")


def test_port_in_use_gets_one_sentence():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert complaint("--port", "0", "--port", str(port)) == (
            f"tbus-broker: cannot listen on 127.0.0.1:{port}: address already in use.\n"
        )


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("--port 65536", "--port"),
        ("--log-level loud", "TRACE, DEBUG"),
        ("--neighbor-ip 127.0.0.1", "--neighbor-port"),
        ("--ip 127.0.0.1:5035", "not a host"),
        ("--dialect missing.toml", "missing.toml"),
    ],
)
def test_bad_flag_gets_one_sentence(flags, named):
    assert named in complaint("--port", "0", *flags.split())


def test_flags_reach_the_broker_and_its_log(start, tmp_path):
    dialect = tmp_path / "dialect.toml"
    dialect.write_text('byte_order = "little"\nconnect_properties = true\n')
    codec = codec_for(load_dialect(dialect))
    broker = start("--dialect", dialect, "--client-limit", 1, "--log-level", "debug")
    client = broker.open(codec).connect("a\nforged", "t")
    client.send(request(258))
    assert client.read().packet_id == 258
    line = broker.await_log("request delivered")
    assert r'DEBUG request delivered id="a\nforged" packet_id=258' in line
    with pytest.raises(AssertionError):
        broker.open(codec).connect("b")
    assert "limit of 1 clients" in broker.await_log("WARN  refused")


@pytest.mark.parametrize("command", [COMMAND, WITHOUT_UVLOOP], ids=["uvloop", "asyncio"])
def test_largest_packet_passes_and_a_refusal_survives_unread_input(start, command):
    client = start(command=command).client("a", "t")
    largest = message(payload=bytes(16 * MIB - 8))
    client.send(largest)
    assert client.read() == largest
    client.send(message(payload=bytes(16 * MIB - 7)))
    assert (client.read().reason, client.read()) == (128, None)


@pytest.mark.parametrize("redirection", ["", ">&-"], ids=["reader-gone", "closed"])
def test_broker_outlives_its_standard_output(redirection):
    port = free_port()
    command = ["sh", "-c", f'exec "$@" {redirection}', "sh", *COMMAND, "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            process.stdout.close()
            client, deadline = None, time.monotonic() + PATIENCE
            while client is None and time.monotonic() < deadline:
                time.sleep(0.05)
                with contextlib.suppress(ConnectionRefusedError):
                    client = Client(port)
            with client.socket:
                client.connect("a", "t").send(Pingreq())
                assert client.read() == Pingresp()
        finally:
            process.terminate()
    assert process.returncode == 0


def test_three_processes_form_a_mesh_even_if_the_first_comes_last(start):
    port = free_port()
    joining = [start("--neighbor-ip", "127.0.0.1", "--neighbor-port", port) for _ in range(2)]
    for broker in joining:
        assert "connection refused" in broker.await_log("neighbor unreachable")
    brokers = [start("--port", port), *joining]
    for broker in brokers:
        broker.await_log("neighbor connected", 2)
    clients = [broker.client("same id", "all", f"only/{n}") for n, broker in enumerate(brokers)]
    for n, requester in enumerate(clients):
        requester.send(message("all", b"%d" % n))
        assert [client.read().payload for client in clients] == [b"%d" % n] * 3
        responder = clients[n - 1]
        requester.send(request(7, f"only/{(n - 1) % 3}"))
        responder.send(response(responder.read(), b"answer"))
        assert requester.read().payload == b"answer"
    brokers[0].kill()
    clients[1].send(message("all", b"still linked"))
    assert clients[2].read().payload == b"still linked"


def test_only_the_command_and_optional_features_import_libraries():
    root = Path(cli.__file__).parent
    foreign = set()
    for path in set(root.rglob("*.py")) - set(root.glob("extensions/**/*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            if isinstance(node, ast.ImportFrom) and not node.level:
                names = [node.module]
            packages = {name.partition(".")[0] for name in names} - sys.stdlib_module_names
            foreign |= {
                (path.relative_to(root).as_posix(), package) for package in packages - {"tbus"}
            }
    assert foreign == {
        ("command.py", "typer"),
        ("directory/cli.py", "typer"),
        ("shell/process.py", "uvloop"),
        ("status/exchange.py", "h11"),
        ("status/metrics.py", "prometheus_client"),
    }


def test_the_log_says_which_scanner_runs_and_a_generated_broker_can_have_either(
    start, tmp_path, monkeypatch
):
    def scanner_of(broker):
        server, client = broker.client("server", "t"), broker.client("client")
        for number in range(3):
            client.send(request(number))
            server.send(answer := response(server.read()))
            assert client.read() == answer
        return broker.await_log("listening").split("scanner=")[1].strip()

    for name, text in broker_target.render(tbus()).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    command = [sys.executable, "-m", "tbus_broker"]
    assert scanner_of(start(command=command)) == '"Python"'
    source, built = (f"tbus_broker/core/_speedups.{suffix}" for suffix in ("c", "so"))
    headers = sysconfig.get_path("include")
    subprocess.run(["cc", "-shared", "-fPIC", f"-I{headers}", source, "-o", built], check=True)
    assert scanner_of(start(command=command)) == '"C"'
    monkeypatch.setenv("TBUS_NO_SPEEDUPS", "1")
    assert scanner_of(start(command=command)) == '"Python"'
