"""The end of a run: its exit code and one sentence."""

from collections import Counter

from tbus.common.cli import Exit

from .outcome import Report, Result, SkipCause, Verdict
from .settings import Settings


def conclude(report: Report, settings: Settings) -> None:
    has_died = bool(report.objections)
    _apply_known_failures(report, settings)
    if settings.require_all:
        _object_to_skips(report)
    new = [result for result in report.results if result.is_breach and not result.known]
    binding = [result for result in new if result.verdict is Verdict.FAIL or settings.strict]
    is_empty = report.summary["skip"] == len(report.results) and not has_died
    if not report.unfinished and is_empty:
        report.unfinished = f"no selected case could run: {report.results[0].reason}"

    if binding and not report.is_interrupted:
        report.exit_code = Exit.AT_FAULT
        report.conclusion = f"FAIL: the {report.role} breaks {_rules(binding)}{_scope(report)}."
    elif report.unfinished:
        report.exit_code = Exit.NOT_DONE
        report.conclusion = f"NO VERDICT: {report.unfinished}."
    elif report.objections:
        report.exit_code = Exit.AT_FAULT
        report.conclusion = f"FAIL: {'; '.join(report.objections)}."
    else:
        known = [result for result in report.results if result.known]
        remarks = [f"warnings for {_rules(new)}"] * bool(new)
        remarks += [f"known failures of {_rules(known)}"] * bool(known)
        scope = "every case that ran" if report.summary["skip"] else "every case"
        tail = f", apart from {' and '.join(remarks)}" if remarks else ""
        report.conclusion = f"PASS: the {report.role} conforms in {scope}{tail}{_scope(report)}."


def _scope(report: Report) -> str:
    return f" ({scope})" if (scope := report.details.scope()) else ""


def _rules(results: list[Result]) -> str:
    return ", ".join(dict.fromkeys(result.rule.id for result in results))


def _apply_known_failures(report: Report, settings: Settings) -> None:
    for name, cases in settings.known_failures.items():
        listed = [
            result
            for result in report.results
            if result.case in cases or name.upper() in (result.rule.id, result.rule.group)
        ]
        for result in listed:
            result.known = result.is_breach
        undecided = (SkipCause.BLOCKED, SkipCause.NOT_RUN)
        may_still_fail = any(each.is_breach or each.skip_cause in undecided for each in listed)
        # With only some of its cases chosen, the failing one may be among the rest.
        all_chosen = set(cases) <= set(settings.selected) - settings.skipped
        if (
            all_chosen
            and not may_still_fail
            and any(each.verdict is Verdict.PASS for each in listed)
        ):
            report.objections.append(f"{name} now passes, so remove it from the known failures")


def _object_to_skips(report: Report) -> None:
    known = {result.case.id for result in report.results if result.known}
    reasons = Counter(
        result.reason
        for result in report.results
        if result.skip_cause not in (None, SkipCause.ASKED) and result.blocked_by not in known
    )
    if reasons:
        report.objections.append(
            f"--require-all is set, and {reasons.total()} cases were skipped without --skip"
        )
