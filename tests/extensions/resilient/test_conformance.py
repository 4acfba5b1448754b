"""The cases pass on the reference broker, and each rule's cases catch a fault against it."""

import shlex
import sys
from pathlib import Path

import pytest

from tbus.spec import Level
from tbus.spec.protocols.tbus import extensions
from tests.conformance.running import REFERENCE, conform, only
from tests.dialects import ALL_DIFFERENT, write_dialect

FLAGS = "--extension resilient --retcp-port 0"
RULES = extensions.load("resilient").rules

# The faults of one run leave one another's cases alone. Each has its case, and words of its report.
RUNS = [
    {
        "grants_more_than_asked": ("RETCP-1/client-can-connect.short", "validity=6"),
        "takes_short_names": ("RETCP-2/handshake-out-of-range.short-name", "CONN ack conn"),
        "bad_frame_ends_the_session": ("RETCP-2/bad-frame-ends-only-the-link.second-conn", "rset"),
        "skips_a_frame_on_resuming": ("RETCP-3/aborted-session-can-be-resumed.all", "=1002"),
        "resumes_unasked": ("RETCP-4/without-reconn-nothing-is-resumed", "afresh"),
        "never_expires": ("RETCP-6/expired-session-is-reset", "CONN ack reconn conn"),
        "closes_before_the_acks": ("RETCP-7/answer-waits-for-acknowledgements", "DISCONN ack"),
        "handles_one_packet_a_frame": ("RETCP-8/several-packets-in-a-frame", "no such packet"),
        "is_silent_on_duplicates": ("RETCP-9/duplicate-is-acknowledged", "no such packet"),
        "ignores_the_window": ("RETCP-13/broker-keeps-to-the-window.begun", "=1003 [PINGRESP]"),
        "retransmits_hastily": ("RETCP-14/unacknowledged-frame-comes-again", "it after 0."),
        "revives_delivered_items": ("RETCP-16/stored-items-survive-a-kill", "/taken"),
    },
    {
        "gives_one_reason_for_all": ("RETCP-5/session-that-never-began", "reason=BadHandshake"),
        "expires_early": ("RETCP-6/validity-counts-from-the-break", "rset"),
        "ignores_acks_on_data": ("RETCP-9/one-number-acknowledges-all.data", "no such packet"),
        "handles_duplicates": ("RETCP-10/duplicate-is-not-handled.same-link", "a second PUBLISH"),
        "returns_half_a_packet": ("RETCP-19/refused-publish-comes-back", "as it was sent"),
        "bad_token_ends_the_session": ("RETCP-20/bad-token-leaves-the-session", "rset"),
        "drops_during_a_break": ("RETCP-15/response-waits-for-the-requester", "no such packet"),
    },
    {
        "closes_without_rset": ("RETCP-5/session-that-was-closed", "closed the connection"),
        "jumps_gaps": ("RETCP-11/early-frame-waits-for-the-gap", "ack_number=1003"),
        "does_not_wrap": ("RETCP-12/wrap-towards-the-broker", "ack_number=65535"),
        "forgets_subscriptions": ("RETCP-16/sessions-survive-a-kill", "no such packet"),
    },
    {
        "keeps_frames_beyond_its_window": ("RETCP-13/frame-beyond-the-window-is-dropped", "=1257"),
        "states_no_limits": ("RETCP-18/stated-limits-are-kept", "CONN ack extended"),
    },
]


def faulty(faults):
    words = [sys.executable, str(Path(__file__).with_name("faulty_broker.py")), ",".join(faults)]
    return f"{shlex.join(words)} {FLAGS} --port {{port}}"


def test_the_reference_broker_passes_every_case_in_another_dialect(tmp_path):
    dialect = write_dialect(ALL_DIFFERENT, tmp_path)
    command = f"{REFERENCE} {FLAGS} --dialect {shlex.quote(str(dialect))}"
    run = conform(tmp_path, "--spawn", command, "--dialect", dialect, "--only", "RETCP")
    assert set(run.verdicts.values()) == {"pass", "info"}, run.out
    assert {case["rule"] for case in run.report["cases"]} == set(RULES)


def test_a_broker_without_extended_sessions_is_not_accused(tmp_path):
    rules = only("RETCP-18", "RETCP-19", "RETCP-20")
    run = conform(tmp_path, "--spawn", faulty(["has_no_extended_sessions"]), *rules)
    assert list(run.verdicts.values()) == ["skip"] * 3, run.out


def test_each_rule_that_can_be_broken_has_a_fault():
    caught = {case.partition("/")[0] for faults in RUNS for case, _ in faults.values()}
    assert caught == {rule.id for rule in RULES.values() if rule.level is not Level.FREE}


@pytest.mark.parametrize("faults", RUNS, ids=lambda faults: next(iter(faults)))
def test_faults_are_caught_and_shown_as_frames(tmp_path, faults):
    wanted = dict(faults.values())
    run = conform(tmp_path, "--spawn", faulty(faults), "--timeout", 0.5, *only(*wanted))
    breaches = {case["id"]: case for case in run.cases("fail", "warn")}
    assert set(breaches) == set(wanted), run.out
    for name, words in wanted.items():
        assert breaches[name]["rule"] == name.partition("/")[0]
        assert words in breaches[name]["observed"] + breaches[name]["expected"], run.out
    assert "CONN connection_id=" in run.out and "[CONNACK reason=0 (Success)]" in run.out
    assert "malformed:" not in run.out
