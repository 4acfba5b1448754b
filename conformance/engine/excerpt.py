"""The part of a trace that a failure shows: its start, its end, and the packets that matter."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from tbus.codec.wire import Bulk, Codec, Framer, MalformedPacket, Packet, Publish

from ..suites.tbus.harness.describe import describe
from ..transport.trace import Endpoints, Event, EventKind, Line, Trace
from .outcome import Breach, Symptom

_FIRST_STEPS, _LAST_STEPS = 20, 30
_NEIGHBOURS = 2  # on either side of a marked step
_BULK_ON_ONE_LINE = 3
_HEX_BYTES = 96
_PLAIN_TEXT = {
    EventKind.OPENED: "TCP connection opened",
    EventKind.CLOSED: "closed by the suite",
    EventKind.HALF_CLOSED: "the suite stops sending (FIN), and goes on reading",
    EventKind.RESET: "reset by the suite",
    EventKind.BROKER_CLOSED: "closed by the broker",
    EventKind.CLIENT_CLOSED: "closed by the client",
}


class Step(NamedTuple):
    """An event, or one packet of an event that has several."""

    event: Event
    data: bytes = b""
    packet: Packet | None = None
    words: str = ""  # ahead of the packet, or in its place

    @property
    def text(self) -> str:
        return self.words + (describe(self.packet) if self.packet else "")

    def holds(self, packet: Packet | None) -> bool:
        inner = self.packet.packets if isinstance(self.packet, Bulk) else ()
        return packet is not None and (self.packet == packet or packet in inner)


def write_lines(trace: Trace, codec: Codec, breach: Breach | None = None) -> None:
    """Keep a readable extract, which stays small whatever the events hold."""
    steps = list(_steps(trace, codec))
    marked = _marked(steps, breach) if breach else set()
    near = {index for mark in marked for index in _neighbours(steps, mark)}
    ends = {*range(_FIRST_STEPS), *range(len(steps) - _LAST_STEPS, len(steps))}
    trace.lines, shown = [], -1
    for index in sorted(each for each in ends | near if 0 <= each < len(steps)):
        step = steps[index]
        if left_out := index - shown - 1:
            trace.lines.append(Line(step.event.time, "", None, f"{left_out:,} more steps"))
        shown = index
        digits = step.data[:_HEX_BYTES].hex(" ")
        digits += f" ... ({len(step.data)} bytes)" if len(step.data) > _HEX_BYTES else ""
        time, ends_of_it, what, _ = step.event
        what_if_any = None if what is EventKind.LEFT_OUT else what
        trace.lines.append(
            Line(
                time,
                ends_of_it.name,
                what_if_any,
                step.text,
                digits,
                index in marked,
                index in near,
            )
        )


def _steps(trace: Trace, codec: Codec) -> Iterator[Step]:
    framers: dict[Endpoints, Framer[Packet]] = {}
    for event in trace.events[: trace.verdict_at]:
        reader: Callable[[bytes, Codec], str] | None = trace.readers.get(event.connection)
        if event.what.is_of_driver or event.what is EventKind.LEFT_OUT:
            yield Step(event, words=event.data.decode(errors="replace"))
        elif not event.data:
            yield Step(event, words=_PLAIN_TEXT[event.what])
        elif reader:
            yield Step(event, event.data, words=reader(event.data, trace.sent_with or codec))
        elif event.what is EventKind.SENT:
            yield from _packets(event, framers, trace.sent_with or codec)
        else:
            yield from _packets(event, {}, codec)


def _packets(
    event: Event, framers: dict[Endpoints, Framer[Packet]], codec: Codec
) -> Iterator[Step]:
    framer = framers.setdefault(event.connection, Framer(codec, max_packet=1 << 29))
    start = -framer.pending  # of the next packet, in this event's bytes
    framer.feed(event.data)
    try:
        while (frame := framer.next_frame()) is not None:
            packet = codec.decode(frame)
            data = event.data[max(0, start) : (start := start + len(frame))]
            if isinstance(packet, Bulk) and len(packet.packets) > _BULK_ON_ONE_LINE:
                yield from _unpacked(event, data, packet, codec)
            else:
                yield Step(event, data, packet)
    except MalformedPacket as error:
        del framers[event.connection]
        yield Step(event, event.data[max(0, start) :], words=f"malformed: {error}")
    else:
        if framer.pending:
            words = f"(a packet, unfinished after {framer.pending} bytes)"
            yield Step(event, event.data[max(0, start) :], words=words)


def _unpacked(event: Event, data: bytes, bulk: Bulk, codec: Codec) -> Iterator[Step]:
    yield Step(event, data, words=f"BULK of {len(bulk.packets):,} packets:")
    for packet in bulk.packets:
        yield Step(event, codec.encode(packet), packet, "in the BULK: ")


def _marked(steps: Sequence[Step], breach: Breach) -> set[int]:
    """The packet that went unanswered or came back changed, and the one that is wrong."""

    def last(what: EventKind, matches: Callable[[Step], bool], but: int = 0) -> list[int]:
        places = (n for n in reversed(range(len(steps))) if steps[n].event.what is what)
        return [*itertools.islice((place for place in places if matches(steps[place])), but + 1)][
            -1:
        ]

    marked = last(EventKind.SENT, lambda step: step.holds(breach.sent))
    if breach.got is not None:
        marked += last(
            EventKind.RECEIVED, lambda step: step.holds(breach.got), breach.equal_ones_after
        )
    elif breach.symptom is Symptom.CLOSED and not marked:
        marked += last(EventKind.BROKER_CLOSED, lambda step: True)
    elif breach.symptom is Symptom.MALFORMED:
        marked += last(EventKind.RECEIVED, lambda step: step.packet is None)
    elif breach.symptom not in (Symptom.SILENCE, Symptom.CLOSED):
        marked += last(EventKind.RECEIVED, lambda step: step.text in breach.observed)
    return set(marked)


def _neighbours(steps: Sequence[Step], mark: int) -> set[int]:
    """The steps beside a marked one, and what became of the messages among them."""
    event = steps[mark].event
    alike = [
        index
        for index, step in enumerate(steps)
        if step.event.what is event.what and step.event.connection is event.connection
    ]
    place = alike.index(mark)
    near = set(alike[max(0, place - _NEIGHBOURS) : place + _NEIGHBOURS + 1])
    if event.what is EventKind.SENT:
        for index in [each for each in near if _key(steps[each].packet)]:
            key = _key(steps[index].packet)
            later = (
                n for n in range(index, len(steps)) if steps[n].event.what is EventKind.RECEIVED
            )
            near.update(itertools.islice((n for n in later if _key(steps[n].packet) == key), 1))
    return near


def _key(packet: Packet | None) -> object:
    """What a packet shares with its delivery or its acknowledgement."""
    if isinstance(packet, Publish):
        return packet.topic, packet.payload
    return getattr(packet, "packet_id", None)
