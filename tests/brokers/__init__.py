"""Brokers that put the conformance suite to the test. They share no code with it.

Start one with `python tests/brokers/run.py NAME --port P`; `--list` prints them all.

    kind      breaks                        rule
    correct   nothing                       None
    fault     one rule, plainly             the rule it breaks most directly
    subtle    one rule, in a corner         the rule it breaks most directly
    variant   nothing                       the rule that grants the freedom, if just one does
    lax       no MUST                       None

`needs_timer` marks behaviour that shows only once a second or more has passed. The ordinary wait
for a reply that never comes does not count.
"""

from . import base, faults, lax, variants
from .catalog import CATALOG, Entry

__all__ = ["CATALOG", "Entry", "base", "faults", "lax", "variants"]
