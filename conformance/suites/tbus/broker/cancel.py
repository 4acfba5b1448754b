"""REQ-4, REQ-5 and REQ-9: canceling a request, and only one's own."""

from dataclasses import replace

from tbus.codec import wire
from tbus.conformance.engine.case import Stage
from tbus.conformance.engine.harness import given, judging

from ..harness.bus import Bus, together
from ..harness.traffic import REQUEST, REQUESTS, Kind
from ..registry import Feature, case
from .requests import odd_ids
from .steps import CANCELED, U16_EDGES, answer, ask, open_request, service


@case("REQ-4", each={"request": REQUEST}, clients=2, proves=Feature.CANCEL)
@case("REQ-4", each={"priority-request": REQUESTS["priority-request"]}, clients=2)
async def reaches_the_subscriber(bus: Bus, kind: Kind) -> None:
    """The subscriber gets REQACK 6 with the PacketId and ResponseDestination that it saw."""
    requester, responder, sent, seen = await open_request(bus, kind=kind)
    await requester.cancel(sent)
    await responder.expect_cancel(seen)


@case("REQ-4", clients=2)
async def any_packet_id(bus: Bus) -> None:
    """Cancels from all over the `u16` range reach a wildcard subscriber."""
    requester, responder = await service(bus, "a/#")
    sent = [await requester.request(f"a/{n}/x", packet_id=n) for n in U16_EDGES]
    with given("REQ-1"):
        seen = await responder.receive_all(sent)
    await requester.send(*map(requester.cancellation, sent))
    for request in seen:
        await responder.expect_cancel(request)


@case("REQ-4", each={name: name for name in ("separator", "non-ascii")}, clients=2)
async def any_requester_id(bus: Bus, name: str) -> None:
    """A client cancels whatever its id holds."""
    responder = await bus.subscriber("service", name="responder")
    requester = await bus.client("requester", odd_ids(bus)[name])
    sent = await requester.request("service")
    with given("REQ-1"):
        seen = await responder.receive(sent)
    await requester.cancel(sent)
    await responder.expect_cancel(seen)


@case("REQ-4", each={"all-stay": False, "one-has-left": True}, clients=4)
async def reaches_all_that_got_the_request(bus: Bus, one_leaves: bool) -> None:
    """Of three subscribers, each that got the request and is still there gets the cancel."""
    responders = [await bus.subscriber(each) for each in ("a/b", "a/#", "a/b")]
    requester = await bus.client("requester")
    sent = await requester.request("a/b")
    await together(each.catch_up(requester) for each in responders)
    holders = {each: await each.receive(sent) for each in responders if each.has(sent)}
    if one_leaves:
        await responders[0].go_offline("close")
        holders.pop(responders[0], None)
    await requester.cancel(sent)
    for responder, seen in holders.items():
        await responder.expect_cancel(seen)


@case("REQ-4", clients=2, stored=1)
async def follows_a_request_from_the_store(bus: Bus) -> None:
    """A subscriber that got the request from the store gets the cancel."""
    requester, responder = await bus.clients("requester", "responder")
    sent = await bus.store(requester, "t", kind=REQUEST)
    await responder.subscribe("t")
    with given("STORE-1"):
        seen = await responder.receive(sent)
    await requester.cancel(sent)
    await responder.expect_cancel(seen)


@case("REQ-4", clients=2)
async def from_a_new_connection(bus: Bus) -> None:
    """A client that has reconnected can cancel what it asked before."""
    requester, responder, sent, seen = await open_request(bus)
    await requester.leave()
    await (await bus.reconnect(requester)).cancel(sent)
    await responder.expect_cancel(seen)


@case("REQ-4")
async def ends_that_request_only(bus: Bus) -> None:
    """The client's other request, and another client's with the same number, stay open."""
    requester, responder, sent, seen = await open_request(bus)
    other = await bus.client("other")
    with given("REQ-3"):
        sibling, namesake = await ask(requester, responder, 8), await ask(other, responder, 7)
    await requester.cancel(sent)
    await responder.expect_cancel(seen)
    await responder.catch_up(requester)
    for request in (sibling, namesake):
        responder.rule_out(
            wire.Reqack,
            packet_id=request.packet_id,
            response_destination=request.response_destination,
            request_state=CANCELED,
        )
    await answer(responder, sibling, requester)
    await answer(responder, namesake, other)


@case("REQ-5", each=REQUESTS, clients=2, stored=1)
async def is_never_delivered(bus: Bus, kind: Kind) -> None:
    """A stored request that is canceled reaches no later subscriber."""
    requester, responder = await bus.clients("requester", "responder")
    await requester.cancel(await bus.store(requester, "a/b", kind=kind, packet_id=0x8123))
    await bus.settle(requester)
    await responder.subscribe("a/b", "a/#")
    await responder.expect_nothing(after=requester, because="the request was canceled")


@case("REQ-5", each={"first": 0, "middle": 1, "last": 2}, stored=4)
async def the_others_stay(bus: Bus, position: int) -> None:
    """One of three stored requests is canceled; another client's with its number stays too."""
    requester, other, responder = await bus.clients("requester", "other", "responder")
    namesake = await bus.store(other, "t", kind=REQUEST, packet_id=position + 1)
    sent = [requester.message("t", kind=REQUEST, timeout=bus.item_timeout) for _ in range(3)]
    await bus.store_all(requester, sent)
    await requester.cancel(sent.pop(position))
    await bus.settle(requester)
    await responder.subscribe("t")
    await responder.receive_all([*sent, namesake])
    await responder.expect_nothing(after=requester, because="the request was canceled")


