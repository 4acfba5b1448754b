"""MESH-2 to MESH-4: messages across the mesh."""

from dataclasses import replace

from tbus.codec import wire
from tbus.conformance.engine.case import Stage, cross
from tbus.conformance.engine.harness import given, judging
from tbus.conformance.engine.outcome import Breach

from ..harness.bus import Bus, together
from ..harness.describe import describe
from ..harness.traffic import MESSAGES, Kind, Verbatim
from ..registry import Feature, case
from .mesh_steps import expect_deleted, expect_stored
from .steps import NON_ASCII, U16_EDGES, deliver

MESH = Stage.MESH


@case(
    "MESH-2",
    each={"to-a-neighbour": True, "from-a-neighbour": False},
    clients=2,
    stage=MESH,
    proves=Feature.FORWARDING,
)
async def message_crosses(bus: Bus, outward: bool) -> None:
    """A message passes between a client and a neighbour."""
    client, neighbour = await bus.subscriber("in", name="client"), await bus.neighbour()
    await (deliver(client, neighbour, "out") if outward else deliver(neighbour, client, "in"))


@case(
    "MESH-2",
    each=cross({"unheard": "other", "heard-locally": "t"}, MESSAGES),
    clients=5,
    stage=MESH,
    stored=1,
)
async def forwarded_to_every_neighbour(bus: Bus, row: tuple[str, Kind]) -> None:
    """Three neighbours each get a client's message once, whether it was heard or stored here."""
    topic_filter, kind = row
    publisher, _ = await bus.pair(topic_filter)
    neighbours = await together(bus.neighbour() for _ in range(3))
    sent = [
        await publisher.publish("t", kind=kind, timeout=each) for each in (None, bus.item_timeout)
    ]
    for neighbour in neighbours:
        await neighbour.receive_all(sent)
        await neighbour.expect_no_copy(after=publisher)


@case("MESH-2", clients=2, stage=MESH)
async def bulk_and_dollar_topics_are_forwarded(bus: Bus) -> None:
    """Messages from inside a BULK, and on other `$` topics, are forwarded too."""
    publisher, neighbour = await bus.client(), await bus.neighbour()
    sent = [publisher.message("t"), publisher.message("t")]
    await publisher.send(wire.Bulk(packets=[*sent]))
    sent.append(await publisher.publish(Verbatim(f"${bus.namespace}")))
    await neighbour.receive_all(sent)


@case("MESH-2", stage=MESH)
async def neighbour_joins_a_flowing_topic(bus: Bus) -> None:
    """A new neighbour gets the messages from then on."""
    publisher, early = await bus.client(), await bus.neighbour()
    await deliver(publisher, early)
    await deliver(publisher, await bus.neighbour())


@case("MESH-2", each=cross({"heard": "t", "unheard": "other"}, MESSAGES), clients=4, stage=MESH)
async def neighbours_message_goes_no_further(bus: Bus, row: tuple[str, Kind]) -> None:
    """It reaches each local subscriber, and neither another neighbour nor its sender."""
    topic_filter, kind = row
    subscribers = await together(bus.subscriber(topic_filter) for _ in range(2))
    origin, other = await bus.neighbour(), await bus.neighbour()
    sent = [await origin.publish("t", kind=kind, packet_id=each) for each in (None, 7)]
    for subscriber in subscribers:
        await subscriber.receive_all(sent if topic_filter == "t" else [])
        await subscriber.expect_nothing(after=origin, because="no other message matches")
        await subscriber.expect_no_copy(after=origin)
    for neighbour in (other, origin):
        await neighbour.expect_nothing(after=subscribers[0], because="it came from a neighbour")


@case(
    "MESH-2",
    each=cross({"with-packet-id": 7, "without": None}, MESSAGES),
    clients=2,
    stage=MESH,
    stored=1,
)
async def neighbours_message_is_not_stored(bus: Bus, row: tuple[int | None, Kind]) -> None:
    """A neighbour's message with a Timeout that nobody takes is gone."""
    packet_id, kind = row
    subscriber, neighbour = await bus.client("subscriber"), await bus.neighbour()
    await neighbour.publish("t", kind=kind, timeout=bus.item_timeout, packet_id=packet_id)
    await subscriber.catch_up(neighbour)
    await subscriber.subscribe("t")
    await subscriber.expect_nothing(after=neighbour, because="its origin stores it")


@case("MESH-3", each=MESSAGES, stage=MESH, stored=1)
async def msgack_deletes_the_stored_message(bus: Bus, kind: Kind) -> None:
    """A stored message is forwarded with a PacketId, and MSGACK with that number deletes it."""
    publisher, neighbour = await bus.client(), await bus.neighbour()
    item = await bus.store(publisher, "t", kind=kind)
    await neighbour.send(neighbour.acknowledgement(await neighbour.receive(item)))
    await expect_deleted(bus, publisher, neighbour)


_UNSTORED = {"no-timeout": ("other", None), "timeout-0": ("other", 0), "delivered": ("t", 9)}


@case("MESH-3", each=_UNSTORED, stage=MESH, inferred=True)
async def other_messages_have_no_packet_id(bus: Bus, row: tuple[str, int | None]) -> None:
    """A message that was not stored is forwarded without a PacketId."""
    topic_filter, timeout = row
    publisher, _ = await bus.pair(topic_filter)
    neighbour = await bus.neighbour()
    with given("MESH-2"):
        seen = await neighbour.receive(await publisher.publish("t", timeout=timeout))
    if seen.packet_id is not None:
        raise Breach("no PacketId, as the message is not stored", describe(seen))


