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
    """All of `data` from `at`, or the container that stops at `end`."""

    def __init__(self, data: bytes, at: int = 0, end: int | None = None) -> None:
        self.data = data
        self.at = at
        self.end = len(data) if end is None else end
        self.past_end = Truncated if end is None else DissectionError

    @property
    def left(self) -> int:
        return self.end - self.at

    def skip(self, size: int) -> int:
        """Gives the offset of what was skipped."""
        if size < 0:
            raise DissectionError(f"a length of {size}")
        if self.at + size > self.end:
            raise self.past_end(PAST_END)
        self.at += size
        return self.at - size

    def take(self, size: int) -> bytes:
        return self.data[self.skip(size) : self.at]

    def block(self, size: int) -> Reader:
        return Reader(self.data, self.skip(size), self.at)


class State(dict[str, Any]):
    """The variables of one packet, which the schema's expressions use. One that is not set is 0."""

    def __init__(self, *layers: Packet) -> None:
        self.layers = list(layers)  # when writing: the packet, and the records down to this one
        self.field_values: dict[str, Any] = {}  # when reading: those of the current layer
        self.field_name = ""  # for errors

    def __missing__(self, key: str) -> int:
        return 0

    def length_of(self, levels_up: int, names: tuple[str, ...], encoding: str) -> int:
        """The items of a list, or the bytes of a string, that is yet to be written."""
        value: Any = self.layers[-1 - levels_up] if levels_up < len(self.layers) else None
        for name in names:
            value = getattr(value, name, None)
        if value is None:
            return 0
        return len(value.encode(encoding) if isinstance(value, str) else value)


Expression = Callable[[Any], Any]  # of a State, or of anything else that has its variables
