"""The window, and the retransmission timer."""

import itertools
import time

from tbus.codec import wire
from tbus.conformance.engine.outcome import Breach, Skip, Symptom
from tbus.spec.protocols.retcp.constants import INITIAL_RTO_SECONDS, MIN_RTO_SECONDS

from ...harness.bus import Bus
from ...registry import case
from .link import after, distance
from .peer import connected

_WIDEST_FILLED_WINDOW = 1024


@case("RETCP-13", each={"begun": False, "resumed": True}, clients=1, inferred=True)
async def broker_keeps_to_the_window(bus: Bus, is_resumed: bool) -> None:
    """With a window of two, a third frame comes only when the first is acknowledged."""
    client = await connected(bus, window=8 if is_resumed else 2)
    if is_resumed:
        client.cut()
        client.session.window = 2
        client = await client.resume()
    first, second = [await client.unacknowledged() for _ in range(2)]
    await client.send(wire.Pingreq())
    await client.settle()

    def beyond() -> object:
        frames = client.link.frames(client.retcp.Data)
        return next((each for each in frames if distance(second.sequence, each.sequence) > 0), None)

    if third := await bus.poll(beyond, bus.slack):
        raise client.wrong("no third DATA frame while two are unacknowledged", third)
    client.link.acknowledge(first.sequence)
    await client.expect_frame(client.retcp.Data, sequence=after(second.sequence))


@case("RETCP-13", clients=2, inferred=True)
async def frame_beyond_the_window_is_dropped(bus: Bus) -> None:
    """It does not count when the frames before it have come, and its number is still free."""
    subscriber, client = await bus.subscriber("a"), await connected(bus)
    if client.answer.window > _WIDEST_FILLED_WINDOW:
        raise Skip(f"the broker's window is over {_WIDEST_FILLED_WINDOW} frames, too wide to fill")
    filling = [client.data(client.message("nobody")) for _ in range(client.answer.window)]
    client.link.write_frames(client.data(client.message("a")), *filling)
    client.session.sent = filling[-1].sequence
    await client.expect_ack()
    await subscriber.expect_nothing(after=client, because="its frame was beyond the window")


@case("RETCP-14", clients=1, seconds=3.5)
async def unacknowledged_frame_comes_again(bus: Bus) -> None:
    """It comes unchanged, after 1 s at the soonest, and then after twice that."""
    client = await connected(bus)
    frame = await client.unacknowledged()

    def copies(count: int) -> list[float] | None:
        times = []
        for each, moment in client.link.incoming:
            if getattr(each, "sequence", None) == frame.sequence:
                if each.payload != frame.payload:
                    raise client.wrong(f"{client.link.describe(frame)} again", each)
                times.append(moment)
        return times if len(times) >= count else None

    expected = f"DATA sequence={frame.sequence} again"
    await client.until(lambda: copies(2), expected, INITIAL_RTO_SECONDS)
    times = await client.until(lambda: copies(3), expected, 2 * INITIAL_RTO_SECONDS)
    for factor, (earlier, later) in zip((1, 2), itertools.pairwise(times), strict=False):
        if later - earlier < factor * MIN_RTO_SECONDS - bus.slack:
            soonest = f"{expected} after {factor * MIN_RTO_SECONDS:g} s at the soonest"
            raise Breach(soonest, f"it after {later - earlier:.2f} s", Symptom.MISTIMED)


@case("RETCP-14", clients=1, seconds=3.5)
async def acknowledged_frame_does_not(bus: Bus) -> None:
    """A frame that was acknowledged at once has not come again 3 s later."""
    client = await connected(bus)
    await bus.sleep_until(time.monotonic() + INITIAL_RTO_SECONDS + bus.slack)
    first, *copies = client.link.frames(client.retcp.Data)
    if copies:
        expected = f"{client.name} gets {client.link.describe(first)} once"
        raise Breach(expected, client.link.describe(copies[0]), Symptom.MISTIMED)
