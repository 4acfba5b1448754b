"""Responding and canceling. Only a request that is surely open is answered or canceled."""

from tbus.conformance.suites.tbus.broker.steps import padded

from ..script import Message, Step
from . import deliveries, stored
from .publishing import payload_of
from .session import Session
from .state import KEPT, Explanation, Item, key_of


async def respond(session: Session, step: Step) -> bool:
    candidates = [
        (request, client)
        for request in session.requests
        if request.state in ("sent", "relayed")
        for client in request.holders
        if not client.link.closed and (not client.is_neighbour or client in request.acknowledged_by)
    ]
    # A requester that is away is the more interesting case.
    candidates = [each for each in candidates if not each[0].owner.client] or candidates
    if not candidates:
        return False
    request, responder = candidates[step.number % len(candidates)]
    if not request.owner.client and len(session.model_store.possible) >= session.mode.most_stored:
        return False
    message, serial = (*step.messages, Message())[0], len(session.items) + 1
    packet = responder.response(request.holders[responder], payload_of(message, serial))
    if message.length > len(packet.response_destination or "") + 99:
        padded(session, packet, message.length)
    if any(key_of(each.packet) == key_of(packet) for each in session.model_store.possible):
        return False
    response = Item(
        packet, request.owner, serial, Explanation("REQ-2", "it has had it"), request=request
    )
    response.earliest_end, response.latest_end = request.earliest_end, request.latest_end
    session.items.append(response)
    session.just_published = [response]
    payload = f" with {message.payload} payload" * (message.payload != "text")
    session.tell(f"{responder.name} answers item {request.serial}{payload}")
    await session.transmit(responder, step, packet)
    await session.fence(responder, priority=packet.priority)

    requester = request.owner.client
    if requester is None:
        session.offline_ids.add(request.owner.client_id)
        session.advance(request, "response_offline", "answered")
        await stored.admit(session, [response])
        return True
    crosses = requester.is_neighbour or responder.is_neighbour
    shares_its_number = any(
        each is not request and each.packet.packet_id == packet.packet_id
        for each in session.requests
    )
    rule = "MESH-7" if crosses else "REQ-3" if shares_its_number else "REQ-2"
    seen = await deliveries.receive(session, requester, response, rule, "response")
    if requester.is_neighbour:
        is_same = seen.response_destination == request.packet.response_destination
        session.require(is_same, "MESH-7", "way-back", "the request's ResponseDestination", seen)
    session.advance(request, "response", "ended")
    return True


async def cancel(session: Session, step: Step) -> bool:
    candidates = [
        request
        for request in session.requests
        if request.owner.client
        and (
            request.state in ("sent", "relayed")
            or (request.state == "stored" and session.model_store.surely_has(request))
        )
    ]
    if not candidates:
        return False
    request = candidates[step.number % len(candidates)]
    requester = request.owner.online
    session.tell(f"{request.owner.name} cancels item {request.serial}")
    await session.transmit(requester, step, requester.cancellation(request.packet))
    await session.fence(requester)
    for client, seen in request.holders.items():
        # Once somebody else has taken the request, a neighbour that did not may be left out.
        is_passed_over = (
            client.is_neighbour
            and client not in request.acknowledged_by
            and request.state != "stored"
        )
        if not (client.link.closed or client in request.released or is_passed_over):
            crosses = client.is_neighbour or requester.is_neighbour
            with session.checking("MESH-8" if crosses else "REQ-4", "cancel"):
                await client.expect_cancel(seen)
    if request.state == "stored":
        session.coverage.rules.add("REQ-5")
        for other in session.model_store.possible:
            other.explanation = (
                Explanation("REQ-5", KEPT) if other.packet.request else other.explanation
            )
        session.model_store.remove([request], Explanation("REQ-5", "it was canceled"))
    session.advance(request, "cancel", "ended")
    return True
