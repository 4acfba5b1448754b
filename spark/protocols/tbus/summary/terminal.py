"""The few lines that end a run.

A name is followed by a word or by nothing: a number behind a right-to-left name would change
places with it, and terminals differ on the characters that prevent that.
"""

from collections.abc import Iterator
from pathlib import PurePath

from rich.console import Console
from rich.text import Text

from tbus.common.text import printable
from tbus.spark.report.names import Spelling
from tbus.spark.report.wording import Json, Name, counted, duration, period, size

from .capture_notes import capture_notes
from .sentences import offenders, times

_FINDINGS, _RULES, _OFFENDERS, _FILES, _PORTS, _TOPICS = 4, 6, 3, 3, 5, 3
_TOTALS = ("file", "frame", "connection", "packet", "request", "violation")
_STYLES = {"error": "bold red", "warning": "bold yellow", "ok": "bold green"}


def print_summary(summary: Json, out: str) -> None:
    headline, *lines = summary_lines(summary, out)
    Console(soft_wrap=True).print(Text(headline, _STYLES[summary["headline"]["severity"]]))
    print(*lines, sep="\n")


def summary_lines(summary: Json, out: str) -> list[str]:
    headline, name = summary["headline"], Spelling(summary)
    also = "; ".join(each["text"] for each in headline["also"])
    lines = [
        f"{headline['text']}." + (f" Also: {also}." if also else ""),
        ", ".join(counted(summary[f"{noun}s"], noun) for noun in _TOTALS),
        *_files(summary),
        *_traffic(summary),
        *capture_notes(summary),
        *_violations(summary, name),
        *_findings(summary),
        *_requests(summary),
        *_failures(summary, name),
        *_losses(summary),
        *_foreign(summary),
        f"Tables, summary.json and report.html are in {out}",
    ]
    return [printable(line) for line in lines]


def _traffic(summary: Json) -> Iterator[str]:
    if summary["packets"]:
        when = period(summary["first_time"], summary["last_time"])
        yield f"Traffic: {size(summary['bytes'])} {when} ({summary['timezone']})"
    elif not summary["notes"] and (ports := summary["busiest_ports"][:_PORTS]):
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


def _losses(summary: Json) -> Iterator[str]:
    losses = summary["losses"]
    kinds = {"retransmissions": "retransmission", "gaps": "gap", "zero_windows": "zero window"}
    if named := [counted(losses[key], noun) for key, noun in kinds.items() if losses[key]]:
        yield f"TCP: {', '.join(named)}"


def _files(summary: Json) -> Iterator[str]:
    for each in summary["file_errors"][:_FILES]:
        yield f"{printable(each['path'], 200)}: {printable(each['error'], 200)}"
    if (more := summary["files_with_errors"] - _FILES) > 0:
        yield f"... and {counted(more, 'more file')} with errors"


def _foreign(summary: Json) -> Iterator[str]:
    if kinds := summary["not_tbus"]:
        named = (f"{each['kind']} ({counted(each['connections'], 'connection')})" for each in kinds)
        yield f"Not TBus: {', '.join(named)}"
