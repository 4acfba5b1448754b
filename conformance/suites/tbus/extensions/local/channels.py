"""LOCAL-1 to LOCAL-3, LOCAL-10 and LOCAL-11: a channel's beginning and end."""

import os
import select
import time

from tbus.codec import wire
from tbus.conformance.engine.outcome import Breach
from tbus.spec.protocols.tbus.extensions.local import LOCAL_TOPIC, TICKET_BYTES

from ...harness.bus import Bus
from ...harness.traffic import PLAIN_KINDS, Kind
from ...registry import case
from .steps import LOCAL, large, machine_of, offer_to


@case("LOCAL-1", clients=1)
async def offer_names_the_socket_and_its_user(bus: Bus) -> None:
    """CONNACK names a socket that listens, and the user that holds it."""
    async with machine_of(bus) as machine:
        near = await machine.attached()
        if (user := offer_to(bus, near.client).user) != near.owner:
            raise Breach(f"an offer with the user {near.owner}", f"the user {user}")


@case("LOCAL-2", clients=2, each={"unknown": False, "used": True})
async def only_a_fresh_ticket_opens_a_channel(bus: Bus, is_used: bool) -> None:
    """A ticket that no channel has brought, or that another client has used, is refused."""
    async with machine_of(bus) as machine:
        first, second = await machine.attached(), await machine.unattached()
        if answer := await second.show(first.ticket if is_used else os.urandom(TICKET_BYTES)):
            raise Breach(f"an empty message on {LOCAL_TOPIC}", answer[:32].hex())


@case("LOCAL-3", clients=2, each=PLAIN_KINDS)
async def nothing_is_delivered_there(bus: Bus, kind: Kind) -> None:
    """What a plain client publishes on `$SYS/local` reaches no subscriber, and it stays."""
    bus.claimed.add(LOCAL_TOPIC)
    publisher, subscriber = await bus.pair(LOCAL)
    sent = await publisher.publish(LOCAL, b"not a ticket", kind=kind)
    await subscriber.catch_up(publisher)
    subscriber.rule_out(wire.Publish, payload=sent.payload)


@case("LOCAL-10", clients=2)
async def closed_channel_means_bytes(bus: Bus) -> None:
    """A subscriber that has closed its channel gets the ordinary packet."""
    async with machine_of(bus) as machine:
        publisher, subscriber = await machine.attached(), await machine.attached("subscriber", "a")
        subscriber.channel.close()
        await publisher.share(sent := publisher.client.message("a", large()))
        await subscriber.client.receive(sent)


@case("LOCAL-11", clients=1, each={how: how for how in ("disconnect", "close", "reset")})
async def channel_ends_with_the_connection(bus: Bus, how: str) -> None:
    """The broker closes the channel of a client that has gone, though a descriptor waits in it."""
    async with machine_of(bus) as machine:
        near = await machine.attached()
        near.hand_over(near.file(large()))
        deadline = await near.client.leave(how) + wire.RELEASE_SECONDS + bus.slack
        watch = select.poll()
        watch.register(near.channel, select.POLLIN)
        while not watch.poll(0):
            if (now := time.monotonic()) > deadline:
                raise Breach("the broker closes the channel", "it is still open")
            await bus.sleep_until(now + 0.01)
