"""The timed record of everything that one case sent and received."""

import time
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from tbus.common.address import Address


class EventKind(StrEnum):
    OPENED = "opened"
    SENT = "sent"
    RECEIVED = "received"
    CLOSED = "closed"  # by the suite
    HALF_CLOSED = "half-closed"  # by the suite
    RESET = "reset"  # by the suite
    SERVER_CLOSED = "broker-closed"  # the value is part of the JSON report's format
    CLIENT_CLOSED = "client-closed"
    COMMANDED = "commanded"  # a line to a client's driver
    PRINTED = "printed"  # a line from it
    LEFT_OUT = "left-out"  # stands for events that a long case has dropped

    @property
    def is_of_driver(self) -> bool:
        return self in (EventKind.COMMANDED, EventKind.PRINTED)


class Endpoints(NamedTuple):
    """One connection of a case."""

    name: str
    suite: Address
    subject: Address  # the end of the server or client that is judged
    is_incoming: bool = False  # the subject opened it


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

    def add(self, connection: Endpoints, what: EventKind, data: bytes = b"") -> None:
        self.events.append(Event(time.monotonic() - self.origin, connection, what, data))

    @property
    def tcp_events(self) -> list[Event]:
        return [
            event
            for event in self.events
            if not (event.what.is_of_driver or event.what is EventKind.LEFT_OUT)
        ]
