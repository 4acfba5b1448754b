"""What a campaign has found, without duplicates."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from .blame import rule_of
from .finding import Finding
from .oracle.session import SHOULDS
from .trial import DIFFERENCE, Failure

_LOOKS = 2  # at failures of one sort, before the rest count as duplicates


@dataclass
class Ledger:
    # Told of each finding at once, so that it is on disk whatever happens next.
    keep: Callable[[Finding], None]
    strict: bool = False
    began: float = field(default_factory=time.monotonic)
    findings: list[Finding] = field(default_factory=list)
    warnings: list[Finding] = field(default_factory=list)
    flaky: list[Finding] = field(default_factory=list)
    duplicates: int = 0
    # SHOULD rules that have had their look. Scripts now play on past a breach of one.
    waived: frozenset[str] = frozenset()
    _looks: Counter[tuple[str, ...]] = field(default_factory=Counter)

    def is_worth_a_look(self, failure: Failure) -> bool:
        is_new = self._looks[_sort_of(failure)] < _LOOKS and failure.rule not in self.waived
        self.duplicates += not is_new
        return is_new

    def count_look(self, failure: Failure) -> None:
        self._looks[_sort_of(failure)] += 1
        if is_about_a_should(failure) and self._looks[_sort_of(failure)] >= _LOOKS:
            self.waived |= {failure.rule}

    def has(self, failure: Failure, *, is_minimal: bool, doubt: str = "") -> bool:
        known = self.findings + self.warnings + self.flaky * bool(doubt)
        sort = rule_of(failure, is_minimal=is_minimal), failure.check
        is_known = any((each.rule, each.failure.check) == sort for each in known)
        self.duplicates += is_known
        return is_known

    def add(self, failure: Failure, *, is_minimal: bool, doubt: str = "") -> None:
        is_should = is_about_a_should(failure)
        if is_should and not doubt:
            self.waived |= {failure.rule}
        if self.has(failure, is_minimal=is_minimal, doubt=doubt):
            return
        finding = Finding(
            rule=rule_of(failure, is_minimal=is_minimal),
            failure=failure,
            found_after=time.monotonic() - self.began,
            doubt=doubt,
            is_warning=is_should and not self.strict,
        )
        (self.flaky if doubt else self.warnings if finding.is_warning else self.findings).append(
            finding
        )
        self.keep(finding)


def is_about_a_should(failure: Failure) -> bool:
    return rule_of(failure, is_minimal=False) in SHOULDS and failure.check != DIFFERENCE


def _sort_of(failure: Failure) -> tuple[str, ...]:
    workloads = (f"{it.op} {it.how}" for it in failure.play.script.steps if it.is_workload)
    return rule_of(failure, is_minimal=False), failure.check, *workloads
