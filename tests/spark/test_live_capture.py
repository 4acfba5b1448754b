"""The conformance suite and the reference broker, captured on loopback."""

import contextlib
import re
import signal
import socket
import subprocess
import time

import pytest

from tbus.spec.protocols.tbus.protocol import tbus
from tests.conformance.running import BIN, REFERENCE, conform, only, serving, written_cases
from tests.shared_files import unavailable
from tests.spark.pipeline import analyzed

pytestmark = pytest.mark.xdist_group("live-capture")
MARKER = b"the end of the capture"


@contextlib.contextmanager
def capturing(port, path, *more_ports):
    ports = " or ".join(f"tcp port {each}" for each in (port, *more_ports))
    words = ["dumpcap", "-q", "-i", "lo", "-B", "64", "-f", ports, "-w", "-"]
    with (
        path.open("wb") as file,
        subprocess.Popen(words, stdout=file, stderr=subprocess.PIPE) as dumpcap,
    ):

        def wait_for(marker):
            deadline = time.monotonic() + 60
            while marker not in path.read_bytes():
                if dumpcap.poll() is not None:
                    unavailable(f"cannot capture on loopback: {dumpcap.stderr.read().decode()}")
                assert time.monotonic() < deadline
                with socket.create_connection(("127.0.0.1", port)) as probe:
                    probe.sendall(b"GET " + marker)
                time.sleep(0.3)

        try:
            wait_for(b"the start of the capture")
            yield
            wait_for(MARKER)
        finally:
            dumpcap.send_signal(signal.SIGINT)


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    folder = tmp_path_factory.mktemp("live")
    with serving(REFERENCE) as address:
        port = int(address.rpartition(":")[2])
        with capturing(port, folder / "live.pcapng"):
            run = conform(
                folder,
                address,
                *only(*written_cases("SUB", "REQ", "MSG-2", "MSG-5", "CONN-7", "WIRE-2")),
            )
    assert run.code == 0
    return folder, port, analyzed(folder / "live.pcapng")


def test_a_correct_broker_is_not_accused(live):
    result = live[2]
    assert len(result.connections) > 100
    assert [row for row in result.violations if not row["rule"].startswith("CLI")] == []
    assert {row["outcome"] for row in result.requests} >= {"answered", "canceled"}


def test_packets_agree_with_tshark_and_the_dissector(live):
    folder, port, result = live
    subprocess.run([BIN / "tbus-gen", "wireshark", "--out", folder], check=True)
    words = ["tshark", "-n", "-r", folder / "live.pcapng", "-X", f"lua_script:{folder}/tbus.lua"]
    words += ["-o", f"tbus.port:{port}", "-o", "tcp.reassemble_out_of_order:TRUE", "-T", "fields"]
    words += ["-Y", "tbus.type && !tbus.malformed"]
    for field in ("frame.number", "frame.time_epoch", "tbus.type", "tbus.packet_id"):
        words += ["-e", field]
    lines = subprocess.run(words, capture_output=True, text=True, check=True).stdout.splitlines()
    theirs = {int(line.split("\t")[0]): line.split("\t")[1:] for line in lines}

    numbers = {message.name: message.tag for message in tbus().schema.messages}
    by_frame = {}
    for row in result.packets:
        by_frame.setdefault(row["frame"], []).append(row)
    ours = {
        frame: [
            re.sub(r"(\d{9})$", r".\1", str(rows[0]["time_ns"])),
            ",".join(str(numbers[row["type"]]) for row in rows),
            ",".join(str(row["packet_id"]) for row in rows if row["packet_id"] is not None),
        ]
        for frame, rows in by_frame.items()
    }
    assert len(ours) > 1000 and ours == theirs
