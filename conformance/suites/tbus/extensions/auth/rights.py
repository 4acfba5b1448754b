"""AUTH-3, -4, -7, -8, -10, -12 and -13: what the restricted identity can do."""

from collections.abc import Callable

from tbus.codec import wire
from tbus.conformance.engine.harness import judging
from tbus.conformance.engine.outcome import Breach, Skip
from tbus.spec.protocols.tbus.extensions import CAPABILITIES_TOPIC
from tbus.spec.protocols.tbus.extensions.auth import (
    GROUP_PREFIX,
    OPEN_FILTERS,
    RESTRICTED_ANSWER,
    RESTRICTED_BOTH,
    RESTRICTED_PUBLISH,
    RESTRICTED_SUBSCRIBE,
)

from ...broker.steps import answer, deliver, open_request, service
from ...harness.bus import Bus
from ...harness.traffic import MESSAGE, PLAIN_KINDS, REQUEST, Kind, Verbatim
from ...registry import case
from .steps import catch_up, expect_denied, expect_thrown_out, restricted, restricted_token, under

_UNWRITABLE: dict[str, Callable[[Bus], str]] = {
    "elsewhere": lambda bus: "t",
    "read-only": lambda bus: under(bus, RESTRICTED_SUBSCRIBE),
    "longer-level": lambda bus: under(bus, RESTRICTED_PUBLISH + "x"),
}
_UNREADABLE: dict[str, Callable[[Bus], str]] = {
    "elsewhere": lambda bus: "t",
    "write-only": lambda bus: under(bus, RESTRICTED_PUBLISH),
    "longer-level": lambda bus: under(bus, RESTRICTED_SUBSCRIBE + "x"),
}
_WRAPPED = {"shared": "$share/{group}/{inner}", "operators": "$GT;5/{inner}"}


@case("AUTH-3", each=PLAIN_KINDS, clients=2)
async def granted_topic(bus: Bus, kind: Kind) -> None:
    """What lies inside a publish right is delivered."""
    client, topic = await restricted(bus), under(bus, RESTRICTED_PUBLISH)
    subscriber = await bus.subscriber(topic)
    await subscriber.receive(await client.publish(topic, kind=kind))


@case("AUTH-3", each={name: (where, MESSAGE) for name, where in _UNWRITABLE.items()})
@case("AUTH-3", each={"request": (_UNWRITABLE["elsewhere"], REQUEST)})
async def other_topic(bus: Bus, row: tuple[Callable[[Bus], str], Kind]) -> None:
    """What lies outside gets DISCONNECT 135 and a close, and reaches nobody."""
    client, topic = await restricted(bus), row[0](bus)
    publisher, subscriber = await bus.pair(topic)
    await expect_thrown_out(client, client.message(topic, kind=row[1]))
    await subscriber.expect_nothing(after=publisher, because="its sender has no right")


@case("AUTH-3")
async def topic_that_another_has_just_used(bus: Bus) -> None:
    """A broker's memory of one identity's messages does not serve another."""
    client = await restricted(bus)
    publisher, subscriber = await bus.pair("t")
    await deliver(publisher, subscriber)
    latest = await publisher.publish("t")  # other cases' subscriptions soon wipe such a memory
    await expect_thrown_out(client, client.message("t"))
    await subscriber.receive(latest)
    await subscriber.expect_nothing(after=publisher, because="its sender has no right")


@case("AUTH-3")
async def other_topic_in_a_bulk(bus: Bus) -> None:
    """Each packet of a BULK is checked, not just the first."""
    client = await restricted(bus)
    publisher, subscriber = await bus.pair("t")
    packets: list[wire.Packet] = [client.message(under(bus, RESTRICTED_BOTH)), client.message("t")]
    await expect_thrown_out(client, wire.Bulk(packets=packets))
    await subscriber.expect_nothing(after=publisher, because="its sender has no right")


@case("AUTH-3", clients=1, disruptive="publishes on $memoryLimit")
async def memory_limit(bus: Bus) -> None:
    """Setting the store's limit needs a right too."""
    client = await restricted(bus)
    limit = bus.codec.encode_string(str(bus.target.memory_limit))
    await expect_thrown_out(client, client.message(Verbatim(wire.MEMORY_LIMIT_TOPIC), limit))


@case("AUTH-4", each={"topic": "t", "wildcard": wire.WILDCARD}, clients=2)
async def granted_filter(bus: Bus, name: str) -> None:
    """A filter inside a subscribe right is served."""
    client, publisher = await restricted(bus), await bus.client()
    with judging():
        await client.subscribe(under(bus, RESTRICTED_SUBSCRIBE, name))
    await deliver(publisher, client, under(bus, RESTRICTED_SUBSCRIBE))


