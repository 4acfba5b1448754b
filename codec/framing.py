"""The old entry points, until their callers take a Protocol."""

from typing import Any

from tbus.spec import Dialect
from tbus.spec.protocols.tbus.protocol import tbus

from .compiler import module_source
from .loading import load


def framing_source(name: str, dialect: Dialect | None = None) -> str:
    return module_source(tbus(dialect, [name]).carriers[0])


def framing_wire(name: str, dialect: Dialect | None = None) -> Any:
    return load(tbus(dialect, [name]).carriers[0])
