"""Which cases a run attempts, why it leaves out the others, and which rules it may blame."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tbus.common.errors import CannotDo
from tbus.spec.rules import Rule

from .case import FLOODS, Case, Stage
from .outcome import SkipCause
from .settings import Settings


class Omission(NamedTuple):
    cause: SkipCause
    reason: str


class Plan:
    def __init__(self, every_case: Sequence[Case], settings: Settings) -> None:
        self.settings = settings
        self.selected = list(settings.selected)
        self._every_case = every_case
        kept = {case.rule for case in every_case if case not in settings.skipped}
        self._skipped_rules = {case.rule for case in settings.skipped} - kept
        self.left_out = {case: why for case in every_case if (why := self.why_not(case))}
        if not self.cases:
            raise CannotDo(f"no selected case can run: {self.left_out[self.selected[0]].reason}")

    @property
    def cases(self) -> list[Case]:
        return [case for case in self.selected if self.may_run(case)]

    @property
    def prerequisites(self) -> list[Case]:
        """They run first, selected or not. A disruptive one runs only if a case like it does."""
        cases = self.cases
        stages = {Stage.SHARED, *(Stage.MESH for case in cases if case.mesh)}
        stages |= {case.stage for case in cases} - {Stage.BANDWIDTH}
        if any(case.disruptive == FLOODS for case in cases):
            stages.add(Stage.BANDWIDTH)
        possible = filter(self.may_run, self._every_case)
        return [case for case in possible if case.proves and case.stage in stages]

    def may_run(self, case: Case) -> bool:
        return case not in self.left_out

    def may_blame(self, rule: Rule) -> bool:
        return rule not in self._skipped_rules

    def leave_out(self, applies: Callable[[Case], object], reason: str) -> None:
        for case in filter(applies, self._every_case):
            self.left_out.setdefault(case, Omission(SkipCause.LEFT_OUT, reason))

    def why_not(self, case: Case) -> Omission | None:
        if case in self.settings.skipped:
            return Omission(SkipCause.ASKED, "--skip names it")
        reason = self._missing_flag(case)
        return Omission(SkipCause.LEFT_OUT, reason) if reason else None

    def _missing_flag(self, case: Case) -> str:
        settings = self.settings
        if case.own_server and not settings.spawn:
            return f"it starts a {case.rule.role} of its own; use --spawn"
        if case.stage is Stage.CLIENT_LIMIT and not (settings.spawn or settings.client_limit):
            more = "" if settings.disruptive else "--disruptive and "
            return f"it {case.disruptive}; add {more}--client-limit N, or use --spawn"
        if case.disruptive and not settings.disruptive:
            return f"it {case.disruptive}; add --disruptive"
        limit = (
            None if settings.spawn or case.stage is Stage.CLIENT_LIMIT else settings.client_limit
        )
        if limit and case.clients > limit:
            return "it needs more connections than --client-limit allows"
        return ""
