"""Filling the store: beyond its limit, with large items, and under limits of every spelling."""

import asyncio
import random
from collections.abc import Sequence

from tbus.codec import wire
from tbus.conformance.engine.outcome import Breach, Skip
from tbus.conformance.suites.tbus.harness.describe import describe
from tbus.conformance.suites.tbus.probes.room import ask_room

from ...engine.outcome import Violation
from ..script import Option
from . import exchanges
from .comparing import check_same, content, wrong
from .stream import Stream
from .workload import Workload

_WINDOW = 200
_MOST_REQUESTS = 0xFFF0


async def _set_limit(work: Workload, client: Stream, *limits: int | str) -> None:
    work.session.changed_memory_limit = True
    for limit in limits:
        payload = work.codec.encode_string(str(limit))
        work.send(client, [wire.Publish(topic=wire.MEMORY_LIMIT_TOPIC, payload=payload)])
    await work.settle(client)


async def _store(work: Workload, publisher: Stream, items: Sequence[wire.Publish]) -> None:
    most = max(1, min(_WINDOW, wire.SLOWEST_READER_BYTES // (work.step.size + 100)))
    for start in range(0, len(items), most):
        work.publish(publisher, items[start : start + most])
        await work.settle(publisher)


def _items(work: Workload, numbers: range, base: str = "kept") -> list[wire.Publish]:
    """With MIXED, of every kind, in proportions that depend only on the step."""
    shares = random.Random(work.step.number)
    urgent, asking = shares.choice((0.1, 0.3, 0.7)), shares.choice((0.1, 0.4, 0.8))
    items = []
    for number in numbers:
        rng, is_mixed = random.Random(number), work.has(Option.MIXED)
        asks = rng.random() < asking if is_mixed else work.has(Option.REQUESTS)
        request_id = number + 1 if asks and number < _MOST_REQUESTS else None
        topic = work.topic(f"{base}/{number if work.has(Option.NEW_NAMES) else ''}")
        items.append(work.item(topic, number, request_id=request_id, is_kept=True))
        if is_mixed:
            items[-1].priority = rng.random() < urgent
    return items


def _short_lived(work: Workload, count: int) -> list[wire.Publish]:
    """Of every kind, since each may have a queue and a timer of its own."""
    topic = work.topic("old")
    items = [work.item(topic, request_id=n + 1 if n % 4 > 1 else None) for n in range(count)]
    for number, item in enumerate(items):
        item.timeout, item.priority = 1, number % 2 == 1
    return items


async def _check_live(work: Workload, a: Stream, b: Stream) -> None:
    """What has a subscriber needs no room in the store. `b` is subscribed to `live`."""
    topic = work.topic("live")
    sent = [work.item(topic, is_kept=True), work.item(topic), work.item(topic, request_id=0xFFFF)]
    await exchanges.answer(work, b, a, await exchanges.deliver(work, a, b, sent))


async def _overflow(work: Workload) -> None:
    """`number` is the limit, or 0 for the one that the broker starts with."""
    session, limit = work.session, work.step.number or wire.DEFAULT_MEMORY_LIMIT
    a, b = await work.client("a"), await work.client("b")
    if work.step.number or not work.target.launcher:
        await _set_limit(work, a, 0, limit)
    sent, early = _items(work, range(limit)), limit // 4 * work.has(Option.EXPIRED)
    if work.has(Option.EXPIRED):
        # Live items on both sides of them, so that any order of eviction would take a live one.
        await _store(work, a, sent[:early])
        await _store(work, await work.client("c"), _short_lived(work, limit - early))
        await asyncio.sleep(1 + wire.EXPIRY_GRACE_SECONDS + 0.1)
    await _store(work, a, sent[early:])
    for rounds in work.windows(_WINDOW, f"an item arrives at a full store of {limit:,}"):
        await _store(
            work, a, more := _items(work, range(limit + rounds.start, limit + rounds.stop))
        )
        sent += more
    surely_stored, is_lowered = (
        sent[:limit],
        work.has(Option.LOWERED) and session.checks_should("STORE-9"),
    )
    if is_lowered:
        await _set_limit(work, a, limit := limit // 3)

    await work.subscribe(b, [work.topic("live")])
    await _check_live(work, a, b)
    await work.subscribe(b, [work.topic("kept/#")])
    await work.wait_for(b, lambda: len(b.items) >= limit)
    await work.settle(a, b)
    arrived, count = list(b.items), len(b.items)
    b.items.clear()
    _, dropped = check_same(b.name, sent, arrived, "STORE-1", is_live=False)
    session.coverage.rules.update(("STORE-4", "STORE-5"))
    if count != limit:
        breach = Breach(f"the store holds {limit:,} items", f"{count:,} items")
        raise Violation("STORE-9" if is_lowered else "STORE-4", "count", breach)
    urgent = next((each for each in dropped if each.priority), None)
    if urgent and (ordinary := next((each for each in arrived if not each.priority), None)):
        raise wrong("STORE-5", "priority", f"{describe(urgent)} is kept instead", ordinary)
    gone = set(map(content, dropped))
    evicted = [each for each in surely_stored if each.request and content(each) in gone]
    await exchanges.expect_states(
        work, a, evicted, wire.RequestState.DELETED_FROM_STORAGE, "STORE-6"
    )
    for start in range(0, count, _WINDOW):
        await exchanges.answer(work, b, a, arrived[start : start + _WINDOW])
    for request in {each.priority: each for each in dropped if each.request}.values():
        comparable = (it for it in arrived if not it.request and it.priority == request.priority)
        if other := next(comparable, None):
            expected = f"{describe(request)} is kept instead"
            session.require_should(False, "STORE-7", "messages-first", expected, describe(other))
    _check_order(work, sent, arrived)


def _check_order(work: Workload, sent: list[wire.Publish], arrived: list[wire.Publish]) -> None:
    places = {each.payload: (not each.priority, place) for place, each in enumerate(sent)}
    for ours, theirs in zip(
        sorted(arrived, key=lambda it: places[it.payload]), arrived, strict=True
    ):
        if ours is not theirs:
            work.session.require_should(
                False, "STORE-8", "order", f"{describe(ours)} next", describe(theirs)
            )
            return


async def _volume(work: Workload) -> None:
    """Many large items come out of the store at once, to a reader that may be a moment late."""
    step = work.step
    work.tell(f"{step.repeat:,} items are stored and fetched at once")
    room = await ask_room(work.session) if work.target.reports_room else None
    if room and room.size is not None and room.size < 2 * step.size * step.repeat:
        raise Skip("the store has too few bytes")
    a = await work.client("a")
    if step.repeat > work.most_stored:
        await _set_limit(work, a, step.repeat + wire.DEFAULT_MEMORY_LIMIT)
    await _store(work, a, sent := _items(work, range(step.repeat)))
    b = await (work.neighbour() if work.has(Option.NEIGHBOUR) else work.client("b"))
    await work.listen_for_markers(b)
    b.stall()
    work.send(b, work.subscriptions(b, [work.topic("kept/#")]))
    work.send(b, pings := [wire.Pingreq()] * 10 * work.has(Option.CHATTER))
    await asyncio.sleep(0.05)
    b.resume()
    rule = "MESH-6" if b.is_neighbour else "STORE-1"
    await work.wait_for(b, lambda: len(b.items) >= len(sent))
    arrived = list(b.items)
    await work.expect(b, sent, rule, is_live=False)
    await work.replies(b, wire.Pingresp, len(pings), "CONN-7")
    await work.expect_nothing(b, a, rule, "it has had it")
    work.send(a, (exchanges.cancellation(a, each) for each in sent if each.request))
    if b.is_neighbour:
        await work.settle(a, await work.subscriber(work.topic("kept/#"), name="sweeper"))
    else:
        _check_order(work, sent, arrived)


async def _limits(work: Workload) -> None:
    """Each word in turn is the limit, after a limit of 2."""
    work.tell(f"$memoryLimit is set to {', '.join(map(ascii, work.step.words))}")
    a, b = await work.client("a"), await work.client("b")
    await _set_limit(work, a, 0)
    await work.subscribe(b, [work.topic("live")])
    await _check_live(work, a, b)
    for place, word in enumerate(work.step.words):
        is_number = word.isascii() and word.isdigit()
        if not (is_number or work.session.checks_should("STORE-9")):
            continue
        await _set_limit(work, a, 2, word)
        topic = work.topic(f"kept/{place}")
        await _store(work, a, [work.item(topic, is_kept=True) for _ in range(12)])
        await work.subscribe(b, [topic])
        limit = min(12, int(word) if is_number else 2)
        await work.wait_for(b, lambda: len(b.items) >= limit)  # noqa: B023
        await work.settle(a, b)
        if len(b.items) != limit:
            breach = Breach(f"after {word!a}, {limit} of 12 items are stored", f"{len(b.items)}")
            raise Violation("STORE-4" if is_number else "STORE-9", "limit", breach)
        b.items.clear()


async def run(work: Workload) -> None:
    await work.choose({"overflow": _overflow, "volume": _volume, "limits": _limits})(work)
