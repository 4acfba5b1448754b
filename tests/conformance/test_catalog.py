"""No rule is without a case, and none is without a broker or client that proves its cases."""

from pathlib import Path

import pytest

from tbus.conformance.suites.tbus.broker import CASES
from tbus.conformance.suites.tbus.client.cases import CASES as CLIENT_CASES
from tbus.conformance.suites.tbus.harness.target import GENTLE_STORED_ITEMS
from tbus.spec import RULES, Level
from tests.brokers import CATALOG
from tests.clients.listing import FAULTS, RULE_OF

BROKER_RULES = [rule for rule in RULES.values() if rule.role == "broker"]
CLIENT_RULES = [rule for rule in RULES.values() if rule.role == "client"]
ALL_CASES = CASES + CLIENT_CASES


@pytest.mark.parametrize("rule", BROKER_RULES, ids=lambda rule: rule.id)
def test_rule_has_a_case_and_a_broker_that_departs_from_the_reference(rule):
    kind = "variant" if rule.level is Level.FREE else "fault"
    assert any(case.rule is rule for case in CASES)
    assert any((entry.rule, entry.kind) == (rule.id, kind) for entry in CATALOG.values())


def test_every_case_has_a_title():
    assert [case.id for case in ALL_CASES if not case.title.endswith(".")] == []


def test_only_rules_with_the_mark_have_inferred_cases():
    assert [
        case.id for case in ALL_CASES if case.inferred and not case.rule.has_inferred_part
    ] == []


def test_every_marked_must_has_an_inferred_case():
    marked = {rule for rule in BROKER_RULES if rule.has_inferred_part and rule.level is Level.MUST}
    # CONN-8 marks the breach rather than the case: one case checks both "early" and "late".
    assert marked - {case.rule for case in CASES if case.inferred} == {RULES["CONN-8"]}


def test_gentle_cases_fit_the_gentle_store():
    assert max(case.stored for case in CASES if not case.disruptive) <= GENTLE_STORED_ITEMS


def test_case_ids_are_stable():
    """Users keep ids in --known-failures files. Add new ones to the list; never take one out."""
    listed = Path(__file__).with_name("case_ids.txt").read_text().split()
    assert sorted(case.id for case in CASES) == listed


@pytest.mark.parametrize("rule", CLIENT_RULES, ids=lambda rule: rule.id)
def test_client_rule_has_a_case_and_two_faulty_clients_or_a_variant(rule):
    is_free = rule.level is Level.FREE
    clients = [name for name in RULE_OF if RULE_OF[name] == rule.id and (name in FAULTS) != is_free]
    assert any(case.rule is rule for case in CLIENT_CASES)
    assert len(clients) >= (1 if is_free else 2)


def test_client_case_ids_are_stable():
    listed = (Path(__file__).parent / "suites/tbus/client/case_ids.txt").read_text().split()
    assert sorted(case.id for case in CLIENT_CASES) == listed
