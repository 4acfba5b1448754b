"""MESH-6 and MESH-10: a neighbour's SUBSCRIBE, and what it leaves in the store."""

from tbus.codec import wire
from tbus.conformance.engine.case import Stage, cross
from tbus.conformance.engine.harness import given, judging
from tbus.conformance.engine.outcome import Breach

from ..harness.bus import Bus, together
from ..harness.describe import describe
from ..harness.traffic import KINDS, PLAIN_KINDS, Kind
from ..registry import case
from .mesh_steps import expect_deleted, expect_stored, fetch
from .steps import DEPARTURES, NON_ASCII, answer, deliver, open_request, wait_for_expiry

MESH = Stage.MESH


@case(
    "MESH-6", each={"exact": "t", "wildcard": "a/#", "non-ascii": NON_ASCII}, clients=4, stage=MESH
)
async def subscribe_is_forwarded(bus: Bus, topic_filter: str) -> None:
    """Every neighbour gets each client's SUBSCRIBE, and no UNSUBSCRIBE."""
    neighbours = await together(bus.neighbour() for _ in range(2))
    for _ in range(2):
        subscriber = await bus.subscriber(topic_filter)
        for neighbour in neighbours:
            await neighbour.find(wire.Subscribe, topic_filter=subscriber.topic(topic_filter))
    await subscriber.unsubscribe(topic_filter)
    for neighbour in neighbours:
        await neighbour.catch_up(subscriber)
        neighbour.rule_out(wire.Unsubscribe)


@case("MESH-6", stage=MESH, stored=1)
async def subscribe_is_forwarded_despite_a_local_item(bus: Bus) -> None:
    """A SUBSCRIBE that finds something in the local store is forwarded all the same."""
    publisher, subscriber = await bus.clients("publisher", "subscriber")
    await bus.store(publisher, "t")
    neighbour = await bus.neighbour()
    await subscriber.subscribe("t")
    await neighbour.find(wire.Subscribe, topic_filter=subscriber.topic("t"))


@case("MESH-6", each=PLAIN_KINDS, clients=4, stage=MESH, stored=1)
async def neighbours_subscribe_registers_nothing(bus: Bus, kind: Kind) -> None:
    """It is not passed on, and later items are still stored and are forwarded once."""
    publisher = await bus.client()
    neighbour, other = await bus.neighbour(), await bus.neighbour()
    await neighbour.send(neighbour.subscription("t"))
    await publisher.catch_up(neighbour)
    item = await bus.store(publisher, "t", kind=kind)
    with given("MESH-5" if kind.request else "MESH-2"):
        await together(each.receive(item) for each in (neighbour, other))
    await neighbour.expect_no_copy(after=publisher)
    other.rule_out(wire.Subscribe, topic_filter=other.topic("t"))
    await expect_stored(bus, publisher, neighbour, item)


@case("MESH-6", each=KINDS, stage=MESH, stored=2)
async def neighbours_subscribe_is_answered(bus: Bus, kind: Kind) -> None:
    """A neighbour's SUBSCRIBE gets each matching stored item."""
    publisher = await bus.client()
    items = [publisher.message("t", kind=kind, timeout=bus.item_timeout) for _ in range(2)]
    await bus.store_all(publisher, items)
    neighbour = await bus.neighbour()
    await neighbour.send(neighbour.subscription("t"))
    await neighbour.receive_all(items)


@case(
    "MESH-6",
    each={"forwarded-before": True, "never-forwarded": False},
    stage=MESH,
    stored=1,
    inferred=True,
)
async def answer_has_the_packet_id(bus: Bus, was_forwarded: bool) -> None:
    """A stored message comes with the PacketId it was forwarded with, and MSGACK deletes it."""
    publisher = await bus.client()
    neighbour = await bus.neighbour() if was_forwarded else None
    item = await bus.store(publisher, "t")
    with given("MESH-3"):
        first = neighbour and neighbour.acknowledgement(await neighbour.receive(item))
    neighbour = neighbour or await bus.neighbour()
    with judging():
        seen = await fetch(neighbour, item)
        acknowledgement = neighbour.acknowledgement(seen)
    if first and first != acknowledgement:
        raise Breach(f"the PacketId that {describe(first)} would answer", describe(seen))
    await neighbour.send(acknowledgement)
    await expect_deleted(bus, publisher, neighbour)


@case("STORE-3", each=PLAIN_KINDS, stage=MESH, stored=1, seconds=2.2, inferred=True)
async def expired_item_is_not_given_to_a_neighbour(bus: Bus, kind: Kind) -> None:
    """A neighbour's SUBSCRIBE gets no item whose Timeout is over."""
    publisher = await bus.client()
    await bus.store(publisher, "t", kind=kind, timeout=1)
    await wait_for_expiry(bus, 1)
    neighbour = await bus.neighbour()
    await neighbour.send(neighbour.subscription("t"))
    await publisher.catch_up(neighbour)
    await neighbour.expect_nothing(after=publisher, because="it has expired")


@case("MESH-10", each=cross({"stays": "", "leaves": "close"}, PLAIN_KINDS), stage=MESH, stored=1)
async def unacknowledged_answer_stays_stored(bus: Bus, row: tuple[str, Kind]) -> None:
    """An item that a neighbour fetched and did not acknowledge goes to a local subscriber."""
    how, kind = row
    publisher = await bus.client()
    item = await bus.store(publisher, "t", kind=kind)
    neighbour = await bus.neighbour()
    with given("MESH-6"):
        await fetch(neighbour, item)
    if how:
        await neighbour.go_offline(how)
    await expect_stored(bus, publisher, publisher if how else neighbour, item)


@case("MESH-10", each=DEPARTURES, clients=4, stage=MESH, stored=1)
async def losing_a_neighbour(bus: Bus, how: str) -> None:
    """Subscriptions, requests and stored items go on, also a response for the lost neighbour."""
    requester, responder, _, seen = await open_request(bus)
    neighbour = await bus.neighbour()
    item = await bus.store(requester, "t")
    await neighbour.send(request := neighbour.forwarded_request("service"))
    with given("MESH-5"):
        orphan = await responder.receive(request)
    await neighbour.go_offline(how)
    with judging():
        await answer(responder, seen, requester)
        await deliver(requester, responder, "service")
        await responder.subscribe("t")
        await responder.receive(item)
        bus.offline_ids.add(orphan.response_destination or "")
        await responder.respond(orphan)
        await requester.catch_up(responder)
