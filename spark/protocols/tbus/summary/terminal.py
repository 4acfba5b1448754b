"""The few lines that end a run.

A name is followed by a word or by nothing: a number behind a right-to-left name would change
places with it, and terminals differ on the characters that prevent that.
"""

from collections.abc import Iterator
from pathlib import PurePath

from tbus.common.text import printable
from tbus.spark.report import terminal
from tbus.spark.report.names import Spelling
from tbus.spark.report.wording import Json, Name, counted, duration, period

from .capture_notes import capture_notes
from .sentences import offenders, times

_FINDINGS, _RULES, _OFFENDERS, _PORTS, _TOPICS = 4, 6, 3, 5, 3
_TOTALS = ("file", "frame", "connection", "packet", "request", "violation")


def print_summary(summary: Json, out: str) -> None:
    terminal.print_lines(summary, summary_lines(summary, out))


def summary_lines(summary: Json, out: str) -> list[str]:
    name = Spelling(summary)
    lines = [
        *terminal.opening(summary, _TOTALS),
        *_traffic(summary),
        *capture_notes(summary),
        *_violations(summary, name),
        *_findings(summary),
        *_requests(summary),
        *_failures(summary, name),
        *terminal.losses(summary),
        *terminal.other_protocols("TBus", summary["not_tbus"]),
        terminal.closing(out),
    ]
    return [printable(line) for line in lines]


def _traffic(summary: Json) -> Iterator[str]:
    yield from terminal.traffic(summary)
    if not (summary["packets"] or summary["notes"]) and (
        ports := summary["busiest_ports"][:_PORTS]
    ):
        named = (f"{each['port']} ({counted(each['segments'], 'segment')})" for each in ports)
        yield f"The busiest TCP ports: {', '.join(named)}."
        yield "If the broker listens on one of them, name it with --port."


def _requests(summary: Json) -> Iterator[str]:
    if summary["requests"]:
        counts = summary["outcomes"].items()
        yield "Requests: " + ", ".join(f"{n:,} {key.replace('_', ' ')}" for key, n in counts if n)
    if total := summary["latency"]["total"]:
        p50, p95, p99 = (duration(total[f"p{percent}_ms"]) for percent in (50, 95, 99))
        yield f"Latency: median {p50}, p95 {p95}, p99 {p99}"


def _failures(summary: Json, name: Name) -> Iterator[str]:
    if failures := sorted(summary["failures"], key=lambda each: -each["requests"])[:_TOPICS]:
        named = (
            f"{name(each['topic'])} got {each['failure']}"
            f" for {counted(each['requests'], 'request')}"
            for each in failures
        )
        yield f"Failed most: {', '.join(named)}"


def _findings(summary: Json) -> Iterator[str]:
    findings = summary["findings"] + summary["unexplained"]
    for each in findings[:_FINDINGS]:
        notes = []
        if each["slow_ms"] is not None:
            usual = "" if each["usual_ms"] is None else f" against {duration(each['usual_ms'])}"
            notes.append(duration(each["slow_ms"]) + usual)
        if each["timed_out"]:
            notes.append(f"{each['timed_out']:,} timed out")
        requests, when = counted(each["requests"], "request"), period(each["start"], each["end"])
        yield f"{each['title']}, for {requests} {when} ({'; '.join(notes)})"
    if more := len(findings[_FINDINGS:]) + summary["findings_omitted"]:
        yield f"... and {counted(more, 'more finding')}"


def _violations(summary: Json, name: Name) -> Iterator[str]:
    if rules := summary["violations_by_rule"]:
        named = [f"{each['rule']} ({each['count']:,})" for each in rules[:_RULES]]
        more = f" and {counted(len(rules) - _RULES, 'more rule')}" if rules[_RULES:] else ""
        yield f"Violations: {', '.join(named)}{more}"
        for rule in rules[:_RULES]:
            worst = rule["offenders"][:_OFFENDERS]
            named = [
                f"{each['offender_role']} {name(each['offender'])} broke it {times(each)}"
                f" (frame {each['frame']} of {printable(PurePath(each['file']).name, 60)})"
                for each in worst
            ]
            of = f", of {offenders(rule)}" if rule["offender_count"] > len(worst) else ""
            title = f" {rule['title']}" if rule["title"] else ""
            yield f"  {rule['rule']}{title}: {', '.join(named)}{of}"
