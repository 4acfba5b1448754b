"""Conformance cases as pytest's items."""

import inspect
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import pytest

from tbus.conformance.engine.case import Case
from tbus.conformance.suites.tbus.registry import REGISTRY

SUITE_NAME = "tbus-conform"
FOUND = pytest.StashKey[set[Case]]()  # the user's cases that pytest has seen, chosen or not


class Outcome(NamedTuple):
    kind: Literal["pass", "fail", "warn", "known", "skip"]
    text: str
    seconds: float = 0


class ConformanceWarning(UserWarning):
    """The broker breaks a SHOULD rule."""


class CaseItem(pytest.Item):
    def __init__(self, *, case: Case, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.case = case
        self.outcome = Outcome("skip", "a conformance case needs --tbus-conform")
        self.add_marker("tbus_case")
        self.extra_keyword_matches |= {case.id, case.rule.level.value}

    def runtest(self) -> None:
        kind, text, _ = self.outcome
        if kind == "fail":
            pytest.fail(text, pytrace=False)
        elif kind == "skip":
            raise pytest.skip.Exception(text, _use_item_location=True)
        elif kind == "known":
            pytest.xfail(text)
        elif kind == "warn":
            warnings.warn_explicit(text, ConformanceWarning, self.case.id, 0)
        elif text:
            print(text)  # what the broker does where it is free to choose

    def reportinfo(self) -> tuple[Path, int, str]:
        code = getattr(self.case.script, "__code__", None)
        is_own = code and not isinstance(self.parent, SuiteCollector)
        return self.path, code.co_firstlineno - 1 if code and is_own else 0, self.name


class SuiteCollector(pytest.Collector):
    def __init__(self, *, cases: Sequence[Case], **arguments: Any) -> None:
        super().__init__(**arguments)
        self._cases = cases

    def collect(self) -> Iterable[pytest.Item]:
        return (CaseItem.from_parent(self, name=case.id, case=case) for case in self._cases)


def own_items(collector: pytest.Collector, name: str, obj: object) -> list[pytest.Item] | None:
    """An item for each row of a `@case` function, or None for anything else."""
    obj = getattr(obj, "__func__", obj) if isinstance(obj, staticmethod | classmethod) else obj
    if not inspect.isfunction(obj) or obj.__module__.startswith("tbus."):
        return None
    items: list[pytest.Item] = []
    for case in REGISTRY.cases_of(obj):
        collector.config.stash.setdefault(FOUND, set()).add(case)
        row = case.id.partition("/")[2].partition(".")[2]
        if isinstance(collector, pytest.Class):  # each class that inherits it has its own
            method = getattr(collector.obj(), name)
            case = replace(case, id=case.id.replace("/", f"/{collector.name}-", 1), script=method)
        items.append(
            CaseItem.from_parent(collector, name=f"{name}[{row}]" if row else name, case=case)
        )
        for mark in getattr(obj, "pytestmark", ()):
            items[-1].own_markers.append(mark)
    return items or None
