"""Turns a cycle that takes and releases something into a case that repeats it."""

import math
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from tbus.codec import wire
from tbus.conformance.engine.case import Stage
from tbus.conformance.engine.harness import given

from ...harness.bus import Bus
from ...harness.client import Client
from ...harness.traffic import MESSAGE, REQUEST, Kind
from ...registry import case
from ..small_store import Store
from ..steps import answer, deliver
from .rounds import PAST, Rounds

WINDOW = 300  # held at once: as many filters as SUB-1/many-filters holds
LONG = PAST[65536]  # for one cycle through each table and counter that a broker is likely to have
OLD_TOPIC = "kept/old"
_LONGEST = 16  # the most that the rounds can take, in multiples of --depth-seconds
_OLD_IDS = 0xFFFF, 0xFFFE
_SPARE_SLOTS = 2  # in the store, for the old items


@dataclass
class Clients:
    """The connections that a cycle uses. `subscriber` holds the filter `t/#`."""

    bus: Bus
    publisher: Client
    subscriber: Client
    others: list[Client] = field(default_factory=list)
    old_items: list[wire.Publish] = field(default_factory=list)  # in the store

    @property
    def neighbour(self) -> Client:
        return next(each for each in self.others if each.is_neighbour)

    def fresh(self, first_level: str, number: int) -> str:
        """A name that no other round uses."""
        return f"{first_level}/{self.bus.round_tag}-{number}"

    def requests(
        self, topic: str, numbers: range, sender: Client | None = None
    ) -> list[wire.Publish]:
        make = partial(
            (sender or self.publisher).message, kind=REQUEST, timeout=self.bus.item_timeout
        )
        return [make(topic, packet_id=number) for number in numbers]

    async def take(self, topic_filter: str, items: Sequence[wire.Publish]) -> list[wire.Publish]:
        """Subscribe, get these from the store and no others, and unsubscribe."""
        subscriber = self.subscriber
        await subscriber.send(subscribe := subscriber.subscription(topic_filter))
        await subscriber.acknowledged([subscribe])
        seen = await subscriber.receive_all(items)
        await subscriber.send(unsubscribe := subscriber.unsubscription(topic_filter))
        await subscriber.acknowledged([unsubscribe])
        if not items:
            await subscriber.catch_up(self.publisher)
        return seen


Cycle = Callable[[Clients, range], Awaitable[None]]


def cycle(
    rule: str,
    *,
    goal: int = PAST[16384],
    window: int = WINDOW,
    reduced_goal: int = PAST[1024],
    singles: int = PAST[64],
    connections: int = 0,
    numbered: bool = False,
    store: bool = False,
    evicts: bool = False,
    mesh: bool = False,
    disruptive: str = "",
    inferred: bool = False,
) -> Callable[[Cycle], Cycle]:
    """Register a case that repeats the cycle: `singles` times by itself, and then in batches
    while one old item of each kind stays alive. A `numbered` one starts with ever-new PacketIds.
    """

    # Only a quick broker goes past these counts. The value is its share of time for that.
    further = {PAST[4096]: 1.0} if goal == LONG else {PAST[1024]: 0.1, PAST[4096]: 0.2}

    def register(turn: Cycle) -> Cycle:
        async def script(bus: Bus) -> None:
            clients = Clients(bus, *await bus.pair("t/#"))
            clients.others += [await bus.neighbour()] if mesh else []
            for client in (clients.publisher, clients.subscriber):
                await client.prepare_markers()
            if store:
                await bus.empty_store(clients.publisher, limit=window + _SPARE_SLOTS)
            most = goal if bus.target.disruptive else min(goal, PAST[4096])
            rounds = Rounds(bus, most, "times")
            play = partial(turn, clients)
            await rounds.run(play, window=1, until=singles, renumber_at=1, share=0.15)
            if store:  # the cycle may have changed it
                await bus.set_memory_limit(clients.publisher, window + _SPARE_SLOTS)
            check_old_items = await _old_items(clients, store=store, priority=evicts)
            until = max(
                bus.min_depth, bus.target.pace.depth(most, most if goal == LONG else reduced_goal)
            )
            # Each goal that the broker has missed so far shrinks the time for the next ones.
            shares = {
                at: share / (1 + bus.target.pace.missed_goals) for at, share in further.items()
            }
            renumber_at = PAST[1024] if numbered else 1
            await rounds.run(
                play, window=window, until=until, renumber_at=renumber_at, further=shares
            )
            bus.target.pace.missed_goals += most == LONG and rounds.done < LONG
            await check_old_items()
            if store:
                await _check_store_count(clients)

        case(
            rule,
            name=f"repeating-{turn.__name__.replace('_', '-')}",
            title=turn.__doc__ or "",
            stage=Stage.STORE if store else Stage.BANDWIDTH,
            clients=4 + connections,
            stored=int(store),
            mesh=mesh,
            repeats=goal,
            disruptive=disruptive,
            inferred=inferred,
        )(script)
        return turn

    return register


async def _old_items(
    clients: Clients, *, store: bool, priority: bool
) -> Callable[[], Awaitable[None]]:
    """A filter, an open request and two stored items. Gives the check that they still work."""
    bus, publisher, subscriber = clients.bus, clients.publisher, clients.subscriber
    timeout = bus.item_timeout + math.ceil(_LONGEST * bus.target.depth_seconds) + 30 * bus.careful
    end = time.monotonic() + timeout
    await subscriber.subscribe("s/old")
    with given("REQ-1"):
        sent = await publisher.request("s/old", packet_id=_OLD_IDS[0], timeout=timeout)
        open_request = await subscriber.receive(sent)
    if store:
        for kind in (Kind(False, priority), Kind(True, priority)):
            number = _OLD_IDS[1] if kind.request else None
            item = await bus.store(
                publisher, OLD_TOPIC, kind=kind, timeout=timeout, packet_id=number
            )
            clients.old_items.append(item)

    async def check() -> None:
        bus.check_in_time(end - bus.target.timeout)
        await deliver(publisher, subscriber, "s/old")
        await answer(subscriber, open_request, publisher)
        if store:
            bus.published += clients.old_items
            _, request = await clients.take(OLD_TOPIC, clients.old_items)
            await answer(subscriber, request, publisher)
        await subscriber.expect_nothing(after=publisher)
        await deliver(await bus.client("newcomer"), subscriber, "t/last")

    return check


async def _check_store_count(clients: Clients) -> None:
    """A count of stored items that has drifted either way shows as a wrong limit."""
    bus, limit = clients.bus, 3
    await clients.subscriber.subscribe("#")
    await clients.subscriber.unsubscribe("#")
    await bus.set_memory_limit(clients.publisher, limit)
    store = Store(bus, clients.publisher, await bus.client("collector"))
    await clients.subscriber.unsubscribe("t/#")
    with given("STORE-4"):
        await store.expect_count(await store.put(*[MESSAGE] * (limit + 2)), limit)
