"""Steps that the cases of the mesh share."""

from tbus.codec import wire

from ..harness.bus import Bus
from ..harness.client import Client
from ..harness.traffic import Kind


def rule_of(kind: Kind) -> str:
    return "MESH-5" if kind.request else "MESH-3"


async def fetch(neighbour: Client, item: wire.Publish, topic_filter: str = "t") -> wire.Publish:
    await neighbour.send(neighbour.subscription(topic_filter))
    return await neighbour.receive(item)


async def expect_deleted(bus: Bus, publisher: Client, neighbour: Client) -> None:
    subscriber = await bus.witness(publisher)
    await subscriber.catch_up(neighbour)
    await subscriber.subscribe("t")
    await subscriber.expect_nothing(after=publisher, because="a neighbour acknowledged it")


async def expect_stored(
    bus: Bus, publisher: Client, neighbour: Client, *items: wire.Publish
) -> Client:
    subscriber = await bus.witness(publisher)
    await subscriber.catch_up(neighbour)
    await subscriber.subscribe("t")
    await subscriber.receive_all(items)
    return subscriber
