"""Wills."""

from tbus.conformance.engine.harness import given
from tbus.conformance.engine.outcome import Skip

from ..harness import damage
from ..harness.broker import Broker
from ..harness.client import Client, require
from ..harness.damage import GAP, flipped, ill_formed
from ..harness.packets import Packet
from ..registry import Feature, case, hostile
from .steps import ANY_QOS


async def _publish_will(broker: Broker, subscriber: Client, will: Packet) -> Packet:
    """Lose a client that has this will, and give the delivery."""
    (await broker.client(will=will)).close()
    return await subscriber.expect_message(will)


@case("MQTT-3.1.2-8", proves=Feature.WILL)
async def after_a_close(broker: Broker) -> None:
    """The will is published if the client closes the connection without a DISCONNECT."""
    await _publish_will(broker, await broker.subscriber(), broker.message())


@case("MQTT-3.1.2-8")
async def after_a_reset(broker: Broker) -> None:
    """The will, which may hold any bytes, is published after a TCP reset, and not before."""
    subscriber, will = await broker.subscriber(), broker.message(payload=b"\0\xff\xfe")
    client = await broker.client(will=will)
    await subscriber.expect_none(will, why="its client is still connected")
    client.close(reset=True)
    await subscriber.expect_message(will)


@case("MQTT-3.1.2-8")
async def after_a_takeover(broker: Broker) -> None:
    """The will is published if another connection takes the client id."""
    subscriber, will = await broker.subscriber(), broker.message()
    old = await broker.client(will=will)
    await broker.again(old, clean_session=True)
    with given("MQTT-3.1.4-2"):
        await old.expect_close("another client has connected with its id")
    await subscriber.expect_message(will)


@hostile("MQTT-3.1.2-8")
async def after_a_violation(broker: Broker) -> None:
    """The will is published if the broker closes the connection over a protocol violation."""
    subscriber, will = await broker.subscriber(), broker.message()
    client = await broker.client(will=will)
    await client.send_invalid(broker.message("#"))
    if not await client.closes_within(broker.target.timeout):
        raise Skip("the broker does not close the connection over the case's violation")
    await subscriber.expect_message(will)


@case("MQTT-3.1.2-9", each=ANY_QOS)
async def will_qos(broker: Broker, qos: int) -> None:
    """The will is published with its Will QoS."""
    subscriber = await broker.subscriber(qos=2)
    got = await _publish_will(broker, subscriber, broker.message(qos=qos))
    expected = min(qos, subscriber.granted)
    require(got.qos == expected, f"the will with QoS {expected}", got)


@hostile("MQTT-3.1.2-9")
async def flag_without_will(broker: Broker) -> None:
    """A CONNECT with the Will flag, but no will, is not accepted."""
    connect = flipped(broker.connect_packet(user_name=None, password=None), damage.WILL)
    await broker.refuses(connect, "a Will flag without a will")


@case("MQTT-3.1.2-10")
async def not_published_twice(broker: Broker) -> None:
    """A will that has been published is gone when the session's next connection is lost."""
    # At QoS 1, a second copy would be allowed.
    subscriber, will = await broker.subscriber(qos=0), broker.message(qos=0)
    first = await broker.client(will=will, clean_session=False)
    first.close()
    await subscriber.expect_message(will)
    (await broker.again(first)).close()
    await subscriber.expect_none(will, why="the will has been published already")


@hostile("MQTT-3.1.2-11")
async def will_without_flag(broker: Broker) -> None:
    """A CONNECT with a will, but not its flag, is not accepted."""
    connect = broker.connect_packet(will=broker.message(qos=0), user_name=None, password=None)
    await broker.refuses(flipped(connect, damage.WILL), "a will without its flag")


@case("MQTT-3.1.2-12")
async def no_will_from_an_earlier_connection(broker: Broker) -> None:
    """A lost connection without a will publishes none, though the one before it had a will."""
    subscriber, will = await broker.subscriber(), broker.message()
    first = await broker.client(will=will, clean_session=False)
    await first.disconnect()
    with given("MQTT-3.14.4-3"):
        await subscriber.expect_none(will, why="its client has sent a DISCONNECT")
    (await broker.again(first)).close()
    await subscriber.expect_none(will, why="the last CONNECT had no will")


@hostile("MQTT-3.1.2-13", each={"qos1": damage.WILL_QOS_1, "qos2": damage.WILL_QOS_2})
async def qos_without_will(broker: Broker, bit: int) -> None:
    """A CONNECT with a Will QoS, but no will, is not accepted."""
    await broker.refuses(flipped(broker.connect_packet(), bit), "a Will QoS without a will")


@hostile("MQTT-3.1.2-14")
async def will_qos_3(broker: Broker) -> None:
    """A CONNECT with Will QoS 3 is not accepted."""
    connect = broker.connect_packet(will=broker.message(qos=1))
    await broker.refuses(flipped(connect, damage.WILL_QOS_2), "Will QoS 3")


@hostile("MQTT-3.1.2-15")
async def retain_without_will(broker: Broker) -> None:
    """A CONNECT with Will Retain, but no will, is not accepted."""
    connect = flipped(broker.connect_packet(), damage.WILL_RETAIN)
    await broker.refuses(connect, "Will Retain without a will")


@case("MQTT-3.1.2-16")
async def will_is_not_retained(broker: Broker) -> None:
    """A later subscriber does not get a will without Will Retain."""
    will = broker.message()
    broker.target.retained_topics.add(will.topic)  # a faulty broker would keep it
    await _publish_will(broker, await broker.subscriber(), will)
    await broker.settle()
    await (await broker.subscriber()).expect_none(will, why="the will was not to be retained")


@case("MQTT-3.1.2-17")
async def will_is_retained(broker: Broker) -> None:
    """A later subscriber gets a will with Will Retain."""
    broker.used.add(Feature.RETAIN)
    will = broker.message(retain=True)
    await _publish_will(broker, await broker.subscriber(), will)
    await broker.settle()
    await (await broker.subscriber()).expect_message(will)


@hostile("MQTT-3.1.3-10")
async def ill_formed_will_topic(broker: Broker) -> None:
    """A CONNECT whose will topic is not UTF-8 is not accepted."""
    connect = broker.connect_packet(will=broker.message(GAP))
    await broker.refuses(ill_formed(connect), "a will topic that is not UTF-8")


@case("MQTT-3.14.4-3")
async def disconnect_discards(broker: Broker) -> None:
    """No will is published after a DISCONNECT."""
    subscriber, will = await broker.subscriber(), broker.message()
    await (await broker.client(will=will)).disconnect()
    await subscriber.expect_none(will, why="its client has sent a DISCONNECT")
