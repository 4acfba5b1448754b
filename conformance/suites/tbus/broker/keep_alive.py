"""CONN-8 to CONN-11, and CONN-14: the broker's timers on a connection."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from tbus.codec import wire
from tbus.conformance.engine.harness import given
from tbus.conformance.engine.outcome import Breach, Symptom

from ..harness.bus import Bus, together
from ..harness.client import Client
from ..harness.traffic import PRIORITY_MESSAGE, REQUEST
from ..registry import Feature, case
from .steps import latest_timeout

_CLOCK_GRAIN = 0.05
_BEAT = 0.3
_IDLE_SECONDS = 6  # outlasts every small default that 0 might be mistaken for


async def expect_timeout(client: Client, keep_alive: int, received_by: float) -> None:
    """The client's last packet left at `wrote_at`, and had reached the broker at `received_by`."""
    client.link.may_be_closed = True
    left = received_by + latest_timeout(keep_alive) - time.monotonic()
    try:
        farewell = await client.expect(
            wire.Disconnect, reason=wire.DisconnectReason.KEEP_ALIVE_TIMEOUT, within=left
        )
    except Breach as breach:
        breach.inferred = breach.symptom is Symptom.SILENCE  # the deadline is our tolerance
        raise
    silence = client.link.arrival_of(farewell).time - client.link.wrote_at
    if silence < keep_alive - _CLOCK_GRAIN:
        expected = f"DISCONNECT 141 no earlier than {keep_alive} s into the silence"
        raise Breach(expected, f"it after {silence:.2f} s")
    await client.expect_close()


def _check_connected(client: Client, expected: str) -> None:
    if client.link.closed or client.unread(wire.Disconnect):
        observed = client.link.ending() if client.link.closed else "DISCONNECT"
        raise Breach(expected, observed, Symptom.CLOSED)


@case("CONN-8", each={"1": 1, "2": 2, "3": 3}, clients=1, seconds=3.8)
async def silence_ends_the_connection(bus: Bus, keep_alive: int) -> None:
    """A client that is silent for this keep-alive gets DISCONNECT 141 on time, and a close."""
    client = await bus.client("client", keep_alive=keep_alive)
    await expect_timeout(client, keep_alive, time.monotonic())


@case("CONN-8", clients=4, seconds=3.3)
async def silence_begun_at_several_offsets(bus: Bus) -> None:
    """The timer does not depend on where in the broker's own second the silence began."""

    async def silent_client(offset: float) -> None:
        await asyncio.sleep(offset)
        client = await bus.client("client", keep_alive=2)
        await expect_timeout(client, 2, time.monotonic())

    await together(silent_client(offset) for offset in (0.1, 0.35, 0.6, 0.85))


@case("CONN-8", clients=1, seconds=1.5)
async def silence_after_traffic(bus: Bus) -> None:
    """The timer still runs once the client has subscribed and published."""
    client = await bus.client("client", keep_alive=bus.short_timer)
    await client.subscribe("t")
    await client.publish("other")
    client.link.wrote_at = client.link.opened_at  # whether those restart it is for CONN-9 to say
    await expect_timeout(client, bus.short_timer, time.monotonic())


@case("CONN-8", clients=4, seconds=2.7)
async def long_keep_alives_do_not_wrap(bus: Bus) -> None:
    """Values that turn small if cut to a byte, swapped, signed or made milliseconds stay long."""
    values = (256, 257, 32769, 66)
    clients = await together(bus.client(f"keep-alive-{n}", keep_alive=n) for n in values)
    await bus.sleep_until(time.monotonic() + latest_timeout(1) + bus.slack)
    for client in clients:
        _check_connected(client, f"{client.name} stays connected through a short silence")


@case("CONN-8", each={"disconnect": "disconnect", "close": "close"}, clients=1, seconds=2.7)
async def timer_ends_with_its_connection(bus: Bus, how: str) -> None:
    """An ended connection's short keep-alive does not time out the next one with its id."""
    keep_alive = bus.short_timer + (wire.RELEASE_SECONDS - 1) * bus.careful
    first = await bus.client("client", keep_alive=keep_alive)
    left = await first.leave(how)
    successor = await bus.reconnect(first)
    bus.check_in_time(left + keep_alive)
    await bus.sleep_until(left + latest_timeout(keep_alive) + bus.slack)
    _check_connected(successor, "the new connection has a keep-alive of its own")


async def keep_sending(bus: Bus, client: Client, send: Callable[[], Awaitable[object]]) -> None:
    """Send only this, for longer than the keep-alive could last without it."""
    keep_alive = bus.short_timer
    end = time.monotonic() + latest_timeout(keep_alive) + bus.slack
    while time.monotonic() < end and not client.link.closed:
        due = client.link.wrote_at + keep_alive - bus.target.slack
        await bus.sleep_until(client.link.wrote_at + _BEAT)
        bus.check_in_time(due)
        await send()
    _check_connected(client, f"{client.name} stays connected while it sends every {_BEAT} s")


_BEATS: dict[str, Callable[[Client], wire.Packet]] = {
    "pingreq": lambda client: wire.Pingreq(),
    "message": lambda client: client.message("t"),
    "priority-message": lambda client: client.message("t", kind=PRIORITY_MESSAGE),
    "request": lambda client: client.message("t", kind=REQUEST),
    "subscribe": lambda client: client.subscription(f"t{time.monotonic_ns()}"),
    "unsubscribe": lambda client: client.unsubscription("t"),
    "bulk": lambda client: wire.Bulk(packets=[client.message("t")]),
    "empty-bulk": lambda client: wire.Bulk(packets=[]),
}


