"""MESH-1: how brokers find each other."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Sequence

from tbus.codec import wire
from tbus.common.text import quote
from tbus.conformance.engine.case import Stage
from tbus.conformance.engine.harness import given
from tbus.conformance.engine.outcome import Breach, Skip, Symptom
from tbus.conformance.transport.listener import Listener
from tbus.conformance.transport.spawn import DidNotStart, SpawnedServer

from ..harness.added_flags import skipping_if_rejected
from ..harness.bus import Bus, together
from ..harness.client import Client
from ..harness.describe import describe
from ..harness.link import Link
from ..registry import Feature, case
from .steps import DEPARTURES, deliver, is_broker_id

MESH = Stage.MESH


def _listed(neighbour: Client) -> list[str]:
    reference = neighbour.connack.server_reference if neighbour.connack else None
    return [each for each in (reference or "").split(wire.SERVER_REFERENCE_SEPARATOR) if each]


def _wrong_list(neighbour: Client, expected: str, symptom: Symptom = Symptom.WRONG) -> Breach:
    listed = wire.SERVER_REFERENCE_SEPARATOR.join(_listed(neighbour))
    return Breach(f"a ServerReference {expected}", quote(listed, 300), symptom)


@case("MESH-1", clients=1, stage=MESH, proves=Feature.NEIGHBOURS)
async def neighbour_is_accepted(bus: Bus) -> None:
    """A CONNECT with BrokerConnect gets CONNACK 0."""
    await bus.neighbour()


@case("MESH-1", clients=5, stage=MESH)
async def connack_lists_the_other_neighbours(bus: Bus) -> None:
    """Each of four neighbours is told of all before it, and of no client and not of itself."""
    client = await bus.client("client")
    earlier: list[Client] = []
    for _ in range(4):
        neighbour = await bus.neighbour()
        listed = _listed(neighbour)
        if missing := [each.id for each in earlier if each.id not in listed]:
            raise _wrong_list(neighbour, f"that lists {', '.join(missing)}")
        if neighbour.id in listed or client.id in listed:
            raise _wrong_list(neighbour, "of the other neighbours only")
        earlier.append(neighbour)


@case("MESH-1", each=DEPARTURES, clients=2, stage=MESH)
async def departed_neighbour_is_not_listed(bus: Bus, how: str) -> None:
    """A neighbour that has left is no longer listed, and can return."""
    listener = await bus.listener()
    leaver = await bus.neighbour(listener)
    await leaver.go_offline(how)
    newcomer = await bus.neighbour()
    if leaver.id in _listed(newcomer):
        raise _wrong_list(newcomer, f"without {leaver.id}, which has left", Symptom.SILENCE)
    _, connack = await bus.try_connect("neighbour", listener.broker_id, as_neighbour=True)
    if connack.reason != wire.ConnackReason.SUCCESS:
        raise Breach("CONNACK 0 for the returning neighbour", describe(connack), Symptom.SILENCE)


def await_call(bus: Bus, listener: Listener, name: str) -> Client:
    link = Link(bus, name, is_incoming=True)

    def answer_once() -> Link:
        listener.answer = None
        return link

    listener.answer = answer_once
    return bus.adopt(link, listener.broker_id)


async def _accept(neighbour: Client, others: list[str]) -> wire.Connect:
    connect = await neighbour.expect(wire.Connect, broker_connect=True)
    reference = wire.SERVER_REFERENCE_SEPARATOR.join(others) or None
    await neighbour.send(
        wire.Connack(reason=wire.ConnackReason.SUCCESS, server_reference=reference)
    )
    return connect


@contextlib.asynccontextmanager
async def joined(
    bus: Bus, count: int, also: Sequence[str] = ()
) -> AsyncIterator[dict[Client, wire.Connect]]:
    """A new broker that has joined a simulated mesh of `count`, with the CONNECT that each got.

    The members `also` list these ids, and the case answers the calls to those.
    """
    assert bus.target.launcher
    if bus.target.tls:
        raise Skip("the broker would dial the suite, which accepts no TLS; run it without TLS too")
    listeners = [await bus.listener() for _ in range(count)]
    mesh = [await_call(bus, each, f"neighbour{n}") for n, each in enumerate(listeners, 1)]
    host, port = listeners[0].address
    broker = bus.target.launcher.start("--neighbor-ip", host, "--neighbor-port", str(port))
    try:
        async with skipping_if_rejected(bus, broker):
            await _called_or_listening(bus, broker, mesh[0])
            # Each lists all the others, as the brokers of a full mesh do.
            with given("MESH-1"):
                connects = await together(
                    _accept(one, [*(other.id for other in mesh if other is not one), *also])
                    for one in mesh
                )
            await broker.listening(bus.target.launcher.start_seconds)
            bus.address = broker.address
            yield dict(zip(mesh, connects, strict=True))
    finally:
        bus.trace.verdict_at = len(bus.trace.events)
        bus.close()
        await broker.stop()


async def _called_or_listening(bus: Bus, broker: SpawnedServer, first: Client) -> None:
    """The published broker joins before it listens; others listen first."""
    assert bus.target.launcher
    deadline = time.monotonic() + bus.target.launcher.start_seconds
    while first.link not in bus.links:
        try:
            await broker.listening(0)
            return
        except DidNotStart:
            if broker.ending or time.monotonic() > deadline:
                raise
        await asyncio.sleep(0.02)


@case("MESH-1", each={"1": 1, "4": 4}, clients=6, stage=MESH, own_server=True)
async def joining_broker_connects_to_each(bus: Bus, count: int) -> None:
    """A broker that joins a mesh of this size calls each member as `ip:port`, and serves it."""
    async with joined(bus, count) as mesh:
        for connect in mesh.values():
            if not is_broker_id(connect.client_id):
                raise Breach("the broker's id, ip:port, as its client id", describe(connect))
        client = await bus.subscriber("in", name="client")
        for neighbour in mesh:
            await deliver(neighbour, client, "in")
        sent = await client.publish("out")
        for neighbour in mesh:
            await neighbour.receive(sent)
        listed = _listed(newcomer := await bus.neighbour())
        if missing := [each.id for each in mesh if each.id not in listed]:
            raise _wrong_list(newcomer, f"that lists {', '.join(missing)}")


@case("MESH-7", clients=3, stage=MESH, own_server=True)
async def on_a_link_that_the_broker_opened(bus: Bus) -> None:
    """Requests and responses cross both ways, under the id with which the broker joined."""
    async with joined(bus, 1) as mesh:
        ((neighbour, connect),) = mesh.items()
        client = await bus.subscriber("in", name="client")
        with given("MESH-5"):
            seen = await neighbour.receive(await client.request("out"))
        expected = connect.client_id + bus.codec.destination_separator + client.id
        if seen.response_destination != expected:
            raise Breach(f"the ResponseDestination {quote(expected)}", describe(seen))
        await client.receive(await neighbour.respond(seen))
        await neighbour.send(request := neighbour.forwarded_request("in"))
        await neighbour.receive(await client.respond(await client.receive(request)))


@case("MESH-11", clients=1, stage=MESH, own_server=True)
async def keep_alive_between_neighbours(bus: Bus) -> str:
    """The keep-alive with which a broker joins."""
    async with joined(bus, 1) as mesh:
        return f"joins with a keep-alive of {next(iter(mesh.values())).keep_alive} s"
