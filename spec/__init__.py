"""Protocols as data: the one place where a fact about them is written. These names are TBus's."""

from importlib import import_module
from typing import TYPE_CHECKING

from .protocols.tbus.dialect import Dialect, DialectError

__all__ = ["RULES", "Dialect", "DialectError", "Level", "Rule", "format_dialect", "load_dialect"]

if TYPE_CHECKING:
    from .protocols.tbus.dialect_file import format_dialect, load_dialect
    from .protocols.tbus.rules import RULES
    from .rules import Level, Rule
else:
    # Loaded on first use: `--help` needs neither Construct nor the rules, and a broker no rules.
    _HOMES = {
        **dict.fromkeys(("format_dialect", "load_dialect"), ".protocols.tbus.dialect_file"),
        **dict.fromkeys(("Level", "Rule"), ".rules"),
        "RULES": ".protocols.tbus.rules",
    }

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_HOMES[name], __name__), name)

    def __dir__():
        return [*globals(), *_HOMES]
