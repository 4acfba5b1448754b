"""A workload for each extension that a broker can list in its capabilities."""

from tbus.conformance.engine.outcome import Skip

from ..workload import Workload
from . import auth, errors, operators, shared

RUNNERS = {"auth": auth.run, "errors": errors.run, "operators": operators.run, "shared": shared.run}


async def run(work: Workload) -> None:
    runner = work.choose(RUNNERS)
    if work.step.how not in work.target.capabilities:
        raise Skip(f"the broker does not list the extension {work.step.how}")
    await runner(work)
