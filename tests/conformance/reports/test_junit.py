from xml.etree import ElementTree

import pytest

from tbus.common.version import VERSION
from tbus.conformance.engine.outcome import Verdict
from tbus.conformance.reports import junit
from tests.conformance.reports import samples


@pytest.fixture
def parsed(tmp_path):
    def parsed(report):
        junit.write(report, tmp_path / "junit.xml")
        return ElementTree.parse(tmp_path / "junit.xml").getroot()

    return parsed


def test_each_case_is_a_test_in_the_suite_of_its_section(parsed):
    report = samples.failing()
    root = parsed(report)
    found = [(suite.get("name"), t.get("name")) for suite in root for t in suite.iter("testcase")]
    assert sorted(found) == sorted((r.rule.section, r.case.id) for r in report.results)
    counts = {"tests": len(found), "failures": report.summary["fail"], "errors": 0}
    for name, count in (counts | {"skipped": report.summary["skip"]}).items():
        assert int(root.get(name)) == sum(int(suite.get(name)) for suite in root) == count
    assert root.find(".//property[@name='suite_version']").get("value") == VERSION
    reasons = {result.reason for result in report.results if result.reason}
    assert {skip.get("message") for skip in root.iter("skipped")} == reasons


def test_a_failure_says_all_that_is_needed_to_repeat_it(parsed):
    report = samples.failing()
    result = samples.breaches(report)[0]
    failure = parsed(report).find(f".//testcase[@name='{result.case.id}']/failure")
    text = " ".join(failure.text.split())
    sent = next(line for line in result.trace.lines if line.hex)
    for part in ("SUB-3 (MUST", result.expected, result.observed, result.rerun, sent.hex):
        assert part in text


@pytest.mark.parametrize(
    ("verdict", "flags", "unfinished", "exit_code", "tags"),
    [
        ("fail", {}, "", 1, {"failure"}),
        ("warn", {}, "", 0, set()),
        ("warn", {"strict": True}, "", 1, {"failure"}),
        ("fail", {"known_failures": {"SUB-3": []}}, "", 0, set()),
        ("pass", {"known_failures": {"SUB-3": []}}, "", 1, {"failure"}),
        ("pass", {"require_all": True}, "", 1, {"failure"}),
        ("pass", {}, "the run was interrupted", 2, {"error"}),
    ],
)
def test_failures_agree_with_the_exit_code(parsed, verdict, flags, unfinished, exit_code, tags):
    report = samples.failing()
    report.unfinished = unfinished
    for result in samples.breaches(report):
        result.verdict = Verdict(verdict)
    root = parsed(samples.concluded(report, **flags))
    assert report.exit_code == exit_code
    assert {element.tag for element in root.iter()} & {"failure", "error"} == tags


def test_hostile_text_stays_text(parsed):
    root = parsed(samples.hostile())
    shown = samples.MARKUP + samples.SPELLED_OUT
    assert root.find(".//system-err").text == f"first line\n\"'{shown}"
    for tag in ("failure", "error", "skipped"):
        assert shown in root.find(f".//{tag}").get("message")


def test_every_character_leaves_the_xml_well_formed(parsed):
    report = samples.failing()
    report.stderr = report.target = "".join(map(chr, range(0x10010))) + "\U0010ffff"
    assert parsed(report).find(".//system-err").text.endswith(r"\U0010ffff")
