"""The broker runs the tables of the specification: without a row, it does not conform."""

import shlex
import sys

import pytest

from tbus.spec import RULES, Level
from tbus.spec.protocols.tbus.lifecycles import LIFECYCLES
from tests.conformance.running import breaches, judge_all, written_cases

WITHOUT_A_ROW = """
import dataclasses, sys
from tbus.spec.protocols.tbus import lifecycles
table, row = lifecycles.LIFECYCLES[int(sys.argv.pop(1))], int(sys.argv.pop(1))
object.__setattr__(table, "transitions", table.transitions[:row] + table.transitions[row + 1 :])
from tbus.reference_broker.cli import main
main()
"""


@pytest.mark.slow
def test_deleting_a_row_breaks_the_rule_that_it_serves():
    jobs = {}
    for table, lifecycle in enumerate(LIFECYCLES):
        for index, row in enumerate(lifecycle.transitions):
            # Without CONNECT there is no broker to judge.
            if RULES[row.rule].level is not Level.FREE and row.event != "CONNECT":
                words = [sys.executable, "-c", WITHOUT_A_ROW, str(table), str(index)]
                jobs[lifecycle.name, index, row.rule] = (
                    f"{shlex.join(words)} --port {{port}}",
                    written_cases(row.rule),
                )
    reports = judge_all(jobs, at_once=8, timeout=1)
    assert [row for row, report in reports.items() if not breaches(report)] == []
