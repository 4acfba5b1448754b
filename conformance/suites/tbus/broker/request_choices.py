"""REQ-10: where brokers may differ about requests."""

from tbus.codec import wire
from tbus.conformance.engine.case import Stage

from ..harness.bus import Bus, together
from ..harness.client import Client
from ..harness.traffic import REQUEST
from ..registry import case
from .steps import CANCELED, DELIVERED, EVICTED, open_request, service

_HOSTILE = Stage.HOSTILE  # a broker may take these for protocol errors


async def _arrives(bus: Bus, receiver: Client, packet: wire.Publish, *senders: Client) -> bool:
    """Without a marker, because a sender may have been disconnected."""

    def decided() -> bool | None:
        return receiver.has(packet) or any(each.link.closed for each in senders) or None

    await bus.poll(decided, 3 * bus.slack)
    return receiver.has(packet)


def _got_cancel(client: Client) -> bool:
    return bool(client.unread(wire.Reqack, request_state=CANCELED))


@case("REQ-10", clients=4)
async def one_or_all(bus: Bus) -> str:
    """Who gets a request, and who gets its cancel."""
    responders = await together(bus.subscriber("service") for _ in range(2))
    requester = await bus.client("requester")
    sent = await requester.request("service")
    await together(each.catch_up(requester) for each in responders)
    late = await bus.subscriber("service", name="late")
    await requester.cancel(sent)
    await late.catch_up(requester)
    count = sum(each.has(sent) for each in responders)
    reaches = "reaches" if _got_cancel(late) else "does not reach"
    return f"gives a request to {count} of 2 subscribers; its cancel {reaches} a later one"


@case("REQ-10", clients=2)
async def what_the_two_sides_see(bus: Bus) -> str:
    """The text of ResponseDestination, and whether the requester gets REQACK 2."""
    requester, responder, _, seen = await open_request(bus)
    await requester.catch_up(responder)
    destination = seen.response_destination or ""
    form = "a text of its own"
    if destination.endswith(requester.id):
        form = "the client id" if destination == requester.id else "a prefix and the client id"
    tells = "sends" if requester.unread(wire.Reqack, request_state=DELIVERED) else "sends no"
    return f"makes ResponseDestination {form}; {tells} REQACK 2 to the requester"


@case("REQ-10", clients=2, stage=_HOSTILE)
async def packet_id_zero(bus: Bus) -> str:
    """Whether 0 is a PacketId like any other."""
    requester, responder = await service(bus)
    sent = requester.message("service", kind=REQUEST, packet_id=0)
    await bus.send_hostile(requester, sent)
    delivers = "delivers" if await _arrives(bus, responder, sent, requester) else "does not deliver"
    return f"{delivers} a request with PacketId 0"


@case("REQ-10", clients=2, stage=_HOSTILE)
async def packet_id_still_open(bus: Bus) -> str:
    """What happens to a request whose PacketId is still open."""
    requester, responder, first, _ = await open_request(bus)
    second = requester.message("service", kind=REQUEST, packet_id=first.packet_id)
    await bus.send_hostile(requester, second)
    if not await _arrives(bus, responder, second, requester):
        return "does not deliver a request whose PacketId is still open"
    cancels = "and cancels" if _got_cancel(responder) else "with no cancel for"
    return f"delivers a request whose PacketId is still open, {cancels} the older one"


@case("REQ-10", each={"2": DELIVERED, "10": EVICTED}, clients=2, stage=_HOSTILE)
async def clients_reqack(bus: Bus, state: int) -> str:
    """What a client's REQACK other than a cancel does."""
    requester, responder, sent, seen = await open_request(bus)
    reqack = requester.cancellation(sent)
    reqack.request_state = state
    await bus.send_hostile(requester, reqack)
    is_open = await _arrives(bus, requester, await responder.respond(seen), requester)
    effect = "ignores" if is_open else "refuses" if requester.link.closed else "heeds"
    return f"{effect} a client's REQACK {state:d}"


@case("REQ-10", clients=2)
async def clean_start_and_delivered_requests(bus: Bus) -> str:
    """What CleanStart does to requests that are with a subscriber."""
    requester, responder, _, _ = await open_request(bus)
    await requester.leave()
    await responder.catch_up(await bus.reconnect(requester, clean_start=True))
    sends = "sends a" if _got_cancel(responder) else "sends no"
    return f"on CleanStart, {sends} cancel for a delivered request"


@case("REQ-10", clients=2, seconds=1)
async def life_without_a_timeout(bus: Bus) -> str:
    """Whether a request without Timeout is still open after a second."""
    requester, responder = await service(bus)
    seen = await responder.receive(await requester.publish("service", kind=REQUEST))
    await bus.sleep_until(responder.link.arrival_of(seen).time + 1)
    responder.link.may_be_closed = True
    is_open = await _arrives(bus, requester, await responder.respond(seen), responder)
    return f"keeps a request without Timeout open for {'more' if is_open else 'less'} than 1 s"
