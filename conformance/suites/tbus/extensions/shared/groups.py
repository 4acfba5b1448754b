"""SHARE-1 to SHARE-7, and SHARE-17: who gets what."""

from urllib.parse import unquote

from tbus.codec import wire
from tbus.conformance.engine.harness import given, judging
from tbus.conformance.engine.outcome import Breach
from tbus.spec.protocols.tbus.extensions.shared import SHARE_PREFIX

from ...broker.steps import answer
from ...harness.bus import Bus, together
from ...harness.describe import describe
from ...harness.traffic import KINDS, MESSAGES, PLAIN_KINDS, Kind, Verbatim
from ...registry import case
from .steps import join, one_gets, shared

_INVALID = {
    "no-group": "/{t}",
    "no-filter": "{token}",
    "empty-filter": "{token}/",
    "wildcard-group": "#/{t}",
    "plus-in-group": "a+b/{t}",
    "misplaced-wildcard": "g/{t}/#/a",
    "nested": f"g/{SHARE_PREFIX}h/{{t}}",
}


@case("SHARE-1", each=KINDS, clients=4)
async def one_member_gets_each(bus: Bus, kind: Kind) -> None:
    """Each of four goes to one of three members, under its own topic, and is answered."""
    members, publisher = await join(bus, 3, "a/#"), await bus.client()
    for sent in [
        await publisher.publish("a/b", kind=kind, timeout=bus.item_timeout) for _ in range(4)
    ]:
        member, seen = await one_gets(members, sent, after=publisher)
        if kind.request:
            await answer(member, seen, publisher)


@case("SHARE-1", clients=2)
async def only_what_the_filter_matches(bus: Bus) -> None:
    """A member gets no other topic, not even the text of its own filter."""
    [member], publisher = await join(bus, 1), await bus.client()
    for topic in ("t/a", "other", shared(member)):
        await publisher.publish(topic)
    await member.expect_nothing(after=publisher, because="its filter does not match")


@case("SHARE-2", each=_INVALID, clients=1)
async def invalid_filter(bus: Bus, pattern: str) -> None:
    """It gets SUBACK 143, and there is nothing to unsubscribe."""
    client = await bus.client("member")
    text = Verbatim(SHARE_PREFIX + pattern.format(t=client.topic("t"), token=bus.namespace))
    await client.send(client.subscription(text))
    await client.expect(wire.Suback, reason=wire.SubackReason.INVALID_TOPIC_FILTER)
    await client.send(client.unsubscription(text, 2))
    await client.expect(wire.Unsuback, reason=wire.UnsubackReason.NO_SUBSCRIPTION_EXISTED)


@case("SHARE-3", clients=4)
async def plain_subscriber_gets_all(bus: Bus) -> None:
    """A plain subscriber gets every message, and so does the group."""
    members, (publisher, subscriber) = await join(bus, 2), await bus.pair("t")
    for sent in [await publisher.publish("t") for _ in range(3)]:
        await one_gets(members, sent, after=publisher)
        await subscriber.receive(sent)


@case("SHARE-3", each={"other-name": ("a/b", "h"), "other-filter": ("a/#", "g")}, clients=5)
async def each_group_gets_it(bus: Bus, other: tuple[str, str]) -> None:
    """One member of each of two groups gets a message, and a request."""
    groups, publisher = [await join(bus, 2, "a/b"), await join(bus, 2, *other)], await bus.client()
    for sent in (await publisher.publish("a/b"), await publisher.request("a/b")):
        for members in groups:
            await one_gets(members, sent, after=publisher)


@case("SHARE-4", clients=4)
async def equals_take_turns(bus: Bus) -> None:
    """Three idle members get six messages in turn."""
    members, publisher = await join(bus, 3), await bus.client()
    sent = [await publisher.publish("t") for _ in range(6)]
    with given("SHARE-1"):
        turns = [(await one_gets(members, each, after=publisher))[0].name for each in sent]
    if len(set(turns)) < 3 or turns[:3] != turns[3:]:
        raise Breach("the members take turns", ", ".join(turns))


