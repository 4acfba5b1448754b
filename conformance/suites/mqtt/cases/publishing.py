"""PUBLISH: its flags, its topic, and who gets it."""

from tbus.conformance.engine.outcome import Breach, Symptom

from ..harness.base import Verbatim
from ..harness.broker import Broker
from ..harness.client import may_refuse, require
from ..harness.damage import GAP, ill_formed, with_body, with_flags
from ..harness.packets import wire
from ..registry import Feature, case, hostile
from .steps import (
    ACKNOWLEDGED_QOS,
    ANY_QOS,
    check_matching,
    first_answer,
    resume_after_loss,
    retain,
    unacknowledged,
)


@case("MQTT-4.5.0-1", proves=Feature.DELIVERY)
async def one_subscriber(broker: Broker) -> None:
    """A subscriber gets a message."""
    publisher, subscriber = await broker.pair()
    await subscriber.expect_message(await publisher.publish())


@case("MQTT-4.5.0-1", each=ANY_QOS)
async def every_subscriber(broker: Broker, qos: int) -> None:
    """Each of three subscribers gets a message, and one of them is its publisher."""
    subscribers = [await broker.subscriber(qos=qos) for _ in range(3)]
    message = await subscribers[1].publish(qos=qos)
    for subscriber in subscribers:
        await subscriber.expect_message(message)


@case("MQTT-4.5.0-1", each={"empty": b"", "every-byte": bytes(range(256))})
async def payload(broker: Broker, content: bytes) -> None:
    """A payload comes through unchanged."""
    publisher, subscriber = await broker.pair()
    await subscriber.expect_message(await publisher.publish(payload=content))


@case("MQTT-4.5.0-1")
async def long_payload(broker: Broker) -> None:
    """A payload of 20,000 bytes, whose packet needs three length bytes, comes through unchanged."""
    publisher, subscriber = await broker.pair()
    with may_refuse("a payload of 20,000 bytes", silently=True):
        await subscriber.expect_message(await publisher.publish(payload=bytes(range(250)) * 80))


@case("MQTT-3.3.1-1", each=ACKNOWLEDGED_QOS)
async def dup_when_sent_again(broker: Broker, qos: int) -> None:
    """A PUBLISH that is sent again to a resumed session has DUP."""
    subscriber, [sent], _ = await unacknowledged(broker, qos, clean_session=False)
    got = await (await resume_after_loss(broker, subscriber)).expect_message(sent)
    require(got.dup, "a PUBLISH with DUP", got)


@case("MQTT-3.3.1-2")
async def no_dup_after_a_downgrade(broker: Broker) -> None:
    """A message with DUP and QoS 1 has no DUP when it is delivered at QoS 0."""
    publisher, subscriber = await broker.pair(qos=0)
    await subscriber.expect_message(await publisher.publish(dup=True))


@hostile("MQTT-3.3.1-2")
async def dup_at_qos_0(broker: Broker) -> None:
    """A PUBLISH of QoS 0 with DUP closes the connection."""
    client = await broker.client()
    await client.violate(broker.message(qos=0, dup=True), "DUP at QoS 0")


@case("MQTT-3.3.1-3", each=ACKNOWLEDGED_QOS)
async def dup_is_not_passed_on(broker: Broker, qos: int) -> None:
    """The first delivery of a message has no DUP, even if it was published with DUP."""
    publisher, subscriber = await broker.pair(qos=qos)
    got = await subscriber.expect_message(await publisher.publish(qos=qos, dup=True))
    require(not got.dup, "a PUBLISH without DUP", got)


@hostile("MQTT-3.3.1-4")
async def qos_3(broker: Broker) -> None:
    """A PUBLISH with both QoS bits closes the connection."""
    client = await broker.client()
    await client.violate(with_flags(broker.message(), 0b0110), "a PUBLISH of QoS 3")


@hostile("MQTT-3.3.2-1")
async def no_topic(broker: Broker) -> None:
    """A PUBLISH that ends before its topic name closes the connection."""
    client = await broker.client()
    await client.violate(with_body(broker.message(qos=0), b""), "a PUBLISH without a topic name")


@hostile("MQTT-3.3.2-1")
async def ill_formed_topic(broker: Broker) -> None:
    """A PUBLISH of QoS 0 whose topic name is not UTF-8 closes the connection."""
    client = await broker.client()
    await client.violate(ill_formed(broker.message(GAP, qos=0)), "a topic name that is not UTF-8")


@hostile("MQTT-3.3.2-2", each={"plus": "+/a", "hash": "a/#"})
async def wildcard_level(broker: Broker, topic: str) -> None:
    """A PUBLISH with a wildcard as a level of its topic closes the connection."""
    client = await broker.client()
    await client.violate(broker.message(topic), "a wildcard in a topic name")


@case("MQTT-3.3.2-3")
async def only_the_same_topic(broker: Broker) -> None:
    """A filter without wildcards gets its own topic, and none that only begins or ends like it."""
    await check_matching(broker, "a/b", ["a/b"], ["a", "b", "a/c", "a/bc", "a/b/c", "c/a/b"])


@case("MQTT-3.3.2-3")
async def nothing_for_anothers_filter(broker: Broker) -> None:
    """A new client gets neither retained nor live messages for another client's subscription."""
    publisher, _ = await broker.pair()
    retained = await retain(broker, publisher)
    newcomer = await broker.client("newcomer")
    live = await publisher.publish()
    await newcomer.expect_none(retained, live, why="this client has not subscribed")


@case("MQTT-3.3.4-1", each=ANY_QOS, clients=1)
async def answer(broker: Broker, qos: int) -> None:
    """A PUBLISH without a subscriber gets the answer for its QoS, and no other."""
    client = await broker.client()
    await client.publish(qos=qos)
    await client.expect_no_more(wire.Puback, wire.Pubrec, wire.Pubcomp)


@case(
    "MQTT-3.3.5-1", each={"exact-is-higher": ("a/+", "a/b"), "wildcard-is-higher": ("a/b", "a/#")}
)
async def overlapping(broker: Broker, filters: tuple[str, str]) -> None:
    """Of two matching subscriptions, the one with the higher QoS gets a copy at that QoS."""
    publisher, subscriber = await broker.pair(filters[0], qos=0)
    await subscriber.subscribe(filters[1], qos=1, at_least=1)
    message = await publisher.publish("a/b")
    got = await subscriber.expect_message(message)
    if got.qos == 0:
        await subscriber.wait(
            lambda: subscriber.take(wire.Publish, lambda it: it.qos == 1),
            "a copy with QoS 1, besides the one with QoS 0",
            message,
        )


@case("MQTT-3.3.5-2", each=ACKNOWLEDGED_QOS, clients=1)
async def reserved_topic(broker: Broker, qos: int) -> str:
    """A PUBLISH below `$SYS`, which few brokers allow, is acknowledged or closes the connection."""
    client = await broker.client()
    client.will_publish(qos)
    message = broker.message(Verbatim(f"$SYS/{broker.namespace}"), qos)
    try:
        await client.ask(message, first_answer(qos))
        if qos == 2:
            await client.ask(wire.Pubrel(packet_id=message.packet_id), wire.Pubcomp)
    except Breach as breach:
        if breach.symptom is not Symptom.CLOSED:
            raise
        return "closed"
    return "acknowledged"
