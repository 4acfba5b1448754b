"""MSG-3 and MSG-7: order, bursts, and a subscriber that stops reading."""

import asyncio
import socket
import time

from tbus.codec import wire
from tbus.conformance.engine.case import FLOODS, Stage
from tbus.conformance.engine.harness import judging

from ..harness.bus import Bus
from ..harness.client import Client
from ..harness.traffic import KINDS, MESSAGE, MESSAGES, PRIORITY_MESSAGE, Kind
from ..registry import Feature, case
from .steps import deliver, padded

_BURST = wire.GUARANTEED_BURST
_FLOOD_PACKET = 64 << 10
_FEWEST = 8  # packets of a flood


def _burst(publisher: Client, count: int, kind: Kind = MESSAGE) -> list[wire.Publish]:
    return [publisher.message("t", kind=kind) for _ in range(count)]


@case("MSG-3", each=KINDS, clients=2)
async def order_across_topics(bus: Bus, kind: Kind) -> None:
    """One publisher's order holds across topics and filters, with and without a Timeout."""
    publisher, subscriber = await bus.pair("t", "a/#")
    topics, timeouts = ("t", "a/z", "a/b"), (None, bus.item_timeout)
    sent = [publisher.message(topics[n % 3], kind=kind, timeout=timeouts[n % 2]) for n in range(60)]
    await publisher.send(*sent)
    await subscriber.receive_in_order(sent)


@case("MSG-3", clients=2)
async def order_across_sizes(bus: Bus) -> None:
    """A small message does not overtake a large one."""
    publisher, subscriber = await bus.pair("t")
    sizes = (90_000, 60, 20_000, 60, 2_000, 60, 200, 60)
    sent = [padded(bus, publisher.message("t"), size) for size in sizes]
    await publisher.send(*sent)
    await subscriber.receive_in_order(sent)


@case("MSG-3", clients=2)
async def order_within_each_priority(bus: Bus) -> None:
    """When priorities alternate, each keeps its own order."""
    publisher, subscriber = await bus.pair("t")
    plain, urgent = _burst(publisher, 50), _burst(publisher, 50, PRIORITY_MESSAGE)
    await publisher.send(*(each for pair in zip(plain, urgent, strict=True) for each in pair))
    await subscriber.receive_in_order(plain)
    await subscriber.receive_in_order(urgent)


@case("MSG-3", each=MESSAGES, stage=Stage.BANDWIDTH, inferred=True)
async def burst(bus: Bus, kind: Kind) -> None:
    """Two subscribers each get all of 2,000 small messages, in order."""
    publisher, first = await bus.pair("t")
    second = await bus.subscriber("t")
    sent = _burst(publisher, bus.scale_to_pace(_BURST, "messages"), kind)
    await publisher.send(*sent)
    for subscriber in (first, second):
        await subscriber.receive_in_order(sent)


@case("MSG-3", stage=Stage.BANDWIDTH, inferred=True)
async def burst_from_two_publishers(bus: Bus) -> None:
    """Two publishers at once, one of them in BULKs, each keep their order and lose nothing."""
    single, subscriber = await bus.pair("t")
    bulking = await bus.client()
    half = bus.scale_to_pace(_BURST, "messages") // 2
    singles, bulked = _burst(single, half), _burst(bulking, half)
    for start in range(0, half, 100):
        await single.send(*singles[start : start + 100])
        await bulking.send(wire.Bulk(packets=[*bulked[start : start + 100]]))
    await subscriber.receive_in_order(singles)
    await subscriber.receive_in_order(bulked)


@case("MSG-3", clients=2, stage=Stage.BANDWIDTH, inferred=True)
async def burst_to_a_late_reader(bus: Bus) -> None:
    """A subscriber that starts to read a moment late gets all of 2,000 small messages."""
    publisher, subscriber = await bus.pair("t")
    sent = _burst(publisher, bus.scale_to_pace(_BURST, "messages"))
    subscriber.link.transport.pause_reading()
    await publisher.send(*sent)
    await asyncio.sleep(0.2)
    subscriber.link.transport.resume_reading()
    await subscriber.receive_in_order(sent)


@case(
    "MSG-3", each={"to-a-neighbour": True, "from-a-neighbour": False}, clients=2, stage=Stage.MESH
)
async def order_across_the_mesh(bus: Bus, outward: bool) -> None:
    """Messages keep their order between a client and a neighbour."""
    client, neighbour = await bus.client("client"), await bus.neighbour()
    if not outward:
        await client.subscribe("t")
    sender, receiver = (client, neighbour) if outward else (neighbour, client)
    sent = _burst(sender, 100)
    await sender.send(*sent)
    await receiver.receive_in_order(sent)


@case(
    "MSG-7",
    clients=5,
    stage=Stage.BANDWIDTH,
    disruptive=FLOODS,
    proves=Feature.STALLED_READERS,
)
async def stalled_subscriber(bus: Bus) -> None:
    """Two other clients go on, and a new one connects, while 16 MiB wait for a stalled reader.

    MSG-3 lets the broker slow the flood's own publisher, so that one is not judged.
    """
    publisher, subscriber = await bus.pair("t")
    flooder, stalled = await bus.client("flooder"), await bus.subscriber("flood", name="stalled")
    flooder.link.may_be_closed = stalled.link.may_be_closed = True
    stalled.link.set_option(socket.SO_RCVBUF, 4096)
    stalled.link.transport.pause_reading()
    count = max(_FEWEST, bus.target.pace.affordable(wire.STALLED_READER_BYTES // _FLOOD_PACKET, 1))
    packet = padded(bus, flooder.message("flood"), wire.STALLED_READER_BYTES // count)
    await flooder.send(flooder.encode(packet) * count)

    unsent, moved_at = -1, time.monotonic()
    with judging():
        # Until the broker has had a while with all that it is going to take.
        while time.monotonic() - moved_at < 2 * bus.slack:
            await deliver(publisher, subscriber)
            await asyncio.sleep(0.03)
            if unsent != (unsent := flooder.link.unsent):
                moved_at = time.monotonic()
        await deliver(await bus.client("newcomer"), subscriber)
