"""The verdict names what is really at fault, and shows it."""

import os
import shlex
import signal
import subprocess
import time

import pytest

from tests.conformance.running import (
    BIN,
    REFERENCE,
    Conform,
    command_for,
    conform,
    odd_broker,
    only,
    serving,
    written_cases,
)

TIMERS = only("CONN-8/silence-ends-the-connection", "CONN-11", "SUB-4")


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def logged(folder):
    """The reference broker, of which the first leaves its process id and its log."""
    own = f"[ -e {folder}/pid ] && exec {REFERENCE}; echo $$ > {folder}/pid"
    return f"{own}; exec {REFERENCE} > {folder}/log"


def signal_amid_the_timers(folder, number):
    wait_for(lambda: (folder / "log").exists() and "keep_alive=0" in (folder / "log").read_text())
    os.kill(int((folder / "pid").read_text()), number)


@pytest.mark.parametrize(
    "number", [signal.SIGKILL, signal.SIGTERM, pytest.param(signal.SIGSTOP, marks=pytest.mark.slow)]
)
def test_a_spawned_broker_that_is_ended_from_outside_breaks_no_rule(tmp_path, number):
    run = Conform(tmp_path, "--spawn", logged(tmp_path), *TIMERS)
    signal_amid_the_timers(tmp_path, number)
    run.finish()
    assert (run.code, run.broken_rules) == (2, set()), run.out
    assert run.report["conclusion"].startswith("NO VERDICT: the broker stopped answering")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGSTOP])
def test_a_broker_on_an_address_that_is_ended_from_outside_breaks_no_rule(tmp_path, number):
    with serving(f"sh -c {shlex.quote(logged(tmp_path))}") as address:
        run = Conform(tmp_path, address, "--timeout", "1", *TIMERS)
        signal_amid_the_timers(tmp_path, number)
        run.finish()
    assert (run.code, run.broken_rules) == (2, set()), run.out
    assert run.report["conclusion"] == "NO VERDICT: the broker stopped answering."


@pytest.mark.slow
def test_no_case_is_blamed_for_outlasting_a_time_limit_of_the_command(tmp_path):
    run = conform(tmp_path, "--spawn", f"timeout 5 {command_for('plain')}", *only("CONN-11"))
    assert (run.code, run.broken_rules) == (2, set()), run.out
    assert "left alone stopped too" in run.report["notes"][-1]


WITH_NEIGHBOURS = "CONN-7/ping", "CONN-7/ping-from-a-neighbour", "CONN-5/neighbours-do-not-count"


@pytest.mark.parametrize("broker", ["refuses-neighbours", "takes-neighbours-for-clients"])
def test_a_mesh_is_not_blamed_unless_one_of_its_rules_is_selected(tmp_path, broker):
    run = conform(
        tmp_path, "--spawn", odd_broker(broker), "--timeout", "1", *only(*WITH_NEIGHBOURS)
    )
    assert (run.code, run.broken_rules) == (0, set()), run.out
    assert (run.report["profile"], run.report["summary"]["pass"]) == ("core", 1)


@pytest.mark.parametrize("flags", [("--skip", "MESH"), ("--profile", "core")])
def test_the_core_profile_needs_no_mesh_and_is_named(tmp_path, flags):
    selection = only(*WITH_NEIGHBOURS, "MESH-1", "STORE-9/limit-message-goes-nowhere", "CONN-13")
    broker = odd_broker("refuses-neighbours")
    run = conform(tmp_path, "--spawn", broker, "--strict", "--require-all", *flags, *selection)
    assert run.code == 0, run.out
    assert run.report["conclusion"].endswith("(core profile).")
    assert run.verdicts["STORE-9/limit-message-goes-nowhere.number"] == "pass"


def test_a_missing_mesh_fails_the_full_profile_with_a_hint(tmp_path):
    run = conform(
        tmp_path, "--spawn", odd_broker("refuses-neighbours"), *only("MESH-2/message-crosses")
    )
    assert (run.code, run.broken_rules) == (1, {"MESH-1"})
    assert run.report["conclusion"].endswith("(full profile).")
    assert "--profile core" in run.out


@pytest.mark.parametrize("skipped", ["STORE", "STORE-1"])
def test_what_is_skipped_fails_no_case_that_depends_on_it(tmp_path, skipped):
    selection = only("SUB-3/stored-messages.any-depth", "SUB-3/messages.any-depth")
    broker = command_for("messages-never-stored")
    run = conform(tmp_path, "--spawn", broker, "--timeout", "1", "--skip", skipped, *selection)
    assert (run.code, run.broken_rules) == (0, set()), run.out
    assert sorted(run.verdicts.values()) == ["pass", "skip"]


def rerun(folder, failure):
    return conform(folder, *shlex.split(failure["rerun"])[1:])


