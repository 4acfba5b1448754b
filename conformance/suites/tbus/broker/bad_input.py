"""WIRE-5, WIRE-6, CONN-2, CONN-4, MSG-4 and MSG-6: what a broker does with bad bytes."""

import random
from collections.abc import Callable
from dataclasses import replace

from tbus.codec import wire
from tbus.conformance.engine.case import Stage, cross
from tbus.conformance.engine.harness import given, judging
from tbus.spec.protocols.tbus.fields import VARINT_MAX

from ..harness.bus import Bus
from ..harness.client import Client
from ..harness.traffic import MESSAGE, PLAIN_KINDS, PRIORITY_MESSAGE, REQUEST, Kind, Verbatim
from ..registry import Feature, case
from .damage import (
    BOTH_FLAGS,
    CONNECT_WITH_A_TAIL,
    MALFORMED,
    MALFORMED_CONNECT_BODIES,
    NOT_FROM_A_CLIENT,
    Damage,
)
from .steps import DROPS, deliver, open_request

HOSTILE = Stage.HOSTILE


async def _others_are_undisturbed(bus: Bus, publisher: Client, subscriber: Client) -> None:
    with judging():
        await deliver(publisher, subscriber)
        later = await bus.client("newcomer")
        await deliver(later, subscriber)


def _piece(count: int) -> Damage:
    return lambda bus, client: client.encode(client.message("t", bytes(200)))[:count]


def _header_of(length: int) -> Damage:
    return lambda bus, client: _piece(1)(bus, client) + bus.codec.encode_varint(length) + b"\0"


_UNFINISHED = {
    "one-byte": _piece(1),
    "half-a-length": _piece(2),
    "half-a-body": _piece(40),
    "huge-length": _header_of(VARINT_MAX),
}
_BEFORE_CONNECT: dict[str, Damage] = {
    "http": lambda bus, client: b"GET / HTTP/1.1\r\nHost: tbus\r\n\r\n",
    "random": lambda bus, client: random.Random(5035).randbytes(512),
    "bad-client-id": MALFORMED_CONNECT_BODIES["bad-utf8"],
    "empty-connect": MALFORMED_CONNECT_BODIES["empty"],
    "five-byte-length": MALFORMED["five-byte-length"],
}


@case("WIRE-5", clients=5, stage=HOSTILE, inferred=True, proves=Feature.UNFINISHED_PACKETS)
async def unfinished_packets_hold_nobody_up(bus: Bus) -> None:
    """Others are served while one CONNECT and one PUBLISH hang unfinished."""
    publisher, subscriber = await bus.pair("t")
    connected = await bus.client("offender")
    unconnected = await bus.socket("offender")
    message = connected.encode(connected.message("t", bytes(200)))
    hello = unconnected.encode(bus.connect_packet(unconnected))
    await bus.send_hostile(connected, message[:10])
    await bus.send_hostile(unconnected, hello[:6])
    await _others_are_undisturbed(bus, publisher, subscriber)
    # This runs first, and a broker may not survive an abandoned packet: later cases try that.
    for offender, rest in ((connected, message[10:]), (unconnected, hello[6:])):
        await offender.send(rest)
        await offender.leave()


@case("WIRE-5", each=MALFORMED, clients=4, stage=HOSTILE, inferred=True)
async def malformed_packet(bus: Bus, damage: Damage) -> None:
    """A subscriber sends a malformed packet; the other subscriber and later clients go on."""
    offender = await bus.subscriber("t", name="offender")
    publisher, subscriber = await bus.pair("t")
    await bus.send_hostile(offender, damage(bus, offender))
    await _others_are_undisturbed(bus, publisher, subscriber)


@case("WIRE-5", each=cross(_UNFINISHED, DROPS), clients=5, stage=HOSTILE, inferred=True)
async def unfinished_packet(bus: Bus, row: tuple[Damage, str]) -> None:
    """Others go on while a packet hangs unfinished, and after its socket is dropped."""
    damage, how = row
    bus.rely_on(Feature.UNFINISHED_PACKETS)
    offender = await bus.subscriber("t", name="offender")
    publisher, subscriber = await bus.pair("t")
    await bus.send_hostile(offender, damage(bus, offender))
    await deliver(publisher, subscriber)
    await bus.guard(lambda: offender.go_offline(how))
    await _others_are_undisturbed(bus, publisher, subscriber)


@case("WIRE-5", each=_BEFORE_CONNECT, clients=4, stage=HOSTILE, inferred=True)
async def garbage_instead_of_connect(bus: Bus, damage: Damage) -> None:
    """Others go on after a connection begins with garbage."""
    publisher, subscriber = await bus.pair("t")
    offender = await bus.socket("offender")
    await bus.send_hostile(offender, damage(bus, offender))
    await offender.leave("close")
    await _others_are_undisturbed(bus, publisher, subscriber)


