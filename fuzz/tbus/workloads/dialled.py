"""A broker that joins a mesh of posed members, and so opens its links itself.

Brokers keep the links that they dial apart from those that they accept, with code for each.
"""

import asyncio

from tbus.codec import wire
from tbus.conformance.engine.outcome import Skip
from tbus.conformance.transport.listener import Listener

from ...engine.outcome import Violation
from ..script import Option
from . import calls
from .comparing import wrong
from .cycles import CYCLES, Stage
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


async def _await_calls(work: Workload, members: list[_Member]) -> None:
    for member in members:
        await work.session.poll(lambda: member.first, 2 * work.patience)  # noqa: B023
        if member.first is None and member is members[0]:
            raise Skip("the --spawn command ignores --neighbor-ip")
        if member.first is None:
            raise work.absence(member, "MESH-1", "called", f"{member.name} gets a CONNECT")
        if not (isinstance(member.first, wire.Connect) and member.first.broker_connect):
            raise wrong("MESH-1", "connect", "a CONNECT with BrokerConnect", member.first)
        await work.settle(member)


async def _expect_subscribe(work: Workload, member: Stream, topic_filter: str) -> None:
    queue = member.replies[wire.Subscribe]
    if not await work.lasts(member, lambda: any(it.topic_filter == topic_filter for it in queue)):
        raise work.absence(member, "MESH-6", "subscribe", f"{member.name} gets the SUBSCRIBE")


async def _serve(work: Workload, members: list[Stream]) -> None:
    stage = Stage(work, await work.client("a"), await work.client("b"))
    await work.subscribe(stage.b, [topic_filter := stage.covering(stage.live)])
    work.publish(stage.a, news := [work.item(work.topic("news"))])
    for member in members:
        await _expect_subscribe(work, member, topic_filter)
        await work.expect(member, news, "MESH-2")
    count, first = max(2, min(work.step.repeat, 100)), 0
    for stage.neighbour in members:
        work.session.tell("")
        others = [each for each in members if each is not stage.neighbour]
        for how, cycle in CYCLES.items():
            if not cycle.is_mesh or how == "share-numbers":
                continue
            work.tell(f"on the link to {stage.neighbour.name}, {cycle.story}")
            await cycle.play(stage, range(first, first := first + count))
            await work.settle(stage.neighbour)
            for other in others:
                await work.settle(stage.a, other)
                if how.endswith("from-afar") and other.items:
                    raise wrong("MESH-2", "relayed", "it is not passed on", other.items[0])
                other.items.clear()
        work.publish(stage.neighbour, [work.item(stage.kept, is_kept=True)])
        await work.settle(stage.neighbour)
        for other in others:
            await work.expect_nothing(other, stage.a, "MESH-2", "it came from a neighbour")
    await work.subscribe(stage.b, [work.topic("kept/#")])
    await work.expect_nothing(stage.b, stage.a, "MESH-3", "it is not stored, or no longer")


async def run(work: Workload) -> None:
    if work.target.tls or work.target.secret:
        raise Skip("the brokers would need each other's certificates or tokens")
    has_mutes = work.has(Option.SILENT_MEMBERS)
    if has_mutes and (work.target.fails_on_neighbour_loss or not work.session.heeds("MESH-10")):
        return
    work.tell(f"a broker joins a mesh of {1 if has_mutes else _MEMBERS} posed members")
    listeners = [await work.session.listener() for _ in range(_MEMBERS)]
    members = [_Member(work, f"member {n}", each) for n, each in enumerate(listeners, 1)]
    if has_mutes:  # the second never answers, and the third hangs up
        listeners[-1].answer, members = None, members[:1]
    for member in members:
        member.knows = [each.broker_id for each in listeners if each.broker_id != member.id]
    host, port = listeners[0].address
    try:
        async with own_launcher(work) as launcher:
            broker = await start(launcher, "--neighbor-ip", host, "--neighbor-port", str(port))
            work.address = broker.address
            await _await_calls(work, members)
            if has_mutes:
                await calls.check_served(work, await work.client("a"), await work.client("b"))
                await work.settle(await work.witness(), members[0])
            else:
                await work.settle(accepted := await work.neighbour())
                await _serve(work, [*members, accepted])
    except Violation as violation:
        violation.rule = "MESH-10" if has_mutes else violation.rule
        raise
    finally:
        for listener in listeners:
            listener.answer = None
