"""Results grouped as the specification is."""

from collections import Counter
from dataclasses import dataclass

from tbus.spec.rules import Rule

from ..engine.outcome import Report, Result, SkipCause, Verdict

_WORST_FIRST = (Verdict.FAIL, Verdict.WARN, Verdict.PASS, Verdict.INFO, Verdict.SKIP)
# Verdicts as people are shown them, worst first.
STATES = {
    "fail": "failed",
    "warn": "warned",
    "known": "known to fail",
    "pass": "passed",
    "info": "noted",
    "blocked": "blocked",
    "skip": "skipped",
}


def state(result: Result) -> str:
    return "known" if result.known else "blocked" if result.blocked_by else result.verdict.value


def fails_the_run(result: Result, report: Report) -> bool:
    is_binding = result.verdict is Verdict.FAIL or report.strict
    return result.is_breach and is_binding and not result.known


@dataclass
class RuleResults:
    rule: Rule
    results: list[Result]

    @property
    def verdict(self) -> Verdict:
        return min((result.verdict for result in self.results), key=_WORST_FIRST.index)

    @property
    def state(self) -> str:
        return min(map(state, self.results), key=list(STATES).index)

    @property
    def breaches(self) -> list[Result]:
        """Worst first, so that known failures cannot hide a new one."""
        breaches = (result for result in self.results if result.is_breach)
        return sorted(breaches, key=lambda result: list(STATES).index(state(result)))


def sections(report: Report) -> dict[str, list[RuleResults]]:
    grouped: dict[str, list[RuleResults]] = {}
    for rule in report.specification.rules.values():
        if results := [result for result in report.results if result.rule is rule]:
            grouped.setdefault(rule.section, []).append(RuleResults(rule, results))
    return grouped


def tally(results: list[Result]) -> str:
    """As in "2 failed, 11 passed, 3 blocked"."""
    counts = Counter(map(state, results))
    return ", ".join(f"{counts[each]} {word}" for each, word in STATES.items() if counts[each])


def blocked_by_root(report: Report) -> dict[str, list[Result]]:
    blocked: dict[str, list[Result]] = {}
    for result in report.results:
        if result.blocked_by:
            blocked.setdefault(result.blocked_by, []).append(result)
    return blocked


def skip_reasons(report: Report) -> dict[str, list[Result]]:
    reasons: dict[str, list[Result]] = {}
    for result in report.results:
        if result.skip_cause not in (None, SkipCause.ASKED):
            reasons.setdefault(result.reason, []).append(result)
    return reasons
