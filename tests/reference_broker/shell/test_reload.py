"""SIGHUP: what it reloads, what it keeps, and whom it disconnects."""

import re
import shutil
import signal
import socket
import ssl
import sys
import time
from datetime import UTC, datetime

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from tbus.codec.wire import Connect, Pingreq, Pingresp
from tbus.reference_broker.errors import CannotStart
from tbus.reference_broker.shell.certificates import TlsFiles, load_tls
from tests.certificates import make_certificates
from tests.reference_broker.processes import PATIENCE


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    return make_certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture
def files(made, tmp_path):
    """The broker's own copies. Its CA file has both authorities."""
    shutil.copy(made.server_cert, tmp_path / "cert")
    shutil.copy(made.server_key, tmp_path / "key")
    (tmp_path / "ca").write_bytes(made.ca.read_bytes() + made.other_ca.read_bytes())
    return TlsFiles(tmp_path / "cert", tmp_path / "key", tmp_path / "ca", True)


def flags(files):
    names = "--certfile", files.certfile, "--keyfile", files.keyfile, "--cafile", files.cafile
    return *names, "--require-client-cert"


def secured(plain, made, name="client"):
    context = ssl.create_default_context(cafile=made.ca)
    context.load_verify_locations(made.other_ca)
    context.load_cert_chain(getattr(made, f"{name}_cert"), getattr(made, f"{name}_key"))
    return context.wrap_socket(plain, server_hostname="127.0.0.1")


def client(broker, made, name):
    peer = broker.open()
    peer.socket = secured(peer.socket, made, name)
    return peer.connect(name)


def name_shown(port, made):
    with secured(socket.create_connection(("127.0.0.1", port), PATIENCE), made) as peer:
        return peer.getpeercert()["subject"][0][0][1]


def reissued(certificate, signing_key, year):
    old = x509.load_pem_x509_certificate(certificate.read_bytes())
    period = datetime(2001, 1, 1, tzinfo=UTC), datetime(year, 1, 1, tzinfo=UTC)
    builder = x509.CertificateBuilder(
        old.issuer, old.subject, old.public_key(), 7, *period, list(old.extensions)
    )
    key = serialization.load_pem_private_key(signing_key.read_bytes(), None)
    return builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)


def test_every_port_takes_a_new_certificate_and_keeps_it_over_a_bad_one(start, made, files):
    broker = start(*flags(files), "--http-port", 0)
    ports = broker.port, int(re.search(r':(\d+)"', broker.await_log("status page"))[1])
    connected = client(broker, made, "client")

    shutil.copy(made.stranger_cert, files.certfile)
    broker.process.send_signal(signal.SIGHUP)
    assert "mismatch" in broker.await_log("ERROR reload failed")
    assert [name_shown(port, made) for port in ports] == ["server"] * 2

    shutil.copy(made.stranger_key, files.keyfile)
    broker.process.send_signal(signal.SIGHUP)
    broker.await_log("reloaded")
    assert [name_shown(port, made) for port in ports] == ["stranger"] * 2
    connected.send(Pingreq())
    assert connected.read() == Pingresp()


def test_only_peers_of_a_removed_authority_are_disconnected(start, made, files):
    broker = start(*flags(files))
    kept, removed = client(broker, made, "client"), client(broker, made, "stranger")
    halfway = broker.open()  # accepted under the old files, and shakes hands under the new
    kept.send(Pingreq())
    assert kept.read() == Pingresp()
    files.cafile.write_bytes(reissued(made.ca, made.ca.with_suffix(".key"), 2099))
    broker.process.send_signal(signal.SIGHUP)
    assert "no longer trusted" in removed.read().reason_string
    halfway.socket = secured(halfway.socket, made, "stranger")
    halfway.send(Connect(client_id="late", keep_alive=0))
    assert getattr(halfway.read(), "reason", None) != 0
    broker.await_log("reloaded")
    kept.send(Pingreq())
    assert kept.read() == Pingresp()


@pytest.mark.parametrize("part", ["certfile", "keyfile", "cafile"])
@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.unlink(), "no such file"),
        (lambda path: path.write_bytes(b""), "cannot load"),
        (lambda path: path.write_bytes(path.read_bytes()[:-60]), "cannot load"),
        (lambda path: path.write_text(path.read_text(), "utf-16"), "UTF-16"),
    ],
)
def test_a_bad_file_is_named(files, part, spoil, cause):
    tls = load_tls(TlsFiles(*map(str, files[:3]), True))
    spoil(getattr(files, part))
    with pytest.raises(CannotStart, match=cause) as raised:
        tls.reloaded()
    assert str(getattr(files, part)) in str(raised.value)


def test_files_with_a_bom_and_crlf_load_alike(files):
    tls = load_tls(TlsFiles(*map(str, files[:3]), True))
    for path in files[:3]:
        path.write_text(path.read_text(), "utf-8-sig", newline="\r\n")
    assert tls.reloaded()[2:] == tls[2:]


def test_an_expired_certificate_does_not_replace_a_valid_one(made, files):
    tls = load_tls(TlsFiles(*map(str, files[:3]), True))
    files.certfile.write_bytes(reissued(made.server_cert, made.ca.with_suffix(".key"), 2002))
    with pytest.raises(CannotStart, match="expired on 2002-01-01"):
        tls.reloaded()


def test_hangups_from_the_first_import_to_the_exit_do_not_kill_it(start, tmp_path):
    (tmp_path / "early.py").write_text(
        "import os, signal, sys\n"
        "def hang_up(event, arguments):\n"
        "    if event == 'import' and arguments[0] == 'typer':\n"
        "        os.kill(os.getpid(), signal.SIGHUP)\n"
        "sys.addaudithook(hang_up)\n"
        "import tbus.reference_broker.__main__\n"
    )
    broker = start(command=[sys.executable, tmp_path / "early.py"])
    broker.await_log("reloaded")
    broker.client("a").socket.close()
    broker.process.terminate()
    deadline = time.monotonic() + PATIENCE
    while broker.process.poll() is None and time.monotonic() < deadline:
        broker.process.send_signal(signal.SIGHUP)
        time.sleep(0.002)
    assert broker.process.returncode == 0


def test_a_dialled_neighbour_is_left_and_joined_as_its_authority_goes_and_comes(start, made, files):
    own = "--certfile", made.stranger_cert, "--keyfile", made.stranger_key
    neighbor = start(*own)
    broker = start(*flags(files), "--neighbor-ip", "127.0.0.1", "--neighbor-port", neighbor.port)
    broker.await_log("neighbor connected")
    shutil.copy(made.ca, files.cafile)
    broker.process.send_signal(signal.SIGHUP)
    assert "no longer trusted" in broker.await_log("neighbor disconnected")
    assert "is not accepted" in broker.await_log("neighbor unreachable")
    shutil.copy(made.other_ca, files.cafile)
    broker.process.send_signal(signal.SIGHUP)
    broker.await_log("neighbor connected", 2)
