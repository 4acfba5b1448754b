"""What reading and writing keep track of. `schema` stands for the rendered part of the module."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from scapy.packet import Packet

from .schema import DissectionError

PAST_END = "field runs past its container"


class Truncated(DissectionError):
    """The data ends before the packet does, so more of it may help."""


class Reader:
    """All of `data` from `at`. Inside a container, `end` is where that stops."""

    def __init__(self, data: bytes, at: int = 0) -> None:
        self.data = data
        self.at = at
        self.end = len(data)
        self.past_end: type[DissectionError] = Truncated

    @property
    def left(self) -> int:
        return self.end - self.at

    def take(self, size: int) -> bytes:
        """`size` is not negative."""
        start, end = self.at, self.at + size
        if end > self.end:
            raise self.past_end(PAST_END)
        self.at = end
        return self.data[start:end]

    def end_after(self, size: int) -> int:
        if size < 0:
            raise DissectionError(f"a length of {size}")
        if self.at + size > self.end:
            raise self.past_end(PAST_END)
        return self.at + size

    def enter(self, size: int) -> tuple[int, type[DissectionError]]:
        """Begins a container. Gives what `end` and `past_end` go back to behind it."""
        outer = self.end, self.past_end
        self.end, self.past_end = self.end_after(size), DissectionError
        return outer


class State(dict[str, Any]):
    """The variables of one packet, which the schema's expressions use. One that is not set is 0."""

    layers: list[Packet]  # when writing: the packet, and the records down to this one
    field_values: dict[str, Any]  # when reading: those of the current layer
    variant: Any  # when reading: that of the packet
    word: int  # when reading: the number that holds the current bit fields
    field_name = ""  # for errors

    def __missing__(self, key: str) -> int:
        return 0

    def length_of(self, levels_up: int, names: tuple[str, ...], encoding: str) -> int:
        """The items of a list, or the bytes of a string, that is yet to be written."""
        value: Any = self.layers[-1 - levels_up] if levels_up < len(self.layers) else None
        for name in names:
            value = getattr(value, name, None)
        if not value:
            return 0
        return len(value.encode(encoding) if isinstance(value, str) else value)


Expression = Callable[[Any], Any]  # of a State, or of anything else that has its variables
