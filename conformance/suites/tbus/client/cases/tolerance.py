"""CLI-5: BULK from the broker, and packets that a client has no use for."""

from dataclasses import replace

from tbus.codec import wire

from ...registry import Feature, case
from .. import steps
from ..rig import Rig


@case("CLI-5", proves=Feature.BULK)
async def bulk_of_one_message(rig: Rig) -> None:
    """A message inside a BULK reaches its handler."""
    await steps.connect(rig)
    await steps.subscribe(rig)
    rig.send(wire.Bulk(packets=[steps.message(b"bulked")]))
    await steps.expect_handled(rig, b"bulked")


@case("CLI-5")
async def bulk_of_many_messages(rig: Rig) -> None:
    """Every message of a long BULK that TCP has cut reaches its handler."""
    await steps.connect(rig)
    await steps.subscribe(rig)
    rig.used.add(Feature.BULK)
    payloads = [b"%d " % number * number for number in range(60)]
    await rig.send_in_pieces(wire.Bulk(packets=[*map(steps.message, payloads)]), 97)
    await steps.expect_handled(rig, *payloads)


@case("CLI-5")
async def bulk_of_every_kind(rig: Rig) -> None:
    """Requests, a response and a REQACK in one BULK are each acted on."""
    await steps.serve(rig)
    answered, evicted = await steps.request(rig, timeout=60), await steps.request(rig, timeout=60)
    rig.used.add(Feature.BULK)
    first, last = steps.incoming(1), steps.incoming(2)
    eviction = steps.report(evicted, wire.RequestState.DELETED_FROM_STORAGE)
    rig.send(wire.Bulk(packets=[first, steps.response_to(answered), eviction, last]))
    await steps.expect_responses(rig, first, last)
    await steps.expect_result(rig, answered, answered.payload)
    rig.used.add(Feature.STORED_REQUESTS)
    await steps.expect_error(rig, evicted, "evicted")


@case("CLI-5")
async def empty_bulk(rig: Rig) -> None:
    """An empty BULK changes nothing."""
    await steps.connect(rig)
    rig.used.add(Feature.BULK)
    rig.send(wire.Bulk(packets=[]))
    await steps.round_trip(rig)


@case("CLI-5")
async def reqack_2_is_ignored(rig: Rig) -> None:
    """REQACK 2 does not end a request, and one for no request does no harm."""
    await steps.connect(rig)
    sent = await steps.request(rig, timeout=60)
    delivered = steps.report(sent, wire.RequestState.DELIVERED)
    rig.send(delivered, replace(delivered, packet_id=delivered.packet_id ^ 0x4000))
    await rig.stay_connected(0.2, "an open connection")
    rig.send(steps.response_to(sent, b"answer"))
    await steps.expect_result(rig, sent, b"answer")


@case("CLI-5")
async def unknown_response_is_ignored(rig: Rig) -> None:
    """A response with a PacketId that no request has is not taken for another's."""
    await steps.connect(rig)
    sent = await steps.request(rig, timeout=60)
    stray = replace(steps.response_to(sent, b"stray"), packet_id=(sent.packet_id or 0) ^ 0x4000)
    rig.send(stray, steps.response_to(sent, b"answer"))
    await steps.expect_result(rig, sent, b"answer")
    await steps.round_trip(rig)


@case("CLI-5")
async def second_response_is_ignored(rig: Rig) -> None:
    """The first response stands, and a second one does no harm."""
    await steps.connect(rig)
    sent = await steps.request(rig, timeout=60)
    rig.send(steps.response_to(sent, b"first"), steps.response_to(sent, b"second"))
    await steps.round_trip(rig)
    await steps.expect_result(rig, sent, b"first")


@case("CLI-5")
async def response_after_a_cancel_is_ignored(rig: Rig) -> None:
    """A response that crossed the cancel does no harm, and the request stays canceled."""
    await steps.connect(rig)
    sent, other = await steps.request(rig, timeout=60), await steps.request(rig, timeout=60)
    rig.used.add(Feature.CANCEL)
    await steps.cancel(rig, sent)
    rig.send(steps.response_to(sent, b"late"), steps.response_to(other, b"answer"))
    await steps.expect_result(rig, other, b"answer")
    await steps.expect_error(rig, sent, "canceled")
