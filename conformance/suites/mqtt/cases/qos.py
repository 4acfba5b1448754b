"""The exchanges of QoS 0, 1 and 2, and the order of messages."""

from dataclasses import replace

from tbus.common.text import quote

from ..harness.broker import Broker
from ..harness.client import Client, require
from ..harness.damage import with_flags
from ..harness.packets import Packet, wire
from ..registry import Feature, case, hostile
from .steps import (
    ACKNOWLEDGED_QOS,
    ANY_QOS,
    absent_subscriber,
    resume_after_loss,
    unacknowledged,
    uncompleted,
    wrong_flags,
)

_BURST = 10


@hostile("MQTT-3.6.1-1", each=wrong_flags(0b0010))
async def flags_of_pubrel(broker: Broker, flags: int) -> None:
    """A PUBREL that is due, but has other flags than 0010, closes the connection."""
    client = await broker.client()
    client.will_publish(2)
    await client.ask(message := broker.message(qos=2), wire.Pubrec)
    pubrel = wire.Pubrel(packet_id=message.packet_id)
    await client.violate(with_flags(pubrel, flags), "a PUBREL with invalid flags")


async def _check_first_delivery(broker: Broker, qos: int) -> None:
    publisher, subscriber = await broker.pair(qos=qos, at_least=qos)
    got = await subscriber.expect_message(await publisher.publish(qos=qos))
    require(got.qos == qos and not got.dup, f"a PUBLISH of QoS {qos} without DUP", got)


@case("MQTT-4.3.1-1")
async def delivery_at_qos_0(broker: Broker) -> None:
    """A message of QoS 0 is delivered with QoS 0, and without DUP."""
    await _check_first_delivery(broker, 0)


@case("MQTT-4.3.2-1")
async def delivery_at_qos_1(broker: Broker) -> None:
    """A message of QoS 1 is first delivered with QoS 1, and without DUP."""
    await _check_first_delivery(broker, 1)


@case("MQTT-4.3.2-1")
async def unacknowledged_until_its_own_puback(broker: Broker) -> None:
    """The PUBACK for one message does not acknowledge the next, which a resumed session gets."""
    subscriber, sent, got = await unacknowledged(broker, 1, count=2, clean_session=False)
    subscriber.send(wire.Puback(packet_id=got[0].packet_id))
    await subscriber.ping()
    [other] = (it for it in sent if it.payload != got[0].payload)
    await (await resume_after_loss(broker, subscriber)).expect_message(other)


@case("MQTT-4.3.2-2", proves=Feature.QOS_1, clients=1)
async def puback(broker: Broker) -> None:
    """A PUBLISH of QoS 1 gets a PUBACK."""
    await (await broker.client()).publish(qos=1)


async def _check_reuse(broker: Broker, qos: int, dup: bool) -> None:
    publisher, subscriber = await broker.pair()
    first = await publisher.publish(qos=qos)
    second = await publisher.publish(qos=qos, packet_id=first.packet_id, dup=dup)
    await subscriber.expect_message(first)
    await subscriber.expect_message(second)


@case("MQTT-4.3.2-2", each={"without-dup": False, "with-dup": True})
async def identifier_after_puback(broker: Broker, dup: bool) -> None:
    """After its PUBACK, an identifier carries a new message."""
    await _check_reuse(broker, 1, dup)


@case("MQTT-4.3.3-1")
async def delivery_at_qos_2(broker: Broker) -> None:
    """A message of QoS 2 is first delivered with QoS 2, and without DUP."""
    await _check_first_delivery(broker, 2)


@case("MQTT-4.3.3-1")
async def pubrel_follows_pubrec(broker: Broker) -> None:
    """The PUBREL comes after the subscriber's PUBREC, and not before."""
    subscriber, _, [got] = await unacknowledged(broker, 2)
    await subscriber.expect_no_more(wire.Pubrel)
    await subscriber.expect_same_id(wire.Pubrec(packet_id=got.packet_id), wire.Pubrel)


@case("MQTT-4.3.3-1")
async def no_publish_after_pubrel(broker: Broker) -> None:
    """Once its PUBREL has been sent, a PUBLISH is not sent again to the resumed session."""
    subscriber, got = await uncompleted(broker)
    subscriber = await resume_after_loss(broker, subscriber)
    await subscriber.expect_none(got, why="its PUBREL has been sent")


