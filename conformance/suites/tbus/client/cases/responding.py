"""CLI-3: the response to a request, and none after a cancel."""

import time
from dataclasses import replace

from tbus.codec import wire
from tbus.conformance.engine.outcome import Breach, Inconclusive, Symptom

from ...harness.describe import describe
from ...registry import Feature, case
from .. import steps
from ..rig import Rig
from ..steps import EVERY_BYTE, NON_ASCII, incoming

_HANDLER_SECONDS = 1
_AFTERMATH_SECONDS = 0.3


def _cancel_of(request: wire.Publish) -> wire.Reqack:
    return steps.report(request, wire.RequestState.CANCELED)


async def _one_by_one(rig: Rig, *requests: wire.Publish) -> None:
    for request in requests:
        rig.send(request)
        await steps.expect_responses(rig, request)


async def _expect_no_more(rig: Rig) -> None:
    await rig.stay_connected(_AFTERMATH_SECONDS, "an open connection")
    if extra := rig.connection.take(steps.is_publish):
        raise Breach("no further response", describe(extra.packet))


async def _cancel_meanwhile(
    rig: Rig, requests: list[wire.Publish], cancel: wire.Reqack, canceled: wire.Publish | None
) -> None:
    """Cancel once a handler has begun. A later request shows that the handlers have ended."""
    await steps.serve(rig, delay=_HANDLER_SECONDS)
    sent_at = time.monotonic()
    rig.send(*requests)
    await rig.until(lambda: rig.driver.events or None, "a `message` event for the request")
    if time.monotonic() - sent_at > _HANDLER_SECONDS / 2:
        raise Inconclusive("the `message` event came too late to cancel during the handler")
    marker = incoming(999, "marker")
    rig.send(cancel, marker)
    await rig.until(
        lambda: _responses(rig, marker) or None,
        describe(steps.response_to(marker)),
        rig.settings.timeout + _HANDLER_SECONDS * (len(requests) + 1),
    )
    await rig.stay_connected(_AFTERMATH_SECONDS, "an open connection")
    if canceled and (unwanted := _responses(rig, canceled)):
        # On a loaded machine the handler can end before the client has read the cancel.
        expected = "no response to the request that was canceled"
        raise Breach(expected, describe(unwanted[0]), Symptom.MISTIMED)
    await steps.expect_responses(rig, *(r for r in requests if r is not canceled), marker)


def _responses(rig: Rig, request: wire.Publish) -> list[wire.Publish]:
    packets = (arrival.packet for arrival in rig.connection.inbox)
    return [p for p in packets if isinstance(p, wire.Publish) and p.payload == request.payload]


@case("CLI-3", proves=Feature.RESPONSES)
async def response_carries_the_request(rig: Rig) -> None:
    """A response has the request's PacketId and ResponseDestination, and the handler's payload."""
    await steps.serve(rig)
    await _one_by_one(rig, incoming())


@case("CLI-3")
async def priority_is_kept(rig: Rig) -> None:
    """A response has Priority exactly when its request had."""
    await steps.serve(rig)
    await _one_by_one(rig, incoming(1, priority=True), incoming(2), incoming(3, priority=True))


@case("CLI-3")
async def any_packet_id(rig: Rig) -> None:
    """PacketIds from all over the `u16` range come back unchanged."""
    await steps.serve(rig)
    await _one_by_one(rig, *map(incoming, (1, 127, 128, 255, 256, 0x7FFF, 0x8000, 0xFF00, 0xFFFF)))


@case("CLI-3")
async def any_destination(rig: Rig) -> None:
    """A ResponseDestination comes back unchanged: forwarded, non-ASCII or long."""
    await steps.serve(rig)
    forwarded = f"127.0.0.1:5035{rig.codec.destination_separator}a/b"
    await _one_by_one(rig, *(incoming(7, each) for each in (forwarded, NON_ASCII, "d" * 300)))


