"""A simulated node: its connection to the directory, and what it has been told there."""

import asyncio
import contextlib
import itertools
import time
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

from tbus.common.address import Address
from tbus.conformance.engine.harness import given
from tbus.conformance.engine.outcome import Breach, Skip
from tbus.conformance.engine.target import Target
from tbus.conformance.transport.listener import Listener

from ..registry import Feature
from .base import DirectoryHarness
from .link import Link
from .messages import (
    Message,
    covers,
    describe,
    dotted,
    elements,
    on_wire,
    overlap,
    ticks,
    wire,
    wrong,
)

_FROM_DIRECTORY = (
    *(wire.SetId, wire.ReverseRelay, wire.SubAck, wire.SubErr),
    *(wire.RplSub, wire.RplUnsub, wire.Cache, wire.ReplyExact),
)
ANSWERS = wire.SubAck, wire.SubErr

Keys = Counter[tuple[str, int]]  # of subscriptions: the topic and the SubID


@dataclass(eq=False)
class Subscription:
    node: "Node"
    asked: wire.Subscribe
    ack: wire.SubAck

    @property
    def topic(self) -> str:
        return dotted(self.asked.topic)

    @property
    def key(self) -> tuple[str, int]:
        return self.topic, self.asked.sub_id


class Ledger(DirectoryHarness):
    """What the directory's table should hold, by what the case's nodes have done."""

    def __init__(self, target: Target, *, careful: bool = False) -> None:
        super().__init__(target, careful=careful)
        self.in_force: list[Subscription] = []
        self.ended: Keys = Counter()  # the directory may need a moment to notice

    def end(self, *subscriptions: Subscription) -> None:
        for each in subscriptions:
            self.in_force.remove(each)
            self.ended[each.key] += 1

    def owed(self, covered: str) -> Keys:
        return Counter(it.key for it in self.in_force if overlap(it.topic, covered))


