"""Connections that come and go, over and over, whether they are accepted or not."""

from collections.abc import Awaitable, Callable

from tbus.codec import wire
from tbus.conformance.engine.harness import given
from tbus.conformance.engine.outcome import Breach, ServerFull, Symptom

from ...harness.bus import Bus, together
from ...harness.client import Client
from ...harness.describe import describe
from ..damage import MALFORMED_CONNECT_BODIES
from .cycles import Clients, cycle
from .departures import ENDINGS
from .rounds import PAST

_FULL = wire.ConnackReason.CLIENT_LIMIT_REACHED
_MANY = "opens connections by the hundred"
_AT_ONCE = 8


def visits(
    rule: str, goal: int, *, mesh: bool = False, inferred: bool = False
) -> Callable[[Callable[[Clients, int], Awaitable[None]]], None]:
    def register(visit: Callable[[Clients, int], Awaitable[None]]) -> None:
        async def turn(clients: Clients, numbers: range) -> None:
            await together(visit(clients, number) for number in numbers)

        turn.__name__, turn.__doc__ = visit.__name__, visit.__doc__
        cycle(
            rule,
            goal=goal,
            reduced_goal=min(goal, PAST[256]),
            window=1 if mesh else _AT_ONCE,
            singles=1,
            connections=_AT_ONCE,
            mesh=mesh,
            disruptive=_MANY,
            inferred=inferred,
        )(turn)

    return register


async def _admitted(bus: Bus, client_id: str | None = None) -> tuple[Client, wire.Connack]:
    """A broker that had a slot for a visitor has one again once the visitors have left."""
    client, connack = await bus.retry_connect(_FULL, "visitor", client_id)
    if connack.reason == _FULL and bus.depth and bus.depth.reached > _AT_ONCE:
        with given("CONN-5"):
            expected = f"a slot is free again within {wire.RELEASE_SECONDS} s"
            raise Breach(expected, describe(connack), Symptom.SILENCE)
    if connack.reason == _FULL:
        raise ServerFull
    return client, connack


async def _subscribe_and_leave(clients: Clients, ending: str) -> None:
    visitor, connack = await _admitted(clients.bus)
    clients.bus.check_accepted(visitor, connack)
    await visitor.subscribe(f"visitors/{visitor.name}")
    await ENDINGS[ending].end(clients.bus, visitor)


@visits("CONN-6", PAST[1024])
async def clients_that_disconnect(clients: Clients, number: int) -> None:
    """Clients connect, subscribe and disconnect."""
    await _subscribe_and_leave(clients, "disconnect-and-close")


@visits("CONN-6", PAST[1024], inferred=True)
async def clients_that_drop(clients: Clients, number: int) -> None:
    """Clients connect, subscribe, and close or reset their socket, some inside a packet."""
    ways = "close", "reset", "close-in-a-packet", "reset-in-a-packet"
    await _subscribe_and_leave(clients, ways[number % len(ways)])


@visits("WIRE-5", PAST[256], inferred=True)
async def clients_that_err(clients: Clients, number: int) -> None:
    """Clients connect, subscribe and send a malformed packet."""
    await _subscribe_and_leave(clients, "malformed-packet")


@visits("CONN-3", PAST[1024])
async def refused_ids(clients: Clients, number: int) -> None:
    """An id that is connected is refused, and its holder goes on."""
    twin, connack = await _admitted(clients.bus, clients.subscriber.id)
    if connack.reason != wire.ConnackReason.CLIENT_ID_IN_USE:
        raise Breach("CONNACK reason=132 (ClientIdInUse)", describe(connack), got=connack)
    twin.link.close()


@visits("WIRE-5", PAST[1024], inferred=True)
async def failed_handshakes(clients: Clients, number: int) -> None:
    """Sockets send a malformed CONNECT, half of one or nothing, and go."""
    bus = clients.bus
    async with bus.target.handshakes:
        visitor = await bus.socket("visitor")
        if number % 4 == 1:
            await visitor.send(visitor.encode(bus.connect_packet(visitor))[:6])
        elif number % 2 == 0:
            await visitor.send(MALFORMED_CONNECT_BODIES["bad-utf8"](bus, visitor))
            # Its answer also keeps the others from outrunning the broker's accepting.
            await bus.poll(lambda: visitor.link.inbox or visitor.link.closed or None, bus.slack)
        visitor.link.close(reset=number % 8 == 3)


@visits("MESH-10", PAST[64], mesh=True)
async def neighbours_that_leave(clients: Clients, number: int) -> None:
    """Neighbours join, are sent a message, and leave."""
    visitor = await clients.bus.neighbour()
    await visitor.receive(await clients.publisher.publish("s/unheard"))
    await visitor.leave(("disconnect", "close", "reset")[number % 3])
