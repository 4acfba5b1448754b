"""Packet identifiers."""

from collections.abc import Callable

from ..harness.broker import Broker
from ..harness.client import require
from ..harness.packets import Packet, wire
from ..registry import Feature, case, hostile
from .steps import (
    ACKNOWLEDGED_QOS,
    IDENTIFIERS,
    first_answer,
    resume_after_loss,
    unacknowledged,
    uncompleted,
)

_WITH_ZERO: dict[str, Callable[[Broker], Packet]] = {
    "publish-qos1": lambda broker: broker.message(qos=1, packet_id=0),
    "publish-qos2": lambda broker: broker.message(qos=2, packet_id=0),
    "subscribe": lambda broker: broker.subscribe_packet(("t", 0), packet_id=0),
    "unsubscribe": lambda broker: broker.unsubscribe_packet("t", packet_id=0),
}


@hostile("MQTT-2.3.1-1", each=_WITH_ZERO)
async def identifier_zero(broker: Broker, make: Callable[[Broker], Packet]) -> None:
    """A packet identifier of 0 closes the connection."""
    client = await broker.client()
    await client.violate(make(broker), "a packet identifier of 0")


@case("MQTT-2.3.1-4", each=ACKNOWLEDGED_QOS)
async def identifiers_in_flight(broker: Broker, qos: int) -> None:
    """Unacknowledged deliveries have different identifiers, even if published with the same."""
    subscriber, _, [first] = await unacknowledged(broker, qos)
    for _ in range(2):
        publisher = await broker.client("publisher")
        await publisher.publish(qos=qos, packet_id=first.packet_id)
        await publisher.disconnect()
    await broker.settle()
    in_use = {first.packet_id: first.payload}
    while got := subscriber.take(wire.Publish):
        is_free = in_use.setdefault(got.packet_id, got.payload) == got.payload
        require(is_free, "an identifier that is not in use", got)


@case("MQTT-2.3.1-4")
async def identifier_after_reconnecting(broker: Broker) -> None:
    """An identifier that awaits its PUBCOMP is still in use on the next connection."""
    subscriber, first = await uncompleted(broker)
    subscriber = await resume_after_loss(broker, subscriber, withheld={wire.Pubcomp})
    await (await broker.client("publisher")).publish(qos=2)
    await broker.settle()
    if got := subscriber.take(wire.Publish, lambda it: it.payload != first.payload):
        require(got.packet_id != first.packet_id, "an identifier that is not in use", got)


@case("MQTT-2.3.1-5")
async def none_after_a_downgrade(broker: Broker) -> None:
    """A message of QoS 1 loses its identifier when it is delivered at QoS 0."""
    publisher, subscriber = await broker.pair(qos=0)
    await subscriber.expect_message(await publisher.publish(qos=1))


@case("MQTT-2.3.1-6", each=ACKNOWLEDGED_QOS)
async def answer_to_publish(broker: Broker, qos: int) -> None:
    """PUBACK and PUBREC have the identifier of the PUBLISH, from 1 to 65,535."""
    client = await broker.client()
    client.will_publish(qos)
    for packet_id in IDENTIFIERS:
        await client.expect_same_id(broker.message(qos=qos, packet_id=packet_id), first_answer(qos))
        if qos == 2:
            await client.ask(wire.Pubrel(packet_id=packet_id), wire.Pubcomp)


@case("MQTT-2.3.1-6")
async def pubrel(broker: Broker) -> None:
    """The broker's PUBREL has the identifier of its PUBLISH."""
    subscriber, _, [got] = await unacknowledged(broker, 2)
    await subscriber.expect_same_id(wire.Pubrec(packet_id=got.packet_id), wire.Pubrel)


@case("MQTT-2.3.1-7")
async def answers_to_requests(broker: Broker) -> None:
    """SUBACK and UNSUBACK have the identifier of the request, from 1 to 65,535."""
    client = await broker.subscriber()
    broker.used.add(Feature.UNSUBSCRIBE)
    for packet_id in IDENTIFIERS:
        subscribe = broker.subscribe_packet(("t", 0), packet_id=packet_id)
        await client.expect_same_id(subscribe, wire.Suback)
        unsubscribe = broker.unsubscribe_packet("t", packet_id=0x10000 - packet_id)
        await client.expect_same_id(unsubscribe, wire.Unsuback)
