"""No false alarm: not on the reference broker, and not on any legal variant."""

import pytest

from tbus.conformance.suites.tbus.broker import CASES
from tbus.spec import RULES, Level
from tests.brokers import CATALOG
from tests.conformance.running import (
    REFERENCE,
    breaches,
    command_for,
    conform,
    is_sweep,
    judge_all,
    written_cases,
)
from tests.dialects import ALL_DIFFERENT, write_dialect

VARIANTS = [entry for entry in CATALOG.values() if entry.kind == "variant" and entry.rule]


@pytest.mark.parametrize(
    "dialect",
    [None, pytest.param(ALL_DIFFERENT, marks=pytest.mark.slow)],
    ids=["default", "all-different"],
)
def test_reference_broker_passes_strictly_with_no_skip(tmp_path, dialect):
    flags = ["--dialect", str(write_dialect(dialect, tmp_path))] if dialect else []
    spawn = " ".join([REFERENCE, *flags])
    run = conform(tmp_path, "--spawn", spawn, "--strict", "--require-all", *flags)
    assert run.code == 0, run.out
    free = sum(case.rule.level is Level.FREE for case in CASES)
    expected = {"pass": len(CASES) - free, "fail": 0, "warn": 0, "info": free, "skip": 0}
    assert run.report["summary"] == expected
    assert not [case for case in run.cases("info") if "could not tell" in case["observed"]]
    assert {"offers watching", "offers listening"} <= {c["observed"] for c in run.cases("info")}


@pytest.mark.parametrize("half", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_legal_variants_draw_no_fail_and_no_warning(half):
    """Each on its own rule and a sample of the rest; `make verdicts` runs everything."""
    quick = [case.id for case in CASES if not (case.seconds or case.own_server or case.repeats)]
    jobs = {
        entry.name: (
            command_for(entry.name),
            [*written_cases(entry.rule), *quick[place % 36 :: 36]],
        )
        for place, entry in enumerate(VARIANTS)
        if place % 2 == half
    }
    reports = judge_all(jobs, at_once=6, depth_seconds=0.2)
    assert {name: breaches(report) for name, report in reports.items() if breaches(report)} == {}
    assert {name: report.conclusion for name, report in reports.items() if report.exit_code} == {}


@pytest.mark.parametrize("step", [4, pytest.param(1, marks=pytest.mark.slow)])
def test_suite_passes_a_broker_that_makes_every_free_choice_the_other_way(step):
    sweeps = [case.id for case in CASES if is_sweep(case)][::step]
    names = [case.id for case in CASES if not is_sweep(case)] + sweeps
    jobs = {"contrary": (command_for("contrary"), names)}
    [report] = judge_all(jobs, at_once=1, depth_seconds=1.5 / step**2).values()
    assert (breaches(report), report.exit_code) == ({}, 0)


@pytest.mark.slow
def test_whole_suite_fails_no_broker_that_keeps_every_must():
    jobs = {name: (command_for(name), None) for name in ("published", "sloppy")}
    reports = judge_all(jobs, at_once=2)
    for report in reports.values():
        assert [each for each in breaches(report).values() if each[1] == "fail"] == []
        assert report.exit_code == 0
    shoulds = {
        id_ for id_, rule in RULES.items() if (rule.level, rule.role) == ("SHOULD", "broker")
    }
    assert {each[0] for each in breaches(reports["sloppy"]).values()} == shoulds


def test_free_choices_are_reported_as_they_were_made():
    free = [id_ for id_, rule in RULES.items() if (rule.level, rule.role) == ("FREE", "broker")]
    jobs = {name: (command_for(name), free) for name in ("plain", "contrary")}
    plain, contrary = (
        {(result.rule.id, result.observed) for result in report.results}
        for report in judge_all(jobs, at_once=2).values()
    )
    assert {rule for rule, _ in plain - contrary} == set(free)
