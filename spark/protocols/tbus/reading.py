"""One table of TBus, for a DataFrame."""

from collections.abc import Sequence

from tbus.spark.capture.inputs import Input
from tbus.spark.job.keeping import Found, Keep, OneTable, Rows

from . import recognition, stages
from .plan import Plan


def find_table(plan: Plan, inputs: Sequence[Input], table: str, keep: Keep[Rows]) -> Found[Rows]:
    """As for a result folder, the job is repeated if it corrects the plan."""
    plan = recognition.with_ports(plan, recognition.survey_heads(plan, inputs))
    while True:
        follow, join = stages.of(plan, OneTable(table))
        rows, notes = keep(plan, [follow, join] if table == "requests" else [follow])
        totals = stages.Totals.of(notes)
        if not (better := recognition.corrected(plan, totals.stats, totals.observations)):
            sentences = recognition.notes(plan, totals.stats, bool(totals.broker_ports))
            return Found(rows, totals.stats, sentences)
        plan = better