class Node(Link):
    def __init__(self, bus: Ledger, name: str, self_id: str) -> None:
        super().__init__(bus, name, *_FROM_DIRECTORY)
        self.bus = bus
        self.self_id = self_id
        self.client_id: list[str] = []
        self.port = 0
        self.takes_relay = True  # when it is offered, which a directory may do to any node
        self.offer: wire.ReverseRelay | None = None
        self.joining: asyncio.Task[None] | None = None
        # Its cache, by topic, SubID and Remote.
        self.routes: dict[tuple[str, int, str], wire.RplSub] = {}
        self.cached_until = 0.0
        self._numbers = itertools.count(1)

    @property
    def has_set_id(self) -> bool:
        return wire.SetId.TYPE in self.types_seen

    def is_foreign(self, message: Message) -> bool:
        if not isinstance(message, wire.RplSub | wire.RplUnsub):
            return False
        if message.topic[0] == "*":
            return message.sub_id != self.bus.wildcard_id
        return message.topic[0].lower() != self.bus.namespace

    def receive(self, message: Message) -> None:
        super().receive(message)
        match message:
            case wire.RplSub(topic=topic, sub_id=sub_id, remote=remote):
                self.routes[dotted(topic), sub_id, repr(remote)] = message
            case wire.RplUnsub(topic=topic, sub_id=sub_id, remote=remote):
                self.routes.pop((dotted(topic), sub_id, repr(remote)), None)
            case wire.SetId():
                self.client_id = message.client_id
            case wire.ReverseRelay():
                self.offer = message
                if self.takes_relay and not self.joining:
                    self.joining = asyncio.create_task(self._join_in_background())

    def complain(self, words: str) -> None:
        super().complain(words)
        self.bus.wire_faults.append(words)

    # Connecting

    def hello_message(self) -> wire.ClientHello:
        return wire.ClientHello(version=wire.VERSION, self_id=self.self_id)

    async def listen_message(self, port: int | None = None, host: str = "") -> wire.Listen:
        """By default with a port that accepts connections, and its true address."""
        own = self.ends.suite
        if port is None:
            port = (await self.bus.ports.listening(own.host, Listener().protocol)).port
        self.port, is_ipv6 = port, ":" in own.host
        seen = on_wire(Address(host or own.host, own.port))
        return wire.Listen(ipv4=not is_ipv6, ipv6=is_ipv6, tcp=True, port=port, self_address=seen)

    async def join_relay(self, **changes: Any) -> Link:
        assert self.offer
        relay = await self.bus.call(self.offer.relay_address, "relay", wire.Signal, wire.Request)
        hello = wire.RelayHello(client_id=self.client_id, relay_id=self.offer.relay_id)
        relay.send(replace(hello, **changes))
        return relay

    async def _join_in_background(self) -> None:
        with contextlib.suppress(Breach, Skip):  # its Subscribes then show it
            (await self.join_relay()).may_be_closed = True

    # Subscribing

    def subscribe_message(self, topic: str, hold: float = 0, **fields: Any) -> wire.Subscribe:
        """One that is to be held is for requests."""
        usual = {"sub_id": next(self._numbers), "priority": 0, "request": hold > 0}
        whole = elements(self.bus.topic(topic))
        return wire.Subscribe(topic=whole, **{"timeout": ticks(hold), **usual, **fields})

    async def answer_to(self, asked: wire.Subscribe, within: float | None = None) -> Message:
        patience = within or self.bus.wait_seconds(None) + wire.PROBE_SECONDS
        answer = await self.expect(*ANSWERS, sub_id=asked.sub_id, within=patience)
        if isinstance(answer, wire.SubErr) and answer.server_fail:
            raise Skip(f"the directory is full: {describe(answer)}")
        if isinstance(answer, wire.SubErr) and answer.no_listen and self.joining:
            raise Skip("the directory cannot reach the suite, nor the suite its relay")
        return answer

    async def acknowledged(self, asked: wire.Subscribe) -> Subscription:
        if isinstance(answer := await self.answer_to(asked), wire.SubErr):
            raise wrong(f"a SubAck for {describe(asked)}", answer)
        self.bus.in_force.append(subscription := Subscription(self, asked, answer))
        return subscription

    async def subscribe(self, topic: str = "t", hold: float = 0, **fields: Any) -> Subscription:
        self.bus.used.add(Feature.SUBSCRIBE)
        self.send(asked := self.subscribe_message(topic, hold, **fields))
        with given("DIR-8"):
            return await self.acknowledged(asked)

    async def expect_refusal(self, flag: str, topic: str = "t", **fields: Any) -> None:
        self.bus.used.add(Feature.SUBSCRIBE)
        self.send(asked := self.subscribe_message(topic, **fields))
        if not getattr(answer := await self.answer_to(asked), flag, False):
            raise wrong(f"a SubErr with {flag} for {describe(asked)}", answer)

    def unsubscribe(self, subscription: Subscription, hold: float = 0) -> None:
        self.bus.used.add(Feature.UNSUBSCRIBE)
        asked = subscription.asked
        self.send(wire.Unsubscribe(topic=asked.topic, sub_id=asked.sub_id, timeout=ticks(hold)))
        if not hold:
            self.bus.end(subscription)

    def leave(self, *, reset: bool = False) -> None:
        self.bus.used.add(Feature.LEAVING)
        self.close(reset=reset)
        self.bus.end(*(it for it in self.bus.in_force if it.node is self and not it.asked.timeout))

    # Asking

    async def lookup(self, topic: str) -> wire.Cache:
        """The answer is in `routes`, and `cached_until` is the soonest that it may expire."""
        self.bus.used.add(Feature.LOOKUP)
        asked_at, whole = time.monotonic(), self.bus.topic(topic)
        self.send(wire.Lookup(topic=elements(whole)))
        with given("DIR-18"):
            cache: wire.Cache = await self.expect(wire.Cache)
            if not covers(dotted(cache.topic), whole):
                raise wrong(f"a Cache that covers {whole}", cache)
        self.cached_until = asked_at + cache.expire / wire.TICKS_PER_SECOND
        return cache

    def ask_exact(self, topic: str = "t", wait: float = 0, **fields: Any) -> wire.LookupExact:
        self.bus.used.add(Feature.EXACT_LOOKUP)
        usual: dict[str, Any] = {"corr_id": next(self._numbers), "max": 0, "request": True}
        usual["timeout"] = ticks(wait)
        self.send(
            asked := wire.LookupExact(topic=elements(self.bus.topic(topic)), **usual | fields)
        )
        return asked

    async def matches(
        self, asked: wire.LookupExact, within: float | None = None
    ) -> list[wire.Match]:
        """Those of the answer that are the case's own."""
        with given("DIR-24"):
            reply = await self.expect(wire.ReplyExact, corr_id=asked.corr_id, within=within)
            if reply.topic != asked.topic:
                raise wrong(f"the topic of {describe(asked)}", reply)
        ports = self.bus.ports.numbers
        own = [it for it in reply.matches if it.prefix_n or it.remote.port in ports]
        if len(own) < len(reply.matches) and (asked.max or asked.timeout):
            raise Skip("another node provides every topic, with *")
        return own
