"""report.html, and the few lines that end a run."""

from collections.abc import Iterator
from pathlib import PurePath

from tbus.common.text import printable

from ..report import capture, terminal
from ..report.names import Spelling
from ..report.page import environment, traffic_charts
from ..report.wording import Json, counted

_TYPES, _MALFORMED = 6, 3


def render_report(summary: Json) -> str:
    page = environment(__package__, Spelling(summary)).get_template("report.html.j2")
    return page.render(
        summary,
        capture_notes=[*summary["notes"], *capture.corrections(summary)],
        traffic_charts=traffic_charts(summary, "server"),
    )


def print_summary(summary: Json, out: str) -> None:
    terminal.print_lines(summary, summary_lines(summary, out))


def summary_lines(summary: Json, out: str) -> list[str]:
    lines = [
        *terminal.opening(summary, ("file", "frame", "connection", "packet")),
        *terminal.traffic(summary),
        *_types(summary),
        *_malformed(summary),
        *summary["notes"],
        *capture.corrections(summary),
        *terminal.losses(summary),
        *terminal.other_protocols(summary["protocol"], summary["other_protocols"]),
        terminal.closing(out),
    ]
    return [printable(line) for line in lines]


def _types(summary: Json) -> Iterator[str]:
    if types := summary["packet_types"]:
        named = (f"{printable(each['type'], 60)} ({each['packets']:,})" for each in types[:_TYPES])
        yield f"Packets: {', '.join(named)}{', ...' if types[_TYPES:] else ''}"


def _malformed(summary: Json) -> Iterator[str]:
    for each in summary["first_malformed"][:_MALFORMED]:
        sender = "client" if each["from_client"] else "server"
        yield (
            f"Malformed, from the {sender} in frame {each['frame']}"
            f" of {printable(PurePath(each['file']).name, 60)}:"
            f" {each['why']} ({each['field'] or 'the packet'}, at byte {each['byte']})"
        )
    if (more := summary["malformed_packets"] - _MALFORMED) > 0:
        yield f"... and {counted(more, 'more malformed packet')}"
