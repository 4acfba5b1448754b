"""Runs a protocol's rendered module in this process."""

import itertools
import linecache
import sys
from functools import cache
from types import ModuleType
from typing import Any

from tbus.spec.protocol import Protocol

from .compiler import module_source

_numbers = itertools.count(1)


@cache
def load(protocol: Protocol) -> Any:
    """A module with a class for each message, the codes, the constants and `CODEC`."""
    module = ModuleType(f"{__package__}.{protocol.name}_{next(_numbers)}")
    module.__package__ = __package__
    sys.modules[module.__name__] = module  # dataclasses look their module up
    run(module_source(protocol), vars(module))
    return module


def run(source: str, namespace: dict[str, Any]) -> None:
    name = f"rendered-codec-{next(_numbers)}"
    linecache.cache[name] = (len(source), None, source.splitlines(True), name)  # for tracebacks
    exec(compile(source, name, "exec"), namespace)
