"""Taking something and giving it back, thousands of times, on one pair of connections.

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
from . import calls
from .comparing import content
from .stream import Stream
from .workload import Workload

_WINDOW = 400
_OLD_ID = 0xFFFF  # and 0xFFFE is for the last checks
_IDS = 0xFFFC


@dataclass
class Stage:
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

    def from_afar(self, items: list[wire.Publish], rounds: range) -> list[wire.Publish]:
        """As the neighbour would forward them."""
        far = self.neighbour.id + self.work.codec.destination_separator + "far"
        for number, item in zip(rounds, items, strict=True):
            if item.request:
                item.response_destination = far
            else:
                item.packet_id = number % 0xFFFF + 1
        return items


async def _subscribe(stage: Stage, rounds: range) -> None:
    work, a = stage.work, stage.a
    taking = work.subscriptions(a, stage.filters(rounds))
    giving = [
        wire.Unsubscribe(packet_id=it.packet_id, topic_filter=it.topic_filter) for it in taking
    ]
    work.send(a, (each for pair in zip(taking, giving, strict=True) for each in pair))
    await work.expect_reason(a, taking, 0, "SUB-1")
    await work.expect_reason(a, giving, 0, "SUB-6")


async def _subscribe_again(stage: Stage, rounds: range) -> None:
    await stage.work.subscribe(stage.a, [stage.work.topic("again")] * len(rounds))


async def _bad_filter(stage: Stage, rounds: range) -> None:
    bad = [f"{each}/#/a" for each in stage.filters(rounds)]
    await stage.work.subscribe(stage.a, bad, wire.SubackReason.INVALID_TOPIC_FILTER, "SUB-5")


async def _unsubscribe_in_vain(stage: Stage, rounds: range) -> None:
    not_held = wire.UnsubackReason.NO_SUBSCRIPTION_EXISTED
    await stage.work.unsubscribe(stage.b, stage.filters(rounds), not_held)


async def _ping(stage: Stage, rounds: range) -> None:
    stage.work.send(stage.a, [wire.Pingreq()] * len(rounds))
    await stage.work.replies(stage.a, wire.Pingresp, len(rounds), "CONN-7")


async def _message(stage: Stage, rounds: range) -> None:
    work, b = stage.work, stage.b
    items = stage.items(stage.live, rounds, requests=False, is_kept=work.has(Option.STORED))
    work.publish(stage.a, items)
    if work.has(Option.OVERLAP):  # one copy is only a SHOULD
        await work.settle(stage.a, b)
        first_copies = {content(each): each for each in b.items}
        b.items.clear()
        b.items.extend(first_copies.values())
    await work.expect(b, items, "MSG-1")


async def _unheard(stage: Stage, rounds: range) -> None:
    stage.work.publish(stage.a, stage.items(stage.kept, rounds, requests=False))
    await stage.work.settle(stage.a)


async def _ask(stage: Stage, rounds: range) -> tuple[list[wire.Publish], list[wire.Publish]]:
    sent = stage.items(stage.live, rounds, requests=True)
    return sent, await calls.deliver(stage.work, stage.a, stage.b, sent, "REQ-1")


async def _answer(stage: Stage, rounds: range) -> None:
    _, seen = await _ask(stage, rounds)
    await calls.answer(stage.work, stage.b, stage.a, seen[::-1])


async def _cancel(stage: Stage, rounds: range) -> None:
    await calls.cancel(stage.work, stage.a, stage.b, *await _ask(stage, rounds))


async def _answer_in_vain(stage: Stage, rounds: range) -> None:
    work, a, b = stage.work, stage.a, stage.b
    sent, seen = await _ask(stage, rounds)
    await calls.cancel(work, a, b, sent[::2], seen[::2])
    await calls.answer(work, b, a, seen[1::2])
    work.publish(b, map(work.response, seen))
    await work.expect_nothing(a, b, "REQ-8", "its request was canceled or answered before")


async def _forge(stage: Stage, rounds: range) -> None:
    work, a, b, other = stage.work, stage.a, stage.b, await stage.work.witness()
    sent = stage.items(stage.live, rounds, requests=True)
    forged = [replace(each, response_destination=other.id) for each in sent]
    seen = await calls.deliver(work, a, b, forged, "REQ-1")
    work.send(other, (calls.cancellation(other, each) for each in seen))
    work.send(other, (calls.cancellation(a, each) for each in sent))
    await work.settle(other, b)
    await calls.answer(work, b, a, seen[::2])
    state = wire.RequestState.CANCELED
    work.send(
        a, (wire.Reqack(packet_id=it.packet_id or 0, request_state=state) for it in sent[1::2])
    )
    await calls.expect_states(work, b, seen[1::2], state, "REQ-9")


async def _store(stage: Stage, rounds: range) -> None:
    work, items = stage.work, stage.items(stage.kept, rounds, is_kept=True)
    work.publish(stage.a, items)
    await work.settle(stage.a)
    seen = await calls.fetch(work, stage.b, stage.covering(stage.kept), items)
    await calls.answer(work, stage.b, stage.a, seen)


async def _cancel_stored(stage: Stage, rounds: range) -> None:
    work, items = stage.work, stage.items(stage.kept, rounds, requests=True)
    work.publish(stage.a, items)
    await work.settle(stage.a)
    # The last is fetched, which shows that the store still takes items.
    work.send(stage.a, (calls.cancellation(stage.a, each) for each in items[:-1]))
    await work.settle(stage.a)
    seen = await calls.fetch(work, stage.b, stage.covering(stage.kept), items[-1:], "REQ-5")
    await calls.answer(work, stage.b, stage.a, seen)


async def _forward(stage: Stage, rounds: range) -> None:
    items = stage.items(stage.kept, rounds, requests=False)
    await calls.deliver(stage.work, stage.a, stage.neighbour, items, "MESH-2")


async def _acknowledge(stage: Stage, rounds: range, *, is_asked_for: bool = False) -> None:
    work, neighbour = stage.work, stage.neighbour
    items = stage.items(stage.kept, rounds, requests=False, is_kept=True)
    seen = await calls.deliver(work, stage.a, neighbour, items, "MESH-2")
    if is_asked_for:
        await work.settle(stage.a)
        work.publish(neighbour, work.subscriptions(neighbour, [stage.covering(stage.kept)]))
        seen = await work.expect(neighbour, items, "MESH-6", is_live=False)
    if stage.old:
        seen = stage.old.keep_namesakes(items, seen)
    await calls.acknowledge(work, neighbour, seen)


async def _share_numbers(stage: Stage, rounds: range) -> None:
    """Requests take the PacketIds that the broker gave to messages on the same topics."""
    work, a, rounds = stage.work, stage.a, rounds[::2]
    messages = stage.items(stage.kept, rounds, requests=False, is_kept=True)
    seen = await calls.deliver(work, a, stage.neighbour, messages, "MESH-2")
    topics = {each.packet_id: cast(str, each.topic) for each in seen if each.packet_id}
    requests = [work.item(topics[it], request_id=it) for it in topics if it <= _IDS]
    await calls.deliver(work, a, stage.neighbour, requests, "MESH-5")
    await calls.acknowledge(work, stage.neighbour, seen)
    taken = await calls.fetch(work, stage.b, stage.covering(stage.kept), requests, "MESH-3")
    await calls.answer(work, stage.b, a, taken)


async def _offer(stage: Stage, rounds: range) -> None:
    await _acknowledge(stage, rounds, is_asked_for=True)


async def _ask_afar(stage: Stage, rounds: range) -> None:
    work, neighbour = stage.work, stage.neighbour
    sent = stage.items(stage.kept, rounds, requests=True)
    seen = await calls.deliver(work, stage.a, neighbour, sent, "MESH-5")
    await calls.acknowledge(work, neighbour, seen)
    await calls.answer(work, neighbour, stage.a, seen[::2], "MESH-7")
    await calls.cancel(work, stage.a, neighbour, sent[1::2], seen[1::2], "MESH-8")
    stage.a.replies[wire.Reqack].clear()


async def _message_from_afar(stage: Stage, rounds: range) -> None:
    work, neighbour = stage.work, stage.neighbour
    items = stage.from_afar(stage.items(stage.live, rounds, requests=False, is_kept=True), rounds)
    await calls.deliver(work, neighbour, stage.b, items, "MESH-2")
    due, queue = {(each.packet_id, each.topic) for each in items}, neighbour.replies[wire.Msgack]

    def is_done() -> bool:
        due.difference_update((each.message_id, each.topic) for each in queue)
        queue.clear()
        return not due

    if not await work.lasts(neighbour, is_done):
        raise work.absence(neighbour, "MESH-4", "msgack", f"a MSGACK for {due.pop()}")


async def _request_from_afar(stage: Stage, rounds: range) -> None:
    work, neighbour = stage.work, stage.neighbour
    sent = stage.from_afar(stage.items(stage.live, rounds, requests=True), rounds)
    seen = await calls.deliver(work, neighbour, stage.b, sent, "MESH-5")
    await calls.expect_states(work, neighbour, sent, wire.RequestState.DELIVERED, "MESH-5")
    await calls.answer(work, stage.b, neighbour, seen[::2], "MESH-7")
    await calls.cancel(work, neighbour, stage.b, sent[1::2], seen[1::2], "MESH-8")


class Cycle(NamedTuple):
    play: Callable[[Stage, range], Awaitable[None]]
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
    "unsubscribe": Cycle(_unsubscribe_in_vain, "b ends a filter that it lacks", _FILTERS),
    "ping": Cycle(_ping, "a pings"),
    "unheard": Cycle(_unheard, "a publishes to nobody", _TRAFFIC),
    "forward": Cycle(_forward, "a neighbour gets a message", _TRAFFIC, is_mesh=True),
    "ask-afar": Cycle(
        _ask_afar, "a neighbour takes a request", _TRAFFIC, stores=True, is_mesh=True
    ),
    "message-from-afar": Cycle(
        _message_from_afar, "b gets a neighbour's message", _TRAFFIC, is_mesh=True
    ),
    "request-from-afar": Cycle(
        _request_from_afar, "b gets a neighbour's request", _TRAFFIC, is_mesh=True
    ),
    "subscribe-again": Cycle(_subscribe_again, "a subscribes to one filter", should="SUB-8"),
    "forge": Cycle(_forge, "clients name each other as requester", _TRAFFIC, should="REQ-9"),
    "answer-in-vain": Cycle(
        _answer_in_vain, "b answers a request that has ended", _TRAFFIC, should="REQ-8"
    ),
}


async def run(work: Workload) -> None:
    cycle = work.choose(CYCLES)
    if cycle.should and not work.session.heeds(cycle.should):
        return
    if cycle.is_mesh and not work.has(Option.NEIGHBOUR):
        raise Skip("it has to pose as a neighbour")
    try:
        await _run(work, cycle)
    except Violation as violation:
        violation.rule = cycle.should or violation.rule
        raise


async def _run(work: Workload, cycle: Cycle) -> None:
    work.need_store(3 if cycle.stores else 0)
    stage = Stage(work, await work.client("a"), await work.client("b"))
    a, b = stage.a, stage.b
    old = stage.old = OldItems(stage)
    await work.subscribe(b, [stage.covering(stage.live)])
    if cycle.is_mesh:
        stage.neighbour = await work.neighbour()
        await work.settle(stage.neighbour)
    if work.has(Option.OLD_ITEMS):
        # Most other cycles subscribe to the rounds' topic, and would take the old message too.
        await old.make(on_same_topic=cycle.play in (_acknowledge, _ask_afar, _unheard))
    if work.has(Option.OVERLAP) and cycle.play is _message:
        overlapping = stage.live + "/#" * stage.is_new
        is_held = overlapping == stage.covering(stage.live)
        await work.subscribe(b, [work.topic("live/#") if is_held else overlapping])
    if cycle.is_mesh:
        await old.show_to_the_neighbour()
    window = min(_WINDOW, work.most_stored - 2) if cycle.stores else _WINDOW
    for rounds in work.windows(window, cycle.story):
        await cycle.play(stage, rounds)
    work.session.story[-1] += "; then all that was held, and only that, is still there"
    await work.expect_nothing(b, a, "MSG-1", "it has had all that was published")
    rule = "MESH-5" if cycle.play is _ask_afar else "MESH-3" if cycle.is_mesh else "STORE-1"
    if old.forwarded:
        await calls.acknowledge(work, stage.neighbour, old.forwarded)
    await work.subscribe(b, [work.topic("kept/#"), work.topic("shelf")])
    await work.expect(b, old.stored, rule, is_live=False)
    await work.expect_nothing(b, a, rule, "it is no longer stored")
    await old.check()
    await calls.check_served(work, a, b)
    await calls.check_served(work, await work.client("newcomer"), b)


@dataclass
class OldItems:
    """A subscription, a stored message and an open request, which outlive every round."""

    stage: Stage
    stored: list[wire.Publish] = field(default_factory=list)
    requests: list[wire.Publish] = field(default_factory=list)
    forwarded: list[wire.Publish] = field(default_factory=list)  # to be acknowledged at the end

    async def make(self, *, on_same_topic: bool) -> None:
        work, a, b = self.stage.work, self.stage.a, self.stage.b
        topic = work.topic("old")
        await work.subscribe(b, [topic])
        await work.subscribe(a, [topic + "/a"])
        request = wire.Publish(topic=topic, request=True, packet_id=_OLD_ID, timeout=work.life)
        self.requests = await calls.deliver(work, a, b, [request], "REQ-1")
        if work.most_stored:
            topic = self.stage.kept if on_same_topic else work.topic("shelf")
            self.stored = [wire.Publish(topic=topic, timeout=work.life, payload=b"old")]
            work.send(a, self.stored)
            await work.settle(a)

    async def show_to_the_neighbour(self) -> None:
        work, neighbour = self.stage.work, self.stage.neighbour
        if self.stored:
            await work.expect(neighbour, self.stored, "MESH-2")
            second = [replace(self.stored[0], payload=b"old, and acknowledged last")]
            self.forwarded = await calls.deliver(work, self.stage.a, neighbour, second, "MESH-2")

    def keep_namesakes(
        self, sent: list[wire.Publish], seen: list[wire.Publish]
    ) -> list[wire.Publish]:
        """Those to acknowledge now. One with an old message's number has to outlive its MSGACK."""
        taken = {(each.packet_id, each.topic) for each in self.forwarded}
        pairs = zip(sent, seen, strict=True)
        self.stored += [ours for ours, it in pairs if (it.packet_id, it.topic) in taken]
        return [each for each in seen if (each.packet_id, each.topic) not in taken]

    async def check(self) -> None:
        work, a, b = self.stage.work, self.stage.a, self.stage.b
        if self.requests:
            await calls.answer(work, b, a, self.requests, "REQ-3")
            await calls.deliver(work, a, b, [work.item(work.topic("old"))], "SUB-1")
            await calls.deliver(work, b, a, [work.item(work.topic("old/a"))], "SUB-1")
