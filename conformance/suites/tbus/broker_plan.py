"""The plan of a run on a TBus broker, which may have no mesh or no store."""

from collections.abc import Sequence

from tbus.conformance.engine.case import Case
from tbus.conformance.engine.outcome import SkipCause
from tbus.conformance.engine.plan import Omission, Plan
from tbus.spec import Rule
from tbus.spec.protocols.tbus.rules import MESH_GROUP, Profile

from .harness.bus import OutsideProfile
from .settings import TBusSettings

_STORE_GROUP = "STORE"


class BrokerPlan(Plan):
    def __init__(self, every_case: Sequence[Case], settings: TBusSettings) -> None:
        groups = {case.rule.group for case in every_case if case not in settings.skipped}
        self.profile = settings.profile if MESH_GROUP in groups else Profile.CORE
        self._skips_storage = _STORE_GROUP not in groups
        super().__init__(every_case, settings)
        # Otherwise the mesh only serves other rules' cases, and a broker without one is no worse.
        self.judges_mesh = any(case.rule.group == MESH_GROUP for case in self.cases)

    def may_blame(self, rule: Rule) -> bool:
        return super().may_blame(rule) and (rule.group != MESH_GROUP or self.judges_mesh)

    def why_not(self, case: Case) -> Omission | None:
        if case not in self.settings.skipped:
            if self.profile is Profile.CORE and (case.mesh or case.rule.group == MESH_GROUP):
                return Omission(SkipCause.ASKED, str(OutsideProfile()))
            if self._skips_storage and case.stored:
                return Omission(SkipCause.ASKED, "it needs the store, and --skip names its rules")
        return super().why_not(case)
