"""The cases, one file a topic of the specification. Importing a file registers its cases.

What two rules both promise is filed under both, so that the verdict names each.
"""

import importlib
import pkgutil

from tbus.conformance.engine.case import REGISTRY, Case
from tbus.spec import RULES

for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_module.name)

_RULE_ORDER = {rule: place for place, rule in enumerate(RULES)}
CASES: tuple[Case, ...] = tuple(
    sorted(REGISTRY.values(), key=lambda case: _RULE_ORDER[case.rule.id])
)
