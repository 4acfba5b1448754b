"""How a protocol turns the bytes of a trace into packets, for the exchange that a failure shows.

The reports rely on three conventions in the text of a step. A packet's description starts with its
name, which has a capital, bytes that cannot be decoded are called "malformed", and the text for
part of a packet starts with "(a packet".
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

from .trace import Event


class Step(NamedTuple):
    """An event, or one packet of an event that has several."""

    event: Event
    data: bytes = b""
    packet: Any = None
    words: str = ""  # ahead of the packet's description, or in its place


class Decoder(ABC):
    """Reads the events of one trace, once and in order."""

    @abstractmethod
    def steps(self, event: Event) -> Iterator[Step]:
        """The packets in an event that has bytes. One that was sent may end in a later event."""

    @abstractmethod
    def describe(self, packet: Any) -> str:
        """One line that is safe to print."""

    def holds(self, outer: Any, packet: Any) -> bool:
        """Whether `outer` is `packet`, or a container with it inside."""
        return bool(outer == packet)

    def reply_key(self, packet: Any) -> object:
        """What a packet has in common with its delivery or its reply, if anything."""
        return None