@case("AUTH-4", each=_UNREADABLE, clients=2)
async def other_filter(bus: Bus, where: Callable[[Bus], str]) -> None:
    """A filter outside gets SUBACK 135 and subscribes nothing; the connection goes on."""
    client, publisher = await restricted(bus), await bus.client()
    await expect_denied(client, where(bus))
    await publisher.publish(where(bus))
    await catch_up(bus, client, publisher)
    client.check_no_delivery(because="it has no right")


@case("AUTH-4", clients=1)
async def filter_wider_than_the_right(bus: Bus) -> None:
    """It is not enough for a filter to overlap a right."""
    parent = RESTRICTED_SUBSCRIBE.rpartition(wire.LEVEL_SEPARATOR)[0]
    await expect_denied(await restricted(bus), Verbatim(f"{parent}/{wire.WILDCARD}"))


@case("AUTH-4", stored=1)
async def stored_item_stays(bus: Bus) -> None:
    """A filter that is denied takes nothing from the store."""
    restricted_token(bus)
    publisher, subscriber = await bus.clients("publisher", "subscriber")
    item = await bus.store(publisher, "t")  # while the bus has no witness that lacks rights
    await expect_denied(await restricted(bus), "t")
    await subscriber.subscribe("t")
    await subscriber.receive(item)


@case("AUTH-7")
async def recipient_needs_no_publish_right(bus: Bus) -> None:
    """One that may not publish on a topic can answer its requests."""
    client, requester = await restricted(bus), await bus.client("requester")
    await client.subscribe(topic := under(bus, RESTRICTED_ANSWER))
    request = await requester.request(topic, timeout=bus.item_timeout)
    try:
        await answer(client, await client.receive(request), requester)
    except Breach:
        if bus.careful:  # on a retry: a request that is still stored had no recipient (AUTH-13)
            other = await bus.subscriber(topic)
            await other.catch_up(requester)
            if other.has(request):
                raise Skip(f"let the restricted identity answer on {RESTRICTED_ANSWER}/#") from None
        raise


@case("AUTH-7", each={"response": False, "cancel": True})
async def outsider(bus: Bus, cancels: bool) -> None:
    """An identity that did not get a request can neither answer nor cancel it."""
    client = await restricted(bus)
    requester, responder, _, seen = await open_request(bus)
    await client.send(client.cancellation(seen) if cancels else client.response(seen))
    await catch_up(bus, requester, client)
    requester.check_no_delivery(because="the response is from an outsider")
    await answer(responder, seen, requester)


@case("AUTH-8", each={name: name for name in _WRAPPED}, clients=1)
async def wrapped_filter(bus: Bus, extension: str) -> None:
    """A filter that draws on a denied topic is denied; on a granted one, it is served."""
    client = await restricted(bus)

    def wrapped(right: str) -> Verbatim:
        return Verbatim(_WRAPPED[extension].format(group=bus.namespace, inner=under(bus, right)))

    await expect_denied(client, wrapped(RESTRICTED_PUBLISH))
    if extension in bus.target.capabilities:
        with judging():
            await client.subscribe(wrapped(RESTRICTED_BOTH))


@case("AUTH-10", clients=1)
async def system_topics(bus: Bus) -> None:
    """An identity with no right to a `$` topic can ask for capabilities and error replies."""
    client = await restricted(bus)
    await client.publish(Verbatim(CAPABILITIES_TOPIC), b"", kind=REQUEST)
    await client.find(wire.Publish, response=True)
    with judging():
        await client.subscribe(*map(Verbatim, sorted(OPEN_FILTERS)))


@case("AUTH-12", clients=2)
async def group_of_another(bus: Bus) -> None:
    """One that may read a topic cannot join another identity's group on it."""
    client = await restricted(bus)
    shared = Verbatim(f"{GROUP_PREFIX}other-{bus.namespace}/{under(bus, RESTRICTED_SUBSCRIBE)}")
    await bus.subscriber(shared, name="member")
    await expect_denied(client, shared)


@case("AUTH-13")
async def response_of_a_reader(bus: Bus) -> None:
    """The response of one that may only read does not beat that of the service."""
    client, topic = await restricted(bus), under(bus, RESTRICTED_SUBSCRIBE)
    requester, responder = await service(bus, topic)
    await client.subscribe(topic)
    seen = await responder.receive(await requester.request(topic))
    await client.send(client.response(seen))
    await catch_up(bus, requester, client)
    requester.check_no_delivery(because="its sender may not answer")
    await answer(responder, seen, requester)


@case("AUTH-13", stored=1)
async def reader_takes_no_request(bus: Bus) -> None:
    """While the service is away, its requests are stored, although another reads them."""
    restricted_token(bus)
    topic = under(bus, RESTRICTED_SUBSCRIBE)
    requester, responder = await service(bus, topic)
    await responder.unsubscribe(topic)
    client = await restricted(bus)
    await client.subscribe(topic)
    request = await requester.request(topic, timeout=bus.item_timeout)
    await responder.catch_up(requester)
    await responder.subscribe(topic)
    await answer(responder, await responder.receive(request), requester)
