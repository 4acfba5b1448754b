"""Several connections that act in the same instant, which a broker with threads serves at once."""

import asyncio
from collections.abc import Awaitable, Callable

from tbus.codec import wire
from tbus.conformance.engine.outcome import Breach, ServerFull

from ...engine.outcome import Violation
from ..script import Option
from . import exchanges
from .comparing import check_same
from .stream import Stream
from .workload import Workload

_RACERS = 3
_BATCH = 60


def _gather(streams: list[Stream], into: Stream) -> None:
    for stream in streams:
        if stream is not into:
            into.items.extend(stream.items)
            stream.items.clear()


async def _twins(work: Workload, a: Stream, racers: list[Stream], topic: str) -> None:
    client_id = work.session.client_id(work.payload().decode())
    twins = [await work.socket("twin", client_id) for _ in racers]
    for twin in twins:
        work.send_connect(twin)
    reasons = [int((await work.connack(twin)).reason) for twin in twins]
    if wire.ConnackReason.CLIENT_LIMIT_REACHED in reasons:
        raise ServerFull
    if sorted(reasons) != [0, *[wire.ConnackReason.CLIENT_ID_IN_USE] * (len(twins) - 1)]:
        raise Violation("CONN-3", "twins", Breach("one CONNACK 0, and 132 else", f"{reasons}"))
    winner = twins.pop(reasons.index(0))
    for twin in twins:
        twin.close()
    await exchanges.check_served(work, winner, a)
    await work.leave(winner)


async def _fetch(work: Workload, a: Stream, racers: list[Stream], topic: str) -> None:
    work.need_store()
    items = [work.item(topic, n, is_kept=True) for n in range(min(_BATCH, work.most_stored))]
    work.publish(a, items)
    await work.settle(a)
    sent = [work.subscriptions(each, [topic]) for each in racers]
    for racer, packets in zip(racers, sent, strict=True):
        work.send(racer, packets)
    for racer, packets in zip(racers, sent, strict=True):
        await work.expect_reason(racer, packets, 0, "SUB-1")
    await work.wait_for(racers[0], lambda: sum(len(each.items) for each in racers) >= len(items))
    for racer in racers:
        await work.settle(a, racer)
        await work.unsubscribe(racer, [topic])
    _gather(racers, racers[0])
    await work.expect(racers[0], items, "STORE-1", is_live=False)
    await work.expect_nothing(racers[0], a, "STORE-1", "another subscriber has had it")


async def _store(work: Workload, a: Stream, racers: list[Stream], topic: str) -> None:
    """Each item is either stored before the SUBSCRIBE or delivered after it."""
    work.need_store()
    items = [work.item(topic, n, is_kept=True) for n in range(min(_BATCH, work.most_stored))]
    reader, sent = racers[0], work.subscriptions(racers[0], [topic])
    work.publish(a, items[: len(items) // 2])
    work.send(reader, sent)
    work.publish(a, items[len(items) // 2 :])
    await work.expect_reason(reader, sent, 0, "SUB-1")
    await work.expect(reader, items, "STORE-1", is_live=False)
    await work.expect_nothing(reader, a, "STORE-1", "it has had it")
    await work.unsubscribe(reader, [topic])


async def _churn(work: Workload, a: Stream, racers: list[Stream], topic: str) -> None:
    """Others take and end the same filter, and one drops out, while two publish to `a`."""
    *publishers, resubscriber = racers
    topic_filter = topic + "/#" * work.has(Option.WILDCARD)
    topic += "/z" * work.has(Option.WILDCARD)
    passer = await work.subscriber(topic_filter, name="passer")
    await work.subscribe(a, [topic_filter])
    batches = [[work.item(topic, n) for n in range(_BATCH)] for _ in publishers]
    taking = work.subscriptions(resubscriber, [topic_filter] * _BATCH)
    giving = [wire.Unsubscribe(packet_id=it.packet_id, topic_filter=topic_filter) for it in taking]
    work.send(resubscriber, (each for pair in zip(taking, giving, strict=True) for each in pair))
    for publisher, batch in zip(publishers, batches, strict=True):
        work.publish(publisher, batch)
    await work.leave(passer, work.step.ending)
    passer.close()
    await work.expect_reason(resubscriber, taking, 0, "SUB-1")
    await work.expect_reason(resubscriber, giving, 0, "SUB-6")
    await work.wait_for(a, lambda: len(a.items) >= sum(map(len, batches)))
    arrived = list(a.items)
    await work.expect(a, [each for batch in batches for each in batch], "MSG-1", is_live=False)
    for batch in batches:
        own = {each.payload for each in batch}
        seen = [each for each in arrived if each.payload in own]
        check_same(a.name, batch, seen, "MSG-1", is_live=True)
    await work.unsubscribe(a, [topic_filter])
    resubscriber.items.clear()


async def _requests(work: Workload, a: Stream, racers: list[Stream], topic: str) -> None:
    """Several clients use the same PacketIds at once."""
    await work.subscribe(a, [topic])
    batches = [[work.item(topic, n, request_id=n + 1) for n in range(_BATCH)] for _ in racers]
    for racer, batch in zip(racers, batches, strict=True):
        work.publish(racer, batch)
    seen = await work.expect(a, [it for batch in batches for it in batch], "REQ-1", is_live=False)
    responses = [work.response(each) for each in seen]
    work.publish(a, sorted(responses, key=lambda each: -(each.packet_id or 0)))
    for place, racer in enumerate(racers):
        await work.expect(racer, responses[place * _BATCH :][:_BATCH], "REQ-3")
    await work.unsubscribe(a, [topic])


RACES: dict[str, tuple[Callable[[Workload, Stream, list[Stream], str], Awaitable[None]], str]] = {
    "twins": (_twins, "three connections ask for one id at once"),
    "fetch": (_fetch, "three clients subscribe to stored items at once"),
    "store": (_store, "a client subscribes while another publishes with a Timeout"),
    "churn": (_churn, "two clients publish while others subscribe, unsubscribe and leave"),
    "requests": (_requests, "three clients request at once"),
}


async def run(work: Workload) -> None:
    race, story = work.choose(RACES)
    a = await work.client("a")
    racers = [await work.client(name) for name in "bcd"[:_RACERS]]
    for (number,) in work.windows(1, story):
        await race(work, a, racers, work.topic(f"r{number}"))
        await asyncio.sleep(0)
