"""The --junit report. It holds a failure or an error exactly when the exit code is not 0."""

from collections.abc import Iterable
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

from tbus.common.text import printable
from tbus.common.version import VERSION

from ..engine.outcome import Report, Result, Verdict
from . import failure_text, wording
from .by_rule import blocked_by_root, fails_the_run, sections
from .files import replacing

FORMAT_VERSION = 1
_WIDTH = 100


def write(report: Report, path: Path) -> None:
    root = Element(
        "testsuites", name=f"{report.specification.name} conformance", time=f"{report.seconds:.3f}"
    )
    blocked = blocked_by_root(report)
    for section, rules in sections(report).items():
        results = [result for rule in rules for result in rule.results]
        suite = _suite(root, section, report, sum(result.seconds for result in results))
        for result in results:
            _case(suite, result, report, len(blocked.get(result.case.id, [])))
    if report.objections or report.unfinished:
        _whole_run(_suite(root, "The whole run", report, 0), report)
    # Only a suite may hold these, so the first speaks for the run.
    _add(
        root[0],
        "system-out",
        [*filter(None, [wording.depth(report)]), *report.notes, report.conclusion],
    )
    if report.stderr.strip():
        _add(root[0], "system-err", wording.printable_lines(report.stderr))
    for element in (root, *root):
        tags = [each.tag for each in element.iter()]
        counts = {"tests": "testcase", "failures": "failure", "errors": "error"}
        for name, tag in (counts | {"skipped": "skipped"}).items():
            element.set(name, str(tags.count(tag)))
    indent(root)
    with replacing(path) as file:
        ElementTree(root).write(file, encoding="utf-8", xml_declaration=True)
        file.write(b"\n")


def _add(parent: Element, tag: str, lines: Iterable[str] = (), /, **attributes: str) -> Element:
    """All text comes through here: each character that XML 1.0 forbids is unprintable."""
    element = SubElement(parent, tag, {key: printable(text) for key, text in attributes.items()})
    element.text = "\n".join(map(printable, lines)) or None
    return element


def _suite(root: Element, name: str, report: Report, seconds: float) -> Element:
    started = report.started.strftime("%Y-%m-%dT%H:%M:%S")  # the JUnit schema allows no zone
    suite = _add(root, "testsuite", name=name, timestamp=started, time=f"{seconds:.3f}")
    properties = _add(suite, "properties")
    facts = {"format_version": FORMAT_VERSION, "suite_version": VERSION, "target": report.target}
    for key, value in facts.items():
        _add(properties, "property", name=key, value=str(value))
    return suite


def _class(report: Report, name: str) -> str:
    return f"{report.specification.name.lower()}.{name}"


def _case(suite: Element, result: Result, report: Report, blocked: int) -> None:
    rule, seconds = result.rule, f"{result.seconds:.3f}"
    case = _add(
        suite, "testcase", classname=_class(report, rule.id), name=result.case.id, time=seconds
    )
    if result.verdict is Verdict.SKIP:
        _add(case, "skipped", [result.reason], message=result.reason)
    elif result.is_breach:
        message = f"{rule.id}: expected {result.expected}; got {result.observed}"
        rows = failure_text.rows(report, result, blocked, _WIDTH, in_full=True)
        details = [*(row.label + row.text for row in rows), *wording.marks_in(report, [result])]
        if fails_the_run(result, report):
            _add(case, "failure", details, message=message, type=rule.level.value)
        elif result.known:
            _add(case, "skipped", details, message=f"known failure of {message}")
        else:
            _add(case, "system-out", ["WARN (--strict makes it a failure)", *details])
    elif result.observed:
        _add(case, "system-out", [result.observed])


def _whole_run(suite: Element, report: Report) -> None:
    problems = [("failure", objection, objection) for objection in report.objections]
    if report.unfinished:
        problems.append(("error", "the run reaches a verdict", report.unfinished))
    for tag, name, why in problems:
        case = _add(suite, "testcase", classname=_class(report, "run"), name=name, time="0.000")
        _add(case, tag, [why], message=why, type="run")
