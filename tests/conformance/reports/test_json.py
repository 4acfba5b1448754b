import json

from tbus.conformance.reports import json_report, pcap
from tests.conformance.reports import samples


def parsed(report, tmp_path):
    json_report.write(report, tmp_path / "report.json")
    return json.loads((tmp_path / "report.json").read_bytes())


def test_a_failure_leads_to_its_rule_its_bytes_and_its_frames(tmp_path):
    report = samples.failing()
    document = parsed(report, tmp_path)
    assert set(document["summary"]) == {"pass", "fail", "warn", "info", "skip"}
    assert {rule["id"] for rule in document["rules"]} == {c["rule"] for c in document["cases"]}
    failed = [case for case in document["cases"] if case.get("fails_run")]
    assert len(failed) == document["summary"]["fail"] > 0
    for case, result in zip(failed, samples.breaches(report), strict=True):
        assert (case["id"], case["level"], case["verdict"]) == (result.case.id, "MUST", "fail")
        assert case["display_filter"] == pcap.display_filter(result)
        assert [step["hex"] for step in case["exchange"]] == [s.hex for s in result.trace.lines]


def test_hostile_text_is_kept_but_for_lone_surrogates(tmp_path):
    document = parsed(samples.hostile(), tmp_path)
    assert document["target"] == samples.HOSTILE.replace("\udc80", r"\udc80")
    assert "\udc80" not in json.dumps(document, ensure_ascii=False)
