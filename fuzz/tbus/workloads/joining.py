"""Three brokers of the command under test, which form a mesh and serve each other's clients."""

import asyncio
import itertools
import time

from tbus.codec import wire
from tbus.conformance.engine.outcome import Skip
from tbus.conformance.transport.spawn import SpawnedServer

from ...engine.outcome import Violation
from ..script import Option
from . import exchanges
from .own_brokers import own_launcher, start
from .stream import Stream
from .workload import Workload


async def _client_of(work: Workload, broker: SpawnedServer, name: str) -> Stream:
    work.address = broker.address
    client = await work.client(f"the client of {name}")
    await work.listen_for_markers(client)
    return client


async def _are_linked(work: Workload, sender: Stream, receiver: Stream) -> bool:
    deadline = time.monotonic() + 2 * work.stall_limit
    receiver.markers.clear()
    while not receiver.markers and time.monotonic() < deadline:
        work.mark(sender, receiver)
        await work.session.poll(lambda: receiver.markers or None, 0.1)
    return bool(receiver.markers)


async def _settle(work: Workload, sender: Stream, clients: list[Stream]) -> None:
    for client in clients:
        if client is not sender:
            await work.settle(sender, client)


async def _exchange(work: Workload, one: Stream, other: Stream, clients: list[Stream]) -> None:
    base, count = work.topic(work.payload().decode()), range(min(work.step.repeat, 200))
    news, service, shelf = (f"{base}/{each}" for each in ("news", "service", "shelf"))
    listeners = [each for each in clients if each is not one]
    for listener in listeners:
        await work.subscribe(listener, [news])
    await work.subscribe(other, [service])
    await _settle(work, other, clients)  # a SUBSCRIBE that is still on its way would fetch

    work.publish(one, messages := [work.item(news, each) for each in count])
    for listener in listeners:
        await work.expect(listener, messages, "MESH-2")
    sent = [work.item(service, each, request_id=each + 1) for each in count]
    seen = await exchanges.deliver(work, one, other, sent, "MESH-5")
    await _settle(work, other, clients)
    await exchanges.answer(work, other, one, seen[::2], "MESH-7")
    await exchanges.cancel(work, one, other, sent[1::2], seen[1::2], "MESH-8")

    work.publish(one, kept := [work.item(shelf, each, is_kept=True) for each in count])
    await _settle(work, one, clients)
    await exchanges.fetch(work, other, shelf, kept, "MESH-6")
    await _settle(work, other, clients)
    await asyncio.sleep(work.target.slack)
    await exchanges.fetch(work, other, shelf, [], "MESH-3")
    await _settle(work, other, clients)
    for listener in listeners:
        await work.expect_nothing(listener, one, "MESH-2", "it has had all that was due")


async def _listen_only(work: Workload, clients: list[Stream]) -> None:
    """Only the first broker sends, so those that joined it have to keep their links alive."""
    work.session.tell(f"for {work.step.seconds} s, only the client of A publishes")
    (first, *listeners), topic = clients, work.topic("idle")
    for listener in listeners:
        await work.subscribe(listener, [topic])
    until = time.monotonic() + work.step.seconds
    while time.monotonic() < until:
        work.publish(first, news := [work.item(topic)])
        for listener in listeners:
            await work.expect(listener, news, "MESH-2")
        await asyncio.sleep(0.1)


async def run(work: Workload) -> None:
    if work.target.tls or work.target.secret:
        raise Skip("the brokers would need each other's certificates or tokens")
    work.tell("broker A starts")
    async with own_launcher(work) as launcher:
        brokers = [await start(launcher)]
        clients = [await _client_of(work, brokers[0], "A")]
        for name in "BC":
            host, port = brokers[-1 if work.has(Option.NEW_NAMES) else 0].address
            work.session.tell(f"broker {name} joins")
            brokers.append(
                await start(launcher, "--neighbor-ip", host, "--neighbor-port", str(port))
            )
            newest = await _client_of(work, brokers[-1], name)
            if name == "B" and not await _are_linked(work, newest, clients[0]):
                raise Skip("the --spawn command ignores --neighbor-ip")
            for client in clients:
                for sender, receiver in ((client, newest), (newest, client)):
                    if not await _are_linked(work, sender, receiver):
                        expected = f"{receiver.name} gets a message from {sender.name}"
                        raise work.missing_packet(receiver, "MESH-1", "joined", expected)
            clients.append(newest)
        if work.step.seconds:
            await _listen_only(work, clients)
        work.session.tell(f"each client sends the others {work.step.repeat} items of each kind")
        for one, other in itertools.permutations(clients, 2):
            await _exchange(work, one, other, clients)
        if work.session.checks_should("MESH-10") and not work.target.fails_on_neighbour_loss:
            work.session.tell("broker A stops")
            await launcher.servers.pop(0).stop()
            await asyncio.sleep(wire.RELEASE_SECONDS / 4)
            try:
                await _exchange(work, clients[1], clients[2], clients[1:])
            except Violation as violation:
                violation.rule = "MESH-10"
                raise
