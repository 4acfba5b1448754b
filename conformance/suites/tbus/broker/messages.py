"""MSG-1, MSG-5 and MSG-8: who gets a message."""

from tbus.codec import wire
from tbus.conformance.engine.case import Stage, cross
from tbus.conformance.engine.harness import given

from ..harness.bus import Bus, together
from ..harness.traffic import MESSAGE, MESSAGES, PRIORITY_MESSAGE, REQUEST, Kind, Verbatim
from ..registry import Feature, case
from .steps import DEPARTURES, deliver, padded, service

_POSITIONS = {"first": 0, "middle": 1, "last": 2}


@case("MSG-1", each={"message": MESSAGE}, clients=2, proves=Feature.DELIVERY)
@case("MSG-1", each={"priority-message": PRIORITY_MESSAGE}, clients=2, proves=Feature.PRIORITY)
async def reaches_a_subscriber(bus: Bus, kind: Kind) -> None:
    """A message reaches a client whose filter is its topic."""
    publisher, subscriber = await bus.pair("t")
    await subscriber.receive(await publisher.publish("t", kind=kind))


@case("MSG-1", each=cross({"exact": "a/b", "wildcard": "a/#"}, MESSAGES), clients=2)
async def arrives_once(bus: Bus, row: tuple[str, Kind]) -> None:
    """One subscription brings one copy, with and without a Timeout."""
    topic_filter, kind = row
    publisher, subscriber = await bus.pair(topic_filter)
    sent = [
        await publisher.publish("a/b", kind=kind, timeout=each) for each in (None, bus.item_timeout)
    ]
    await subscriber.receive_all(sent)
    await subscriber.expect_no_copy(after=publisher)


@case("MSG-1", each={"2": 2}, clients=3)
@case("MSG-1", each={"11": 11}, clients=12)
@case("MSG-1", each={"40": 40}, clients=41, disruptive="opens 41 connections at once")
async def reaches_every_subscriber(bus: Bus, count: int) -> None:
    """Each of this many subscribers gets messages of both priorities, once."""
    subscribers = await together(bus.subscriber("t") for _ in range(count))
    publisher = await bus.client()
    sent = [await publisher.publish("t", kind=kind) for kind in MESSAGES.values()]
    sent.append(await publisher.publish("t", timeout=bus.item_timeout))
    for subscriber in subscribers:
        await subscriber.receive_all(sent)
    await together(
        each.expect_no_copy(after=publisher) for each in (subscribers[0], subscribers[-1])
    )


@case("MSG-1", clients=5)
async def reaches_every_kind_of_filter(bus: Bus) -> None:
    """An exact filter and wildcards at each depth, held by different clients, all get it."""
    filters = ("a/b/c", "a/b/#", "a/#", "#")
    subscribers = await together(bus.subscriber(each) for each in filters)
    sent = await (await bus.client()).publish("a/b/c")
    for subscriber in subscribers:
        await subscriber.receive(sent)


@case("MSG-1", each=MESSAGES, clients=4)
async def reaches_no_one_else(bus: Bus, kind: Kind) -> None:
    """Neither a client with another filter, nor one with none, nor the publisher gets it."""
    publisher, subscriber = await bus.pair("t")
    elsewhere, idle = await bus.subscriber("other", name="elsewhere"), await bus.client("idle")
    await publisher.publish("unheard", kind=kind)
    await subscriber.receive(await publisher.publish("t", kind=kind))
    for client in (elsewhere, idle):
        await client.expect_nothing(after=publisher, because="it has no matching filter")
    await publisher.expect_nothing(after=subscriber, because="it has no matching filter")


@case("MSG-1", each={"before": True, "after": False})
async def subscribed_publisher(bus: Bus, publisher_first: bool) -> None:
    """The others get a message although its publisher subscribed to it before or after them."""
    publisher, subscriber = await bus.clients("publisher", "subscriber")
    for client in (publisher, subscriber) if publisher_first else (subscriber, publisher):
        await client.subscribe("t")
    await deliver(publisher, subscriber)
    await deliver(subscriber, publisher)


@case("MSG-1", each={"exact": "a/b", "wildcard": "a/#"})
@case("SUB-1", each={"exact": "a/b"})
async def subscriber_joins_a_flowing_topic(bus: Bus, topic_filter: str) -> None:
    """A second subscriber gets the messages from then on, and so does the first."""
    publisher, early = await bus.pair("a/b")
    await deliver(publisher, early, "a/b")
    late = await bus.subscriber(topic_filter, name="late")
    sent = await publisher.publish("a/b")
    for subscriber in (early, late):
        await subscriber.receive(sent)


