"""Slowness neither gets a correct broker accused nor hides a fault."""

import pytest

from tests.conformance.running import conform, odd_broker, only, serving


def test_a_broker_that_is_slow_to_store_has_its_limit_measured(tmp_path):
    run = conform(tmp_path, "--spawn", odd_broker("slow-to-store"), *only("STORE-4/default-limit"))
    assert (run.code, run.verdicts) == (0, {"STORE-4/default-limit": "pass"})


@pytest.mark.slow
def test_items_that_expire_while_the_store_is_filled_prove_nothing(tmp_path):
    broker = odd_broker("too-slow-to-measure")
    run = conform(tmp_path, "--spawn", broker, *only("STORE-4/default-limit"))
    assert run.verdicts == {"STORE-4/default-limit": "skip"}
    assert "too slow" in run.cases("skip")[0]["reason"]


def test_a_broker_that_blocks_on_each_publish_passes_and_the_report_says_how_far_it_went(tmp_path):
    selection = only(
        "MSG-3/burst.message", "MSG-3/repeating-messages", "MSG-5/bulk-of.300", "CONN-7/ping"
    )
    with serving(odd_broker("blocks-on-each-publish")) as address:
        run = conform(tmp_path, address, "--strict", "--require-all", *selection)
    assert run.code == 0, run.out
    depths = {case["id"]: case.get("depth") for case in run.report["cases"]}
    assert 1 < depths["MSG-3/burst.message"]["reached"] < depths["MSG-3/burst.message"]["goal"]
    assert "ms a packet" in run.out
    assert "2 cases stopped short" in " ".join(run.out.split())


@pytest.mark.slow
def test_a_broker_that_blocks_on_each_publish_passes_every_case(tmp_path):
    run = conform(tmp_path, "--spawn", odd_broker("blocks-on-each-publish"), "--strict")
    assert run.code == 0, run.out


def test_a_timer_that_fired_late_is_tried_again_alone(tmp_path):
    broker = odd_broker("expires-late-once")
    run = conform(tmp_path, "--spawn", broker, *only("STORE-3/expires.message"))
    assert (run.code, run.verdicts) == (0, {"STORE-3/expires.message": "pass"})


def test_a_case_that_missed_its_moment_is_tried_again_and_finds_the_fault(tmp_path):
    case = "REQ-6/expires-with-the-request.answered-late"
    run = conform(tmp_path, "--spawn", odd_broker("hides-its-fault-by-stalling"), *only(case))
    assert (run.code, run.verdicts) == (1, {case: "fail"})
