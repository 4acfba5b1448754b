"""The flags and exit codes of tbus-conform."""

import os
import shlex
import signal
import subprocess
import time

import pytest

from tbus.common.version import VERSION
from tbus.conformance.suites.tbus.broker import CASES
from tests.conformance.running import BIN, Conform, command_for, conform, only, serving

PLAIN = command_for("plain")
BREAKS_A_MUST = command_for("plus-is-wildcard")
BREAKS_A_SHOULD = command_for("glued-wildcard-accepted")


@pytest.fixture(scope="module")
def plain():
    with serving(PLAIN) as address:
        yield address


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "either the broker's ADDRESS or --spawn"),
        (["localhost", "--spawn", "x {port}"], "either the broker's ADDRESS or --spawn"),
        (["--spawn", "broker"], "must contain {port}"),
        (["--spawn", "echo no licence >&2; exit 3 # {port}"], "exited with status 3 (no licence)"),
        (["--spawn", "sleep 30 # {port}", "--wait", "0.3"], "was not listening"),
        (["localhost:http"], "must be a number"),
        (["localhost", "--only", "MSH-2"], "selects no case; the nearest name is MESH-2"),
        (["localhost", "--only", ""], "selects no case"),
        (["localhost", "--only", "SUB", "--skip", "sub"], "no case is selected"),
        (["localhost", "--timeout", "0"], "--timeout must be a number above 0"),
        (["localhost", "--timeout", "nan"], "--timeout must be a number above 0"),
        (["localhost", "--jobs", "-1"], "--jobs must be a number above 0"),
        (["localhost", "--known-failures", "/dev/null/x"], "cannot read"),
        (["localhost", "--junit", "/dev/null/x.xml"], "cannot write"),
        (["localhost", "--colour"], "--colour"),
    ],
)
def test_job_that_cannot_be_done_gets_one_sentence(tmp_path, arguments, cause):
    run = conform(tmp_path, *arguments)
    assert (run.code, run.out) == (2, "")
    assert cause == "--colour" or (run.report["exit_code"], run.report["cases"]) == (2, [])
    assert cause in run.err
    assert run.err.count("\n") == 1


def test_run_in_which_no_case_can_run_is_not_green(tmp_path, plain):
    run = conform(tmp_path, plain, *only("MESH-2"))
    assert run.code == 2
    assert "--disruptive" in run.err


def test_list_needs_no_broker_and_follows_the_selection():
    words = [BIN / "tbus-conform", "--list", "--only", "sub-4,SUB-7", "--skip", "SUB-4/messages"]
    lines = subprocess.run(words, capture_output=True, text=True, check=True).stdout.splitlines()
    chosen = [case.id for case in CASES if case.rule.id in ("SUB-4", "SUB-7")]
    expected = [each for each in chosen if not each.startswith("SUB-4/messages.")]
    assert [line.split("\t")[0] for line in lines] == expected != chosen


def test_failure_shows_its_evidence_and_a_command_that_repeats_it(tmp_path):
    run = conform(tmp_path, "--spawn", BREAKS_A_MUST, *only("SUB-4"))
    assert (run.code, run.err, run.report["suite_version"]) == (1, "", VERSION)
    failure = run.cases("fail")[0]
    assert (failure["rule"], failure["level"]) == ("SUB-4", "MUST")
    for evidence in ("ordinary character", "Expected", "Got", "SUBACK packet_id=1", "74 62 63"):
        assert evidence in run.out
    assert failure["rerun"] in run.out
    again = conform(tmp_path, *shlex.split(failure["rerun"])[1:])
    assert (again.code, again.verdicts) == (1, {failure["id"]: "fail"})


@pytest.mark.parametrize(("flags", "code"), [([], 0), (["--strict"], 1)])
def test_warning_fails_only_a_strict_run(tmp_path, flags, code):
    run = conform(tmp_path, "--spawn", BREAKS_A_SHOULD, *only("SUB-7"), *flags)
    assert (run.code, run.cases("fail"), run.broken_rules) == (code, [], {"SUB-7"})


@pytest.mark.parametrize(
    ("broker", "rule", "verdict"),
    [("timeout-zero-is-forever", "STORE-2", "warn"), ("plus-is-wildcard", "SUB-4", "fail")],
)
def test_published_only_softens_only_what_is_inferred(tmp_path, broker, rule, verdict):
    run = conform(tmp_path, "--spawn", command_for(broker), *only(rule), "--published-only")
    assert {case["verdict"] for case in run.cases("fail", "warn")} == {verdict}
    assert run.code == (verdict == "fail")


def test_gentle_run_says_what_it_left_out(tmp_path, plain):
    run = conform(tmp_path, plain, *only("SUB-4"))
    assert run.code == 0
    assert [case["reason"] for case in run.cases("skip")] == [
        "it simulates a neighbour; add --disruptive"
    ]
    assert "add --disruptive" in run.out


@pytest.mark.parametrize(
    ("flags", "code"),
    [([], 1), (["--skip", "SUB-4/messages-from-a-neighbour"], 0), (["--disruptive"], 0)],
)
def test_require_all_objects_to_a_skip_that_was_not_asked_for(tmp_path, plain, flags, code):
    assert conform(tmp_path, plain, *only("SUB-4"), "--require-all", *flags).code == code