@case("MSG-1", each=DEPARTURES, clients=4)
async def subscriber_leaves_a_flowing_topic(bus: Bus, how: str) -> None:
    """The subscribers before and after one that has just left miss nothing."""
    first, leaver, last = [await bus.subscriber("t") for _ in range(3)]
    publisher = await bus.client()
    await deliver(publisher, leaver)
    await leaver.leave(how)
    for _ in range(2):
        sent = await publisher.publish("t")
        for subscriber in (first, last):
            await subscriber.receive(sent)


@case("MSG-1", clients=2)
async def equal_messages_all_arrive(bus: Bus) -> None:
    """A message is no duplicate for being the same as the one before, or empty."""
    publisher, subscriber = await bus.pair("t")
    for payload in (b"same", b""):
        await subscriber.receive_all([await publisher.publish("t", payload) for _ in range(3)])


@case("MSG-1", clients=2)
async def publisher_leaves_at_once(bus: Bus) -> None:
    """A message arrives although DISCONNECT is right behind it."""
    publisher, subscriber = await bus.pair("t")
    publisher.link.may_be_closed = True
    sent = publisher.message("t")
    await publisher.send(sent, wire.Disconnect(reason=wire.DisconnectReason.NORMAL))
    await subscriber.receive(sent)


@case("MSG-1", each={"dollar": "${}"}, clients=2)
@case(
    "MSG-1",
    each={
        "longer-name": "$memoryLimit{}",
        "level-below": "$memoryLimit/{}",
        "last-level": "{}/$memoryLimit",
    },
    clients=2,
    disruptive="could be taken for $memoryLimit",
)
async def only_memory_limit_is_special(bus: Bus, form: str) -> None:
    """A topic that merely resembles `$memoryLimit` is delivered."""
    topic = Verbatim(form.format(bus.namespace))
    publisher, subscriber = await bus.pair(topic)
    await deliver(publisher, subscriber, topic)


@case("MSG-5", each={"2": 2}, clients=2, proves=Feature.BULK)
@case("MSG-5", each={str(count): count for count in (1, 3, 17, 300)}, clients=2)
async def bulk_of(bus: Bus, count: int) -> None:
    """Each of this many messages in a BULK arrives, once and in order."""
    publisher, subscriber = await bus.pair("t")
    sent = [publisher.message("t") for _ in range(count)]
    await publisher.send(wire.Bulk(packets=[*sent]))
    await subscriber.receive_in_order(sent)
    await subscriber.expect_no_copy(after=publisher)


@case("MSG-5", clients=2)
@case("MSG-3", clients=2)
async def order_around_a_bulk(bus: Bus) -> None:
    """Messages before, in and between BULKs keep their order, and an empty BULK is harmless."""
    publisher, subscriber = await bus.pair("t")
    a, b, c, d, e, f, g = sent = [publisher.message("t") for _ in range(7)]
    bulks = wire.Bulk(packets=[b, c]), wire.Bulk(packets=[]), wire.Bulk(packets=[e, f])
    await publisher.send(a, bulks[0], d, *bulks[1:], g)
    await subscriber.receive_in_order(sent)


@case(
    "MSG-5", each=cross(_POSITIONS, {"priority": PRIORITY_MESSAGE, "request": REQUEST}), clients=2
)
async def flags_belong_to_one_packet(bus: Bus, row: tuple[int, Kind]) -> None:
    """One packet of a BULK has a flag that its neighbours lack."""
    position, kind = row
    publisher, subscriber = await bus.pair("t")
    sent = [publisher.message("t", kind=kind if n == position else MESSAGE) for n in range(3)]
    await publisher.send(wire.Bulk(packets=[*sent]))
    await subscriber.receive_all(sent)


@case("MSG-5", each=_POSITIONS)
async def topics_belong_to_one_packet(bus: Bus, position: int) -> None:
    """One packet of a BULK has another subscriber, and one has none."""
    publisher, subscriber = await bus.pair("t")
    other = await bus.subscriber("other", name="other")
    sent = [publisher.message("t"), publisher.message("t")]
    odd = publisher.message("other")
    await publisher.send(
        wire.Bulk(packets=[*sent[:position], publisher.message("unheard"), odd, *sent[position:]])
    )
    await subscriber.receive_in_order(sent)
    await other.receive(odd)
    await together(each.expect_nothing(after=publisher) for each in (subscriber, other))


@case("MSG-5", each=_POSITIONS, clients=2)
async def sizes_belong_to_one_packet(bus: Bus, position: int) -> None:
    """One packet of a BULK has no payload, and the others need two and three length bytes."""
    publisher, subscriber = await bus.pair("t")
    sent = [padded(bus, publisher.message("t"), length) for length in (300, 20_000)]
    sent.insert(position, publisher.message("t", b""))
    await publisher.send(wire.Bulk(packets=[*sent]))
    await subscriber.receive_in_order(sent)


