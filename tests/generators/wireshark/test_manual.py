"""The commands, filters and Python samples of the page on both dissectors."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tbus.codec import codec_for, wire
from tests.shared_files import CHECKOUT

PAGE = CHECKOUT / "site" / "docs" / "manual" / "dissect.md"
TEXT = PAGE.read_text(encoding="utf-8")


@pytest.fixture
def shell(bench, tmp_path):
    conversation = [
        wire.Connect(keep_alive=60, client_id="alice"),
        wire.Connack(reason=0),
        wire.Publish(request=True, topic="sum", packet_id=1, payload=b"1+2"),
        wire.Publish(response=True, response_destination="alice", packet_id=1, payload=b"3"),
    ]
    with bench.recording() as connect:
        ends = connect(0)
        for turn, packet in enumerate(conversation):
            ends[turn % 2].send(turn / 4, codec_for().encode(packet))
    (tmp_path / "meter.py").write_text(re.search(r"```python\n(.*?)```", TEXT, re.S)[1])
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

    def run(command):
        options = {"cwd": tmp_path, "env": os.environ | {"PATH": path}, "timeout": 120}
        done = subprocess.run(command, shell=True, capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def test_wireshark_commands_print_what_the_page_says(shell):
    shell(re.search(r"^tbus gen wireshark.*", TEXT, re.M)[0])
    samples = re.findall(r"^\$ (.*)\n([^$`]*)", TEXT, re.M)
    assert samples
    assert [(command, shell(command)) for command, _ in samples] == samples


@pytest.mark.usefixtures("shell")
def test_filters_are_understood(bench):
    filters = re.findall(r"^\| `(tbus\..*?)` \|[^|]*\|$", TEXT, re.M)
    assert len(filters) == 8
    where = " or ".join(f"({each})" for each in filters)
    assert bench.rows("tbus.type", "-2", where=where) == [["2"], ["3"], ["3"]]


def test_scapy_samples_print_what_the_page_says(shell):
    for command in re.findall(r"^tbus gen scapy (?!--extension).*", TEXT, re.M):
        shell(command)
    assert re.search(r"\n[1-9]\d* passed", shell(f"python -m doctest -v '{PAGE}'"))
