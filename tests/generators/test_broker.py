"""The standalone broker."""

import os
import re
import subprocess
import sys
import venv
from http.client import HTTPConnection

import pytest

from tbus.reference_broker.extensions import extension_flags
from tests.conformance.running import BIN, conform
from tests.dialects import ALL_DIFFERENT, write_dialect
from tests.reference_broker.processes import PATIENCE, Process


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("broker")
    dialect = write_dialect(ALL_DIFFERENT, folder)
    subprocess.run([BIN / "tbus-gen", "broker", "--out", folder, "--dialect", dialect], check=True)
    return folder


def run(folder, *arguments):
    return subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)


def test_passes_strictly_from_an_empty_venv(folder, tmp_path):
    venv.create(tmp_path / "empty")
    python = tmp_path / "empty" / "bin" / "python"
    spawn = f"cd {folder} && exec {python} -E -m tbus_broker --port {{port}}"
    flags = "--dialect", folder / "dialect.toml", "--strict", "--require-all"
    verdict = conform(tmp_path, "--spawn", spawn, "--depth-seconds", "0.1", *flags)
    assert verdict.code == 0, verdict.out


def test_status_port_says_what_to_install_and_then_serves(folder):
    refused = run(folder, "-S", "-m", "tbus_broker", "--port", "0", "--http-port", "0")
    assert refused.returncode == 2 and "pip install h11 prometheus-client" in refused.stderr
    broker = Process(
        "--http-port", 0, command=["env", "-C", folder, sys.executable, "-mtbus_broker"]
    )
    try:
        port = re.search(r':(\d+)"', broker.await_log("status page"))[1]
        page = HTTPConnection("127.0.0.1", port, timeout=PATIENCE)
        page.request("GET", "/")
        assert b"function showTable" in page.getresponse().read()
    finally:
        assert not broker.kill()


def test_passes_strict_mypy(folder):
    checked = run(folder, "-m", "mypy", "--strict", f"--cache-dir={os.devnull}", "tbus_broker")
    assert checked.returncode == 0, checked.stdout


def test_has_the_flags_of_the_reference_broker(folder):
    def flags(module):
        return set(
            re.findall(r"^ +(?:-h, )?(--[a-z-]+)", run(folder, "-m", module, "-h").stdout, re.M)
        )

    left_out = {"--dialect", *(flag.spelling for flag in extension_flags())}
    assert flags("tbus_broker") == flags("tbus.reference_broker") - left_out > {"--port"}


@pytest.mark.parametrize("flags", [["--port", "70000"], ["--port", "x"], ["--neighbor-port", "1"]])
def test_bad_flag_gets_one_sentence(folder, flags):
    refused = run(folder, "-m", "tbus_broker", *flags)
    assert (refused.returncode, refused.stderr.count("\n")) == (2, 1)
    assert flags[0] in refused.stderr
