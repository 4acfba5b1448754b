"""Nested tables and calls as source text, broken into lines where they are too long."""

from collections.abc import Sequence
from dataclasses import dataclass

WIDTH = 100
INDENT = "    "


@dataclass(frozen=True)
class Nested:
    """Items with commas between them. An item that is not `Nested` is written with `str`."""

    opening: str
    items: Sequence[object]
    closing: str

    def __str__(self) -> str:
        if not self.items:
            return self.opening.rstrip() + self.closing.lstrip()
        return self.opening + ", ".join(map(str, self.items)) + self.closing


def labelled(label: str, value: object) -> Nested:
    """The value behind a label such as `size = `."""
    if isinstance(value, Nested):
        return Nested(label + value.opening, value.items, value.closing)
    return Nested(label, [value], "")


def lines(value: object, depth: int = 0) -> str:
    """The first line is not indented, because it continues one of the caller's."""
    text, inside = str(value), INDENT * (depth + 1)
    fits = len(INDENT * depth + text) < WIDTH
    if fits or not isinstance(value, Nested) or not value.closing:
        return text
    items = "".join(f"{inside}{lines(item, depth + 1)},\n" for item in value.items)
    return f"{value.opening.rstrip()}\n{items}{INDENT * depth}{value.closing.lstrip()}"
