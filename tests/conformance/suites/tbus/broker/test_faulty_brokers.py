"""Each faulty broker is caught under its rule, and one fault does not bury the user."""

import pytest

from tbus.spec import RULES, Level
from tests.brokers import CATALOG
from tests.conformance.running import (
    breaches,
    command_for,
    conform,
    judge_all,
    odd_broker,
    only,
    written_cases,
)

FAULTY = [entry for entry in CATALOG.values() if entry.kind in ("fault", "subtle")]
GROUPS = sorted({RULES[entry.rule].group for entry in FAULTY})


@pytest.mark.parametrize("group", GROUPS)
def test_each_fault_is_caught_under_its_rule(group):
    entries = [entry for entry in FAULTY if RULES[entry.rule].group == group]
    jobs = {entry.name: (command_for(entry.name), written_cases(entry.rule)) for entry in entries}
    reports = judge_all(jobs, at_once=12, timeout=1)
    # A crowded machine can let a timer run out before its case is ready for it.
    late = [each.name for each in entries if each.needs_timer and not breaches(reports[each.name])]
    reports |= judge_all({name: jobs[name] for name in late}, at_once=1)
    missed = {}
    for entry in entries:
        verdict = "fail" if RULES[entry.rule].level is Level.MUST else "warn"
        found = breaches(reports[entry.name])
        if (entry.rule, verdict) not in {each[:2] for each in found.values()}:
            missed[entry.name] = found
    assert missed == {}


def test_a_basic_fault_blocks_the_cases_that_depend_on_it(tmp_path):
    run = conform(
        tmp_path,
        "--spawn",
        command_for("messages-never-stored"),
        *only(*written_cases("STORE-1", "REQ-5", "SUB-3")),
    )
    assert run.code == 1
    assert run.broken_rules == {"STORE-1"}
    roots = {case["id"] for case in run.cases("fail")}
    assert roots == {"STORE-1/goes-to-a-later-subscriber.message"}
    assert run.verdicts["SUB-3/stored-messages.any-depth"] == "skip"
    assert {case["blocked_by"] for case in run.cases("skip")} <= roots


def test_the_root_is_reported_even_if_only_the_blocked_case_was_selected(tmp_path):
    run = conform(
        tmp_path, "--spawn", command_for("messages-never-stored"), *only("SUB-3/stored-messages")
    )
    assert (run.code, run.broken_rules) == (1, {"STORE-1"})


def test_a_departing_neighbour_of_one_case_fails_no_other(tmp_path):
    selection = only(*written_cases("MESH-2", "MESH-10", "REQ-7", "CONN-5", "STORE-9"))
    selection += only("MESH-2/mixed-traffic-in-a-mesh.1")
    run = conform(tmp_path, "--spawn", command_for("neighbour-loss-drops-clients"), *selection)
    assert (run.code, run.broken_rules) == (0, {"MESH-10"})


def test_responses_that_leak_between_cases_fail_no_other_rule(tmp_path):
    selection = only("REQ-2/reaches-no-one-else", "REQ-2/any-requester-id", "REQ-5", "STORE-2")
    run = conform(tmp_path, "--spawn", command_for("response-broadcast"), *selection)
    assert run.broken_rules == {"REQ-2"}


def test_the_default_limit_is_measured_again_before_any_case_sets_one(tmp_path):
    broker = odd_broker("stalls-once-and-stores-more")
    run = conform(tmp_path, "--spawn", broker, *only("STORE-4/default-limit"))
    assert [(case["id"], case["observed"]) for case in run.cases("fail")] == [
        ("STORE-4/default-limit", "501")
    ]
