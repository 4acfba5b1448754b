"""Topic names, filters and wildcards."""

from collections.abc import Callable

from tbus.conformance.engine.outcome import Skip

from ..harness.base import Verbatim
from ..harness.broker import Broker
from ..harness.client import FAILURE, may_refuse, wrong
from ..harness.packets import Packet, wire
from ..registry import case, hostile
from .steps import check_matching

# A filter, the topics that it matches, and others.
Matching = tuple[str, list[str], list[str]]


async def _check_not_granted(broker: Broker, topic_filter: str, what: str) -> None:
    """The standard does not say whether this is a violation or a failed subscription."""
    client = await broker.client()
    sent = await client.send_invalid(broker.subscribe_packet((topic_filter, 0)))
    got = await client.wait(
        lambda: client.take(wire.Suback) or client.closed or None, "a close, or SUBACK 128", sent
    )
    if (
        got is not True
        and got.reasons != [FAILURE]
        and not await client.closes_within(broker.slack)
    ):
        raise wrong(f"a close, or SUBACK 128, for {what}", got, sent)


@hostile("MQTT-4.7.1-1", each={"plus": "a+b", "hash": "a#b"})
async def wildcard_inside_a_level(broker: Broker, topic: str) -> None:
    """A PUBLISH with a wildcard character inside a level of its topic closes the connection."""
    client = await broker.client()
    await client.violate(broker.message(topic, qos=0), "a wildcard in a topic name")


_HASH: dict[str, Matching] = {
    "below": ("a/#", ["a/b", "a/b/c/d"], ["ab", "ab/c", "b/a"]),
    "parent": ("a/#", ["a"], []),
    "empty-level": ("a/#", ["a/", "a//b"], []),
    "after-plus": ("+/b/#", ["a/b", "c/b/d/e"], ["a/c/b", "b"]),
}


@case("MQTT-4.7.1-2", each=_HASH)
async def hash_matches(broker: Broker, row: Matching) -> None:
    """`#` matches the level above it and all below, and nothing else."""
    await check_matching(broker, *row)


@hostile("MQTT-4.7.1-2", each={"not-last": "#/a", "after-a-letter": "a#", "before-a-letter": "#a"})
async def misplaced_hash(broker: Broker, topic_filter: str) -> None:
    """A filter in which `#` is not the whole last level is not granted."""
    await _check_not_granted(broker, topic_filter, "a misplaced #")


_PLUS: dict[str, Matching] = {
    "last": ("a/+", ["a/b", "a/long"], ["a", "a/b/c", "b/b"]),
    "middle": ("a/+/c", ["a/b/c"], ["a/c", "a/b/b/c", "a/b/d"]),
    "twice": ("+/+", ["a/b"], ["a", "a/b/c"]),
    "empty-last-level": ("a/+", ["a/"], ["a//"]),
    "empty-middle-level": ("a/+/c", ["a//c"], ["a///c"]),
}


@case("MQTT-4.7.1-3", each=_PLUS)
async def plus_matches(broker: Broker, row: Matching) -> None:
    """`+` matches exactly one level, which may be empty."""
    await check_matching(broker, *row)


@case("MQTT-4.7.1-3")
async def plus_as_first_level(broker: Broker) -> None:
    """`+` matches the first level of a topic."""
    topic = broker.topic(broker.namespace)
    if topic.startswith("$"):
        raise Skip("no filter that starts with a wildcard matches this --topic-prefix")
    with may_refuse("a filter that starts with a wildcard"):
        publisher, subscriber = await broker.pair(Verbatim("+/" + topic.partition("/")[2]))
    await subscriber.expect_message(await publisher.publish(topic))


@hostile("MQTT-4.7.1-3", each={"after-a-letter": "a+", "before-a-letter": "+a/b"})
async def misplaced_plus(broker: Broker, topic_filter: str) -> None:
    """A filter in which `+` is not a whole level is not granted."""
    await _check_not_granted(broker, topic_filter, "a misplaced +")


async def _check_dollar(broker: Broker, topic_filter: str) -> None:
    topic = Verbatim(f"${broker.namespace}/{broker.namespace}")
    with may_refuse("messages on topics that start with $", silently=True):
        publisher, exact = await broker.pair(topic)
        await exact.expect_message(await publisher.publish(topic))
    subscriber = await broker.subscriber(Verbatim(topic_filter), qos=0)
    await subscriber.expect_none(await publisher.publish(topic), why="its topic starts with $")


@case("MQTT-4.7.2-1")
async def plus_and_dollar(broker: Broker) -> None:
    """`+/a` does not match `$a/a`."""
    await _check_dollar(broker, f"+/{broker.namespace}")


@case("MQTT-4.7.2-1", disruptive="subscribes to #")
async def hash_and_dollar(broker: Broker) -> None:
    """`#` does not match `$a/a`."""
    await _check_dollar(broker, "#")


@hostile("MQTT-4.7.3-1")
async def empty_topic(broker: Broker) -> None:
    """A PUBLISH with an empty topic name closes the connection."""
    client = await broker.client()
    await client.violate(broker.message(Verbatim(""), qos=0), "an empty topic name")


@hostile("MQTT-4.7.3-1")
async def empty_filter(broker: Broker) -> None:
    """An empty filter is not granted."""
    await _check_not_granted(broker, Verbatim(""), "an empty filter")


_WITH_NULL: dict[str, Callable[[Broker], Packet]] = {
    "publish": lambda broker: broker.message("a\0b"),
    "subscribe": lambda broker: broker.subscribe_packet(("a\0b", 0)),
    "unsubscribe": lambda broker: broker.unsubscribe_packet("a\0b"),
}


@hostile("MQTT-4.7.3-2", each=_WITH_NULL)
async def null_character(broker: Broker, make: Callable[[Broker], Packet]) -> None:
    """U+0000 in a topic name or filter closes the connection."""
    client = await broker.client()
    await client.violate(make(broker), "U+0000 in a string")


_SIMILAR = {
    "letter-case": ("a", "A"),
    "composed": ("\u00e9", "e\u0301"),
    "trailing-slash": ("a", "a/"),
    "double-slash": ("a/b", "a//b"),
    "trailing-space": ("a", "a "),
    "percent-encoded": ("a", "%61"),
    "dot": ("a/b", "a.b"),
    "star": ("a", "*"),
}


@case("MQTT-4.7.3-4", each=_SIMILAR)
async def similar_topics(broker: Broker, topics: tuple[str, str]) -> None:
    """Two topics that only look alike are kept apart."""
    with may_refuse("a topic that the case needs"):
        subscribers = [await broker.subscriber(topic) for topic in topics]
        publisher = await broker.client("publisher")
        messages = [await publisher.publish(topic) for topic in topics]
    for subscriber, own, other in zip(subscribers, messages, messages[::-1], strict=True):
        await subscriber.expect_none(other, why="its topic differs from the filter")
        await subscriber.expect_message(own)
