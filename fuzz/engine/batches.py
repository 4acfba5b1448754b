"""Scripts from a Hypothesis state machine, without end.

Hypothesis takes an exception at a deadline for a flaky strategy. So the machine only writes
scripts, in short batches that always run to their end, and they are played afterwards.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from typing import Any

from hypothesis import HealthCheck, Phase, Verbosity, seed, settings
from hypothesis.stateful import RuleBasedStateMachine, run_state_machine_as_test

from .script import S

_SCRIPTS_A_BATCH = 8


def in_batches(
    machine: Callable[[str, list[S]], RuleBasedStateMachine], first_seed: str, most_rules: int
) -> Iterator[S]:
    """`machine` is given the seed of its batch, and a list to which it adds its script."""
    batch_settings = settings(
        max_examples=_SCRIPTS_A_BATCH,
        stateful_step_count=most_rules,
        phases=[Phase.generate],
        database=None,
        deadline=None,
        derandomize=False,
        suppress_health_check=list(HealthCheck),
        verbosity=Verbosity.quiet,
    )
    for number in count():
        batch_seed = f"{first_seed}/{number}"
        finished: list[S] = []
        factory: Any = seed(batch_seed)(partial(machine, batch_seed, finished))
        run_state_machine_as_test(factory, settings=batch_settings)
        yield from finished[1:]  # the first of a batch is the simplest that there is
