"""From attempts to verdicts: which failure is a root cause, and which only follows from one."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from enum import IntEnum

from tbus.spec.rules import Level, Rule

from .case import Case
from .outcome import Attempt, Breach, Result, Skip, SkipCause, Symptom, Verdict
from .suite import Suite


class Blame:
    def __init__(
        self, suite: Suite, attempts: Mapping[Case, Attempt], *, published_only: bool = False
    ) -> None:
        self._suite = suite
        self._published_only = published_only
        self.results: dict[Case, Result] = {}
        self.broken: dict[IntEnum, Case] = {}  # each broken feature, and the root failure
        self._first_failure: dict[str, Case] = {}  # by rule
        # The case whose exchange shows the fault that `suite.all_packets` reports.
        self.saw_malformed: Case | None = None

        breaches = []
        for case, attempt in attempts.items():
            if case.id == suite.all_packets and self._judge_all_packets(case, attempts):
                continue
            if isinstance(attempt.problem, Breach):
                breaches.append((attempt, attempt.problem))
            else:
                self.results[case] = _without_breach(attempt)
        for attempt, breach in sorted(breaches, key=lambda each: self._rank(*each)):
            self._judge(attempt, breach)

    def excuse(self, may_blame: Callable[[Result], bool]) -> None:
        """Skip each breach that may not be blamed, with the cases that it blocks."""
        excused = {
            case.id: result.rule.id
            for case, result in self.results.items()
            if result.is_breach and not may_blame(result)
        }
        for case, result in self.results.items():
            if rule := excused.get(result.blocked_by or case.id):
                reason = f"it needs {rule}, which this run does not judge"
                self.results[case] = skipped(case, SkipCause.ASKED, reason)

    def with_roots(
        self, selected: Iterable[Case], not_attempted: Callable[[Case, "Blame"], Result]
    ) -> dict[Case, Result]:
        """A result for each selected case, and for each other case that blocks one."""
        found = {case: self.results.get(case) or not_attempted(case, self) for case in selected}
        roots = {result.blocked_by for result in found.values()}
        return found | {case: result for case, result in self.results.items() if case.id in roots}

    def _rank(self, attempt: Attempt, breach: Breach) -> tuple[bool, bool, int, bool, str]:
        """Possible roots come before what they might block."""
        proves = attempt.case.proves
        is_root_of_changes = proves is self._suite.content and breach.symptom is Symptom.ALTERED
        is_setup = _setup_rule(attempt, breach) is not None
        return proves is None, not is_root_of_changes, proves or 0, is_setup, attempt.case.id

    def _judge_all_packets(self, case: Case, attempts: Mapping[Case, Attempt]) -> bool:
        for source in attempts.values():
            for fault in source.wire_faults:
                breach = Breach("only well-formed packets", f"{fault} (in {source.case.id})")
                self._fail(replace(source, case=case), breach, case.rule)
                self.saw_malformed = source.case
                return True
        return False

    def _judge(self, attempt: Attempt, breach: Breach) -> None:
        case = attempt.case
        setup = _setup_rule(attempt, breach)
        root = self._broken_prerequisite(attempt, breach) or (
            setup and self._first_failure.get(setup)
        )
        if not root and breach.symptom is Symptom.MALFORMED and setup:
            root = self._first_failure.get(self._suite.all_packets.partition("/")[0])
        if root:
            self.results[case] = blocked(case, root, attempt)
        elif breach.rule:
            self._fail(attempt, breach, self._suite.specification.rules[breach.rule])
        elif setup and breach.symptom is Symptom.WRONG and not breach.is_only_setup:
            self._fail(attempt, breach, self._suite.specification.rules[setup])
        elif breach.is_only_setup:
            self.results[case] = skipped(case, SkipCause.BLOCKED, f"blocked by {setup}", attempt)
        elif case.rule.level is Level.FREE:
            observed = f"could not tell: {breach}"
            self.results[case] = _result(attempt, case.rule, Verdict.INFO, observed=observed)
        else:
            self._fail(attempt, breach, case.rule)
        is_delivered = breach.symptom is Symptom.ALTERED and case.proves is not self._suite.content
        if case.proves and not is_delivered:
            self.broken.setdefault(case.proves, root or case)

    def _broken_prerequisite(self, attempt: Attempt, breach: Breach) -> Case | None:
        proves = attempt.case.proves
        # A wrong answer is a failure of its own, unless the preparation may have caused it.
        is_own = not _setup_rule(attempt, breach) and self._suite.preparation not in self.broken
        if breach.symptom is Symptom.WRONG and is_own:
            return None
        if breach.symptom is Symptom.ALTERED:
            content = self._suite.content
            return None if content is None or proves is content else self.broken.get(content)
        broken = [each for each in attempt.used if each in self.broken]
        earlier = [each for each in broken if proves is None or each < proves]
        return self.broken[min(earlier)] if earlier else None

    def _fail(self, attempt: Attempt, breach: Breach, rule: Rule) -> None:
        inferred = breach.inferred or (attempt.case.inferred and rule is attempt.case.rule)
        binding = rule.level is Level.MUST and not (inferred and self._published_only)
        result = _result(
            attempt, rule, Verdict.FAIL if binding else Verdict.WARN, observed=breach.observed
        )
        result.expected, result.inferred = breach.expected, inferred
        self.results[attempt.case] = result
        self._first_failure.setdefault(rule.id, attempt.case)


def _setup_rule(attempt: Attempt, breach: Breach) -> str | None:
    rule = breach.rule or breach.setup_rule
    return None if rule == attempt.case.rule.id else rule


def _result(attempt: Attempt, rule: Rule, verdict: Verdict, observed: str = "") -> Result:
    return Result(
        case=attempt.case,
        rule=rule,
        verdict=verdict,
        observed=observed,
        inferred=attempt.case.inferred,
        seconds=attempt.seconds,
        trace=attempt.trace,
        depth=attempt.depth,
    )


def _without_breach(attempt: Attempt) -> Result:
    case = attempt.case
    if attempt.problem:
        cause = attempt.problem.cause if isinstance(attempt.problem, Skip) else SkipCause.LEFT_OUT
        return skipped(case, cause, str(attempt.problem), attempt)
    verdict = Verdict.INFO if case.rule.level is Level.FREE else Verdict.PASS
    return _result(attempt, case.rule, verdict, attempt.observation)


def skipped(case: Case, cause: SkipCause, reason: str, attempt: Attempt | None = None) -> Result:
    result = Result(case=case, rule=case.rule, verdict=Verdict.SKIP, inferred=case.inferred)
    result.skip_cause, result.reason = cause, reason
    if attempt:
        result.seconds, result.trace = attempt.seconds, attempt.trace
    return result


def blocked(case: Case, root: Case, attempt: Attempt | None = None) -> Result:
    result = skipped(case, SkipCause.BLOCKED, f"blocked by {root.id}", attempt)
    result.blocked_by = root.id
    return result
