"""A broker cannot hang the tool, take its memory, or lose it its results."""

import resource

import pytest

from tests.conformance.running import (
    Conform,
    command_for,
    conform,
    odd_broker,
    only,
    serving,
    written_cases,
)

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
        run = Conform(
            tmp_path,
            address,
            "--timeout",
            "1",
            *only(*written_cases("WIRE", "MSG-3", "SUB-1"), "MSG-3/repeating-messages"),
        )
        resource.prlimit(run.process.pid, resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
        run.finish(seconds=120)
    assert run.code == 1
    assert len(run.broken_rules) <= 4
    assert run.path.stat().st_size < 1 << 20


def test_death_by_a_malformed_packet_names_the_case_and_keeps_the_results(tmp_path):
    selection = only("SUB-4", "WIRE-5/malformed-packet", "WIRE-6")
    run = conform(tmp_path, "--spawn", command_for("exits-on-malformed"), *selection)
    (killer,) = run.cases("fail")
    assert (run.code, killer["rule"]) == (1, "WIRE-5")
    assert f"during {killer['id']}, and again when it ran alone" in run.report["notes"][-1]
    assert any("malformed" in line["text"] for line in killer["exchange"])
    assert run.verdicts["SUB-4/messages.last-level"] == "pass"
    assert run.cases("warn") == []
    assert run.cases("skip")[0]["reason"] == "not run: the broker stopped answering"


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
    selection = only(*written_cases("SUB", "REQ-1"))
    run = conform(tmp_path, "--spawn", odd_broker("dies-on-nul"), *selection)
    assert (run.code, [case["id"] for case in run.cases("fail")]) == (1, ["SUB-2/messages.nul"])
    assert "exited with status 70 during SUB-2/messages.nul" in run.report["notes"][-1]
    assert "NUL in a filter" in run.report["broker_stderr"]
    assert run.cases("pass")


def test_death_on_an_address_blames_no_rule_and_names_the_likeliest_case(tmp_path):
    with serving(odd_broker("dies-on-nul")) as address:
        run = conform(tmp_path, address, "--jobs", "1", *only("SUB-2/messages"))
    assert (run.code, run.broken_rules) == (2, set())
    assert run.report["conclusion"] == "NO VERDICT: the broker stopped answering."
    assert f"{address} --only SUB-2/messages.nul to see" in run.report["notes"][-1]
