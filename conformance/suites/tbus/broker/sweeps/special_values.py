"""The dictionary of special values, in each place where a string, a number or a size can stand."""

import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import NamedTuple

from tbus.codec import wire
from tbus.conformance.engine.case import Stage
from tbus.conformance.engine.harness import given, judging

from ...harness import values
from ...harness.bus import Bus, together
from ...harness.client import Client
from ...harness.peer import about
from ...harness.traffic import MESSAGE, PRIORITY_MESSAGE, REQUEST, Verbatim
from ...registry import Feature, case
from ..small_store import limited
from ..steps import name_of_size, padded, service
from .rounds import in_batches

_IN_USE = wire.ConnackReason.CLIENT_ID_IN_USE
_NOT_HELD = wire.UnsubackReason.NO_SUBSCRIPTION_EXISTED
_NOT_OUR_OWN = "uses names that others may use"
_GENTLE_DEPTH = 300
_SETTLED_SECONDS = 1.2  # by when a timer that overflowed has fired


# Filters


class Name(NamedTuple):
    topic_filter: str
    topic: str  # matches this filter, and no other of its batch


async def _match(bus: Bus, clients: Sequence[Client], names: Sequence[Name]) -> None:
    """Neighbouring names go to different subscribers. Nothing matches before or afterwards."""
    publisher, *subscribers = clients
    shares = [(each, names[index::2]) for index, each in enumerate(subscribers)]

    async def publish() -> list[wire.Publish]:
        await publisher.send(*(sent := [publisher.message(name.topic) for name in names]))
        return sent

    async def change(
        make: Callable[..., wire.Subscribe | wire.Unsubscribe], reason: int = 0
    ) -> None:
        for client, own in shares:
            sent = [make(client, name.topic_filter, n) for n, name in enumerate(own, 1)]
            await client.send(*sent)
            await client.acknowledged(sent, reason)

    async def none_arrives() -> None:
        await publish()
        for client in subscribers:
            await client.expect_nothing(after=publisher, because="it has no matching filter")

    await none_arrives()
    with given("SUB-6"):
        await change(Client.unsubscription, _NOT_HELD)
    await change(Client.subscription)
    sent = await publish()
    for index, client in enumerate(subscribers):
        await client.receive_all(sent[index::2])
        await client.expect_nothing(after=publisher, because="its other filters differ")
    with given("SUB-6"):
        await change(Client.unsubscription)
        await none_arrives()


async def _match_all(bus: Bus, make: Callable[[Client], list[Name]], window: int) -> None:
    clients = await bus.clients("publisher", "subscriber", "subscriber")
    # So that a tree of levels has a node to look the names up in.
    await clients[1].subscribe("x/held", "w/held/#")
    await in_batches(bus, make(clients[0]), partial(_match, bus, clients), window=window)


def _may_start_topic(word: str) -> bool:
    """Whether a topic may start with it, and mean nothing to a broker's extensions."""
    return not word.startswith(wire.SYSTEM_TOPIC_PREFIX)


@case("SUB-2", each=values.WORDS)
async def special_levels(bus: Bus, words: Sequence[str]) -> None:
    """Words that are special to a programming language are ordinary levels of any filter."""

    def names(client: Client) -> list[Name]:
        topics = [form.replace("{}", word) for form in ("x/{}", "{}/y") for word in words]
        topics += [Verbatim(f"{word}/{bus.namespace}") for word in words if _may_start_topic(word)]
        return [Name(topic, topic) for topic in topics]

    await _match_all(bus, names, 128)


@case("SUB-3", each=values.WORDS)
async def special_levels_before_a_wildcard(bus: Bus, words: Sequence[str]) -> None:
    """Such words are ordinary before `#`, and in what it matches."""
    await _match_all(bus, lambda _: [Name(f"w/{word}/#", f"w/{word}/{word}") for word in words], 32)


