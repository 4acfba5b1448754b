import re

from tbus import spec
from tbus.spec import RULES
from tbus.spec.protocols.tbus.extensions import all_rules, names
from tbus.spec.protocols.tbus.protocol import tbus
from tbus.spec.rules import read_rules
from tests.shared_files import CHECKOUT


def test_numbers_are_filled_in_from_the_constants():
    text = "{BURST} of {LIMIT:MiB} in {WAIT} s, or {GAP:ms}; REQACK {PacketId, Topic}"
    rule = {"id": "A-1", "level": "MUST", "title": "Within {WAIT} s", "text": text}
    document = {"section": [{"title": "", "role": "broker", "rule": [rule]}]}
    [read] = read_rules(
        document, {"BURST": 2000, "LIMIT": 4 << 20, "WAIT": 1.0, "GAP": 0.05}
    ).values()
    assert read.title == "Within 1 s"
    assert read.text == "2,000 of 4 MiB in 1 s, or 50 ms; REQACK {PacketId, Topic}"
    assert "up to 4 MiB" in RULES["WIRE-3"].text


def test_rules_cite_only_codes_that_exist():
    schema, text = tbus(None, names()).schema, " ".join(rule.text for rule in all_rules().values())
    cited = set(re.findall(r"\b(CONNACK|SUBACK|UNSUBACK|DISCONNECT|REQACK) (\d+)", text))
    assert len(cited) > 15
    for packet, code in cited:
        table = "RequestState" if packet == "REQACK" else f"{packet.title()}Reason"
        assert schema.code_table(table).name_of(int(code)), (packet, code)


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
    assert not hasattr(spec, "Protocol")
