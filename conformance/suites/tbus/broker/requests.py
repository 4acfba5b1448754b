"""REQ-1 to REQ-3, and REQ-8: delivering a request, and routing its response back."""

import time
from dataclasses import replace

from tbus.codec import wire
from tbus.conformance.engine.case import cross
from tbus.conformance.engine.harness import given, judging

from ..harness.bus import Bus, together
from ..harness.client import Client
from ..harness.describe import describe
from ..harness.traffic import REQUEST, REQUESTS, Kind
from ..registry import Feature, case
from .steps import (
    DEPARTURES,
    NON_ASCII,
    U16_EDGES,
    answer,
    ask,
    open_request,
    service,
    wait_for_expiry,
)

_SLOW_SERVICE_SECONDS = 5.5  # longer than a request without Timeout usually lives


@case("REQ-1", clients=2, proves=Feature.REQUESTS)
async def reaches_the_subscriber(bus: Bus) -> None:
    """A request arrives with its PacketId and a ResponseDestination."""
    requester, responder = await service(bus)
    responder.response(await ask(requester, responder, packet_id=7))


@case("REQ-1", each=cross(REQUESTS, {"timeout": True, "no-timeout": False}), clients=2)
async def keeps_its_packet_id(bus: Bus, row: tuple[Kind, bool]) -> None:
    """Requests from all over the `u16` range reach a wildcard subscriber with their numbers."""
    kind, has_timeout = row
    requester, responder = await service(bus, "a/#")
    timeout = bus.item_timeout if has_timeout else None
    sent = [
        await requester.publish("a/b", kind=kind, timeout=timeout, packet_id=n) for n in U16_EDGES
    ]
    for seen in await responder.receive_all(sent):
        responder.response(seen)


@case("REQ-1", each=REQUESTS, clients=2, stored=1)
async def stored_request_is_complete(bus: Bus, kind: Kind) -> None:
    """A request from the store has its PacketId and a ResponseDestination."""
    requester, responder = await bus.clients("requester", "responder")
    sent = await bus.store(requester, "t", kind=kind, packet_id=0x8123)
    await responder.subscribe("t")
    responder.response(await responder.receive(sent))


@case("REQ-1", clients=5)
async def reaches_one_of_several(bus: Bus) -> None:
    """With three subscribers each request reaches at least one, and no client without a match."""
    responders = await together(bus.subscriber(each) for each in ("a/b", "a/b", "a/#"))
    requester, elsewhere = await bus.client("requester"), await bus.subscriber("other")
    for sent in [await requester.request("a/b") for _ in range(6)]:
        await _first_to_get(bus, responders, sent)
    await elsewhere.expect_nothing(after=requester, because="it has no matching filter")


async def _first_to_get(bus: Bus, responders: list[Client], sent: wire.Publish) -> Client:
    return await bus.until(
        responders[0].link,
        lambda: next((each for each in responders if each.has(sent)), None),
        f"a subscriber gets {describe(sent)}",
    )


@case("REQ-1", each=DEPARTURES | {"unsubscribe": "unsubscribe"})
async def reaches_the_one_that_is_left(bus: Bus, how: str) -> None:
    """When the first of two subscribers has gone, the other gets every request."""
    requester, leaver = await service(bus)
    stayer = await bus.subscriber("service", name="stayer")
    await _first_to_get(bus, [leaver, stayer], await requester.request("service"))
    await (leaver.unsubscribe("service") if how == "unsubscribe" else leaver.go_offline(how))
    await stayer.receive_all([await requester.request("service") for _ in range(3)])


@case("REQ-2", clients=2, proves=Feature.RESPONSES)
async def reaches_the_requester(bus: Bus) -> None:
    """A response reaches the requester with its PacketId."""
    requester, responder, _, seen = await open_request(bus)
    await answer(responder, seen, requester)


@case("REQ-2", each=REQUESTS, clients=4)
async def reaches_no_one_else(bus: Bus, kind: Kind) -> None:
    """Neither the responder, a subscriber of the topic, nor a client that waits too gets it."""
    requester, responder, _, seen = await open_request(bus, kind=kind)
    waiting = await bus.client("waiting")
    with given("REQ-1"):
        await ask(waiting, responder, packet_id=seen.packet_id)
    subscriber = await bus.subscriber("service", "#")
    await answer(responder, seen, requester)
    await together(each.catch_up(responder) for each in (waiting, subscriber))
    await responder.catch_up(requester)
    for client in (waiting, subscriber, responder):
        client.rule_out(wire.Publish, response=True)
    await requester.expect_no_copy(after=responder)


