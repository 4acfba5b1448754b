"""MESH-5, MESH-7 and MESH-8: requests, responses and cancels across the mesh."""

import contextlib
import random

from tbus.codec import wire
from tbus.common.text import quote
from tbus.conformance.engine.case import Stage, cross
from tbus.conformance.engine.harness import given
from tbus.conformance.engine.outcome import Breach, Skip
from tbus.conformance.transport.listener import Listener

from ..harness.bus import Bus, together
from ..harness.client import Client
from ..harness.describe import describe
from ..harness.traffic import REQUEST, REQUESTS, Kind
from ..registry import case
from .mesh_steps import expect_deleted, fetch
from .requests import ODD_IDS, odd_ids
from .steps import DELIVERED, U16_EDGES, answer, is_broker_id, store_response

MESH = Stage.MESH


async def _forwarded(
    requester: Client, neighbour: Client, kind: Kind = REQUEST
) -> tuple[wire.Publish, wire.Publish]:
    """A request as it was sent, and as the neighbour got it."""
    sent = await requester.request("t", kind=kind, packet_id=0x8123)
    with given("MESH-5"):
        return sent, await neighbour.receive(sent)


async def _fetched(
    bus: Bus, requester: Client, kind: Kind
) -> tuple[Client, wire.Publish, wire.Publish]:
    """A new neighbour, and a stored request as it was sent and as its SUBSCRIBE brought it."""
    sent = await bus.store(requester, "t", kind=kind)
    neighbour = await bus.neighbour()
    with given("MESH-6"):
        return neighbour, sent, await fetch(neighbour, sent)


async def _handed_over(neighbour: Client, responder: Client, request: wire.Publish) -> wire.Publish:
    await neighbour.send(request)
    with given("MESH-5"):
        return await responder.receive(request)


@case(
    "MESH-5",
    each=cross(REQUESTS, {"timeout": True, "no-timeout": False}),
    clients=5,
    stage=MESH,
    stored=1,
)
async def unheard_request_is_forwarded(bus: Bus, row: tuple[Kind, bool]) -> None:
    """Three neighbours each get a request that no local subscriber took, once."""
    kind, has_timeout = row
    requester, _ = await bus.pair("other")
    neighbours = await together(bus.neighbour() for _ in range(3))
    sent = await requester.publish(
        "t", kind=kind, timeout=bus.item_timeout if has_timeout else None
    )
    for neighbour in neighbours:
        await neighbour.receive(sent)
        await neighbour.expect_no_copy(after=requester)


@case("MESH-5", each=cross({"exact": "a/b", "wildcard": "a/#"}, REQUESTS), stage=MESH)
async def heard_request_is_not_forwarded(bus: Bus, row: tuple[str, Kind]) -> None:
    """A request that a local subscriber got goes to no neighbour."""
    topic_filter, kind = row
    requester, responder = await bus.pair(topic_filter)
    neighbour = await bus.neighbour()
    with given("REQ-1"):
        await responder.receive(await requester.request("a/b", kind=kind))
    await neighbour.expect_nothing(after=requester, because="a local subscriber got it")


@case("MESH-5", each=REQUESTS, clients=2, stage=MESH)
async def delivery_is_reported(bus: Bus, kind: Kind) -> None:
    """A neighbour's request is delivered, and gets REQACK 2 with its number and destination."""
    responder, neighbour = await bus.subscriber("a/#"), await bus.neighbour()
    sent = [neighbour.forwarded_request("a/b", kind=kind, packet_id=each) for each in U16_EDGES]
    await neighbour.send(*sent)
    await responder.receive_all(sent)
    for request in sent:
        await neighbour.find(
            wire.Reqack,
            packet_id=request.packet_id,
            request_state=DELIVERED,
            response_destination=request.response_destination,
        )


@case("MESH-5", stage=MESH, stored=1)
async def no_delivery_no_report(bus: Bus) -> None:
    """A neighbour's request that nobody here took gets no REQACK 2, and goes to no other."""
    client = await bus.subscriber("other", name="client")
    origin, other = await bus.neighbour(), await bus.neighbour()
    await origin.send(request := origin.forwarded_request("t"))
    await client.catch_up(origin)
    for neighbour in (origin, other):
        await neighbour.expect_nothing(after=client, because="it came from a neighbour")
    origin.rule_out(
        wire.Reqack, request_state=DELIVERED, response_destination=request.response_destination
    )


