"""Small spaces that are searched in full: filters against topics, routes, lengths and TCP cuts.

A broker has separate code for each route that an item can take, so what works on one says little
about the next.
"""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise, product
from typing import cast

from tbus.codec import wire
from tbus.common.text import quote
from tbus.conformance.suites.tbus.harness import values

from ...engine.outcome import Violation
from ..oracle.state import Match, match, matching_rule
from ..script import Option
from . import exchanges
from .comparing import check_same
from .stream import Stream
from .workload import Workload

_PATHS = [
    wire.LEVEL_SEPARATOR.join(levels)
    for depth in (1, 2, 3)
    for levels in product(("a", "b", ""), repeat=depth)
    if depth < 3 or levels[0] == "a"
]
TOPICS = (*_PATHS, "a/b/a/b", *(f"a{each}b" for each in ("", "+", *values.SEPARATORS)), "a.b/a")
WILDCARDS = (*(f"{path}/#" for path in _PATHS[:15]), "a.b/#", "a/+/#", "#")
MISPLACED = tuple(
    "".join(letters)
    for size in (2, 3, 4, 5)
    for letters in product("a/#", repeat=size)
    if wire.WILDCARD in letters[:-1] and letters.count("a") < 2
)
_NUMBERS = (1, 2, 11, 12, 21, 111, 112, 211)


def _listed(words: Sequence[str]) -> str:
    return ", ".join(map(ascii, words[:6])) + f", ... ({len(words)} in all)" * (len(words) > 6)


async def _expect_matches(
    work: Workload, reader: Stream, sender: Stream, held: str, sent: list[wire.Publish], rule: str
) -> list[wire.Publish]:
    """Returns what came, as it came. SUB-9 leaves open whether `a/#` matches `a`."""
    work.session.coverage.rules.add(rule)
    due = [each for each in sent if match(held, cast(str, each.topic)) is Match.YES]
    topics = {each.topic for each in due}
    await work.wait_for(reader, lambda: topics <= {each.topic for each in reader.items})
    await work.settle(sender, reader)
    came = list(reader.items)
    reader.items.clear()
    allowed = [each for each in sent if match(held, cast(str, each.topic))]
    name = f"{reader.name}, whose filter is {quote(held)},"
    _, missing = check_same(name, allowed, came, rule, is_live=False)
    if lost := next((each for each in missing if each.topic in topics), None):
        raise work.missing_packet(
            reader, rule, "delivery", f"{name} gets {quote(cast(str, lost.topic))}"
        )
    return came


async def _live_filters(work: Workload) -> None:
    """Two clients take turns, so each filter is tried just after another has been removed."""
    work.tell(f"each of {len(TOPICS)} topics is published to each of {_listed(work.step.words)}")
    sender = await (work.neighbour() if work.has(Option.NEIGHBOUR) else work.client("publisher"))
    readers, previous = [await work.client("a"), await work.client("b")], list[str]()
    for held in map(work.topic, work.step.words):
        readers.reverse()
        await work.subscribe(readers[0], [held])
        await work.unsubscribe(readers[1], previous)
        work.publish(sender, sent := [work.item(work.topic(each)) for each in _topics(work, held)])
        await _expect_matches(work, readers[0], sender, held, sent, matching_rule(held))
        previous = [held]


def _topics(work: Workload, held: str = "") -> list[str]:
    """A slow broker gets those that are nearest to the filter in length."""
    length = len(held) - len(work.topic(""))
    nearest = sorted(TOPICS, key=lambda each: abs(len(each) - length))
    return nearest[: work.target.pace.affordable(len(TOPICS), 0.1)]


async def _stored_filters(work: Workload) -> None:
    work.need_store()
    via_neighbour = work.has(Option.NEIGHBOUR)
    who = "a neighbour" if via_neighbour else "a client"
    work.tell(f"messages are stored, and {who} subscribes to each of {_listed(work.step.words)}")
    publisher = await work.client("publisher")
    reader = await (work.neighbour() if via_neighbour else work.client("the subscriber"))
    await work.settle(reader)
    topics = _topics(work)[: work.most_stored]
    stored = [work.item(work.topic(each), is_kept=True) for each in topics]

    async def store(items: list[wire.Publish]) -> None:
        work.publish(publisher, items)
        await work.settle(publisher)
        await work.expect(reader, items if via_neighbour else [], "MESH-2")

    await store(stored)
    for held in map(work.topic, work.step.words):
        if via_neighbour:
            work.send(reader, work.subscriptions(reader, [held]))
            await work.settle(reader)
            came = await _expect_matches(work, reader, publisher, held, stored, "MESH-6")
            await exchanges.acknowledge(work, reader, came)
        else:
            await work.subscribe(reader, [held])
            came = await _expect_matches(work, reader, publisher, held, stored, "STORE-1")
            await work.unsubscribe(reader, [held])
        taken = {each.topic for each in came}
        await store([each for each in stored if each.topic in taken])
    await exchanges.fetch(work, await work.client("sweeper"), work.topic("#"), stored)


