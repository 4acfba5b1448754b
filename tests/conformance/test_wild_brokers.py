"""A broker cannot hang the tool, take its memory, or lose it its results."""

import resource

import pytest

from tests.conformance.running import Conform, command_for, conform, odd_broker, only, serving

MEMORY_CAP = 768 << 20


@pytest.mark.parametrize(
    "name",
    [
        "endless-garbage",
        pytest.param("endless-pingresps", marks=pytest.mark.slow),
        pytest.param("endless-foreign-messages", marks=pytest.mark.slow),
        "announces-huge-packet",
        "never-reads",
    ],
)
def test_wild_broker_fails_within_bounded_time_and_memory(tmp_path, name):
    with serving(odd_broker(name)) as address:
        run = Conform(tmp_path, address, "--timeout", "1", *only("WIRE", "MSG-3", "SUB-1"))
        resource.prlimit(run.process.pid, resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
        run.finish(seconds=120)
    assert run.code == 1
    assert len(run.broken_rules) <= 4
    assert run.path.stat().st_size < 1 << 20


def test_death_by_a_malformed_packet_names_the_case_and_keeps_the_results(tmp_path):
    with serving(command_for("exits-on-malformed")) as address:
        run = conform(tmp_path, address, *only("SUB-4", "WIRE-5", "WIRE-6"))
    (killer,) = run.cases("fail")
    assert (run.code, killer["rule"]) == (1, "WIRE-5")
    assert run.report["notes"] == [f"The broker stopped answering during {killer['id']}."]
    assert any("malformed" in line["text"] for line in killer["exchange"])
    assert run.verdicts["SUB-4/messages.last-level"] == "pass"
    assert run.cases("warn") == []
    assert run.cases("skip")[0]["reason"] == "not run: the broker died"


@pytest.mark.parametrize(
    "broker",
    [
        odd_broker("dies-on-abandoned-packet"),
        pytest.param(command_for("dirty-buffer-reused"), marks=pytest.mark.slow),
    ],
    ids=["dies", "poisons-the-next-connection"],
)
def test_harm_from_an_abandoned_packet_is_not_pinned_on_the_next_case(tmp_path, broker):
    selection = only("STORE-4/limit-is-exact", "SUB-4", "WIRE-5/unfinished-packet")
    run = conform(tmp_path, "--spawn", broker, *selection)
    assert (run.code, run.broken_rules) == (1, {"WIRE-5"})
    assert run.verdicts["SUB-4/messages.last-level"] == "pass"


def test_death_among_concurrent_cases_is_pinned_on_the_right_one(tmp_path):
    run = conform(tmp_path, "--spawn", odd_broker("dies-on-nul"), *only("SUB", "REQ-1"))
    assert (run.code, [case["id"] for case in run.cases("fail")]) == (1, ["SUB-2/messages.nul"])
    assert run.report["notes"] == ["The broker exited with status 70 during SUB-2/messages.nul."]
    assert "NUL in a filter" in run.report["broker_stderr"]
    assert run.cases("pass")
    assert {case["reason"] for case in run.cases("skip")} == {"not run: the broker died"}


def test_death_on_an_address_is_certain_with_one_job(tmp_path):
    with serving(odd_broker("dies-on-nul")) as address:
        run = conform(tmp_path, address, "--jobs", "1", *only("SUB-2"))
    assert run.report["notes"] == ["The broker stopped answering during SUB-2/messages.nul."]
