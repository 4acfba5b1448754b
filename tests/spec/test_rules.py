import re

from tbus import spec
from tbus.spec import RULES
from tests.shared_files import CHECKOUT, shared_file

ROW = re.compile(r"\| ([A-Z]+-\d+) \| (\w+) \| (.*) \|")


def published_rules():
    """(id, level, section, text) of each row of protocol.md."""
    rows, section = [], None
    for line in shared_file("protocol.md").read_text(encoding="utf-8").splitlines():
        if line.startswith("### "):
            section = line.removeprefix("### ")
        elif row := ROW.fullmatch(line):
            rows.append((row[1], row[2], section, row[3]))
    return rows


def test_rules_of_the_first_draft_keep_their_order_level_and_section():
    first = [tuple(head) for *head, _ in published_rules()]
    ours = [(rule.id, rule.level, rule.section) for rule in RULES.values()]
    assert [each for each in ours if each[0] in {id_ for id_, *_ in first}] == first


def test_no_rule_hides_another_with_the_same_id():
    text = (CHECKOUT / "spec/protocols/tbus/rules.toml").read_text(encoding="utf-8")
    assert text.count("[[section.rule]]") == len(RULES)


def test_only_the_client_rules_have_the_client_role():
    for rule in RULES.values():
        assert rule.role == ("client" if rule.group == "CLI" else "broker"), rule.id


def test_rules_cite_only_rules_that_exist():
    cited = set(re.findall(r"[A-Z]+-\d+", " ".join(rule.text for rule in RULES.values())))
    assert cited
    assert cited <= RULES.keys()


def test_inferred_part_is_told_by_its_mark():
    assert RULES["WIRE-5"].has_inferred_part
    assert not RULES["WIRE-4"].has_inferred_part


def test_package_has_what_it_exports_and_no_more():
    assert all(hasattr(spec, name) and name in dir(spec) for name in spec.__all__)
    assert not hasattr(spec, "model_for")
