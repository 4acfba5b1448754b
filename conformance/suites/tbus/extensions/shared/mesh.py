"""SHARE-10: groups and neighbours."""

from tbus.codec import wire
from tbus.conformance.engine.case import Stage
from tbus.conformance.engine.harness import given

from ...broker.steps import DELIVERED
from ...harness.bus import Bus
from ...registry import case
from .steps import join, one_gets


@case("SHARE-10", clients=2, stage=Stage.MESH)
async def neighbours_hear_the_inner_filter(bus: Bus) -> None:
    """A member's SUBSCRIBE is forwarded without prefix and group."""
    neighbour = await bus.neighbour()
    [member] = await join(bus, 1, "a/#")
    await neighbour.expect(wire.Subscribe, topic_filter=member.topic("a/#"))


@case("SHARE-10", stage=Stage.MESH)
async def neighbours_items_go_to_one_member(bus: Bus) -> None:
    """A neighbour's stored message and its request each reach one member, and are acknowledged."""
    members, neighbour = await join(bus, 2), await bus.neighbour()
    message = neighbour.message("t", timeout=bus.item_timeout, packet_id=9)
    await neighbour.send(message, request := neighbour.forwarded_request("t"))
    for sent in (message, request):
        await one_gets(members, sent, after=neighbour)
    await neighbour.find(wire.Msgack, message_id=9)
    await neighbour.find(wire.Reqack, packet_id=request.packet_id, request_state=DELIVERED)


@case("SHARE-10", stage=Stage.MESH)
async def only_messages_travel_on(bus: Bus) -> None:
    """Of what a member got, the message is forwarded and the request is not."""
    [member], publisher, neighbour = await join(bus, 1), await bus.client(), await bus.neighbour()
    request, message = await publisher.request("t"), await publisher.publish("t")
    with given("SHARE-1"):
        await member.receive_all([request, message])
    await neighbour.receive(message)
    await neighbour.expect_nothing(after=publisher, because="a member got the request")