@case("REQ-1", each={"request": (b"", None)}, clients=2)
@case("REQ-2", each={"response": (None, b"")}, clients=2)
async def without_a_payload(bus: Bus, payloads: tuple[bytes | None, bytes | None]) -> None:
    """An empty payload makes no difference."""
    requester, responder = await service(bus)
    with given("REQ-1"):
        seen = await responder.receive(await requester.request("service", payloads[0]))
    with given("REQ-2"):
        await requester.receive(await responder.respond(seen, payloads[1]))


def odd_ids(bus: Bus) -> dict[str, str]:
    separator = bus.codec.destination_separator
    return {
        "separator": bus.client_id(f"a{separator}b{separator}"),
        "leading-separator": separator + bus.namespace,
        "like-a-broker-id": f"{bus.namespace}:5035{separator}a",
        "punctuation": bus.client_id(":1;#+|,@ "),
        "non-ascii": bus.client_id(NON_ASCII),
        "upper-case": bus.client_id("MiXed"),
    }


ODD_IDS = {
    name: name
    for name in (
        "separator",
        "leading-separator",
        "like-a-broker-id",
        "punctuation",
        "non-ascii",
        "upper-case",
    )
}


@case("REQ-2", each=ODD_IDS, clients=2)
async def any_requester_id(bus: Bus, name: str) -> None:
    """The response finds a requester whatever its id holds."""
    responder = await bus.subscriber("service", name="responder")
    requester = await bus.client("requester", odd_ids(bus)[name])
    with given("REQ-1"):
        seen = await ask(requester, responder)
    await answer(responder, seen, requester)


@case("REQ-2", clients=2)
async def responder_has_unsubscribed(bus: Bus) -> None:
    """A responder may answer after it has unsubscribed."""
    requester, responder, _, seen = await open_request(bus)
    await responder.unsubscribe("service")
    await answer(responder, seen, requester)


@case("REQ-2", each=DEPARTURES, clients=2)
async def requester_has_reconnected(bus: Bus, how: str) -> None:
    """The response goes to the connection that the requester's id has now."""
    requester, responder, _, seen = await open_request(bus)
    await requester.leave(how)
    await answer(responder, seen, await bus.reconnect(requester))


@case("REQ-2", clients=2, seconds=_SLOW_SERVICE_SECONDS)
async def slow_response(bus: Bus) -> None:
    """A response may take more than five seconds of a longer Timeout."""
    end = time.monotonic() + bus.item_timeout
    requester, responder, _, seen = await open_request(bus)
    await bus.sleep_until(time.monotonic() + _SLOW_SERVICE_SECONDS)
    bus.check_in_time(end - bus.slack)
    await answer(responder, seen, requester)


_OPEN_AT_ONCE = {
    "2": (1, 2),
    "300": tuple(range(1, 301)),
    "edges": U16_EDGES,
    "same-low-byte": (0x0007, 0x0107, 0x0700, 0x8007, 0xFF07),
}


@case("REQ-3", each=_OPEN_AT_ONCE, clients=2)
async def many_open_at_once(bus: Bus, packet_ids: tuple[int, ...]) -> None:
    """Requests with these numbers are open together, and are answered last to first."""
    requester, responder = await service(bus)
    sent = [await requester.request("service", packet_id=each) for each in packet_ids]
    with judging():
        seen = await responder.receive_all(sent)
        await requester.receive_all([await responder.respond(each) for each in reversed(seen)])


# Two endings of client ids, each with a PacketId.
_TWO_CLIENTS = {
    "same-number": (("a", 7), ("b", 7)),
    "same-when-joined": (("c1", 11), ("c11", 1)),
    "ids-differ-in-case": (("c", 7), ("C", 7)),
}


@case("REQ-3", each=cross(_TWO_CLIENTS, {"in-order": False, "reversed": True}))
@case("REQ-2", each={"same-number": (_TWO_CLIENTS["same-number"], False)})
async def two_clients(bus: Bus, row: tuple[tuple[tuple[str, int], ...], bool]) -> None:
    """Two requests that could be mistaken for one each get their own response."""
    names, is_reversed = row
    responder = await bus.subscriber("service", name="responder")
    opened = []
    for ending, packet_id in names:
        requester = await bus.client("requester", bus.client_id(ending))
        opened.append((requester, await ask(requester, responder, packet_id)))
    for requester, seen in reversed(opened) if is_reversed else opened:
        await answer(responder, seen, requester)