async def _misplaced(work: Workload) -> None:
    work.tell(f"a client subscribes to {_listed(work.step.words)}")
    a, b = await work.client("a"), await work.client("b")
    invalid = wire.SubackReason.INVALID_TOPIC_FILTER
    await work.subscribe(a, map(work.topic, work.step.words), invalid, "SUB-5")
    work.publish(b, [work.item(work.topic(each)) for each in _topics(work)])
    await work.expect_nothing(a, b, "SUB-5", "its filters were refused")


class _Routes:
    """Items with the step's payloads, both priorities and PacketIds from all over their range."""

    def __init__(self, work: Workload, a: Stream, b: Stream) -> None:
        self.work, self.a, self.b = work, a, b
        kinds = list(product(map(bytes.fromhex, work.step.words), (False, True)))
        self.kinds = kinds[: work.most_stored // 2 or None]
        self.kept = work.topic("kept/#")
        ids = values.PACKET_IDS
        # Strides through the list, so that a few items already have small and large numbers.
        self.ids = [ids[(work.step.number + 11 * n) % len(ids)] for n in range(len(ids))]
        self.ids = list(dict.fromkeys((0xFFFF, 0x8000, *self.ids)))

    def items(self, base: str, *, asks: bool) -> list[wire.Publish]:
        return [
            wire.Publish(
                topic=self.work.topic(f"{base}/{asks:d}/{number}"),
                request=asks,
                packet_id=number if asks else None,
                priority=priority,
                timeout=self.work.life,
                payload=payload,
            )
            for number, (payload, priority) in zip(self.ids, self.kinds, strict=False)
        ]

    def echoes(self, seen: list[wire.Publish]) -> list[wire.Publish]:
        return [replace(self.work.response(it), payload=it.payload) for it in seen if it.request]

    async def call(self, sender: Stream, receiver: Stream, sent: list[wire.Publish]) -> None:
        """Once answered and once canceled."""
        work, is_mesh = self.work, sender.is_neighbour or receiver.is_neighbour
        seen = await exchanges.deliver(
            work, sender, receiver, sent, "MESH-5" if is_mesh else "REQ-1"
        )
        rule = "MESH-7" if is_mesh else "REQ-2"
        await exchanges.deliver(work, receiver, sender, self.echoes(seen), rule)
        # Under other numbers, as a requester's broker cannot know when a neighbour's has ended.
        sent = [replace(each, packet_id=cast(int, each.packet_id) ^ 0x4A50) for each in sent]
        seen = await exchanges.deliver(
            work, sender, receiver, sent, "MESH-5" if is_mesh else "REQ-1"
        )
        await exchanges.cancel(work, sender, receiver, sent, seen, "MESH-8" if is_mesh else "REQ-4")

    async def on_one_broker(self) -> None:
        work, a, b = self.work, self.a, self.b
        await exchanges.deliver(work, a, b, self.items("live", asks=False), "MSG-2")
        await self.call(a, b, self.items("live", asks=True))
        if work.most_stored < 2:
            return
        work.publish(a, sent := self.items("kept", asks=False) + self.items("kept", asks=True))
        await work.settle(a)
        seen = await exchanges.fetch(work, b, self.kept, sent)
        work.session.offline_ids.add(a.id)
        await work.leave(a)
        await asyncio.sleep(wire.RELEASE_SECONDS if work.session.careful else 0.02)
        work.publish(b, responses := self.echoes(seen))
        await work.settle(b)
        returned = await work.client("a", a.id, clean_start=False)
        await work.expect(returned, responses, "REQ-6", is_live=False)
        work.session.offline_ids.discard(a.id)

    async def through_the_mesh(self) -> None:
        work, a, b, neighbour = self.work, self.a, self.b, await self.work.neighbour()
        far = f"{neighbour.id}{work.codec.destination_separator}far"
        await exchanges.deliver(work, neighbour, b, self.items("live", asks=False), "MESH-2")
        asked = [replace(it, response_destination=far) for it in self.items("live", asks=True)]
        await self.call(neighbour, b, asked)
        if work.most_stored < 2:
            return
        sent = self.items("kept", asks=False) + self.items("kept", asks=True)
        await exchanges.deliver(work, a, neighbour, sent, "MESH-2")
        await work.settle(a)
        work.send(neighbour, work.subscriptions(neighbour, [self.kept]))
        seen = await work.expect(neighbour, sent, "MESH-6", is_live=False)
        await exchanges.acknowledge(work, neighbour, seen)
        await exchanges.deliver(work, neighbour, a, self.echoes(seen), "MESH-7")
        await work.subscribe(b, [self.kept])
        await work.expect_nothing(b, a, "MESH-3", "the neighbour has acknowledged it")


async def _routes(work: Workload) -> None:
    work.tell(f"items take every route, and carry the bytes {_listed(work.step.words)}")
    a, b = await work.client("a"), await work.subscriber(work.topic("live/#"), name="b")
    try:
        routes = _Routes(work, a, b)
    except ValueError:
        return
    await (routes.through_the_mesh() if work.has(Option.NEIGHBOUR) else routes.on_one_broker())


async def _lengths(work: Workload) -> None:
    """It is the packet's length that is on the boundary, and not the payload's."""
    topic, edge = work.topic("t"), work.step.size
    work.tell(f"messages have Remaining Lengths from {edge - 1:,} to {edge + 1:,}")
    a, b = await work.client("a"), await work.subscriber(topic, name="b")
    empty = work.codec.encode(wire.Publish(topic=topic))
    overhead = len(empty) - work.codec.body_start(empty)
    for length in (edge - 1, edge, edge + 1):
        item = wire.Publish(topic=topic, payload=work.payload(length - overhead))
        await exchanges.deliver(work, a, b, [item], "WIRE-3")
    await work.expect_nothing(b, a, "WIRE-3", "it has had all that was published")


async def _send_bytewise(work: Workload, stream: Stream, data: bytes) -> None:
    """Byte by byte at both ends, where the lengths and the last field are."""
    cuts = sorted({*range(min(len(data), 10)), *range(max(0, len(data) - 3), len(data) + 1)})
    for start, end in pairwise(cuts):
        stream.write(data[start:end])
        await asyncio.sleep(0.02 if work.session.careful else 0.002)


async def _segments(work: Workload) -> None:
    work.tell("each kind of packet arrives a byte at a time")
    topic, encode = work.topic("t" * work.step.size or "t"), work.codec.encode
    a, b = await work.socket("a"), await work.client("b")
    connect = a.login.connect(wire.Connect(clean_start=True, keep_alive=60, client_id=a.id))
    if a.login.secret:  # a token is put in only when it is written whole
        a.write(connect)
    else:
        await _send_bytewise(work, a, connect)
    await exchanges.expect_accepted(work, a, "WIRE-2")
    taking = work.subscriptions(b, [topic])
    await _send_bytewise(work, b, encode(taking[0]))
    await work.expect_reason(b, taking, 0, "WIRE-2")
    sent = [work.item(topic), work.item(topic, request_id=1), work.item(topic, request_id=2)]
    for packet in (wire.Bulk(packets=[*sent[:2]]), sent[2]):
        await _send_bytewise(work, a, encode(packet))
    seen = await work.expect(b, sent, "WIRE-2")
    await _send_bytewise(work, b, encode(response := work.response(seen[1])))
    await work.expect(a, [response], "WIRE-2")
    await _send_bytewise(work, a, encode(exchanges.cancellation(a, sent[2])))
    await exchanges.expect_states(work, b, seen[2:], wire.RequestState.CANCELED, "WIRE-2")
    await _send_bytewise(
        work, b, encode(giving := wire.Unsubscribe(packet_id=9, topic_filter=topic))
    )
    await work.expect_reason(b, [giving], 0, "WIRE-2")
    await _send_bytewise(work, b, encode(wire.Pingreq()))
    await work.replies(b, wire.Pingresp, 1, "WIRE-2")


async def _behind_connect(work: Workload) -> None:
    work.tell("a client subscribes and publishes in the same write as its CONNECT")
    if not work.session.checks_should("CONN-12"):
        return
    b, a = await work.subscriber(work.topic("b"), name="b"), await work.socket("a")
    taking, message = work.subscriptions(a, [work.topic("a")]), work.item(work.topic("b"))
    connect = a.login.connect(wire.Connect(clean_start=True, keep_alive=60, client_id=a.id))
    a.write(connect + work.codec.encode(taking[0]) + work.codec.encode(message))
    try:
        await exchanges.expect_accepted(work, a, "CONN-12")
        await work.expect_reason(a, taking, 0, "CONN-12")
        await work.expect(b, [message], "CONN-12")
    except Violation as violation:
        violation.rule = "CONN-12"
        raise


async def _identities(work: Workload) -> None:
    """Client ids and PacketIds that read the same if a broker joins them carelessly."""
    work.tell(f"clients with the ids {_listed(work.step.words)} use the same PacketIds at once")
    topic = work.topic("t")
    responder, held = await work.subscriber(topic, name="responder"), []
    for word in dict.fromkeys(work.step.words):
        client = await work.client(f"client {word!a}", work.session.client_id(word))
        sent = [work.item(topic, request_id=each) for each in _NUMBERS]
        held.append((client, await exchanges.deliver(work, client, responder, sent, "REQ-3")))
    for client, seen in held:
        await exchanges.answer(work, responder, client, seen, "REQ-3")


_SWEEPS = {
    "live-filters": _live_filters,
    "stored-filters": _stored_filters,
    "misplaced": _misplaced,
    "roads": _routes,
    "lengths": _lengths,
    "segments": _segments,
    "behind-connect": _behind_connect,
    "identities": _identities,
}


async def run(work: Workload) -> None:
    await work.choose(_SWEEPS)(work)
