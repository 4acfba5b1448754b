import pytest

from tbus.spec import RULES
from tbus.spec.lifecycle import Lifecycle, Transition
from tbus.spec.protocols.tbus.lifecycles import LIFECYCLES, MESSAGE


def row(state="a", event="go", next_state=None):
    return Transition((state,), event, next_state, None, "CONN-1", "")


@pytest.mark.parametrize("lifecycle", [*LIFECYCLES, MESSAGE], ids=lambda each: each.name)
def test_each_row_serves_a_rule_and_each_state_and_event_has_a_row(lifecycle):
    rows = lifecycle.transitions
    assert {each.rule for each in rows} <= RULES.keys()
    assert {each.event for each in rows} == lifecycle.events.keys()
    states = {state for each in rows for state in (*each.states, each.next_state)}
    assert states - {None} == lifecycle.states.keys()


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ((row(event="stop"),), "no event 'stop'"),
        ((row(state="b"),), "no state 'b'"),
        ((row(next_state="b"),), "no state 'b'"),
        ((row(), row()), "two toy rows take go in state a"),
    ],
)
def test_inconsistent_table_is_refused(rows, cause):
    with pytest.raises(ValueError, match=cause):
        Lifecycle("toy", "", {"a": ""}, {"go": ""}, rows)
