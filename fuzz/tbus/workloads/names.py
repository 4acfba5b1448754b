"""Special values as topics, client ids and payloads, or many ordinary ones at once.

Two clients take the names in turn. Names that a broker might confuse stand next to each other in
the dictionary, so if it does confuse them, a message reaches the wrong client.
"""

import asyncio
from collections.abc import Iterator, Sequence
from typing import cast

from tbus.codec import wire
from tbus.common.text import quote
from tbus.conformance.engine.outcome import Breach

from ...engine.outcome import Violation
from ..oracle.state import Match, match
from ..script import Option, spelled_out
from . import exchanges
from .stream import Stream
from .workload import Workload

POSITIONS = ("%s", "x/%s", "%s/y")  # of a word in a topic
_WINDOW = 200
_FEW = 100  # a broker that bounds its memory still takes so many short filters (SUB-1)
_SHORT = 1000


def _tell(work: Workload, role: str) -> None:
    words = work.step.words
    shown = ", ".join(map(ascii, words[:6])) + f", ... ({len(words)} in all)" * (len(words) > 6)
    work.tell(f"{role}: {shown}")


def _batches(items: Sequence[wire.Publish], most: int) -> Iterator[list[wire.Publish]]:
    batch: list[wire.Publish] = []
    size = 0
    for item in items:
        weight = len(item.payload) + 4 * len(item.topic or "")
        if batch and (len(batch) == most or size + weight > wire.SLOWEST_READER_BYTES):
            yield batch
            batch, size = [], 0
        batch.append(item)
        size += weight
    if batch:
        yield batch


class _Topics:
    def __init__(self, work: Workload, publisher: Stream, subscribers: list[Stream]) -> None:
        self.work, self.publisher = work, publisher
        self.held: dict[Stream, dict[str, None]] = {each: {} for each in subscribers}
        self.is_wild = work.has(Option.WILDCARD)

    def base(self, word: str) -> str:
        name = POSITIONS[self.work.step.number % len(POSITIONS)] % word
        return spelled_out(name) if self.work.has(Option.BARE) else self.work.topic(name)

    async def subscribe(self, stream: Stream, bases: Sequence[str]) -> None:
        work, held = self.work, self.held[stream]
        sent = work.subscriptions(stream, (each + "/#" * self.is_wild for each in bases))
        work.send(stream, sent)
        reasons = await work.acknowledged(stream, sent, "SUB-1") if sent else []
        for packet, reason in zip(sent, reasons, strict=True):
            is_much = len(held) >= _FEW or any(len(it.topic_filter) > _SHORT for it in sent)
            if not reason:
                held[packet.topic_filter] = None
            elif not (is_much and reason == wire.SubackReason.UNSPECIFIED_ERROR):
                breach = Breach(f"SUBACK 0 for {quote(packet.topic_filter)}", f"SUBACK {reason:d}")
                raise Violation("SUB-1", "reason", breach)

    async def unsubscribe(self, stream: Stream) -> None:
        filters, self.held[stream] = list(self.held[stream]), {}
        for start in range(0, len(filters), _WINDOW):
            await self.work.unsubscribe(stream, filters[start : start + _WINDOW])

    def matches(self, stream: Stream, topic: str) -> list[Match]:
        held = self.held[stream]
        if self.is_wild and self.work.step.words:
            return [found for each in held if (found := match(each, topic))]
        own = topic.rpartition("/")[0] + "/#" if self.is_wild else topic
        return [Match.YES] * (own in held)

    def items(self, bases: Sequence[str], *, is_kept: bool = False) -> list[wire.Publish]:
        ends = ("/z", "/") if self.is_wild else ("",)
        topics = [base + end for base in bases for end in ends]
        asks = self.work.has(Option.REQUESTS)
        return [
            self.work.item(topic, n, request_id=n + 1 if asks else None, is_kept=is_kept)
            for n, topic in enumerate(topics)
        ]

    def is_clear(self, item: wire.Publish) -> bool:
        """No FREE choice decides who gets it, or how often."""
        found = [self.matches(each, cast(str, item.topic)) for each in self.held]
        has_one_taker = sum(map(len, found)) == 1
        is_plain = all(each in ([], [Match.YES]) for each in found)
        return is_plain and (has_one_taker or not item.timeout)

    async def take(self, stream: Stream, items: list[wire.Publish], rule: str) -> None:
        due = [each for each in items if self.matches(stream, cast(str, each.topic))]
        seen = await self.work.expect(stream, due, rule, is_live=rule != "STORE-1")
        await exchanges.answer(self.work, stream, self.publisher, seen)
        await self.work.expect_nothing(stream, self.publisher, rule, "none of its filters matches")

    async def publish(self, bases: Sequence[str], rule: str) -> None:
        for batch in _batches(list(filter(self.is_clear, self.items(bases))), _WINDOW):
            self.work.publish(self.publisher, batch)
            for stream in self.held:
                await self.take(stream, batch, rule)


