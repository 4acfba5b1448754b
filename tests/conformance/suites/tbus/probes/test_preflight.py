"""What is no TBus broker gets one sentence; a TBus broker, however faulty, reaches the cases."""

import asyncio
import contextlib
import http.server
import os
import shlex
import shutil
import socket
import socketserver
import subprocess
import threading

import pytest

from tbus.common.address import Address
from tbus.common.errors import CannotDo
from tbus.conformance.engine import selection
from tbus.conformance.engine.run import check
from tbus.conformance.suites.tbus.broker import CASES
from tbus.conformance.suites.tbus.broker_suite import BROKER_SUITE
from tbus.conformance.suites.tbus.detection import detect_dialect
from tbus.conformance.suites.tbus.harness.target import TBusTarget
from tbus.conformance.suites.tbus.probes.preflight import is_alive, preflight
from tbus.conformance.suites.tbus.settings import TBusSettings
from tbus.spec import Dialect
from tbus.spec.protocols.tbus.urls import parse_address
from tests.brokers.base import Ending, Plain
from tests.brokers.wire import Packet, Type
from tests.conformance import running
from tests.conformance.suites.tbus.detection.speakers import LOOPBACK, against
from tests.dialects import ALL_DIFFERENT

TIMEOUT = 0.5


def sentence(address, *, wait=0, timeout=TIMEOUT):
    """What an ordinary run and --detect-dialect both give up with."""
    said = set()
    for job in (preflight, detect_dialect):
        with pytest.raises(CannotDo) as caught:
            asyncio.run(job(TBusTarget(address=address, timeout=timeout), wait))
        said.add(str(caught.value).partition("CONNECT with")[0])  # an echo differs each time
    (only,) = said
    return only


@contextlib.contextmanager
def running_server(server):
    with server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield Address(*server.server_address)
        finally:
            server.shutdown()


def stranger(talk):
    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with contextlib.suppress(OSError):
                talk(self.request)

    server = socketserver.ThreadingTCPServer((LOOPBACK, 0), Handler)
    server.daemon_threads = True
    return running_server(server)


def stays_silent(peer):
    while peer.recv(4096):
        pass


def echoes(peer):
    while data := peer.recv(4096):
        peer.sendall(data)


def greets(banner):
    return lambda peer: (peer.sendall(banner), stays_silent(peer))


def answers(reply):
    return lambda peer: (peer.recv(4096), peer.sendall(reply))


def never_stops(peer):
    while True:
        peer.sendall(b"y\n" * 4096)


@pytest.fixture
def closed_port():
    """Bound, so that no other test gets it, but not listening."""
    with socket.socket() as holder:
        holder.bind((LOOPBACK, 0))
        yield holder


def test_nothing_listening(closed_port):
    address = Address(*closed_port.getsockname())
    assert sentence(address) == f"nothing is listening on {address} (Connection refused)"
    assert sentence(address, wait=0.2).endswith(", even after --wait 0.2")
    assert not asyncio.run(is_alive(TBusTarget(address=address)))


def test_impossible_host_name():
    assert sentence(Address("no..name", 5035)) == "the host name 'no..name' cannot be resolved"


@pytest.mark.parametrize(
    ("talk", "cause"),
    [
        (stays_silent, "stays silent"),
        (lambda peer: None, "closed the connection without answering"),
        (echoes, "is not a TBus broker: it answered"),
        (never_stops, "is not a TBus broker: it answered"),
        (greets(b"SSH-2.0-OpenSSH_9.2\r\n"), "is not a TBus broker: it answered"),
        # Its first byte is that of a CONNACK, and its second the right length.
        (greets(b"+OK POP3 ready".ljust(79) + b"\r\n"), "is not a TBus broker: it answered"),
        (answers(b"HTTP/1.1 400 Bad Request\r\n\r\n"), "is an HTTP server"),
        (answers(b"\x20\x02\x00\x01"), "speaks MQTT"),
    ],
    ids=["silent", "hangs-up", "echo", "endless", "ssh", "pop3", "http-400", "mqtt-refusal"],
)
def test_stranger_is_named(talk, cause):
    with stranger(talk) as address:
        assert cause in sentence(address)


@pytest.mark.parametrize("kind", [http.server.HTTPServer, http.server.ThreadingHTTPServer])
def test_pythons_http_server_is_named(kind):
    with running_server(kind((LOOPBACK, 0), http.server.BaseHTTPRequestHandler)) as address:
        assert sentence(address) == f"{address} is an HTTP server, not a TBus broker"


