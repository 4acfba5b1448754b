"""Sessions whose CONN has Extended: limits, returned packets and new tokens."""

from tbus.codec import MalformedPacket, wire
from tbus.common.text import quote
from tbus.conformance.engine.harness import given
from tbus.conformance.engine.outcome import Breach, Skip
from tbus.sessions.packets import Refused
from tbus.spec.protocols.retcp.constants import REFUSED_TOPIC

from ...harness.bus import Bus
from ...registry import case
from .link import Session
from .peer import Resilient, open_link

_LARGEST_TRIED = 1 << 20


async def extended(bus: Bus) -> Resilient:
    """A new session that is connected, if the broker has such sessions."""
    client = await open_link(bus, Session(validity=bus.item_timeout, token=""))
    try:
        await client.handshake()
    except Breach:
        if client.link.closed and not client.link.incoming:
            raise Skip("the broker has no extended sessions") from None
        raise
    with given("RETCP-18"):
        if client.answer.rset or not client.answer.extended:
            raise client.wrong("CONN ack extended, and no other flag", client.answer)
    await client.connect()
    await client.settle()
    return client


@case("RETCP-18", clients=1, inferred=True)
async def stated_limits_are_kept(bus: Bus) -> None:
    """A packet within the limits that the answer states is delivered."""
    client = await extended(bus)
    await client.subscribe("a")
    room = min(client.answer.max_packet, _LARGEST_TRIED) - len(client.encode(client.message("a")))
    await client.receive(await client.publish("a", bytes(max(0, room - 8))))


@case("RETCP-19", clients=1, inferred=True)
async def refused_publish_comes_back(bus: Bus) -> None:
    """One with a wildcard in its topic is returned unchanged, and the next one is delivered."""
    client = await extended(bus)
    await client.subscribe("a")
    refused = await client.publish("a/#")
    following = await client.publish("a")
    payload = (await client.expect(wire.Publish, topic=REFUSED_TOPIC)).payload
    try:
        returned = Refused.decode(client.link.codec, payload).packet
    except (MalformedPacket, IndexError):
        returned = b""
    if returned != client.encode(refused):
        raise Breach("a code, a string, and the packet as it was sent", quote(payload))
    await client.receive(following)


@case("RETCP-20", clients=1, inferred=True)
async def bad_token_leaves_the_session(bus: Bus) -> None:
    """After a CONN with a token that is no good, the session is resumed under its own."""
    client = await extended(bus)
    client.cut()
    client.session.token = "not.a.token"
    (await client.reconnect_link()).cut()
    client.session.token = ""
    again = await client.reconnect_link()
    bus.check_in_time(client.expires)
    again.check_accepted(reconn=True)
    await again.ping()
