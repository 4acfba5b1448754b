"""Several clients and neighbours do all sorts of things in turn, and a model checks each.

Many bugs need two or three features at once, in an order that no written case has. A walk takes its
steps from a seed, so it is the same on every run. Each uses only some of the features, which makes
those meet more often.
"""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from tbus.codec import wire
from tbus.conformance.engine.case import Stage
from tbus.conformance.engine.outcome import Breach, Depth, Symptom

from ...harness import values
from ...harness.bus import Bus
from ...harness.client import Client
from ...harness.describe import describe
from ...harness.target import GENTLE_STORED_ITEMS
from ...harness.traffic import MESSAGE, Kind
from ...registry import Feature, case
from ..mesh_joining import joined
from ..small_store import Store
from .departures import ENDINGS
from .floods import filled
from .model import Item, Model, Party, under

T = TypeVar("T")

_STEPS, _FEWER_STEPS = 200, 70
_STORE_LIMIT = 8
_MOST_ABSENCES = 3  # each is a wait
_LIFE = 40  # beyond `bus.item_timeout`: a second attempt waits out every grace period
_IN_USE = wire.ConnackReason.CLIENT_ID_IN_USE
_ENDINGS = [each for each in ENDINGS.values() if not (each.by_timer or each.is_hostile)]
# No topic is the parent of a wildcard filter, which SUB-9 leaves FREE.
_TOPICS = "{0}/{1}/{2}", "{0}/{1}/{0}", "{0}/{2}", "{0}/{2}/{1}", "{0}/", "{1}"
_FILTERS = *_TOPICS, "{0}/#", "{0}/{1}/#", "#", "{0}/{1}"


