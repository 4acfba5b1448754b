"""SUB-1 and SUB-5 to SUB-8: subscribing and unsubscribing."""

from tbus.codec import wire
from tbus.conformance.engine.case import Stage, cross
from tbus.conformance.engine.harness import given, judging
from tbus.conformance.engine.outcome import Breach

from ..harness.bus import Bus
from ..harness.client import Client
from ..harness.describe import describe
from ..harness.traffic import KINDS, PLAIN_KINDS, Kind, Verbatim
from ..registry import Feature, case
from .steps import NON_ASCII, U16_EDGES, deliver

_INVALID = wire.SubackReason.INVALID_TOPIC_FILTER
_NOT_HELD = wire.UnsubackReason.NO_SUBSCRIPTION_EXISTED
_ID_RANGES = {"low": (0, *U16_EDGES[:4]), "high": U16_EDGES[4:]}
_FILTERS = {"exact": ("t", "t"), "wildcard": ("a/#", "a/b"), "non-ascii": (NON_ASCII, NON_ASCII)}


async def _unsubscribe(client: Client, topic_filter: str, reason: int, packet_id: int = 1) -> None:
    await client.send(client.unsubscription(topic_filter, packet_id))
    await client.expect(wire.Unsuback, reason=reason)


@case("SUB-1", clients=1, proves=Feature.SUBSCRIBE)
async def acknowledged(bus: Bus) -> None:
    """SUBSCRIBE gets SUBACK 0."""
    await bus.subscriber("t")


@case("SUB-1", clients=2, proves=Feature.DELIVERY)
async def messages_follow_the_suback(bus: Bus) -> None:
    """A message published the moment that SUBACK 0 has come arrives."""
    publisher = await bus.client()
    await deliver(publisher, await bus.subscriber("t"))


@case("SUB-1", each=_ID_RANGES, clients=1)
async def suback_has_the_packet_id(bus: Bus, packet_ids: tuple[int, ...]) -> None:
    """SUBACK carries the packet id back, whatever `u16` it is."""
    client = await bus.client("subscriber")
    for packet_id in packet_ids:
        await client.send(client.subscription(f"t{packet_id}", packet_id))
        await client.expect(wire.Suback, packet_id=packet_id, reason=wire.SubackReason.SUCCESS)


@case("SUB-1", clients=1)
async def refusing_suback_has_the_packet_id(bus: Bus) -> None:
    """The SUBACK for an invalid filter carries the packet id too."""
    client = await bus.client("subscriber")
    await client.send(client.subscription("a/#/b", 0x1234))
    with given("SUB-5"):
        suback = await client.expect(wire.Suback)
    if suback.packet_id != 0x1234:
        raise Breach(f"SUBACK packet_id={0x1234}", describe(suback))


@case("SUB-1", clients=2)
async def packet_id_is_used_again(bus: Bus) -> None:
    """A packet id is free once its SUBACK has come."""
    publisher, subscriber = await bus.clients("publisher", "subscriber")
    for topic in ("first", "second"):
        await subscriber.send(subscriber.subscription(topic, 9))
        await subscriber.expect(wire.Suback, packet_id=9, reason=wire.SubackReason.SUCCESS)
    for topic in ("first", "second"):
        await deliver(publisher, subscriber, topic)


@case("SUB-1", each={"2": 2, "300": 300}, clients=2)
async def many_filters(bus: Bus, count: int) -> None:
    """Each of this many SUBSCRIBEs, sent back to back, is acknowledged and works."""
    publisher, subscriber = await bus.clients("publisher", "subscriber")
    numbers = range(1, count + 1)
    await subscriber.send(*(subscriber.subscription(f"t{n}", n) for n in numbers))
    for number in numbers:
        await subscriber.find(wire.Suback, packet_id=number, reason=wire.SubackReason.SUCCESS)
    await subscriber.receive_all([await publisher.publish(f"t{n}") for n in numbers])


@case("SUB-1", each=_FILTERS, clients=2)
async def subscribing_to_a_topic_in_use(bus: Bus, row: tuple[str, str]) -> None:
    """A subscription works on a topic that was published to before, and after UNSUBSCRIBE."""
    topic_filter, topic = row
    publisher, subscriber = await bus.clients("publisher", "subscriber")
    for _ in range(2):
        await publisher.publish(topic)
        await bus.settle(publisher)
        await subscriber.subscribe(topic_filter)
        await deliver(publisher, subscriber, topic)
        await subscriber.unsubscribe(topic_filter)


