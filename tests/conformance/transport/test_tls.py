"""tbus-conform and tbus-fuzz against brokers that speak TLS."""

import asyncio
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from tbus.common.address import Address
from tbus.common.errors import CannotDo
from tbus.conformance.suites.tbus.harness.target import TBusTarget
from tbus.conformance.suites.tbus.probes.preflight import preflight
from tbus.conformance.suites.tbus.settings import TBusSettings
from tbus.conformance.transport.tls import Tls
from tests.conformance.running import BIN, conform, only, written_cases
from tests.tls_brokers import REFUSALS, as_flags, command_of, files, port_of

pytestmark = pytest.mark.xdist_group("tls")


def sentence(kind, tls):
    with pytest.raises(CannotDo) as caught:
        asyncio.run(preflight(TBusTarget(address=Address("127.0.0.1", port_of(kind)), tls=tls), 0))
    return str(caught.value)


def test_sample_passes_and_its_capture_is_decrypted(tmp_path):
    run = conform(
        tmp_path,
        *("--spawn", command_of("demanding"), "--pcap", tmp_path / "run.pcap"),
        *as_flags(files("ca", "client")),
        *only(*written_cases("CONN-6", "MSG-7", "MESH-7"), "CONN-6/leaving-while-receiving"),
        *only("MSG-3/repeating-messages", "MSG-3/queued-in-volume.mixed"),
    )
    assert run.code == 0 and not run.cases("fail", "warn"), run.out
    (skipped,) = run.cases("skip")
    assert skipped["id"] == "MESH-7/on-a-link-that-the-broker-opened" and "TLS" in skipped["reason"]
    assert b"-publisher" in (tmp_path / "run.pcap").read_bytes()


@pytest.mark.parametrize("name", REFUSALS)
def test_refusal_gets_a_sentence_that_says_why(name):
    kind, chosen, words = REFUSALS[name]
    assert re.search(words, sentence(kind, Tls(**files(*chosen))))


def test_plain_run_on_a_tls_broker_is_told_of_tls():
    assert "tbuss://" in sentence("good", None)


def test_unusable_file_is_exit_2_with_one_sentence(tmp_path):
    run = conform(tmp_path, f"127.0.0.1:{port_of('good')}", "--cafile", tmp_path / "absent")
    assert (run.code, run.err.count("\n")) == (2, 1) and "cannot use the cafile" in run.err


def test_rerun_line_keeps_the_scheme_and_the_files():
    tls = Tls(Path("my ca"), Path("cert"), Path("key"))
    line = TBusSettings(address=Address("a", 1), tls=tls).command()
    expected = ["tbuss://a:1", "--cafile", "my ca", "--certfile", "cert", "--keyfile", "key"]
    assert shlex.split(line)[1:] == expected


def test_short_fuzzing_campaign_finds_nothing(tmp_path):
    command = [BIN / "tbus-fuzz", f"tbuss://localhost:{port_of('demanding')}", "--out", tmp_path]
    command += ["--seconds", "1.5", "--seed", "1", *as_flags(files("ca", "client"))]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr
