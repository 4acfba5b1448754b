"""The cases, one file a topic of the specification. Importing a file registers its cases.

What two rules both promise is filed under both, so that the verdict names each.
"""

import importlib
import pkgutil

from ..registry import REGISTRY

for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_module.name)

CASES = REGISTRY.cases(lambda rule: rule.role == "broker" and not rule.extension)
