"""STORE-4, STORE-9 and STORE-11: the limit of the store."""

from dataclasses import replace

from tbus.codec import wire
from tbus.conformance.engine.case import Stage
from tbus.conformance.engine.harness import given
from tbus.conformance.engine.outcome import Breach

from ..harness.bus import Bus
from ..harness.traffic import (
    KINDS,
    MESSAGE,
    PRIORITY_MESSAGE,
    PRIORITY_REQUEST,
    REQUEST,
    Kind,
    Verbatim,
)
from ..probes.room import ask_room
from ..registry import Feature, case
from .small_store import Store, limited
from .steps import wait_for_expiry

STORE = Stage.STORE
_MEASURABLE_LIMIT = 1200


@case("STORE-4", stage=STORE, stored=1, proves=Feature.DEFAULT_MEMORY_LIMIT)
async def default_limit(bus: Bus) -> None:
    """A broker whose limit nobody has set stores 500 items. This runs before any case sets one."""
    store = Store(bus, *await bus.clients("publisher", "collector"))
    store.collector.link.gets_all_traffic = True
    await store.collector.subscribe(Verbatim(wire.WILDCARD))  # takes what others left behind
    await store.collector.unsubscribe(Verbatim(wire.WILDCARD))
    items = await store.put(*[MESSAGE] * _MEASURABLE_LIMIT)
    count = len(await store.collect(items, at_least=1))
    if count < wire.DEFAULT_MEMORY_LIMIT:
        await bus.poll(lambda: None, 3 * bus.slack)
        count = len(store.collector.deliveries())
    if count != wire.DEFAULT_MEMORY_LIMIT:
        bus.target.memory_limit = count if count < len(items) else bus.target.memory_limit
        doubt = (
            "" if bus.target.launcher else " (if $memoryLimit was set before, restart the broker)"
        )
        expected = f"{wire.DEFAULT_MEMORY_LIMIT} of {len(items)} messages are stored"
        raise Breach(expected, f"{count}{doubt}")


@case("STORE-4", each={"3": "3"}, stage=STORE, stored=1, proves=Feature.MEMORY_LIMIT)
@case(
    "STORE-4",
    each={"1": "1", "12": "12", "leading-zeros": "010", "600": "600"},
    stage=STORE,
    stored=1,
)
async def limit_is_exact(bus: Bus, limit: str) -> None:
    """The store holds as many messages as the limit says."""
    store = await limited(bus, limit)
    await store.expect_count(await store.put(*[MESSAGE] * (int(limit) + 3)), int(limit))


@case("STORE-4", each={"65537": 65537, "million": 1_000_000}, stage=STORE, stored=1)
async def large_limit(bus: Bus, limit: int) -> None:
    """A large limit replaces a small one."""
    store = await limited(bus, 2)
    await bus.set_memory_limit(store.publisher, limit)
    await store.expect_count(await store.put(*[MESSAGE] * 5), 5)


_MIXES = {
    "requests": [REQUEST] * 4,
    "priority-messages": [PRIORITY_MESSAGE] * 4,
    "messages-and-requests": [MESSAGE, REQUEST, MESSAGE, REQUEST],
    "both-priorities": [MESSAGE, MESSAGE, PRIORITY_MESSAGE, PRIORITY_REQUEST],
}


@case("STORE-4", each=_MIXES, stage=STORE, stored=1)
async def one_limit_for_all_kinds(bus: Bus, kinds: list[Kind]) -> None:
    """Messages and requests of both priorities share the limit."""
    store = await limited(bus, 2)
    await store.expect_count(await store.put(*kinds), 2)


@case("STORE-4", stage=STORE, stored=1)
async def one_limit_for_all_clients(bus: Bus) -> None:
    """The limit spans publishers and topics, and stays when the client that set it leaves."""
    setter, one, other = await bus.clients("setter", "publisher", "publisher")
    await bus.empty_store(setter, limit=3)
    await setter.go_offline()
    items = [await bus.store(each, f"t/{n}") for n, each in enumerate((one, other, one, other))]
    collector = await bus.subscriber("t/#", name="collector")
    await Store(bus, one, collector).expect_count(items, 3)


@case("STORE-4", stage=STORE, stored=1, inferred=True)
async def responses_count(bus: Bus) -> None:
    """A stored response counts towards the limit."""
    store = await limited(bus, 2)
    requester, response = await store.put_response()
    items = await store.put(REQUEST, REQUEST)
    kept = await store.collect(items, at_least=1)
    successor = await bus.reconnect(requester)
    await successor.catch_up(store.collector)
    if len(kept) == len(items) and successor.has(response):
        raise Breach("2 of the 3 items are stored", "3")


