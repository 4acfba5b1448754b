"""OP-13 to OP-16: where inputs come from, and how results leave."""

from tbus.codec import wire
from tbus.conformance.engine.case import Stage
from tbus.conformance.engine.outcome import Breach
from tbus.spec.protocols.tbus.extensions.operators import KEYWORD, NO_INPUT, PARTICIPANTS

from ...harness.bus import Bus
from ...harness.describe import describe
from ...harness.traffic import Verbatim
from ...registry import case
from .steps import capability, expect_refusal, operator_filter, publish, watch

# The matching part, then its name with the keyword, and with participants in either order.
_NAMES = {
    "plus": ("t/+", "t/$A", "t/a;b", "t/b;a"),
    "hash": ("#", "$A", "t/a;t/b", "t/b;t/a"),
    "list": ("+/a;b;c", "$A/a;b;c", "t/a;b;c"),
}


@case("OP-13", each=_NAMES, inferred=True)
async def result_topic(bus: Bus, row: tuple[str, ...]) -> None:
    """A result is a plain message, named as the capabilities say."""
    part, with_keyword, *with_participants = row
    naming = capability(bus, "result_topics")
    if naming not in (KEYWORD, PARTICIPANTS):
        raise Breach(f"result_topics is {KEYWORD} or {PARTICIPANTS}", repr(naming))
    watcher = await watch(bus, "$MAX", part)
    await publish(await bus.client(), "a=1 b=2")
    await watcher.next_result()
    result = await watcher.next_result()
    names = [with_keyword] if naming == KEYWORD else with_participants
    topics = [operator_filter(watcher.client, "$MAX", name) for name in names]
    if result.topic not in topics or result.request:
        raise Breach(f"a plain message on {topics[0]!r}", describe(result))


@case("OP-14", stored=1, inferred=True)
async def forged_result(bus: Bus) -> None:
    """What a client publishes under a result's topic reaches nobody, now or later."""
    forger = await bus.client("forger")
    await bus.store(forger, operator_filter(forger, "$MIN", "t/a"), b"-1")
    watcher = await watch(bus, "$MIN", "t/a")
    await forger.publish(watcher.filter, b"-2")
    await forger.request(watcher.filter, b"-3", timeout=1)
    await publish(forger, "a=7")
    await watcher.expect(7)


@case("OP-15", stored=1)
async def request_is_no_input(bus: Bus) -> None:
    """A request on a matching topic is no reading."""
    watcher, publisher = await watch(bus, "$SUM"), await bus.client()
    await publisher.request("t/a", b"100", timeout=1)
    await publish(publisher, "b=1")
    await watcher.expect(1)


@case("OP-15", stored=1)
async def stored_message_is_no_input(bus: Bus) -> None:
    """A message that was stored before the subscription is no reading."""
    publisher = await bus.client()
    await bus.store(publisher, "t/a", b"100")
    watcher = await watch(bus, "$GT;0")
    await publish(publisher, "b=1")
    await watcher.expect(1)


@case("OP-15", stored=1, disruptive="needs a broker on which nobody subscribes to '#'")
async def input_is_stored(bus: Bus) -> None:
    """A message that only an operator has read is stored."""
    watcher, publisher = await watch(bus, "$GT;0"), await bus.client()
    item = await bus.store(publisher, "t/a", b"5")
    await watcher.expect(5)
    await (await bus.subscriber("t/a", name="latecomer")).receive(item)


@case("OP-15")
async def brokers_topics_are_no_input(bus: Bus) -> None:
    """`$SYS` and `$memoryLimit` cannot be named, and a first `+` skips `$` topics."""
    watcher, publisher = await watch(bus, "$GT;0"), await bus.client()
    for first in (*NO_INPUT, "$AVG"):
        await expect_refusal(watcher.client, f"$MAX/{first}/{bus.namespace}")
    await watcher.client.subscribe(Verbatim(f"$GT;0/+/{bus.namespace}"))
    await publisher.publish(Verbatim(f"${bus.namespace}/{bus.namespace}"), b"1")
    await publisher.publish(Verbatim(f"{bus.namespace}/{bus.namespace}"), b"2")
    await watcher.expect(2)


@case("OP-16", stage=Stage.MESH)
async def neighbours_readings_count_once(bus: Bus) -> None:
    """A neighbour's messages are inputs, also a stored one, but not when it comes again."""
    watcher, neighbour = await watch(bus, "$TMPSUM;00:01:00"), await bus.neighbour()
    stored = neighbour.message("t/a", b"10", timeout=bus.item_timeout, packet_id=7)
    await neighbour.send(neighbour.message("t/a", b"1"), stored, stored)
    await publish(neighbour, "a=1")
    await watcher.expect(1, 11, 12)
    await neighbour.catch_up(watcher.client)
    for packet in filter(watcher.is_result, neighbour.unread(wire.Publish)):
        raise Breach("the neighbour gets no result", describe(packet))
