"""tbus-fuzz as people run it."""

import dataclasses
import json
import shlex
import signal
import subprocess
from pathlib import Path

import pytest

from tests.conformance.running import BIN, REFERENCE, command_for, odd_broker, serving
from tests.dialects import ALL_DIFFERENT, write_dialect

FAULTY = command_for("plus-is-wildcard")
STORED_FINDINGS = sorted(Path(__file__).with_name("stored").glob("*.json"))


def fuzz(*arguments):
    done = subprocess.run(
        [BIN / "tbus-fuzz", *map(str, arguments)], capture_output=True, text=True, timeout=120
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done


def until_a_finding(out, *arguments):
    """Ctrl-C a campaign at its first finding. Gives the exit code, the finding and its replay."""
    words = [BIN / "tbus-fuzz", *arguments, "--seed", "1", "--seconds", "100", "--out", out]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as campaign:
        replay = next(line for line in campaign.stdout if line.startswith("  Replay"))
        campaign.send_signal(signal.SIGINT)
        campaign.communicate()
    command = shlex.split(replay)[2:]
    return campaign.returncode, json.loads(Path(command[-1]).read_text()), command


@pytest.mark.slow
def test_finding_outlives_ctrl_c_and_replays_until_it_is_fixed(tmp_path):
    code, finding, replay = until_a_finding(tmp_path, "--spawn", FAULTY)
    report = json.loads((tmp_path / "report.json").read_text())
    assert (code, report["ended_early"], finding["format_version"]) == (1, "interrupted", 1)
    assert (finding["rule"], Path(replay[-1]).parent) == ("SUB-4", tmp_path / "findings")
    assert len(finding["story"]) == len(finding["script"]["steps"])

    sent = [line.split()[2] for line in finding["exchange"] if line.split()[1] == "sent"]
    capture = tmp_path / report["findings"][0]["capture"]
    captured = subprocess.check_output(
        ["tshark", "-r", capture, "-Tfields", "-etcp.payload"], text=True
    )
    assert set(sent) <= set(captured.split()) and sent

    assert fuzz(*replay).returncode == 1
    assert fuzz("--spawn", command_for("plain"), "--replay", replay[-1]).returncode == 0


@pytest.mark.parametrize("path", STORED_FINDINGS, ids=lambda path: path.stem)
def test_findings_of_every_format_version_still_replay(path):
    broker = path.stem.partition(".")[2]
    assert fuzz("--spawn", command_for(broker), "--replay", path).returncode == 1
    assert fuzz("--spawn", REFERENCE, "--replay", path).returncode == 0


def test_crash_is_a_finding_with_the_brokers_stderr(tmp_path):
    code, finding, _ = until_a_finding(tmp_path, "--spawn", odd_broker("dies-on-nul"))
    assert (code, finding["check"], finding["observed"]) == (1, "crash", "it exited with status 70")
    assert "NUL in a filter" in finding["broker_stderr"]
    assert len(finding["story"]) == 2


def test_crash_on_an_address_ends_the_campaign_with_its_finding(tmp_path):
    with serving(command_for("exits-on-malformed")) as address:
        done = fuzz(address, "--seed", 1, "--seconds", 100, "--out", tmp_path)
    assert done.returncode == 1
    assert "Ended early: the broker is gone" in done.stdout
    assert [path.name[:12] for path in (tmp_path / "findings").iterdir()] == ["WIRE-5-crash"]


def test_fault_that_does_not_come_back_is_flaky(tmp_path):
    done = fuzz("--spawn", odd_broker("errs-once"), "--seed", 1, "--seconds", 3, "--out", tmp_path)
    report = json.loads((tmp_path / "report.json").read_text())
    assert (done.returncode, report["findings"]) == (0, [])
    assert json.loads((tmp_path / report["flaky"][0]["file"]).read_text())["rule"] == "SUB-1"


def test_campaign_goes_on_and_drops_duplicates(tmp_path):
    done = fuzz(
        "--spawn", command_for("id-takeover"), "--seed", 1, "--seconds", 8, "--out", tmp_path
    )
    report = json.loads((tmp_path / "report.json").read_text())
    assert (done.returncode, [each["rule"] for each in report["findings"]]) == (1, ["CONN-3"])
    assert report["duplicates"] > 0


@pytest.mark.slow
def test_difference_in_a_should_is_found_and_one_in_a_free_choice_is_not(tmp_path):
    with serving(command_for("contrary")) as other:
        done = fuzz(
            "--spawn", REFERENCE, "--against", other, "--seed", 1, "--seconds", 5, "--out", tmp_path
        )
    assert done.returncode == 0, done.stdout
    with serving(command_for("glued-wildcard-accepted")) as other:
        code, finding, replay = until_a_finding(tmp_path, "--spawn", REFERENCE, "--against", other)
        assert (code, finding["rule"], finding["check"]) == (1, "SUB-7", "difference")
        assert fuzz(*replay).returncode == 1


def test_default_campaign_is_gentle(tmp_path, monkeypatch):
    monkeypatch.setenv("WATCHED", str(watched := tmp_path / "watched.json"))
    with serving(odd_broker("watching")) as address:
        done = fuzz(address, "--seed", 1, "--seconds", 5, "--out", tmp_path)
    seen = json.loads(watched.read_text())
    assert (done.returncode, set(seen)) == (0, {"stored", "lifetime"})
    assert seen["stored"] <= 8 and seen["lifetime"] <= 60


def test_another_dialect_is_no_finding(tmp_path):
    dialect = write_dialect(dataclasses.replace(ALL_DIFFERENT, connect_properties=False), tmp_path)
    done = fuzz("--spawn", f"{REFERENCE} --dialect {dialect}", "--out", tmp_path / "out")
    assert (done.returncode, "--detect-dialect" in done.stderr) == (2, True)
    assert not (tmp_path / "out" / "findings").exists()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda text: text[:40], "is not a finding"),
        (lambda text: "[]", "is not a finding"),
        (lambda text: text.replace('"format_version": 1', '"format_version": 2'), "later release"),
        (lambda text: text.replace('"op": "connect"', '"op": "dance"'), "'dance' is not a valid"),
        (
            lambda text: text.replace('"op": "connect"', '"op": "damage", "data": "z"'),
            "not a finding",
        ),
        (lambda text: text.replace('"op": "connect"', '"op": "limit"'), "add --disruptive"),
    ],
)
def test_file_that_cannot_be_replayed_gets_one_sentence(tmp_path, change, cause):
    (path := tmp_path / "finding.json").write_text(change(STORED_FINDINGS[0].read_text()))
    done = fuzz("localhost", "--replay", path)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert cause in done.stderr
