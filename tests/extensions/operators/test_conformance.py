"""The cases pass the reference, and each rule's cases catch a broker that breaks it."""

import shlex
import sys

import pytest

from tbus.conformance.suites.tbus.extensions import extension_cases
from tbus.spec import Level
from tbus.spec.protocols.tbus.extensions import load
from tests.conformance.running import REFERENCE, conform, only, serving
from tests.extensions.operators import faulty

RULES = load("operators").rules
# No fault touches what the cases of another in its run publish or subscribe to.
RUNS = [
    ["OP-1", "OP-2", "OP-3", "OP-4", "OP-5", "OP-6", "OP-7", "OP-8", "OP-9", "OP-12", "OP-16"],
    [
        "OP-10",
        "OP-11",
        "OP-13",
        "OP-14",
        "OP-15",
        "OP-18",
        "OP-19",
        "OP-20",
        "OP-21",
        "OP-22",
        "OP-23",
    ],
]


def test_every_rule_has_a_case_and_a_fault():
    assert {case.rule.id for case in extension_cases()} >= set(RULES)
    binding = sorted(rule.id for rule in RULES.values() if rule.level is not Level.FREE)
    assert sorted(rule for rule, _ in faulty.FAULTS.values()) == binding
    assert sorted(rule for run in RUNS for rule in run) == binding


@pytest.mark.parametrize("naming", ["keyword", "participants"])
def test_reference_passes(tmp_path, naming):
    with serving(REFERENCE, "--extension", "operators", "--result-topics", naming) as address:
        run = conform(tmp_path, address, "--disruptive", "--strict", *only("OP"))
    assert run.code == 0, run.out
    assert set(run.verdicts.values()) == {"pass", "info"}


@pytest.mark.parametrize("rules", RUNS, ids=lambda rules: rules[0])
def test_faults_are_caught(tmp_path, rules):
    names = ",".join(name for name, (rule, _) in faulty.FAULTS.items() if rule in rules)
    with serving(f"{shlex.join([sys.executable, faulty.__file__, names])} --port {{port}}") as at:
        run = conform(tmp_path, at, "--disruptive", "--timeout", "0.5", *only(*rules))
    assert run.broken_rules == set(rules), run.out
