"""The cases for a node, in one module for each topic of the rules."""

import importlib
import pkgutil

from ..registry import REGISTRY

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

CASES = REGISTRY.cases(lambda rule: rule.role == "node")
