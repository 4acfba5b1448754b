"""What a run says of a broker that has stopped answering."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

from tbus.spec import Level

from ..suites.tbus.harness.target import TBusTarget
from ..suites.tbus.probes.preflight import is_alive
from ..suites.tbus.settings import TBusSettings
from .case import Case, Stage
from .excerpt import write_lines
from .outcome import Attempt, Breach
from .retrial import NoFreshBroker, Retrial
from .scheduler import BrokerDied

_NAMED_SUSPECTS = 3


@dataclass
class Death:
    how: str
    killer: Attempt | None = None  # it has killed a broker again, by itself
    is_its_fault: bool = False  # although no one case can be blamed
    note: str = ""


async def investigate(
    died: BrokerDied, earlier: Sequence[Case], target: TBusTarget, settings: TBusSettings
) -> Death:
    death = Death("stopped answering")
    suspects = [each.case for each in died.suspects]
    if target.launcher:
        broker = target.launcher.brokers[0]
        await broker.ended(within=1)  # its sockets close before it is gone
        death = Death(broker.ending or death.how, is_its_fault=broker.has_crashed)
        await target.launcher.stop()
    has_tried = False
    if target.disruptive:  # a broker that others use is not killed on purpose
        with contextlib.suppress(NoFreshBroker):
            await _bring_about_again(death, suspects, earlier, Retrial(target))
            has_tried = True

    if killer := death.killer:
        death.note = f"The broker {death.how} during {killer.case.id}, and again when it ran alone."
        _accuse(killer, death.how, target)
    elif has_tried:
        death.note = death.note or "No case made a fresh broker stop again, so no rule is blamed."
    elif suspects:
        named = ", ".join(case.id for case in suspects[:_NAMED_SUSPECTS])
        death.note = (
            "The broker may have been stopped from outside, so no rule is blamed. Running at the "
            f"time, the likeliest cause first: {named}. Restart it and run "
            f"{settings.rerun(suspects[0])} to see whether that stops it again. With --spawn the "
            "suite finds out by itself."
        )
    return death


async def _bring_about_again(
    death: Death, suspects: list[Case], earlier: Sequence[Case], retrial: Retrial
) -> None:
    # The idle broker shows whether whatever ended the first one ends them all.
    async with retrial.fresh_broker() as idle:
        quick = [case for case in suspects if not (case.seconds and idle.launcher)]
        killer, recurs = await retrial.killer_among(quick), False
        if killer is None and idle.launcher:
            recurs, case = await retrial.cause_of_death([*earlier, *suspects])
            killer = await retrial.killer_among([case]) if case else None
        if idle.launcher and not await is_alive(idle):
            death.note = "A broker that was left alone stopped too, so no rule is blamed."
        elif killer:
            death.killer = killer
        elif recurs:
            death.is_its_fault = True
            death.note = "The same cases made a fresh broker stop again, but none does it alone."


def _accuse(killer: Attempt, how: str, target: TBusTarget) -> None:
    breach = Breach("the broker keeps serving", f"the broker {how}")
    if isinstance(killer.problem, Breach):
        breach.sent = killer.problem.sent
    if killer.case.stage is Stage.HOSTILE:
        breach.setup_rule = "WIRE-5"
    elif killer.case.rule.level is not Level.MUST:
        breach.setup_rule = "CONN-1"
    killer.problem = breach
    if not killer.trace.lines:
        write_lines(killer.trace, target.codec)
