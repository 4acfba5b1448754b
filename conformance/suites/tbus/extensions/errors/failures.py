"""ERR-4 to ERR-9: the three errors, on one broker."""

from tbus.conformance.engine.case import Stage
from tbus.conformance.engine.harness import given
from tbus.spec.protocols.tbus.extensions.errors import REASON_CHARACTERS

from ...broker.steps import DEPARTURES, NON_ASCII, answer, ask
from ...harness.bus import Bus, together
from ...harness.traffic import REQUEST
from ...registry import case
from .steps import (
    HANDLER_FAILED,
    NO_RESPONDER,
    RESPONDER_GONE,
    expect_error,
    expect_no_error,
    open_request,
    opt_in,
    opted_in,
    report,
    responder_of,
    without_neighbours,
)

_REASONS = {"no-reason": None, "reason": NON_ASCII, "long-reason": "é" * REASON_CHARACTERS}


@case("ERR-4", each=_REASONS, clients=2)
async def failure_reaches_the_requester(bus: Bus, reason: str | None) -> None:
    """The requester gets REQACK 128 with the reason, and can use the PacketId again."""
    requester, responder, sent, seen = await open_request(bus)
    await report(responder, seen, reason=reason)
    await expect_error(requester, sent, HANDLER_FAILED, reason)
    await answer(responder, await ask(requester, responder, sent.packet_id), requester)


@case("ERR-4", clients=2)
async def error_ends_the_request(bus: Bus) -> None:
    """A response behind the error is not delivered."""
    requester, responder, sent, seen = await open_request(bus)
    await report(responder, seen)
    await expect_error(requester, sent, HANDLER_FAILED)
    await responder.respond(seen)
    await requester.expect_nothing(after=responder, because="the request has failed")


@case("ERR-5", each=DEPARTURES, clients=2)
async def responder_leaves(bus: Bus, how: str) -> None:
    """The requester gets REQACK 129 when a plain responder unsubscribes and then leaves."""
    requester, responder = await opted_in(bus), await bus.subscriber("service", name="responder")
    with given("REQ-1"):
        seen = await ask(requester, responder)
    await responder.unsubscribe("service")
    await expect_no_error(requester, after=responder, because="the responder can still answer")
    await responder.leave(how)
    await expect_error(requester, seen, RESPONDER_GONE)


@case("ERR-6", each={"no-timeout": None, "timeout-0": 0}, clients=2, stage=Stage.STORE)
async def nobody_takes_it(bus: Bus, timeout: int | None) -> None:
    """A request that is not to be stored gets REQACK 130."""
    await without_neighbours(bus)
    requester = await opted_in(bus)
    sent = await requester.publish("nobody", kind=REQUEST, timeout=timeout)
    await expect_error(requester, sent, NO_RESPONDER)


@case("ERR-6", stage=Stage.STORE, stored=1)
async def store_has_no_room(bus: Bus) -> None:
    """With a memory limit of 0, a request with a Timeout gets REQACK 130."""
    await without_neighbours(bus)
    requester = await opted_in(bus)
    await bus.set_memory_limit(requester, 0)
    await expect_error(requester, await requester.request("nobody"), NO_RESPONDER)


@case("ERR-6", stored=1)
async def stored_request_has_not_failed(bus: Bus) -> None:
    """A request with a Timeout waits for its responder, with no error."""
    requester = await opted_in(bus)
    sent = await bus.store(requester, "service", kind=REQUEST)
    responder = await responder_of(bus)
    await expect_no_error(requester, after=responder, because="its request was stored")
    with given("STORE-1"):
        await answer(responder, await responder.receive(sent), requester)


@case("ERR-7", each={end: end for end in ("fails", "leaves", "answers")})
async def last_recipient_decides(bus: Bus, end: str) -> None:
    """Of two recipients one fails, and nothing is said until the other has done its part."""
    requester, responders = await opted_in(bus), [await responder_of(bus) for _ in range(2)]
    sent = await requester.request("service")
    await together(each.catch_up(requester) for each in responders)
    with given("REQ-1"):
        *others, last = [each for each in responders if each.has(sent)] or responders  # REQ-10
        seen = await last.receive(sent)
    for other in others:
        await report(other, seen)
        await report(other, seen)  # it counts once
        await expect_no_error(requester, after=other, because=f"{last.name} may still answer")
    if end == "answers":
        await answer(last, seen, requester)
    else:
        await (report(last, seen) if end == "fails" else last.leave())
        has_failure = others or end == "fails"
        await expect_error(requester, sent, HANDLER_FAILED if has_failure else RESPONDER_GONE)
    await last.go_offline()
    await expect_no_error(requester, after=await bus.witness(requester), because="it has ended")


@case("ERR-8")
async def stranger_cannot_fail_a_request(bus: Bus) -> None:
    """An error from a client that subscribed too late to get the request is ignored."""
    requester, responder, _, seen = await open_request(bus)
    stranger = await responder_of(bus)
    await report(stranger, seen, reason="not mine")
    await expect_no_error(requester, after=stranger, because="the report is a stranger's")
    await answer(responder, seen, requester)


@case("ERR-8", each={"129": RESPONDER_GONE, "130": NO_RESPONDER}, clients=2)
async def other_states_are_the_brokers(bus: Bus, state: int) -> None:
    """A recipient's REQACK 129 or 130 changes nothing."""
    requester, responder, _, seen = await open_request(bus)
    await report(responder, seen, state)
    await expect_no_error(requester, after=responder, because="only a broker can say that")
    await answer(responder, seen, requester)


@case("ERR-9")
async def error_waits_for_the_requester(bus: Bus) -> None:
    """A requester that was offline gets the error once it is back and has opted in."""
    requester, responder, sent, seen = await open_request(bus)
    await requester.go_offline()
    await report(responder, seen, reason="broken")
    await bus.settle(responder)
    returned = await opt_in(await bus.reconnect(requester))
    await expect_error(returned, sent, HANDLER_FAILED, "broken")
