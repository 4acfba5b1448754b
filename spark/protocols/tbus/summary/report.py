"""report.html: one page that needs no script and no other file."""

import re
from collections.abc import Callable
from zoneinfo import ZoneInfo

from jinja2 import Environment
from markupsafe import Markup, escape

from tbus.spark.report import charts, sparklines, wording
from tbus.spark.report.charts import Chart, Series, TimeAxis
from tbus.spark.report.names import Spelling
from tbus.spark.report.page import environment, isolated, traffic_charts
from tbus.spark.report.wording import Json, Name

from . import sentences
from .capture_notes import capture_notes

_CODE_SPAN = re.compile(r"`([^`]+)`")  # the only Markdown in rules


def render_report(summary: Json) -> str:
    zone = ZoneInfo(summary["timezone"])
    page = _environment(Spelling(summary)).get_template("report.html.j2")
    return page.render(
        summary,
        capture_notes=list(capture_notes(summary)),
        traffic_charts=traffic_charts(summary, "broker"),
        latency_charts=_latency_charts(summary["latency"]["over_time"], summary["findings"], zone),
    )


def _latency_charts(over_time: Json | None, findings: list[Json], zone: ZoneInfo) -> list[Chart]:
    if over_time is None:
        return []
    axis = TimeAxis(over_time, len(over_time["total"]["p50_ms"]), zone)
    percentiles = [
        Series(label, tone, over_time["total"][f"{key}_ms"])
        for label, tone, key in (
            ("p99", "third", "p99"),
            ("p95", "second", "p95"),
            ("median", "first", "p50"),
        )
    ]
    parts = [
        Series(f"{part} {label}", f"{part} {style}", over_time[part][f"{key}_ms"])
        for part in ("service", "broker")
        for label, style, key in (("p99", "", "p99"), ("median", "faint", "p50"))
    ]
    drawn = [
        charts.durations(title, axis, series, findings)
        for title, series in (("Latency", percentiles), ("Where the time went", parts))
        if any(value is not None for value in series[0].values)
    ]
    outcomes = [
        Series(outcome.replace("_", " "), outcome, counts)
        for outcome, counts in over_time["outcomes"].items()
        if any(counts)
    ]
    title = f"Requests per {wording.duration(over_time['bin_ms'])}"
    return [*drawn, charts.stacked(title, axis, outcomes, wording.compact)]


def _sparklines(entries: list[Json]) -> list[tuple[Json, list[str]]]:
    """Each entry with the paths of its p99 and its median, all on one scale."""
    histories = [
        [history[key] for key in ("p99_ms", "p50_ms")] if (history := entry["over_time"]) else []
        for entry in entries
    ]
    scale = sparklines.decades([values for history in histories for values in history])
    paths = ([sparklines.line(values, *scale) for values in history] for history in histories)
    return list(zip(entries, paths, strict=True))


def _environment(spelled: Name) -> Environment:
    def with_names(finding: Json, words: Callable[[Json, Name], str]) -> Markup:
        # No name holds a control character once it is spelled.
        parts = words(finding, lambda text: f"\0{spelled(text)}\0").split("\0")
        return Markup().join(isolated(part) if at % 2 else part for at, part in enumerate(parts))

    extended = environment(__package__, spelled)
    extended.filters.update(
        markdown=_markdown,
        finding_title=lambda finding: with_names(finding, sentences.title),
        finding_text=lambda finding: with_names(finding, sentences.sentence),
        offenders=sentences.offenders,
        times=sentences.times,
        path=Markup,  # of an SVG shape: only digits and commands
        sparklines=_sparklines,
    )
    return extended


def _markdown(text: str) -> Markup:
    return Markup(_CODE_SPAN.sub(r"<code>\1</code>", str(escape(" ".join(text.split())))))
