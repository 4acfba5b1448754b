"""Visits: a client connects, reaches some state, and ends its connection in one of many ways.

After each visit, those who stay are still served, and the id's next holder inherits only what the
rules give it.
"""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import NamedTuple

from tbus.codec import wire
from tbus.conformance.engine.outcome import Skip

from ...engine.outcome import Violation
from ..oracle.endings import ENDINGS, topic_behind
from ..script import Option
from . import exchanges
from .stream import Stream
from .workload import Workload

_SHORT_GRACE = 0.1
_BACKLOG_ITEM = 100_000


@dataclass
class Visit:
    work: Workload
    host: Stream  # stays throughout, subscribed to `service`
    id: str
    topic: str  # of this visit alone
    grace: float  # for the broker to notice an ending
    broker_id: str | None = None
    is_noticed: bool = False  # for certain, as the id has a new holder

    def __post_init__(self) -> None:
        self.service = self.work.topic("service")
        self.count = max(1, self.work.step.number)
        self.is_orderly = ENDINGS[self.work.step.ending].is_orderly

    async def connect_visitor(self, *, clean_start: bool = False) -> Stream:
        return await self.work.client("the visitor", self.id, clean_start=clean_start)

    async def end_connection(self, visitor: Stream) -> None:
        await self.work.leave(visitor, self.work.step.ending)
        await asyncio.sleep(self.grace)

    async def connect_successor(self, visitor: Stream, *, clean_start: bool = False) -> Stream:
        """The id's next holder, which the late end of the old socket must not touch."""
        successor = await self.connect_visitor(clean_start=clean_start)
        if not visitor.transport.is_closing():
            visitor.close()
            await asyncio.sleep(0.05 if self.work.session.careful else 0.003)
            await exchanges.check_holds_id(self.work, successor)
        return successor

    async def finish(self, successor: Stream) -> None:
        work, self.is_noticed = self.work, True
        request = work.item(self.service, request_id=1)
        seen = await exchanges.deliver(work, successor, self.host, [request], "REQ-1")
        await exchanges.answer(work, self.host, successor, seen)
        if ENDINGS[work.step.ending].subscribes_behind and work.most_stored:
            # A subscription that the ended connection had left would swallow it.
            topic = topic_behind(work.session)
            work.publish(self.host, kept := [work.item(topic, is_kept=True)])
            await work.settle(self.host)
            await exchanges.fetch(work, successor, topic, kept, "CONN-6")
        await work.leave(successor)

    def items(self, topic: str, *, asks: bool, first_id: int = 1) -> list[wire.Publish]:
        return [
            self.work.item(topic, each, request_id=first_id + each if asks else None)
            for each in range(self.count)
        ]


async def _connected(visit: Visit) -> None:
    await visit.work.leave(await visit.connect_visitor(), visit.work.step.ending, waits=False)


async def _silent(visit: Visit) -> None:
    work = visit.work
    await work.leave(await work.socket("the visitor"), work.step.ending, waits=False)
    await work.settle(visit.host)  # or its queue of new connections would overflow


async def _connecting(visit: Visit) -> None:
    visitor = await visit.work.socket("the visitor", visit.id)
    visit.work.send_connect(visitor)
    # A broker may drop what comes behind a CONNECT (CONN-12), so only the socket ends this one.
    await visit.end_connection(visitor)
    visitor.close()
    await visit.finish(await visit.connect_visitor())


async def _refused(visit: Visit) -> None:
    work = visit.work
    await exchanges.check_holds_id(work, visit.host)
    twin = await work.socket("twin", visit.host.id)
    twin.keeps_socket = True
    work.send_connect(twin)
    if visit.count % 2:
        await work.connack(twin, "CONN-3")
    await work.leave(twin, work.step.ending)
    twin.close()
    await exchanges.check_served(work, visit.host, await work.witness())


async def _subscribed(visit: Visit) -> None:
    work, host, visitor = visit.work, visit.host, await visit.connect_visitor()
    topics = [f"{visit.topic}/{each}" for each in range(min(visit.count, 8))]
    filters = [each + "/#" * (n % 3 == 2) for n, each in enumerate(topics)]
    topics = [each.replace("#", "z") for each in filters]
    await work.subscribe(visitor, [*filters, visit.service])
    await exchanges.deliver(work, host, visitor, [work.item(each) for each in topics])
    await visit.end_connection(visitor)
    kept = [work.item(each, is_kept=True) for each in topics[: work.most_stored]]
    work.publish(host, kept)
    await work.settle(host)
    successor = await visit.connect_successor(visitor)
    work.publish(host, [work.item(each) for each in topics])
    await work.expect_nothing(successor, host, "CONN-6", "it has not subscribed")
    await work.unsubscribe(
        successor, filters, wire.UnsubackReason.NO_SUBSCRIPTION_EXISTED, "CONN-6"
    )
    await exchanges.fetch(work, successor, f"{visit.topic}/#", kept, "CONN-6")
    await visit.finish(successor)