@case("MESH-5", each=REQUESTS, stage=MESH, stored=1)
async def report_deletes_the_stored_copy(bus: Bus, kind: Kind) -> None:
    """After a neighbour's REQACK 2 no local subscriber gets the request."""
    requester, neighbour = await bus.client("requester"), await bus.neighbour()
    _, seen = await _forwarded(requester, neighbour, kind)
    await bus.settle(requester)
    await neighbour.send(neighbour.acknowledgement(seen))
    await expect_deleted(bus, requester, neighbour)


@case("MESH-5", stage=MESH, stored=1)
async def report_deletes_a_fetched_request(bus: Bus) -> None:
    """REQACK 2 also deletes a request that the neighbour got by its SUBSCRIBE."""
    requester = await bus.client("requester")
    neighbour, _, seen = await _fetched(bus, requester, REQUEST)
    await neighbour.send(neighbour.acknowledgement(seen))
    await expect_deleted(bus, requester, neighbour)


@case("MESH-5", clients=4, stage=MESH, stored=3)
async def report_deletes_that_request_only(bus: Bus) -> None:
    """The client's other request, and another client's with the same number, stay stored."""
    collector, one, other = await bus.clients("collector", "requester", "requester")
    neighbour = await bus.neighbour()
    kept = [
        await bus.store(each, "t", kind=REQUEST, packet_id=n) for each, n in ((other, 7), (one, 8))
    ]
    sent = await bus.store(one, "t", kind=REQUEST, packet_id=7)
    await neighbour.send(neighbour.acknowledgement(await neighbour.receive(sent)))
    await collector.catch_up(neighbour)
    await collector.subscribe("t")
    await collector.receive_all(kept)
    await collector.expect_nothing(after=one, because="the third was reported as delivered")


def _check_destination(bus: Bus, seen: wire.Publish, requester: Client) -> None:
    separator = bus.codec.destination_separator
    destination = seen.response_destination or ""
    origin = destination.removesuffix(separator + requester.id)
    if (
        origin == destination
        or not is_broker_id(origin)
        or origin in bus.target.listeners.broker_ids
    ):
        raise Breach(
            f"a ResponseDestination of the broker's own ip:port, {quote(separator)} (the "
            f"dialect's destination_separator) and {quote(requester.id)}",
            quote(destination, 200),
        )


@case("MESH-7", each={"plain": ""} | ODD_IDS, stage=MESH, stored=1)
async def response_comes_home(bus: Bus, odd_id: str) -> None:
    """A forwarded request names its origin and its client, and the response finds that client."""
    requester = await bus.client("requester", odd_ids(bus).get(odd_id))
    neighbour = await bus.neighbour()
    _, seen = await _forwarded(requester, neighbour)
    _check_destination(bus, seen, requester)
    await neighbour.send(neighbour.acknowledgement(seen))
    await answer(neighbour, seen, requester)


@case("MESH-7", each=REQUESTS, stage=MESH, stored=1)
async def fetched_request_comes_home(bus: Bus, kind: Kind) -> None:
    """A request that a neighbour got by its SUBSCRIBE names its origin too."""
    requester = await bus.client("requester")
    neighbour, _, seen = await _fetched(bus, requester, kind)
    _check_destination(bus, seen, requester)
    await neighbour.send(neighbour.acknowledgement(seen))
    await answer(neighbour, seen, requester)


@case("MESH-7", clients=2, stage=MESH)
async def response_to_a_request_without_stored_copy(bus: Bus) -> None:
    """A request without a Timeout names its origin too."""
    requester, neighbour = await bus.client("requester"), await bus.neighbour()
    with given("MESH-5"):
        seen = await neighbour.receive(await requester.publish("t", kind=REQUEST))
    _check_destination(bus, seen, requester)


@case("REQ-6", stage=MESH, stored=1)
async def response_from_a_neighbour_waits(bus: Bus) -> None:
    """A response that a neighbour brings is stored for a requester that is away."""
    requester, neighbour = await bus.client("requester"), await bus.neighbour()
    _, seen = await _forwarded(requester, neighbour)
    await neighbour.send(neighbour.acknowledgement(seen))
    await requester.go_offline()
    response = await store_response(bus, neighbour, seen)
    await (await bus.reconnect(requester)).receive(response)


async def _each_gets_its_response(
    bus: Bus, neighbours: list[Client], client_id: str, kind: Kind
) -> None:
    responder = await bus.subscriber("t", name="responder")
    sent = [
        each.forwarded_request("t", kind=kind, packet_id=7, client_id=client_id)
        for each in neighbours
    ]
    seen = [
        await _handed_over(each, responder, request)
        for each, request in zip(neighbours, sent, strict=True)
    ]
    for neighbour, request, delivered in zip(neighbours, sent, seen, strict=True):
        response = await neighbour.receive(await responder.respond(delivered))
        if response.response_destination != request.response_destination:
            expected = f"the ResponseDestination {quote(request.response_destination or '')}"
            raise Breach(expected, describe(response))
    for neighbour in neighbours:
        await neighbour.expect_nothing(after=responder, because="the other responses are others'")


