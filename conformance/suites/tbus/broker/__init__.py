"""The cases, one file a topic of the specification. Importing a file registers its cases.

If two rules promise the same thing, each has a case for it, so that the verdict names both.
"""

import importlib
import pkgutil

from ..registry import REGISTRY

for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_module.name)

CASES = REGISTRY.cases(lambda rule: rule.role == "broker" and not rule.extension)
