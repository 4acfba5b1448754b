"""What DATA frames hold, and how they are numbered and acknowledged."""

import asyncio
import itertools

from tbus.codec import wire
from tbus.conformance.engine.case import Stage
from tbus.conformance.engine.harness import given, judging
from tbus.conformance.engine.outcome import Breach, Skip
from tbus.spec.protocols.retcp.constants import SEQUENCE_MODULUS

from ...harness.bus import Bus
from ...registry import case
from .link import after, distance
from .peer import Resilient, begun, connected

_BURST = 5
_SEGMENT_PAUSE = 0.01


def _need_window(client: Resilient, frames: int) -> None:
    if client.answer.window < frames:
        raise Skip(f"the broker's window is under the {frames} frames that this case sends at once")


@case("RETCP-8", clients=1)
async def frames_are_numbered_from_the_first_sequence(bus: Bus) -> None:
    """CONNACK comes in the frame with the number that the client chose, and the next follow on."""
    client = await begun(bus, first=0x1234)
    with judging():
        await client.send(bus.connect_packet(client))
        first = await client.expect_frame(client.retcp.Data)
        if first.sequence != client.session.first:
            raise client.wrong(f"DATA sequence={client.session.first}", first)
        bus.check_accepted(client, await client.expect(wire.Connack))
        await client.ping()


@case("RETCP-8", clients=2, inferred=True)
async def several_packets_in_a_frame(bus: Bus) -> None:
    """They are all handled, in order."""
    subscriber, client = await bus.subscriber("a"), await connected(bus)
    messages = [client.message("a") for _ in range(_BURST)]
    await client.send(*messages)
    await subscriber.receive_in_order(messages)


@case("RETCP-8", clients=2)
async def frame_in_pieces(bus: Bus) -> None:
    """A frame is understood when TCP cuts it after each byte of its head."""
    subscriber, client = await bus.subscriber("a"), await connected(bus)
    message = client.message("a", b"x" * 200)
    content = client.retcp.CODEC.encode(client.data(message))
    client.link.acknowledges = False  # nothing may come between the pieces
    for start, end in itertools.pairwise([*range(7), len(content)]):
        client.link.write_piece(content[start:end])
        await asyncio.sleep(_SEGMENT_PAUSE)
    await subscriber.receive(message)


@case("RETCP-8", stage=Stage.BANDWIDTH, clients=2, inferred=True)
async def largest_guaranteed_payload(bus: Bus) -> None:
    """A packet of 4 MiB goes from one session to another."""
    subscriber = await connected(bus, "a", name="subscriber")
    publisher = await connected(bus, name="publisher")
    message = publisher.message("a", bytes(wire.GUARANTEED_PACKET_BYTES))
    excess = len(bus.codec.encode(message)) - wire.GUARANTEED_PACKET_BYTES
    message.payload = message.payload[excess:]
    await publisher.send(message)
    await subscriber.receive(message)


@case("RETCP-9", clients=1)
async def burst_is_acknowledged(bus: Bus) -> None:
    """Frames that cause no reply are acknowledged up to the last, by numbers that never go back."""
    client = await begun(bus)
    await client.connect()
    await client.expect_ack()
    _need_window(client, _BURST)
    client.link.write_frames(*(client.data(client.message("a")) for _ in range(_BURST)))
    await client.expect_ack()
    for earlier, later in itertools.pairwise(client.link.ack_numbers):
        if distance(earlier, later) < 0:
            raise Breach("ack numbers that never go back", f"{later} after {earlier}")


@case("RETCP-9", clients=1)
async def duplicate_is_acknowledged(bus: Bus) -> None:
    """A frame that comes again gets the ack number again."""
    client = await connected(bus)
    frame = client.write_data(client.message("a"))
    await client.expect_ack()
    seen = len(client.link.ack_numbers)
    client.link.write_frames(frame)
    await client.expect_ack(skipping=seen)


@case("RETCP-9", each={"ack": False, "data": True}, clients=1)
async def one_number_acknowledges_all(bus: Bus, rides_on_data: bool) -> None:
    """The client's ack number, in this kind of frame, frees a whole window of two."""
    client = await connected(bus, window=2)
    for _ in range(2):
        await client.unacknowledged()
    number = client.session.received
    ping = client.data(wire.Pingreq())
    if rides_on_data:
        ping.ack, ping.ack_number = True, number
    else:
        client.link.acknowledge()
    client.link.write_frames(ping)
    await client.expect_frame(client.retcp.Data, sequence=after(number))
    with judging():
        await client.unacknowledged()


@case("RETCP-10", each={"same-link": False, "next-link": True}, clients=2)
async def duplicate_is_not_handled(bus: Bus, is_cut: bool) -> None:
    """A frame that is sent twice delivers its message once."""
    subscriber, client = await bus.subscriber("a"), await connected(bus)
    frame = client.write_data(message := client.message("a"))
    await client.settle()
    with given("RETCP-8"):
        await subscriber.receive(message)
    if is_cut:
        client.cut()
        client = await client.resume()
    client.link.write_frames(frame)
    await subscriber.expect_no_copy(after=client)


@case("RETCP-11", clients=2)
async def early_frame_waits_for_the_gap(bus: Bus) -> None:
    """After n, frame n + 2 gets the ack number n; then n + 1 gets n + 2, and both count (§4.1)."""
    subscriber, client = await bus.subscriber("a"), await connected(bus)
    _need_window(client, 2)
    messages = [client.message("a") for _ in range(4)]
    *run, missing, early = map(client.data, messages)
    client.link.write_frames(*run)
    with given("RETCP-9"):
        await client.expect_ack(run[-1].sequence)
    seen = len(client.link.ack_numbers)
    client.link.write_frames(early)
    await client.expect_ack(run[-1].sequence, skipping=seen)
    client.link.write_frames(missing)
    await client.expect_ack(early.sequence)
    await subscriber.receive_in_order(messages)


@case("RETCP-12", clients=2, inferred=True)
async def wrap_towards_the_broker(bus: Bus) -> None:
    """Frames 65,535, 0 and 1 follow one another, and the first is then a duplicate."""
    subscriber = await bus.subscriber("a")
    client = await connected(bus, first=SEQUENCE_MODULUS - 2)
    messages, frames = [client.message("a") for _ in range(3)], []
    for message in messages:
        frames.append(client.data(message))
        client.link.write_frames(frames[-1])
        await client.expect_ack()
    await subscriber.receive_in_order(messages)
    client.link.write_frames(frames[0])
    await subscriber.expect_no_copy(after=client)


@case("RETCP-12", clients=1, inferred=True)
async def wrap_towards_the_client(bus: Bus) -> None:
    """The broker numbers 65,535, 0 and 1, and resumes at 1 after the ack number 0."""
    client = await connected(bus, first=SEQUENCE_MODULUS - 2)
    with judging():
        for _ in range(3):
            last = await client.unacknowledged()
        await client.expect_ack()
        client.cut()
        client.session.received = after(last.sequence, -1)
        again = await client.resume()
    repeated = await again.expect_frame(again.retcp.Data)
    if repeated.sequence != last.sequence:
        raise again.wrong(f"DATA sequence={last.sequence}", repeated)
