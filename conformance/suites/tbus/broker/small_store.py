"""A store with a small limit, as the cases of limits and eviction use it."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from tbus.codec import wire
from tbus.conformance.engine.harness import given
from tbus.conformance.engine.outcome import Breach, Symptom

from ..harness.bus import Bus
from ..harness.client import Client
from ..harness.traffic import REQUEST, Kind
from .steps import EVICTED, ask, store_response


class Store(NamedTuple):
    """An empty store with a small limit, and two clients to fill and empty it."""

    bus: Bus
    publisher: Client
    collector: Client

    async def put(self, *kinds: Kind) -> list[wire.Publish]:
        """Store them in this order. One write keeps the order only within a priority."""
        items = [
            self.publisher.message("t", kind=each, timeout=self.bus.item_timeout) for each in kinds
        ]
        for _, run in itertools.groupby(items, key=lambda item: item.priority):
            await self.bus.store_all(self.publisher, list(run))
        return items

    async def put_response(self, kind: Kind = REQUEST) -> tuple[Client, wire.Publish]:
        """A response for a requester that has left."""
        requester = await self.bus.client("requester")
        await self.collector.subscribe("service")
        with given("REQ-1"):
            seen = await ask(requester, self.collector, kind=kind)
        await requester.go_offline()
        return requester, await store_response(self.bus, self.collector, seen)

    async def collect(self, items: Sequence[wire.Publish], at_least: int = 0) -> list[wire.Publish]:
        """Those of `items` that the store still held."""
        collector = self.collector
        await collector.subscribe("t")
        first_expiry = self.bus.trace.origin + self.bus.item_timeout
        self.bus.check_in_time(first_expiry)
        await self.bus.until(
            collector.link,
            lambda: len(collector.deliveries()) >= at_least or None,
            f"collector gets {at_least} stored items",
        )
        await collector.catch_up(self.publisher)
        payloads = {each.payload for each in collector.deliveries()}
        return [item for item in items if item.payload in payloads]

    async def expect_count(self, items: Sequence[wire.Publish], count: int) -> list[wire.Publish]:
        expected = f"{count} of the {len(items)} items are stored"
        try:
            kept = await self.collect(items, count)
        except Breach as breach:
            if breach.symptom is Symptom.SILENCE and not breach.setup_rule:
                breach.expected, breach.observed = expected, str(len(self.collector.deliveries()))
            raise
        if len(kept) != count:
            raise Breach(expected, str(len(kept)))
        return kept

    async def expect_kept(self, items: Sequence[wire.Publish]) -> None:
        await self.collector.subscribe("t")
        await self.collector.receive_all(items)

    async def expect_eviction_notice(self, request: wire.Publish) -> None:
        await self.publisher.find(wire.Reqack, packet_id=request.packet_id, request_state=EVICTED)


async def limited(bus: Bus, limit: int | str) -> Store:
    publisher, collector = await bus.clients("publisher", "collector")
    await bus.empty_store(publisher, limit=limit)
    return Store(bus, publisher, collector)
