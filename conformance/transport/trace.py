"""The timed record of everything that one case sent and received."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from tbus.codec.wire import Codec
from tbus.common.address import Address


class EventKind(StrEnum):
    OPENED = "opened"
    SENT = "sent"
    RECEIVED = "received"
    CLOSED = "closed"  # by the suite
    HALF_CLOSED = "half-closed"  # by the suite
    RESET = "reset"  # by the suite
    BROKER_CLOSED = "broker-closed"
    CLIENT_CLOSED = "client-closed"
    COMMANDED = "commanded"  # a line to a client's driver
    PRINTED = "printed"  # a line from it
    LEFT_OUT = "left-out"  # stands for events that a long case has dropped

    @property
    def is_of_driver(self) -> bool:
        return self in (EventKind.COMMANDED, EventKind.PRINTED)


class Endpoints(NamedTuple):
    """One connection of a case. `broker` is the end that is judged, even if it is a client."""

    name: str
    suite: Address
    broker: Address
    dialed_by_broker: bool = False


DRIVER = Endpoints("driver", Address("", 0), Address("", 0))
NOBODY = DRIVER._replace(name="")


class Event(NamedTuple):
    time: float  # since the case began
    connection: Endpoints
    what: EventKind
    data: bytes = b""


class Line(NamedTuple):
    """An event made ready to show. `what` is None on a line that stands for those left out."""

    time: float
    connection: str
    what: EventKind | None
    text: str
    hex: str = ""
    marked: bool = False  # the failure is about this step
    near: bool = False  # marked, or needed to understand one that is


@dataclass
class Trace:
    started: float = field(default_factory=time.time)
    origin: float = field(default_factory=time.monotonic)
    events: list[Event] = field(default_factory=list)
    # The events before this index are the case's; later ones are its clean-up.
    verdict_at: int | None = None
    lines: list[Line] = field(default_factory=list)
    sent_with: Codec | None = None  # if the suite sends more than the case's codec can read
    # For connections that do not carry plain packets: their bytes, in words.
    readers: dict[Endpoints, Callable[[bytes, Codec], str]] = field(default_factory=dict)

    def add(self, connection: Endpoints, what: EventKind, data: bytes = b"") -> None:
        self.events.append(Event(time.monotonic() - self.origin, connection, what, data))

    @property
    def tcp_events(self) -> list[Event]:
        return [
            event
            for event in self.events
            if not (event.what.is_of_driver or event.what is EventKind.LEFT_OUT)
        ]
