"""TBus 1.0 as data: the one place where a fact about the protocol is written."""

from .dialect import Dialect, DialectError
from .dialect_file import format_dialect, load_dialect
from .rules import RULES, Level, Rule

__all__ = ["RULES", "Dialect", "DialectError", "Level", "Rule", "format_dialect", "load_dialect"]