@case("CLI-3")
async def any_request(rig: Rig) -> None:
    """Requests below a wildcard are answered: empty or large, with or without a Timeout."""
    await steps.serve(rig, "a/#")
    await _one_by_one(
        rig,
        incoming(1, topic="a/b", payload=b"", timeout=None),
        incoming(2, topic=f"a/{NON_ASCII}", payload=EVERY_BYTE),
        incoming(3, topic="a/" + "t" * 200, payload=EVERY_BYTE * 1024),
    )


@case("CLI-3")
async def properties_in_any_order(rig: Rig) -> None:
    """A request whose properties are in descending order is answered."""
    await steps.serve(rig)
    codec, request = rig.codec, incoming()
    bare = wire.Publish(topic=steps.TOPIC)
    head = codec.encode(bare)[2:-1]
    pairs = [
        codec.encode(each)[2 + len(head) + 1 :]
        for each in (
            replace(bare, packet_id=request.packet_id),
            replace(bare, response_destination=request.response_destination),
            replace(bare, timeout=request.timeout),
        )
    ]
    block = b"".join(sorted(pairs, reverse=True))
    rig.connection.write(codec.encode(request)[: 2 + len(head) + 1] + block + request.payload)
    await steps.expect_responses(rig, request)


@case("CLI-3")
async def request_comes_byte_by_byte(rig: Rig) -> None:
    """A request is answered however TCP cuts it, inside its length too."""
    await steps.serve(rig)
    request = incoming(0x1234, NON_ASCII, payload=b"p" * 100)
    await rig.send_in_pieces(request)
    await steps.expect_responses(rig, request)


@case("CLI-3")
async def joined_requests(rig: Rig) -> None:
    """Fifty requests in one write each get their own response, though they share PacketIds."""
    await steps.serve(rig)
    requests = [incoming(n // 2 + 1, "ab"[n % 2], priority=n % 3 == 0) for n in range(50)]
    rig.send(*requests)
    await steps.expect_responses(rig, *requests)
    await _expect_no_more(rig)


@case("CLI-3")
async def message_gets_no_response(rig: Rig) -> None:
    """A plain message is not answered, even one that has a PacketId."""
    await steps.serve(rig)
    rig.send(replace(steps.message(), packet_id=5))
    await steps.expect_handled(rig, steps.message().payload)
    await _one_by_one(rig, incoming())
    await _expect_no_more(rig)


@case("CLI-3", each={"with-topic": steps.TOPIC, "without-topic": None}, seconds=2.3)
async def cancel_during_the_handler(rig: Rig, topic: str | None) -> None:
    """No response is sent for a request that is canceled while its handler runs."""
    request = incoming(0x8001)
    await _cancel_meanwhile(rig, [request], replace(_cancel_of(request), topic=topic), request)


@case("CLI-3", each={"same-id": (7, "other"), "same-requester": (8, "asker")}, seconds=3.3)
async def cancel_of_one_of_two(rig: Rig, second: tuple[int, str]) -> None:
    """Of two open requests, only the one with both that PacketId and that destination ends."""
    kept, canceled = incoming(), incoming(*second)
    await _cancel_meanwhile(rig, [kept, canceled], _cancel_of(canceled), canceled)


@case("CLI-3", seconds=2.3)
async def cancel_for_another_destination(rig: Rig) -> None:
    """A cancel with the same PacketId and a ResponseDestination never seen cancels nothing."""
    await _cancel_meanwhile(rig, [incoming()], _cancel_of(incoming(7, "other")), None)


@case("CLI-3")
async def late_cancel_spares_the_next_request(rig: Rig) -> None:
    """A cancel that crossed the response does not hit a later request with that PacketId."""
    await steps.serve(rig)
    await _one_by_one(rig, incoming())
    rig.send(_cancel_of(incoming()))
    await _one_by_one(rig, incoming(payload=b"the next one"))