@case("MQTT-4.3.3-2", proves=Feature.QOS_2, clients=1)
async def pubrec_and_pubcomp(broker: Broker) -> None:
    """A PUBLISH of QoS 2 gets a PUBREC, and its PUBREL a PUBCOMP."""
    await (await broker.client()).publish(qos=2)


@case("MQTT-4.3.3-2")
async def repeated_publish(broker: Broker) -> None:
    """A PUBLISH that is repeated before its PUBREL gets a PUBREC again, and is delivered once."""
    publisher, subscriber = await broker.pair(qos=2, at_least=2)
    publisher.will_publish(2)
    message = broker.message(qos=2, packet_id=0x1234)
    await publisher.ask(message, wire.Pubrec)
    await publisher.expect_same_id(replace(message, dup=True), wire.Pubrec)
    await publisher.expect_same_id(wire.Pubrel(packet_id=message.packet_id), wire.Pubcomp)
    await subscriber.expect_message(message)
    await subscriber.expect_none(message, why="it has been delivered already")


@case("MQTT-4.3.3-2", clients=2)
async def repeated_pubrel(broker: Broker) -> None:
    """A client that has missed the PUBCOMP, and repeats the PUBREL in its session, gets another."""
    publisher = await broker.client("publisher", clean_session=False)
    message = await publisher.publish(qos=2)
    publisher.close()
    publisher = await broker.again(publisher)
    await publisher.expect_same_id(wire.Pubrel(packet_id=message.packet_id), wire.Pubcomp)


@case("MQTT-4.3.3-2")
async def identifier_after_pubcomp(broker: Broker) -> None:
    """After its PUBCOMP, an identifier carries a new message."""
    await _check_reuse(broker, 2, dup=False)


async def _expect_in_order(subscriber: Client, messages: list[Packet]) -> None:
    """By their first copies, since QoS 1 allows more."""
    for index, message in enumerate(messages):
        got = await subscriber.expect_message(*messages[index:])
        require(got.payload == message.payload, f"{quote(message.payload)} next", got)


@case("MQTT-4.6.0-5", each=ANY_QOS)
async def live_messages(broker: Broker, qos: int) -> None:
    """Ten messages of one publisher, topic and QoS come in order."""
    publisher, subscriber = await broker.pair(qos=qos)
    if qos == 2:  # a broker may limit how many unfinished ones it takes
        messages = [await publisher.publish(qos=2) for _ in range(_BURST)]
    else:
        publisher.will_publish(qos)
        publisher.send(*(messages := [broker.message(qos=qos) for _ in range(_BURST)]))
    await _expect_in_order(subscriber, messages)


@case("MQTT-4.6.0-6", each=ACKNOWLEDGED_QOS)
async def stored_messages(broker: Broker, qos: int) -> None:
    """Messages that have waited in a session come in order."""
    publisher, subscriber = await absent_subscriber(broker, qos)
    messages = [await publisher.publish(qos=qos) for _ in range(5)]
    await _expect_in_order(await broker.again(subscriber), messages)


@case("MQTT-4.6.0-6", each=ACKNOWLEDGED_QOS)
async def messages_sent_again(broker: Broker, qos: int) -> None:
    """Unacknowledged messages are sent again in their first order."""
    subscriber, sent, _ = await unacknowledged(broker, qos, count=5, clean_session=False)
    await _expect_in_order(await resume_after_loss(broker, subscriber), sent)


@case("MQTT-4.6.0-6")
async def order_of_pubrels(broker: Broker) -> None:
    """PUBRELs come in the order of the PUBRECs."""
    subscriber, _, got = await unacknowledged(broker, 2, count=5)
    subscriber.send(*(wire.Pubrec(packet_id=it.packet_id) for it in got))
    left = [it.packet_id for it in got]
    while left:
        pubrel = await subscriber.wait(
            lambda: subscriber.take(wire.Pubrel, lambda it: it.packet_id in left), "a PUBREL"
        )
        require(pubrel.packet_id == left[0], f"the PUBREL with packet_id={left[0]} next", pubrel)
        del left[0]
