"""The capture writer, as tshark reads it."""

import io
import random
import subprocess
import sys
from collections import defaultdict

import pytest

from tbus.common.address import Address
from tbus.common.pcap import Capture

CLIENT, SERVER = Address("192.0.2.1", 40000), Address("192.0.2.2", 5035)
NOW = 1_700_000_000
SYN, SYN_ACK, ACK, DATA, FIN, RST = (f"0x{bits:04x}" for bits in (2, 18, 16, 24, 17, 20))


def tshark(file, *fields):
    checks = ["-o", "tcp.check_checksum:TRUE", "-o", "ip.check_checksum:TRUE"]
    command = ["tshark", "-n", "-r", "-", *checks, "-T", "fields", *(f"-e{f}" for f in fields)]
    output = subprocess.run(command, input=file.getvalue(), capture_output=True, check=True).stdout
    return [line.split("\t") for line in output.decode().splitlines()]


def test_both_families_carry_every_byte_in_legal_frames():
    file = io.BytesIO()
    capture = Capture(file)
    hosts = [("192.0.2.1", "192.0.2.2"), ("fe80::1%eth0", "2001:db8::2"), ("::1", "192.0.2.2")]
    sent = defaultdict(bytes)
    for stream, (near, far) in enumerate(hosts):
        ends = capture.connect(NOW, Address(near, 40000), Address(far, 5035))
        for size in (0, 1, 1, 1439, 1440, 1441, 1460, 1461, 8 * 1460, 200_001):
            for end, port in zip(ends, ("40000", "5035"), strict=True):
                data = random.Random(f"{size}{port}").randbytes(size)
                end.send(NOW, data)
                sent[str(stream), port] += data
    fields = "tcp.stream", "tcp.srcport", "tcp.payload", "frame.len", "tcp.analysis.flags"
    frames = tshark(file, *fields, "tcp.checksum.status", "ip.checksum.status", "_ws.col.Source")
    read = defaultdict(bytes)
    for stream, port, payload, size, remarks, tcp_check, ip_check, _ in frames:
        read[stream, port] += bytes.fromhex(payload)
        assert int(size) <= 1514
        assert (remarks, tcp_check, ip_check) == ("", "1", "1" if stream == "0" else "")
    assert read == sent
    assert {frame[-1] for frame in frames} == {
        *("192.0.2.1", "192.0.2.2", "fe80::1", "2001:db8::2", "::1", "::ffff:192.0.2.2")
    }


def test_a_half_closed_connection_carries_data_one_way_until_it_is_reset():
    file = io.BytesIO()
    client, server = Capture(file).connect(NOW, CLIENT, SERVER)
    client.finish(NOW)
    client.send(NOW, b"too late")
    server.send(NOW, b"farewell")
    server.reset(NOW)
    server.send(NOW, b"too late")
    server.finish(NOW)
    client.reset(NOW)
    assert tshark(file, "tcp.srcport", "tcp.flags", "tcp.seq", "tcp.ack") == [
        ["40000", SYN, "0", "0"],
        ["5035", SYN_ACK, "0", "1"],
        ["40000", ACK, "1", "1"],
        ["40000", FIN, "1", "1"],
        ["5035", ACK, "1", "2"],
        ["5035", DATA, "1", "2"],
        ["40000", ACK, "2", "9"],
        ["5035", RST, "9", "2"],
    ]


def test_a_reused_port_pair_is_a_new_stream_however_the_last_one_ended():
    file = io.BytesIO()
    capture = Capture(file)
    for number, ending in enumerate(["finish", "reset", None, "finish"]):
        client, _ = capture.connect(NOW + number, CLIENT, SERVER)
        client.send(NOW + number, bytes([number]))
        if ending:
            getattr(client, ending)(NOW + number)
    fields = "tcp.stream", "tcp.payload", "tcp.analysis.flags", "tcp.analysis.reused_ports"
    frames = tshark(file, *fields)
    assert [frame[:2] for frame in frames if frame[1]] == [[f"{n}", f"0{n}"] for n in range(4)]
    assert all(is_reused for *_, remarks, is_reused in frames if remarks)


def test_time_is_kept_to_the_microsecond_and_never_runs_back():
    file = io.BytesIO()
    client, _ = Capture(file).connect(NOW + 0.25, CLIENT, SERVER)
    client.send(NOW + 0.9999997, b"a")
    client.send(NOW, b"b")
    times = [float(time) - NOW for (time,) in tshark(file, "frame.time_epoch")]
    assert times == pytest.approx([0.25] * 3 + [1] * 4, abs=1e-6)


def test_a_capture_of_nothing_is_a_valid_file():
    file = io.BytesIO()
    Capture(file)
    assert len(file.getvalue()) == 24
    assert tshark(file, "frame.number") == []


def test_scapy_is_loaded_late_quietly_and_without_its_network_layers():
    script = """if True:
        import io, sys
        from tbus.common.pcap import Capture
        assert "scapy" not in sys.modules
        Capture(io.BytesIO())
        assert not {"scapy.arch", "scapy.route", "scapy.layers"} & set(sys.modules)
    """
    homeless = {"HOME": "/dev/null/home"}
    done = subprocess.run([sys.executable, "-c", script], env=homeless, capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
