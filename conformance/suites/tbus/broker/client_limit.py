"""CONN-5, and the choices of CONN-13 that need a full broker."""

from tbus.codec import wire
from tbus.conformance.engine.case import Stage
from tbus.conformance.engine.harness import judging
from tbus.conformance.engine.outcome import Breach, Skip, Symptom
from tbus.conformance.transport.spawn import DidNotStart

from ..harness.bus import KEEP_ALIVE, Bus
from ..harness.client import Client
from ..harness.describe import describe
from ..registry import case
from .damage import MALFORMED_CONNECT_BODIES
from .steps import DEPARTURES, latest_timeout

_FULL = wire.ConnackReason.CLIENT_LIMIT_REACHED
_SPAWNED_LIMIT = 3


async def known_limit(bus: Bus) -> int:
    """Point the bus at a broker whose limit is known."""
    launcher, limit = bus.target.launcher, bus.target.client_limit or _SPAWNED_LIMIT
    if launcher:
        try:
            bus.address = (await launcher.listening("--client-limit", str(limit))).address
        except DidNotStart as error:
            raise Skip(f"with --client-limit, the --spawn command {error}") from None
    return limit


async def admit(bus: Bus, count: int, keep_alive: int = KEEP_ALIVE) -> list[Client]:
    clients = []
    for _ in range(count):
        client, connack = await bus.retry_connect(_FULL, "client", keep_alive=keep_alive)
        if connack.reason != wire.ConnackReason.SUCCESS:
            expected = "CONNACK 0 while a slot is free (no other client may be connected)"
            raise Breach(expected, describe(connack), Symptom.SILENCE)
        clients.append(client)
    return clients


async def expect_full(bus: Bus) -> Client:
    extra, _ = await bus.try_connect("extra")
    await bus.expect_refusal(extra, _FULL)
    return extra


@case("CONN-5", stage=Stage.CLIENT_LIMIT)
async def limit_is_exact(bus: Bus) -> None:
    """As many clients as the limit connect; each further one gets CONNACK 131 and a close."""
    clients = await admit(bus, await known_limit(bus))
    for _ in range(3):
        await expect_full(bus)
    with judging():
        for client in (clients[0], clients[-1]):
            await client.subscribe("t")


@case("CONN-5", each=DEPARTURES, stage=Stage.CLIENT_LIMIT, inferred=True)
async def freed_place_is_usable(bus: Bus, how: str) -> None:
    """A departure frees exactly one slot, also for an id that was turned away before."""
    clients = await admit(bus, await known_limit(bus))
    refused = await expect_full(bus)
    await clients[0].leave(how)
    _, connack = await bus.retry_connect(_FULL, "extra", refused.id)
    if connack.reason != wire.ConnackReason.SUCCESS:
        expected = f"CONNACK 0 within {wire.RELEASE_SECONDS} s of the departure"
        raise Breach(expected, describe(connack), Symptom.SILENCE)
    await expect_full(bus)


@case("CONN-5", stage=Stage.CLIENT_LIMIT, seconds=1.3, inferred=True)
async def timed_out_client_frees_its_place(bus: Bus) -> None:
    """A connection that the keep-alive ends frees its slot."""
    await admit(bus, await known_limit(bus) - 1)
    (idle,) = await admit(bus, 1, keep_alive=1)
    idle.link.may_be_closed = True
    await idle.pause_for_close(latest_timeout(1) + bus.slack)
    await idle.leave("close")
    await admit(bus, 1)


@case("CONN-5", stage=Stage.CLIENT_LIMIT)
async def refused_connects_take_no_place(bus: Bus) -> None:
    """Connections that got 129 or 132, or sent nothing, neither take a slot nor free one."""
    limit = await known_limit(bus)
    (first,) = await admit(bus, 1)
    twin, _ = await bus.try_connect("twin", first.id)
    garbled, silent = await bus.socket("garbled"), await bus.socket("silent")
    await garbled.send(MALFORMED_CONNECT_BODIES["no-client-id"](bus, garbled))
    for each in (twin, garbled, silent):
        await each.leave("close")
    await admit(bus, limit - 1)
    await expect_full(bus)


@case("CONN-5", stage=Stage.CLIENT_LIMIT, mesh=True)
async def neighbours_do_not_count(bus: Bus) -> None:
    """A neighbour takes no slot, and frees none when it leaves."""
    limit = await known_limit(bus)
    neighbour = await bus.neighbour()
    clients = await admit(bus, limit)
    await neighbour.go_offline()
    extra, _ = await bus.try_connect("extra")
    if not any(client.link.closed for client in clients):  # which would be for MESH-10 to judge
        await bus.expect_refusal(extra, _FULL)


@case("CONN-5", stage=Stage.CLIENT_LIMIT, mesh=True)
async def neighbours_are_not_turned_away(bus: Bus) -> None:
    """A full broker accepts a neighbour."""
    await admit(bus, await known_limit(bus))
    with judging():
        await bus.neighbour()


@case("CONN-13", stage=Stage.CLIENT_LIMIT)
async def refusals_when_full(bus: Bus) -> str:
    """Whether CONNACK 131 names neighbours, and the answer when 131 and 132 both apply."""
    clients = await admit(bus, await known_limit(bus))
    if bus.has_mesh:
        await bus.neighbour()
    _, full = await bus.try_connect("extra")
    _, both = await bus.try_connect("twin", clients[0].id)
    names = "names" if full.server_reference else "names no"
    return f"{names} neighbours in CONNACK 131; answers {both.reason} when 131 and 132 both apply"
