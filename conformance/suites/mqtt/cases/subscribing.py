"""SUBSCRIBE and SUBACK."""

from tbus.conformance.engine.case import cross
from tbus.conformance.engine.outcome import Skip

from ..harness.base import Verbatim
from ..harness.broker import Broker
from ..harness.client import FAILURE, Refused, may_refuse, require
from ..harness.damage import GAP, body_of, ill_formed, with_body, with_flags
from ..harness.packets import wire
from ..registry import Feature, case, hostile
from .steps import ANY_QOS, IDENTIFIERS, retain, wrong_flags


@hostile("MQTT-3.8.1-1", each=wrong_flags(0b0010))
async def flags_of_subscribe(broker: Broker, flags: int) -> None:
    """A SUBSCRIBE with other flags than 0010 closes the connection."""
    client, packet = await broker.client(), broker.subscribe_packet(("t", 0))
    await client.violate(with_flags(packet, flags), "a SUBSCRIBE with invalid flags")


@hostile("MQTT-3.8.3-1")
async def ill_formed_filter(broker: Broker) -> None:
    """A SUBSCRIBE whose filter is not UTF-8 closes the connection."""
    client, packet = await broker.client(), broker.subscribe_packet((GAP, 0))
    await client.violate(ill_formed(packet), "a filter that is not UTF-8")


@case("MQTT-3.8.3-2", proves=Feature.WILDCARD)
async def wildcards_work_or_are_refused(broker: Broker) -> str:
    """A filter with a wildcard is either refused, or matches as a wildcard."""
    publisher, subscriber = await broker.pair("other")
    outcomes = []
    for wildcard, level in {"+": "a", "#": "b"}.items():
        try:
            await subscriber.subscribe(f"{level}/{wildcard}")
        except Refused:
            outcomes.append(f"{wildcard} is refused")
        else:
            await subscriber.expect_message(await publisher.publish(f"{level}/t"))
            outcomes.append(f"{wildcard} works")
    return ", ".join(outcomes)


@hostile("MQTT-3.8.3-3")
async def no_filter(broker: Broker) -> None:
    """A SUBSCRIBE without a filter closes the connection."""
    client = await broker.client()
    await client.violate(broker.subscribe_packet(), "a SUBSCRIBE without a filter")


@hostile("MQTT-3.8.3-4", each={"qos3": 0x03, "bit2": 0x04, "bit4": 0x10, "bit7": 0x80})
async def invalid_requested_qos(broker: Broker, byte: int) -> None:
    """QoS 3, or a reserved bit beside the QoS, closes the connection."""
    client, packet = await broker.client(), broker.subscribe_packet(("t", 0))
    invalid = with_body(packet, body_of(packet)[:-1] + bytes([byte]))
    await client.violate(invalid, f"a requested QoS of {byte:#04x}")


@case("MQTT-3.8.4-1", proves=Feature.SUBSCRIBE, clients=1)
async def suback(broker: Broker) -> None:
    """A SUBSCRIBE gets a SUBACK."""
    if why := broker.target.why_no_messages:
        raise Skip(why)
    await (await broker.client()).request(("t", 0))


@case("MQTT-3.8.4-2", clients=1)
async def identifier_of_suback(broker: Broker) -> None:
    """Each SUBACK has the identifier of its SUBSCRIBE, also if several are under way."""
    client = await broker.subscriber()
    left = set(IDENTIFIERS)
    client.send(*(broker.subscribe_packet((f"t{it}", 0), packet_id=it) for it in IDENTIFIERS))
    while left:
        got = await client.expect(wire.Suback)
        require(got.packet_id in left, f"a SUBACK with an identifier of {sorted(left)}", got)
        left.remove(got.packet_id)


@case("MQTT-3.8.4-3", each={"raised": (0, 1), "lowered": (1, 0)})
async def new_qos_applies(broker: Broker, qos: tuple[int, int]) -> None:
    """After a second SUBSCRIBE with the same filter, only its QoS applies."""
    publisher, subscriber = await broker.pair(qos=qos[0])
    await subscriber.subscribe(qos=qos[1])
    await broker.settle()
    message = await publisher.publish(qos=1)
    got = await subscriber.expect_message(message)
    await broker.settle()
    while got:
        require(got.qos == subscriber.granted, f"only copies with QoS {subscriber.granted}", got)
        got = subscriber.take(wire.Publish)


