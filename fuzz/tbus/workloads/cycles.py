"""Acquiring and releasing something thousands of times, on one pair of connections.

A leak, a counter that wraps or a table that fills shows in a later round, or in the checks at the
end. Rounds go out in windows, and a window holds no more at once than any broker must allow.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple, cast

from tbus.codec import wire
from tbus.conformance.engine.outcome import Skip

from ...engine.outcome import Violation
from ..script import Option
from . import exchanges
from .comparing import content
from .stream import Stream
from .workload import Workload

_WINDOW = 400
_OLD_ID = 0xFFFF  # and 0xFFFE is for the last checks
_IDS = 0xFFFC


@dataclass
class Parties:
    """`b` takes what `a` publishes under `live`. Nobody takes what goes under `kept`."""

    work: Workload
    a: Stream
    b: Stream
    neighbour: Stream = field(init=False)
    old: "OldItems | None" = None

    def __post_init__(self) -> None:
        self.live, self.kept = (
            self.work.topic(f"{each}/{self.work.step.name}") for each in ("live", "kept")
        )
        self.is_new = self.work.has(Option.NEW_NAMES)

    def name(self, base: str, number: int) -> str:
        return f"{base}/{number}" if self.is_new else base

    def covering(self, base: str) -> str:
        if self.is_new or self.work.has(Option.WILDCARD):
            return self.work.topic("live/#" if base == self.live else "kept/#")
        return base

    def filters(self, rounds: range) -> list[str]:
        end = "/#" * self.work.has(Option.WILDCARD)
        return [self.name(self.kept, each) + end for each in rounds]

    def items(
        self, base: str, rounds: range, *, requests: bool | None = None, is_kept: bool = False
    ) -> list[wire.Publish]:
        requests = self.work.has(Option.REQUESTS) if requests is None else requests
        first = 0 if self.is_new else rounds.start
        return [
            self.work.item(
                self.name(base, each),
                each,
                request_id=(each - first) % _IDS + 1 if requests else None,
                is_kept=is_kept,
            )
            for each in rounds
        ]

    def from_neighbour(self, items: list[wire.Publish], rounds: range) -> list[wire.Publish]:
        """As the neighbour would forward them."""
        far = self.neighbour.id + self.work.codec.destination_separator + "far"
        for number, item in zip(rounds, items, strict=True):
            if item.request:
                item.response_destination = far
            else:
                item.packet_id = number % 0xFFFF + 1
        return items


async def _subscribe(parties: Parties, rounds: range) -> None:
    work, a = parties.work, parties.a
    taking = work.subscriptions(a, parties.filters(rounds))
    giving = [
        wire.Unsubscribe(packet_id=it.packet_id, topic_filter=it.topic_filter) for it in taking
    ]
    work.send(a, (each for pair in zip(taking, giving, strict=True) for each in pair))
    await work.expect_reason(a, taking, 0, "SUB-1")
    await work.expect_reason(a, giving, 0, "SUB-6")


async def _subscribe_again(parties: Parties, rounds: range) -> None:
    await parties.work.subscribe(parties.a, [parties.work.topic("again")] * len(rounds))


async def _bad_filter(parties: Parties, rounds: range) -> None:
    bad = [f"{each}/#/a" for each in parties.filters(rounds)]
    await parties.work.subscribe(parties.a, bad, wire.SubackReason.INVALID_TOPIC_FILTER, "SUB-5")


async def _unsubscribe_unknown(parties: Parties, rounds: range) -> None:
    not_held = wire.UnsubackReason.NO_SUBSCRIPTION_EXISTED
    await parties.work.unsubscribe(parties.b, parties.filters(rounds), not_held)


async def _ping(parties: Parties, rounds: range) -> None:
    parties.work.send(parties.a, [wire.Pingreq()] * len(rounds))
    await parties.work.replies(parties.a, wire.Pingresp, len(rounds), "CONN-7")


async def _message(parties: Parties, rounds: range) -> None:
    work, b = parties.work, parties.b
    items = parties.items(parties.live, rounds, requests=False, is_kept=work.has(Option.STORED))
    work.publish(parties.a, items)
    if work.has(Option.OVERLAP):  # one copy is only a SHOULD
        await work.settle(parties.a, b)
        first_copies = {content(each): each for each in b.items}
        b.items.clear()
        b.items.extend(first_copies.values())
    await work.expect(b, items, "MSG-1")


async def _unheard(parties: Parties, rounds: range) -> None:
    parties.work.publish(parties.a, parties.items(parties.kept, rounds, requests=False))
    await parties.work.settle(parties.a)


async def _ask(parties: Parties, rounds: range) -> tuple[list[wire.Publish], list[wire.Publish]]:
    sent = parties.items(parties.live, rounds, requests=True)
    return sent, await exchanges.deliver(parties.work, parties.a, parties.b, sent, "REQ-1")


async def _answer(parties: Parties, rounds: range) -> None:
    _, seen = await _ask(parties, rounds)
    await exchanges.answer(parties.work, parties.b, parties.a, seen[::-1])


async def _cancel(parties: Parties, rounds: range) -> None:
    await exchanges.cancel(parties.work, parties.a, parties.b, *await _ask(parties, rounds))


async def _answer_ended(parties: Parties, rounds: range) -> None:
    work, a, b = parties.work, parties.a, parties.b
    sent, seen = await _ask(parties, rounds)
    await exchanges.cancel(work, a, b, sent[::2], seen[::2])
    await exchanges.answer(work, b, a, seen[1::2])
    work.publish(b, map(work.response, seen))
    await work.expect_nothing(a, b, "REQ-8", "its request was canceled or answered before")


async def _forge(parties: Parties, rounds: range) -> None:
    work, a, b, other = parties.work, parties.a, parties.b, await parties.work.witness()
    sent = parties.items(parties.live, rounds, requests=True)
    forged = [replace(each, response_destination=other.id) for each in sent]
    seen = await exchanges.deliver(work, a, b, forged, "REQ-1")
    work.send(other, (exchanges.cancellation(other, each) for each in seen))
    work.send(other, (exchanges.cancellation(a, each) for each in sent))
    await work.settle(other, b)
    await exchanges.answer(work, b, a, seen[::2])
    state = wire.RequestState.CANCELED
    work.send(
        a, (wire.Reqack(packet_id=it.packet_id or 0, request_state=state) for it in sent[1::2])
    )
    await exchanges.expect_states(work, b, seen[1::2], state, "REQ-9")


async def _store(parties: Parties, rounds: range) -> None:
    work, items = parties.work, parties.items(parties.kept, rounds, is_kept=True)
    work.publish(parties.a, items)
    await work.settle(parties.a)
    seen = await exchanges.fetch(work, parties.b, parties.covering(parties.kept), items)
    await exchanges.answer(work, parties.b, parties.a, seen)


async def _cancel_stored(parties: Parties, rounds: range) -> None:
    work, items = parties.work, parties.items(parties.kept, rounds, requests=True)
    work.publish(parties.a, items)
    await work.settle(parties.a)
    # The last is fetched, which shows that the store still takes items.
    work.send(parties.a, (exchanges.cancellation(parties.a, each) for each in items[:-1]))
    await work.settle(parties.a)
    seen = await exchanges.fetch(
        work, parties.b, parties.covering(parties.kept), items[-1:], "REQ-5"
    )
    await exchanges.answer(work, parties.b, parties.a, seen)


async def _forward(parties: Parties, rounds: range) -> None:
    items = parties.items(parties.kept, rounds, requests=False)
    await exchanges.deliver(parties.work, parties.a, parties.neighbour, items, "MESH-2")


async def _acknowledge(parties: Parties, rounds: range, *, is_asked_for: bool = False) -> None:
    work, neighbour = parties.work, parties.neighbour
    items = parties.items(parties.kept, rounds, requests=False, is_kept=True)
    seen = await exchanges.deliver(work, parties.a, neighbour, items, "MESH-2")
    if is_asked_for:
        await work.settle(parties.a)
        work.publish(neighbour, work.subscriptions(neighbour, [parties.covering(parties.kept)]))
        seen = await work.expect(neighbour, items, "MESH-6", is_live=False)
    if parties.old:
        seen = parties.old.keep_same_numbered(items, seen)
    await exchanges.acknowledge(work, neighbour, seen)


async def _share_numbers(parties: Parties, rounds: range) -> None:
    """Requests take the PacketIds that the broker gave to messages on the same topics."""
    work, a, rounds = parties.work, parties.a, rounds[::2]
    messages = parties.items(parties.kept, rounds, requests=False, is_kept=True)
    seen = await exchanges.deliver(work, a, parties.neighbour, messages, "MESH-2")
    topics = {each.packet_id: cast(str, each.topic) for each in seen if each.packet_id}
    requests = [work.item(topics[it], request_id=it) for it in topics if it <= _IDS]
    await exchanges.deliver(work, a, parties.neighbour, requests, "MESH-5")
    await exchanges.acknowledge(work, parties.neighbour, seen)
    taken = await exchanges.fetch(
        work, parties.b, parties.covering(parties.kept), requests, "MESH-3"
    )
    await exchanges.answer(work, parties.b, a, taken)


async def _offer(parties: Parties, rounds: range) -> None:
    await _acknowledge(parties, rounds, is_asked_for=True)


async def _ask_neighbour(parties: Parties, rounds: range) -> None:
    work, neighbour = parties.work, parties.neighbour
    sent = parties.items(parties.kept, rounds, requests=True)
    seen = await exchanges.deliver(work, parties.a, neighbour, sent, "MESH-5")
    await exchanges.acknowledge(work, neighbour, seen)
    await exchanges.answer(work, neighbour, parties.a, seen[::2], "MESH-7")
    await exchanges.cancel(work, parties.a, neighbour, sent[1::2], seen[1::2], "MESH-8")
    parties.a.replies[wire.Reqack].clear()


async def _message_from_neighbour(parties: Parties, rounds: range) -> None:
    work, neighbour = parties.work, parties.neighbour
    items = parties.from_neighbour(
        parties.items(parties.live, rounds, requests=False, is_kept=True), rounds
    )
    await exchanges.deliver(work, neighbour, parties.b, items, "MESH-2")
    due, queue = {(each.packet_id, each.topic) for each in items}, neighbour.replies[wire.Msgack]

    def is_done() -> bool:
        due.difference_update((each.message_id, each.topic) for each in queue)
        queue.clear()
        return not due

    if not await work.wait_for(neighbour, is_done):
        raise work.missing_packet(neighbour, "MESH-4", "msgack", f"a MSGACK for {due.pop()}")


async def _request_from_neighbour(parties: Parties, rounds: range) -> None:
    work, neighbour = parties.work, parties.neighbour
    sent = parties.from_neighbour(parties.items(parties.live, rounds, requests=True), rounds)
    seen = await exchanges.deliver(work, neighbour, parties.b, sent, "MESH-5")
    await exchanges.expect_states(work, neighbour, sent, wire.RequestState.DELIVERED, "MESH-5")
    await exchanges.answer(work, parties.b, neighbour, seen[::2], "MESH-7")
    await exchanges.cancel(work, neighbour, parties.b, sent[1::2], seen[1::2], "MESH-8")


class Cycle(NamedTuple):
    play: Callable[[Parties, range], Awaitable[None]]
    story: str
    options: tuple[Option, ...] = ()  # that make a difference to it
    stores: bool = False
    is_mesh: bool = False
    should: str = ""  # the rule, if only a SHOULD lets a client do this

    @property
    def has_payloads(self) -> bool:
        return Option.BULK in self.options


_FILTERS = (Option.NEW_NAMES, Option.WILDCARD)
_TRAFFIC = (Option.NEW_NAMES, Option.WILDCARD, Option.BULK, Option.PRIORITY, Option.MIXED)
CYCLES = {
    "subscribe": Cycle(_subscribe, "a subscribes and unsubscribes", _FILTERS),
    "message": Cycle(_message, "b gets a message", (*_TRAFFIC, Option.OVERLAP, Option.STORED)),
    "answer": Cycle(_answer, "b answers a request", _TRAFFIC),
    "store": Cycle(
        _store, "a stores an item and b takes it", (*_TRAFFIC, Option.REQUESTS), stores=True
    ),
    "acknowledge": Cycle(
        _acknowledge, "a neighbour acknowledges a message", _TRAFFIC, stores=True, is_mesh=True
    ),
    "offer": Cycle(
        _offer, "a neighbour subscribes to a stored message", _TRAFFIC, stores=True, is_mesh=True
    ),
    "share-numbers": Cycle(
        _share_numbers, "a request has a message's number", _TRAFFIC, stores=True, is_mesh=True
    ),
    "cancel": Cycle(_cancel, "a cancels a request that b has", _TRAFFIC),
    "cancel-stored": Cycle(_cancel_stored, "a cancels a stored request", _TRAFFIC, stores=True),
    "bad-filter": Cycle(_bad_filter, "a subscribes to an invalid filter", _FILTERS[:1]),
    "unsubscribe": Cycle(
        _unsubscribe_unknown, "b unsubscribes from a filter that it lacks", _FILTERS
    ),
    "ping": Cycle(_ping, "a pings"),
    "unheard": Cycle(_unheard, "a publishes to nobody", _TRAFFIC),
    "forward": Cycle(_forward, "a neighbour gets a message", _TRAFFIC, is_mesh=True),
    "ask-afar": Cycle(
        _ask_neighbour, "a neighbour takes a request", _TRAFFIC, stores=True, is_mesh=True
    ),
    "message-from-afar": Cycle(
        _message_from_neighbour, "b gets a neighbour's message", _TRAFFIC, is_mesh=True
    ),
    "request-from-afar": Cycle(
        _request_from_neighbour, "b gets a neighbour's request", _TRAFFIC, is_mesh=True
    ),
    "subscribe-again": Cycle(_subscribe_again, "a subscribes to one filter", should="SUB-8"),
    "forge": Cycle(_forge, "clients name each other as requester", _TRAFFIC, should="REQ-9"),
    "answer-in-vain": Cycle(
        _answer_ended, "b answers a request that has ended", _TRAFFIC, should="REQ-8"
    ),
}


async def run(work: Workload) -> None:
    cycle = work.choose(CYCLES)
    if cycle.should and not work.session.checks_should(cycle.should):
        return
    if cycle.is_mesh and not work.has(Option.NEIGHBOUR):
        raise Skip("it has to simulate a neighbour")
    try:
        await _run(work, cycle)
    except Violation as violation:
        violation.rule = cycle.should or violation.rule
        raise


async def _run(work: Workload, cycle: Cycle) -> None:
    work.need_store(3 if cycle.stores else 0)
    parties = Parties(work, await work.client("a"), await work.client("b"))
    a, b = parties.a, parties.b
    old = parties.old = OldItems(parties)
    await work.subscribe(b, [parties.covering(parties.live)])
    if cycle.is_mesh:
        parties.neighbour = await work.neighbour()
        await work.settle(parties.neighbour)
    if work.has(Option.OLD_ITEMS):
        # Most other cycles subscribe to the rounds' topic, and would take the old message too.
        await old.make(on_same_topic=cycle.play in (_acknowledge, _ask_neighbour, _unheard))
    if work.has(Option.OVERLAP) and cycle.play is _message:
        overlapping = parties.live + "/#" * parties.is_new
        is_held = overlapping == parties.covering(parties.live)
        await work.subscribe(b, [work.topic("live/#") if is_held else overlapping])
    if cycle.is_mesh:
        await old.show_to_the_neighbour()
    window = min(_WINDOW, work.most_stored - 2) if cycle.stores else _WINDOW
    for rounds in work.windows(window, cycle.story):
        await cycle.play(parties, rounds)
    work.session.story[-1] += "; then the broker's subscriptions and store are checked"
    await work.expect_nothing(b, a, "MSG-1", "it has had all that was published")
    rule = "MESH-5" if cycle.play is _ask_neighbour else "MESH-3" if cycle.is_mesh else "STORE-1"
    if old.forwarded:
        await exchanges.acknowledge(work, parties.neighbour, old.forwarded)
    await work.subscribe(b, [work.topic("kept/#"), work.topic("shelf")])
    await work.expect(b, old.stored, rule, is_live=False)
    await work.expect_nothing(b, a, rule, "it is no longer stored")
    await old.check()
    await exchanges.check_served(work, a, b)
    await exchanges.check_served(work, await work.client("newcomer"), b)


@dataclass
class OldItems:
    """A subscription, a stored message and an open request, which outlive every round."""

    parties: Parties
    stored: list[wire.Publish] = field(default_factory=list)
    requests: list[wire.Publish] = field(default_factory=list)
    forwarded: list[wire.Publish] = field(default_factory=list)  # to be acknowledged at the end

    async def make(self, *, on_same_topic: bool) -> None:
        work, a, b = self.parties.work, self.parties.a, self.parties.b
        topic = work.topic("old")
        await work.subscribe(b, [topic])
        await work.subscribe(a, [topic + "/a"])
        request = wire.Publish(topic=topic, request=True, packet_id=_OLD_ID, timeout=work.life)
        self.requests = await exchanges.deliver(work, a, b, [request], "REQ-1")
        if work.most_stored:
            topic = self.parties.kept if on_same_topic else work.topic("shelf")
            self.stored = [wire.Publish(topic=topic, timeout=work.life, payload=b"old")]
            work.send(a, self.stored)
            await work.settle(a)

    async def show_to_the_neighbour(self) -> None:
        work, neighbour = self.parties.work, self.parties.neighbour
        if self.stored:
            await work.expect(neighbour, self.stored, "MESH-2")
            second = [replace(self.stored[0], payload=b"old, and acknowledged last")]
            self.forwarded = await exchanges.deliver(
                work, self.parties.a, neighbour, second, "MESH-2"
            )

    def keep_same_numbered(
        self, sent: list[wire.Publish], seen: list[wire.Publish]
    ) -> list[wire.Publish]:
        """Those to acknowledge now. One with an old message's number has to outlive its MSGACK."""
        taken = {(each.packet_id, each.topic) for each in self.forwarded}
        pairs = zip(sent, seen, strict=True)
        self.stored += [ours for ours, it in pairs if (it.packet_id, it.topic) in taken]
        return [each for each in seen if (each.packet_id, each.topic) not in taken]

    async def check(self) -> None:
        work, a, b = self.parties.work, self.parties.a, self.parties.b
        if self.requests:
            await exchanges.answer(work, b, a, self.requests, "REQ-3")
            await exchanges.deliver(work, a, b, [work.item(work.topic("old"))], "SUB-1")
            await exchanges.deliver(work, b, a, [work.item(work.topic("old/a"))], "SUB-1")
