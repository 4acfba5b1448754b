"""Repeats a round from its recorded bytes, which is many times cheaper than playing it.

Rounds differ only in their tag, and most brokers answer the same bytes with the same bytes. So a
round that has passed is sent again with a new tag, and the answers are compared without decoding.

A difference is no fault in itself. The round is then played in the ordinary way: its first writes
are skipped, as the broker has had them, and the answers are decoded in the order in which they
came. So only the ordinary code ever gives a verdict.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field

from tbus.codec import wire
from tbus.conformance.engine.outcome import Inconclusive
from tbus.conformance.transport.trace import Event, EventKind

from ...harness.bus import Bus
from ...harness.link import Link


@dataclass
class Write:
    link: Link
    data: bytes
    answers: dict[Link, bytes] = field(default_factory=dict)  # that came before the next write


class Recording:
    def __init__(self, writes: list[Write], tag: str, seconds: float) -> None:
        self._writes = writes
        self._tag = tag.encode()
        self._patience = 0.05 + 2 * seconds

    @classmethod
    def of(cls, bus: Bus, events: Sequence[Event], seconds: float) -> "Recording | None":
        """None if the round did more than write and read packets."""
        links = {link.ends: link for link in bus.links}
        pong = bus.codec.encode(wire.Pingresp())
        writes: list[tuple[Link, bytes, dict[Link, list[bytes]]]] = []
        for event in events:
            if event.what is EventKind.SENT and event.data != pong:
                writes.append((links[event.connection], event.data, {}))
            elif event.what is EventKind.RECEIVED and writes:
                writes[-1][2].setdefault(links[event.connection], []).append(event.data)
            else:
                return None
        joined = [
            Write(link, data, {each: b"".join(frames) for each, frames in answers.items()})
            for link, data, answers in writes
        ]
        return cls(joined, bus.round_tag, seconds)

    async def replay(self, bus: Bus) -> bool:
        """False if the broker answered otherwise. The round must then be played, at once."""
        if not all(link.is_between_packets for link in bus.links):
            return False
        tag, start = bus.round_tag.encode(), len(bus.trace.events)
        held = {link: bytearray() for link in bus.links}
        for link in bus.links:
            link.held = held[link]
        done: deque[Write] = deque()
        for recorded in self._writes:
            done.append(write := Write(recorded.link, recorded.data.replace(self._tag, tag)))
            write.link.write(write.data)
            due = {link: data.replace(self._tag, tag) for link, data in recorded.answers.items()}
            if due and not await self._arrives(bus, due, held):
                break
            write.answers = due
        else:
            if not any(held.values()):
                del bus.trace.events[start:]
                _release(bus)
                return True
        bus.trace.events[start:] = [
            event for event in bus.trace.events[start:] if event.what is not EventKind.SENT
        ]
        _resume(bus, done)
        return False

    async def _arrives(self, bus: Bus, due: dict[Link, bytes], held: dict[Link, bytearray]) -> bool:
        def outcome() -> bool | None:
            if all(held[link].startswith(data) for link, data in due.items()):
                return True
            is_on_its_way = all(
                not link.closed and data.startswith(held[link][: len(data)])
                for link, data in due.items()
            )
            return None if is_on_its_way else False

        if not await bus.poll(outcome, self._patience):
            return False
        for link, data in due.items():
            del held[link][: len(data)]
        return True


def _resume(bus: Bus, done: deque[Write]) -> None:
    def was_sent(link: Link, data: bytes) -> bool:
        write = done.popleft()
        if (write.link, write.data) != (link, data):
            bus.was_sent = None
            _release(bus)
            raise Inconclusive("a round did not go like the one before it")
        bus.trace.add(link.ends, EventKind.SENT, data)
        for each, answer in write.answers.items():
            each.take_in(answer)
        if not done:
            bus.was_sent = None
            _release(bus)
        return True

    bus.was_sent = was_sent


def _release(bus: Bus) -> None:
    for link in bus.links:
        held, link.held = link.held, None
        if held:
            link.take_in(bytes(held))
