"""The cases for clients, one file a topic. Importing a file registers its cases."""

from tbus.conformance.engine.case import CLIENT_REGISTRY, Case

from . import bulking, losses, patience, pinging, requesting, responding, tolerance, well_formed

__all__ = [
    "CASES",
    "bulking",
    "losses",
    "patience",
    "pinging",
    "requesting",
    "responding",
    "tolerance",
    "well_formed",
]

CASES: tuple[Case, ...] = tuple(
    sorted(CLIENT_REGISTRY.values(), key=lambda case: (case.rule.id, not case.proves))
)
