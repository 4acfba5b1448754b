"""ERR-10 and ERR-11: errors between brokers."""

from tbus.codec import wire
from tbus.conformance.engine.case import Stage
from tbus.conformance.engine.harness import given
from tbus.spec.protocols.tbus.extensions.errors import NEIGHBOR_FILTER, NEIGHBOR_PATIENCE_SECONDS

from ...harness.bus import Bus
from ...harness.client import Client
from ...harness.traffic import REQUEST, Verbatim
from ...registry import case
from .steps import (
    HANDLER_FAILED,
    NO_RESPONDER,
    RESPONDER_GONE,
    STATES,
    expect_error,
    expect_no_error,
    only_neighbour,
    opted_in,
    report,
    responder_of,
)

# Where a request is forwarded, the neighbours of other cases would get it too.
_ALONE = Stage.STORE


async def _forwarded(requester: Client, neighbour: Client) -> wire.Publish:
    with given("MESH-5"):
        return await neighbour.receive(await requester.publish("service", kind=REQUEST))


@case("ERR-10", each={"asked": True, "plain": False}, stage=Stage.MESH)
async def neighbour_is_told_if_it_asked(bus: Bus, asks: bool) -> None:
    """Its requests find nobody, fail and lose their responder. A plain one hears none of it."""
    neighbour, responder = await bus.neighbour(), await responder_of(bus)
    if asks:
        await neighbour.send(neighbour.subscription(Verbatim(NEIGHBOR_FILTER)))
    unheard, failed, left = map(neighbour.forwarded_request, ("nobody", "service", "service"))
    await neighbour.send(unheard, failed, left)
    with given("MESH-5"):
        seen, _ = await responder.receive_all([failed, left])
    if asks:
        await expect_error(neighbour, unheard, NO_RESPONDER)
    await report(responder, seen, reason="broken")
    if asks:
        await expect_error(neighbour, failed, HANDLER_FAILED, "broken")
    await responder.go_offline()
    if asks:
        await expect_error(neighbour, left, RESPONDER_GONE)
    await expect_no_error(neighbour, after=await bus.witness(), because="none is due to it")


@case("ERR-10", each={str(state): state for state in STATES}, clients=2, stage=_ALONE, mesh=True)
async def neighbours_error_is_passed_on(bus: Bus, state: int) -> None:
    """The broker asks its neighbour for errors, and gives the requester the one that comes."""
    neighbour, requester = await only_neighbour(bus), await opted_in(bus)
    neighbour.link.gets_all_traffic = False  # or it would drop a filter that is not of this case
    seen = await _forwarded(requester, neighbour)
    await neighbour.find(wire.Subscribe, topic_filter=NEIGHBOR_FILTER)
    if state != NO_RESPONDER:
        await neighbour.send(neighbour.acknowledgement(seen))
    reason = "broken" if state == HANDLER_FAILED else None
    await report(neighbour, seen, state, reason)
    await expect_error(requester, seen, state, reason)


@case("ERR-10", clients=2, stage=_ALONE, mesh=True)
async def lost_link_counts_as_gone(bus: Bus) -> None:
    """The neighbour that took a request disconnects, and the requester gets REQACK 129."""
    neighbour, requester = await only_neighbour(bus), await opted_in(bus)
    seen = await _forwarded(requester, neighbour)
    await neighbour.send(neighbour.acknowledgement(seen))
    await neighbour.leave()
    await expect_error(requester, seen, RESPONDER_GONE)


@case("ERR-11", each={"silent": False, "has-taken-it": True}, stage=Stage.MESH)
async def other_neighbour_may_answer(bus: Bus, acknowledges: bool) -> None:
    """One neighbour has no responder. No error comes, and the other's response does."""
    first, second, requester = await bus.neighbour(), await bus.neighbour(), await opted_in(bus)
    seen = await _forwarded(requester, first)
    if acknowledges:
        await second.send(second.acknowledgement(seen))
    await report(first, seen, NO_RESPONDER)
    await expect_no_error(requester, after=first, because="another neighbour may have it")
    await requester.receive(await second.respond(seen))


@case("ERR-11", stage=Stage.MESH, stored=1, seconds=NEIGHBOR_PATIENCE_SECONDS)
async def silence_does_not_hide_a_failure(bus: Bus) -> None:
    """A stored request fails here, and the error comes though a neighbour never spoke of it."""
    await bus.neighbour()
    requester = await opted_in(bus)
    sent = await requester.request("service", timeout=bus.item_timeout + NEIGHBOR_PATIENCE_SECONDS)
    await bus.settle(requester)
    responder = await responder_of(bus)
    with given("STORE-1"):
        await report(responder, await responder.receive(sent))
    within = NEIGHBOR_PATIENCE_SECONDS + bus.target.timeout
    await expect_error(requester, sent, HANDLER_FAILED, within=within)