@case("MQTT-3.8.4-3")
async def no_second_subscription(broker: Broker) -> None:
    """A message of QoS 0 comes once after two SUBSCRIBEs with the same filter."""
    publisher, subscriber = await broker.pair(qos=0)
    await subscriber.subscribe(qos=0)
    await subscriber.expect_message(message := await publisher.publish(qos=0))
    await subscriber.expect_none(message, why="it has been delivered already")


@case("MQTT-3.8.4-3")
async def retained_message_again(broker: Broker) -> None:
    """A second SUBSCRIBE with the same filter gets the retained message again."""
    message = await retain(broker, await broker.client("publisher"))
    subscriber = await broker.subscriber()
    await subscriber.expect_message(message)
    await subscriber.subscribe()
    await subscriber.expect_message(message)


@case("MQTT-3.8.4-3")
async def flow_goes_on(broker: Broker) -> None:
    """No message is lost that is published while the subscription is being replaced."""
    publisher, subscriber = await broker.pair(at_least=1)
    for _ in range(5):
        subscriber.send(broker.subscribe_packet(("t", 1)))
        await subscriber.expect_message(await publisher.publish())
        await subscriber.expect(wire.Suback)


@case("MQTT-3.8.4-4")
async def several_filters(broker: Broker) -> None:
    """Three filters in one SUBSCRIBE get one SUBACK, and each its messages at its own QoS."""
    publisher, subscriber = await broker.pair("other")
    wanted = {"a": 1, "b": 0, "c": 1}
    suback = await subscriber.request(*wanted.items())
    require(len(suback.reasons) == len(wanted), "one SUBACK for all three filters", suback)
    await subscriber.expect_no_more(wire.Suback)
    for topic, granted in zip(wanted, suback.reasons, strict=True):
        if granted != FAILURE:
            got = await subscriber.expect_message(await publisher.publish(topic))
            require(got.qos == min(granted, 1), f"a PUBLISH of QoS {min(granted, 1)}", got)


@case("MQTT-3.8.4-5", each=ANY_QOS, clients=1)
async def granted_qos(broker: Broker, qos: int) -> str:
    """Each filter gets a failure, or a QoS that is no higher than the one requested."""
    client = await broker.subscriber("other", 0)
    suback = await client.request(("a", qos), ("b", qos))
    is_right = len(suback.reasons) == 2 and all(it <= qos or it == FAILURE for it in suback.reasons)
    require(is_right, f"two return codes, each up to {qos} or else 128", suback)
    return f"granted {suback.reasons[0]}"


_SUBSCRIBED = {f"subscribed{qos}": qos for qos in range(3)}
_PUBLISHED = {f"published{qos}": qos for qos in range(3)}


@case("MQTT-3.8.4-6", each=cross(_PUBLISHED, _SUBSCRIBED))
async def lower_qos_applies(broker: Broker, qos: tuple[int, int]) -> None:
    """A message comes with the lower of its own QoS and the granted one."""
    publisher, subscriber = await broker.pair(qos=qos[1])
    got = await subscriber.expect_message(await publisher.publish(qos=qos[0]))
    expected = min(qos[0], subscriber.granted)
    require(got.qos == expected, f"a PUBLISH of QoS {expected}", got)


@case("MQTT-3.9.3-1", clients=1)
async def order_of_return_codes(broker: Broker) -> None:
    """No filter gets a higher QoS than it asked for, as it would if the codes changed places."""
    client = await broker.subscriber("other", 0)
    wanted = {"d": 0, "b": 2, "e": 0, "a": 1, "c": 2}
    suback = await client.request(*wanted.items())
    pairs = zip(suback.reasons, wanted.values(), strict=False)
    is_right = all(granted <= asked or granted == FAILURE for granted, asked in pairs)
    require(is_right, f"return codes of at most {list(wanted.values())}, or else 128", suback)


@case("MQTT-3.9.3-2", clients=1)
async def code_for_a_reserved_topic(broker: Broker) -> None:
    """A filter below `$SYS`, which a broker may well refuse, gets a listed return code."""
    client = await broker.subscriber("other", 2)
    with may_refuse("a filter below $SYS"):
        await client.request((Verbatim(f"$SYS/{broker.namespace}"), 2))
