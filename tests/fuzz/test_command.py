"""tbus-fuzz as people run it."""

import asyncio
import contextlib
import dataclasses
import json
import shlex
import signal
import subprocess
from pathlib import Path

import pytest

from tbus.codec import wire
from tbus.conformance.suites.tbus.harness.bus import Bus
from tbus.conformance.suites.tbus.harness.target import TBusTarget
from tbus.conformance.suites.tbus.harness.traffic import Verbatim
from tbus.spec.protocols.tbus.urls import parse_url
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
    assert (code, report["ended_early"], finding["format_version"]) == (1, "interrupted", 2)
    assert Path(replay[-1]).parent == tmp_path / "findings"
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


@pytest.mark.slow
def test_crash_is_a_finding_with_the_brokers_stderr(tmp_path):
    code, finding, _ = until_a_finding(tmp_path, "--spawn", odd_broker("dies-on-nul"))
    assert (code, finding["check"], finding["observed"]) == (1, "crash", "it exited with status 70")
    assert "NUL in a filter" in finding["broker_stderr"]
    assert len(finding["story"]) <= 2


@pytest.mark.slow
def test_crash_on_an_address_cannot_be_told_from_a_stop_and_is_no_finding(tmp_path):
    with serving(command_for("exits-on-malformed")) as address:
        done = fuzz(address, "--seed", 1, "--seconds", 100, "--out", tmp_path)
    assert (done.returncode, "stopped answering" in done.stderr) == (2, True)
    assert not (tmp_path / "findings").exists()
    (suspect,) = (tmp_path / "flaky").glob("*crash*")
    assert fuzz("--spawn", command_for("exits-on-malformed"), "--replay", suspect).returncode == 1


@pytest.mark.slow
def test_spawned_broker_that_is_killed_from_outside_is_no_finding(tmp_path):
    once = shlex.quote(str(tmp_path / "once"))
    command = f"mkdir {once} && set -- timeout -s KILL 5; exec $@ {command_for('plain')}"
    done = fuzz("--spawn", command, "--seed", 1, "--seconds", 9, "--out", tmp_path)
    assert (done.returncode, "stopped answering" in done.stderr) == (2, True), done.stdout


@pytest.mark.slow
def test_campaign_goes_on_and_drops_duplicates(tmp_path):
    broker = command_for("id-takeover")
    done = fuzz("--spawn", broker, "--seed", 1, "--seconds", 30, "--out", tmp_path)
    report = json.loads((tmp_path / "report.json").read_text())
    sorts = [(each["rule"], each["check"]) for each in report["findings"]]
    assert (done.returncode, len(set(sorts)), report["duplicates"] > 0) == (1, len(sorts), True)


@pytest.mark.slow
def test_difference_in_a_should_is_found_and_one_in_a_free_choice_is_not(tmp_path):
    with serving(command_for("contrary")) as other:
        done = fuzz(
            "--spawn", REFERENCE, "--against", other, "--seed", 1, "--seconds", 5, "--out", tmp_path
        )
    assert done.returncode == 0, done.stdout
    with serving(command_for("glued-wildcard-accepted")) as other:
        code, finding, replay = until_a_finding(
            tmp_path, "--spawn", REFERENCE, "--against", other, "--strict"
        )
        assert (code, finding["rule"]) == (1, "SUB-7")
        assert fuzz(*replay).returncode == 1


def test_default_campaign_is_gentle(tmp_path, monkeypatch):
    monkeypatch.setenv("WATCHED", str(watched := tmp_path / "watched.json"))
    with serving(odd_broker("watching")) as address:
        done = fuzz(address, "--seed", 1, "--seconds", 3, "--out", tmp_path)
    seen = json.loads(watched.read_text())
    assert (done.returncode, set(seen)) == (0, {"stored", "lifetime"})
    assert seen["stored"] <= 8 and seen["lifetime"] <= 60


def test_core_profile_simulates_no_neighbour_and_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("WATCHED", str(watched := tmp_path / "watched.json"))
    flags = ("--profile", "core", "--seed", 1, "--seconds", 2, "--out", tmp_path)
    done = fuzz("--spawn", odd_broker("watching"), *flags)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "No finding. Profile: core.")
    assert json.loads((tmp_path / "report.json").read_text())["profile"] == "core"
    assert "neighbour" not in json.loads(watched.read_text())


def test_gentle_campaign_leaves_a_full_store_as_it_is(tmp_path):
    async def with_bus(address, action):
        with contextlib.closing(Bus(TBusTarget(address=parse_url(address)[0]))) as bus:
            return await action(bus, await bus.client())

    async def fill(bus, owner):
        await bus.set_memory_limit(owner, 3)
        items = [owner.message(Verbatim("owned"), b"%d" % n, timeout=600) for n in range(3)]
        await bus.store_all(owner, items)

    async def fetch(bus, reader):
        await reader.subscribe(Verbatim("owned"))
        await reader.catch_up(await bus.client())
        return [each.payload for each in reader.unread(wire.Publish, topic="owned")]

    with serving(REFERENCE) as address:
        asyncio.run(with_bus(address, fill))
        done = fuzz(address, "--seed", 1, "--seconds", 2, "--out", tmp_path)
        assert asyncio.run(with_bus(address, fetch)) == [b"0", b"1", b"2"]
    assert (done.returncode, "Storage was not fuzzed" in done.stdout) == (0, True), done.stdout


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
        (lambda text: text.replace('"format_version": 1', '"format_version": 3'), "later release"),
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
