"""OP-1 to OP-4, OP-12 and OP-18: which filters are taken, and what they match."""

from tbus.codec import wire
from tbus.conformance.engine.harness import judging
from tbus.conformance.engine.outcome import Breach
from tbus.spec.protocols.tbus.extensions.operators import syntax

from ...harness.bus import Bus
from ...registry import case
from .steps import capability, expect_refusal, operator_filter, publish, watch


@case("OP-1", inferred=True)
async def plain_filters_have_no_new_wildcards(bus: Bus) -> None:
    """Outside an operator filter, `+` and `;` match only themselves."""
    publisher, subscriber = await bus.pair("t/+", "t/a;b")
    await publish(publisher, "a=1")
    for topic in ("t/+", "t/a;b"):
        await subscriber.receive(await publisher.publish(topic))
    await subscriber.expect_nothing(after=publisher)


@case("OP-1", inferred=True)
async def other_dollar_topics_are_ordinary(bus: Bus) -> None:
    """`$avg`, `$AVERAGE` and `$COUNTRY` are no operators."""
    publisher, subscriber = await bus.clients("publisher", "subscriber")
    for first in ("$avg", "$AVERAGE", "$COUNTRY"):
        topic = operator_filter(subscriber, first, "t")
        with judging():
            await subscriber.subscribe(topic)
        await subscriber.receive(await publisher.publish(topic))


@case("OP-1")
async def plain_subscribers_get_inputs_only(bus: Bus) -> None:
    """A plain subscriber gets a reading as it was sent, and no result."""
    watcher = await watch(bus, "$SUM")
    publisher, subscriber = await bus.pair("#")
    await subscriber.receive(await publisher.publish("t/a", b"1,50"))
    await watcher.next_result()
    await subscriber.expect_nothing(after=publisher)


_PARTS = {
    "plus": ("+/x", ["a/x", "/x"], ["x", "a/y", "a/b/x", "a/x/y"]),
    "list": ("t/a;b", ["t/a", "t/b"], ["t/c", "t/ab", "t/a/b"]),
    "hash": ("+/x/#", ["a/x/1", "b/x/1/2"], ["a/xy/1", "a/y/1"]),
    "plus-in-a-word": ("a+", ["a+"], ["a", "ab"]),
}


@case("OP-2", each=_PARTS)
async def matching_part(bus: Bus, row: tuple[str, list[str], list[str]]) -> None:
    """Only topics that the matching part matches are inputs."""
    part, matches, misses = row
    watcher, publisher = await watch(bus, "$NEQ;0", part), await bus.client()
    for topic in misses:
        await publisher.publish(topic, b"-1")
    for number, topic in enumerate(matches, 1):
        await publisher.publish(topic, b"%d" % number)
        await watcher.expect(number)


_BAD_SYNTAX = {
    "unknown": ("$MEDIAN$GT;1", "$AVG$"),
    "missing-argument": ("$GT", "$GT;", "$CONTAINS", "$TMPAVG"),
    "bad-argument": ("$GT;warm", "$LT;NaN", "$TMPAVG;1:00", "$TMPAVG;00:00:00"),
    "surplus-argument": ("$AVG;1", "$DAILYSUM;00:01:00"),
}


@case("OP-3", each=_BAD_SYNTAX, inferred=True)
async def bad_operation(bus: Bus, blocks: tuple[str, ...]) -> None:
    """A bad operation gets SUBACK 143 and a reason."""
    client = await bus.client("subscriber")
    for block in blocks:
        await expect_refusal(client, operator_filter(client, block, "t"))


@case("OP-3", inferred=True)
async def bad_matching_part(bus: Bus) -> None:
    """A missing matching part, or a misplaced `#`, gets SUBACK 143 and a reason."""
    client = await bus.client("subscriber")
    for topic_filter in ("$AVG", "$AVG/", operator_filter(client, "$AVG", "#/t")):
        await expect_refusal(client, topic_filter)


@case("OP-4", inferred=True)
async def each_subscriber_gets_each_result_once(bus: Bus) -> None:
    """Two clients with one filter get every result, and one goes on when the other ends it."""
    first, second = await watch(bus, "$LT;100"), await watch(bus, "$LT;100")
    await first.client.subscribe(first.filter)
    publisher = await bus.client()
    await publish(publisher, "a=1 b=2 a=3")
    await first.expect(1, 2, 3)
    await second.expect(1, 2, 3)
    with judging():
        await first.client.unsubscribe(first.filter)
    await publish(publisher, "a=4")
    await second.expect(4)
    await first.client.catch_up(publisher)
    first.client.rule_out(wire.Publish)


_BAD_TYPES = {
    "text-of-a-number": ("$CONTAINS;1$DAILYAVG", "$CONTAINS;1$AVG", "$CONTAINS;text$COUNTPEOPLE"),
    "image-of-a-number": ("$COUNTPEOPLE$AVG",),
    "comparison-of-text": ("$GT;1$CONTAINS;a",),
    "two-periods": ("$DAILYAVG$HOURLYAVG",),
}


@case("OP-12", each=_BAD_TYPES)
async def ill_typed_chain(bus: Bus, blocks: tuple[str, ...]) -> None:
    """A chain whose types do not fit gets SUBACK 143 and a reason."""
    client = await bus.client("subscriber")
    for block in blocks:
        await expect_refusal(client, operator_filter(client, block, "t/+"))


@case("OP-18", inferred=True)
async def extractors_are_as_listed(bus: Bus) -> None:
    """An extractor is taken if the capabilities list it, and otherwise refused with a reason."""
    listed = capability(bus, "extractors")
    if not isinstance(listed, list):
        raise Breach("a list of extractors in the capabilities", repr(listed))
    client = await bus.client("subscriber")
    for name in (*syntax.EXTRACTORS, "no-such-extractor"):
        block = f"${name}" if name in syntax.EXTRACTORS else f"${syntax.EXTRACT};{name}"
        topic_filter = operator_filter(client, block, "camera")
        if name in listed:
            with judging():
                await client.subscribe(topic_filter)
        else:
            await expect_refusal(client, topic_filter)
