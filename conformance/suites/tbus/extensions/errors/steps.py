"""Steps that the cases of error replies share."""

import time

from tbus.codec import wire
from tbus.codec.tbus.layered import extended_wire
from tbus.conformance.engine.harness import given
from tbus.conformance.engine.outcome import Breach, Skip
from tbus.spec.protocols.tbus.extensions.errors import ERRORS_TOPIC
from tbus.spec.protocols.tbus.extensions.errors.overlay import OVERLAY

from ...broker.steps import OpenRequest
from ...harness.bus import Bus
from ...harness.client import Client
from ...harness.describe import describe
from ...harness.traffic import Verbatim

ERRORS = Verbatim(ERRORS_TOPIC)
STATES = HANDLER_FAILED, RESPONDER_GONE, NO_RESPONDER = tuple(
    code.value for code in OVERLAY.codes["RequestState"]
)


async def opt_in(client: Client) -> Client:
    await client.subscribe(ERRORS)
    return client


async def opted_in(bus: Bus, name: str = "requester") -> Client:
    return await opt_in(await bus.client(name))


async def responder_of(bus: Bus) -> Client:
    return await bus.subscriber(ERRORS, "service", name="responder")


async def open_request(bus: Bus) -> OpenRequest:
    """Between two clients that have opted in."""
    requester, responder = await opted_in(bus), await responder_of(bus)
    sent = await requester.request("service", packet_id=0x8123)
    with given("REQ-1"):
        return OpenRequest(requester, responder, sent, await responder.receive(sent))


async def report(
    peer: Client, seen: wire.Publish, state: int = HANDLER_FAILED, reason: str | None = None
) -> None:
    await peer.send(
        extended_wire(peer.link.codec).Reqack(
            packet_id=seen.packet_id,
            request_state=state,
            response_destination=seen.response_destination,
            reason_string=reason,
        )
    )


def _is_error(packet: wire.Packet) -> bool:
    return isinstance(packet, wire.Reqack) and (
        packet.request_state in STATES or getattr(packet, "reason_string", None) is not None
    )


async def expect_error(
    peer: Client,
    request: wire.Publish,
    state: int,
    reason: str | None = None,
    within: float | None = None,
) -> None:
    wanted = describe(wire.Reqack(packet_id=request.packet_id or 0, request_state=state))
    wanted += f" with the ReasonString {reason[:40]!r}" if reason else ""
    error = await peer.wait_for(_is_error, wanted, within)
    assert isinstance(error, wire.Reqack)
    is_right = (error.packet_id, error.request_state) == (request.packet_id, state)
    if peer.is_neighbour:
        is_right &= error.response_destination == request.response_destination
    if not is_right or (reason and getattr(error, "reason_string", None) != reason):
        raise Breach(f"{peer.name} gets {wanted}", describe(error))


async def expect_no_error(peer: Client, *, after: Client, because: str) -> None:
    await peer.catch_up(after)
    for error in filter(_is_error, peer.link.inbox):
        raise Breach(f"{peer.name} gets no error, because {because}", describe(error))


async def only_neighbour(bus: Bus) -> Client:
    """Simulate a neighbour, if the broker has no other that might take a request."""
    deadline = time.monotonic() + wire.RELEASE_SECONDS  # that of an earlier case may linger
    while True:
        neighbour = await bus.neighbour()
        if not (neighbour.connack and neighbour.connack.server_reference):
            return neighbour
        await neighbour.leave()
        if time.monotonic() > deadline:
            raise Skip("the broker has neighbours, which might take the request; run it alone")
        await bus.sleep_until(time.monotonic() + 0.2)


async def without_neighbours(bus: Bus) -> None:
    if bus.has_mesh:
        await (await only_neighbour(bus)).go_offline()
