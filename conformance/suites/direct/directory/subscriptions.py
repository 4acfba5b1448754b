"""How a subscription begins and ends."""

import itertools
from dataclasses import replace

from ..harness.bus import Bus
from ..harness.messages import describe, elements, wire, wrong
from ..harness.node import ANSWERS
from ..registry import Feature, case, hostile
from .steps import INVALID_TOPICS, LEAVINGS, SUB_IDS, Ending

_KINDS = {"signal": False, "request": True}


@case("DIR-8", proves=Feature.SUBSCRIBE, clients=1)
async def subscribe_is_acknowledged(bus: Bus) -> None:
    """A plain Subscribe gets a SubAck."""
    await (await bus.node()).subscribe()


@case("DIR-8", each=_KINDS)
async def any_sub_id_from_any_node(bus: Bus, request: bool) -> None:
    """Two nodes use the same SubIDs on one topic, and each Subscribe is answered once."""
    for node in await bus.node(), await bus.node():
        for sub_id in SUB_IDS:
            await node.subscribe(sub_id=sub_id, request=request)
        await node.subscribe("marker", sub_id=7)
        node.expect_no("one answer to each Subscribe", *ANSWERS)


@case("DIR-8", clients=1)
async def many_at_once(bus: Bus) -> None:
    """Forty Subscribes in one write, with every mixture of flags, are each answered once."""
    bus.used.add(Feature.SUBSCRIBE)
    node, names = await bus.node(), ("exclusive", "no_subtopic", "request", "global_")
    mixtures = itertools.cycle(itertools.product((False, True), repeat=len(names)))
    asked = [
        node.subscribe_message(f"t{n}", **dict(zip(names, next(mixtures), strict=True)))
        for n in range(40)
    ]
    node.send(*asked)
    for each in asked:
        await node.acknowledged(each)
    await node.subscribe("marker")
    node.expect_no("one answer to each Subscribe", *ANSWERS)


@case("DIR-8", clients=1, inferred=True)
async def any_valid_topic(bus: Bus) -> None:
    """Topics at each limit of length and depth are accepted."""
    node, longest = await bus.node(), "x" * wire.MAX_ELEMENT_BYTES
    await node.subscribe(".".join([longest] * 4)[: wire.MAX_TOPIC_BYTES - len(bus.topic("")) - 1])
    await node.subscribe(".".join("a" * (wire.MAX_TOPIC_ELEMENTS - 1)))
    await node.subscribe("b." * (wire.MAX_TOPIC_ELEMENTS - 2) + "*")
    await node.subscribe("0._.9z.Z_")


@case("DIR-9", each=_KINDS)
async def subscribe_needs_a_listen(bus: Bus, request: bool) -> None:
    """Without a Listen of its own, a node is refused each time, and is in no answer."""
    await (await bus.node("neighbour")).subscribe()
    node = await bus.greeted()
    await node.expect_refusal("no_listen", request=request, sub_id=7)
    await node.expect_refusal("no_listen", "t.*", request=request, sub_id=8)
    await bus.check_lookup()


@hostile("DIR-10", each=INVALID_TOPICS, clients=1)
async def invalid_topic(bus: Bus, topic: list[str]) -> None:
    """A Subscribe to an invalid topic gets no SubAck."""
    node = await bus.node()
    await node.subscribe()
    await _expect_no_ack(bus, replace(node.subscribe_message("t"), topic=topic))


@hostile("DIR-10", each={"same-topic": "t", "other-topic": "u"}, clients=1)
async def sub_id_in_use(bus: Bus, topic: str) -> None:
    """A Subscribe with a SubID that the node has in force gets no SubAck."""
    node = await bus.node()
    await node.subscribe(sub_id=5)
    await _expect_no_ack(bus, node.subscribe_message(topic, sub_id=5))


async def _expect_no_ack(bus: Bus, asked: wire.Subscribe) -> None:
    node, expected = bus.in_force[0].node, f"a SubErr or a close, for {describe(asked)}"
    node.send(asked)
    answer = await bus.until(node, lambda: node.take(*ANSWERS) or node.closed or None, expected)
    if isinstance(answer, wire.SubAck):
        raise wrong(expected, answer)


@case("DIR-13", proves=Feature.UNSUBSCRIBE)
async def unsubscribe_ends_it(bus: Bus) -> None:
    """After an Unsubscribe, a Lookup no longer lists the subscription."""
    node = await bus.node()
    node.unsubscribe(await node.subscribe())
    await bus.check_lookup()


@case("DIR-13", each={"exact": "t", "wildcard": "t.*"})
async def only_that_one_ends(bus: Bus, topic: str) -> None:
    """Others on the topic, below it or with the same SubID stay, and the SubID is free again."""
    node, other = await bus.node(), await bus.node()
    await other.subscribe(topic, sub_id=2)
    own = [await node.subscribe(it) for it in (topic, topic, topic, "t.u", "t", "t.*")]
    for subscription in own[1], own[0], own[4], own[2], own[5]:
        node.unsubscribe(subscription)
        await bus.check_lookup()
    await bus.check_lookup("t.u")
    again = await node.subscribe(topic, sub_id=2, hold=bus.long_hold)
    await bus.check_lookup()
    node.unsubscribe(again)  # its own Timeout does not count
    await bus.check_lookup()


@case("DIR-13")
async def unknown_one_is_ignored(bus: Bus) -> None:
    """An Unsubscribe with another SubID, another topic or another's subscription does nothing."""
    node, other = await bus.node(), await bus.node()
    await node.subscribe(sub_id=1)
    await other.subscribe(sub_id=2)
    marker = await node.subscribe("marker", sub_id=3)
    for topic, sub_id in ("t", 2), ("t", 257), ("t.*", 1), ("u", 1), ("t.u.v", 1):
        node.send(wire.Unsubscribe(topic=elements(bus.topic(topic)), sub_id=sub_id, timeout=0))
    node.unsubscribe(marker)
    node.send(wire.Unsubscribe(topic=marker.asked.topic, sub_id=3, timeout=0))
    await bus.until_gone(marker)
    await bus.check_lookup()
    await node.subscribe("later", sub_id=4)
    node.expect_no("no answer to an Unsubscribe", *ANSWERS, wire.Error)


@case("DIR-14", proves=Feature.LEAVING)
async def closing_ends_it(bus: Bus) -> None:
    """After its node has closed the connection, a Lookup no longer lists the subscription."""
    node = await bus.node()
    await node.subscribe()
    node.leave()
    await bus.check_lookup()


@case("DIR-14", each=LEAVINGS)
async def any_way_of_leaving(bus: Bus, leave: Ending) -> None:
    """All of the node's subscriptions end, and none of a node with the same SelfID and SubIDs."""
    node, namesake = [await bus.node(self_id=bus.namespace) for _ in range(2)]
    await namesake.subscribe()
    for topic, request in ("t", False), ("t", True), ("t.*", False), ("*", True), ("t.u", True):
        last = await node.subscribe(topic, request=request)
    leave(last)
    await bus.check_lookup()
    await bus.check_lookup("t.u")
