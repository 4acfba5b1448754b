"""A broker that joins a mesh of simulated members, and so opens its links itself.

Brokers often have separate code for the links that they open and those that they accept.
"""

import asyncio

from tbus.codec import wire
from tbus.conformance.engine.outcome import Skip
from tbus.conformance.transport.listener import Listener

from ...engine.outcome import Violation
from ..script import Option
from . import exchanges
from .comparing import wrong
from .cycles import CYCLES, Parties
from .own_brokers import own_launcher, start
from .stream import Stream
from .workload import Workload

_MEMBERS = 3


class _Member(Stream):
    """Accepts the CONNECT as it comes, because some brokers join before they listen."""

    def __init__(self, work: Workload, name: str, listener: Listener) -> None:
        super().__init__(work, name, listener.broker_id)
        self.is_neighbour = True
        self.knows: list[str] | None = None  # while None, it never answers
        self._listener = listener
        listener.answer = self._answer_once

    def _answer_once(self) -> Stream:
        self._listener.answer = None
        return self

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._workload.streams.append(self)

    def _sort(self, packet: wire.Packet) -> None:
        if isinstance(packet, wire.Connect) and self.knows is not None:
            reference = wire.SERVER_REFERENCE_SEPARATOR.join(self.knows) or None
            connack = wire.Connack(reason=wire.ConnackReason.SUCCESS, server_reference=reference)
            self.write(self.codec.encode(connack))
        super()._sort(packet)


async def _await_connects(work: Workload, members: list[_Member]) -> None:
    for member in members:
        await work.session.poll(lambda: member.first, 2 * work.stall_limit)  # noqa: B023
        if member.first is None and member is members[0]:
            raise Skip("the --spawn command ignores --neighbor-ip")
        if member.first is None:
            raise work.missing_packet(member, "MESH-1", "called", f"{member.name} gets a CONNECT")
        if not (isinstance(member.first, wire.Connect) and member.first.broker_connect):
            raise wrong("MESH-1", "connect", "a CONNECT with BrokerConnect", member.first)
        await work.settle(member)


async def _expect_subscribe(work: Workload, member: Stream, topic_filter: str) -> None:
    queue = member.replies[wire.Subscribe]
    if not await work.wait_for(
        member, lambda: any(it.topic_filter == topic_filter for it in queue)
    ):
        raise work.missing_packet(
            member, "MESH-6", "subscribe", f"{member.name} gets the SUBSCRIBE"
        )


async def _serve(work: Workload, members: list[Stream]) -> None:
    parties = Parties(work, await work.client("a"), await work.client("b"))
    await work.subscribe(parties.b, [topic_filter := parties.covering(parties.live)])
    work.publish(parties.a, news := [work.item(work.topic("news"))])
    for member in members:
        await _expect_subscribe(work, member, topic_filter)
        await work.expect(member, news, "MESH-2")
    count, first = max(2, min(work.step.repeat, 100)), 0
    for parties.neighbour in members:
        work.session.tell("")
        others = [each for each in members if each is not parties.neighbour]
        for how, cycle in CYCLES.items():
            if not cycle.is_mesh or how == "share-numbers":
                continue
            work.tell(f"on the link to {parties.neighbour.name}, {cycle.story}")
            await cycle.play(parties, range(first, first := first + count))
            await work.settle(parties.neighbour)
            for other in others:
                await work.settle(parties.a, other)
                if how.endswith("from-afar") and other.items:
                    raise wrong("MESH-2", "relayed", "it is not passed on", other.items[0])
                other.items.clear()
        work.publish(parties.neighbour, [work.item(parties.kept, is_kept=True)])
        await work.settle(parties.neighbour)
        for other in others:
            await work.expect_nothing(other, parties.a, "MESH-2", "it came from a neighbour")
    await work.subscribe(parties.b, [work.topic("kept/#")])
    await work.expect_nothing(parties.b, parties.a, "MESH-3", "it is not stored, or no longer")


async def run(work: Workload) -> None:
    if work.target.tls or work.target.secret:
        raise Skip("the brokers would need each other's certificates or tokens")
    has_silent = work.has(Option.SILENT_MEMBERS)
    if has_silent and (
        work.target.fails_on_neighbour_loss or not work.session.checks_should("MESH-10")
    ):
        return
    work.tell(f"a broker joins a mesh of {1 if has_silent else _MEMBERS} simulated members")
    listeners = [await work.session.listener() for _ in range(_MEMBERS)]
    members = [_Member(work, f"member {n}", each) for n, each in enumerate(listeners, 1)]
    if has_silent:  # the second never answers, and the third hangs up
        listeners[-1].answer, members = None, members[:1]
    for member in members:
        member.knows = [each.broker_id for each in listeners if each.broker_id != member.id]
    host, port = listeners[0].address
    try:
        async with own_launcher(work) as launcher:
            broker = await start(launcher, "--neighbor-ip", host, "--neighbor-port", str(port))
            work.address = broker.address
            await _await_connects(work, members)
            if has_silent:
                await exchanges.check_served(work, await work.client("a"), await work.client("b"))
                await work.settle(await work.witness(), members[0])
            else:
                await work.settle(accepted := await work.neighbour())
                await _serve(work, [*members, accepted])
    except Violation as violation:
        violation.rule = "MESH-10" if has_silent else violation.rule
        raise
    finally:
        for listener in listeners:
            listener.answer = None