@case("STORE-4", stage=STORE, stored=1, inferred=True)
async def zero_stores_nothing(bus: Bus) -> None:
    """At limit 0 no kind of item is stored, and live messages still flow."""
    store = await limited(bus, 0)
    requester, _ = await store.put_response()
    await store.expect_count(await store.put(*KINDS.values()), 0)
    await store.collector.receive(await store.publisher.publish("t", timeout=bus.item_timeout))
    successor = await bus.reconnect(requester)
    await successor.expect_nothing(after=store.collector, because="the limit is 0")


@case("STORE-4", each={"priority": False, "in-bulk": True}, stage=STORE, stored=1)
async def limit_set_another_way(bus: Bus, in_bulk: bool) -> None:
    """The limit is set by a priority message, and from inside a BULK."""
    store = await limited(bus, 1)
    message = bus.limit_message(store.publisher, 3)
    message.priority = not in_bulk
    await store.publisher.send(wire.Bulk(packets=[message]) if in_bulk else message)
    await bus.settle(store.publisher)
    await store.expect_count(await store.put(*[MESSAGE] * 4), 3)


@case(
    "STORE-4",
    each={"delivery": "delivery", "cancel": "cancel", "response": "response"},
    stage=STORE,
    stored=1,
)
@case("STORE-4", each={"expiry": "expiry"}, stage=STORE, stored=1, seconds=2.2)
async def place_is_free_again(bus: Bus, after: str) -> None:
    """An item that has left the store no longer counts towards the limit."""
    store = await limited(bus, 2)
    publisher, collector = store.publisher, store.collector
    if after == "response":
        requester, response = await store.put_response(PRIORITY_REQUEST)
        with given("REQ-6"):
            await (await bus.reconnect(requester)).receive(response)
    else:
        timeout = 1 if after == "expiry" else None
        old = await bus.store(publisher, "old", kind=PRIORITY_REQUEST, timeout=timeout)
        if after == "delivery":
            await collector.subscribe("old")
            with given("STORE-1"):
                await collector.receive(old)
        elif after == "cancel":
            await publisher.cancel(old)
        else:
            await wait_for_expiry(bus, 1)
    await store.expect_count(await store.put(MESSAGE, MESSAGE), 2)


@case("STORE-9", each={"to-2": 2, "to-0": 0}, stage=STORE, stored=1)
async def lowering_evicts_at_once(bus: Bus, limit: int) -> None:
    """A lower limit evicts down to it, with no further arrival."""
    store = await limited(bus, 5)
    items = await store.put(MESSAGE, REQUEST, MESSAGE, PRIORITY_MESSAGE, MESSAGE)
    await bus.set_memory_limit(store.publisher, limit)
    await store.expect_count(items, limit)


_NO_NUMBERS: dict[str, str | bytes] = {
    "letters": "many",
    "empty-string": "",
    "negative": "-1",
    "digit-then-letter": "1x",
    "no-payload": b"",
    "no-length": b"1",
    "bad-utf8": b"\x02\xff1",
}


@case("STORE-9", each=_NO_NUMBERS, stage=STORE, stored=1)
async def no_number_changes_nothing(bus: Bus, payload: str | bytes) -> None:
    """The limit and the stored items stay as they were."""
    store = await limited(bus, 3)
    items = await store.put(MESSAGE, MESSAGE)
    # Whether its sender stays connected is not the point, so it is another client.
    setter = await bus.client("setter")
    setter.link.may_be_closed = True
    await store.publisher.subscribe("marker")
    marker = setter.message("marker")
    await setter.send(bus.limit_message(setter, payload), marker)
    await bus.poll(lambda: setter.link.closed or store.publisher.has(marker) or None, bus.slack)
    await store.expect_count(items + await store.put(MESSAGE, MESSAGE), 3)


@case("STORE-9", each={"number": "7", "no-number": "many"}, clients=4, stage=STORE, stored=1)
async def limit_message_goes_nowhere(bus: Bus, limit: str) -> None:
    """A message to `$memoryLimit` reaches no subscriber and no neighbour, and is not stored."""
    setter, present, later = await bus.clients("setter", "present", "later")
    neighbours = [await bus.neighbour()] if bus.has_mesh else []
    topic = Verbatim(wire.MEMORY_LIMIT_TOPIC)
    for client in (present, later):
        await client.send(client.subscription(topic))
        await client.expect(wire.Suback)
        if client is present:
            await setter.send(replace(bus.limit_message(setter, limit), timeout=bus.item_timeout))
        await client.catch_up(setter)
        await client.send(client.unsubscription(topic))
    for neighbour in neighbours:
        await neighbour.catch_up(setter)
    for client in (present, later, *neighbours):
        client.rule_out(wire.Publish, topic=str(topic))


@case("STORE-11", clients=1)
async def room(bus: Bus) -> str:
    """Whether the broker says how much room its store has."""
    says = "does not say" if await ask_room(bus) is None else "says"
    return f"{says} how much room its store has"