@case(
    "MESH-7",
    each=cross({"plain-id": False, "id-with-separator": True}, REQUESTS),
    clients=4,
    stage=MESH,
)
async def response_goes_to_its_origin(bus: Bus, row: tuple[bool, Kind]) -> None:
    """Three neighbours ask with one PacketId and one client id, and each gets its own response."""
    has_separator, kind = row
    neighbours = [await bus.neighbour() for _ in range(3)]
    separator = bus.codec.destination_separator
    await _each_gets_its_response(
        bus, neighbours, f"a{separator}b" if has_separator else "far", kind
    )


async def _listeners_with_a_common_prefix(bus: Bus) -> list[Listener]:
    for port in random.sample(range(2000, 3000), 20):  # below the ports that systems hand out
        with contextlib.suppress(OSError):
            return [await bus.listener(port), await bus.listener(port * 10 + 1)]
    raise Skip("no free pair of ports like 2000 and 20001 was found")


@case("MESH-7", each={"shorter-first": False, "longer-first": True}, stage=MESH)
async def one_broker_id_begins_another(bus: Bus, is_reversed: bool) -> None:
    """The responses for brokers on ports like 2000 and 20001 are kept apart."""
    listeners = await _listeners_with_a_common_prefix(bus)
    neighbours = [await bus.neighbour(each) for each in listeners[:: -1 if is_reversed else 1]]
    await _each_gets_its_response(bus, neighbours, "far", REQUEST)


@case(
    "MESH-8",
    each=cross({"reported": True, "not-yet-reported": False}, REQUESTS),
    stage=MESH,
    stored=1,
)
async def cancel_follows_the_request(bus: Bus, row: tuple[bool, Kind]) -> None:
    """The second of two neighbours gets REQACK 6 with the number and destination that it saw."""
    is_reported, kind = row
    requester, _, neighbour = (
        await bus.client("requester"),
        await bus.neighbour(),
        await bus.neighbour(),
    )
    sent, seen = await _forwarded(requester, neighbour, kind)
    if is_reported:
        await neighbour.send(neighbour.acknowledgement(seen))
        await requester.catch_up(neighbour)
    await requester.cancel(sent)
    await neighbour.expect_cancel(seen)


@case("MESH-8", stage=MESH, stored=1)
async def cancel_follows_to_every_taker(bus: Bus) -> None:
    """Two neighbours that both reported a delivery both get the cancel."""
    requester = await bus.client("requester")
    neighbours = [await bus.neighbour(), await bus.neighbour()]
    sent, first = await _forwarded(requester, neighbours[0])
    with given("MESH-5"):
        seen = [first, await neighbours[1].receive(sent)]
    for neighbour, request in zip(neighbours, seen, strict=True):
        await neighbour.send(neighbour.acknowledgement(request))
    await requester.catch_up(*neighbours)
    await requester.cancel(sent)
    for neighbour, request in zip(neighbours, seen, strict=True):
        await neighbour.expect_cancel(request)


@case("MESH-8", stage=MESH, stored=1)
async def cancel_follows_a_fetched_request(bus: Bus) -> None:
    """A neighbour that got the request by its SUBSCRIBE gets the cancel."""
    requester = await bus.client("requester")
    neighbour, sent, seen = await _fetched(bus, requester, REQUEST)
    await neighbour.send(neighbour.acknowledgement(seen))
    await requester.catch_up(neighbour)
    await requester.cancel(sent)
    await neighbour.expect_cancel(seen)


@case("MESH-8", each=cross({"exact": "a/b", "wildcard": "a/#"}, REQUESTS), stage=MESH)
async def neighbours_cancel_is_handed_over(bus: Bus, row: tuple[str, Kind]) -> None:
    """Each subscriber that got a neighbour's request gets its cancel."""
    topic_filter, kind = row
    responders = await together(bus.subscriber(topic_filter) for _ in range(2))
    neighbour = await bus.neighbour()
    await neighbour.send(request := neighbour.forwarded_request("a/b", kind=kind, packet_id=0x8123))
    with given("MESH-5"):
        await bus.until(
            neighbour.link,
            lambda: any(each.has(request) for each in responders) or None,
            f"a subscriber gets {describe(request)}",
        )
    await together(each.catch_up(neighbour) for each in responders)
    holders = {each: await each.receive(request) for each in responders if each.has(request)}
    await neighbour.cancel(request)
    for responder, seen in holders.items():
        await responder.expect_cancel(seen)