@case("WIRE-5", clients=4, stage=HOSTILE, stored=1, inferred=True)
async def requests_and_store_survive(bus: Bus) -> None:
    """An open request and a stored message of others outlast a malformed packet."""
    requester, responder, _, seen = await open_request(bus)
    item = await bus.store(requester, "kept")
    offender = await bus.client("offender")
    await bus.send_hostile(offender, MALFORMED["bad-utf8-topic"](bus, offender))
    with judging():
        await requester.receive(await responder.respond(seen))
        await responder.subscribe("kept")
        await responder.receive(item)


async def _expect_refusal(bus: Bus, damage: Damage) -> None:
    publisher, subscriber = await bus.pair("#")
    offender = await bus.client("offender")
    await bus.send_hostile(offender, damage(bus, offender))
    await offender.expect(wire.Disconnect, reason=wire.DisconnectReason.UNSPECIFIED_ERROR)
    await offender.expect_close()
    for reply in (wire.Suback, wire.Unsuback, wire.Pingresp):
        offender.rule_out(reply)
    with given("WIRE-5"), judging():
        await subscriber.catch_up(publisher)
    subscriber.check_no_delivery(because="the packet is refused")


@case("WIRE-6", each=MALFORMED, stage=HOSTILE)
async def malformed_is_refused(bus: Bus, damage: Damage) -> None:
    """A malformed packet gets DISCONNECT 128 and a close, and nothing in it is acted on."""
    await _expect_refusal(bus, damage)


@case("WIRE-6", each=NOT_FROM_A_CLIENT, stage=HOSTILE)
async def forbidden_is_refused(bus: Bus, damage: Damage) -> None:
    """A packet that clients may not send gets DISCONNECT 128 and a close."""
    await _expect_refusal(bus, damage)


_EARLY: dict[str, Callable[[Bus, Client], wire.Packet]] = {
    "message": lambda bus, client: client.message("t"),
    "priority-message": lambda bus, client: client.message("t", kind=PRIORITY_MESSAGE),
    "request": lambda bus, client: client.message("t", kind=REQUEST),
    "bulk": lambda bus, client: wire.Bulk(packets=[client.message("t")]),
    "subscribe": lambda bus, client: client.subscription("other"),
    "unsubscribe": lambda bus, client: client.unsubscription("t"),
    "pingreq": lambda bus, client: wire.Pingreq(),
}


@case("CONN-2", each=_EARLY, stage=HOSTILE)
async def packet_before_connect(bus: Bus, make: Callable[[Bus, Client], wire.Packet]) -> None:
    """A packet ahead of CONNECT is neither delivered nor answered, then or after a CONNECT."""
    publisher, subscriber = await bus.pair("t")
    early = await bus.socket("early")
    await bus.send_hostile(early, make(bus, early))
    await early.pause_for_close(bus.slack)
    await early.send(bus.connect_packet(early))
    await early.pause_for_close(bus.slack)
    await publisher.publish("other")
    await subscriber.expect_nothing(after=publisher, because="it came before CONNECT")
    await early.pause_for_close(bus.slack)
    for reply in (wire.Suback, wire.Unsuback, wire.Pingresp, wire.Publish):
        early.rule_out(reply)


@case("CONN-2", stage=HOSTILE, stored=1)
async def nothing_is_stored_before_connect(bus: Bus) -> None:
    """A message with a Timeout ahead of CONNECT is not stored."""
    publisher, subscriber = await bus.clients("publisher", "subscriber")
    early = await bus.socket("early")
    await bus.send_hostile(early, early.message("t", timeout=bus.item_timeout))
    await early.pause_for_close(bus.slack)
    await bus.settle(publisher)
    await subscriber.subscribe("t")
    await subscriber.expect_nothing(after=publisher, because="it came before CONNECT")


@case("CONN-2", stage=HOSTILE)
async def response_before_connect(bus: Bus) -> None:
    """A response ahead of CONNECT does not reach the requester."""
    requester, responder, _, seen = await open_request(bus)
    early = await bus.socket("early")
    await bus.send_hostile(early, early.response(seen))
    await early.pause_for_close(bus.slack)
    await requester.expect_nothing(after=responder, because="it came before CONNECT")


@case("CONN-4", each=MALFORMED_CONNECT_BODIES, clients=1, stage=HOSTILE)
@case(
    "CONN-4", each={"left-over-byte": CONNECT_WITH_A_TAIL}, clients=1, stage=HOSTILE, inferred=True
)
async def malformed_connect(bus: Bus, damage: Damage) -> None:
    """A CONNECT with a malformed body gets CONNACK 129 and a close."""
    client = await bus.socket("client")
    await bus.send_hostile(client, damage(bus, client))
    await bus.expect_refusal(client, wire.ConnackReason.MALFORMED_PACKET)


