"""The part of a trace that a failure shows: its start, its end, and the packets that matter."""

import itertools
from collections.abc import Callable, Iterator, Sequence

from ..transport.decoder import Decoder, Step
from ..transport.trace import EventKind, Line, Trace
from .outcome import Breach, Symptom

_FIRST_STEPS, _LAST_STEPS = 20, 30
_CONTEXT_STEPS = 2  # on either side of a marked step
_HEX_BYTES = 96
_PLAIN_TEXT = {
    EventKind.OPENED: "TCP connection opened",
    EventKind.CLOSED: "closed by the suite",
    EventKind.HALF_CLOSED: "the suite stops sending (FIN), and goes on reading",
    EventKind.RESET: "reset by the suite",
    EventKind.SERVER_CLOSED: "closed by the {role}",
    EventKind.CLIENT_CLOSED: "closed by the {role}",
}


def write_lines(trace: Trace, decoder: Decoder, role: str, breach: Breach | None = None) -> None:
    """Keep a readable extract, which stays small whatever the events hold."""
    steps = list(_steps(trace, decoder, role))
    marked = _marked(steps, breach, decoder) if breach else set()
    near = {index for mark in marked for index in _context(steps, mark, decoder)}
    ends = {*range(_FIRST_STEPS), *range(len(steps) - _LAST_STEPS, len(steps))}
    trace.lines, shown = [], -1
    for index in sorted(each for each in ends | near if 0 <= each < len(steps)):
        step = steps[index]
        if left_out := index - shown - 1:
            trace.lines.append(Line(step.event.time, "", None, f"{left_out:,} more steps"))
        shown = index
        digits = step.data[:_HEX_BYTES].hex(" ")
        digits += f" ... ({len(step.data)} bytes)" if len(step.data) > _HEX_BYTES else ""
        time, connection, what, _ = step.event
        what_if_any = None if what is EventKind.LEFT_OUT else what
        trace.lines.append(
            Line(
                time,
                connection.name,
                what_if_any,
                _text(step, decoder),
                digits,
                index in marked,
                index in near,
            )
        )


def _steps(trace: Trace, decoder: Decoder, role: str) -> Iterator[Step]:
    for event in trace.events[: trace.verdict_at]:
        if event.what.is_of_driver or event.what is EventKind.LEFT_OUT:
            yield Step(event, words=event.data.decode(errors="replace"))
        elif not event.data:
            yield Step(event, words=_PLAIN_TEXT[event.what].format(role=role))
        else:
            yield from decoder.steps(event)


def _text(step: Step, decoder: Decoder) -> str:
    return step.words + ("" if step.packet is None else decoder.describe(step.packet))


def _marked(steps: Sequence[Step], breach: Breach, decoder: Decoder) -> set[int]:
    """The packet that went unanswered or came back changed, and the one that is wrong."""

    def last(what: EventKind, matches: Callable[[Step], bool], skipping: int = 0) -> list[int]:
        backwards = reversed(range(len(steps)))
        found = (n for n in backwards if steps[n].event.what is what and matches(steps[n]))
        return [*itertools.islice(found, skipping + 1)][-1:]

    def holding(packet: object) -> Callable[[Step], bool]:
        return lambda step: packet is not None and decoder.holds(step.packet, packet)

    marked = last(EventKind.SENT, holding(breach.sent))
    if breach.got is not None:
        marked += last(EventKind.RECEIVED, holding(breach.got), breach.equal_ones_after)
    elif breach.symptom is Symptom.CLOSED and not marked:
        marked += last(EventKind.SERVER_CLOSED, lambda step: True)
    elif breach.symptom is Symptom.MALFORMED:
        marked += last(EventKind.RECEIVED, lambda step: step.packet is None)
    elif breach.symptom not in (Symptom.SILENCE, Symptom.CLOSED):
        marked += last(EventKind.RECEIVED, lambda step: _text(step, decoder) in breach.observed)
    return set(marked)


def _context(steps: Sequence[Step], mark: int, decoder: Decoder) -> set[int]:
    """The steps beside a marked one, and the replies to those that were sent."""
    event, key_of = steps[mark].event, decoder.reply_key
    alike = [
        index
        for index, step in enumerate(steps)
        if step.event.what is event.what and step.event.connection is event.connection
    ]
    index_in_alike = alike.index(mark)
    near = set(alike[max(0, index_in_alike - _CONTEXT_STEPS) : index_in_alike + _CONTEXT_STEPS + 1])
    if event.what is EventKind.SENT:
        for index in [each for each in near if key_of(steps[each].packet)]:
            key = key_of(steps[index].packet)
            later = (
                n for n in range(index, len(steps)) if steps[n].event.what is EventKind.RECEIVED
            )
            near.update(itertools.islice((n for n in later if key_of(steps[n].packet) == key), 1))
    return near
