"""Which cases a run attempts, why it leaves out the others, and which rules it may blame."""

from collections.abc import Callable
from typing import NamedTuple

from tbus.common.errors import CannotDo
from tbus.spec import Rule
from tbus.spec.protocols.tbus.rules import MESH_GROUP, Profile

from ..suites.tbus.broker import CASES
from ..suites.tbus.extensions import extension_cases
from ..suites.tbus.settings import TBusSettings
from .case import FLOODS, Case, Stage
from .outcome import OutsideProfile, SkipCause

_STORE_GROUP = "STORE"


class Omission(NamedTuple):
    cause: SkipCause
    reason: str


def every_case() -> tuple[Case, ...]:
    return *CASES, *extension_cases()


class Plan:
    def __init__(self, settings: TBusSettings) -> None:
        self._settings = settings
        self.selected = list(settings.selected)
        kept = {case.rule for case in every_case() if case not in settings.skipped}
        self._skipped_rules = {case.rule for case in settings.skipped} - kept
        groups = {rule.group for rule in kept}
        self.profile = settings.profile if MESH_GROUP in groups else Profile.CORE
        self._skips_storage = _STORE_GROUP not in groups
        self.left_out = {case: why for case in every_case() if (why := self._why_not(case))}
        # Otherwise the mesh only serves other rules' cases, and a broker without one is no worse.
        self.judges_mesh = any(case.rule.group == MESH_GROUP for case in self.cases)
        if not self.cases:
            raise CannotDo(f"no selected case can run: {self.left_out[self.selected[0]].reason}")

    @property
    def cases(self) -> list[Case]:
        return [case for case in self.selected if self.may_run(case)]

    @property
    def foundations(self) -> list[Case]:
        """They run first, selected or not."""
        cases = self.cases
        stages = {Stage.SHARED, *(Stage.MESH for case in cases if case.mesh)}
        stages |= {case.stage for case in cases} - {Stage.BANDWIDTH}
        if any(case.disruptive == FLOODS for case in cases):
            stages.add(Stage.BANDWIDTH)
        return [
            case for case in CASES if case.proves and case.stage in stages and self.may_run(case)
        ]

    def may_run(self, case: Case) -> bool:
        return case not in self.left_out

    def may_blame(self, rule: Rule) -> bool:
        return rule not in self._skipped_rules and (rule.group != MESH_GROUP or self.judges_mesh)

    def leave_out(self, applies: Callable[[Case], object], reason: str) -> None:
        for case in filter(applies, every_case()):
            self.left_out.setdefault(case, Omission(SkipCause.LEFT_OUT, reason))

    def _why_not(self, case: Case) -> Omission | None:
        if case in self._settings.skipped:
            return Omission(SkipCause.ASKED, "--skip names it")
        if self.profile is Profile.CORE and (case.mesh or case.rule.group == MESH_GROUP):
            return Omission(SkipCause.ASKED, str(OutsideProfile()))
        if self._skips_storage and case.stored:
            return Omission(SkipCause.ASKED, "it needs the store, and --skip names its rules")
        reason = self._missing_flag(case)
        return Omission(SkipCause.LEFT_OUT, reason) if reason else None

    def _missing_flag(self, case: Case) -> str:
        settings = self._settings
        if case.own_broker and not settings.spawn:
            return "it starts a broker of its own; use --spawn"
        if case.stage is Stage.CLIENT_LIMIT and not (settings.spawn or settings.client_limit):
            more = "" if settings.disruptive else "--disruptive and "
            return f"it fills the client places; add {more}--client-limit N, or use --spawn"
        if case.disruptive and not settings.disruptive:
            return f"it {case.disruptive}; add --disruptive"
        is_limited = (
            settings.client_limit and not settings.spawn and case.stage is not Stage.CLIENT_LIMIT
        )
        if is_limited and case.clients > (settings.client_limit or 0):
            return "it needs more connections than --client-limit allows"
        return ""
