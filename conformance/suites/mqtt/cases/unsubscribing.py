"""UNSUBSCRIBE and UNSUBACK."""

from ..harness.broker import Broker
from ..harness.damage import GAP, body_of, ill_formed, with_body, with_flags
from ..harness.packets import wire
from ..registry import Feature, case, hostile
from .steps import IDENTIFIERS, resume_after_loss, unacknowledged, wrong_flags


@hostile("MQTT-3.10.1-1", each=wrong_flags(0b0010))
async def flags_of_unsubscribe(broker: Broker, flags: int) -> None:
    """An UNSUBSCRIBE with other flags than 0010 closes the connection."""
    client, packet = await broker.client(), broker.unsubscribe_packet("t")
    await client.violate(with_flags(packet, flags), "an UNSUBSCRIBE with invalid flags")


@hostile("MQTT-3.10.3-1")
async def ill_formed_filter(broker: Broker) -> None:
    """An UNSUBSCRIBE whose filter is not UTF-8 closes the connection."""
    client = await broker.client()
    await client.violate(ill_formed(broker.unsubscribe_packet(GAP)), "a filter that is not UTF-8")


@hostile("MQTT-3.10.3-1")
async def byte_after_the_filter(broker: Broker) -> None:
    """An UNSUBSCRIBE with a QoS byte behind its filter closes the connection."""
    client, packet = await broker.client(), broker.unsubscribe_packet("t")
    await client.violate(with_body(packet, body_of(packet) + b"\0"), "a byte that is no filter")


@hostile("MQTT-3.10.3-2")
async def no_filter(broker: Broker) -> None:
    """An UNSUBSCRIBE without a filter closes the connection."""
    client = await broker.client()
    await client.violate(broker.unsubscribe_packet(), "an UNSUBSCRIBE without a filter")


_OTHER_FILTERS = {
    "wider": ("a/b", "a/#"),
    "narrower": ("a/+", "a/b"),
    "other-case": ("a/b", "a/B"),
    "parent": ("a/b", "a"),
}


@case("MQTT-3.10.4-1", each=_OTHER_FILTERS)
async def other_filter(broker: Broker, filters: tuple[str, str]) -> None:
    """Unsubscribing from a similar filter leaves a subscription as it is."""
    publisher, subscriber = await broker.pair(filters[0])
    await subscriber.subscribe(filters[1])
    await subscriber.unsubscribe(filters[1])
    await subscriber.expect_message(await publisher.publish("a/b"))


@case("MQTT-3.10.4-1")
async def other_client(broker: Broker) -> None:
    """Unsubscribing leaves another client's subscription with the same filter as it is."""
    leaving, staying = await broker.subscriber(), await broker.subscriber()
    await leaving.unsubscribe("t")
    await staying.expect_message(await leaving.publish())


@case("MQTT-3.10.4-2", each={"exact": "a/b", "wildcard": "a/#"})
async def no_new_messages(broker: Broker, topic_filter: str) -> None:
    """A message that is published after the UNSUBACK does not come."""
    publisher, subscriber = await broker.pair(topic_filter)
    await subscriber.unsubscribe(topic_filter)
    await broker.settle()
    await subscriber.expect_none(await publisher.publish("a/b"), why="the client has unsubscribed")


@case("MQTT-3.10.4-2")
async def none_in_a_resumed_session(broker: Broker) -> None:
    """A subscription that was removed does not come back with the session."""
    publisher, subscriber = await broker.pair(clean_session=False)
    await subscriber.unsubscribe("t")
    await subscriber.disconnect()
    subscriber = await broker.again(subscriber)
    await subscriber.expect_none(await publisher.publish(), why="the client has unsubscribed")


@case("MQTT-3.10.4-3")
async def qos_1_is_finished(broker: Broker) -> None:
    """An unacknowledged PUBLISH is sent again to the resumed session, even after an UNSUBSCRIBE."""
    subscriber, [sent], _ = await unacknowledged(broker, 1, clean_session=False)
    await subscriber.unsubscribe("t")
    await (await resume_after_loss(broker, subscriber)).expect_message(sent)


@case("MQTT-3.10.4-3")
async def qos_2_is_finished(broker: Broker) -> None:
    """A PUBREC gets its PUBREL, even after an UNSUBSCRIBE."""
    subscriber, _, [got] = await unacknowledged(broker, 2)
    await subscriber.unsubscribe("t")
    await subscriber.ask(wire.Pubrec(packet_id=got.packet_id), wire.Pubrel)


@case("MQTT-3.10.4-4", proves=Feature.UNSUBSCRIBE, clients=1)
async def unsuback(broker: Broker) -> None:
    """An UNSUBSCRIBE gets an UNSUBACK."""
    await (await broker.subscriber()).unsubscribe("t")


@case("MQTT-3.10.4-4", clients=1)
async def identifier_of_unsuback(broker: Broker) -> None:
    """The UNSUBACK has the identifier of the UNSUBSCRIBE."""
    client = await broker.client()
    broker.used.add(Feature.UNSUBSCRIBE)
    for packet_id in IDENTIFIERS:
        await client.subscribe()
        request = broker.unsubscribe_packet("t", packet_id=packet_id)
        await client.expect_same_id(request, wire.Unsuback)


@case("MQTT-3.10.4-5", clients=1)
async def unknown_filter(broker: Broker) -> None:
    """An UNSUBSCRIBE gets an UNSUBACK even if the client has no such subscription."""
    await (await broker.subscriber("other")).unsubscribe("t")


@case("MQTT-3.10.4-6")
async def several_filters(broker: Broker) -> None:
    """Three filters in one UNSUBSCRIBE get one UNSUBACK. The unknown one does not stop the last."""
    publisher, subscriber = await broker.pair("a")
    await subscriber.subscribe("c")
    await subscriber.unsubscribe("a", "b", "c")
    await subscriber.expect_no_more(wire.Unsuback)
    await broker.settle()
    messages = [await publisher.publish(topic) for topic in "ac"]
    await subscriber.expect_none(*messages, why="the client has unsubscribed")
