"""The test brokers' own codec agrees with the vectors, and the correct broker serves."""

import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.shared_files import read_vectors

from . import CATALOG
from .wire import Codec, Cursor, Malformed, Packet, Type

HERE = Path(__file__).resolve().parent


def packet_from(fields):
    converted = {
        "type": Type[fields["type"]],
        "payload": bytes.fromhex(fields.get("payload", "")),
        "packets": tuple(map(packet_from, fields.get("packets", ()))),
    }
    return Packet(**fields | converted)


def decode_or_none(vector):
    try:
        return Codec().read_packet(Cursor(bytes.fromhex(vector["hex"])))
    except Malformed:
        return None


def test_codec_decodes_and_encodes_well_formed_vectors():
    for vector in read_vectors("packet"):
        packet = packet_from(vector["packet"])
        assert decode_or_none(vector) == packet, vector["name"]
        assert Codec().encode(packet).hex() == vector["hex"], vector["name"]


def test_codec_rejects_malformed_vectors():
    malformed = read_vectors("malformed")
    assert [vector["name"] for vector in malformed if decode_or_none(vector)] == []


def test_every_entry_has_a_one_line_summary():
    assert [name for name, entry in CATALOG.items() if "\n" in (entry.summary or "\n")] == []


def connect_when_listening(port):
    deadline = time.monotonic() + 10
    while True:
        try:
            return socket.create_connection(("127.0.0.1", port), timeout=5)
        except ConnectionRefusedError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.02)


@pytest.fixture
def plain_port(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        port = placeholder.getsockname()[1]
    command = [sys.executable, HERE / "run.py", "plain", "--port", str(port)]
    with subprocess.Popen(command, cwd=tmp_path) as broker:
        yield port
        broker.terminate()
        assert broker.wait(timeout=5) == 0


def exchange(peer, send, expect):
    peer.sendall(bytes.fromhex(send))
    expected = bytes.fromhex(expect)
    with peer.makefile("rb") as stream:
        assert stream.read(len(expected)) == expected


def test_plain_delivers_a_message_to_a_subscriber(plain_port):
    message = "3007 03612f62 00 6869"
    with (
        connect_when_listening(plain_port) as subscriber,
        connect_when_listening(plain_port) as publisher,
    ):
        exchange(subscriber, send="1104 003c 0173", expect="2002 00 00")
        exchange(subscriber, send="8006 0001 03612f23", expect="9005 0001 00 0000")
        exchange(publisher, send="1104 003c 0170", expect="2002 00 00")
        exchange(publisher, send=message + "c000", expect="d000")
        exchange(subscriber, send="", expect=message)