_MISPLACED = {
    "middle-level": "a/#/b",
    "before-a-slash": "a/#/",
    "start-of-a-level": "a/#b",
    "inside-a-level": "a#b",
    "doubled": "a/##",
    "twice": "a/#/#",
}


@case("SUB-5", each=_MISPLACED, clients=2)
async def misplaced_wildcard(bus: Bus, topic_filter: str) -> None:
    """The filter gets SUBACK 143 and subscribes nothing, and the connection goes on."""
    publisher, subscriber = await bus.pair("kept")
    await subscriber.send(subscriber.subscription(topic_filter))
    await subscriber.expect(wire.Suback, reason=_INVALID)
    for topic in ("a", "a/", "a/b", "a/x/b", "a/x/", "axb"):
        await publisher.publish(topic)
    with judging():
        await deliver(publisher, subscriber, "kept")
        await subscriber.expect_nothing(after=publisher, because="its filter was refused")
    await subscriber.send(subscriber.unsubscription(topic_filter))
    unsuback = await subscriber.expect(wire.Unsuback)
    if unsuback.reason == wire.UnsubackReason.SUCCESS:
        with given("SUB-6"):
            raise Breach("UNSUBACK 17, as the filter was refused", describe(unsuback))


@case("SUB-5", clients=1)
async def wildcard_as_the_first_level(bus: Bus) -> None:
    """`#/a` gets SUBACK 143."""
    client = await bus.client("subscriber")
    await client.send(client.subscription(Verbatim(f"#/{bus.namespace}")))
    await client.expect(wire.Suback, reason=_INVALID)


@case("SUB-5", stored=2)
async def refused_filter_takes_no_stored_item(bus: Bus) -> None:
    """A refused filter neither releases a stored message nor keeps one from being stored."""
    publisher, refused, later = await bus.clients("publisher", "refused", "later")
    before = await bus.store(publisher, "a/x/b")
    await refused.send(refused.subscription("a/#/b"))
    await refused.expect(wire.Suback, reason=_INVALID)
    after = await bus.store(publisher, "a/x/b")
    await refused.expect_nothing(after=publisher, because="its filter was refused")
    await later.subscribe("a/x/b")
    with given("STORE-1"):
        await later.receive_all([before, after])


@case("SUB-6", clients=1, proves=Feature.UNSUBSCRIBE)
async def held_and_not_held(bus: Bus) -> None:
    """UNSUBSCRIBE gets UNSUBACK 0 for a filter that is held, and then 17."""
    subscriber = await bus.subscriber("t", "other")
    await _unsubscribe(subscriber, "t", wire.UnsubackReason.SUCCESS)
    await _unsubscribe(subscriber, "t", _NOT_HELD)


@case("SUB-6", clients=1)
async def without_any_subscription(bus: Bus) -> None:
    """A client that never subscribed gets UNSUBACK 17, and stays connected."""
    client = await bus.client("client")
    for topic_filter in ("t", "a/#"):
        await _unsubscribe(client, topic_filter, _NOT_HELD)


@case("SUB-6", each=_ID_RANGES, clients=1)
async def unsuback_has_the_packet_id(bus: Bus, packet_ids: tuple[int, ...]) -> None:
    """UNSUBACK carries the packet id back, with either reason."""
    client = await bus.subscriber(f"t{packet_ids[0]}", f"t{packet_ids[-1]}")
    for packet_id in packet_ids:
        await client.send(client.unsubscription(f"t{packet_id}", packet_id))
        await client.expect(wire.Unsuback, packet_id=packet_id)


@case("SUB-6", each=cross(_FILTERS, PLAIN_KINDS), clients=2)
@case("MSG-1", each={"exact": (_FILTERS["exact"], PLAIN_KINDS["message"])}, clients=2)
async def deliveries_stop(bus: Bus, row: tuple[tuple[str, str], Kind]) -> None:
    """After UNSUBACK 0 nothing more arrives on a topic that was flowing."""
    (topic_filter, topic), kind = row
    publisher, subscriber = await bus.pair(topic_filter)
    await subscriber.catch_up(publisher)  # now, because a later SUBSCRIBE could mend a stale cache
    with given("MSG-1"):
        await subscriber.receive(await publisher.publish(topic, kind=kind))
    await subscriber.unsubscribe(topic_filter)
    await publisher.publish(topic, kind=kind)
    await subscriber.expect_nothing(after=publisher, because="it has unsubscribed")


