"""Values and steps that the cases of several rules share."""

import time
from collections.abc import Callable

from tbus.conformance.engine.harness import given
from tbus.conformance.engine.outcome import Breach, Skip

from ..harness.bus import Bus, difference, keys_of
from ..harness.messages import dotted, elements, encode, overlap, wire
from ..harness.node import Keys, Node, Subscription
from ..registry import Feature

SUB_IDS = 0, 1, 255, 256, 65_536, 2**31 - 1, 2**31, 2**32 - 1
PRIORITIES = -32_768, -256, -1, 0, 1, 255, 256, 32_767
INVALID_TOPICS = {
    "empty": [""],
    "star-inside": elements("tbc.*.b"),
    "star-in-a-word": elements("tbc.b*"),
    "space": elements("tbc.a b"),
    "dot-in-a-word": ["tbc", "a.b", ""],
}
# Subscriptions that differ in each way that matters to matching, and topics to try them on.
TREE = "*", "a", "a.*", "a.b", "a.b.*", "a.b.c", "a.b.c.d.*", "a.bc", "ab.*", "A.b", "b.a", "c.b"
TOPICS = "", "a", "a.b", "a.b.c", "a.b.c.d.e", "a.b.x", "a.bc", "a.bcd", "ab", "A.b", "b", "x.y"


async def plant(bus: Bus) -> None:
    """`TREE`, for signals from one node, and in part for requests from another."""
    one, other = await bus.node(), await bus.node()
    for number, topic in enumerate(TREE):
        await one.subscribe(topic)
        if number % 3 != 1:
            await other.subscribe(topic, request=True, sub_id=100 + number)


def _cut_short(subscription: Subscription) -> None:
    subscription.node.send(encode(subscription.asked)[:9])
    subscription.node.leave()


def _with_error(subscription: Subscription) -> None:
    subscription.node.send(wire.Error(message="going away"))
    subscription.node.leave()


Ending = Callable[[Subscription], None]
LEAVINGS: dict[str, Ending] = {
    "close": lambda it: it.node.leave(),
    "reset": lambda it: it.node.leave(reset=True),
    "inside-a-message": _cut_short,
    "error": _with_error,
}
ENDINGS: dict[str, Ending] = {"unsubscribe": lambda it: it.node.unsubscribe(it), **LEAVINGS}


async def end(bus: Bus, subscription: Subscription, ending: Ending) -> None:
    """End it, and wait until a Lookup shows that."""
    ending(subscription)
    with given("DIR-14" if subscription.node.closed else "DIR-13"):
        await bus.until_gone(subscription)


class Watcher:
    """A node with a Cache, which the directory has to keep current."""

    def __init__(self, node: Node, covered: str) -> None:
        self.node, self.covered = node, covered

    async def expect_current(self) -> None:
        """Once the directory is known to have made a change."""
        bus, node = self.node.bus, self.node
        bus.used.add(Feature.UPDATES)
        bus.check_in_time(node.cached_until)
        try:
            await bus.until(node, lambda: self.is_current() or None, "an update")
        except Breach as breach:
            if not (node.closed or node.malformed or self.is_current()):
                breach.expected = "updates that leave the cache with just what is in force"
                breach.observed = difference(self._cached(), bus.owed(self.covered))
            raise

    def is_current(self) -> bool:
        return self._cached() == self.node.bus.owed(self.covered)

    def _cached(self) -> Keys:
        return keys_of(it for it in self.node.routes if overlap(it[0], self.covered))


async def watch(bus: Bus, topic: str = "t", node: Node | None = None) -> Watcher:
    node = node or await bus.greeted("watcher")
    cache = await node.lookup(topic)
    if node.cached_until < time.monotonic() + bus.slack:
        raise Skip(f"the directory's answers expire too soon for updates (Expire {cache.expire})")
    return Watcher(node, dotted(cache.topic))
