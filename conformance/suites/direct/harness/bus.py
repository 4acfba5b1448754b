"""What a case for a directory is handed: the means to make nodes, and to check its table."""

import time
from collections import Counter
from collections.abc import Iterable

from tbus.common.text import quote
from tbus.conformance.engine.harness import given
from tbus.conformance.engine.outcome import Breach, ServerFull, Symptom

from ..registry import Feature
from .messages import dotted, overlap, wire, wrong
from .node import Keys, Ledger, Node, Subscription

_FIRST_PAUSE, _LONGEST_PAUSE = 0.005, 0.1  # between the Lookups that wait for an end
_SHOWN_KEYS = 3


class Bus(Ledger):
    async def open(self, name: str = "node", self_id: str | None = None) -> Node:
        """A connection that has sent nothing yet."""
        self.used.add(Feature.HELLO)
        usual_id = f"{self.namespace}_{len(self.links)}"
        node = Node(self, name, usual_id if self_id is None else self_id)
        await self.connect(node, self.target.address)
        return node

    async def greeted(self, name: str = "node", self_id: str | None = None) -> Node:
        """A node with an id, and no listener."""
        node = await self.open(name, self_id)
        node.send(node.hello_message())
        with given("DIR-6"):
            first = await self.until(node, lambda: next(iter(node.inbox), None), "SetID")
            if isinstance(first, wire.Error) and self_id is None and self.target.answers_connect:
                raise ServerFull  # it has taken a node just like this one
            if node.take(wire.SetId, version=wire.VERSION) is not first:
                raise wrong(f"first a SetID with version={wire.VERSION}", first)
        return node

    async def node(self, name: str = "node", self_id: str | None = None) -> Node:
        """A node that can be reached."""
        node = await self.greeted(name, self_id)
        node.send(await node.listen_message())
        return node

    def close(self) -> None:
        for link in self.links:
            link.close()
            if isinstance(link, Node) and link.joining:
                link.joining.cancel()
        self.ports.close()

    async def ask(self, topic: str = "t") -> tuple[str, Node]:
        """What the answer to a Lookup covers, and the new node whose `routes` hold it."""
        asker = await self.greeted("asker")
        cache = await asker.lookup(topic)
        asker.close()
        return dotted(cache.topic), asker

    async def check_lookup(self, topic: str = "t") -> list[wire.RplSub]:
        """A Lookup lists what is in force. What has ended may take a reply's time to go."""
        deadline, pause = time.monotonic() + self.wait_seconds(None) + self.slack, _FIRST_PAUSE
        while True:
            is_late = time.monotonic() > deadline
            covered, asker = await self.ask(topic)
            listed, owed = keys_of(asker.routes), self.owed(covered)
            if listed == owed:
                return [
                    it for key, it in asker.routes.items() if overlap(key[0], self.topic(topic))
                ]
            is_lagging = owed <= listed <= owed + self.ended
            if is_late or not is_lagging:
                symptom = Symptom.MISTIMED if is_lagging else Symptom.WRONG
                expected = f"an answer for {quote(covered, 60)} with just what is in force"
                raise Breach(expected, difference(listed, owed), symptom)
            await self.sleep_until(time.monotonic() + (pause := min(2 * pause, _LONGEST_PAUSE)))

    async def lose(self, node: Node, *, reset: bool = False) -> float:
        """End its connection, and wait until the directory has noticed. Gives the moment."""
        marker = await node.subscribe(f"marker{len(self.links)}")
        left_at = time.monotonic()
        node.leave(reset=reset)
        with given("DIR-14"):
            await self.until_gone(marker)
        return left_at

    async def until_gone(self, ended: Subscription, after: float = 0) -> float:
        """Until no Lookup lists it, which may take `after` seconds more than a reply.

        Gives the last moment at which it is known to have been there, or 0.
        """
        deadline = time.monotonic() + after + self.wait_seconds(None) + self.slack
        seen_at, pause = 0.0, _FIRST_PAUSE
        while True:
            asked_at = time.monotonic()
            covered, asker = await self.ask(f".{ended.topic.removesuffix('.*')}")
            if keys_of(asker.routes)[ended.key] <= self.owed(covered)[ended.key]:
                return seen_at
            if (seen_at := asked_at) > deadline:
                listed = next(it for key, it in asker.routes.items() if key[:2] == ended.key)
                raise wrong("no RplSub for a subscription that has ended", listed, Symptom.MISTIMED)
            await self.sleep_until(time.monotonic() + (pause := min(2 * pause, _LONGEST_PAUSE)))


def keys_of(routes: Iterable[tuple[str, int, str]]) -> Keys:
    return Counter((topic, sub_id) for topic, sub_id, _ in routes)


def difference(listed: Keys, owed: Keys) -> str:
    parts = {"lacks": owed - listed, "also has": listed - owed}
    return "one that " + " and ".join(
        f"{verb} " + ", ".join(f"{quote(t, 60)} (SubID {n})" for t, n in [*keys][:_SHOWN_KEYS])
        for verb, keys in parts.items()
        if keys
    )
