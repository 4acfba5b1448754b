"""Many and large items at once: queued, stored and in flight, with every byte checked.

MSG-3 lets a broker drop live messages under more load than a burst of 2,000 small ones. What it
does deliver must still be whole and in order, and a client that reads must stay connected.
"""

import asyncio
import contextlib
import itertools
import random
import time
from collections.abc import AsyncIterator, Sequence

from tbus.codec import wire
from tbus.conformance.engine.case import FLOODS, Stage, cross
from tbus.conformance.engine.harness import given
from tbus.conformance.engine.outcome import Breach, Depth, ServerFull, Skip

from ...harness.bus import Bus, together
from ...harness.client import Client
from ...harness.traffic import MESSAGE, PRIORITY_MESSAGE, REQUEST, Kind
from ...harness.values import LARGE_SIZES, SIZES
from ...registry import Feature, case
from ..steps import deliver, service, wait_for_expiry
from .floods import KIB, MIB, check_intact, end_of_flood, filled, flood, is_taken, of_size, stall
from .rounds import PAST, Rounds

Sizes = Sequence[int]

_SMALL, _LARGEST = 40, wire.GUARANTEED_PACKET_BYTES - 4 * KIB
_MIXED = [*SIZES, *LARGE_SIZES[::3], *SIZES]
random.Random(0).shuffle(_MIXED)
# The large ones each add up to more than the sockets on the way hold.
SHAPES: dict[str, Sizes] = {
    "many-small": [_SMALL] * wire.GUARANTEED_BURST,
    "many-large": [8 * KIB] * PAST[1024],
    "largest": [_LARGEST] * 2,
    "mixed": _MIXED,
}
_SOME_SHAPES = {name: SHAPES[name] for name in ("many-small", "mixed")}
_HEAVY = Stage.BANDWIDTH


def _scaled_to_pace(bus: Bus, sizes: Sizes) -> Sizes:
    return sizes[: bus.scale_to_pace(len(sizes), "items", 0.5)]


def _losses(lost: int, sent: Sequence[object]) -> str:
    return f"drops {lost:,} of these {len(sent):,} messages, as MSG-3 allows" if lost else ""


@contextlib.asynccontextmanager
async def _other_packets_due(bus: Bus, client: Client) -> AsyncIterator[None]:
    """The client keeps asking for answers, which the broker must fit between its deliveries."""
    asked: list[wire.Subscribe | wire.Unsubscribe] = []

    async def keep_asking() -> None:
        for number in range(1, 1 + bus.target.pace.affordable(100, 0.1)):
            asked.extend(
                [client.subscription("aside", number), client.unsubscription("aside", number)]
            )
            await client.send(*asked[-2:])
            await asyncio.sleep(0.002)

    asking = asyncio.create_task(keep_asking())
    try:
        await asyncio.sleep(0)
        yield
    finally:
        asking.cancel()
    await client.acknowledged(asked)


async def _read_late(bus: Bus, readers: Sequence[Client], *senders: Client) -> None:
    await is_taken(bus, *senders)
    await asyncio.sleep(0.02)
    for reader in readers:
        reader.link.resume_reading()


@case("MSG-3", each=SHAPES, stage=_HEAVY, disruptive=FLOODS, inferred=True)
async def queued_in_volume(bus: Bus, sizes: Sizes) -> str:
    """One subscriber reads at once. Another reads late, and has other packets due meanwhile."""
    publisher, subscriber = await bus.pair("t", "urgent", "end")
    other = await bus.subscriber("t", "other-end", name="other")
    sent = [of_size(publisher, "t", size) for size in _scaled_to_pace(bus, sizes)]
    urgent = [other.message("urgent", kind=PRIORITY_MESSAGE) for _ in range(3)]
    is_guaranteed = max(sizes) == _SMALL
    stall(subscriber)
    await publisher.send(*sent)
    async with _other_packets_due(bus, subscriber):
        await _read_late(bus, [subscriber], publisher)
        for message in () if is_guaranteed else urgent:
            await other.send(message)
            await asyncio.sleep(0.001)
        await end_of_flood(bus, publisher, subscriber, "end")
    await end_of_flood(bus, publisher, other, "other-end")
    check_intact(subscriber, urgent, may_lose=True)
    lost = [check_intact(each, sent, may_lose=not is_guaranteed) for each in (subscriber, other)]
    return _losses(max(lost), sent)


