"""What a run on a TBus broker adds to the engine's: probes, extensions and the dialect check."""

import contextlib
from collections.abc import Callable

from tbus.common.text import quote
from tbus.conformance.engine.case import Case, Stage
from tbus.conformance.engine.outcome import Breach, Result, Verdict
from tbus.conformance.engine.server_run import ServerRun
from tbus.spec.protocols.tbus import extensions
from tbus.spec.protocols.tbus.rules import MESH_GROUP, Profile

from .broker_plan import BrokerPlan
from .detection import check_dialect
from .extensions import asking_capabilities
from .harness.target import TBusTarget
from .probes import room, wildcard_subscriber
from .probes.neighbour_loss import fails_on_neighbour_loss
from .probes.preflight import preflight
from .probes.timing import measure_pace
from .registry import Feature
from .settings import TBusSettings
from .specification import TBusDetails

_MESH_FEATURES = {Feature.NEIGHBOURS, Feature.FORWARDING}


class BrokerRun(ServerRun):
    settings: TBusSettings
    plan: BrokerPlan
    target: TBusTarget
    _is_storage_judged = True
    _has_checked_dialect = False

    async def connect(self) -> None:
        self.target.profile = self.plan.profile
        await preflight(self.target, 0 if self.target.launcher else self.settings.wait)

    async def probe(self) -> None:
        target, plan = self.target, self.plan
        if target.answers_connect:
            await measure_pace(target)
        if why := await room.why_not_store(target, may_store=self.settings.may_store):
            self._is_storage_judged = not any(case.stored for case in plan.cases)
            plan.leave_out(lambda case: case.stored, why)
        if any(case.stored for case in plan.prerequisites):
            await self._look_for_wildcard_subscriber()
        may_lose_neighbours = any(it.mesh or it.stage is Stage.STORE for it in plan.prerequisites)
        if may_lose_neighbours and target.profile is Profile.FULL:
            target.fails_on_neighbour_loss = await fails_on_neighbour_loss(target)

    async def run_prerequisites(self, cases: list[Case]) -> None:
        asks = self.settings.if_offered or any(case.extensions for case in self.plan.cases)
        # These overwrite the store's limit, so they wait until it is known for sure.
        setting_limit = [case for case in cases if case.proves is Feature.MEMORY_LIMIT]
        async with asking_capabilities(self.target) if asks else contextlib.nullcontext():
            await self.run_cases(case for case in cases if case not in setting_limit)
        self._add_offered_cases()
        await self._confirm_in_this_dialect(lambda case: True)
        await self.run_cases(setting_limit)
        await self._confirm_in_this_dialect(lambda case: case in setting_limit)

    def adapt_plan(self) -> None:
        if not self.target.broken & _MESH_FEATURES:
            return
        if self.plan.judges_mesh:
            self.notes.append("If the broker is not meant to have a mesh, add --profile core.")
        else:
            self.target.profile = Profile.CORE
            why = f"the broker's mesh does not work, and no {MESH_GROUP} rule is selected"
            self.plan.leave_out(lambda case: case.mesh, why)

    async def review(self) -> None:
        await self._confirm_in_this_dialect(lambda case: case.stage is Stage.MESH)

    async def before_retrying(self, cases: list[Case]) -> None:
        if any(case.stored for case in cases):
            await self._look_for_wildcard_subscriber()

    def details(self, results: list[Result]) -> TBusDetails:
        has_mesh = any(each.case.mesh and each.verdict is not Verdict.SKIP for each in results)
        profile = Profile.FULL if has_mesh else Profile.CORE
        return TBusDetails(self.settings.dialect, profile, self._is_storage_judged)

    def _add_offered_cases(self) -> None:
        offered = self.target.capabilities
        self.plan.selected += [
            case for case in self.settings.if_offered if case.rule.extension in offered
        ]
        known = {*extensions.names(), *(each.name for each in self.target.vendors)}
        if unknown := sorted(offered.keys() - known):
            listed = ", ".join(map(quote, unknown[:10]))
            self.notes.append(
                f"The broker has extensions that this suite has no cases for: {listed}."
            )

    async def _confirm_in_this_dialect(self, needs_dialect: Callable[[Case], bool]) -> None:
        """Confirm the failures so far, or stop the run if they come from another dialect."""
        is_suspect = any(
            done.wire_faults or (needs_dialect(case) and isinstance(done.problem, Breach))
            for case, done in self.attempts.items()
        )
        if is_suspect and not self._has_checked_dialect:
            self._has_checked_dialect = True
            await check_dialect(self.target)
        await self.confirm()

    async def _look_for_wildcard_subscriber(self) -> None:
        target, plan = self.target, self.plan
        if target.launcher or target.has_wildcard_subscriber:
            return
        if await wildcard_subscriber.has_wildcard_subscriber(target):
            target.has_wildcard_subscriber = True
            passed = {case for case, done in self.attempts.items() if not done.problem}
            plan.leave_out(lambda it: it.stored and it not in passed, wildcard_subscriber.REASON)
            self._is_storage_judged = not any(case.stored for case in plan.selected)
            self.attempts = {it: done for it, done in self.attempts.items() if plan.may_run(it)}