class Walk:
    def __init__(self, model: Model, seed: int, *, stores: bool, may_rejoin: bool) -> None:
        self._model = model
        self._bus = model.bus
        self._random = chance = random.Random(seed)
        words = chance.sample(values.ALL_WORDS, 3) if seed % 2 else list("abc")
        self._topics = [
            each.format(*words) for each in chance.sample(_TOPICS, chance.randint(1, 4))
        ]
        self._filters = [each.format(*words) for each in chance.sample(_FILTERS, 3)] + self._topics
        self._numbers = [1, 2, 3, *chance.sample(values.PACKET_IDS, 2)]
        self._stores = stores
        self._absences = 0
        self._left_open: list[Client] = []
        self._options = {
            name: chance.random() < 0.5 for name in ("priority", "bulk", "sizes", "again")
        }
        steps = [self._subscribe, self._unsubscribe, self._unsubscribe, self._publish]
        features = [
            [self._request, self._request, self._respond, self._cancel],
            [self._reconnect, self._close_late],
            [self._reconnect, self._go_offline, self._request, self._respond],
            [self._publish, self._publish],
        ]
        if model.online(neighbours=True):
            steps += [self._fetch, self._acknowledge, self._publish]
            features += [[self._rejoin]] * may_rejoin
        self._steps = steps + [step for each in features if chance.random() < 0.6 for step in each]

    async def step(self) -> None:
        """Something that can be done just now."""
        steps: Sequence[Callable[[], Awaitable[bool]]] = self._steps
        while not await self._random.choice(steps)():
            pass
        self._model.check_nothing_else()

    def _pick(self, choices: Sequence[T]) -> T | None:
        return self._random.choice(choices) if choices else None

    def _sometimes(self, option: str) -> bool:
        return self._options[option] and self._random.random() < 0.4

    def _client(self) -> Party:
        return self._random.choice(self._model.online(neighbours=False))

    def _sender(self) -> Party:
        neighbour = self._pick(self._model.online(neighbours=True))
        return neighbour if neighbour and self._random.random() < 0.3 else self._client()

    @property
    def _room(self) -> int:
        return _STORE_LIMIT - self._model.store_size if self._stores else 0

    async def _subscribe(self) -> bool:
        party, name = self._client(), self._random.choice(self._filters)
        if party.client.topic(name) in party.filters and not self._options["again"]:
            return False
        await self._model.subscribe(party, name)
        return True

    async def _unsubscribe(self) -> bool:
        party = self._client()
        held = [name for name in self._filters if party.client.topic(name) in party.filters]
        if not held and self._random.random() < 0.9:
            return False
        await self._model.unsubscribe(party, self._random.choice(held or self._filters))
        return True

    def _packet(self, party: Party, *, may_store: bool, number: int | None = None) -> wire.Publish:
        client, topic = party.client, self._random.choice(self._topics)
        kind = Kind(request=number is not None, priority=self._sometimes("priority"))
        if client.is_neighbour and number is not None:
            packet = client.forwarded_request(topic, kind=kind, packet_id=number)
        else:
            is_timed = may_store and self._random.random() < 0.7
            number = number or (
                self._pick(self._numbers) if client.is_neighbour and is_timed else None
            )
            packet = client.message(
                topic, kind=kind, timeout=int(is_timed) or None, packet_id=number
            )
        if packet.timeout or packet.request:
            packet.timeout = self._bus.item_timeout + _LIFE
        return (
            filled(packet, self._random.choice(values.SIZES[:30]))
            if self._sometimes("sizes")
            else packet
        )

    async def _publish(self) -> bool:
        party, count = self._sender(), self._random.choice((1, 1, 2, 3))
        packets = [
            self._packet(party, may_store=position < self._room) for position in range(count)
        ]
        for packet in packets:  # or MSG-8 would leave the order in which they are stored open
            packet.priority = packets[0].priority
        await self._model.publish(party, packets, in_bulk=self._sometimes("bulk"))
        return True

    async def _request(self) -> bool:
        party = self._sender()
        # The broker's own numbers too, which it must not mix up with a client's.
        theirs = [each.packet_id for item in self._model.stored for each in item.seen.values()]
        numbers = [*self._numbers, *filter(None, theirs * 3)]
        number = self._pick([each for each in numbers if each not in party.numbers])
        packet = self._packet(
            party, may_store=True, number=number or max(party.numbers) % 60_000 + 1
        )
        others = (each for each in self._model.online(neighbours=False) if each is not party)
        is_heard = any(each.matches(str(packet.topic)) for each in others)
        if packet.packet_id in party.numbers or not (self._room or is_heard):
            return False
        await self._model.publish(party, [packet], in_bulk=self._sometimes("bulk"))
        return True

    async def _respond(self) -> bool:
        model = self._model
        chances = [
            (party, item)
            for item in model.requests
            for party in model.parties
            if party.is_online and party.client in item.seen and item not in model.stored
            if party is not item.sender and (item.sender.is_online or self._room)
        ]
        if chosen := self._pick(chances):
            await model.respond(*chosen)
        return bool(chosen)

    async def _cancel(self) -> bool:
        if item := self._pick([each for each in self._model.requests if each.sender.is_online]):
            await self._model.cancel(item)
        return bool(item)

    async def _fetch(self) -> bool:
        await self._model.fetch(
            self._random.choice(self._model.online(neighbours=True)),
            self._random.choice(self._filters),
        )
        return True

    async def _acknowledge(self) -> bool:
        neighbour = self._random.choice(self._model.online(neighbours=True))
        known: list[Item] = [item for item in self._model.stored if neighbour.client in item.seen]
        if items := self._random.sample(known, min(len(known), self._random.randint(1, 3))):
            await self._model.acknowledge(neighbour, items, in_bulk=self._random.random() < 0.5)
        return bool(items)

    async def _leave(self, party: Party) -> None:
        ending = self._random.choice(_ENDINGS)
        await party.client.catch_up(self._model.witness)
        self._model.check_nothing_else()
        await ending.end(self._bus, party.client)
        self._left_open += [party.client] * ending.leaves_the_socket_open
        self._model.left(party)

    async def _reconnect(self) -> bool:
        party = self._random.choice([p for p in self._model.parties if not p.client.is_neighbour])
        if party.is_online:
            await self._leave(party)
        clean_start = self._random.random() < 0.3
        with under("CONN-6"):
            client = await self._bus.reconnect(party.client, clean_start=clean_start)
        await self._model.returned(party, client, clean_start=clean_start)
        await self._model.witness.catch_up(client)
        return True

    async def _go_offline(self) -> bool:
        party = self._pick([item.sender for item in self._model.requests]) or self._client()
        if (
            self._absences == _MOST_ABSENCES
            or party not in self._model.online(neighbours=False)[1:]
        ):
            return False
        self._absences += 1
        await self._leave(party)
        await party.client.until_noticed(time.monotonic())
        return True

    async def _close_late(self) -> bool:
        if is_any := bool(self._left_open):
            self._left_open.pop(0).link.close()
            await asyncio.sleep(0.002 + self._bus.target.round_trip)
        return is_any

    async def _rejoin(self) -> bool:
        party = self._random.choice(self._model.online(neighbours=True))
        if self._bus.target.fails_on_neighbour_loss:
            return False
        await self._leave(party)
        client, connack = await self._bus.retry_connect(
            _IN_USE, "neighbour", party.client.id, as_neighbour=True
        )
        if connack.reason != wire.ConnackReason.SUCCESS:
            with under("MESH-1"):
                raise Breach("the neighbour can join again", describe(connack), Symptom.SILENCE)
        await self._model.returned(party, client, clean_start=False)
        await self._model.witness.catch_up(client)
        return True