@case("STORE-1", each={"exact": "{}", "wildcard": "{}/#"}, stage=Stage.STORE, stored=1)
async def special_levels_in_the_store(bus: Bus, form: str) -> None:
    """A filter with a special word takes the stored item of that word, and no other."""
    store = await limited(bus, wire.DEFAULT_MEMORY_LIMIT)
    collector, words = (
        store.collector,
        values.ALL_WORDS[: bus.scale_to_pace(len(values.ALL_WORDS), "values", 0.3)],
    )
    filters = [form.replace("{}", word) for word in words]
    items = [
        store.publisher.message(each.replace("#", "a"), timeout=bus.item_timeout)
        for each in filters
    ]
    await bus.store_all(store.publisher, items)
    # Every other word first, while those that resemble it are still stored.
    for start in (1, 0):
        await collector.send(
            *(
                sent := [
                    collector.subscription(each, n) for n, each in enumerate(filters[start::2], 1)
                ]
            )
        )
        await collector.acknowledged(sent)
        await collector.receive_all(items[start::2])
        await collector.expect_nothing(after=store.publisher, because="its other filters differ")


@case("SUB-2", stage=Stage.BANDWIDTH, disruptive=_NOT_OUR_OWN)
async def special_topics(bus: Bus) -> None:
    """Each such word is an ordinary topic by itself."""
    words = [Verbatim(word) for word in values.ALL_WORDS if _may_start_topic(word)]
    bus.claimed.update(words)
    await _match_all(bus, lambda _: [Name(word, word) for word in words], 256)


@case("WIRE-3", stage=Stage.BANDWIDTH)
async def special_filter_lengths(bus: Bus) -> None:
    """Filters of each special length work, though they differ only in their last byte."""

    def names(client: Client) -> list[Name]:
        stems = [name_of_size(client, size - 1) for size in values.LENGTHS]
        return [Name(stem + end, stem + end) for stem in stems for end in "nx"]

    await _match_all(bus, names, 6)


@case("SUB-3", each={"deep": False}, stage=Stage.BANDWIDTH)
@case("SUB-3", each={"very-deep": True}, stage=Stage.BANDWIDTH, disruptive="may exhaust a stack")
async def special_depths(bus: Bus, is_very_deep: bool) -> None:
    """Filters and topics with each special number of levels work, empty levels too."""
    depths = [each for each in values.DEPTHS if (each > _GENTLE_DEPTH) == is_very_deep]

    def names(client: Client) -> list[Name]:
        exact = [f"e{n}" + "/" * (n - 2) for n in depths]
        stems = [f"w{n}" + "/a" * (n - 3) for n in depths]
        pairs = zip(exact, stems, strict=True)
        return [
            each for one, stem in pairs for each in (Name(one, one), Name(f"{stem}/#", f"{stem}/b"))
        ]

    await _match_all(bus, names, 2 if is_very_deep else 64)


# Contents, on every route through the broker


class Content(NamedTuple):
    topic: str = "t/a"
    payload: bytes | None = None
    packet_size: int = 0  # of the whole packet, as it is sent
    topic_size: int = 0
    packet_id: int | None = None

    def message(self, bus: Bus, client: Client, **fields: object) -> wire.Publish:
        topic = "t/" + name_of_size(client, self.topic_size - 2) if self.topic_size else self.topic
        packet = client.message(topic, self.payload, **fields)  # type: ignore[arg-type]
        if packet.request and self.packet_id:
            packet.packet_id = self.packet_id
        return self.sized(bus, packet)

    def sized(self, bus: Bus, packet: wire.Publish) -> wire.Publish:
        body = self.packet_size - 1 - len(bus.codec.encode_varint(max(0, self.packet_size - 3)))
        return padded(bus, packet, body) if body > len(bus.codec.encode(packet)) else packet


class Family(NamedTuple):
    contents: list[Content]
    window: int
    is_large: bool = False


_FAMILIES = {
    "levels": Family([Content(f"t/{word}") for word in values.ALL_WORDS], 64),
    "payloads": Family(
        [Content(payload=each) for each in dict.fromkeys(sum(values.PAYLOADS.values(), ()))], 128
    ),
    # Growing and then shrinking, as a buffer that is used again may keep what it held.
    "packet-sizes": Family(
        [Content(packet_size=n) for n in values.SIZES + values.SIZES[::-9]], 1, True
    ),
    "payload-sizes": Family([Content(payload=values.filler(n, n)) for n in values.SIZES], 3, True),
    "topic-lengths": Family([Content(topic_size=n) for n in values.LENGTHS], 3, True),
}
_PACKET_IDS = Family([Content(packet_id=n) for n in values.PACKET_IDS], 64)

Batch = Callable[[Sequence[Content]], Awaitable[None]]
Route = Callable[[Bus], Awaitable[Batch]]