@case("MESH-3", each={"first": 0, "middle": 1, "last": 2}, stage=MESH, stored=3)
async def msgack_deletes_that_message_only(bus: Bus, position: int) -> None:
    """Of three stored messages on one topic, the other two stay."""
    publisher, neighbour = await bus.client(), await bus.neighbour()
    items = [publisher.message("t", timeout=bus.item_timeout) for _ in range(3)]
    await bus.store_all(publisher, items)
    seen = await neighbour.receive_all(items)
    await neighbour.send(neighbour.acknowledgement(seen[position]))
    del items[position]
    subscriber = await expect_stored(bus, publisher, neighbour, *items)
    await subscriber.expect_nothing(after=publisher, because="the third was acknowledged")


@case("MESH-3", stage=Stage.STORE, stored=1, mesh=True)
async def many_stored_messages_have_their_own_numbers(bus: Bus) -> None:
    """Of 300 stored messages, all but the last are acknowledged, and that one stays."""
    publisher, neighbour = await bus.client(), await bus.neighbour()
    await bus.empty_store(publisher, limit=400)
    items = [publisher.message("t", timeout=bus.item_timeout) for _ in range(300)]
    await bus.store_all(publisher, items)
    await neighbour.send(*map(neighbour.acknowledgement, await neighbour.receive_all(items[:-1])))
    subscriber = await expect_stored(bus, publisher, neighbour, items[-1])
    await subscriber.expect_nothing(after=publisher, because="the others were acknowledged")


@case("MESH-3", each={"first": 0, "second": 1}, clients=4, stage=MESH, stored=1)
async def any_neighbour_may_acknowledge(bus: Bus, which: int) -> None:
    """One MSGACK of two is enough, and the other's late one does no harm."""
    publisher = await bus.client()
    neighbours = [await bus.neighbour(), await bus.neighbour()]
    item = await bus.store(publisher, "t")
    acknowledgements = [each.acknowledgement(await each.receive(item)) for each in neighbours]
    await neighbours[which].send(acknowledgements[which])
    await expect_deleted(bus, publisher, neighbours[which])
    await neighbours[1 - which].send(acknowledgements[1 - which])
    with judging():
        await publisher.catch_up(neighbours[1 - which])


@case("MESH-3", stage=MESH, stored=1)
@case("STORE-1", stage=MESH, stored=1)
async def stays_without_its_msgack(bus: Bus) -> None:
    """A forwarded message stays stored, and a MSGACK with another number does not delete it."""
    publisher, neighbour = await bus.client(), await bus.neighbour()
    item = await bus.store(publisher, "t")
    seen = await neighbour.receive(item)
    another_number = (seen.packet_id or 0) ^ 0x8000
    await neighbour.send(neighbour.acknowledgement(replace(seen, packet_id=another_number)))
    await expect_stored(bus, publisher, neighbour, item)


@case(
    "MESH-4",
    each=cross({"exact": ("t", "t"), "wildcard": ("a/#", f"a/{NON_ASCII}")}, MESSAGES),
    clients=2,
    stage=MESH,
)
async def delivery_is_acknowledged(bus: Bus, row: tuple[tuple[str, str], Kind]) -> None:
    """Each delivered message gets a MSGACK with its number and its topic."""
    (topic_filter, topic), kind = row
    _, neighbour = await bus.subscriber(topic_filter), await bus.neighbour()
    for packet_id in U16_EDGES:
        await neighbour.publish(topic, kind=kind, timeout=bus.item_timeout, packet_id=packet_id)
    for packet_id in U16_EDGES:
        await neighbour.find(wire.Msgack, message_id=packet_id, topic=neighbour.topic(topic))


@case("MESH-4", stage=MESH)
async def acknowledged_without_timeout_and_to_its_sender(bus: Bus) -> None:
    """The PacketId alone asks for a MSGACK, which goes to the neighbour that sent the message."""
    subscriber = await bus.subscriber("t")
    neighbours = [await bus.neighbour(), await bus.neighbour()]
    for packet_id, neighbour in enumerate(neighbours, 7):
        await neighbour.publish("t", packet_id=packet_id)
        await neighbour.find(wire.Msgack, message_id=packet_id)
    await neighbours[0].catch_up(subscriber)
    neighbours[0].rule_out(wire.Msgack, message_id=8)


@case("MESH-4", each={"never-subscribed": False, "unsubscribed": True}, clients=2, stage=MESH)
async def no_delivery_no_msgack(bus: Bus, was_subscribed: bool) -> None:
    """A message that nobody here took gets no MSGACK."""
    client, neighbour = await bus.subscriber("other", name="client"), await bus.neighbour()
    if was_subscribed:
        await client.subscribe("t")
        await client.unsubscribe("t")
    for packet_id, kind in enumerate(MESSAGES.values(), 7):
        await neighbour.publish("t", kind=kind, timeout=bus.item_timeout, packet_id=packet_id)
    await client.catch_up(neighbour)
    await neighbour.catch_up(client)
    neighbour.rule_out(wire.Msgack, topic=neighbour.topic("t"))
