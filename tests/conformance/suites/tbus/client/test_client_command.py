"""tbus-conform --client as a command."""

import os
import signal
import time

import pytest

from tests.clients.listing import command_for
from tests.conformance.running import Conform, conform

CLIENT = command_for("Client")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["localhost", "--only", "CLI-2"], "use --client"),
        (["--client", CLIENT, "--disruptive"], "--disruptive is for checking a broker"),
    ],
)
def test_misuse_gets_one_sentence(tmp_path, arguments, words):
    run = conform(tmp_path, *arguments)
    assert (run.code, run.err.count("\n")) == (2, 1)
    assert words in run.err


def test_client_cases_are_listed_without_a_client(tmp_path):
    run = conform(tmp_path, "--list", "--only", "CLI")
    assert {line[:5] for line in run.out.splitlines()} == {f"CLI-{n}" for n in range(1, 9)}


def test_ctrl_c_leaves_a_report_and_no_driver(tmp_path):
    pids = tmp_path / "pids"
    pids.touch()
    run = Conform(tmp_path, "--client", f"echo $$ >> {pids}; {CLIENT}", "--jobs", 2)
    deadline = time.monotonic() + 60
    while len(pids.read_text().split()) < 3 and time.monotonic() < deadline:
        time.sleep(0.05)
    run.process.send_signal(signal.SIGINT)
    run.finish(30)
    assert (run.code, run.report["unfinished"]) == (2, "the run was interrupted")
    for pid in pids.read_text().split():
        with pytest.raises(ProcessLookupError):
            os.killpg(int(pid), 0)