@case("SHARE-4", each={"answered": False, "canceled": True})
async def busy_member_is_passed_over(bus: Bus, cancels: bool) -> None:
    """While one member has an open request, the other gets each new one."""
    members, requester = await join(bus, 2), await bus.client("requester")
    with given("SHARE-1"):
        busy, _ = await one_gets(members, await requester.request("t"), after=requester)
    for _ in range(3):
        sent = await requester.request("t")
        with given("SHARE-1"):
            member, seen = await one_gets(members, sent, after=requester)
        if member is busy:
            raise Breach("the idle member gets the request", f"{busy.name}, which is busy, got it")
        if cancels:
            await requester.cancel(sent)
            with given("SHARE-7"):
                await member.expect_cancel(seen)
        else:
            await answer(member, seen, requester)


@case("SHARE-5", each=PLAIN_KINDS)
async def one_copy_for_several_filters(bus: Bus, kind: Kind) -> None:
    """A client with a plain filter and two groups gets one copy, and its fellow member none."""
    members, publisher = await join(bus, 2), await bus.client()
    await members[0].subscribe("t", shared(publisher, group="h"))
    for sent in [
        await publisher.publish("t", kind=kind, timeout=bus.item_timeout) for _ in range(2)
    ]:
        await one_gets(members, sent, after=publisher)


@case("SHARE-6", each=PLAIN_KINDS, stored=1)
async def stored_item_goes_to_the_first_member(bus: Bus, kind: Kind) -> None:
    """What was stored goes to the first member that joins, and not to the second."""
    publisher = await bus.client()
    sent = await bus.store(publisher, "a/b", kind=kind)
    first, second = await join(bus, 2, "a/#")
    await first.receive(sent)
    await first.expect_no_copy(after=publisher)
    await second.expect_nothing(after=publisher, because="the first member got it")


@case("SHARE-6", each=PLAIN_KINDS, stored=1)
async def what_a_member_got_is_not_stored(bus: Bus, kind: Kind) -> None:
    """A later subscriber does not get it, though it had a Timeout."""
    [member], publisher = await join(bus, 1), await bus.client()
    with given("SHARE-1"):
        await member.receive(await publisher.publish("t", kind=kind, timeout=bus.item_timeout))
    late = await bus.subscriber("t")
    await late.expect_nothing(after=publisher, because="a member got it")


@case("SHARE-7")
async def cancel_reaches_the_member(bus: Bus) -> None:
    """The member that has a request gets its cancel."""
    members, requester = await join(bus, 2), await bus.client("requester")
    for sent in [await requester.request("t") for _ in range(2)]:
        with given("SHARE-1"):
            member, seen = await one_gets(members, sent, after=requester)
        await requester.cancel(sent)
        await member.expect_cancel(seen)


@case("SHARE-7")
async def member_retires_in_order(bus: Bus) -> None:
    """After UNSUBSCRIBE a member gets nothing new, and still answers what it has."""
    members, requester = await join(bus, 2), await bus.client("requester")
    with given("SHARE-1"):
        leaver, seen = await one_gets(members, await requester.request("t"), after=requester)
    [stayer] = [member for member in members if member is not leaver]
    with judging():
        await leaver.unsubscribe(shared(leaver))
    await stayer.receive_all([await requester.request("t") for _ in range(3)])
    for member in members:
        await member.expect_nothing(after=requester)
    await answer(leaver, seen, requester)


@case("SHARE-17", each=MESSAGES)
async def member_with_a_plain_filter_takes_turns(bus: Bus, kind: Kind) -> None:
    """It gets all four messages, and their labels leave it the two that the other did not get."""
    (reader, other), publisher = await join(bus, 2), await bus.client()
    await reader.subscribe(Verbatim(wire.LABELS_FILTER), "t")
    sent = [await publisher.publish("t", kind=kind) for _ in range(4)]
    await together(member.catch_up(publisher) for member in (reader, other))
    topics = {each.payload: each.topic or "" for each in reader.unread(wire.Publish)}
    for each in sent:
        if (topic := topics.get(each.payload)) is None:
            raise Breach(f"{reader.name} gets {describe(each)}", "it did not")
        label = topic.removeprefix(wire.LABEL_PREFIX).partition(wire.LEVEL_SEPARATOR)[0]
        listed = map(unquote, label.split(wire.LABEL_SEPARATOR))
        if (topic == each.topic or shared(reader) in listed) == other.has(each):
            observed = f"{other.name} got {'it' if other.has(each) else 'nothing'}, beside {topic}"
            raise Breach(f"{describe(each)} is work for exactly one member", observed)
    if (count := sum(map(other.has, sent))) != 2:
        raise Breach(f"{other.name} gets 2 of the 4", f"it got {count}")
