"""The --json report."""

import json
from pathlib import Path
from typing import Any

from tbus.spec import format_dialect
from tbus.spec.version import VERSION

from ..outcome import Report, Result

FORMAT_VERSION = 1


def write(report: Report, path: Path) -> None:
    document = {
        "format_version": FORMAT_VERSION,
        "suite_version": VERSION,
        "target": report.target,
        "dialect": format_dialect(report.dialect),
        "disruptive": report.disruptive,
        "started": report.started.isoformat(timespec="seconds"),
        "seconds": round(report.seconds, 3),
        "round_trip_ms": round(report.round_trip * 1000, 3),
        "exit_code": int(report.exit_code),
        "conclusion": report.conclusion,
        "notes": report.notes + report.objections,
        "summary": report.summary,
        "cases": [_case(result) for result in report.results],
        "broker_stderr": report.broker_stderr,
    }
    path.write_text(json.dumps(document, indent=1) + "\n", "ascii")


def _case(result: Result) -> dict[str, Any]:
    lines = result.trace.lines if result.trace and result.is_breach else []
    where_they_apply = {
        "expected": result.expected,
        "observed": result.observed,
        "reason": result.reason,
        "skip_cause": result.skip_cause,
        "blocked_by": result.blocked_by,
        "known": result.known,
        "rerun": result.rerun,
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
