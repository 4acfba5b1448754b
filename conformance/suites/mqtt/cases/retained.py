"""Retained messages."""

from ..harness.broker import Broker
from ..harness.client import require
from ..harness.packets import wire
from ..registry import Feature, case
from .steps import ANY_QOS, absent_subscriber, retain


@case("MQTT-3.3.1-5", proves=Feature.RETAIN)
async def later_subscribers(broker: Broker) -> None:
    """Each of two later subscribers gets a retained message."""
    message = await retain(broker, await broker.client("publisher"))
    for _ in range(2):
        await (await broker.subscriber()).expect_message(message)


@case("MQTT-3.3.1-5", each={"qos1": (1, 2), "qos2": (2, 2), "downgraded": (1, 0)})
async def stored_with_its_qos(broker: Broker, qos: tuple[int, int]) -> None:
    """A retained message comes with its own QoS, or with the granted one if that is lower."""
    message = await retain(broker, await broker.client("publisher"), qos=qos[0])
    subscriber = await broker.subscriber(qos=qos[1])
    got, expected = await subscriber.expect_message(message), min(message.qos, subscriber.granted)
    require(got.qos == expected, f"the retained message with QoS {expected}", got)


@case("MQTT-3.1.2-7", each={"clean": True, "stored": False})
async def after_the_session(broker: Broker, is_clean: bool) -> None:
    """A retained message stays when its publisher leaves, and its session is discarded."""
    publisher = await broker.client("publisher", clean_session=is_clean)
    message = await retain(broker, publisher)
    await publisher.disconnect()
    await (await broker.again(publisher, clean_session=True)).disconnect()
    await (await broker.subscriber()).expect_message(message)


@case("MQTT-3.3.1-6")
async def only_the_last(broker: Broker) -> None:
    """A new subscription gets the later of two retained messages, and not the earlier."""
    publisher = await broker.client("publisher")
    old, new = await retain(broker, publisher), await retain(broker, publisher)
    subscriber = await broker.subscriber()
    await subscriber.expect_none(old, why="a later one has replaced it")
    await subscriber.expect_message(new)


@case("MQTT-3.3.1-6", each={"plus": "a/+", "hash": "a/#"})
async def every_matching_topic(broker: Broker, topic_filter: str) -> None:
    """A new subscription with a wildcard gets the retained message of each matching topic."""
    publisher = await broker.client("publisher")
    wanted = [await publisher.publish(topic, retain=True) for topic in ("a/b", "a/c")]
    other = await retain(broker, publisher, "b/b")
    subscriber = await broker.subscriber(topic_filter)
    for message in wanted:
        await subscriber.expect_message(message)
    await subscriber.expect_none(other, why="the filter does not match its topic")


@case("MQTT-3.3.1-7")
async def qos_0_replaces(broker: Broker) -> str:
    """A retained message of QoS 0 discards the one before it."""
    publisher = await broker.client("publisher")
    old, new = await retain(broker, publisher), await retain(broker, publisher, qos=0)
    subscriber = await broker.subscriber()
    await subscriber.expect_none(old, why="a retained message of QoS 0 has discarded it")
    is_stored = subscriber.take(wire.Publish, lambda it: it.payload == new.payload)
    return f"the new one was {'stored' if is_stored else 'not stored'}"


@case("MQTT-3.3.1-8")
async def flag_for_a_new_subscription(broker: Broker) -> None:
    """A retained message comes to a new subscription with RETAIN."""
    message = await retain(broker, await broker.client("publisher"))
    got = await (await broker.subscriber()).expect_message(message)
    require(got.retain, "a PUBLISH with RETAIN", got)


@case("MQTT-3.3.1-9", each=ANY_QOS)
async def flag_for_an_existing_subscription(broker: Broker, qos: int) -> None:
    """A message with RETAIN comes to an existing subscription without it."""
    publisher, subscriber = await broker.pair(qos=qos)
    await broker.settle()  # a broker may still be looking for retained messages after its SUBACK
    got = await subscriber.expect_message(await publisher.publish(qos=qos, retain=True))
    require(not got.retain, "a PUBLISH without RETAIN", got)


@case("MQTT-3.3.1-9")
async def flag_for_a_stored_subscription(broker: Broker) -> None:
    """A message with RETAIN that has waited in a session comes without it."""
    publisher, subscriber = await absent_subscriber(broker)
    message = await retain(broker, publisher)
    got = await (await broker.again(subscriber)).expect_message(message)
    require(not got.retain, "a PUBLISH without RETAIN", got)


@case("MQTT-3.3.1-10")
async def empty_message_is_delivered(broker: Broker) -> None:
    """An empty message with RETAIN comes to an existing subscription."""
    publisher, subscriber = await broker.pair()
    await subscriber.expect_message(await retain(broker, publisher, payload=b""))


@case("MQTT-3.3.1-10")
async def empty_message_removes(broker: Broker) -> None:
    """An empty message with RETAIN removes the retained message of its topic, and of no other."""
    publisher = await broker.client("publisher")
    below = await publisher.publish("t/below", retain=True)
    removed = await retain(broker, publisher)
    await retain(broker, publisher, payload=b"")
    subscriber = await broker.subscriber()
    await subscriber.expect_none(removed, why="an empty message has removed it")
    await subscriber.subscribe("t/below")
    await subscriber.expect_message(below)


@case("MQTT-3.3.1-11")
async def empty_message_is_not_stored(broker: Broker) -> None:
    """A later subscriber does not get an empty message with RETAIN."""
    empty = await retain(broker, await broker.client("publisher"), payload=b"")
    await (await broker.subscriber()).expect_none(empty, why="an empty one is never retained")


@case("MQTT-3.3.1-12", each={"with-payload": None, "empty": b""})
async def message_without_retain(broker: Broker, payload: bytes | None) -> None:
    """A later subscriber gets the retained message, and not one without RETAIN that followed it."""
    publisher = await broker.client("publisher")
    kept = await retain(broker, publisher)
    passing = await publisher.publish(payload=payload)
    await broker.settle()
    subscriber = await broker.subscriber()
    await subscriber.expect_none(passing, why="it was published without RETAIN")
    await subscriber.expect_message(kept)
