"""A model of what a broker must store and send, as long as its clients avoid FREE behaviour.

Each method does one thing on the bus, and checks what everyone is due. Where a FREE rule leaves a
delivery open, the model looks at what happened, and goes on from there.
"""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from tbus.codec import wire
from tbus.conformance.engine.outcome import Breach

from ...harness.bus import Bus
from ...harness.client import Client
from ...harness.describe import describe
from ...harness.peer import about
from ..steps import DELIVERED


@contextlib.contextmanager
def under(rule: str) -> Iterator[None]:
    """A failure inside breaks this rule, whichever the case is filed under."""
    try:
        yield
    except Breach as breach:
        breach.rule = breach.rule or rule
        raise


@dataclass(eq=False)
class Party:
    """A client id or a neighbour, over all its connections."""

    client: Client
    is_online: bool = True
    filters: list[str] = field(default_factory=list)  # one that was subscribed twice is here twice
    unsure: set[str] = field(default_factory=set)  # ended, unless the broker counts subscriptions
    numbers: set[int] = field(default_factory=set)  # of requests that may be open
    responses: list[wire.Publish] = field(default_factory=list)  # stored for it

    def matches(self, topic: str) -> list[str]:
        return [each for each in self.filters if matches(each, topic)]


@dataclass(eq=False)
class Item:
    """A message or a request, while it is stored or open."""

    sent: wire.Publish
    sender: Party
    # As each connection got it. Only those in `owed_cancel` must be told of a cancel.
    seen: dict[Client, wire.Publish] = field(default_factory=dict)
    owed_cancel: set[Client] = field(default_factory=set)
    was_offered: bool = False  # to a neighbour that asked, after which keeping it is a SHOULD

    @property
    def topic(self) -> str:
        return str(self.sent.topic)


def matches(topic_filter: str, topic: str) -> bool:
    stem = topic_filter.removesuffix(wire.WILDCARD)
    return topic == topic_filter or (stem != topic_filter and topic.startswith(stem))


