"""The oracle's connections: sending a step's bytes, and knowing when all its effects have come."""

import asyncio
import contextlib
import itertools
import math
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from tbus.codec import wire
from tbus.conformance.engine.outcome import Breach, Inconclusive, Symptom
from tbus.conformance.suites.tbus.harness.bus import Bus
from tbus.conformance.suites.tbus.harness.client import Client
from tbus.conformance.suites.tbus.harness.describe import describe
from tbus.conformance.suites.tbus.harness.target import TBusTarget
from tbus.conformance.suites.tbus.harness.traffic import Verbatim
from tbus.conformance.transport.listener import Listener

from ...engine.outcome import Coverage, Observation, PlayMode, Violation
from ..script import Script, Step, spelled_out
from .state import Item, Key, Peer
from .store import Store

T = TypeVar("T")

_CAREFUL_TIMEOUT = 60
_CUT_PAUSE = 0.001
_BYTES_A_PACKET = 500  # what a packet costs a broker, as if it were so much more payload
_NEIGHBOUR_IDS = 200


class Session(Bus):
    def __init__(
        self, target: TBusTarget, script: Script, coverage: Coverage, mode: PlayMode
    ) -> None:
        super().__init__(target, careful=mode.short_wait is None)
        self.mode = mode
        self._short_wait = mode.short_wait or 0
        self.plain_namespace = self.namespace
        if script.dollar:
            self.namespace = wire.SYSTEM_TOPIC_PREFIX + self.namespace
        self.script = script
        self.coverage = coverage
        self.peers_by_name: dict[str, Peer] = {}
        self.items: list[Item] = []
        self.requests: list[Item] = []
        self.model_store = Store()
        self.story: list[str] = []  # a line for each step that was played
        self.observations: list[Observation] = []
        self.just_published: list[Item] = []  # what the current step has published
        self.unclaimed: dict[Client, dict[Key, list[wire.Publish]]] = {}
        self.is_over = False  # the rules no longer say what state the broker is in
        self.sure_until = math.inf  # when the first item that is taken to be alive may expire
        self.rounds: int | None = None  # how far the current workload has come
        self.hears_bad_traffic = False
        self.needs_clean_up = True  # until the script has ended as the oracle expected
        self.began = time.monotonic()
        self._marker_topic = f"{target.topic_prefix}{self.namespace}~"
        self._markers = itertools.count(1)
        self._bystander: Client | None = None

    @property
    def item_timeout(self) -> int:
        return _CAREFUL_TIMEOUT if self.careful else self.target.item_timeout

    @property
    def slack(self) -> float:
        return super().slack if self.careful else self._short_wait + 3 * self.target.round_trip

    def wait_seconds(self, within: float | None) -> float:
        if self.careful:
            return super().wait_seconds(within) + self._busy_seconds
        load = sum(len(item.packet.payload) + _BYTES_A_PACKET for item in self.just_published)
        return self.reply_seconds(load) - self.target.timeout + self._busy_seconds

    @property
    def _busy_seconds(self) -> float:
        """What a slow broker needs for the current step and its markers, twice over."""
        pace = self.target.pace
        return 2 * pace.is_slow * pace.packet_seconds * (len(self.just_published) + 4)

    @property
    def bystander(self) -> Client:
        """A healthy client that no step touches. It carries the markers."""
        assert self._bystander
        return self._bystander

    def _unique(self, name: str) -> str:
        return name if name in self.peers_by_name else super()._unique(name)

    def is_ours(self, text: str) -> bool:
        return self.plain_namespace in text.lower()

    def online(self, *, neighbours: bool | None = None) -> list[Peer]:
        connected = [peer for peer in self.peers_by_name.values() if peer.client]
        return [peer for peer in connected if neighbours in (None, peer.is_neighbour)]

    def topic(self, name: str) -> str:
        return self.bystander.topic(spelled_out(name))

    # Bookkeeping

    def tell(self, line: str) -> None:
        self.story.append(line)

    def observe(self, rule: str | None, what: str, value: object) -> None:
        self.observations.append(Observation(rule, f"step {len(self.story)}: {what}", value))

    def reach(self, lifecycle: str, state: str, event: str) -> None:
        self.coverage.transitions.add((lifecycle, state, event))

    def advance(self, request: Item, event: str, state: str) -> None:
        self.reach("request", request.state, event)
        request.state = state

    @contextlib.contextmanager
    def checking(self, rule: str, check: str) -> Iterator[None]:
        self.coverage.rules.add(rule)
        try:
            yield
        except Breach as breach:
            raise Violation(rule, check, breach) from None

    def require(
        self, holds: object, rule: str, check: str, expected: str, got: wire.Packet
    ) -> None:
        self.coverage.rules.add(rule)
        if not holds:
            raise Violation(rule, check, Breach(expected, describe(got)))

    def checks_should(self, should: str) -> bool:
        return should not in self.mode.waived

    def require_should(
        self,
        holds: object,
        should: str,
        check: str,
        expected: str,
        observed: str,
        symptom: Symptom = Symptom.WRONG,
    ) -> None:
        """Check a SHOULD rule, unless the broker is already known to break it."""
        if not holds and self.checks_should(should):
            raise Violation(should, check, Breach(expected, observed, symptom))

    async def need(
        self,
        client: Client,
        found: Callable[[], T | None],
        rule: str,
        check: str,
        what: Callable[[], str],
    ) -> T:
        """Wait for `found` to return something. It almost always does so at once."""
        self.coverage.rules.add(rule)
        value = found()
        if value is None:
            acknowledge_now(client.link.transport)
            with self.checking(rule, check):
                value = await self.until(client.link, found, what())
        return value

    # Sending

    async def transmit(self, client: Client, step: Step, *packets: wire.Packet) -> None:
        """Send the packets in the way that the step asks for."""
        pieces = [self._encoded(client, each, step.reorder) for each in packets]
        # MSG-8 lets a broker refuse anything but PUBLISH in a client's BULK.
        may_bulk = client.is_neighbour or isinstance(packets[0], wire.Publish)
        if step.bulk and may_bulk and not isinstance(packets[0], wire.Connect):
            self.coverage.rules.add("MESH-9" if client.is_neighbour else "MSG-5")
            self._reach_packet(client, wire.Bulk.NAME)
            pieces = [self.codec.enclose_bulk(b"".join(pieces))]
            self.story[-1] += ", in a BULK"
        data = b"".join(pieces)
        last = len(data) - len(pieces[-1])
        cuts = sorted({last + cut for cut in step.cuts if 0 < last + cut < len(data)})
        if cuts:
            self.coverage.rules.add("WIRE-2")
            self.story[-1] += f", cut after byte {' and '.join(map(str, cuts))}"
        if len(pieces[-1]) > 0x81:
            self.coverage.rules.add("WIRE-3")
        for packet in packets[:4]:
            self._reach_packet(client, _event_of(packet))
        await client.send_cut(data, cuts, pause=0.02 if self.careful else _CUT_PAUSE)

    def _encoded(self, client: Client, packet: wire.Packet, reorder: int) -> bytes:
        if isinstance(packet, wire.Connect):
            return client.link.login.connect(packet)
        if not (reorder and isinstance(packet, wire.Publish | wire.Reqack | wire.Msgack)):
            return self.codec.encode(packet)
        tree = self.tree_of(packet)
        orders = list(itertools.permutations(tree["properties"].parts))
        if reorder % len(orders):
            self.coverage.rules.add("WIRE-4")
            tree["properties"].parts = list(orders[reorder % len(orders)])
            self.story[-1] += (
                f", properties {' '.join(each.name for each in tree['properties'].parts)}"
            )
        return tree.encode()

    def _reach_packet(self, client: Client, event: str) -> None:
        state = (
            "accepted" if not client.connack else "neighbor" if client.is_neighbour else "client"
        )
        self.reach("connection", state, event)

    # Ordering

    async def open(self) -> None:
        with self.checking("CONN-1", "connack"):
            self._bystander = await self.client("bystander")
        await self.subscribe_to_markers(self._bystander)

    async def subscribe_to_markers(self, client: Client) -> None:
        with self.checking("SUB-1", "suback"):
            await client.subscribe(Verbatim(self._marker_topic))

    async def fence(self, sender: Client | None, *, priority: bool = False) -> None:
        """Return once all that `sender` has caused has reached everyone (MSG-8)."""
        if sender and sender is not self.bystander:
            for each in (True, False) if priority else (False,):
                await self._marker(sender, [self.bystander], priority=each)
        await self._marker(self.bystander, [peer.online for peer in self.online()])
        if time.monotonic() > self.sure_until:
            raise Inconclusive("a Timeout ran out in the middle of a step")
        if self.careful:
            # No rule orders one publisher's packets against another's.
            await asyncio.sleep(self.target.slack)

    async def _marker(
        self, sender: Client, receivers: Sequence[Client], priority: bool = False
    ) -> None:
        stamp = b"(%d)" % next(self._markers)
        marker = wire.Publish(
            topic=self._marker_topic, priority=priority, payload=b"marker%s." % stamp
        )
        sender.link.write(self.codec.encode(marker))
        for client in receivers:
            crosses = sender.is_neighbour or client.is_neighbour
            await self.need(
                client,
                lambda link=client.link: link.take(
                    lambda each: stamp in getattr(each, "payload", b"")
                ),  # type: ignore[misc]
                "MESH-2" if crosses else "MSG-1",
                "marker",
                lambda name=client.name: f"{name} gets {describe(marker)}",  # type: ignore[misc]
            )

    async def settle_bystander(self) -> None:
        """Return once the broker has dealt with all that the bystander sent."""
        if not self.online():
            with self.checking("CONN-1", "connack"):
                other = await self.client("witness")
            await self.subscribe_to_markers(other)
            await self._marker(self.bystander, [other])
            await other.leave()
        else:
            await self.fence(None)

    async def spare_listener(self) -> Listener:
        """Taken in turn from a ring, so that a long time passes before an id is used again."""
        ring = self.target.listeners.ring
        ring.append(ring.popleft() if len(ring) >= _NEIGHBOUR_IDS else await self.listener())
        return ring[-1]

    async def finish(self) -> None:
        """Leave nothing behind in the broker."""
        try:
            if self._bystander and (
                self.model_store.most or self.changed_memory_limit or self.needs_clean_up
            ):
                for peer in self.online():
                    peer.online.may_have_stored = True
                await self.clean_up(stored=True)
        finally:
            self.close()
        if self.target.fails_on_neighbour_loss:
            await asyncio.sleep(0.02)  # it must notice the loss before the next script

    def is_unrelated(self, packet: wire.Packet) -> bool:
        """A marker, or whatever else has a topic that is not one of the script's."""
        topic = getattr(packet, "topic", None) or getattr(packet, "topic_filter", None)
        return topic is not None and f"{self.plain_namespace}/" not in topic.lower()

    async def wait_briefly(self, found: Callable[[], Any]) -> None:
        """For something that only a SHOULD asks, and that is not worth a full wait."""
        await self.poll(lambda: found() or None, self.slack)

    async def wait_as_if_due(self, found: Callable[[], Any]) -> None:
        await self.poll(lambda: found() or None, self.wait_seconds(None) + self.slack)


def acknowledge_now(transport: asyncio.Transport) -> None:
    """A broker with Nagle's algorithm would otherwise wait 40 ms for our delayed ACK."""
    if hasattr(socket, "TCP_QUICKACK") and not transport.is_closing():
        with contextlib.suppress(OSError):
            transport.get_extra_info("socket").setsockopt(
                socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1
            )


def _event_of(packet: wire.Packet) -> str:
    if isinstance(packet, wire.Publish):
        return "REQUEST" if packet.request else "RESPONSE" if packet.response else "MESSAGE"
    return "BROKER_CONNECT" if getattr(packet, "broker_connect", False) else packet.NAME
