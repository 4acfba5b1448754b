"""One table of any protocol but TBus, for a DataFrame."""

from collections.abc import Sequence

from ..capture.inputs import Input
from ..job import survey
from ..job.keeping import Found, Keep, OneTable, Rows
from . import stages
from .bucket import Plan
from .tally import Tally


def find_table(plan: Plan, inputs: Sequence[Input], table: str, keep: Keep[Rows]) -> Found[Rows]:
    plan, read = plan.after_first_look(inputs), None
    while plan.ports != read:
        rows, notes = keep(plan, stages.of(plan, OneTable(table)))
        stats = Tally.of(notes).stats
        plan, read = plan.with_ports(stats), plan.ports
    if stats.has_traffic_on(plan.ports):
        return Found(rows, stats, [])
    nothing = f"No {plan.format.title} was found on {survey.named_ports(plan.ports)}."
    advice = "If the server listens on another port, name that port."
    return Found(rows, stats, [nothing, *survey.busiest_ports(stats), advice])
