"""What a run says of a server that has stopped answering."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

from tbus.spec.rules import Level

from .case import Case, Stage
from .excerpt import write_lines
from .outcome import Attempt, Breach
from .reproducer import NoFreshServer, Reproducer
from .scheduler import ServerDied
from .settings import Settings
from .suite import ServerSuite

_NAMED_SUSPECTS = 3


@dataclass
class Death:
    how: str
    killer: Attempt | None = None  # it has killed a fresh server too, by itself
    is_its_fault: bool = False  # although no one case can be blamed
    note: str = ""


async def investigate(
    died: ServerDied, earlier: Sequence[Case], reproducer: Reproducer, settings: Settings
) -> Death:
    target, role = reproducer.target, reproducer.suite.role
    death = Death("stopped answering")
    suspects = [each.case for each in died.suspects]
    if target.launcher:
        server = target.launcher.servers[0]
        await server.ended(within=1)  # its sockets close before it is gone
        death = Death(server.ending or death.how, is_its_fault=server.has_crashed)
        await target.launcher.stop()
    has_tried = False
    if target.disruptive:  # a server that others use is not killed on purpose
        with contextlib.suppress(NoFreshServer):
            await _reproduce(death, suspects, earlier, reproducer)
            has_tried = True

    if killer := death.killer:
        death.note = f"The {role} {death.how} during {killer.case.id}, and again when it ran alone."
        _blame(killer, death.how, reproducer.suite)
    elif has_tried:
        death.note = death.note or f"No case made a fresh {role} stop again, so no rule is blamed."
    elif suspects:
        named = ", ".join(case.id for case in suspects[:_NAMED_SUSPECTS])
        death.note = (
            f"The {role} may have been stopped from outside, so no rule is blamed. Running at the "
            f"time, the likeliest cause first: {named}. Restart it and run "
            f"{settings.rerun(suspects[0])} to see whether that stops it again. With --spawn the "
            "suite finds out by itself."
        )
    return death


async def _reproduce(
    death: Death, suspects: list[Case], earlier: Sequence[Case], reproducer: Reproducer
) -> None:
    role = reproducer.suite.role
    # The idle server shows whether whatever ended the first one ends them all.
    async with reproducer.fresh_server() as idle:
        quick = [case for case in suspects if not (case.seconds and idle.launcher)]
        killer, recurs = await reproducer.killer_among(quick), False
        if killer is None and idle.launcher:
            recurs, case = await reproducer.cause_of_death([*earlier, *suspects])
            killer = await reproducer.killer_among([case]) if case else None
        if idle.launcher and not await reproducer.suite.is_alive(idle):
            death.note = f"A {role} that was left alone stopped too, so no rule is blamed."
        elif killer:
            death.killer = killer
        elif recurs:
            death.is_its_fault = True
            death.note = f"The same cases made a fresh {role} stop again, but none does it alone."


def _blame(killer: Attempt, how: str, suite: ServerSuite) -> None:
    breach = Breach(f"the {suite.role} keeps serving", f"the {suite.role} {how}")
    if isinstance(killer.problem, Breach):
        breach.sent = killer.problem.sent
    if killer.case.stage is Stage.HOSTILE:
        breach.setup_rule = suite.survival_rule
    elif killer.case.rule.level is not Level.MUST:
        breach.setup_rule = suite.service_rule
    killer.problem = breach
    if killer.decoder and not killer.trace.lines:
        write_lines(killer.trace, killer.decoder, suite.role)
