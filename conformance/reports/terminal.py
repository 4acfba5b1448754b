"""The report on a terminal. Every line is a Text, so that nobody's words are read as markup."""

import contextlib
import sys
import textwrap
from collections.abc import Iterator

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.text import Text

from tbus.codec.text import printable
from tbus.spec.rules import INFERRED_MARK
from tbus.spec.version import VERSION

from .. import runner
from ..outcome import Report, Result, Verdict
from ..trace import Happening, Line
from .by_rule import INFERRED_NOTE, RuleResults, sections, skip_reasons, tally

_STYLES = {"pass": "green", "fail": "bold red", "warn": "yellow", "info": "cyan", "skip": "dim"}
_ARROWS = {Happening.SENT: "->", Happening.RECEIVED: "<-"}
_IN_FULL = 2  # failures of one rule
_LISTED = 8
_STDERR_LINES = 15


@contextlib.contextmanager
def progress_bar() -> Iterator[runner.Progress]:
    if not sys.stderr.isatty():
        yield lambda done, total, case: None
        return
    columns = BarColumn(24), MofNCompleteColumn(), TimeElapsedColumn()
    label = TextColumn("{task.description:.50}", style="dim", markup=False)
    with Progress(*columns, label, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("connecting", total=None)
        yield lambda done, total, case: bar.update(
            task, completed=done, total=total, description=case
        )


class Page:
    def __init__(self) -> None:
        self._console = Console(highlight=False, soft_wrap=True)
        self._width = max(60, min(self._console.width, 120)) if sys.stdout.isatty() else 100
        self._text = Text()

    def line(self, *pieces: str | tuple[str, str]) -> None:
        for piece in pieces:
            text, style = (piece, "") if isinstance(piece, str) else piece
            self._text.append(printable(text), style)
        self._text.append("\n")

    def paragraph(self, label: str, text: str, style: str = "") -> None:
        lines = textwrap.wrap(printable(text), self._width - len(label), break_on_hyphens=False)
        for index, line in enumerate(lines):
            self.line((" " * len(label) if index else label, "bold"), (line, style))

    def show(self) -> None:
        self._console.print(self._text, end="")


def show(report: Report) -> None:
    page = Page()
    page.line((f"TBus conformance suite {VERSION}", "bold"), f" on {report.target}")
    grouped = sections(report)
    for section, rules in grouped.items():
        page.line()
        page.line((section, "bold"))
        for rule in rules:
            _rule_line(page, rule)
    for rules in grouped.values():
        for rule in rules:
            _failures(page, rule.breaches)
    _broker_stderr(page, report)
    _closing(page, report)
    page.show()


def _rule_line(page: Page, each: RuleResults) -> None:
    rule = each.rule
    page.line(
        (f"  {each.verdict.upper()}", _STYLES[each.verdict]),
        f"  {rule.id:<9}{rule.level:<7} {rule.title:<36}",
        (tally(each.results), "dim"),
    )
    for result in each.results:
        if result.verdict is Verdict.INFO:
            page.paragraph(" " * 10 + "- ", result.observed, "dim")


def _failures(page: Page, breaches: list[Result]) -> None:
    for result in breaches[:_IN_FULL]:
        _failure(page, result)
    if rest := breaches[_IN_FULL:]:
        page.line()
        page.line(f"{len(rest)} more of {rest[0].rule.id}; --only CASE shows one in full:")
        for result in rest[:_LISTED]:
            page.line((f"  {result.verdict.upper()} ", _STYLES[result.verdict]), result.case.id)
        if rest[_LISTED:]:
            page.line(f"  and {len(rest[_LISTED:])} others, listed by --json and --html")


def _failure(page: Page, result: Result) -> None:
    rule = result.rule
    page.line()
    page.line(
        (f"{result.verdict.upper()} {result.case.id}", _STYLES[result.verdict]),
        " (a known failure)" * result.known,
    )
    mark = INFERRED_MARK * result.inferred
    page.paragraph("  Rule      ", f"{rule.id} ({rule.level}{mark}): {rule.text}")
    page.paragraph("  Case      ", result.case.title)
    page.paragraph("  Expected  ", result.expected)
    page.paragraph("  Got       ", result.observed, _STYLES[result.verdict])
    if result.trace and result.trace.lines:
        page.line(("  Exchange", "bold"), ("  (ms; -> to the broker, <- from it)", "dim"))
        width = max(len(line.connection) for line in result.trace.lines)
        for line in result.trace.lines:
            _exchange_line(page, line, width)
    page.line(("  Rerun     ", "bold"), result.rerun)


def _exchange_line(page: Page, line: Line, width: int) -> None:
    arrow = _ARROWS.get(line.what, "  ") if line.what else ".."
    head = f"  {line.time * 1000:8.1f}  {line.connection:<{width}} {arrow} "
    page.line((head, "dim"), (line.text, "" if line.hex else "dim"))
    if line.hex:
        page.paragraph(" " * len(head), line.hex, "dim")


def _broker_stderr(page: Page, report: Report) -> None:
    if report.exit_code and report.broker_stderr.strip():
        page.line()
        page.line(("The end of the broker's stderr", "bold"))
        for line in report.broker_stderr.rstrip().split("\n")[-_STDERR_LINES:]:
            page.line("  " + printable(line.rstrip(), 200))


def _closing(page: Page, report: Report) -> None:
    page.line()
    for reason, results in skip_reasons(report).items():
        groups = ", ".join(dict.fromkeys(result.rule.group for result in results))
        page.paragraph("Skipped ", f"{len(results)} ({groups}): {reason}.")
    for note in report.notes:
        page.paragraph("", note)
    for objection in report.objections:
        if objection not in report.conclusion:
            page.paragraph("Also: ", f"{objection}.")
    if any(result.is_breach and result.rule.has_inferred_part for result in report.results):
        page.line((INFERRED_NOTE, "dim"))
    count = len(report.results)
    page.line(
        f"{count} case{'s' * (count != 1)} in {report.seconds:.1f} s: {tally(report.results)}"
    )
    page.line((report.conclusion, "bold red" if report.exit_code else "bold green"))
