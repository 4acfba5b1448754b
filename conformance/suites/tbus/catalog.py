"""TBus's two suites. Each is loaded when it is first asked for, because that takes a while."""

import importlib
import pkgutil
from dataclasses import replace
from functools import cache

from tbus.conformance.engine.case import Case
from tbus.conformance.engine.suite import Suite
from tbus.spec import Rule
from tbus.spec.protocols.tbus.extensions import Extension, vendors

from .registry import KNOWN_RULES, REGISTRY
from .specification import specification_for


@cache
def suite_for(role: str, extensions: tuple[str, ...] = ()) -> Suite:
    """It has the cases of every built-in extension, and of the vendors among these."""
    suite = _built_in(role)
    if not vendors(extensions):
        return suite
    added = [
        case for each in vendors(extensions) for case in _cases(each) if case.rule.role == role
    ]
    return replace(suite, specification=specification_for(extensions), cases=(*suite.cases, *added))


def cases_of(rule: Rule, extensions: tuple[str, ...] = ()) -> dict[str, list[Case]]:
    return suite_for(rule.role, extensions).cases_of(rule)


def _built_in(role: str) -> Suite:
    if role == "client":
        from .client_suite import CLIENT_SUITE

        return CLIENT_SUITE
    from .broker_suite import BROKER_SUITE

    return BROKER_SUITE


@cache
def _cases(vendor: Extension) -> tuple[Case, ...]:
    """Those of its `cases.py`, or of the modules in its folder `cases`."""
    KNOWN_RULES.update(vendor.rules)
    if module := vendor.module("cases"):
        with vendor.running():
            for each in pkgutil.iter_modules(getattr(module, "__path__", ())):
                importlib.import_module(f"{module.__name__}.{each.name}")
    package = module.__name__.rpartition(".")[0] + "." if module else None
    cases = [it for it in REGISTRY.cases() if package and it.script.__module__.startswith(package)]
    for case in cases:
        if case.rule.id not in vendor.rules:
            why = f"{case.rule.id} is no rule of this extension's rules.toml"
            raise vendor.error("cases.py", why, rf"\b{case.rule.id}\b")
    return tuple(cases)
