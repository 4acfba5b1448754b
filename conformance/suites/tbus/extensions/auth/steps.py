"""Connecting with a chosen token. `bus.client` uses the one that may do everything."""

from tbus.codec import wire
from tbus.conformance.engine.harness import given
from tbus.conformance.engine.outcome import Skip
from tbus.conformance.transport.credentials import Secret
from tbus.spec.protocols.tbus.extensions.auth import NOT_AUTHORIZED, RESTRICTED_BOTH

from ...harness.bus import Bus
from ...harness.client import Client
from ...harness.login import refusal_of
from ...harness.traffic import Verbatim


def main_token(bus: Bus) -> Secret:
    if bus.target.credentials.main is None:
        raise Skip("it needs a token; add --token-file FILE")
    return bus.target.credentials.main


def restricted_token(bus: Bus) -> Secret:
    if bus.target.credentials.restricted is None:
        raise Skip("it needs a token with few rights; add --restricted-token-file FILE")
    return bus.target.credentials.restricted


def under(bus: Bus, right: str, name: str = "t") -> Verbatim:
    """A topic or filter of this case, inside one of the restricted identity's rights."""
    return Verbatim(f"{right}/{bus.namespace}/{name}")


async def connect_with(
    bus: Bus,
    secret: Secret | None,
    name: str,
    client_id: str | None = None,
    *,
    clean_start: bool = True,
    as_neighbour: bool = False,
    behind: bytes = b"",
) -> Client:
    """Send CONNECT, and keep the answer in `connack`."""
    async with bus.target.handshakes:
        client = await bus.socket(name, client_id)
        client.link.login.secret = secret
        client.link.is_neighbour = client.link.gets_all_traffic = as_neighbour
        await client.send(bus.connect_packet(client, clean_start=clean_start), behind)
        client.connack = await client.expect(wire.Connack)
    client.link.may_be_closed = client.connack.reason != wire.ConnackReason.SUCCESS
    return client


async def log_in(bus: Bus, secret: Secret, name: str) -> Client:
    client = await connect_with(bus, secret, name)
    assert client.connack
    bus.check_accepted(client, client.connack)
    return client


async def restricted(bus: Bus) -> Client:
    with given("AUTH-1"):
        client = await connect_with(bus, restricted_token(bus), "restricted")
        assert client.connack
        if refusal := refusal_of(client.connack.reason, restricted_token(bus)):
            raise Skip(f"check --restricted-token-file: the broker {refusal}")
        bus.check_accepted(client, client.connack)
    return client


async def expect_thrown_out(client: Client, *packets: wire.Packet) -> None:
    client.link.may_be_closed = True
    await client.send(*packets)
    await client.expect(wire.Disconnect, reason=NOT_AUTHORIZED)
    await client.expect_close()


async def expect_denied(client: Client, topic_filter: str) -> None:
    await client.send(client.subscription(topic_filter, 900))
    await client.expect(wire.Suback, packet_id=900, reason=NOT_AUTHORIZED)


async def catch_up(bus: Bus, receiver: Client, sender: Client) -> None:
    """Like `Client.catch_up`, on a topic that both identities may use."""
    topic = under(bus, RESTRICTED_BOTH, "marker")
    await receiver.subscribe(topic)
    with given("MSG-1"):
        await receiver.receive(await sender.publish(topic))