# The filter that is held, a topic that it matches, and another filter.
_NEAR_FILTERS = {
    "wildcard-over-it": ("a/b", "a/b", "a/#"),
    "topic-under-it": ("a/#", "a/b", "a/b"),
    "its-prefix": ("a/#", "a/b", "a"),
    "its-prefix-and-slash": ("a/#", "a/b", "a/"),
    "deeper-wildcard": ("a/#", "a/b/c", "a/b/#"),
    "parent": ("a/b", "a/b", "a"),
    "child": ("a", "a", "a/b"),
    "longer-name": ("ab", "ab", "a"),
    "other-case": ("a", "a", "A"),
    "trailing-slash": ("a", "a", "a/"),
}


@case("SUB-6", each=_NEAR_FILTERS, clients=2)
async def only_that_filter_ends(bus: Bus, row: tuple[str, str, str]) -> None:
    """A similar filter gets 17 while it is not held; held and ended, it takes no other with it."""
    held, topic, similar = row
    publisher, subscriber = await bus.pair(held)
    await _unsubscribe(subscriber, similar, _NOT_HELD)
    await deliver(publisher, subscriber, topic)
    await subscriber.subscribe(similar)
    await subscriber.unsubscribe(similar)
    await deliver(publisher, subscriber, topic)


@case("SUB-6", each=_FILTERS)
async def only_that_client_ends(bus: Bus, row: tuple[str, str]) -> None:
    """Another client's UNSUBSCRIBE of the same filter changes nothing here."""
    topic_filter, topic = row
    publisher, subscriber = await bus.pair(topic_filter)
    other = await bus.client("other")
    await _unsubscribe(other, topic_filter, _NOT_HELD)
    await other.subscribe(topic_filter)
    await other.unsubscribe(topic_filter)
    await deliver(publisher, subscriber, topic)
    await other.expect_nothing(after=publisher, because="it has unsubscribed")


@case("SUB-6", each=_FILTERS, stored=1)
@case("STORE-1", each={"wildcard": _FILTERS["wildcard"]}, stored=1)
async def ended_filter_takes_nothing(bus: Bus, row: tuple[str, str]) -> None:
    """A message that only an ended filter matches is stored."""
    topic_filter, topic = row
    publisher, subscriber = await bus.pair(topic_filter)
    await subscriber.unsubscribe(topic_filter)
    item = await bus.store(publisher, topic)
    await (await bus.subscriber(topic, name="later")).receive(item)


@case("SUB-7", each={"empty": Verbatim(""), "after-a-name": "a#", "deeper": "a/b#"}, clients=1)
async def doubtful_filter(bus: Bus, topic_filter: str) -> None:
    """The filter gets SUBACK 143."""
    client = await bus.client("subscriber")
    await client.send(client.subscription(topic_filter))
    await client.expect(wire.Suback, reason=_INVALID)


@case("SUB-8", each=_FILTERS, clients=2)
async def subscribing_twice(bus: Bus, row: tuple[str, str]) -> None:
    """Both get SUBACK 0, messages come once, and one UNSUBSCRIBE ends it."""
    topic_filter, topic = row
    publisher, subscriber = await bus.pair(topic_filter)
    with judging():
        await subscriber.subscribe(topic_filter)
    await deliver(publisher, subscriber, topic)
    await subscriber.expect_no_copy(after=publisher)
    await subscriber.unsubscribe(topic_filter)
    await publisher.publish(topic)
    await subscriber.expect_nothing(after=publisher, because="it has unsubscribed")


_OVERLAPS = {"exact-and-wildcard": ("a/b/c", "a/#"), "two-wildcards": ("a/b/#", "a/#")}


@case("SUB-8", each=cross(_OVERLAPS, KINDS), clients=2)
async def overlapping_filters(bus: Bus, row: tuple[tuple[str, ...], Kind]) -> None:
    """A client with several matching filters gets one copy."""
    topic_filters, kind = row
    publisher, subscriber = await bus.pair(*topic_filters)
    await subscriber.receive(await publisher.publish("a/b/c", kind=kind))
    await subscriber.expect_no_copy(after=publisher)


@case("SUB-8", clients=2, stage=Stage.MESH)
async def overlapping_filters_across_the_mesh(bus: Bus) -> None:
    """A client with several matching filters gets one copy of a neighbour's message."""
    subscriber, neighbour = await bus.subscriber("a/b", "a/#"), await bus.neighbour()
    await deliver(neighbour, subscriber, "a/b")
    await subscriber.expect_no_copy(after=neighbour)
