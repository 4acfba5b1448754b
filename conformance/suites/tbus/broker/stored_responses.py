"""REQ-6 and REQ-7: a requester that is away, and CleanStart."""

import time

from tbus.codec import wire
from tbus.conformance.engine.case import cross
from tbus.conformance.engine.harness import given
from tbus.conformance.engine.outcome import Breach

from ..harness.bus import Bus
from ..harness.client import Client
from ..harness.describe import describe
from ..harness.traffic import REQUEST, REQUESTS, Kind
from ..registry import Feature, case
from .requests import odd_ids
from .steps import DEPARTURES, ask, open_request, store_response


async def _waiting_response(
    bus: Bus, responder: Client, client_id: str | None = None
) -> tuple[Client, wire.Publish]:
    requester = await bus.client("requester", client_id)
    with given("REQ-1"):
        seen = await ask(requester, responder, packet_id=7)
    await requester.go_offline()
    return requester, await store_response(bus, responder, seen)


async def _responder(bus: Bus) -> Client:
    return await bus.subscriber("service", name="responder")


@case("REQ-6", stored=1, proves=Feature.STORED_RESPONSES)
async def waits_for_the_requester(bus: Bus) -> None:
    """A response for a requester that has left arrives when it returns."""
    requester, response = await _waiting_response(bus, await _responder(bus))
    await (await bus.reconnect(requester)).receive(response)


@case("REQ-6", each=cross(DEPARTURES, REQUESTS), stored=1)
async def arrives_once_after_the_connack(bus: Bus, row: tuple[str, Kind]) -> None:
    """The stored response follows the CONNACK, and does not come again on the next connection."""
    how, kind = row
    requester, responder, _, seen = await open_request(bus, kind=kind, packet_id=0x8123)
    await requester.go_offline(how)
    response = await store_response(bus, responder, seen)
    second = await bus.reconnect(requester)
    await second.receive(response)
    if not isinstance(first := second.link.arrivals[0].packet, wire.Connack):
        raise Breach("CONNACK, then the response", f"{describe(first)} first")
    await second.expect_no_copy(after=responder)
    await second.leave()
    third = await bus.reconnect(second)
    await third.expect_nothing(after=responder, because="it has had its response")


@case("REQ-6", stored=4)
async def every_response_arrives(bus: Bus) -> None:
    """All of a requester's stored responses arrive."""
    requester, responder, _, first = await open_request(bus)
    with given("REQ-3"):
        seen = [first, *[await ask(requester, responder) for _ in range(3)]]
    await requester.go_offline()
    responses = [await responder.respond(each) for each in seen[:-1]]
    responses.append(await store_response(bus, responder, seen[-1]))
    await (await bus.reconnect(requester)).receive_all(responses)


@case("REQ-6", clients=4, stored=1)
async def goes_to_that_id_only(bus: Bus) -> None:
    """Similar ids and new subscribers neither get the response nor use it up."""
    responder = await _responder(bus)
    requester, response = await _waiting_response(bus, responder, bus.client_id("id1"))
    for ending in ("id", "id11", "ID1"):
        other = await bus.client("other", bus.client_id(ending), clean_start=False)
        await other.subscribe("#")
        await other.expect_nothing(after=responder, because="the response is another's")
        await other.leave()
    await (await bus.reconnect(requester)).receive(response)


@case("REQ-6", each={name: name for name in ("separator", "non-ascii")}, stored=1)
async def any_requester_id(bus: Bus, name: str) -> None:
    """The stored response finds its requester whatever the id holds."""
    requester, response = await _waiting_response(bus, await _responder(bus), odd_ids(bus)[name])
    await (await bus.reconnect(requester)).receive(response)


@case("REQ-6", stored=1)
async def both_sides_are_away(bus: Bus) -> None:
    """A stored request is answered while its requester is away, and the responder leaves too."""
    requester, responder = await bus.clients("requester", "responder")
    sent = await bus.store(requester, "t", kind=REQUEST)
    await requester.go_offline()
    await responder.subscribe("t")
    with given("STORE-1"):
        seen = await responder.receive(sent)
    response = await store_response(bus, responder, seen)
    await responder.go_offline()
    await (await bus.reconnect(requester)).receive(response)


@case("REQ-6", stored=1, seconds=2.6, inferred=True)
async def waits_to_the_end_of_the_timeout(bus: Bus) -> None:
    """The response is still there shortly before the request's Timeout ends."""
    timeout = 3 + int(16 * bus.target.round_trip) + wire.RELEASE_SECONDS * bus.careful
    end = time.monotonic() + timeout
    requester, responder, _, seen = await open_request(bus, timeout=timeout)
    await requester.go_offline()
    response = await store_response(bus, responder, seen)
    await bus.sleep_until(end - 0.3 - 2 * bus.slack)
    successor = await bus.reconnect(requester)
    bus.check_in_time(end)
    await successor.receive(response)


