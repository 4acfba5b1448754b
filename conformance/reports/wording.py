"""Words that every format says alike."""

import os
import re
from collections import Counter
from collections.abc import Iterable

from tbus.common.text import printable
from tbus.spec.rules import INFERRED_MARK, Rule

from ..engine.outcome import Report, Result
from ..engine.specification import Specification

CODE_SPAN = re.compile(r"`([^`]+)`")  # the only Markdown in rules and in the titles of cases


def plain(markdown: str) -> str:
    return CODE_SPAN.sub(r"'\1'", markdown)


def page(rule: Rule) -> str:
    """The rule's address on the site, which is whole if TBUS_SITE_URL says where that is."""
    if rule.link:
        return rule.link
    site = os.environ.get("TBUS_SITE_URL", "").strip()
    return f"{site.rstrip('/')}/{rule.page}" if site else rule.page


def where_to_read(specification: Specification, rule: Rule) -> str:
    return f"{page(rule)}, or {specification.command} --explain {rule.id}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def depth(report: Report) -> str:
    """How far the cases went that scale their work to the server's pace."""
    depths = [each.depth for each in report.results if each.depth and not each.is_breach]
    repeated = Counter(_power_of_two(each.reached) for each in depths if each.unit == "times")
    sentences = []
    if repeated:
        counts = [f"{repeated[power]} past {power:,}" for power in sorted(repeated, reverse=True)]
        sentences.append(f"Repetitions went: {', '.join(counts)} times.")
    if short := sum(each.reached < each.goal for each in depths):
        sentences.append(
            f"At this {report.role}'s pace, {counted(short, 'case')} stopped short of the full "
            "depth; a larger --depth-seconds goes further."
        )
    return " ".join(sentences)


def _power_of_two(count: int) -> int:
    """The greatest below it."""
    return 1 << (count - 1).bit_length() >> 1


def level(result: Result) -> str:
    return result.rule.level + INFERRED_MARK * result.inferred


def marks_in(report: Report, results: Iterable[Result]) -> list[str]:
    """The meaning of each mark that these results show."""
    shown = "".join(level(result) + result.rule.text for result in results)
    return [
        f"{mark} {meaning}" for mark, meaning in report.specification.marks.items() if mark in shown
    ]


def printable_lines(text: str) -> list[str]:
    """A program's output, safe to show."""
    return [printable(line.rstrip().expandtabs()) for line in text.rstrip().split("\n")]