def route(
    rule: str,
    *,
    numbered: bool = False,
    stored: bool = False,
    mesh: bool = False,
    large: bool = True,
) -> Callable[[Route], Route]:
    """Register a case for each family of contents. The route prepares, and returns one round."""

    def register(prepare: Route) -> Route:
        async def script(bus: Bus, family: Family) -> None:
            turn = await prepare(bus)
            await in_batches(bus, family.contents, turn, window=family.window)

        for name, family in (_FAMILIES | ({"packet-ids": _PACKET_IDS} if numbered else {})).items():
            if family.is_large and not large:
                continue
            usual = Stage.BANDWIDTH if family.is_large else Stage.MESH if mesh else Stage.SHARED
            case(
                rule,
                each={name: family},
                name=f"special-{prepare.__name__.replace('_', '-')}",
                title=prepare.__doc__ or "",
                stage=Stage.STORE if stored else usual,
                stored=int(stored),
                mesh=mesh,
            )(script)
        return prepare

    return register


@route("MSG-2")
async def messages(bus: Bus) -> Batch:
    """Messages with each special content arrive unchanged: alone, and with priority in a BULK."""
    publisher, subscriber = await bus.pair("t/#")

    async def turn(contents: Sequence[Content]) -> None:
        await publisher.send(*(sent := [each.message(bus, publisher) for each in contents]))
        await subscriber.receive_all(sent)
        sent = [each.message(bus, publisher, kind=PRIORITY_MESSAGE) for each in contents]
        await publisher.send(wire.Bulk(packets=[*sent]))
        await subscriber.receive_all(sent)

    return turn


def _requests(bus: Bus, client: Client, contents: Sequence[Content]) -> list[wire.Publish]:
    return [each.message(bus, client, kind=REQUEST, timeout=bus.item_timeout) for each in contents]


def _responses(
    bus: Bus, client: Client, seen: Sequence[wire.Publish], contents: Sequence[Content]
) -> list[wire.Publish]:
    pairs = zip(seen, contents, strict=True)
    return [content.sized(bus, client.response(each, content.payload)) for each, content in pairs]


@route("REQ-2", numbered=True)
async def requests(bus: Bus) -> Batch:
    """Requests with each special content arrive, and so do their responses and cancels."""
    requester, responder = await service(bus, "t/#")

    async def turn(contents: Sequence[Content]) -> None:
        await requester.send(*(sent := _requests(bus, requester, contents)))
        with given("REQ-1"):
            seen = await responder.receive_all(sent)
        await responder.send(*(responses := _responses(bus, responder, seen, contents)))
        await requester.receive_all(responses)
        if contents[0].payload is None and not contents[0].packet_size:
            await requester.send(*(sent := _requests(bus, requester, contents)))
            seen = await responder.receive_all(sent)
            await requester.send(*map(requester.cancellation, sent))
            with given("REQ-4"):
                for request in seen:
                    await responder.expect_cancel(request)

    return turn


@route("STORE-1", numbered=True, stored=True)
async def stored_items(bus: Bus) -> Batch:
    """Messages and requests with each special content come back from the store, by name."""
    store = await limited(bus, wire.DEFAULT_MEMORY_LIMIT)
    publisher, collector = store.publisher, store.collector

    async def turn(contents: Sequence[Content]) -> None:
        items = [each.message(bus, publisher, timeout=bus.item_timeout) for each in contents]
        requests = _requests(bus, publisher, contents[:: 1 if contents[0].packet_id else 4])
        for request in requests if contents[0].payload is not None else ():
            request.topic = f"{request.topic}/request"  # or nothing would tell it from its message
        await bus.store_all(publisher, items + requests)
        topics = [*dict.fromkeys(Verbatim(item.topic) for item in items + requests)]
        for make in (collector.subscription, collector.unsubscription):
            await collector.send(*(sent := [make(each, n) for n, each in enumerate(topics, 1)]))
            await collector.acknowledged(sent)
            if make == collector.subscription:
                await collector.receive_all(items)
                responses = list(map(collector.response, await collector.receive_all(requests)))
        await collector.send(*responses)
        await publisher.receive_all(responses)

    return turn


