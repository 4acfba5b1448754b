"""Stored sessions, and what is sent again when one is resumed."""

import time
from dataclasses import replace

from tbus.conformance.engine.harness import given

from ..harness.broker import Broker
from ..harness.client import Client, require
from ..harness.packets import wire
from ..registry import Feature, case
from .steps import absent_subscriber, resume_after_loss, unacknowledged, uncompleted

_IDLE_SECONDS = 2


def _check_present(client: Client, is_present: bool) -> None:
    expected = f"a CONNACK {'with' if is_present else 'without'} Session Present"
    require(client.connack.session_present == is_present, expected, client.connack)


@case("MQTT-3.1.2-4", proves=Feature.SESSION)
async def subscription_after_disconnect(broker: Broker) -> None:
    """A subscription still holds when the client comes back after a DISCONNECT."""
    publisher, subscriber = await broker.pair(clean_session=False)
    await subscriber.disconnect()
    subscriber = await broker.again(subscriber)
    await broker.settle()
    await subscriber.expect_message(await publisher.publish())


@case("MQTT-3.1.2-4")
async def subscription_after_losses(broker: Broker) -> None:
    """A subscription still holds after two lost connections."""
    publisher, subscriber = await broker.pair(clean_session=False)
    for reset in (False, True):
        subscriber.close(reset=reset)
        await broker.settle()
        subscriber = await broker.again(subscriber)
    await broker.settle()
    await subscriber.expect_message(await publisher.publish())


async def _check_waiting(broker: Broker, qos: int) -> None:
    publisher, subscriber = await absent_subscriber(broker, qos)
    messages = [await publisher.publish(qos=qos) for _ in range(3)]
    subscriber = await broker.again(subscriber)
    for message in messages:
        await subscriber.expect_message(message)


@case("MQTT-3.1.2-5", proves=Feature.WAITING_MESSAGES)
async def messages_of_qos_1(broker: Broker) -> None:
    """Messages of QoS 1 that are published while the client is away come when it is back."""
    await _check_waiting(broker, 1)


@case("MQTT-3.1.2-5")
async def messages_of_qos_2(broker: Broker) -> None:
    """Messages of QoS 2 that are published while the client is away come when it is back."""
    await _check_waiting(broker, 2)


@case("MQTT-3.1.2-6")
async def earlier_session_is_discarded(broker: Broker) -> None:
    """Clean Session discards the stored subscriptions and the messages that have waited."""
    publisher, subscriber = await broker.pair(clean_session=False)
    await subscriber.disconnect()
    waiting = await publisher.publish()
    await broker.settle()
    subscriber = await broker.again(subscriber, clean_session=True)
    later = await publisher.publish()
    await subscriber.expect_none(waiting, later, why="Clean Session has discarded the subscription")


@case("MQTT-3.1.2-6")
async def clean_session_is_not_stored(broker: Broker) -> None:
    """Nothing of a clean session is there for a later connection without Clean Session."""
    publisher, subscriber = await broker.pair()
    await subscriber.disconnect()
    subscriber = await broker.again(subscriber)
    message = await publisher.publish()
    await subscriber.expect_none(message, why="the subscription has ended with its clean session")


@case("MQTT-3.1.4-3")
async def takeover_resumes(broker: Broker) -> None:
    """A connection that takes over without Clean Session has the subscriptions of the old one."""
    publisher, old = await broker.pair(clean_session=False)
    new = await broker.again(old)
    with given("MQTT-3.1.4-2"):
        await old.expect_close("another client has connected with its id")
    await broker.settle()
    await new.expect_message(await publisher.publish())


@case("MQTT-3.1.4-3")
async def takeover_discards(broker: Broker) -> None:
    """A connection that takes over with Clean Session has none of them."""
    publisher, old = await broker.pair(clean_session=False)
    new = await broker.again(old, clean_session=True)
    message = await publisher.publish()
    await new.expect_none(message, why="Clean Session has discarded the subscription")


@case("MQTT-3.2.2-1")
async def clean_session(broker: Broker) -> None:
    """Clean Session gets no Session Present, whether a session was stored or not."""
    _check_present(await broker.client(), False)
    stored = await broker.subscriber(clean_session=False)
    await stored.disconnect()
    _check_present(await broker.again(stored, clean_session=True), False)


