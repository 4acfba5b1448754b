"""MSG-2: topic, payload and flags arrive unchanged, on every route through the broker."""

import random

from tbus.codec import wire
from tbus.conformance.engine.case import Stage, cross
from tbus.conformance.engine.harness import given

from ..harness.bus import Bus
from ..harness.client import Client
from ..harness.traffic import KINDS, REQUESTS, Kind
from ..registry import Feature, case
from .steps import NON_ASCII, ask, open_request, service, store_response

_PAYLOADS = {
    "empty": b"",
    "one-zero": b"\0",
    "zeros-around": b"\0\0a\0b\0\0",
    "every-byte": bytes(range(256)),
    "not-utf8": b"\xff\xfe\xc3\x28\xed\xa0\x80",
    "white-space": b" \t a\r\nb \r\n",
    "byte-order-mark": b"\xef\xbb\xbftext",
    "like-packets": b"\xc0\x00\xe0\x03\x00\x00\x00\x30\x03\x01t\x00",
    "like-properties": b"\x05\x02\x00\x00\x00\x01",
    "random-9k": random.Random(2).randbytes(9000),
}
_TOPICS = {
    "mixed-case": "MiXed/Case",
    "non-ascii": f"{NON_ASCII}/cafe\N{COMBINING ACUTE ACCENT}",
    "spaces": " a / b ",
    "slashes": "/a//b/",
    "odd-characters": "a\0\n\\\"'%2F+$;",
}
# Two awkward payloads for the routes on which an item is stored.
_AWKWARD = (b"", bytes(range(256)) + b"\0\r\n ")


def _assortment(publisher: Client, kind: Kind) -> list[wire.Publish]:
    by_payload = [publisher.message("t/x", each, kind=kind) for each in _PAYLOADS.values()]
    return by_payload + [publisher.message(f"t/{each}", kind=kind) for each in _TOPICS.values()]


@case("MSG-2", each=KINDS, clients=2, proves=Feature.CONTENT)
async def flags_and_text(bus: Bus, kind: Kind) -> None:
    """A short text arrives with its topic and flags."""
    publisher, subscriber = await bus.pair("t")
    await subscriber.receive(await publisher.publish("t", kind=kind))


@case("MSG-2", each=_PAYLOADS, clients=2)
async def payload(bus: Bus, data: bytes) -> None:
    """A message's payload arrives as it is, with and without properties before it."""
    publisher, subscriber = await bus.pair("t")
    for timeout in (None, bus.item_timeout):
        await subscriber.receive(await publisher.publish("t", data, timeout=timeout))


@case("MSG-2", each=_TOPICS, clients=2)
async def topic(bus: Bus, name: str) -> None:
    """A wildcard subscriber is told the topic as it was published."""
    publisher, subscriber = await bus.pair("t/#")
    await subscriber.receive(await publisher.publish(f"t/{name}"))


@case("MSG-2", each=cross({"alone": False, "in-bulk": True}, KINDS), clients=2)
async def assorted(bus: Bus, row: tuple[bool, Kind]) -> None:
    """Awkward payloads and topics arrive unchanged."""
    in_bulk, kind = row
    publisher, subscriber = await bus.pair("t/#")
    sent = _assortment(publisher, kind)
    await (publisher.send(wire.Bulk(packets=[*sent])) if in_bulk else publisher.send(*sent))
    await subscriber.receive_all(sent)


@case("MSG-2")
async def second_subscriber(bus: Bus) -> None:
    """The second subscriber's copy is as good as the first."""
    publisher, first = await bus.pair("t/#")
    second = await bus.subscriber("t/#")
    sent = _assortment(publisher, Kind(priority=True))
    await publisher.send(*sent)
    for subscriber in (first, second):
        await subscriber.receive_all(sent)


@case("MSG-2", each=REQUESTS, clients=2)
async def responses(bus: Bus, kind: Kind) -> None:
    """Responses arrive with their payload and flags."""
    requester, responder = await service(bus)
    sent = [await requester.request("service", kind=kind) for _ in _PAYLOADS]
    with given("REQ-1"):
        seen = await responder.receive_all(sent)
    answers = zip(seen, _PAYLOADS.values(), strict=True)
    await requester.receive_all([await responder.respond(each, data) for each, data in answers])


@case("MSG-2", each=KINDS, clients=2, stored=2)
async def stored(bus: Bus, kind: Kind) -> None:
    """Stored items arrive with their topic, payload and flags."""
    publisher, subscriber = await bus.clients("publisher", "subscriber")
    name = f"t/{_TOPICS['non-ascii']}/A /"
    items = [
        publisher.message(name, each, kind=kind, timeout=bus.item_timeout) for each in _AWKWARD
    ]
    await bus.store_all(publisher, items)
    await subscriber.subscribe("t/#")
    await subscriber.receive_all(items)


@case("MSG-2", each=REQUESTS, stored=2)
async def stored_responses(bus: Bus, kind: Kind) -> None:
    """Stored responses arrive with their payload and flags."""
    requester, responder, _, first = await open_request(bus, kind=kind)
    with given("REQ-1"):
        seen = first, await ask(requester, responder, kind=kind)
    await requester.go_offline()
    sent = [
        await store_response(bus, responder, *pair) for pair in zip(seen, _AWKWARD, strict=True)
    ]
    await (await bus.reconnect(requester)).receive_all(sent)


@case("MSG-2", each=KINDS, clients=2, stage=Stage.MESH)
async def to_a_neighbour(bus: Bus, kind: Kind) -> None:
    """Awkward payloads and topics are forwarded unchanged."""
    publisher, neighbour = await bus.client(), await bus.neighbour()
    with given("MESH-5" if kind.request else "MESH-2"):
        await neighbour.receive(await publisher.publish("t", kind=Kind(request=kind.request)))
    sent = _assortment(publisher, kind)
    await publisher.send(*sent)
    await neighbour.receive_all(sent)


@case("MSG-2", each=KINDS, clients=2, stage=Stage.MESH)
async def from_a_neighbour(bus: Bus, kind: Kind) -> None:
    """A neighbour's awkward payloads and topics are delivered unchanged."""
    subscriber, neighbour = await bus.subscriber("t/#"), await bus.neighbour()
    sent = _assortment(neighbour, kind)
    for packet in sent if kind.request else ():
        packet.response_destination = neighbour.destination("far")
    await neighbour.send(*sent)
    await subscriber.receive_all(sent)
