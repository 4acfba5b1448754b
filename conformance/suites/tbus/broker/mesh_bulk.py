"""MESH-9, MESH-11 and MESH-12: BULK between brokers, and the mesh's free choices."""

from tbus.codec import wire
from tbus.conformance.engine.case import Stage
from tbus.conformance.engine.harness import given, judging

from ..harness.bus import Bus
from ..harness.client import Client
from ..harness.traffic import MESSAGE, REQUEST, Kind
from ..registry import case
from .mesh_steps import fetch, rule_of
from .steps import DELIVERED, deliver

MESH = Stage.MESH


@case("MESH-9", clients=2, stage=MESH)
async def bulk_of_messages(bus: Bus) -> None:
    """The messages of a neighbour's BULK arrive in order, and stay a neighbour's."""
    subscriber, neighbour = await bus.subscriber("t"), await bus.neighbour()
    sent = [neighbour.message("t") for _ in range(3)]
    await neighbour.send(wire.Bulk(packets=[]), wire.Bulk(packets=[*sent]))
    await subscriber.receive_in_order(sent)
    with given("MESH-2"):
        await neighbour.expect_nothing(after=subscriber, because="it came from a neighbour")


@case("MESH-9", clients=2, stage=MESH)
async def bulk_is_acknowledged(bus: Bus) -> None:
    """A numbered message and a request in a neighbour's BULK get their acknowledgements."""
    _, neighbour = await bus.subscriber("t"), await bus.neighbour()
    for in_bulk in (False, True):
        packets: list[wire.Packet] = [
            neighbour.message("t", packet_id=7 + in_bulk),
            neighbour.forwarded_request("t", packet_id=7 + in_bulk),
        ]
        await (neighbour.send(wire.Bulk(packets=packets)) if in_bulk else neighbour.send(*packets))
        with judging() if in_bulk else given("MESH-4"):
            await neighbour.find(wire.Msgack, message_id=7 + in_bulk)
        with judging() if in_bulk else given("MESH-5"):
            await neighbour.find(wire.Reqack, packet_id=7 + in_bulk, request_state=DELIVERED)


def _amid_messages(neighbour: Client, packet: wire.Packet) -> wire.Bulk:
    return wire.Bulk(packets=[neighbour.message("other"), packet, neighbour.message("other")])


@case("MESH-9", stage=MESH, stored=2, inferred=True)
async def subscribe_in_bulk(bus: Bus) -> None:
    """A SUBSCRIBE inside a neighbour's BULK is answered."""
    publisher = await bus.client()
    control, item = await bus.store(publisher, "control"), await bus.store(publisher, "t")
    neighbour = await bus.neighbour()
    with given("MESH-6"):
        await fetch(neighbour, control, "control")
    await neighbour.send(_amid_messages(neighbour, neighbour.subscription("t")))
    await neighbour.receive(item)


@case("MESH-9", each={"msgack": MESSAGE, "reqack": REQUEST}, stage=MESH, stored=2, inferred=True)
async def acknowledgement_in_bulk(bus: Bus, kind: Kind) -> None:
    """An acknowledgement inside a neighbour's BULK deletes the stored item."""
    publisher, neighbour = await bus.client(), await bus.neighbour()
    subscriber = await bus.witness(publisher)
    for topic in ("control", "t"):
        with given(rule_of(kind)):
            item = await bus.store(publisher, topic, kind=kind)
            acknowledgement = neighbour.acknowledgement(await neighbour.receive(item))
        in_bulk = topic == "t"
        await neighbour.send(
            _amid_messages(neighbour, acknowledgement) if in_bulk else acknowledgement
        )
        with judging() if in_bulk else given(rule_of(kind)):
            await subscriber.catch_up(neighbour)
            await subscriber.subscribe(topic)
            await subscriber.expect_nothing(after=publisher, because="it was acknowledged")


@case("MESH-9", clients=2, stage=MESH, inferred=True)
async def cancel_in_bulk(bus: Bus) -> None:
    """A cancel inside a neighbour's BULK reaches the subscriber."""
    responder, neighbour = await bus.subscriber("t"), await bus.neighbour()
    for in_bulk in (False, True):
        await neighbour.send(request := neighbour.forwarded_request("t"))
        with given("MESH-5"):
            seen = await responder.receive(request)
        cancel = neighbour.cancellation(request)
        await neighbour.send(_amid_messages(neighbour, cancel) if in_bulk else cancel)
        with judging() if in_bulk else given("MESH-8"):
            await responder.expect_cancel(seen)


@case("MESH-11", clients=2, stage=MESH)
async def what_a_neighbour_is_sent(bus: Bus) -> str:
    """Whether a neighbour gets MSGACK without a PacketId, SUBACK, and BULK."""
    client, neighbour = await bus.subscriber("t", name="client"), await bus.neighbour()
    await neighbour.send(neighbour.subscription("other"))
    await deliver(neighbour, client)
    await neighbour.receive_all([await client.publish("out") for _ in range(30)])
    await neighbour.catch_up(client)
    link = neighbour.link
    got = {
        "MSGACK for a message without PacketId": link.got_frame(wire.Msgack)
        or neighbour.unread(wire.Msgack),
        "SUBACK": neighbour.unread(wire.Suback),
        "BULK in a burst of 30": link.got_frame(wire.Bulk),
    }
    return "a neighbour got " + ", ".join(
        f"{'a' if seen else 'no'} {what}" for what, seen in got.items()
    )


@case("MESH-12", clients=2, stage=Stage.HOSTILE, mesh=True)
async def wildcard_in_a_neighbours_topic(bus: Bus) -> str:
    """Whether the link outlives a neighbour's message with `#` in its topic."""
    subscriber, neighbour = await bus.subscriber("t"), await bus.neighbour()
    await bus.send_hostile(neighbour, neighbour.message("bad/#"))
    if not neighbour.link.closed:
        later = await neighbour.publish("t")
        await bus.poll(
            lambda: neighbour.link.closed or subscriber.has(later) or None, bus.target.timeout
        )
        if subscriber.has(later):
            return "keeps the link to a neighbour that sends an invalid topic"
    reasons = [f"DISCONNECT {each.reason:d}" for each in neighbour.unread(wire.Disconnect)]
    reaction = [*reasons, "a close" if neighbour.link.closed else "silence"][0]
    return f"answers a neighbour's invalid topic with {reaction}"