@case("MQTT-3.2.2-2")
async def stored_session(broker: Broker) -> None:
    """A client that comes back to its stored subscription gets Session Present."""
    first = await broker.subscriber(clean_session=False)
    await first.disconnect()
    _check_present(await broker.again(first), True)


@case("MQTT-3.2.2-2")
async def empty_session(broker: Broker) -> None:
    """A client gets Session Present even if its stored session holds nothing."""
    first = await broker.client(clean_session=False)
    await first.disconnect()
    _check_present(await broker.again(first), True)


@case("MQTT-3.2.2-3")
async def unknown_client(broker: Broker) -> None:
    """A new client id gets no Session Present."""
    _check_present(await broker.client(clean_session=False), False)


@case("MQTT-3.2.2-3")
async def discarded_session(broker: Broker) -> None:
    """There is no Session Present after Clean Session has discarded the session."""
    first = await broker.subscriber(clean_session=False)
    await first.disconnect()
    await (await broker.again(first, clean_session=True)).disconnect()
    await broker.settle()
    _check_present(await broker.again(first), False)


@case("MQTT-4.1.0-1")
async def unfinished_publish(broker: Broker) -> None:
    """A message of QoS 2 is delivered once if its publisher reconnects before the PUBREL."""
    subscriber = await broker.subscriber(qos=2, at_least=2)
    publisher = await broker.client("publisher", clean_session=False)
    publisher.will_publish(2)
    await publisher.ask(message := broker.message(qos=2), wire.Pubrec)
    publisher.close()
    publisher = await broker.again(publisher)
    # As a client does that has missed the PUBREC.
    await publisher.ask(replace(message, dup=True), wire.Pubrec)
    await publisher.ask(wire.Pubrel(packet_id=message.packet_id), wire.Pubcomp)
    await subscriber.expect_message(message)
    await subscriber.expect_none(message, why="it has been delivered already")


@case("MQTT-4.1.0-1")
async def release_after_reconnecting(broker: Broker) -> None:
    """A message of QoS 2 is delivered if only its PUBREL comes on the next connection."""
    subscriber = await broker.subscriber()
    publisher = await broker.client("publisher", clean_session=False)
    publisher.will_publish(2)
    await publisher.ask(message := broker.message(qos=2), wire.Pubrec)
    publisher.close()
    publisher = await broker.again(publisher)
    await publisher.ask(wire.Pubrel(packet_id=message.packet_id), wire.Pubcomp)
    await subscriber.expect_message(message)


@case("MQTT-4.1.0-2", seconds=_IDLE_SECONDS)
async def idle_subscription(broker: Broker) -> None:
    """A subscription still holds after a pause that is well within the Keep Alive."""
    publisher, subscriber = await broker.pair()
    await broker.sleep_until(time.monotonic() + _IDLE_SECONDS)
    await subscriber.expect_message(await publisher.publish())


async def _check_resent(broker: Broker, qos: int) -> None:
    subscriber, [sent], [first] = await unacknowledged(broker, qos, clean_session=False)
    second = await (await resume_after_loss(broker, subscriber)).expect_message(sent)
    require(second.packet_id == first.packet_id, f"packet_id={first.packet_id} again", second)


@case("MQTT-4.4.0-1", proves=Feature.RESENDING)
async def publish_of_qos_1(broker: Broker) -> None:
    """A PUBLISH without its PUBACK comes again, with the same identifier."""
    await _check_resent(broker, 1)


@case("MQTT-4.4.0-1")
async def publish_of_qos_2(broker: Broker) -> None:
    """A PUBLISH without its PUBREC comes again, with the same identifier."""
    await _check_resent(broker, 2)


@case("MQTT-4.4.0-1")
async def pubrel(broker: Broker) -> None:
    """A PUBREL without its PUBCOMP comes again, with the same identifier."""
    subscriber, first = await uncompleted(broker)
    second = await (await resume_after_loss(broker, subscriber)).expect(wire.Pubrel)
    require(second.packet_id == first.packet_id, f"packet_id={first.packet_id} again", second)