async def _publishing(visit: Visit) -> None:
    work, visitor = visit.work, await visit.connect_visitor()
    reader = await work.subscriber(visit.topic, work.topic("unfinished"), name="reader")
    work.publish(visitor, last_messages := visit.items(visit.topic, asks=False))
    await work.wait_for(visitor, lambda: not visitor.unsent)
    await work.leave(visitor, work.step.ending)
    if visit.is_orderly:
        await work.expect(reader, last_messages, "MSG-1")
        await work.expect_nothing(reader, visit.host, "WIRE-5", "it was never finished")
    await work.leave(reader)
    await visit.finish(await visit.connect_successor(visitor))


async def _leave_requests(
    visit: Visit, stored: list[wire.Publish]
) -> tuple[Stream, list[wire.Publish]]:
    work, visitor = visit.work, await visit.connect_visitor()
    visit.count = min(visit.count, work.most_stored - len(stored))
    sent = visit.items(visit.service, asks=True, first_id=len(stored) + 1)
    work.publish(visitor, stored)
    seen = await exchanges.deliver(work, visitor, visit.host, sent, "REQ-1")
    await work.settle(visitor)
    work.session.offline_ids.add(visit.id)
    await visit.end_connection(visitor)
    work.publish(visit.host, responses := [work.response(each) for each in seen])
    await work.settle(visit.host)
    await asyncio.sleep(work.step.seconds)
    return visitor, responses


async def _requesting(visit: Visit) -> None:
    work = visit.work
    stored = [work.item(visit.topic, request_id=1)]
    visitor, responses = await _leave_requests(visit, stored)
    successor = await visit.connect_successor(visitor)
    await work.expect(successor, responses, "REQ-6", is_live=False)
    seen = await exchanges.fetch(work, visit.host, visit.topic, stored, "REQ-7")
    await exchanges.answer(work, visit.host, successor, seen)
    await visit.finish(successor)


