"""Results grouped as the specification is."""

from collections import Counter
from dataclasses import dataclass

from tbus.spec import RULES, Rule

from ..outcome import Report, Result, SkipCause, Verdict

_WORST_FIRST = (Verdict.FAIL, Verdict.WARN, Verdict.PASS, Verdict.INFO, Verdict.SKIP)
_PAST = {"pass": "passed", "fail": "failed", "warn": "warned", "info": "noted", "skip": "skipped"}
INFERRED_NOTE = "‡ marks what is inferred from the publication, or is a tolerance of ours."


@dataclass
class RuleResults:
    rule: Rule
    results: list[Result]

    @property
    def verdict(self) -> Verdict:
        return min((result.verdict for result in self.results), key=_WORST_FIRST.index)

    @property
    def breaches(self) -> list[Result]:
        return [result for result in self.results if result.is_breach]


def sections(report: Report) -> dict[str, list[RuleResults]]:
    grouped: dict[str, list[RuleResults]] = {}
    for rule in RULES.values():
        if results := [result for result in report.results if result.rule is rule]:
            grouped.setdefault(rule.section, []).append(RuleResults(rule, results))
    return grouped


def tally(results: list[Result]) -> str:
    """As in "2 failed, 11 passed, 3 blocked"."""
    ordered = sorted(results, key=lambda result: _WORST_FIRST.index(result.verdict))
    counts = Counter(
        "blocked" if result.blocked_by else _PAST[result.verdict] for result in ordered
    )
    return ", ".join(f"{count} {word}" for word, count in counts.items())


def skip_reasons(report: Report) -> dict[str, list[Result]]:
    reasons: dict[str, list[Result]] = {}
    for result in report.results:
        if result.skip_cause not in (None, SkipCause.ASKED):
            reasons.setdefault(result.reason, []).append(result)
    return reasons
