"""The timed record of everything that one case sent and received."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from tbus.codec.address import Address
from tbus.codec.wire import Codec, Framer, MalformedPacket, Packet

from .describe import describe

_FIRST_LINES, _LAST_LINES = 20, 40
_HEX_BYTES = 96


class Happening(StrEnum):
    OPENED = "opened"
    SENT = "sent"
    RECEIVED = "received"
    CLOSED = "closed"  # by the suite
    RESET = "reset"  # by the suite
    BROKER_CLOSED = "broker-closed"
    CLIENT_CLOSED = "client-closed"
    COMMANDED = "commanded"  # a line to a client's driver
    PRINTED = "printed"  # a line from it

    @property
    def is_of_driver(self) -> bool:
        return self in (Happening.COMMANDED, Happening.PRINTED)


class Ends(NamedTuple):
    """One connection of a case. `broker` is the end that is judged, even if it is a client."""

    name: str
    suite: Address
    broker: Address
    dialed_by_broker: bool = False


DRIVER = Ends("driver", Address("", 0), Address("", 0))


class Event(NamedTuple):
    time: float  # since the case began
    connection: Ends
    what: Happening
    data: bytes = b""


class Line(NamedTuple):
    """An event made ready to show. `what` is None on a line that stands for those left out."""

    time: float
    connection: str
    what: Happening | None
    text: str
    hex: str = ""


_PLAIN_TEXT = {
    Happening.OPENED: "TCP connection opened",
    Happening.CLOSED: "closed by the suite",
    Happening.RESET: "reset by the suite",
    Happening.BROKER_CLOSED: "closed by the broker",
    Happening.CLIENT_CLOSED: "closed by the client",
}


@dataclass
class Trace:
    started: float = field(default_factory=time.time)
    origin: float = field(default_factory=time.monotonic)
    events: list[Event] = field(default_factory=list)
    # The events before this index are the case's; later ones are its clean-up.
    verdict_at: int | None = None
    lines: list[Line] = field(default_factory=list)
    sent_with: Codec | None = None  # if the suite sends more than the case's codec can read

    def add(self, connection: Ends, what: Happening, data: bytes = b"") -> None:
        self.events.append(Event(time.monotonic() - self.origin, connection, what, data))

    @property
    def tcp_events(self) -> list[Event]:
        return [event for event in self.events if not event.what.is_of_driver]

    def write_lines(self, codec: Codec) -> None:
        """Keep a readable extract, which stays small whatever the events hold."""
        events = self.events[: self.verdict_at]
        hidden = range(_FIRST_LINES, len(events) - _LAST_LINES)
        framers: dict[Ends, Framer[Packet]] = {}
        self.lines = []
        for index, event in enumerate(events):
            if event.what is Happening.SENT:
                text = _decoded(framers, event, self.sent_with or codec)
            elif event.what is Happening.RECEIVED and index not in hidden:
                text = _decoded({}, event, codec)
            elif event.what.is_of_driver:
                text, event = event.data.decode(errors="replace"), event._replace(data=b"")
            else:
                text = _PLAIN_TEXT.get(event.what, "")
            if index not in hidden:
                shown = event.data[:_HEX_BYTES].hex(" ")
                shown += f" ... ({len(event.data)} bytes)" if len(event.data) > _HEX_BYTES else ""
                self.lines.append(Line(event.time, event.connection.name, event.what, text, shown))
            elif index == hidden.start:
                self.lines.append(Line(event.time, "", None, f"{len(hidden)} more events"))


def _decoded(framers: dict[Ends, Framer[Packet]], event: Event, codec: Codec) -> str:
    framer = framers.setdefault(event.connection, Framer(codec, max_packet=1 << 29))
    framer.feed(event.data)
    texts = list(_texts(framer))
    if texts and texts[-1].startswith("malformed"):
        del framers[event.connection]
    elif framer.pending:
        texts.append(f"(a packet, unfinished after {framer.pending} bytes)")
    return "; ".join(texts if len(texts) <= 4 else [*texts[:3], f"... {len(texts)} in all"])


def _texts(framer: Framer[Packet]) -> Iterator[str]:
    try:
        yield from map(describe, framer)
    except MalformedPacket as error:
        yield f"malformed: {error}"