_WILD_TOPICS = {"last-level": "a/#", "middle-level": "a/#/b", "inside-a-level": "a/b#c"}


async def _is_not_delivered(bus: Bus, damage: Damage, *topic_filters: str) -> None:
    publisher, subscriber = await bus.pair(*topic_filters)
    offender = await bus.client("offender")
    data = damage(bus, offender)
    await bus.send_hostile(offender, data)
    await _wait_until_refused_or_handled(bus, offender, subscriber)
    await subscriber.expect_nothing(after=publisher, because="it is invalid")


async def _wait_until_refused_or_handled(bus: Bus, offender: Client, witness: Client) -> None:
    """Closing the connection is only a SHOULD: a broker that does not will pass a marker on."""
    await offender.pause_for_close(bus.slack)
    if not offender.link.closed:
        await witness.subscribe("marker")
        marker = await offender.publish("marker")
        await bus.poll(lambda: offender.link.closed or witness.has(marker) or None, 2 * bus.slack)
        witness.taken.append(marker)


@case("MSG-4", each=cross(_WILD_TOPICS, PLAIN_KINDS), stage=HOSTILE, inferred=True)
async def wildcard_in_the_topic(bus: Bus, row: tuple[str, Kind]) -> None:
    """A PUBLISH with `#` in its topic reaches nobody."""
    topic, kind = row
    await _is_not_delivered(
        bus, lambda bus, client: client.encode(client.message(topic, kind=kind)), "a/#", "a/x"
    )


@case("MSG-4", stage=HOSTILE, inferred=True)
async def wildcard_in_the_topic_in_bulk(bus: Bus) -> None:
    """A PUBLISH with `#` in its topic reaches nobody from inside a BULK."""
    await _is_not_delivered(
        bus, lambda bus, client: client.encode(wire.Bulk(packets=[client.message("a/#")])), "a/#"
    )


@case("MSG-4", stage=HOSTILE, stored=1, inferred=True)
async def wildcard_in_the_topic_is_not_stored(bus: Bus) -> None:
    """A PUBLISH with `#` in its topic does not reach a later subscriber either."""
    publisher, subscriber, offender = await bus.clients("publisher", "subscriber", "offender")
    await bus.send_hostile(offender, offender.message("a/#", timeout=bus.item_timeout))
    await _wait_until_refused_or_handled(bus, offender, subscriber)
    await subscriber.subscribe("a/#")
    await subscriber.expect_nothing(after=publisher, because="it is invalid")


@case("MSG-4", each=BOTH_FLAGS, stage=HOSTILE, inferred=True)
async def both_flags(bus: Bus, damage: Damage) -> None:
    """A PUBLISH with Request and Response both set reaches no subscriber."""
    await _is_not_delivered(bus, damage, "t")


@case("MSG-4", stage=HOSTILE, inferred=True)
async def both_flags_on_a_response(bus: Bus) -> None:
    """A response that also has Request set does not reach the requester."""
    requester, responder, _, seen = await open_request(bus)
    publisher = await bus.client()
    data = bytearray(responder.encode(responder.response(seen)))
    data[0] |= responder.encode(replace(seen, priority=False))[0]
    await bus.send_hostile(responder, bytes(data))
    await _wait_until_refused_or_handled(bus, responder, requester)
    await requester.expect_nothing(after=publisher, because="it is invalid")


@case(
    "MSG-6",
    each=cross(_WILD_TOPICS | {"empty": Verbatim("")}, PLAIN_KINDS),
    clients=1,
    stage=HOSTILE,
)
async def invalid_topic_is_refused(bus: Bus, row: tuple[str, Kind], in_bulk: bool = False) -> None:
    """A PUBLISH with `#` in its topic, or an empty one, gets DISCONNECT 128 and a close."""
    topic, kind = row
    offender = await bus.client("offender")
    packet = offender.message(topic, kind=kind)
    await bus.send_hostile(offender, wire.Bulk(packets=[packet]) if in_bulk else packet)
    await offender.expect(wire.Disconnect, reason=wire.DisconnectReason.UNSPECIFIED_ERROR)
    await offender.expect_close()


@case("MSG-6", each={"wildcard": "a/#", "empty": Verbatim("")}, clients=1, stage=HOSTILE)
async def invalid_topic_in_bulk_is_refused(bus: Bus, topic: str) -> None:
    """An invalid topic inside a BULK gets DISCONNECT 128 and a close."""
    await invalid_topic_is_refused(bus, (topic, MESSAGE), in_bulk=True)
