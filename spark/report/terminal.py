"""The lines at the end of a run that need no knowledge of the protocol."""

from collections.abc import Iterable, Iterator

from rich.console import Console
from rich.text import Text

from tbus.common.text import printable

from .wording import Json, counted, period, size

_FILES = 3
_STYLES = {"error": "bold red", "warning": "bold yellow", "ok": "bold green"}


def print_lines(summary: Json, lines: list[str]) -> None:
    """The first is the headline."""
    Console(soft_wrap=True).print(Text(lines[0], _STYLES[summary["headline"]["severity"]]))
    print(*lines[1:], sep="\n")


def opening(summary: Json, totals: Iterable[str]) -> Iterator[str]:
    headline = summary["headline"]
    also = "; ".join(each["text"] for each in headline["also"])
    yield f"{headline['text']}." + (f" Also: {also}." if also else "")
    yield ", ".join(counted(summary[f"{noun}s"], noun) for noun in totals)
    yield from _files(summary)


def closing(out: str) -> str:
    return f"Tables, summary.json and report.html are in {out}"


def traffic(summary: Json) -> Iterator[str]:
    if summary["packets"]:
        when = period(summary["first_time"], summary["last_time"])
        yield f"Traffic: {size(summary['bytes'])} {when} ({summary['timezone']})"


def losses(summary: Json) -> Iterator[str]:
    counts = summary["losses"]
    kinds = {"retransmissions": "retransmission", "gaps": "gap", "zero_windows": "zero window"}
    if named := [counted(counts[key], noun) for key, noun in kinds.items() if counts[key]]:
        yield f"TCP: {', '.join(named)}"


def _files(summary: Json) -> Iterator[str]:
    for each in summary["file_errors"][:_FILES]:
        yield f"{printable(each['path'], 200)}: {printable(each['error'], 200)}"
    if (more := summary["files_with_errors"] - _FILES) > 0:
        yield f"... and {counted(more, 'more file')} with errors"


def other_protocols(title: str, kinds: list[Json]) -> Iterator[str]:
    if kinds:
        named = (f"{each['kind']} ({counted(each['connections'], 'connection')})" for each in kinds)
        yield f"Not {title}: {', '.join(named)}"