@pytest.mark.parametrize(
    ("listed", "code", "words"),
    [
        ("\ufeff# wildcards\r\n  sub-4  # see the tracker\r\n\r\n", 0, "known failures of SUB-4"),
        ("SUB-4\nSUB-7\n", 1, "SUB-7 now passes"),
        ("SUB-4/messages.last-level\n", 1, "the broker breaks SUB-4"),
        ("SUB-4\nMESH-2\n", 0, "known failures of SUB-4"),
        ("SUB-44\n", 2, "the nearest name is SUB-4"),
    ],
)
def test_known_failures(tmp_path, listed, code, words):
    path = tmp_path / "known.txt"
    path.write_bytes(listed.encode())
    run = conform(
        tmp_path, "--spawn", BREAKS_A_MUST, *only("SUB-4", "SUB-7"), "--known-failures", path
    )
    assert run.code == code
    assert words in run.out + run.err


def test_client_limit_is_tested_on_an_address(tmp_path):
    with serving(PLAIN, "--client-limit", "5") as address:
        right, wrong = (
            conform(
                tmp_path,
                address,
                "--disruptive",
                "--client-limit",
                limit,
                *only("CONN-5/limit-is-exact"),
            )
            for limit in (5, 4)
        )
    assert (right.code, list(right.verdicts.values())) == (0, ["pass"])
    assert (wrong.code, wrong.broken_rules) == (1, {"CONN-5"})


@pytest.mark.parametrize(("ending", "verdict"), [("exit 2", "skip"), ("kill -SEGV $$", "fail")])
def test_joining_may_be_declined_after_listening_but_not_by_a_crash(tmp_path, ending, verdict):
    listen = "socket.create_server(('127.0.0.1', $1)).accept()"
    late = tmp_path / "late.sh"
    late.write_text(
        f"[ $# = 1 ] && exec {PLAIN.replace('{port}', '$1')}\n"
        f'{BIN / "python"} -c "import socket; {listen}"; echo "no mesh here" >&2; {ending}\n'
    )
    case = "MESH-1/joining-broker-connects-to-each.1"
    run = conform(tmp_path, "--spawn", f"sh {late} {{port}}", "--timeout", "1", *only(case))
    assert run.verdicts[case] == verdict
    assert "no mesh here" in run.out


def test_flags_that_the_command_rejects_are_skips(tmp_path):
    picky = tmp_path / "picky.sh"
    broker = PLAIN.replace("{port}", "$1")
    picky.write_text(f'[ $# = 1 ] || {{ echo "unknown $2" >&2; exit 2; }}\nexec {broker}\n')
    run = conform(
        tmp_path, "--spawn", f"sh {picky} {{port}}", *only("CONN-5/limit-is-exact", "MESH-1")
    )
    assert run.code == 0
    reasons = " ".join(case["reason"] for case in run.cases("skip"))
    assert "unknown --client-limit" in reasons
    assert "unknown --neighbor-ip" in reasons
    assert "unknown --client-limit" in run.report["broker_stderr"]


def _is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return state.stdout.strip()[:1] not in ("", "Z")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_interrupt_leaves_reports_and_no_process(tmp_path, number):
    pid_file, started = tmp_path / "pid", tmp_path / "log"
    stubborn = f"(trap '' TERM; exec sleep 60) & echo $! > {pid_file}"
    spawn = f"{stubborn}; {BIN / 'tbus-broker'} --port {{port}} > {started}"
    paths = [tmp_path / name for name in ("r.xml", "r.html", "r.pcap")]
    flags = [
        word for pair in zip(("--junit", "--html", "--pcap"), paths, strict=True) for word in pair
    ]
    run = Conform(
        tmp_path, "--spawn", spawn, *only("CONN-1/accepted", "CONN-10", "CONN-11"), *flags
    )
    deadline = time.monotonic() + 30
    while not (started.exists() and "keep_alive=0" in started.read_text()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    os.kill(run.process.pid, number)
    run.finish()
    assert (run.code, run.err) == (2, "tbus-conform: the run was interrupted.\n")
    assert run.verdicts["CONN-1/accepted"] == "pass"
    assert run.cases("skip")[-1]["reason"] == "not run: the run was interrupted"
    assert all(path.stat().st_size for path in paths)
    assert not _is_running(int(pid_file.read_text()))


def test_one_job_means_one_case_at_a_time(tmp_path, plain):
    run = conform(
        tmp_path,
        plain,
        "--jobs",
        "1",
        *only("CONN-9/restart-is-a-whole-keep-alive", "WIRE-2/long-pause-inside-a-packet"),
    )
    assert run.code == 0
    assert sum(case["seconds"] for case in run.cases("pass")) <= run.report["seconds"]


def test_a_program_that_was_never_stopped_ends_with_the_process_that_started_it():
    script = (
        "import asyncio; from tbus.conformance.transport.spawn import Program\n"
        "async def start(): print(Program('exec sleep 60').process.pid)\n"
        "asyncio.run(start())"
    )
    pid = int(subprocess.run([BIN / "python", "-c", script], capture_output=True).stdout)
    deadline = time.monotonic() + 10
    while _is_running(pid):
        assert time.monotonic() < deadline
        time.sleep(0.02)
