"""How sessions end: by expiry, and by an orderly close."""

import time

from tbus.codec import wire
from tbus.conformance.engine.harness import judging
from tbus.spec.protocols.retcp.constants import VALIDITY_GRACE_SECONDS

from ...harness.bus import Bus
from ...registry import case
from .peer import connected


@case("RETCP-6", clients=1, seconds=2.5)
async def expired_session_is_reset(bus: Bus) -> None:
    """After its validity, to resume it gets Rset, and its client id is free (§4.1)."""
    client = await connected(bus, validity=1)
    client.cut()
    await bus.wait_for_timer(client.expires + VALIDITY_GRACE_SECONDS + bus.slack)
    again = await client.reconnect_link()
    await again.expect_reset(again.retcp.ResetReason.UNKNOWN_SESSION)
    with judging():
        await bus.reconnect(client, clean_start=True)


@case("RETCP-6", clients=1, seconds=3.5)
async def validity_counts_from_the_break(bus: Bus) -> None:
    """A session outlasts its validity while it has a link, and for half of it afterwards."""
    client = await connected(bus, validity=2)
    validity = client.answer.validity
    await bus.sleep_until(time.monotonic() + validity + bus.slack)
    await client.ping()
    client.cut()
    await bus.sleep_until(client.expires - validity / 2)
    again = await client.reconnect_link()
    bus.check_in_time(client.expires)
    again.check_accepted(reconn=True)


@case("RETCP-7", clients=2)
async def client_can_terminate(bus: Bus) -> None:
    """DISCONN is answered; what came before it is handled, and the client id is free (§4.1)."""
    subscriber, client = await bus.subscriber("a"), await connected(bus)
    last = await client.publish("a")
    await client.settle()
    await client.disconn()
    await subscriber.receive(last)
    with judging():
        await bus.reconnect(client, clean_start=True)


@case("RETCP-7", clients=1, inferred=True)
async def answer_waits_for_acknowledgements(bus: Bus) -> None:
    """DISCONN is not answered while the broker has a frame that is not acknowledged."""
    client = await connected(bus)
    await client.unacknowledged()
    await client.settle()
    link, disconn = client.link, client.retcp.Disconn
    link.may_be_closed = True
    link.write_frames(disconn())
    if early := await bus.poll(lambda: link.frames(disconn) or None, bus.slack):
        raise client.wrong("no DISCONN before it acknowledges the last DATA frame", early[0])
    link.acknowledge()
    await client.expect_frame(disconn, ack=True)


@case("RETCP-7", clients=1, inferred=True)
async def broker_closes_after_disconnect(bus: Bus) -> None:
    """The TBus DISCONNECT makes the broker send DISCONN, and the answer ends the session."""
    client = await connected(bus)
    client.link.may_be_closed = True
    await client.send(wire.Disconnect(reason=wire.DisconnectReason.NORMAL))
    await client.expect_frame(client.retcp.Disconn, ack=False)
    client.link.write_frames(client.retcp.Disconn(ack=True))
    await client.expect_close()
    again = await client.reconnect_link()
    await again.expect_reset(again.retcp.ResetReason.UNKNOWN_SESSION)