@route("MESH-2", numbered=True, mesh=True)
async def messages_in_a_mesh(bus: Bus) -> Batch:
    """Messages with each special content cross the mesh both ways, and are acknowledged."""
    client, neighbour = await bus.client("client"), await bus.neighbour()
    subscriber = await bus.subscriber("t/#")

    async def turn(contents: Sequence[Content]) -> None:
        await client.send(*(sent := [each.message(bus, client) for each in contents]))
        for receiver in (neighbour, subscriber):
            await receiver.receive_all(sent)
        numbers = [each.packet_id or n for n, each in enumerate(contents, 1)]
        sent = [
            each.message(bus, neighbour, packet_id=n)
            for each, n in zip(contents, numbers, strict=True)
        ]
        await neighbour.send(*sent)
        await subscriber.receive_all(sent)
        for message in sent:
            with given("MESH-4"), about(message):
                await neighbour.find(wire.Msgack, message_id=message.packet_id, topic=message.topic)

    return turn


@route("MESH-6", numbered=True, stored=True, mesh=True, large=False)
async def fetched_items(bus: Bus) -> Batch:
    """A neighbour fetches stored items with each special content, and answers the requests."""
    publisher, neighbour = (
        (await limited(bus, wire.DEFAULT_MEMORY_LIMIT)).publisher,
        await bus.neighbour(),
    )

    async def turn(contents: Sequence[Content]) -> None:
        items = [
            each._replace(topic=f"m/{each.topic}").message(bus, publisher, timeout=bus.item_timeout)
            for each in contents
        ]
        items += _requests(bus, publisher, contents)
        await bus.store_all(publisher, items)
        with given("MESH-2"):
            await neighbour.receive_all(items)
        await neighbour.send(neighbour.subscription(wire.WILDCARD))
        seen = await neighbour.receive_all(items)
        responses = _responses(bus, neighbour, seen[len(contents) :], contents)
        await neighbour.send(*map(neighbour.acknowledgement, seen), *responses)
        with given("MESH-7"):
            await publisher.receive_all(responses)

    return turn


@route("REQ-6", numbered=True, stored=True, large=False)
async def stored_responses(bus: Bus) -> Batch:
    """Responses with each special content wait for their requester."""
    responder = (await limited(bus, wire.DEFAULT_MEMORY_LIMIT)).collector
    await responder.subscribe("t/#")

    async def turn(contents: Sequence[Content]) -> None:
        requester = await bus.client("requester")
        await requester.send(*(sent := _requests(bus, requester, contents)))
        with given("REQ-1"):
            responses = _responses(bus, responder, await responder.receive_all(sent), contents)
        await requester.go_offline()
        bus.used.add(Feature.STORED_RESPONSES)
        await bus.store_all(responder, responses)
        successor = await bus.reconnect(requester)
        await successor.receive_all(responses)
        await successor.leave()

    return turn


# Client ids


async def _ask_under(bus: Bus, responder: Client, ids: Sequence[str]) -> None:
    """Clients with these ids, all at once, use one PacketId. Each gets its own response."""
    requesters = []
    for client_id in ids:
        client, connack = await bus.retry_connect(_IN_USE, "requester", client_id)
        bus.check_accepted(client, connack)
        requesters.append(client)
    with given("REQ-2"):
        sent = [await each.request("service", packet_id=7) for each in requesters]
        responses = [await responder.respond(each) for each in await responder.receive_all(sent)]
        for requester, response in zip(requesters, responses, strict=True):
            await requester.receive(response)
    for requester in requesters:
        # Brokers log the reason, often through a format.
        requester.link.may_be_closed = True
        await requester.send(wire.Disconnect(reason=0, reason_string=requester.id))
        requester.link.close()


async def _ask_under_all(bus: Bus, ids: Sequence[str], *, window: int) -> None:
    responder = await bus.subscriber("service", name="responder")
    await in_batches(bus, ids, partial(_ask_under, bus, responder), window=window)


@case("CONN-1", each=values.WORDS, clients=13)
async def special_client_ids(bus: Bus, words: Sequence[str]) -> None:
    """A client id may end in any special word, and is then unlike those that resemble it."""
    await _ask_under_all(bus, [bus.client_id(word) for word in words], window=12)


@case("CONN-1", clients=33, stage=Stage.BANDWIDTH, disruptive=_NOT_OUR_OWN)
async def special_words_as_client_ids(bus: Bus) -> None:
    """Each special word is an ordinary client id by itself."""
    await _ask_under_all(bus, values.ALL_WORDS, window=32)


@case("WIRE-3", clients=4, stage=Stage.BANDWIDTH)
async def special_client_id_lengths(bus: Bus) -> None:
    """Client ids of each special length work, though one is the start of the next."""
    ids = [bus.client_id("").ljust(size, "i") for size in values.LENGTHS]
    await _ask_under_all(bus, ids, window=3)


