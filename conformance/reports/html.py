"""The --html report: one page that needs no script and no other file."""

from collections import Counter
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from tbus.common.text import printable
from tbus.common.version import VERSION

from ..engine.outcome import Report, SkipCause, Verdict
from . import by_rule, diagram, pcap, steps, wording
from .files import replacing

FORMAT_VERSION = 1
_UNFOLDED = 5  # rules whose first failure is open when the page loads


def write(report: Report, path: Path) -> None:
    page = _environment().get_template("report.html.j2").render(_contents(report))
    with replacing(path) as file:
        file.write(page.encode())


def _contents(report: Report) -> dict[str, object]:
    sections = by_rule.sections(report)
    rules = [rule for section in sections.values() for rule in section]
    broken = [rule for rule in rules if rule.breaches]
    # What fails the run comes first.
    broken.sort(key=lambda rule: not any(by_rule.fails_the_run(r, report) for r in rule.breaches))
    blocked = by_rule.blocked_by_root(report)
    roots = {result.case.id for result in report.results if result.is_breach}
    skipped = by_rule.skip_reasons(report)
    if asked := [result for result in report.results if result.skip_cause is SkipCause.ASKED]:
        skipped[asked[0].reason] = asked
    headline, _, sentence = report.conclusion.partition(": ")
    states = Counter(map(by_rule.state, report.results))
    return {
        "report": report,
        "version": VERSION,
        "format_version": FORMAT_VERSION,
        "headline": headline,
        "sentence": sentence,
        "states": [(state, states[state]) for state in by_rule.STATES if states[state]],
        "state_words": by_rule.STATES,
        "sections": sections,
        "rule_count": len(rules),
        "broken": broken,
        "unfolded": _UNFOLDED,
        "blocked": blocked,
        "choices": [rule for rule in rules if any(r.verdict is Verdict.INFO for r in rule.results)],
        "left_out": {why: each for why, each in skipped.items() if each[0].blocked_by not in roots},
        "ports": pcap.listening_ports(report),
        "depth": wording.depth(report),
        "specification": report.specification,
    }


def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        finalize=_printable,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        counted=wording.counted,
        display_filter=pcap.display_filter,
        is_damaged=steps.is_damaged,
        lay_out=diagram.lay_out,
        level=wording.level,
        lines=_lines,
        markdown=_markdown,
        state=by_rule.state,
        steps=steps.of,
        tally=by_rule.tally,
        page=wording.page,
    )
    return environment


def _printable(value: object) -> object:
    """Every value goes through here, and is then escaped."""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _lines(text: str) -> Markup:
    return Markup("\n").join(wording.printable_lines(text))


def _markdown(text: str) -> Markup:
    return Markup(wording.CODE_SPAN.sub(r"<code>\1</code>", str(escape(printable(text)))))
