"""The --json report."""

import json
from pathlib import Path
from typing import Any

from tbus.common.version import VERSION

from ..engine.outcome import Report, Result
from . import pcap
from .by_rule import RuleResults, fails_the_run, sections
from .files import replacing
from .wording import page

FORMAT_VERSION = 1


def write(report: Report, path: Path) -> None:
    document = {
        "format_version": FORMAT_VERSION,
        "suite_version": VERSION,
        "role": report.role,
        "target": report.target,
        "disruptive": report.disruptive,
        **report.details.json(),
        "strict": report.strict,
        "started": report.started.isoformat(timespec="seconds"),
        "seconds": round(report.seconds, 3),
        "round_trip_ms": round(report.round_trip * 1000, 3),
        "exit_code": int(report.exit_code),
        "conclusion": report.conclusion,
        "notes": report.notes + report.objections,
        "objections": report.objections,
        "unfinished": report.unfinished,
        "summary": report.summary,
        "rules": [_rule(rule) for rules in sections(report).values() for rule in rules],
        "cases": [_case(result, report) for result in report.results],
        "capture_ports": pcap.listening_ports(report),
        f"{report.role}_stderr": report.stderr,
    }
    with replacing(path) as file:
        file.write(json.dumps(_without_surrogates(document), indent=1).encode("ascii") + b"\n")


def _without_surrogates(value: object) -> object:
    """Strict parsers refuse a lone surrogate, which is how an undecodable argument arrives."""
    if isinstance(value, dict):
        return {key: _without_surrogates(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_without_surrogates(each) for each in value]
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value


def _rule(each: RuleResults) -> dict[str, Any]:
    rule = each.rule
    return {
        "id": rule.id,
        "level": rule.level,
        "verdict": each.verdict,
        "section": rule.section,
        "title": rule.title,
        "text": rule.text,
        "page": page(rule),
    }


def _case(result: Result, report: Report) -> dict[str, Any]:
    lines = result.trace.lines if result.trace and result.is_breach else []
    where_they_apply = {
        "expected": result.expected,
        "observed": result.observed,
        "reason": result.reason,
        "skip_cause": result.skip_cause,
        "blocked_by": result.blocked_by,
        "known": result.known,
        "fails_run": fails_the_run(result, report),
        "rerun": result.rerun,
        "rerun_note": result.rerun_note,
        "after": result.after,
        "depth": result.depth and result.depth._asdict(),
        "display_filter": pcap.display_filter(result),
        "exchange": [line._replace(time=round(line.time, 6))._asdict() for line in lines],
    }
    return {
        "id": result.case.id,
        "rule": result.rule.id,
        "level": result.rule.level,
        "verdict": result.verdict,
        "title": result.case.title,
        "inferred": result.inferred,
        "seconds": round(result.seconds, 3),
        **{key: value for key, value in where_they_apply.items() if value},
    }
