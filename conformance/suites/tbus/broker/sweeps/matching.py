"""Every filter against every topic over a few levels, wherever a broker matches the two."""

import itertools
from collections.abc import Sequence

from tbus.codec import wire
from tbus.common.text import quote
from tbus.conformance.engine.case import Stage
from tbus.conformance.engine.harness import given

from ...harness.bus import Bus
from ...harness.client import Client
from ...harness.values import SEPARATORS
from ...registry import case
from ..small_store import limited
from .model import matches
from .rounds import in_batches

_PATHS = [
    wire.LEVEL_SEPARATOR.join(levels)
    for depth in (1, 2, 3)
    for levels in itertools.product(("a", "b", ""), repeat=depth)
    if depth < 3 or levels[0] == "a"
]
_TOPICS = [*_PATHS, "a/b/a/b", *(f"a{each}b" for each in ("", *SEPARATORS))]
_FILTERS = [*(f"{path}/#" for path in _PATHS[:15]), "a.b/#", *_TOPICS]


def _topics(bus: Bus) -> list[str]:
    return _TOPICS[: bus.target.pace.affordable(len(_TOPICS), 0.1)]


async def _expect_matches(
    receiver: Client, sender: Client, topic_filter: str, sent: Sequence[wire.Publish]
) -> dict[str | None, wire.Publish]:
    """What came, by its topic. SUB-9 leaves open whether `a/#` matches `a`."""
    whole = receiver.topic(topic_filter)
    came = await receiver.receive_all([each for each in sent if matches(whole, str(each.topic))])
    await receiver.catch_up(sender)
    came += await receiver.receive_all(
        [each for each in sent if f"{each.topic}/#" == whole and receiver.has(each)]
    )
    receiver.taken.clear()
    receiver.check_no_delivery(because=f"its filter is {quote(whole)}")
    return {each.topic: each for each in came}


@case("SUB-3", each={"client": False}, clients=2, stage=Stage.BANDWIDTH)
@case("SUB-3", each={"neighbour": True}, clients=2, stage=Stage.BANDWIDTH, mesh=True)
async def every_filter_and_topic(bus: Bus, has_high_latency: bool) -> None:
    """Each filter gets the messages that it matches, and no others."""
    subscriber = await bus.client("subscriber")
    sender = await (bus.neighbour() if has_high_latency else bus.client())

    async def turn(filters: Sequence[str]) -> None:
        await subscriber.subscribe(*filters)
        await sender.send(*(sent := [sender.message(topic) for topic in _topics(bus)]))
        await _expect_matches(subscriber, sender, filters[0], sent)
        await subscriber.unsubscribe(filters[0])

    await in_batches(bus, _FILTERS, turn, window=1)


@case("STORE-1", clients=2, stage=Stage.STORE, stored=1)
async def every_filter_and_stored_topic(bus: Bus) -> None:
    """Each filter takes the stored messages that it matches, and no others."""
    _, publisher, subscriber = await limited(bus, wire.DEFAULT_MEMORY_LIMIT)
    life = 3 * bus.item_timeout
    items = [publisher.message(topic, timeout=life) for topic in _topics(bus)]
    await bus.store_all(publisher, items)

    async def turn(filters: Sequence[str]) -> None:
        await subscriber.subscribe(*filters)
        taken = await _expect_matches(subscriber, publisher, filters[0], items)
        await subscriber.unsubscribe(filters[0])
        await bus.store_all(publisher, [each for each in items if each.topic in taken])

    await in_batches(bus, _FILTERS, turn, window=1)


@case("MESH-6", clients=3, stage=Stage.STORE, stored=1, mesh=True)
async def every_filter_of_a_neighbour(bus: Bus) -> None:
    """Each filter of a neighbour fetches the stored messages that it matches, and no others."""
    _, publisher, collector = await limited(bus, wire.DEFAULT_MEMORY_LIMIT)
    life = 3 * bus.item_timeout
    items = [publisher.message(topic, timeout=life) for topic in _topics(bus)]
    neighbour = await bus.neighbour()

    async def store(again: Sequence[wire.Publish]) -> None:
        await bus.store_all(publisher, again)
        with given("MESH-2"):
            await neighbour.receive_all(again)

    async def turn(filters: Sequence[str]) -> None:
        await neighbour.send(neighbour.subscription(filters[0]))
        await collector.catch_up(neighbour)
        fetched = await _expect_matches(neighbour, collector, filters[0], items)
        # Whether they are still stored is for MESH-10 to say, so they are replaced.
        await neighbour.send(*map(neighbour.acknowledgement, fetched.values()))
        await collector.catch_up(neighbour)
        await store([each for each in items if each.topic in fetched])

    await store(items)
    await in_batches(bus, _FILTERS, turn, window=1)
