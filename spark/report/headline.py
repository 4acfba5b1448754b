"""The form of a headline, and the findings that need no knowledge of the protocol."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from .wording import Json, counted, size

Severity = Literal["error", "warning", "ok"]


class Point(NamedTuple):
    severity: Severity
    section: str | None  # of the report
    text: str


def headline_of(points: list[Point], summary: Json) -> Json:
    """The worst of the `points` comes first."""
    # A file that is cut short is common, and must not push what the rest shows out of the title.
    is_partly_read = summary["files_with_errors"] and summary["packets"]
    leading = points[: 2 if is_partly_read else 1]
    return {
        "severity": "error" if any(p.severity == "error" for p in points) else points[0].severity,
        "text": "; ".join(point.text for point in leading),
        "also": [point._asdict() for point in points[len(leading) :]],
    }


def damaged_files(summary: Json) -> Iterator[Point]:
    files, damaged = summary["files"], summary["files_with_errors"]
    if damaged:
        if damaged < files:
            which = f"{damaged:,} of {files:,} files {'is' if damaged == 1 else 'are'}"
        else:
            which = "The only file is" if files == 1 else f"All {files:,} files are"
        is_fatal = damaged == files or not summary["packets"]
        were_read = all(each["frames"] for each in summary["file_errors"])
        fault = "damaged" if were_read else "damaged or unreadable"
        yield Point("error" if is_fatal else "warning", "input", f"{which} {fault}")


def gaps(summary: Json) -> Iterator[Point]:
    if (losses := summary["losses"])["gaps"] and summary["connections"]:
        lack = f"{size(losses['gap_bytes'])} in {counted(losses['gaps'], 'gap')}"
        yield Point("warning", "links", f"{lack} went uncaptured")
