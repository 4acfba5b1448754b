"""What a reader must know first: the worst finding, and then the lesser ones."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from tbus.spark.report.wording import Json, counted, size

Severity = Literal["error", "warning", "ok"]


class _Point(NamedTuple):
    severity: Severity
    section: str | None  # of the report
    text: str


def headline(summary: Json) -> Json:
    parts = (_input, _must, _slowdowns, _other_rules, _unanswered, _gaps)
    points = [point for part in parts for point in part(summary)] or [_all_is_well(summary)]
    # A file that is cut short is common, and must not push what the rest shows out of the title.
    is_partly_read = summary["files_with_errors"] and summary["packets"]
    leading = points[: 2 if is_partly_read else 1]
    return {
        "severity": "error" if any(p.severity == "error" for p in points) else points[0].severity,
        "text": "; ".join(point.text for point in leading),
        "also": [point._asdict() for point in points[len(leading) :]],
    }


def _input(summary: Json) -> Iterator[_Point]:
    files, damaged = summary["files"], summary["files_with_errors"]
    if damaged:
        if damaged < files:
            which = f"{damaged:,} of {files:,} files {'is' if damaged == 1 else 'are'}"
        else:
            which = "The only file is" if files == 1 else f"All {files:,} files are"
        is_fatal = damaged == files or not summary["packets"]
        were_read = all(each["frames"] for each in summary["file_errors"])
        fault = "damaged" if were_read else "damaged or unreadable"
        yield _Point("error" if is_fatal else "warning", "input", f"{which} {fault}")
    if summary["packets"]:
        return
    if not summary["frames"]:
        yield _Point("error", None, "No frame was read" if damaged else "Nothing was captured")
    elif summary["since"] or summary["until"]:
        yield _Point("error", None, "No TBus was found in the chosen time")
    elif not summary["connections"]:
        yield _Point("error", None, "No TBus was found")
    else:
        yield _Point("error", None, "No TBus packet could be read")


def _violations(rules: list[Json], kind: str) -> str:
    more = "or more " if any(rule["count_is_minimum"] for rule in rules) else ""
    count = counted(sum(rule["count"] for rule in rules), f"{more}{kind}violation")
    return f"{count} of {rules[0]['rule'] if len(rules) == 1 else counted(len(rules), 'rule')}"


def _must(summary: Json) -> Iterator[_Point]:
    if rules := [rule for rule in summary["violations_by_rule"] if rule["level"] == "MUST"]:
        yield _Point("error", "violations", _violations(rules, "MUST "))


def _other_rules(summary: Json) -> Iterator[_Point]:
    if rules := [rule for rule in summary["violations_by_rule"] if rule["level"] != "MUST"]:
        yield _Point("warning", "violations", _violations(rules, ""))


def _slowdowns(summary: Json) -> Iterator[_Point]:
    if found := len(summary["findings"] + summary["unexplained"]) + summary["findings_omitted"]:
        yield _Point("warning", "findings", f"{counted(found, 'finding')} on slow requests")


def _unanswered(summary: Json) -> Iterator[_Point]:
    requests = counted(summary["requests"], "request")
    verbs = {"failed": "failed", "timed_out": "timed out", "evicted": "got evicted"}
    for outcome, verb in verbs.items():
        if count := summary["outcomes"][outcome]:
            yield _Point("warning", "requests", f"{count:,} of {requests} {verb}")


def _gaps(summary: Json) -> Iterator[_Point]:
    if (losses := summary["losses"])["gaps"] and summary["connections"]:
        lack = f"{size(losses['gap_bytes'])} in {counted(losses['gaps'], 'gap')}"
        yield _Point("warning", "links", f"{lack} went uncaptured")


def _all_is_well(summary: Json) -> _Point:
    if summary["latency"]["total"]:
        return _Point("ok", None, "No broken rule, and no slowdown stands out")
    if summary["requests"]:
        return _Point("warning", "requests", "No request was seen to be answered")
    return _Point("ok", None, f"No broken rule in {counted(summary['packets'], 'packet')}")
