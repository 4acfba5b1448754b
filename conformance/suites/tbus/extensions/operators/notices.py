"""OP-19 to OP-23: a result is right, or its subscriber is told that there is none."""

from tbus.codec import wire
from tbus.conformance.engine.harness import judging
from tbus.conformance.engine.outcome import Breach
from tbus.spec.protocols.tbus.extensions.operators import RESUME_PREFIX

from ...harness.bus import Bus
from ...harness.describe import describe
from ...harness.traffic import Verbatim
from ...registry import case
from .steps import Watch, answer_to, computes, is_notice, operator_filter, publish, watch


@case("OP-19", each={"rule": "$GT;0", "last-values": "$SUM", "window": "$TMPSUM;00:01:00"})
async def unreadable_payload_is_told_of(bus: Bus, block: str) -> None:
    """A payload that is no number brings a notice."""
    watcher = await watch(bus, block)
    await publish(await bus.client(), "a=1 a=warm")
    await watcher.expect(1)
    await watcher.expect_notice()


@case("OP-19")
async def statistic_is_withheld_until_it_is_whole(bus: Bus) -> None:
    """There is no sum while a topic's last payload is unreadable, and one again after that."""
    await computes(bus, "$SUM", "a=1 b=warm a=2 b=10", [1, 12])


@case("OP-20", each={"payload": "1,000", "signed": "-12,500"})
async def ambiguous_payload(bus: Bus, text: str) -> None:
    """A comma that may separate thousands gives no reading, and any other still does."""
    await computes(bus, "$NEQ;0", f"a={text} a=0,125 a=1.000", [0.125, 1])


@case("OP-20")
async def ambiguous_argument(bus: Bus) -> None:
    """`$GT;1,000` is refused."""
    client = await bus.client("subscriber")
    answer = await answer_to(client, operator_filter(client, "$GT;1,000", "t"))
    if answer.reason != wire.SubackReason.INVALID_TOPIC_FILTER:
        raise Breach("SUBACK 143 for the argument 1,000", describe(answer))


_PICKED = {
    "field": ("$SUM$FIELD;t", 'a={"t":2,"u":9} b={"t":0.5}', [2, 2.5]),
    "nested": ("$SUM$FIELD;air.1.t", 'a={"air":[{"t":9},{"t":3}]}', [3]),
    "numeric": ("$SUM$NUMERIC", "a=1 b=warm c=2", [1, 3]),
}


@case("OP-21", each=_PICKED)
async def number_is_picked(bus: Bus, row: tuple[str, str, list[float]]) -> None:
    """`$FIELD` takes a number out of JSON, and `$NUMERIC` passes over what is none."""
    with judging():
        await computes(bus, *row)


@case("OP-22")
async def overlapping_filters(bus: Bus) -> None:
    """A client without labels gets no sum of `t/#` under a topic that `t/+` would take."""
    watcher = await watch(bus, "$SUM")
    client, publisher = watcher.client, await bus.client()
    if (await answer_to(client, operator_filter(client, "$SUM", "t/#"))).reason:
        return
    await publisher.publish("t/a/deeper", b"5")
    result = await watcher.next_message("a result or a notice for `t/#`")
    if not is_notice(result) and (result.topic or "").count("/") == watcher.filter.count("/"):
        raise Breach("no number that `t/+` would take for its own", describe(result))


@case("OP-23")
async def window_outlasts_the_connection(bus: Bus) -> None:
    """A window has the readings from before and during its subscriber's absence."""
    watcher, publisher = await watch(bus, "$TMPSUM;00:01:00"), await bus.client()
    await publish(publisher, "a=1")
    await watcher.expect(1)
    await watcher.client.go_offline("close")
    await publish(publisher, "a=2")
    await bus.settle(publisher)
    watcher.client = await bus.reconnect(watcher.client)
    await watcher.client.subscribe(watcher.filter)
    await publish(publisher, "a=4")
    await watcher.expect(7)


@case("OP-23")
async def lost_window_is_told_of(bus: Bus) -> None:
    """A client that resumes a window that the broker does not have gets a notice."""
    client, block = await bus.client("subscriber"), "$TMPSUM;00:01:00"
    watcher = Watch(client, block, operator_filter(client, block, "t/+"))
    await answer_to(client, Verbatim(RESUME_PREFIX + watcher.filter))
    await client.subscribe(watcher.filter)
    await publish(await bus.client(), "a=1")
    await watcher.expect_notice()