async def _starting_clean(visit: Visit) -> None:
    work, host = visit.work, visit.host
    visit.count = min(visit.count, work.most_stored // 2 - 1)
    visitor, _ = await _leave_requests(visit, visit.items(visit.topic, asks=True))
    # That this one is still stored shows that the others no longer take up room.
    work.publish(host, kept := [work.item(visit.topic, is_kept=True)])
    await work.settle(host)
    successor = await visit.connect_successor(visitor, clean_start=True)
    await work.expect_nothing(successor, host, "REQ-7", "it made a clean start")
    await exchanges.fetch(work, successor, visit.topic, kept, "REQ-7")
    await work.expect_nothing(successor, host, "REQ-7", "its client made a clean start")
    await work.leave(successor)
    successor = await visit.connect_visitor()
    await work.expect_nothing(successor, host, "REQ-7", "an earlier clean start deleted it")
    await visit.finish(successor)


async def _responding(visit: Visit) -> None:
    work, host, visitor = visit.work, visit.host, await visit.connect_visitor()
    await work.subscribe(visitor, [visit.topic])
    sent = visit.items(visit.topic, asks=True, first_id=2)
    seen = await exchanges.deliver(work, host, visitor, sent, "REQ-1")
    answered = len(sent) // 2 * visit.is_orderly
    work.publish(visitor, responses := [work.response(each) for each in seen[:answered]])
    await work.wait_for(visitor, lambda: not visitor.unsent)
    await work.leave(visitor, work.step.ending)
    await work.expect(host, responses, "REQ-2")
    work.send(host, (exchanges.cancellation(host, each) for each in sent[answered:]))
    await visit.finish(await visit.connect_successor(visitor))


async def _fetching(visit: Visit) -> None:
    work, visitor = visit.work, await visit.connect_visitor()
    size = _BACKLOG_ITEM * work.target.disruptive
    for _ in range(min(visit.count, work.most_stored, 40)):
        item = wire.Publish(topic=visit.topic, timeout=work.life, payload=work.payload(size))
        work.send(visit.host, [item])
        await work.settle(visit.host)
    visitor.stall()
    work.send(visitor, work.subscriptions(visitor, [visit.topic]))
    await asyncio.sleep(0.002)
    visitor.resume()
    await visit.end_connection(visitor)
    visitor.close()
    sweeper = await work.subscriber(visit.topic, name="sweeper")  # it takes whatever is left
    await work.settle(visit.host, sweeper)
    await work.leave(sweeper)
    await visit.finish(await visit.connect_visitor())


async def _neighbour(visit: Visit) -> None:
    work, host = visit.work, visit.host
    visitor = await work.neighbour(visit.broker_id)
    visit.broker_id = None if work.has(Option.NEW_NAMES) else visitor.id
    await work.settle(visitor)
    await exchanges.deliver(work, host, visitor, visit.items(visit.topic, asks=False), "MESH-2")
    await work.expect_nothing(visitor, host, "MESH-2", "it has had it")
    request = work.item(visit.service, request_id=1)
    request.response_destination = f"{visitor.id}{work.codec.destination_separator}{visit.id}"
    work.send(visitor, [request])
    (seen,) = await work.expect(host, [request], "MESH-5")
    await visit.end_connection(visitor)
    visitor.close()
    if work.session.checks_should("REQ-8"):
        work.send(host, [work.response(seen)])  # to nobody
    await work.settle(host)


class State(NamedTuple):
    play: Callable[[Visit], Awaitable[None]]
    story: str
    stores: bool = False


STATES = {
    "connected": State(_connected, "a client connects"),
    "silent": State(_silent, "a peer sends no CONNECT"),
    "connecting": State(_connecting, "a client sends CONNECT, does not wait"),
    "refused": State(_refused, "a client is refused an id that is in use"),
    "subscribed": State(_subscribed, "a client subscribes"),
    "publishing": State(_publishing, "a client publishes"),
    "requesting": State(_requesting, "a client that will return requests", stores=True),
    "starting-clean": State(
        _starting_clean, "a client that will return with CleanStart requests", stores=True
    ),
    "responding": State(_responding, "a client gets requests, answers some"),
    "fetching": State(_fetching, "a client subscribes to stored items", stores=True),
    "neighbour": State(_neighbour, "a neighbour connects, requests"),
}


async def run(work: Workload) -> None:
    state, ending = work.choose(STATES), work.choose(ENDINGS, work.step.ending)
    work.need_store(4 if state.stores else 0)
    is_mesh = state.play is _neighbour
    if is_mesh and (work.target.fails_on_neighbour_loss or not work.has(Option.NEIGHBOUR)):
        raise Skip("it has to simulate a neighbour, and leave")
    session, broker_id = work.session, None
    host = await work.subscriber(work.topic("service"), name="host")
    each = f" ({work.step.number:,} at a time)" * (work.step.number > 1)
    away = f", for {work.step.seconds} s" * bool(work.step.seconds)
    for (number,) in work.windows(1, f"{state.story}{each} and {ending.story}{away}"):
        name = f"visitor{number if work.has(Option.NEW_NAMES) else ''}"
        visit = Visit(work, host, session.client_id(name), work.topic(f"v{number}"), 0, broker_id)
        visit.grace = wire.RELEASE_SECONDS * bool(work.step.seconds)
        try:
            await state.play(visit)
        except Violation:
            # The broker may take its time to notice an ending. Only a visit that allows it counts.
            if visit.grace or visit.is_noticed or host.closed or session.wire_faults:
                raise
            await _start_over(work, visit)
            await state.play(visit)
        broker_id = visit.broker_id
        session.offline_ids.discard(visit.id)
    await exchanges.check_served(work, host, await work.client("newcomer"))


async def _start_over(work: Workload, visit: Visit) -> None:
    witness = await work.witness()
    for stream in work.streams:
        if stream not in (visit.host, witness):
            stream.close()
    visit.grace = wire.RELEASE_SECONDS if work.session.careful else _SHORT_GRACE
    await asyncio.sleep(visit.grace)
    await work.leave(await visit.connect_visitor(clean_start=True))
    sweeper = await work.subscriber(visit.topic, f"{visit.topic}/#", name="sweeper")
    await work.leave(sweeper)
    await work.settle(witness, visit.host)
    visit.host.items.clear()
    witness.items.clear()
    visit.topic += "-again"
