"""The cases for clients, one file a topic. Importing a file registers its cases."""

from tbus.conformance.engine.case import Case

from ...registry import REGISTRY
from . import (
    bulking,
    losses,
    pinging,
    requesting,
    responding,
    tolerance,
    waiting,
    well_formed,
)

__all__ = [
    "CASES",
    "bulking",
    "losses",
    "pinging",
    "requesting",
    "responding",
    "tolerance",
    "waiting",
    "well_formed",
]

CASES: tuple[Case, ...] = tuple(
    sorted(
        REGISTRY.cases(lambda rule: rule.role == "client" and not rule.extension),
        key=lambda case: (case.rule.id, not case.proves),
    )
)