@case("CONN-9", each=_BEATS, clients=1, seconds=2.8)
async def packet_restarts_the_timer(bus: Bus, make: Callable[[Client], wire.Packet]) -> None:
    """A client that sends only this kind of packet stays connected."""
    client = await bus.client("client", keep_alive=bus.short_timer)
    await keep_sending(bus, client, lambda: client.send(make(client)))


_ENOUGH_BEATS = 100


@case("CONN-9", clients=2, seconds=2.8)
async def response_restarts_the_timer(bus: Bus) -> None:
    """A client that sends only responses stays connected."""
    requester = await bus.client("requester")
    responder = await bus.client("responder", keep_alive=bus.short_timer)
    await responder.subscribe("service")
    with given("REQ-1"):
        seen = await responder.receive_all(
            [await requester.request("service") for _ in range(_ENOUGH_BEATS)]
        )
    await keep_sending(bus, responder, lambda: responder.respond(seen.pop()))


@case("CONN-9", clients=2, seconds=2.8)
async def cancel_restarts_the_timer(bus: Bus) -> None:
    """A client that sends only cancels stays connected."""
    await bus.subscriber("service", name="responder")
    requester = await bus.client("requester", keep_alive=bus.short_timer)
    sent = [await requester.request("service") for _ in range(_ENOUGH_BEATS)]
    await keep_sending(bus, requester, lambda: requester.cancel(sent.pop()))


@case("CONN-9", clients=1, seconds=1.9)
async def restart_is_a_whole_keep_alive(bus: Bus) -> None:
    """The silence counts from the last packet."""
    keep_alive = bus.short_timer
    client = await bus.client("client", keep_alive=keep_alive)
    connected = client.link.wrote_at
    await bus.sleep_until(connected + 0.55 * keep_alive)
    await client.subscribe("t")
    bus.check_in_time(connected + keep_alive)
    await bus.sleep_until(client.link.wrote_at + keep_alive - 2 * _CLOCK_GRAIN)
    bus.check_in_time(client.link.wrote_at + keep_alive)
    _check_connected(client, "the connection lasts a whole keep-alive after its last packet")


@case("CONN-9", clients=3, seconds=1.4)
async def deliveries_do_not_restart_the_timer(bus: Bus) -> None:
    """A silent subscriber is timed out although messages flow to it."""
    keep_alive = bus.short_timer
    publisher = await bus.client()
    control = await bus.client("control", keep_alive=keep_alive)
    subscriber = await bus.client("subscriber", keep_alive=keep_alive)
    control.link.may_be_closed = subscriber.link.may_be_closed = True
    await subscriber.subscribe("t")
    deadline = time.monotonic() + latest_timeout(keep_alive) + bus.slack
    while time.monotonic() < deadline:
        if subscriber.link.closed or subscriber.unread(wire.Disconnect):
            return
        await publisher.publish("t")
        await subscriber.pause_for_close(_BEAT / 2)
    with given("CONN-8"):
        await control.find(wire.Disconnect, within=0)
    await subscriber.find(wire.Disconnect, within=0)


@case("CONN-10", each={"nothing": 0, "half-a-connect": 6}, clients=1, seconds=5)
async def socket_without_connect_is_closed(bus: Bus, count: int) -> None:
    """A connection that has sent this much is closed within 10 s."""
    if count:
        bus.rely_on(Feature.UNFINISHED_PACKETS)
    client = await bus.socket()
    await client.send(bus.codec.encode(bus.connect_packet(client))[:count])
    await client.expect_close(within=wire.CONNECT_SECONDS)


@case("CONN-11", clients=2, seconds=_IDLE_SECONDS)
async def keep_alive_zero_never_ends(bus: Bus) -> None:
    """With keep-alive 0 a client may stay silent, from the start or after a packet."""
    clients = await together(bus.client("client", keep_alive=0) for _ in range(2))
    await clients[0].send(wire.Pingreq())
    await bus.poll(lambda: any(each.link.closed for each in clients) or None, _IDLE_SECONDS)
    for client in clients:
        _check_connected(
            client, f"{client.name} stays connected through {_IDLE_SECONDS} s of silence"
        )


@case("CONN-14", clients=1, seconds=2.8)
async def bytes_of_an_unfinished_packet(bus: Bus) -> str:
    """Whether a client stays connected while one packet takes longer than its keep-alive."""
    bus.rely_on(Feature.UNFINISHED_PACKETS)
    client = await bus.client("client", keep_alive=bus.short_timer)
    client.link.may_be_closed = True
    unsent = bytearray(client.encode(client.message("t", bytes(_ENOUGH_BEATS))))

    async def send(count: int) -> None:
        await client.send(bytes(unsent[:count]))
        del unsent[:count]

    await send(len(unsent) - _ENOUGH_BEATS)
    try:
        await keep_sending(bus, client, lambda: send(1))
    except Breach:
        return "ends a connection on which the bytes of a packet are still arriving"
    await send(len(unsent))
    return "counts the bytes of an unfinished packet as a sign of life"