class Model:
    def __init__(self, bus: Bus, witness: Client, parties: list[Party]) -> None:
        self.bus = bus
        self.witness = witness
        self.parties = parties
        self.stored: list[Item] = []
        self.requests: list[Item] = []

    def online(self, *, neighbours: bool) -> list[Party]:
        return [
            each
            for each in self.parties
            if each.is_online and each.client.is_neighbour == neighbours
        ]

    @property
    def store_size(self) -> int:
        return len(self.stored) + sum(len(each.responses) for each in self.parties)

    # Subscriptions

    async def subscribe(self, party: Party, name: str) -> None:
        client, topic_filter = party.client, party.client.topic(name)
        await client.send(sent := client.subscription(name))
        is_again = topic_filter in party.filters
        with under("SUB-8" if is_again else "SUB-1"):
            await client.acknowledged([sent])
        party.filters.append(topic_filter)
        with under("MESH-6"), about(sent):
            for neighbour in self.online(neighbours=True):
                await neighbour.client.find(wire.Subscribe, topic_filter=topic_filter)
        due = [item for item in self.stored if matches(topic_filter, item.topic)]
        if any(item.sender is party for item in due):  # which MSG-8 lets the broker withhold
            await self._catch_up(party, [party])
            due = [item for item in due if item.sender is not party or client.has(item.sent)]
        for item in due:
            with under("MESH-10" if item.was_offered else "STORE-1"):
                await self._receive(party, item)
            self.stored.remove(item)
        with under("STORE-8"):
            in_order = sorted(due, key=lambda item: not item.sent.priority)
            client.check_order([item.seen[client] for item in in_order])

    async def unsubscribe(self, party: Party, name: str) -> None:
        client, topic_filter = party.client, party.client.topic(name)
        count = party.filters.count(topic_filter)
        await client.send(sent := client.unsubscription(name))
        with under("SUB-8" if topic_filter in party.unsure else "SUB-6"):
            await client.acknowledged(
                [sent], 0 if count else wire.UnsubackReason.NO_SUBSCRIPTION_EXISTED
            )
        party.filters = [each for each in party.filters if each != topic_filter]
        for item in self.requests:
            item.owed_cancel.discard(client)
        if count > 1:  # so that what follows does not rest on a SHOULD
            party.unsure.add(topic_filter)
            await self.unsubscribe(party, name)
            party.unsure.discard(topic_filter)

    async def fetch(self, neighbour: Party, name: str) -> None:
        client = neighbour.client
        await client.send(client.subscription(name))
        for item in self.stored:
            if matches(client.topic(name), item.topic):
                with under("MESH-10" if item.was_offered else "MESH-6"):
                    await self._receive(neighbour, item)
                item.was_offered = True
        await self._catch_up(neighbour)

    # Messages and requests

    async def publish(
        self, party: Party, packets: Sequence[wire.Publish], *, in_bulk: bool
    ) -> None:
        client = party.client
        await (client.send(wire.Bulk(packets=[*packets])) if in_bulk else client.send(*packets))
        # A sender may not get its own, and a request may go to any one subscriber.
        undecided = [
            each
            for each in self.online(neighbours=False)
            if any(
                each.matches(str(sent.topic)) and (sent.request or each is party)
                for sent in packets
            )
        ]
        await self._catch_up(party, undecided)
        for sent in packets:
            item = Item(sent, party)
            is_heard = await self._deliver(item)
            if client.is_neighbour:
                await self._check_acknowledgement(item, is_heard)
            else:
                await self._forward_and_store(item, is_heard)
            if sent.request and (is_heard or not client.is_neighbour):
                assert sent.packet_id is not None
                party.numbers.add(sent.packet_id)
                self.requests.append(item)

    async def _deliver(self, item: Item) -> bool:
        sent, sender = item.sent, item.sender
        matching = [each for each in self.online(neighbours=False) if each.matches(item.topic)]
        others = [each for each in matching if each is not sender]

        def takers() -> list[Party] | None:
            return [each for each in matching if each.client.has(sent)] or None

        with under(
            "MESH-2" if sender.client.is_neighbour else "REQ-1" if sent.request else "MSG-1"
        ):
            if sent.request and others:
                with about(sent):
                    expected = f"a matching subscriber gets {describe(sent)}"
                    await self.bus.until(others[0].client.link, takers, expected)
            for party in dict.fromkeys([*(takers() or ()), *(() if sent.request else others)]):
                await self._receive(party, item)
        return bool(item.seen)

    async def _receive(self, party: Party, item: Item) -> None:
        client = party.client
        item.seen[client] = await client.receive(item.sent)
        item.owed_cancel.add(client)
        if len(party.matches(item.topic)) > 1:
            await client.catch_up(self.witness)
            if client.has(item.sent):
                breach = Breach(f"{client.name} gets one copy", f"a second {describe(item.sent)}")
                breach.rule = "SUB-8"
                raise breach

    async def _forward_and_store(self, item: Item, is_heard: bool) -> None:
        is_stored = bool(item.sent.timeout) and not is_heard
        self.stored += [item] * is_stored
        if item.sent.request and is_heard:
            return
        for neighbour in self.online(neighbours=True):
            with under("MESH-5" if item.sent.request else "MESH-2"):
                await self._receive(neighbour, item)
            seen = item.seen[neighbour.client]
            if not seen.request and is_stored != (seen.packet_id is not None):
                expected = "a PacketId on a forwarded message if, and only if, it is stored"
                with under("MESH-3"):
                    raise Breach(expected, describe(seen), sent=item.sent, got=seen)

    async def _check_acknowledgement(self, item: Item, is_heard: bool) -> None:
        client, sent = item.sender.client, item.sent
        if is_heard and sent.request:
            with under("MESH-5"), about(sent):
                await client.find(wire.Reqack, packet_id=sent.packet_id, request_state=DELIVERED)
        elif is_heard and sent.packet_id is not None:
            with under("MESH-4"), about(sent):
                await client.find(wire.Msgack, message_id=sent.packet_id, topic=sent.topic)

    async def acknowledge(self, neighbour: Party, items: Sequence[Item], *, in_bulk: bool) -> None:
        client = neighbour.client
        sent: list[wire.Packet] = [client.acknowledgement(item.seen[client]) for item in items]
        await (client.send(wire.Bulk(packets=sent)) if in_bulk else client.send(*sent))
        self.stored = [item for item in self.stored if item not in items]
        await self._catch_up(neighbour)

    async def respond(self, party: Party, item: Item) -> None:
        response = await party.client.respond(item.seen[party.client])
        self._end(item)
        requester = item.sender
        if requester.is_online:
            has_high_latency = requester.client.is_neighbour or party.client.is_neighbour
            with under("MESH-7" if has_high_latency else "REQ-2"):
                await requester.client.receive(response)
            requester.numbers.discard(response.packet_id or 0)
        else:
            requester.responses.append(response)
            await self._catch_up(party)

    async def cancel(self, item: Item) -> None:
        requester = item.sender
        await requester.client.send(sent := requester.client.cancellation(item.sent))
        self._end(item)
        for party in self.parties:
            if party.is_online and party.client in item.owed_cancel and party is not requester:
                has_high_latency = requester.client.is_neighbour or party.client.is_neighbour
                with under("MESH-8" if has_high_latency else "REQ-4"), about(sent):
                    await party.client.expect_cancel(item.seen[party.client])
        await self._catch_up(requester)
        requester.numbers.discard(sent.packet_id)

    def _end(self, item: Item) -> None:
        self.requests.remove(item)
        if item in self.stored:
            self.stored.remove(item)

    # Connections

    def left(self, party: Party) -> None:
        party.is_online, party.filters = False, []
        if party.client.is_neighbour:  # no rule says what becomes of its requests
            self.requests = [item for item in self.requests if item.sender is not party]

    async def returned(self, party: Party, client: Client, *, clean_start: bool) -> None:
        party.client, party.is_online = client, True
        responses, party.responses = party.responses, []
        if client.is_neighbour:
            return
        if clean_start:
            # Whether it ends those that were delivered is FREE, so their numbers stay taken.
            for item in [each for each in self.requests if each.sender is party]:
                self._end(item)
        else:
            with under("REQ-6"):
                await client.receive_all(responses)
            party.numbers -= {each.packet_id for each in responses}

    # Proof that nothing else came

    async def _catch_up(self, sender: Party, receivers: Sequence[Party] = ()) -> None:
        with under("MESH-2" if sender.client.is_neighbour else "MSG-1"):
            await self.witness.catch_up(sender.client)
            for party in receivers:
                await party.client.catch_up(self.witness)

    def check_nothing_else(self) -> None:
        """Whatever is unread by now was not due."""
        for party in self.parties:
            for packet in party.client.deliveries():
                copies = [each for each in party.client.taken if each.payload == packet.payload]
                breach = Breach(
                    f"{party.client.name} gets {'it once' if copies else 'nothing more'}",
                    describe(packet),
                    got=packet,
                )
                breach.rule = _rule_of_stray(party, packet)
                raise breach
            # Some packets are allowed without being due, and must not answer a later wait.
            inbox = party.client.link.inbox
            inbox[:] = [each for each in inbox if isinstance(each, wire.Disconnect)]

    async def check_the_end(self) -> None:
        """Everything that should be stored is, and nothing else."""
        for party in (*self.online(neighbours=False), *self.online(neighbours=True)):
            await party.client.catch_up(self.witness)
        self.check_nothing_else()
        self.parties.append(auditor := Party(await self.bus.client("auditor")))
        await self.subscribe(auditor, wire.WILDCARD)
        await auditor.client.catch_up(self.witness)
        self.check_nothing_else()
        await self.unsubscribe(auditor, wire.WILDCARD)


def _rule_of_stray(party: Party, packet: wire.Publish) -> str:
    if packet.response:
        return "REQ-2"
    if party.client.is_neighbour:
        return "MESH-5" if packet.request else "MESH-2"
    return "STORE-1" if packet.timeout and party.matches(str(packet.topic)) else "MSG-1"