@pytest.mark.parametrize("anonymous", ["true", "false"])
def test_mosquitto_is_named(tmp_path, anonymous):
    mosquitto = shutil.which("mosquitto", path=os.environ["PATH"] + ":/usr/sbin")
    assert mosquitto, "Mosquitto is not installed: run make system-packages"
    config = shlex.quote(str(tmp_path / "mosquitto.conf"))
    lines = f"listener {{port}} {LOOPBACK}\\nallow_anonymous {anonymous}\\n"
    script = f"printf '{lines}' > {config} && exec {mosquitto} -c {config}"
    with running.serving(shlex.join(["sh", "-c", script])) as address:
        said = sentence(parse_address(address))
    assert said == f"{address} speaks MQTT, which TBus is not compatible with"


def test_command_gives_up_on_silence():
    """Of all strangers, this one takes the longest."""
    with stranger(stays_silent) as address:
        command = [running.BIN / "tbus-conform", str(address)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=30)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert "stays silent" in done.stderr


def test_full_broker():
    with pytest.raises(CannotDo, match=r"is full \(CONNACK 131\)"):
        against("plain", Dialect(), lambda x: preflight(x, 0), client_limit=0, timeout=TIMEOUT)


async def measured(target, wait=0):
    await preflight(target, wait)
    return target


def test_wait_outlasts_a_late_start(closed_port):
    async def main():
        target = TBusTarget(address=Address(*closed_port.getsockname()))
        waiting = asyncio.ensure_future(measured(target, 30))
        await asyncio.sleep(0.3)
        assert not waiting.done()

        def accept(_, writer):
            writer.write(b"\x20\x02\x00\x00")
            writer.close()

        async with await asyncio.start_server(accept, sock=closed_port):
            return await waiting

    assert asyncio.run(main()).answers_connect


class HangsUpAtFirst(Plain):
    """As a port forwarder does while the broker behind it starts."""

    hang_ups = 2

    def on_connect(self, link, connect):
        self.hang_ups -= 1
        if self.hang_ups < 0:
            super().on_connect(link, connect)
        else:
            self.close(link, Ending.DROP)


def test_wait_outlasts_a_port_forwarder():
    target, _ = against(HangsUpAtFirst, Dialect(), lambda target: measured(target, 30))
    assert target.answers_connect


@pytest.mark.parametrize("broker", ["plain", "bulks-replies-to-clients", "empty-bulk-first"])
def test_round_trip_is_measured(broker):
    target, _ = against(broker, Dialect(), measured)
    assert target.answers_connect and target.answers_pings and 0 < target.round_trip < 1


def test_long_connack_of_another_dialect_is_recognised():
    assumed = Dialect(connect_properties=True)
    target, _ = against("reason-strings-everywhere", ALL_DIFFERENT, measured, assumed=assumed)
    assert target.answers_connect and target.answers_pings


def test_broker_is_alive():
    assert against("plain", Dialect(), is_alive)[0]


def accepts_with(data, delay=0):
    class Faulty(Plain):
        def transmit(self, link, packet):
            if packet.type is Type.CONNACK and not packet.reason:
                self.later(delay, link.write, data, self.urgency(packet))
            else:
                super().transmit(link, packet)

    return Faulty


class NeverSendsConnack(Plain):
    def transmit(self, link, packet):
        if packet.type is not Type.CONNACK:
            super().transmit(link, packet)


class PingsFirst(Plain):
    def admit_client(self, link, connect):
        self.send(link, Packet(Type.PINGREQ))
        super().admit_client(link, connect)


class DropsCleanStart(Plain):
    def on_connect(self, link, connect):
        if connect.clean_start:
            self.close(link, Ending.DROP)
        else:
            super().on_connect(link, connect)

    def on_malformed_connect(self, link, first_byte):
        self.close(link, Ending.DROP)


FAULTY_CONNACKS = {
    "none": NeverSendsConnack,
    "late": accepts_with(b"\x20\x02\x00\x00", delay=3 * TIMEOUT),
    "empty": accepts_with(b"\x20\x00"),
    "no-properties": accepts_with(b"\x20\x01\x00"),
    "too-long": accepts_with(b"\x20\x09\x00\x00"),
    "like-mqtt": accepts_with(b"\x20\x02\x00\x05"),
    "reserved-flag": accepts_with(b"\x21\x02\x00\x00"),
    "unlisted-code": accepts_with(b"\x20\x02\x01\x00"),
    "wrong-code": accepts_with(b"\x20\x02\x80\x00"),
    "second": PingsFirst,
    "sometimes-dropped": DropsCleanStart,
}


@pytest.mark.parametrize("fault", FAULTY_CONNACKS)
def test_faulty_connack_reaches_the_cases(fault):
    def run(target):
        chosen = selection.chosen(BROKER_SUITE, ["CONN-1"], "--only")
        selected = [case for case in CASES if case in chosen]
        settings = TBusSettings(address=target.address, selected=selected, timeout=TIMEOUT)
        return check(BROKER_SUITE, settings)

    report, _ = against(FAULTY_CONNACKS[fault], Dialect(), run)
    assert report.exit_code == 1
    assert {each.rule.id for each in report.results if each.is_breach} <= {"CONN-1", "WIRE-1"}
