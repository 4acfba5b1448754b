"""SHARE-8 and SHARE-9: the requests of a member that disconnects."""

from tbus.conformance.engine.harness import given
from tbus.conformance.engine.outcome import Breach

from ...broker.steps import DEPARTURES, answer
from ...harness.bus import Bus
from ...harness.describe import describe
from ...harness.traffic import REQUESTS
from ...registry import case
from .steps import join


@case("SHARE-8", each=DEPARTURES, stored=2)
async def another_member_takes_over(bus: Bus, how: str) -> None:
    """The open requests of a member that leaves go to another, unchanged, and are answered."""
    [leaver], requester = await join(bus, 1), await bus.client("requester")
    sent = [await requester.request("t", kind=kind) for kind in REQUESTS.values()]
    with given("SHARE-1"):
        seen_first = await leaver.receive_all(sent)
    [heir] = await join(bus, 1)
    await leaver.leave(how)
    for before, seen in zip(seen_first, await heir.receive_all(sent), strict=True):
        if seen.response_destination != before.response_destination:
            raise Breach(f"{heir.name} gets {describe(before)}", describe(seen))
        await answer(heir, seen, requester)


@case("SHARE-8", stored=1)
async def only_open_requests_move(bus: Bus) -> None:
    """A message, an answered request and a canceled one are not delivered again."""
    [leaver], requester = await join(bus, 1), await bus.client("requester")
    message = await requester.publish("t")
    answered, canceled, still_open = [await requester.request("t") for _ in range(3)]
    with given("SHARE-1"):
        seen = await leaver.receive_all([answered, canceled, still_open, message])
        await answer(leaver, seen[0], requester)
    await requester.cancel(canceled)
    with given("SHARE-7"):
        await leaver.expect_cancel(seen[1])
    [heir] = await join(bus, 1)
    await leaver.leave()
    await heir.receive(still_open)
    await heir.expect_nothing(after=requester, because="the others had ended")


@case("SHARE-9", stored=1)
async def request_waits_for_the_next_member(bus: Bus) -> None:
    """The request of the last member is stored, and goes to one that joins later."""
    [leaver], requester = await join(bus, 1), await bus.client("requester")
    sent = await requester.request("t")
    with given("SHARE-1"):
        await leaver.receive(sent)
    await leaver.go_offline()
    [heir] = await join(bus, 1)
    await answer(heir, await heir.receive(sent), requester)