async def _topics(work: Workload) -> None:
    one, other = await work.client("a"), await work.client("b")
    topics = _Topics(work, await work.client("publisher"), [one, other])
    # What a broker does with its own `$` topics is its own business.
    bases = list(dict.fromkeys(map(topics.base, work.step.words)))
    bases = [each for each in bases if not (work.has(Option.BARE) and each[:1] in ("", "$"))]
    if work.step.words:
        shape = POSITIONS[work.step.number % len(POSITIONS)] % "WORD" + "/#" * topics.is_wild
        _tell(work, f"a and b subscribe to {shape!a} and are published to, each word in turn")
        await topics.subscribe(one, bases[::2])
        await topics.subscribe(other, bases[1::2])
    else:
        for rounds in work.windows(_WINDOW, "a or b subscribes to one more filter"):
            bases += (more := [topics.base(str(each)) for each in rounds])
            await topics.subscribe(one, [it for n, it in enumerate(more) if n % 16])
            await topics.subscribe(other, more[::16])
        bases = list(dict.fromkeys([*bases[:: len(bases) // _WINDOW + 1], *bases[-40:]]))
    await topics.publish(bases, "SUB-3" if topics.is_wild else "SUB-2")
    theirs = list(topics.held[other])[:_WINDOW]
    await work.unsubscribe(one, theirs, wire.UnsubackReason.NO_SUBSCRIPTION_EXISTED)
    kept = list(filter(topics.is_clear, topics.items(bases, is_kept=True)))
    shares = {stream: list(held) for stream, held in topics.held.items()}
    await topics.unsubscribe(one)
    await topics.publish(bases, "SUB-6")
    await topics.unsubscribe(other)
    if work.has(Option.STORED) and work.most_stored and work.step.words:
        for batch in _batches(kept, work.most_stored):
            work.publish(topics.publisher, batch)
            await work.settle(topics.publisher)
            for stream, filters in shares.items():
                await topics.subscribe(stream, [each.removesuffix("/#") for each in filters])
                await topics.take(stream, batch, "STORE-1")
                await topics.unsubscribe(stream)


async def _clients(work: Workload) -> None:
    """All are connected at once, subscribe to one topic, and use one PacketId."""
    publisher, everyone, service = (
        await work.client("publisher"),
        work.topic("all"),
        work.topic("s"),
    )
    via_neighbour = work.has(Option.NEIGHBOUR)
    responder = await (
        work.neighbour() if via_neighbour else work.subscriber(service, name="responder")
    )
    await work.settle(responder)
    prefix = "" if work.has(Option.BARE) else work.session.client_id("")
    clients = []
    if work.step.words:
        _tell(work, "clients connect, request and come back under the ids")
        for word in dict.fromkeys(work.step.words):
            clients.append(await work.client(f"client {word!a}", prefix + spelled_out(word)))
    else:
        for rounds in work.windows(20, "one more client connects, subscribes and requests"):
            clients += [await work.client(f"client {each}") for each in rounds]
    for client in clients:
        await work.subscribe(client, [everyone])

    async def ask(client: Stream) -> wire.Publish:
        request = work.item(service, request_id=1)
        return (await exchanges.deliver(work, client, responder, [request], "REQ-1"))[0]

    async def tell_all(listeners: list[Stream]) -> None:
        work.publish(publisher, news := [work.item(everyone)])
        for client in [*listeners, *[responder] * via_neighbour]:
            await work.expect(client, news, "MSG-1")

    await tell_all(clients)
    for start in range(0, len(clients), group := max(1, min(work.most_stored, 16))):
        seen = [await ask(client) for client in clients[start : start + group]]
        for client, request in zip(clients[start:], seen, strict=False):
            await exchanges.answer(
                work, responder, client, [request], "MESH-7" if via_neighbour else "REQ-3"
            )

    leavers = clients[::2][: work.most_stored * work.has(Option.STORED) * (not via_neighbour)][
        :_FEW
    ]
    seen = [await ask(client) for client in leavers]
    for client in leavers:
        await work.leave(client)
    if leavers:
        await asyncio.sleep(wire.RELEASE_SECONDS if work.session.careful else 0.02)
    await tell_all([each for each in clients if each not in leavers])
    responses = [work.response(each) for each in seen]
    for response in responses:
        work.send(responder, [response])
    await work.settle(responder)
    for client, response in zip(leavers, responses, strict=True):
        returned = await work.client(client.name, client.id, clean_start=False)
        await work.expect(returned, [response], "REQ-6")


async def _payloads(work: Workload) -> None:
    _tell(work, "messages, requests and responses carry the bytes")
    topic, shelf = work.topic("t"), work.topic("shelf")
    a, b = await work.client("a"), await work.subscriber(topic, name="b")
    try:
        payloads = list(dict.fromkeys(map(bytes.fromhex, work.step.words)))
    except ValueError:
        return

    def carrying(topic: str, *, asks: bool = False, is_kept: bool = False) -> list[wire.Publish]:
        items = [
            work.item(topic, n, request_id=n + 1 if asks else None, is_kept=is_kept)
            for n in range(len(payloads))
        ]
        for item, payload in zip(items, payloads, strict=True):
            item.payload = payload
        return items

    await exchanges.deliver(work, a, b, carrying(topic), "MSG-2")
    seen = await exchanges.deliver(work, a, b, carrying(topic, asks=True), "MSG-2")
    responses = [work.response(each) for each in seen]
    for response, request in zip(responses, seen, strict=True):
        response.payload = request.payload
    await exchanges.deliver(work, b, a, responses, "MSG-2")
    if work.has(Option.STORED) and work.most_stored:
        for batch in _batches(carrying(shelf, is_kept=True), work.most_stored):
            work.publish(a, batch)
            await work.settle(a)
            await exchanges.fetch(work, b, shelf, batch)


async def _strays(work: Workload) -> None:
    """Well-formed packets about things that do not exist. The sender may be cut off."""
    _tell(work, "a peer answers, cancels and acknowledges what does not exist, naming")
    a, b = await work.client("a"), await work.client("b")
    via_neighbour, stranger = work.has(Option.NEIGHBOUR), None
    for number, word in enumerate(map(spelled_out, work.step.words)):
        own = work.topic(word)
        name = word if work.has(Option.BARE) else own
        packets: list[wire.Packet] = [
            wire.Publish(response=True, packet_id=number, response_destination=name),
            wire.Msgack(message_id=number, topic=name),
            *(
                wire.Reqack(packet_id=number, request_state=state, response_destination=whose)
                for state in wire.RequestState
                for whose in (name, None)
            ),
            wire.Publish(request=True, packet_id=number, response_destination=name, topic=own),
            wire.Bulk(packets=[]),
        ]
        if stranger is None or stranger.closed:
            stranger = await (work.neighbour() if via_neighbour else work.client("stranger"))
        # Each comes first in turn, as the connection may not outlive it.
        turn = number % len(packets)
        work.send(stranger, [*packets[turn:], *packets[:turn], wire.Pingreq()])
        pongs = stranger.replies[wire.Pingresp]
        await work.session.wait_briefly(lambda: pongs or stranger.closed)  # noqa: B023
        pongs.clear()
    try:
        await exchanges.check_served(work, a, b)
    except Violation as violation:
        violation.rule = "MESH-10" if via_neighbour else "WIRE-5"
        raise


async def run(work: Workload) -> None:
    roles = {"topics": _topics, "clients": _clients, "payloads": _payloads, "strays": _strays}
    await work.choose(roles)(work)
