"""TBus 1.0 as data: the one place where a fact about the protocol is written."""

from importlib import import_module
from typing import TYPE_CHECKING

from .dialect import Dialect, DialectError

__all__ = ["RULES", "Dialect", "DialectError", "Level", "Rule", "format_dialect", "load_dialect"]

if TYPE_CHECKING:
    from .dialect_file import format_dialect, load_dialect
    from .rules import RULES, Level, Rule
else:
    # Loaded on first use: `--help` needs neither Construct nor the rules, and a broker no rules.
    _HOMES = {
        **dict.fromkeys(("format_dialect", "load_dialect"), ".dialect_file"),
        **dict.fromkeys(("RULES", "Level", "Rule"), ".rules"),
    }

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_HOMES[name], __name__), name)

    def __dir__():
        return [*globals(), *_HOMES]
