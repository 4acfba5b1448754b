"""Strings, fixed headers, the byte stream, and violations that no other statement names."""

import asyncio
from collections.abc import Callable

from ..harness.base import Verbatim
from ..harness.broker import Broker
from ..harness.client import may_refuse
from ..harness.damage import GAP, ILL_FORMED, body_of, ill_formed, with_body, with_flags
from ..harness.packets import Packet, encode, wire
from ..registry import case, hostile
from .steps import unacknowledged, wrong_flags

_BOM = "\ufeff"


@hostile("MQTT-1.5.3-1", each=ILL_FORMED)
async def ill_formed_topic(broker: Broker, filling: bytes) -> None:
    """A PUBLISH whose topic is not well-formed UTF-8 closes the connection."""
    client = await broker.client()
    await client.violate(ill_formed(broker.message(GAP), filling), "ill-formed UTF-8")


@case("MQTT-1.5.3-1", each={"two-bytes": "é", "three-bytes": "€", "four-bytes": "\U00010348"})
async def well_formed_topic(broker: Broker, topic: str) -> None:
    """A character of any length in UTF-8 comes through unchanged."""
    publisher, subscriber = await broker.pair(topic)
    with may_refuse("a topic that is not ASCII"):
        await subscriber.expect_message(await publisher.publish(topic))


@hostile("MQTT-1.5.3-2", each={"client-id": "client_id", "will-topic": "will_topic"})
async def null_in_connect(broker: Broker, field: str) -> None:
    """A CONNECT with U+0000 in a string is not accepted."""
    connect = broker.connect_packet(will=broker.message() if field == "will_topic" else None)
    setattr(connect, field, getattr(connect, field) + "\0a")
    await broker.refuses(connect, "U+0000 in a string")


@case("MQTT-1.5.3-3", each={"at-the-start": True, "inside": False})
async def byte_order_mark(broker: Broker, is_first: bool) -> None:
    """A topic with U+FEFF is another one than the topic without."""
    marked = Verbatim(_BOM + broker.topic("t")) if is_first else _BOM + "t"
    publisher, plain = await broker.pair("t")
    with may_refuse("a topic with U+FEFF", silently=True):
        subscriber = await broker.subscriber(marked)
        message = await publisher.publish(marked)
        await plain.expect_none(message, why="its topic has U+FEFF, and the filter has not")
        await subscriber.expect_message(message)


@case("MQTT-2.2.2-1")
async def flags_of_pubrel(broker: Broker) -> None:
    """The broker's PUBREL has the flags 0010. Every case checks those of other packets."""
    subscriber, _, [got] = await unacknowledged(broker, 2)
    await subscriber.ask(wire.Pubrec(packet_id=got.packet_id), wire.Pubrel)


@hostile("MQTT-2.2.2-2", each=wrong_flags(0))
async def flags_of_pingreq(broker: Broker, flags: int) -> None:
    """A PINGREQ with a flag set closes the connection."""
    client = await broker.client()
    await client.violate(with_flags(wire.Pingreq(), flags), "a PINGREQ with invalid flags")


@hostile("MQTT-2.2.2-2")
async def flags_of_connect(broker: Broker) -> None:
    """A CONNECT with a flag set in its fixed header is not accepted."""
    await broker.refuses(with_flags(broker.connect_packet(), 0b0010), "invalid flags")


@hostile(
    "MQTT-2.2.2-2", each={"puback": wire.Puback, "pubrec": wire.Pubrec, "pubcomp": wire.Pubcomp}
)
async def flags_of_acknowledgement(broker: Broker, kind: Packet) -> None:
    """An acknowledgement that is due, but has a flag set, closes the connection."""
    subscriber, _, [got] = await unacknowledged(broker, 1 if kind is wire.Puback else 2)
    if kind is wire.Pubcomp:
        subscriber.withheld = {wire.Pubcomp}
        await subscriber.ask(wire.Pubrec(packet_id=got.packet_id), wire.Pubrel)
    packet = with_flags(kind(packet_id=got.packet_id), 0b0010)
    await subscriber.violate(packet, f"a {kind.NAME} with invalid flags")


def _cut(packet: Packet, count: int) -> bytes:
    return with_body(packet, body_of(packet)[:-count])


_VIOLATIONS: dict[str, Callable[[Broker], Packet | bytes]] = {
    "type-0": lambda broker: b"\x00\x00",
    "type-15": lambda broker: b"\xf0\x00",
    "connack": lambda broker: wire.Connack(reason=0),
    "suback": lambda broker: wire.Suback(packet_id=1, reasons=[0]),
    "unsuback": lambda broker: wire.Unsuback(packet_id=1),
    "pingresp": lambda broker: wire.Pingresp(),
    # It is a length of 0, so that no broker is made to set memory aside.
    "length-of-five-bytes": lambda broker: encode(wire.Pingreq())[:1] + b"\x80\x80\x80\x80\x00",
    "pingreq-with-a-body": lambda broker: with_body(wire.Pingreq(), b"\0\0"),
    "topic-past-the-end": lambda broker: _cut(broker.message(qos=0, payload=b""), 1),
    "publish-without-identifier": lambda broker: _cut(broker.message(payload=b""), 2),
    "subscribe-without-qos": lambda broker: _cut(broker.subscribe_packet(("t", 0)), 1),
}


@hostile("MQTT-4.8.0-1", each=_VIOLATIONS)
async def violation(broker: Broker, make: Callable[[Broker], Packet | bytes]) -> None:
    """A reserved type, a packet that only brokers send, or a wrong length closes the connection.

    Another connection stays open.
    """
    bystander, client = await broker.client("bystander"), await broker.client()
    await client.violate(make(broker), "a protocol violation")
    await bystander.ping()


@case("MQTT-7.1.1-1")
async def packet_in_pieces(broker: Broker) -> None:
    """A PUBLISH is understood if it comes in pieces, with a cut inside each length."""
    publisher, subscriber = await broker.pair()
    data = encode(message := broker.message(payload=bytes(range(200))))
    for start, end in [(0, 1), (1, 2), (2, 3), (3, 4), (4, 10), (10, -1), (-1, len(data))]:
        publisher.send(data[start:end])
        await asyncio.sleep(0.02)
    await subscriber.expect_message(message)


@case("MQTT-7.1.1-1")
async def packets_in_one_piece(broker: Broker) -> None:
    """Several packets are understood if they come together."""
    publisher, subscriber = await broker.pair()
    messages = [broker.message() for _ in range(3)]
    publisher.send(*messages)
    for message in messages:
        await subscriber.expect_message(message)
