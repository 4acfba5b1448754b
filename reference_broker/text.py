"""How peers' text is shown. A standalone broker has the module itself in place of this file."""

from tbus.common.text import printable, told_apart

__all__ = ["printable", "told_apart"]