def test_the_earlier_case_that_did_the_damage_is_found_and_the_rerun_has_it(tmp_path):
    selection = only(*written_cases("REQ-7", "SUB-4", "STORE-4/limit-is-exact", "STORE-7"))
    broker = odd_broker("clean-start-leaks-places")
    run = conform(tmp_path, "--spawn", broker, "--timeout", "1", *selection)
    (failure,) = run.cases("fail", "warn")
    assert failure["after"].startswith("REQ-7/")
    assert {case["blocked_by"] for case in run.cases("skip")} == {failure["id"]}
    assert rerun(tmp_path, failure).verdicts == {failure["id"]: "fail"}


def test_without_spawn_a_rerun_says_that_it_may_need_what_ran_before(tmp_path):
    with serving(command_for("plus-is-wildcard")) as address:
        run = conform(tmp_path, address, *only("SUB-4/messages.last-level"))
    assert "may need what ran before" in run.out


def marked(failure):
    return [(line["what"], line["text"]) for line in failure["exchange"] if line["marked"]]


def test_got_quotes_the_packet_that_differs_and_both_steps_are_marked(tmp_path):
    case = "MSG-2/assorted.alone.message"
    run = conform(
        tmp_path, "--spawn", odd_broker("cuts-payloads-at-nul"), "--timeout", "1", *only(case)
    )
    (failure,) = run.cases("fail")
    assert failure["expected"].endswith(r"payload='\x00'")
    assert failure["observed"].endswith("payload=''; its payload ends after 0 of 1 bytes")
    assert [what for what, _ in marked(failure)] == ["sent", "received"]
    deliveries = [line for line in failure["exchange"] if line["text"].startswith("PUBLISH")]
    assert [line["marked"] for line in deliveries if line["what"] == "received"].index(True) == 1
    assert run.out.index("Rerun") < run.out.index("Exchange")


def test_a_lost_message_is_shown_between_its_neighbours_which_arrived(tmp_path):
    case = "MSG-3/burst.message"
    run = conform(
        tmp_path, "--spawn", odd_broker("loses-every-256th"), "--timeout", "1", *only(case)
    )
    ((what, text),) = marked(run.cases("fail")[0])
    number = int(text.rstrip("'").rpartition(":")[2])
    assert what == "sent"
    exchange = run.out.partition("Exchange")[2]
    counts = [exchange.count(f"'publisher:{number + step}'") for step in (-1, 0, 1)]
    assert counts == [2, 1, 2]


def test_a_run_that_finds_no_broker_replaces_the_reports_of_one_that_passed(tmp_path):
    paths = {flag: tmp_path / f"report.{flag}" for flag in ("json", "junit", "html", "pcap")}
    flags = [word for flag, path in paths.items() for word in (f"--{flag}", path)]

    def exit_code():
        words = [BIN / "tbus-conform", address, *only("CONN-7/ping"), *flags]
        return subprocess.run(words, capture_output=True).returncode

    with serving(command_for("plain")) as address:
        assert exit_code() == 0
    capture = paths.pop("pcap").read_bytes()
    assert exit_code() == 2
    assert len((tmp_path / "report.pcap").read_bytes()) < len(capture)
    for path in paths.values():
        assert "NO VERDICT" in path.read_text()
        assert "othing is listening" in path.read_text()
        assert "PASS:" not in path.read_text()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_run_that_is_ended_before_any_case_leaves_no_old_verdict(tmp_path, number):
    report = tmp_path / "report.json"
    report.write_text('{"conclusion": "PASS"}')
    with serving(command_for("plain")) as address:
        pass
    words = [BIN / "tbus-conform", address, "--wait", "60", "--json", report]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as process:
        wait_for(lambda: "NO VERDICT" in report.read_text())
        process.send_signal(number)
        assert "Traceback" not in process.stderr.read()
    assert ("interrupted" in report.read_text()) == (number != signal.SIGKILL)


BOTH_HALVES = only("CONN-7/ping", "CONN-7/repeating-pings", "WIRE-1/every-packet-of-the-run")


def test_a_command_that_cannot_run_twice_at_once_still_gets_every_case(tmp_path):
    once = f"flock --nonblock {tmp_path / 'lock'} {command_for('plain')}"
    run = conform(tmp_path, "--spawn", once, "--require-all", *BOTH_HALVES)
    assert (run.code, run.report["summary"]["pass"]) == (0, 3), run.out


def test_a_failure_among_the_repetitions_is_in_the_one_report(tmp_path):
    selection = only("SUB-1/acknowledged", "SUB-1/repeating-new-filters")
    pcap = tmp_path / "run.pcap"
    run = conform(
        tmp_path, "--spawn", odd_broker("counts-ended-subscriptions"), "--pcap", pcap, *selection
    )
    assert run.verdicts == {"SUB-1/acknowledged": "pass", "SUB-1/repeating-new-filters": "fail"}
    assert run.cases("fail")[0]["display_filter"]
    assert b"/s/@" in pcap.read_bytes()