@case("MESH-7", clients=2, stage=Stage.MESH)
async def special_far_client_ids(bus: Bus) -> None:
    """A response finds its way back to a neighbour's client, whatever that one is called."""
    responder, neighbour = await bus.subscriber("service", name="responder"), await bus.neighbour()

    async def turn(words: Sequence[str]) -> None:
        sent = [
            neighbour.forwarded_request("service", packet_id=7, client_id=each) for each in words
        ]
        await neighbour.send(*sent)
        responses = [responder.response(each) for each in await responder.receive_all(sent)]
        await responder.send(*responses)
        for response in responses:
            with about(response):
                await neighbour.find(
                    wire.Publish,
                    payload=response.payload,
                    response_destination=response.response_destination,
                )

    await in_batches(bus, values.ALL_WORDS, turn, window=64)


# Numbers


@case("SUB-1", clients=1)
async def special_packet_ids(bus: Bus) -> None:
    """SUBACK and UNSUBACK have the packet id of what they answer, whichever it is."""
    client = await bus.client("client")

    async def turn(numbers: Sequence[int]) -> None:
        sent = [
            make("t", n) for n in numbers for make in (client.subscription, client.unsubscription)
        ]
        await client.send(*sent)
        await client.acknowledged(sent)

    await in_batches(bus, values.PACKET_IDS, turn, window=64)


@case(
    "CONN-8",
    clients=len(values.KEEP_ALIVES),
    seconds=_SETTLED_SECONDS,
    disruptive="opens dozens of connections at once",
)
async def special_keep_alives(bus: Bus) -> None:
    """No long keep-alive ends a connection early."""
    clients = await together(bus.client("client", keep_alive=each) for each in values.KEEP_ALIVES)
    await bus.sleep_until(time.monotonic() + _SETTLED_SECONDS)
    with judging():
        await together(client.subscribe("t") for client in clients)


@case(
    "STORE-3",
    each={"stored": True, "delivered": False},
    stored=len(values.TIMEOUTS),
    seconds=_SETTLED_SECONDS + 1,
    disruptive="would leave items behind for long if it failed",
)
async def special_timeouts(bus: Bus, is_stored: bool) -> None:
    """No long Timeout ends a request early, be it stored or delivered."""
    requester, responder = await bus.clients("requester", "responder")
    timeouts = values.TIMEOUTS[
        :: -(-len(values.TIMEOUTS) // bus.scale_to_pace(len(values.TIMEOUTS), "values", 0.3))
    ]
    sent = [requester.message("service", kind=REQUEST, timeout=each) for each in timeouts]
    if not is_stored:
        await responder.subscribe("service")
    await bus.store_all(requester, sent)
    await bus.sleep_until(time.monotonic() + _SETTLED_SECONDS + 1)
    if is_stored:
        await responder.subscribe("service")
    responses = [responder.response(each) for each in await responder.receive_all(sent)]
    await responder.send(*responses)
    with given("REQ-2"):
        await requester.receive_all(responses)


@case("STORE-4", stage=Stage.STORE, stored=1)
async def special_limits(bus: Bus) -> None:
    """No large limit is taken for a small one."""
    store = await limited(bus, 1)

    async def turn(limits: Sequence[int]) -> None:
        await bus.set_memory_limit(store.publisher, 1)
        await bus.set_memory_limit(store.publisher, limits[0])
        await store.expect_count(await store.put(*[MESSAGE] * 3), 3)
        await store.collector.unsubscribe("t")
        store.collector.link.forget()

    await in_batches(bus, values.MEMORY_LIMITS, turn, window=1)


@case("WIRE-2", clients=2, stage=Stage.BANDWIDTH)
async def header_across_a_buffers_end(bus: Bus) -> None:
    """A packet is understood although its header lies across the end of a usual buffer."""
    publisher, subscriber = await bus.pair("t/a")
    sizes = [size - cut for size in values.BUFFER_SIZES for cut in range(5)]

    async def turn(batch: Sequence[int]) -> None:
        sent = [Content(packet_size=size).message(bus, publisher) for size in (*batch, 20_000)]
        await publisher.send(*sent)
        await subscriber.receive_in_order(sent)

    await in_batches(bus, sizes, turn, window=1)
