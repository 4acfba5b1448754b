"""The report on a terminal. Every line is a Text, so that nobody's words are read as markup."""

import contextlib
import sys
from collections.abc import Collection, Iterator
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Column
from rich.text import Text

from tbus.common.text import printable
from tbus.common.version import VERSION

from ..engine import suite
from ..engine.outcome import Report, Result, Verdict
from . import failure_text, wording
from .by_rule import RuleResults, blocked_by_root, sections, skip_reasons, tally
from .files import is_stdout

_STYLES = {"pass": "green", "fail": "bold red", "warn": "yellow", "info": "cyan", "skip": "dim"}
_CONCLUSION_STYLES = "bold green", "bold red", "bold yellow"  # by exit code
_IN_FULL = 2  # failures of one rule
_LISTED = 8
_STDERR_LINES = 15


@contextlib.contextmanager
def progress_bar() -> Iterator[suite.Progress]:
    if not sys.stderr.isatty():
        yield lambda done, total, case: None
        return
    rest_of_line = Column(no_wrap=True, overflow="ellipsis", ratio=1)
    label = TextColumn("{task.description}", style="dim", markup=False, table_column=rest_of_line)
    columns = BarColumn(20), MofNCompleteColumn(), TimeElapsedColumn(), label
    console = Console(stderr=True)
    # Few redraws, because drawing competes with cases that are being timed.
    with Progress(
        *columns, console=console, transient=True, expand=True, refresh_per_second=4
    ) as bar:
        task = bar.add_task("connecting", total=None)
        yield lambda done, total, case: bar.update(
            task, completed=done, total=total, description=case
        )


class Page:
    def __init__(self, *, stderr: bool) -> None:
        self._console = Console(highlight=False, soft_wrap=True, stderr=stderr)
        self.is_terminal = self._console.file.isatty()
        self.width = max(40, min(self._console.width, 120)) if self.is_terminal else 100
        self._text = Text()

    def line(self, *pieces: str | tuple[str, str]) -> None:
        for piece in pieces:
            text, style = (piece, "") if isinstance(piece, str) else piece
            self._text.append(printable(text), style)
        self._text.append("\n")

    def paragraph(self, label: str, text: str, style: str = "") -> None:
        for row in failure_text.wrapped(label, text, self.width):
            self.line((row.label, "bold"), (row.text, style))

    def show(self) -> None:
        self._console.print(self._text, end="")


def show(report: Report, files: Collection[Path] = ()) -> None:
    """`files` are the run's other reports. If one has taken stdout, this goes to stderr."""
    specification = report.specification
    page = Page(stderr=any(map(is_stdout, files)))
    title, target = f"{specification.name} conformance suite {VERSION}", f"on {report.target}"
    if page.is_terminal and len(title + target) >= page.width:
        page.line((title, "bold"))
        page.line(target)
    else:
        page.line((title, "bold"), " ", target)
    grouped = sections(report)
    usual = [rule for rule in specification.rules.values() if not rule.extension]
    widths = max(len(it.id) for it in usual), max(len(it.title) for it in usual)
    for section, rules in grouped.items():
        page.line()
        page.line((section, "bold"))
        for rule in rules:
            _rule_line(page, rule, *widths)
    blocked = blocked_by_root(report)
    for rules in grouped.values():
        for rule in rules:
            _failures(page, report, rule.breaches, blocked)
    _stderr(page, report)
    _closing(page, report)
    page.show()


def _rule_line(page: Page, each: RuleResults, id_width: int, title_width: int) -> None:
    rule = each.rule
    verdict = f"  {each.verdict.upper()}"
    name = f"  {rule.id:<{id_width}} {rule.level:<7}{wording.plain(rule.title):<{title_width}}  "
    counts = tally(each.results)
    if len(verdict + name + counts) <= page.width:
        page.line((verdict, _STYLES[each.verdict]), name, (counts, "dim"))
    else:
        page.line((verdict, _STYLES[each.verdict]), name.rstrip())
        page.paragraph(" " * 24, counts, "dim")
    for result in each.results:
        if result.verdict is Verdict.INFO:
            page.paragraph(" " * 10 + "- ", result.observed, "dim")


def _failures(
    page: Page, report: Report, breaches: list[Result], blocked: dict[str, list[Result]]
) -> None:
    for result in breaches[:_IN_FULL]:
        _failure(page, report, result, len(blocked.get(result.case.id, [])))
    if rest := breaches[_IN_FULL:]:
        page.line()
        page.line(f"{len(rest)} more of {rest[0].rule.id}; --only CASE shows one in full:")
        for result in rest[:_LISTED]:
            page.line((f"  {result.verdict.upper()} ", _STYLES[result.verdict]), result.case.id)
        if rest[_LISTED:]:
            page.line(f"  and {len(rest[_LISTED:])} others, listed by --json and --html")


def _failure(page: Page, report: Report, result: Result, blocked: int) -> None:
    page.line()
    page.line(
        (f"{result.verdict.upper()} {result.case.id}", _STYLES[result.verdict]),
        " (a known failure)" * result.known,
    )
    heading = ""
    for row in failure_text.rows(report, result, blocked, page.width - 2, in_full=False):
        is_heading = row.label[0].isalpha()
        heading = row.label.strip() if is_heading else heading
        style = "dim" if row.is_minor else _STYLES[result.verdict] if heading == "Got" else ""
        if row.label.startswith(failure_text.MARK):
            page.line("  ", (row.label + row.text, _STYLES[result.verdict]))
        else:
            page.line("  ", (row.label, "bold" if is_heading else "dim"), (row.text, style))


def _stderr(page: Page, report: Report) -> None:
    if report.exit_code and report.stderr.strip():
        page.line()
        page.line((f"The end of the {report.role}'s stderr", "bold"))
        for line in wording.printable_lines(report.stderr)[-_STDERR_LINES:]:
            page.line("  " + printable(line, 200))


def _closing(page: Page, report: Report) -> None:
    page.line()
    for reason, results in skip_reasons(report).items():
        groups = ", ".join(dict.fromkeys(result.rule.group for result in results))
        page.paragraph("Skipped ", f"{len(results)} ({groups}): {reason}.")
    if depth := wording.depth(report):
        page.paragraph("Depth   ", depth)
    for note in report.notes:
        page.paragraph("", note)
    for problem in [*report.objections, report.unfinished]:
        if problem not in report.conclusion:
            page.paragraph("Also: ", f"{problem}.")
    for meaning in wording.marks_in(report, (each for each in report.results if each.is_breach)):
        page.paragraph("", meaning, "dim")
    cases = wording.counted(len(report.results), "case")
    totals = f"{cases} in {report.seconds:.1f} s: {tally(report.results)}"
    for text, style in (totals, ""), (report.conclusion, _CONCLUSION_STYLES[report.exit_code]):
        if page.is_terminal:
            page.paragraph("", text, style)
        else:  # whole, for `tail -1`
            page.line((text, style))