@case("REQ-5", clients=2, stored=2)
async def stays_canceled_when_its_number_returns(bus: Bus) -> None:
    """A new request with the number of a canceled one does not bring that one back."""
    requester, responder = await bus.clients("requester", "responder")
    await requester.cancel(await bus.store(requester, "t", kind=REQUEST, packet_id=7))
    await bus.settle(requester)
    second = await bus.store(requester, "t", kind=REQUEST, packet_id=7)
    await responder.subscribe("t")
    with given("REQ-3"):
        await responder.receive(second)
    await responder.expect_nothing(after=requester, because="the first request was canceled")


@case("REQ-5", clients=2, stored=1)
async def canceled_from_a_new_connection(bus: Bus) -> None:
    """A client that has reconnected can cancel its stored request."""
    requester, responder = await bus.clients("requester", "responder")
    sent = await bus.store(requester, "t", kind=REQUEST)
    await requester.leave()
    successor = await bus.reconnect(requester)
    await successor.cancel(sent)
    await bus.settle(successor)
    await responder.subscribe("t")
    await responder.expect_nothing(after=successor, because="the request was canceled")


@case("REQ-5", stage=Stage.MESH, stored=1)
async def is_never_given_to_a_neighbour(bus: Bus) -> None:
    """A stored request that is canceled is not sent in answer to a neighbour's SUBSCRIBE."""
    requester = await bus.client("requester")
    await requester.cancel(await bus.store(requester, "t", kind=REQUEST))
    await bus.settle(requester)
    neighbour = await bus.neighbour()
    await neighbour.send(neighbour.subscription("t"))
    await requester.catch_up(neighbour)
    await neighbour.expect_nothing(after=requester, because="the request was canceled")


_FORGERIES = {"client-id": False, "as-seen": True}


@case("REQ-9", each=_FORGERIES)
async def request_cannot_redirect(bus: Bus, as_seen: bool) -> None:
    """A request that names another client is answered to its own sender."""
    victim, responder, _, victims = await open_request(bus)
    forger = await bus.client("forger")
    forged = forger.message("service", kind=REQUEST, timeout=bus.item_timeout, packet_id=7)
    forged.response_destination = victims.response_destination if as_seen else victim.id
    await forger.send(forged)
    await answer(responder, await responder.receive(forged), forger)
    await victim.expect_nothing(after=responder, because="the response is another's")
    await answer(responder, victims, victim)


async def _forge_cancel(bus: Bus, request: wire.Publish, destination: str | None) -> None:
    forger = await bus.client("forger")
    await forger.cancel(replace(request, response_destination=destination))
    await bus.settle(forger)


@case("REQ-9", each=_FORGERIES)
async def cancel_cannot_hit_another(bus: Bus, as_seen: bool) -> None:
    """A cancel that names another client leaves that client's request open."""
    victim, responder, sent, seen = await open_request(bus)
    await _forge_cancel(bus, sent, seen.response_destination if as_seen else victim.id)
    await responder.catch_up(victim)
    responder.rule_out(
        wire.Reqack, request_state=CANCELED, response_destination=seen.response_destination
    )
    await answer(responder, seen, victim)


@case("REQ-9", stored=1)
async def cancel_cannot_hit_a_stored_request(bus: Bus) -> None:
    """A cancel that names another client leaves that client's stored request."""
    victim, responder = await bus.clients("victim", "responder")
    sent = await bus.store(victim, "t", kind=REQUEST)
    await _forge_cancel(bus, sent, victim.id)
    await responder.subscribe("t")
    await responder.receive(sent)


@case(
    "REQ-9",
    each={"bare": (), "with-topic": ("topic",), "with-destination": ("response_destination",)},
    clients=2,
)
async def shorter_cancel(bus: Bus, extras: tuple[str, ...]) -> None:
    """PacketId and RequestState are all that a cancel needs."""
    requester, responder, sent, seen = await open_request(bus)
    cancel = requester.cancellation(sent)
    for name in {"topic", "response_destination"} - set(extras):
        setattr(cancel, name, None)
    await requester.send(cancel)
    await responder.expect_cancel(seen)


@case("REQ-9", clients=2, stored=1)
async def bare_cancel_of_a_stored_request(bus: Bus) -> None:
    """PacketId and RequestState alone cancel a stored request."""
    requester, responder = await bus.clients("requester", "responder")
    control = await bus.store(requester, "control", kind=REQUEST, packet_id=8)
    await requester.cancel(control)
    await bus.store(requester, "t", kind=REQUEST, packet_id=7)
    await requester.send(wire.Reqack(packet_id=7, request_state=CANCELED))
    with judging():
        await bus.settle(requester)
    await responder.subscribe("control")
    with given("REQ-5"):
        await responder.expect_nothing(after=requester, because="the request was canceled")
    await responder.subscribe("t")
    await responder.expect_nothing(after=requester, because="the request was canceled")