@case("CONN-7", clients=2, stage=_HEAVY, disruptive=FLOODS)
async def pings_in_volume(bus: Bus) -> None:
    """A subscriber's pings are answered between the large messages that wait for it."""
    publisher, subscriber = await bus.pair("t")
    sent = [of_size(publisher, "t", size) for size in _scaled_to_pace(bus, [MIB] * 8)]
    stall(subscriber)
    await publisher.send(*sent)
    await is_taken(bus, publisher)
    for _ in range(10):
        await subscriber.send(wire.Pingreq())
        await asyncio.sleep(0.002)
    subscriber.link.resume_reading()
    await end_of_flood(bus, publisher, subscriber, "t")
    for _ in range(10):
        await subscriber.expect(wire.Pingresp, within=wire.PING_SECONDS)
    with given("MSG-2"):
        check_intact(subscriber, sent, may_lose=True)


_CROSSINGS = {
    # For each sender, by number, the receivers.
    "four-to-one": [[4], [4], [4], [4], []],
    "both-ways": [[1], [0]],
    "to-itself-too": [[0, 1], []],
}


@case("MSG-3", each=_CROSSINGS, clients=5, stage=_HEAVY, disruptive=FLOODS)
async def crossing_in_volume(bus: Bus, receivers: list[list[int]]) -> None:
    """Several streams of large and small messages share connections, and each stays whole."""
    clients = await bus.clients(*["client"] * len(receivers))
    senders = [position for position, each in enumerate(receivers) if each]
    for position in senders:
        for receiver in receivers[position]:
            await clients[receiver].subscribe(f"t{position}")
    sizes = _scaled_to_pace(bus, _MIXED[: len(_MIXED) if len(senders) < 3 else len(_MIXED) // 3])
    sent = {n: [of_size(clients[n], f"t{n}", size) for size in sizes] for n in senders}
    for client in clients:
        stall(client)
    for position in senders:
        await clients[position].send(*sent[position])
    await _read_late(bus, clients, *clients)
    for position in senders:
        for receiver in receivers[position]:
            if receiver != position:  # MSG-8 lets a broker withhold a client's own messages
                await end_of_flood(bus, clients[position], clients[receiver], f"t{position}")
                check_intact(clients[receiver], sent[position], may_lose=True)


@case(
    "MESH-2",
    each=cross({"to-a-neighbour": True, "from-a-neighbour": False}, _SOME_SHAPES),
    clients=2,
    stage=_HEAVY,
    mesh=True,
)
async def forwarded_in_volume(bus: Bus, row: tuple[bool, Sizes]) -> str:
    """Messages between a client and a neighbour wait for a late reader, and stay whole."""
    is_outward, sizes = row
    client, neighbour = await bus.client("client"), await bus.neighbour()
    if not is_outward:
        await client.subscribe("t")
    sender, receiver = (client, neighbour) if is_outward else (neighbour, client)
    sent = [of_size(sender, "t", size) for size in _scaled_to_pace(bus, sizes)]
    stall(receiver)
    await sender.send(*sent)
    await _read_late(bus, [receiver], sender)
    await end_of_flood(bus, sender, receiver, "t")
    return _losses(check_intact(receiver, sent, may_lose=max(sizes) > _SMALL), sent)


@case("MSG-5", each={"many-small": SHAPES["many-small"], "mixed": SIZES}, clients=2, stage=_HEAVY)
async def bulk_in_volume(bus: Bus, sizes: Sizes) -> None:
    """The messages of one very long BULK stay whole and in order."""
    publisher, subscriber = await bus.pair("t")
    sent = [of_size(publisher, "t", size) for size in _scaled_to_pace(bus, sizes)]
    await publisher.send(wire.Bulk(packets=[*sent]))
    await end_of_flood(bus, publisher, subscriber, "t")
    check_intact(subscriber, sent, may_lose=max(sizes) > _SMALL)


@case("MSG-5", clients=2, stage=_HEAVY, disruptive=FLOODS)
async def longest_bulk(bus: Bus) -> None:
    """A BULK of more packets than 16 bits count is served to its end."""
    publisher, subscriber = await bus.pair("t")
    first_byte = publisher.encode(wire.Bulk(packets=[]))[:1]
    unheard = publisher.encode(publisher.message("unheard", b""))
    for count in dict.fromkeys(
        bus.scale_to_pace(PAST[each], "packets", 0.3) for each in (4096, 65536)
    ):
        started, last = time.monotonic(), publisher.message("t")
        body = unheard * count + publisher.encode(last)
        bus.depth = Depth(count, PAST[65536], "packets")
        await publisher.send(first_byte + bus.codec.encode_varint(len(body)) + body)
        await subscriber.receive(last, within=bus.wait_seconds(None) + 4 * bus.target.depth_seconds)
        if 16 * (time.monotonic() - started) > bus.target.depth_seconds and count >= bus.min_depth:
            break


@case("MSG-1", each={"close": False, "disconnect": True}, clients=2, stage=_HEAVY)
async def last_words_in_volume(bus: Bus, says_goodbye: bool) -> None:
    """A burst of 2,000 small messages arrives although its publisher leaves right behind it."""
    publisher, subscriber = await bus.pair("t")
    sent = [of_size(publisher, "t", size) for size in _scaled_to_pace(bus, SHAPES["many-small"])]
    publisher.link.may_be_closed = True
    await publisher.send(*sent, *[wire.Disconnect(reason=0)] * says_goodbye)
    publisher.link.half_close()
    await subscriber.receive_in_order(sent)


async def _store_in_time(bus: Bus, sender: Client, items: list[wire.Publish]) -> None:
    """Cuts `items` short if the broker is slow to store."""
    deadline, goal = time.monotonic() + 2 * bus.target.depth_seconds, len(items)
    for start in range(0, goal, 100):
        if time.monotonic() > deadline and start >= bus.min_depth:
            del items[start:]
            bus.depth = Depth(start, goal, "items")
            break
        await bus.store_all(sender, items[start : start + 100])


@case(
    "STORE-1",
    each=cross({"messages": MESSAGE}, SHAPES | {"largest": [_LARGEST] * 5})
    | cross({"requests": REQUEST}, _SOME_SHAPES),
    stage=Stage.STORE,
    stored=1,
)
async def stored_in_volume(bus: Bus, row: tuple[Kind, Sizes]) -> None:
    """A full store goes to a subscriber that reads late, and may ask for other things meanwhile."""
    kind, sizes = row
    publisher, subscriber = await bus.clients("publisher", "subscriber")
    await bus.empty_store(publisher, limit=len(sizes))
    make = publisher.message
    items = [
        filled(make(f"t/{n % 7}", kind=kind, timeout=bus.item_timeout), size)
        for n, size in enumerate(_scaled_to_pace(bus, sizes))
    ]
    await _store_in_time(bus, publisher, items)
    stall(subscriber)
    await subscriber.send(subscriber.subscription("t/#", 0xFFFF))
    # Where nothing else is due, nothing wakes a writer that has fallen asleep.
    is_quiet = len(set(sizes)) == 1 and sizes[0] > _SMALL
    async with contextlib.nullcontext() if is_quiet else _other_packets_due(bus, subscriber):
        await _read_late(bus, [subscriber])
        bus.check_in_time(bus.trace.origin + bus.item_timeout)
        seen = await subscriber.receive_all(items)
    if kind.request:
        await subscriber.send(*(responses := [subscriber.response(each) for each in seen]))
        with given("REQ-3"):
            await publisher.receive_all(responses)
    await subscriber.expect_no_copy(after=publisher)


@case("SUB-1", clients=2, stage=Stage.STORE, stored=1)
async def live_message_amid_stored_ones(bus: Bus) -> None:
    """A message that is published the moment a SUBACK comes arrives, amid a store's worth."""
    publisher, subscriber = await bus.clients("publisher", "subscriber")
    await bus.empty_store(publisher, limit=wire.GUARANTEED_BURST)
    for topic in "ab":
        count = bus.scale_to_pace(wire.GUARANTEED_BURST // 2, "items", 0.2)
        items = [publisher.message(topic, timeout=bus.item_timeout) for _ in range(count)]
        await _store_in_time(bus, publisher, items)
        live = publisher.encode(sent := publisher.message(topic))
        await subscriber.send(subscriber.subscription(topic))
        await subscriber.expect(wire.Suback, reason=wire.SubackReason.SUCCESS)
        await publisher.send(live)
        with given("STORE-1"):
            await subscriber.receive_all(items)
        await subscriber.receive(sent)


@case("STORE-8", clients=2, stage=Stage.STORE, stored=1)
async def order_in_volume(bus: Bus) -> None:
    """Hundreds of stored items on many topics come priority first, and then oldest first."""
    publisher, subscriber = await bus.clients("publisher", "subscriber")
    await bus.empty_store(publisher, limit=wire.DEFAULT_MEMORY_LIMIT)
    items = [
        publisher.message(
            f"t/{n * 7 % 23}", kind=Kind(n % 5 == 0, n % 3 == 0), timeout=bus.item_timeout + n % 4
        )
        for n in range(bus.scale_to_pace(PAST[256], "items", 0.5))
    ]
    await _store_in_time(bus, publisher, items)
    await subscriber.subscribe("t/#")
    with given("STORE-1"):
        seen = await subscriber.receive_all(items)
    subscriber.check_order(sorted(seen, key=lambda item: not item.priority))


@case("REQ-6", each=_SOME_SHAPES, stage=Stage.STORE, stored=1, inferred=True)
async def responses_in_volume(bus: Bus, sizes: Sizes) -> None:
    """A store full of responses goes to their requester when it comes back."""
    requester, responder = await service(bus)
    await bus.empty_store(responder, limit=len(sizes))
    sizes = _scaled_to_pace(bus, sizes)
    sent = [requester.message("service", kind=REQUEST, timeout=bus.item_timeout) for _ in sizes]
    await requester.send(*sent)
    with given("REQ-3"):
        seen = await responder.receive_all(sent)
    await requester.go_offline()
    bus.used.add(Feature.STORED_RESPONSES)
    responses = list(map(filled, map(responder.response, seen), sizes))
    await _store_in_time(bus, responder, responses)
    successor = await bus.reconnect(requester)
    bus.check_in_time(bus.trace.origin + bus.item_timeout)
    async with _other_packets_due(bus, successor):
        await successor.receive_all(responses)


@case(
    "MESH-6",
    each=_SOME_SHAPES,
    stage=Stage.STORE,
    stored=1,
    mesh=True,
)
async def offered_in_volume(bus: Bus, sizes: Sizes) -> None:
    """A full store goes to a neighbour that asks, and its MSGACKs empty it."""
    publisher, subscriber = await bus.clients("publisher", "subscriber")
    await bus.empty_store(publisher, limit=len(sizes))
    items = [
        filled(publisher.message("t", timeout=bus.item_timeout), n)
        for n in _scaled_to_pace(bus, sizes)
    ]
    await _store_in_time(bus, publisher, items)
    neighbour = await bus.neighbour()
    await neighbour.send(neighbour.subscription("t"))
    bus.check_in_time(bus.trace.origin + bus.item_timeout - bus.slack)
    await neighbour.send(*map(neighbour.acknowledgement, await neighbour.receive_all(items)))
    await subscriber.catch_up(neighbour)
    await subscriber.subscribe("t")
    with given("MESH-3"):
        await subscriber.expect_nothing(after=publisher, because="a neighbour acknowledged it")


@case("STORE-3", clients=2, stored=100, seconds=2.3, disruptive="stores 100 items", inferred=True)
async def expiring_in_volume(bus: Bus) -> None:
    """Of many items that were stored together, those with a short Timeout all expire."""
    publisher, subscriber = await bus.clients("publisher", "subscriber")
    kinds = itertools.cycle([MESSAGE, MESSAGE, REQUEST, PRIORITY_MESSAGE])
    items = [
        publisher.message(
            f"t/{n % 3}", kind=next(kinds), timeout=bus.item_timeout if n % 9 == 4 else 1
        )
        for n in range(bus.scale_to_pace(100, "items", 0.15))
    ]
    await bus.store_all(publisher, items)
    await wait_for_expiry(bus, 1)
    await subscriber.subscribe("t/#")
    await subscriber.receive_all([each for each in items if each.timeout != 1])
    await subscriber.expect_nothing(after=publisher, because="the others have expired")


@case("REQ-3", clients=2, seconds=2.4, disruptive="leaves 1,000 requests to expire", inferred=True)
async def requests_expire_in_volume(bus: Bus) -> None:
    """Many delivered requests are never answered, and expire. Their numbers then serve again."""
    requester, responder = await service(bus)
    numbers = range(1, 1 + bus.scale_to_pace(PAST[1024], "requests", 0.15))
    for timeout in (1, bus.item_timeout):
        make = requester.message
        sent = [make("service", kind=REQUEST, timeout=timeout, packet_id=n) for n in numbers]
        await requester.send(*sent)
        if timeout == 1:
            await responder.catch_up(requester)  # those that waited too long may have expired
            await wait_for_expiry(bus, 1)
            responder.link.forget()
    responses = [responder.response(each) for each in await responder.receive_all(sent)]
    await responder.send(*responses)
    await requester.receive_all(responses)


@case("SUB-1", clients=2, stage=_HEAVY, repeats=PAST[4096], disruptive="holds thousands of filters")
async def filters_in_volume(bus: Bus) -> str:
    """One client holds thousands of filters, and each works until it is ended."""
    publisher, subscriber = await bus.clients("publisher", "subscriber")
    held: list[int] = []

    async def subscribe(numbers: range) -> None:
        await subscriber.send(*(subscriber.subscription(f"t/{n % 50}/{n}", n) for n in numbers))
        for number in numbers:
            reason = (await subscriber.find(wire.Suback, packet_id=number)).reason
            held.extend([number] * (reason != wire.SubackReason.UNSPECIFIED_ERROR))

    rounds = Rounds(bus, PAST[4096], "filters")
    until = max(bus.min_depth, bus.target.pace.depth(PAST[4096], PAST[1024]))
    await rounds.run(subscribe, window=500, until=until)
    ended, sample = dict.fromkeys(held[1::2]), held[:: max(1, len(held) // 300) | 1]
    await subscriber.send(
        *(sent := [subscriber.unsubscription(f"t/{n % 50}/{n}", n) for n in ended])
    )
    with given("SUB-6"):
        await subscriber.acknowledged(sent)
    messages = {n: publisher.message(f"t/{n % 50}/{n}") for n in sample}
    await publisher.send(*messages.values())
    await subscriber.receive_all([each for n, each in messages.items() if n not in ended])
    await subscriber.expect_nothing(after=publisher, because="it has ended the other filters")
    return f"lets a client hold {len(held):,} filters" * (len(held) < rounds.done)


@case("MSG-1", stage=_HEAVY, repeats=PAST[1024], disruptive="opens 1,000 connections at once")
async def subscribers_in_volume(bus: Bus) -> None:
    """Very many subscribers get a message. Half of them leave, and the rest get another."""
    publisher, subscriber = await bus.pair("t")
    crowd: list[Client] = []

    goal = max(bus.min_depth, bus.target.pace.depth(PAST[1024], PAST[256]))
    goal = bus.scale_to_pace(goal, "clients", 0.3)
    deadline = time.monotonic() + 3 * bus.target.depth_seconds
    try:
        while len(crowd) < goal and (time.monotonic() < deadline or len(crowd) < bus.min_depth):
            more = range(min(16, goal - len(crowd)))
            crowd += await together(bus.subscriber("t", name="member") for _ in more)
    except (Breach, ServerFull, Skip):
        # No rule says how many sockets a broker, or this machine, must have.
        for peer in set(bus.peers) - {publisher, subscriber, *crowd}:
            peer.link.may_be_closed = True
            peer.link.close()
    bus.depth = Depth(len(crowd), PAST[1024], "clients")
    for _ in range(2):
        sent = await publisher.publish("t")
        for member in (subscriber, *crowd):
            await member.receive(sent)
        for member in crowd[::2]:
            member.link.may_be_closed = True
            member.link.close()
        del crowd[::2]


_SIPPING_SECONDS = 4.5
_SIP = 96 * KIB  # sixteen times a second: 24 times the pace that MSG-3 asks for


@case("MSG-3", seconds=_SIPPING_SECONDS + 0.5, disruptive=FLOODS)
async def slow_reader(bus: Bus) -> str:
    """A subscriber that pauses and then reads slowly stays connected, as does its publisher."""
    bus.rely_on(Feature.STALLED_READERS)
    keep_alive = bus.short_timer + 1
    publisher, subscriber = await together(
        bus.client(name, keep_alive=keep_alive) for name in ("publisher", "subscriber")
    )
    await subscriber.subscribe("t")
    other = await bus.client("other")
    count = bus.target.pace.affordable(96, 0.3)
    sent = [of_size(publisher, "t", min(24 * MIB // count, 2 * MIB)) for _ in range(count)]
    stall(subscriber)
    await publisher.send(*sent)
    end = time.monotonic() + _SIPPING_SECONDS
    first_sip = time.monotonic() + wire.SLOWEST_READER_SECONDS / 3
    while time.monotonic() < end and not subscriber.link.closed:
        for client in (publisher, subscriber):
            await client.send(wire.Pingreq())
        await other.send(of_size(other, "unheard", len(sent[0].payload)))  # takes the same buffers
        for _ in range(6):
            if time.monotonic() > first_sip:
                await subscriber.link.read_some(_SIP)
            await asyncio.sleep(1 / 16)
    subscriber.link.resume_reading()
    await end_of_flood(bus, publisher, subscriber, "t")
    return _losses(check_intact(subscriber, sent, may_lose=True), sent)


_CUT_OFF_SECONDS = 1.5 * wire.SLOWEST_READER_SECONDS


@case("MSG-3", clients=4, seconds=_CUT_OFF_SECONDS, disruptive=FLOODS)
async def stopped_reader(bus: Bus) -> None:
    """A subscriber stops for long enough to be cut off. Once it is gone, its publisher goes on."""
    bus.rely_on(Feature.STALLED_READERS)
    subscriber = await bus.subscriber("t")
    stopped = await bus.subscriber("flood", name="stopped")
    stopped.link.may_be_closed = True
    stall(stopped)
    publisher = await bus.client(keep_alive=bus.short_timer + 1)
    await flood(bus, publisher, "flood", 18 * MIB)
    end = time.monotonic() + _CUT_OFF_SECONDS
    while time.monotonic() < end:  # a client is not silent because the broker does not read it
        await publisher.send(wire.Pingreq())
        await bus.wait_for_timer(time.monotonic() + 0.4)
    probe, connack = await bus.try_connect("probe", stopped.id)
    if connack.reason != wire.ConnackReason.SUCCESS:
        stopped.link.close()  # the broker has not cut it off, and need not
    await probe.leave("close")
    await deliver(publisher, subscriber)