async def _walk(
    bus: Bus,
    seed: int,
    neighbours: Sequence[Client] = (),
    *,
    stores: bool,
    may_rejoin: bool = False,
) -> Model:
    witness, *clients = await bus.clients("witness", *["client"] * (2 + seed % 3))
    bus.used |= (
        {Feature.STORAGE, Feature.STORED_REQUESTS, Feature.STORED_RESPONSES} if stores else set()
    )
    model = Model(bus, witness, [Party(each) for each in (*clients, *neighbours)])
    walk = Walk(model, seed, stores=stores, may_rejoin=may_rejoin)
    seconds = bus.target.depth_seconds * (0.3 if bus.target.pace.is_slow_or_distant else 4)
    deadline = time.monotonic() + seconds
    steps = bus.target.pace.depth(_STEPS, _FEWER_STEPS) if bus.target.disruptive else _FEWER_STEPS
    for done in range(max(steps, bus.min_depth)):
        if done >= bus.min_depth and time.monotonic() > deadline:
            break
        bus.depth = Depth(done + 1, _STEPS if bus.target.disruptive else steps, "steps")
        bus.check_in_time(bus.trace.origin + _LIFE)
        await walk.step()
    await model.check_the_end()
    return model


def _seeds(first: int, count: int) -> dict[str, int]:
    return {str(position + 1): first + position for position in range(count)}


@case("MSG-1", each=_seeds(100, 4), clients=7, stage=Stage.BANDWIDTH, repeats=_STEPS)
async def mixed_traffic(bus: Bus, seed: int) -> None:
    """Clients subscribe, publish, ask, answer and reconnect, and each gets what it is due."""
    await _walk(bus, seed, stores=False)


@case(
    "STORE-1",
    each=_seeds(200, 8),
    clients=7,
    stage=Stage.BANDWIDTH,
    stored=GENTLE_STORED_ITEMS,
    repeats=_STEPS,
)
async def mixed_traffic_with_storing(bus: Bus, seed: int) -> None:
    """In mixed traffic, what nobody takes is stored, and goes out once."""
    await _walk(bus, seed, stores=True)


@case(
    "MESH-2",
    each=_seeds(300, 10),
    clients=9,
    stage=Stage.STORE,
    stored=1,
    mesh=True,
    repeats=_STEPS,
)
async def mixed_traffic_in_a_mesh(bus: Bus, seed: int) -> None:
    """In mixed traffic with neighbours each gets what it is due, and the store keeps its count."""
    publisher = await bus.client()
    await bus.empty_store(publisher, limit=_STORE_LIMIT)
    neighbours = [await bus.neighbour() for _ in range(1 + seed % 2)]
    model = await _walk(bus, seed, neighbours, stores=True, may_rejoin=True)
    for party in (each for each in model.parties if not each.client.is_neighbour):
        await party.client.leave()
        if party.responses:
            await bus.reconnect(party.client)
    await model.parties[0].client.until_noticed(time.monotonic())
    store = Store(bus, publisher, model.witness)
    with under("STORE-4"):
        await store.expect_count(await store.put(*[MESSAGE] * (_STORE_LIMIT + 2)), _STORE_LIMIT)


@case("MESH-2", clients=9, stage=Stage.MESH, own_server=True)
async def mixed_traffic_after_joining(bus: Bus) -> None:
    """Mixed traffic crosses links that the broker opened as it does the others."""
    async with joined(bus, 2) as mesh:
        await _walk(bus, 401, [*mesh, await bus.neighbour()], stores=True)
