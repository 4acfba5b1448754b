"""What a reader must know first: the worst finding, and then the lesser ones."""

from collections.abc import Iterator

from tbus.spark.report.headline import Point, damaged_files, gaps, headline_of
from tbus.spark.report.wording import Json, counted


def headline(summary: Json) -> Json:
    parts = (_input, _must, _slowdowns, _other_rules, _unanswered, gaps)
    points = [point for part in parts for point in part(summary)] or [_all_is_well(summary)]
    return headline_of(points, summary)


def _input(summary: Json) -> Iterator[Point]:
    yield from damaged_files(summary)
    damaged = summary["files_with_errors"]
    if summary["packets"]:
        return
    if not summary["frames"]:
        yield Point("error", None, "No frame was read" if damaged else "Nothing was captured")
    elif summary["since"] or summary["until"]:
        yield Point("error", None, "No TBus was found in the chosen time")
    elif not summary["connections"]:
        yield Point("error", None, "No TBus was found")
    else:
        yield Point("error", None, "No TBus packet could be read")


def _violations(rules: list[Json], kind: str) -> str:
    more = "or more " if any(rule["count_is_minimum"] for rule in rules) else ""
    count = counted(sum(rule["count"] for rule in rules), f"{more}{kind}violation")
    return f"{count} of {rules[0]['rule'] if len(rules) == 1 else counted(len(rules), 'rule')}"


def _must(summary: Json) -> Iterator[Point]:
    if rules := [rule for rule in summary["violations_by_rule"] if rule["level"] == "MUST"]:
        yield Point("error", "violations", _violations(rules, "MUST "))


def _other_rules(summary: Json) -> Iterator[Point]:
    if rules := [rule for rule in summary["violations_by_rule"] if rule["level"] != "MUST"]:
        yield Point("warning", "violations", _violations(rules, ""))


def _slowdowns(summary: Json) -> Iterator[Point]:
    if found := len(summary["findings"] + summary["unexplained"]) + summary["findings_omitted"]:
        yield Point("warning", "findings", f"{counted(found, 'finding')} on slow requests")


def _unanswered(summary: Json) -> Iterator[Point]:
    requests = counted(summary["requests"], "request")
    verbs = {"failed": "failed", "timed_out": "timed out", "evicted": "got evicted"}
    for outcome, verb in verbs.items():
        if count := summary["outcomes"][outcome]:
            yield Point("warning", "requests", f"{count:,} of {requests} {verb}")


def _all_is_well(summary: Json) -> Point:
    if summary["latency"]["total"]:
        return Point("ok", None, "No broken rule, and no slowdown stands out")
    if summary["requests"]:
        return Point("warning", "requests", "No request was seen to be answered")
    return Point("ok", None, f"No broken rule in {counted(summary['packets'], 'packet')}")