@case("MSG-5", each=_POSITIONS, clients=2, stored=1)
async def timeout_belongs_to_one_packet(bus: Bus, position: int) -> None:
    """Of three packets in a BULK, the one with a Timeout is stored."""
    publisher, subscriber = await bus.clients("publisher", "subscriber")
    bus.used.add(Feature.STORAGE)
    sent = [
        publisher.message("t", timeout=bus.item_timeout if n == position else None)
        for n in range(3)
    ]
    await publisher.send(wire.Bulk(packets=[*sent]))
    await bus.settle(publisher)
    await subscriber.subscribe("t")
    await subscriber.receive(sent[position])
    with given("STORE-2"):
        await subscriber.expect_nothing(after=publisher, because="the others have no Timeout")


@case("MSG-5", clients=2)
async def requests_and_responses_in_bulk(bus: Bus) -> None:
    """A BULK of requests is answered by a BULK of responses."""
    requester, responder = await service(bus)
    sent = [requester.message("service", kind=REQUEST, timeout=bus.item_timeout) for _ in range(3)]
    await requester.send(wire.Bulk(packets=[*sent]))
    responses = [responder.response(each) for each in await responder.receive_all(sent)]
    await responder.send(wire.Bulk(packets=[*responses]))
    await requester.receive_all(responses)


@case("MSG-8", each={"message": MESSAGE, "request": REQUEST}, clients=2)
async def own_publish(bus: Bus, kind: Kind) -> str:
    """Whether a publisher gets what it published."""
    client, other = await bus.subscriber("t", name="publisher"), await bus.client("witness")
    sent = await client.publish("t", kind=kind)
    await bus.settle(client)
    await client.catch_up(other)
    gives = "gives" if client.has(sent) else "does not give"
    return f"{gives} a subscribed publisher its own {'request' if kind.request else 'message'}"


@case("MSG-8", clients=2)
async def timeout_on_delivery(bus: Bus) -> str:
    """Whether Timeout is passed on."""
    publisher, subscriber = await bus.pair("t")
    sent = await publisher.publish("t", timeout=bus.item_timeout)
    timeout = (await subscriber.receive(sent)).timeout
    return "passes Timeout on unchanged" if timeout == sent.timeout else "changes or drops Timeout"


@case("MSG-8", clients=2, stage=Stage.HOSTILE)
async def packet_id_on_a_message(bus: Bus) -> str:
    """What becomes of a PacketId on a client's plain message."""
    publisher, subscriber = await bus.pair("t")
    sent = publisher.message("t", packet_id=7)
    await bus.send_hostile(publisher, sent)
    await bus.poll(lambda: publisher.link.closed or subscriber.has(sent) or None, 4 * bus.slack)
    if not subscriber.has(sent):
        return "does not deliver a plain message that has a PacketId"
    is_kept = (await subscriber.receive(sent)).packet_id is not None
    return f"{'keeps' if is_kept else 'removes'} the PacketId of a plain message"


@case("MSG-8", clients=1, stage=Stage.HOSTILE)
async def control_packets_in_bulk(bus: Bus) -> str:
    """Whether a client's BULK may hold other packets than PUBLISH."""
    client = await bus.client("client")
    await bus.send_hostile(client, wire.Bulk(packets=[client.subscription("t")]))
    await bus.poll(lambda: client.link.closed or client.unread(wire.Suback) or None, 4 * bus.slack)
    serves = "serves" if client.unread(wire.Suback) else "does not serve"
    return f"{serves} a SUBSCRIBE inside a client's BULK"


@case("MSG-8", clients=2)
async def overtaking_and_bulking(bus: Bus) -> str:
    """Whether a priority message overtakes others, and whether clients are sent BULK."""
    publisher, subscriber = await bus.pair("t")
    sent = [publisher.message("t") for _ in range(50)]
    urgent = publisher.message("t", kind=PRIORITY_MESSAGE)
    await publisher.send(*sent, urgent)
    await subscriber.receive_all([*sent, urgent])
    packets = [each.packet for each in subscriber.link.arrivals]
    last = [packet for packet in packets if isinstance(packet, wire.Publish)][-1]
    overtook = "did not overtake" if last.priority else "overtook"
    bulked = "sent" if subscriber.link.got_frame(wire.Bulk) else "sent no"
    return f"a priority message {overtook} the 50 before it; {bulked} BULK to a client"


@case("MSG-8", clients=2)
async def publish_and_a_later_subscribe(bus: Bus) -> str:
    """Whether a PUBLISH is processed after the SUBSCRIBE behind it."""
    client, other = await bus.clients("client", "witness")
    sent = client.message("t")
    await client.send(sent, client.subscription("t"))
    await client.expect(wire.Suback)
    await bus.settle(client)
    await client.catch_up(other)
    seen = "was" if client.has(sent) else "was not seen to be"
    return f"a PUBLISH {seen} processed after the SUBSCRIBE behind it"
