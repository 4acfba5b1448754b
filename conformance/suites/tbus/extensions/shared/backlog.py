"""SHARE-11 and SHARE-16: a member leaves while work for it waits in the broker."""

import itertools
import socket
import time

from tbus.codec import wire
from tbus.conformance.engine.case import FLOODS, Stage
from tbus.conformance.engine.harness import given
from tbus.conformance.engine.outcome import Breach

from ...harness.bus import Bus
from ...harness.client import Client
from ...harness.describe import describe
from ...registry import case
from .steps import join, shared

# More than a socket's buffers hold, and well within what a broker is expected to queue.
_COUNT, _SIZE = 96, 64 * 1024


async def _with_backlog(bus: Bus) -> tuple[Client, Client]:
    """A publisher, and the only member, which has not read what it sent."""
    [member], publisher = await join(bus, 1), await bus.client()
    await member.prepare_markers()
    member.link.set_option(socket.SO_RCVBUF, _SIZE)
    member.link.transport.pause_reading()
    count = bus.scale_to_pace(_COUNT, "messages")
    await publisher.send(*(publisher.message("t", b"%d" % n + bytes(_SIZE)) for n in range(count)))
    await bus.sleep_until(time.monotonic() + bus.slack)
    return publisher, member


@case("SHARE-11", clients=2, stage=Stage.BANDWIDTH, disruptive=FLOODS)
async def unsuback_is_behind_the_work(bus: Bus) -> None:
    """A member unsubscribes with megabytes unread, and none of them comes after the UNSUBACK."""
    publisher, member = await _with_backlog(bus)
    await member.send(member.unsubscription(shared(member)))
    await bus.sleep_until(time.monotonic() + bus.slack)
    member.link.transport.resume_reading()
    with given("SHARE-7"):
        answer = await member.expect(wire.Unsuback, reason=wire.UnsubackReason.SUCCESS)
    await member.catch_up(publisher)
    came = (each.packet for each in member.link.arrivals)
    for packet in itertools.dropwhile(lambda each: each is not answer, came):
        if isinstance(packet, wire.Publish) and packet.topic == member.topic("t"):
            raise Breach(f"{member.name} gets no work after its UNSUBACK", describe(packet))


@case("SHARE-16", stage=Stage.BANDWIDTH, disruptive=FLOODS)
async def unsent_messages(bus: Bus) -> str:
    """Whether another member gets any of the megabytes that one has left unread."""
    publisher, leaver = await _with_backlog(bus)
    [heir] = await join(bus, 1)
    await leaver.go_offline("reset")
    await heir.catch_up(publisher)
    return "they go to another member" if heir.unread(wire.Publish) else "none was passed on"