@case("REQ-3", stored=2)
async def two_clients_store_one_number(bus: Bus) -> None:
    """Two stored requests with one PacketId both go out, and are both answered."""
    one, other, responder = await bus.clients("requester", "requester", "responder")
    sent = {each: await bus.store(each, "t", kind=REQUEST, packet_id=7) for each in (one, other)}
    await responder.subscribe("t")
    for requester, request in sent.items():
        await answer(responder, await responder.receive(request), requester)


@case("REQ-3", each={"response": "response", "cancel": "cancel"}, clients=2, inferred=True)
async def number_is_free_after(bus: Bus, ending: str) -> None:
    """A PacketId serves again, time after time, once its request has ended this way."""
    requester, responder = await service(bus)
    for _ in range(2):
        sent = await requester.request("service", packet_id=7)
        seen = await responder.receive(sent)
        if ending == "response":
            await answer(responder, seen, requester)
        else:
            await requester.cancel(sent)
            await bus.settle(requester)
    await answer(responder, await ask(requester, responder, packet_id=7), requester)


@case("REQ-3", clients=2, seconds=2.2, inferred=True)
async def number_is_free_after_expiry(bus: Bus) -> None:
    """The PacketId of a request that timed out serves again."""
    requester, responder, _, _ = await open_request(bus, timeout=1)
    await wait_for_expiry(bus, 1)
    await answer(responder, await ask(requester, responder, packet_id=7), requester)


@case(
    "REQ-3",
    each={"response": "response", "cancel": "cancel"},
    clients=2,
    seconds=2.2,
    inferred=True,
)
async def old_timeout_spares_the_new_request(bus: Bus, ending: str) -> None:
    """A request outlives the Timeout of an ended one with its number."""
    timeout = bus.short_timer
    requester, responder, sent, seen = await open_request(bus, timeout=timeout)
    end = time.monotonic() + timeout
    await (responder.respond(seen) if ending == "response" else requester.cancel(sent))
    await requester.catch_up(responder)
    await responder.catch_up(requester)
    seen = await ask(requester, responder, packet_id=7)
    bus.check_in_time(end)
    await wait_for_expiry(bus, timeout)
    await answer(responder, seen, requester)


async def _is_dropped(
    responder: Client, response: wire.Publish, requester: Client, why: str
) -> None:
    await responder.send(response)
    with judging():
        await requester.expect_nothing(after=responder, because=why)
        await responder.subscribe("still-connected")


@case("REQ-8", each=REQUESTS, clients=2)
async def second_response(bus: Bus, kind: Kind) -> None:
    """A second response is dropped, and its sender stays connected."""
    requester, responder, _, seen = await open_request(bus, kind=kind)
    with given("REQ-2"):
        await answer(responder, seen, requester)
    await _is_dropped(responder, responder.response(seen), requester, "it has its response")


@case("REQ-8")
async def second_response_of_another_client(bus: Bus) -> None:
    """Another client's later response is dropped, and that client stays connected."""
    requester, responder, _, seen = await open_request(bus)
    rival = await bus.subscriber("service", name="rival")
    with given("REQ-2"):
        await answer(responder, seen, requester)
    await _is_dropped(rival, rival.response(seen), requester, "it has its response")


@case("REQ-8", clients=2)
async def response_after_a_cancel(bus: Bus) -> None:
    """A response to a canceled request is dropped."""
    requester, responder, sent, seen = await open_request(bus)
    await requester.cancel(sent)
    await bus.settle(requester)
    await _is_dropped(responder, responder.response(seen), requester, "it canceled the request")


@case("REQ-8", clients=2, seconds=2.2)
async def response_after_the_timeout(bus: Bus) -> None:
    """A response to an expired request is dropped."""
    requester, responder, _, seen = await open_request(bus, timeout=1)
    await wait_for_expiry(bus, 1)
    await _is_dropped(responder, responder.response(seen), requester, "the request has expired")


@case("REQ-8", each={"packet-id": False, "destination": True}, clients=2, stored=1)
async def response_to_an_unknown(bus: Bus, wrong_destination: bool) -> None:
    """A response that matches no request is dropped, and the open request is unharmed."""
    requester, responder, _, seen = await open_request(bus)
    stray = replace(responder.response(seen), packet_id=8)
    if wrong_destination:
        stray = replace(responder.response(seen), response_destination=bus.client_id("nobody"))
        bus.offline_ids.add(bus.client_id("nobody"))
    await _is_dropped(responder, stray, requester, "it made no such request")
    await answer(responder, seen, requester)
