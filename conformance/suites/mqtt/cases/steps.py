"""Steps and tables that several sections use."""

from collections.abc import Sequence
from typing import Any

from tbus.common.text import quote
from tbus.conformance.engine.harness import given
from tbus.conformance.engine.outcome import Breach, Skip

from ..harness.broker import Broker
from ..harness.client import Client, Code, may_refuse, require
from ..harness.damage import with_level
from ..harness.packets import Packet, wire
from ..registry import Feature

ANY_QOS = {"qos0": 0, "qos1": 1, "qos2": 2}
ACKNOWLEDGED_QOS = {"qos1": 1, "qos2": 2}
IDENTIFIERS = (1, 0xFF, 0x100, 0x1234, 0x8000, 0xFFFF)
# No version of MQTT has it, even with the top bit that bridges set.
UNKNOWN_LEVEL = 42


def wrong_flags(right: int) -> dict[str, int]:
    return {f"bit{bit}": right ^ 1 << bit for bit in range(4)}


def first_answer(qos: int) -> Any:
    return wire.Puback if qos == 1 else wire.Pubrec


async def refused(broker: Broker, connect: Packet | bytes) -> Client:
    """A connection that has got a refusing CONNACK, for a case that is about those."""
    try:
        client = await broker.knock(connect)
    except Breach:
        raise Skip("the broker sends no CONNACK where the case needs a refusal") from None
    if client.connack.reason == Code.ACCEPTED:
        raise Skip("the broker accepts a CONNECT where the case needs a refusal")
    return client


def unknown_level(broker: Broker, **fields: Any) -> bytes:
    return with_level(broker.connect_packet(**fields), UNKNOWN_LEVEL)


async def check_matching(
    broker: Broker, topic_filter: str, matching: Sequence[str], others: Sequence[str]
) -> None:
    publisher, subscriber = await broker.pair(topic_filter)
    with may_refuse("a topic that the case needs"):
        strays = [await publisher.publish(topic) for topic in others]
        wanted = [await publisher.publish(topic) for topic in matching]
    why = f"the filter {quote(topic_filter)} does not match its topic"
    await subscriber.expect_none(*strays, why=why)
    for message in wanted:
        await subscriber.expect_message(message)


async def retain(broker: Broker, publisher: Client, topic: str = "t", **fields: Any) -> Packet:
    """Publish with RETAIN. A broker may acknowledge that before it has stored the message."""
    message = await publisher.publish(topic, retain=True, **fields)
    await broker.settle()
    return message


async def unacknowledged(
    broker: Broker, qos: int, count: int = 1, **fields: Any
) -> tuple[Client, list[Packet], list[Packet]]:
    """A subscriber that has acknowledged nothing, the messages for it, and those that have come.

    A broker may keep just one message in flight, so only the first is sure to have come.
    """
    publisher, subscriber = await broker.pair(qos=qos, at_least=qos, **fields)
    subscriber.withheld = {first_answer(qos)}
    sent = [await publisher.publish(qos=qos) for _ in range(count)]
    with given("MQTT-4.5.0-1"):
        got = [await subscriber.expect_message(*sent)]
    with given("MQTT-3.8.4-6"):
        require(got[0].qos == qos, f"a PUBLISH of QoS {qos}", got[0])
    if count > 1:
        await broker.poll(lambda: len(subscriber.inbox) >= count - 1 or None, broker.slack)
    while more := subscriber.take(wire.Publish):
        if all(more.payload != it.payload for it in got):
            got.append(more)
    return subscriber, sent, got


async def absent_subscriber(broker: Broker, qos: int = 1, **fields: Any) -> tuple[Client, Client]:
    """A publisher, and a subscriber that has left its stored session."""
    broker.used.add(Feature.WAITING_MESSAGES)
    publisher, subscriber = await broker.pair(qos=qos, at_least=1, clean_session=False, **fields)
    await broker.settle()  # a broker may still be looking for retained messages after its SUBACK
    await subscriber.disconnect()
    return publisher, subscriber


async def uncompleted(broker: Broker) -> tuple[Client, Packet]:
    """A stored session that has got a PUBREL and sent no PUBCOMP, and the delivery."""
    subscriber, _, [got] = await unacknowledged(broker, 2, clean_session=False)
    subscriber.withheld = {wire.Pubcomp}
    await subscriber.ask(wire.Pubrec(packet_id=got.packet_id), wire.Pubrel)
    return subscriber, got


async def resume_after_loss(broker: Broker, client: Client, **fields: Any) -> Client:
    broker.used.add(Feature.RESENDING)
    client.close()
    return await broker.again(client, **fields)