@case(
    "REQ-6",
    each={"answered-at-once": (1, 0), "answered-late": (2, 1.6)},
    stored=1,
    seconds=3.2,
    inferred=True,
)
@case("STORE-3", each={"response": (1, 0)}, stored=1, seconds=2.2, inferred=True)
async def expires_with_the_request(bus: Bus, row: tuple[int, float]) -> None:
    """The Timeout counts from the request's PUBLISH, however late the response came."""
    timeout, delay = row
    # The response must come while the request is open, and a retry takes long to go offline.
    spare = int(16 * bus.target.round_trip) + (wire.RELEASE_SECONDS + 1) * bus.careful
    timeout += spare
    requester, responder, _, seen = await open_request(bus, timeout=timeout)
    published = time.monotonic()
    await requester.go_offline()
    answered = published + (delay and delay + spare / 2)
    await bus.sleep_until(answered)
    await store_response(bus, responder, seen)
    bus.check_in_time(published + timeout)
    await bus.wait_for_timer(published + timeout + wire.EXPIRY_GRACE_SECONDS + 0.1)
    successor = await bus.reconnect(requester)
    if delay:
        bus.check_in_time(answered + timeout)  # or a restarted Timeout would be over too
    await successor.expect_nothing(after=responder, because="the request has expired")


@case("REQ-8", stored=2)
async def second_stored_response(bus: Bus) -> None:
    """Only the first response waits for a requester that is away."""
    requester, responder, _, seen = await open_request(bus)
    await requester.go_offline()
    first = await store_response(bus, responder, seen)
    await store_response(bus, responder, seen)
    successor = await bus.reconnect(requester)
    await successor.receive(first)
    await successor.expect_nothing(after=responder, because="only the first response counts")


@case("REQ-7", each=REQUESTS, stored=2)
async def deletes_stored_responses(bus: Bus, kind: Kind) -> None:
    """After CleanStart no stored response comes, then or on a later connection."""
    requester, responder, _, first = await open_request(bus, kind=kind)
    with given("REQ-3"):
        second = await ask(requester, responder, kind=kind)
    await requester.go_offline()
    for seen in (first, second):
        await store_response(bus, responder, seen)
    for clean_start in (True, False):
        requester = await bus.reconnect(requester, clean_start=clean_start)
        await requester.expect_nothing(after=responder, because="it made a clean start")
        await requester.leave()


@case(
    "REQ-7",
    each=cross({"disconnect": "disconnect", "close": "close"}, REQUESTS),
    clients=2,
    stored=3,
)
async def cancels_stored_requests(bus: Bus, row: tuple[str, Kind]) -> None:
    """After CleanStart none of that id's stored requests is delivered."""
    how, kind = row
    requester, responder = await bus.clients("requester", "responder")
    sent = [requester.message("t", kind=kind, timeout=bus.item_timeout) for _ in range(3)]
    await bus.store_all(requester, sent)
    await requester.leave(how)
    successor = await bus.reconnect(requester, clean_start=True)
    await bus.settle(successor)
    await responder.subscribe("t")
    await responder.expect_nothing(after=successor, because="CleanStart canceled the requests")


@case("REQ-7", each=DEPARTURES, clients=2, stored=1)
async def without_it_requests_stay(bus: Bus, how: str) -> None:
    """A connection without CleanStart leaves the id's stored request, and gets its response."""
    requester, responder = await bus.clients("requester", "responder")
    sent = await bus.store(requester, "t", kind=REQUEST)
    await requester.leave(how)
    successor = await bus.reconnect(requester)
    await responder.subscribe("t")
    await successor.receive(await responder.respond(await responder.receive(sent)))


@case("REQ-7", stored=1, proves=Feature.STORED_RESPONSES)
async def without_it_responses_stay(bus: Bus) -> None:
    """A connection without CleanStart gets the id's stored response."""
    await waits_for_the_requester(bus)


@case("REQ-7", each={"unrelated": "other", "prefix": "id", "longer": "id11"}, clients=4, stored=2)
async def spares_other_clients(bus: Bus, ending: str) -> None:
    """Another id's CleanStart touches neither a stored request nor a stored response."""
    responder = await _responder(bus)
    requester = await bus.client("requester", bus.client_id("id1"))
    stored = await bus.store(requester, "later", kind=REQUEST)
    with given("REQ-3"):
        seen = await ask(requester, responder)
    await requester.go_offline()
    response = await store_response(bus, responder, seen)
    await bus.settle(await bus.client("other", bus.client_id(ending), clean_start=True))
    await responder.subscribe("later")
    await responder.receive(stored)
    await (await bus.reconnect(requester)).receive(response)
