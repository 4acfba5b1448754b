"""One failure as lines of text, for the terminal and for JUnit."""

import textwrap
from collections.abc import Iterator
from typing import NamedTuple

from tbus.common.text import printable

from ..engine.outcome import Report, Result
from ..transport.trace import EventKind, Line
from . import steps, wording

_ARROWS = {
    EventKind.SENT: "->",
    EventKind.COMMANDED: "->",
    EventKind.RECEIVED: "<-",
    EventKind.PRINTED: "<-",
    None: "..",
}
_LABEL_WIDTH = 10
_NARROWEST = 24
_BRIEF_STEPS = 20
_MORE = " ..."
MARK = "*"


class Row(NamedTuple):
    label: str
    text: str
    is_minor: bool = False


def wrapped(label: str, text: str, width: int, *, is_minor: bool = False) -> Iterator[Row]:
    room = max(width - len(label), _NARROWEST)
    for line in textwrap.wrap(printable(text), room, break_on_hyphens=False):
        yield Row(label, line, is_minor)
        label = " " * len(label)


def rows(
    report: Report, result: Result, blocked: int, width: int, *, in_full: bool
) -> Iterator[Row]:
    """Every row is printable. Unless `in_full`, the last steps and the start of their bytes."""
    rule = result.rule
    facts = {
        "Rule": f"{rule.id} ({wording.level(result)}): {wording.plain(rule.text)}",
        "Case": wording.plain(result.case.title),
        "Expected": result.expected,
        "Got": result.observed,
    }
    for label, text in facts.items():
        yield from wrapped(label.ljust(_LABEL_WIDTH), text, width)
    if result.after:
        text = f"{result.after}, which does the damage: this case passes on a fresh {rule.role}"
        yield from wrapped("After".ljust(_LABEL_WIDTH), text, width)
    if blocked:
        others = wording.counted(blocked, "other case")
        text = f"{others}, which cannot be judged until this one passes"
        yield from wrapped("Blocks".ljust(_LABEL_WIDTH), text, width)
    # Never wrapped, so that they can be copied.
    yield Row(
        "Page".ljust(_LABEL_WIDTH), printable(wording.where_to_read(report.specification, rule))
    )
    yield Row("Rerun".ljust(_LABEL_WIDTH), printable(result.rerun))
    yield from wrapped(" " * _LABEL_WIDTH, result.rerun_note, width)
    if lines := steps.of(result):
        legend = f"ms; -> to the {rule.role}, <- from it"
        legend += f"; {MARK} what failed" * any(line.marked for line in lines)
        yield Row("Exchange".ljust(_LABEL_WIDTH), f"({legend})", True)
        yield from _exchange(lines, result.observed, width, in_full)


def _brief(lines: list[Line]) -> Iterator[Line]:
    """The marked steps with their neighbours, and as many of the last ones as fit."""
    near = {index for index, line in enumerate(lines) if line.near}
    rest = [index for index in range(len(lines)) if index not in near]
    # What follows the failure matters less than what led to it.
    rest.sort(key=lambda index: (bool(near) and index > max(near), -index))
    kept = near | set(rest[: max(0, _BRIEF_STEPS - len(near))])
    gap = "other steps; --html and --json show more"
    for index, line in enumerate(lines):
        if line.what is not None and index in kept:
            if index and (index - 1 not in kept or lines[index - 1].what is None):
                yield Line(line.time, "", None, gap)
                gap = "other steps"
            yield line
    if len(lines) - 1 not in kept:
        yield Line(lines[-1].time, "", None, "later steps")


def _exchange(lines: list[Line], observed: str, width: int, in_full: bool) -> Iterator[Row]:
    if not in_full and len(lines) > _BRIEF_STEPS:
        lines = list(_brief(lines))
    names = max(len(printable(line.connection)) for line in lines)
    for line in lines:
        name, arrow = printable(line.connection), _ARROWS.get(line.what, "  ")
        head = f"{MARK if line.marked else ' '}{line.time * 1000:7.1f}  {name:<{names}} {arrow} "
        yield from wrapped(
            head, line.text, width, is_minor=not (line.hex or steps.is_of_driver(line))
        )
        hex_rows = list(wrapped(" " * len(head), line.hex, width - len(_MORE), is_minor=True))
        if (
            in_full
            or line.marked
            or line.text in observed
            or steps.is_damaged(line)
            or len(hex_rows) < 2
        ):
            yield from hex_rows
        else:
            yield hex_rows[0]._replace(text=hex_rows[0].text + _MORE)
