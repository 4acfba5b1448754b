"""SSLKEYLOGFILE, from each program that speaks TLS to real tshark."""

import contextlib
import select
import socket
import threading

import pytest

from tbus.client import TBusClient
from tbus.common.tls import client_context
from tbus.reference_broker.errors import CannotStart
from tbus.reference_broker.shell.certificates import TlsFiles, load_tls
from tbus.spec.protocols.tbus.protocol import tbus
from tests.conformance.running import conform
from tests.dialects import DEFAULT
from tests.generators.python.generated import PATIENCE
from tests.generators.wireshark.probe import Bench
from tests.reference_broker.processes import Process
from tests.tls_brokers import as_flags, certificates, files, flags_of, port_of


@contextlib.contextmanager
def recorded(bench, port):
    """Gives a port that leads one connection to `port`, and into the bench's capture."""

    def relay():
        with listener.accept()[0] as near, socket.create_connection(("127.0.0.1", port)) as far:
            routes = dict(zip((near, far), zip((far, near), connect(0), strict=True), strict=True))
            while ready := select.select(routes, [], [], PATIENCE)[0]:
                if not (data := ready[0].recv(4096)):
                    return
                other, end = routes[ready[0]]
                end.send(0, data)
                other.sendall(data)

    with bench.recording() as connect, socket.create_server(("127.0.0.1", 0)) as listener:
        (thread := threading.Thread(target=relay, daemon=True)).start()
        yield listener.getsockname()[1]
        thread.join(PATIENCE)


def handshakes(path):
    return {line.split()[1] for line in path.read_text().splitlines() if line[0] != "#"}


def test_the_brokers_file_and_the_clients_each_decrypt_the_capture(tmp_path, monkeypatch):
    bench, logs = Bench(tbus(DEFAULT), tmp_path), {}

    def log_to(name):
        logs[name] = tmp_path / name
        monkeypatch.setenv("SSLKEYLOGFILE", str(logs[name]))

    with contextlib.ExitStack() as stack:
        log_to("broker")
        stack.callback((broker := Process(*flags_of("good"))).kill)
        log_to("client")
        with recorded(bench, broker.port) as port, TBusClient("c", port=port, **files("ca")) as it:
            it.subscribe("echo", bytes)
            it.request("echo", bytes(40_000), timeout=PATIENCE)
        for log in logs.values():
            rows = bench.rows("tbus.client_id tbus.topic", f"-otls.keylog_file:{log}")
            assert rows[0] == ["c", ""] and rows.count(["", "echo"]) == 2
            assert log.stat().st_mode & 0o777 == 0o600

        log_to("neighbour")
        joining = "--neighbor-ip", "127.0.0.1", "--neighbor-port", broker.port
        stack.callback((neighbour := Process(*flags_of("good"), *joining)).kill)
        for each in (broker, neighbour):
            each.await_log("neighbor")
            [warning] = [line for line in each.log if "writing TLS secrets" in line]
        assert str(logs["neighbour"]) in warning
        assert handshakes(logs["neighbour"]) & handshakes(logs["broker"])


def test_the_suite_appends_its_secrets_and_its_own_capture_needs_none(tmp_path, monkeypatch):
    bench, log, port = Bench(tbus(DEFAULT), tmp_path), tmp_path / "keys", port_of("good")
    log.write_text("CLIENT_RANDOM earlier secret\n")
    monkeypatch.setenv("SSLKEYLOGFILE", str(log))
    flags = *as_flags(files("ca")), "--only", "SUB-4/requests", "--pcap", bench.pcap
    assert conform(tmp_path, f"localhost:{port}", *flags).code == 0
    assert handshakes(log) > {"earlier"}
    assert ["1"] in bench.rows("tbus.type", f"-otbus.port:{port}")


def test_a_file_that_cannot_be_written_is_named(tmp_path, monkeypatch):
    made, words = certificates(), "cannot write to the SSLKEYLOGFILE .*keys: No such file"
    monkeypatch.setenv("SSLKEYLOGFILE", str(tmp_path / "missing" / "keys"))
    with pytest.raises(ValueError, match=words):
        TBusClient("c", tls=True)
    with pytest.raises(CannotStart, match=words):
        load_tls(TlsFiles(str(made.server_cert), str(made.server_key), None, False))


def test_an_empty_variable_logs_nothing(monkeypatch):
    monkeypatch.setenv("SSLKEYLOGFILE", "")
    assert client_context(certificates().ca, None, None).keylog_filename is None
