"""ERR-1 to ERR-3: who is told."""

from tbus.codec import wire
from tbus.conformance.engine.harness import given
from tbus.conformance.engine.outcome import Breach

from ...harness.bus import Bus
from ...harness.describe import describe
from ...harness.traffic import PLAIN_KINDS, Kind
from ...registry import case
from .steps import ERRORS, expect_no_error, opted_in, report, responder_of


@case("ERR-1", clients=1)
async def greeting_comes_before_the_suback(bus: Bus) -> None:
    """One empty message on `$SYS/errors` has come by the time of the SUBACK."""
    client = await bus.client()
    await client.send(client.subscription(ERRORS))
    suback = await client.expect(wire.Suback, reason=wire.SubackReason.SUCCESS)
    came = [each.packet for each in client.link.arrivals]
    before = [each for each in came[: came.index(suback)] if isinstance(each, wire.Publish)]
    if [(each.topic, each.payload, each.request) for each in before] != [(ERRORS, b"", False)]:
        observed = ", ".join(map(describe, before)) or "none"
        raise Breach(f"one empty message on {ERRORS} before the SUBACK", observed)


@case("ERR-2", each=PLAIN_KINDS, stored=1)
async def clients_cannot_publish_there(bus: Bus, kind: Kind) -> None:
    """It reaches neither a present subscriber nor a later one, and its sender stays connected."""
    early, publisher = await opted_in(bus, "subscriber"), await bus.client()
    sent = await publisher.publish(ERRORS, kind=kind, timeout=1)
    await early.catch_up(publisher)
    late = await opted_in(bus, "subscriber")
    await late.catch_up(publisher)
    for subscriber in (early, late):
        subscriber.rule_out(wire.Publish, payload=sent.payload)


@case("ERR-3", each={"never-opted-in": False, "opted-out": True})
async def plain_requester_gets_nothing_new(bus: Bus, opts_out: bool) -> None:
    """Its requests fail, lose their responder and find none, and it hears nothing of it."""
    requester, responder = await bus.client("requester"), await responder_of(bus)
    if opts_out:
        await requester.subscribe(ERRORS)
        await requester.unsubscribe(ERRORS)
    sent = [await requester.request("service") for _ in range(2)]
    await requester.publish("nobody", kind=PLAIN_KINDS["request"])
    with given("REQ-1"):
        seen = await responder.receive_all(sent)
    await report(responder, seen[0], reason="broken")
    await requester.catch_up(responder)
    await responder.go_offline()
    await expect_no_error(requester, after=await bus.witness(requester), because="it is plain")
