"""A correct broker is not accused for being slow under the load that the suite itself makes."""

import pytest

from tests.conformance.running import conform, odd_broker, only


def test_a_broker_that_is_slow_to_store_has_its_limit_measured(tmp_path):
    run = conform(tmp_path, "--spawn", odd_broker("slow-to-store"), *only("STORE-4/default-limit"))
    assert (run.code, run.verdicts) == (0, {"STORE-4/default-limit": "pass"})


@pytest.mark.slow
def test_items_that_expire_while_the_store_is_filled_prove_nothing(tmp_path):
    broker = odd_broker("too-slow-to-measure")
    run = conform(tmp_path, "--spawn", broker, *only("STORE-4/default-limit"))
    assert run.verdicts == {"STORE-4/default-limit": "skip"}
    assert "too slow" in run.cases("skip")[0]["reason"]


def test_a_timer_that_fired_late_is_tried_again_alone(tmp_path):
    broker = odd_broker("expires-late-once")
    run = conform(tmp_path, "--spawn", broker, *only("STORE-3/expires.message"))
    assert (run.code, run.verdicts) == (0, {"STORE-3/expires.message": "pass"})
