"""Each way to leave, in each state: then everyone else is checked, and the id's next holder."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from tbus.codec import wire
from tbus.conformance.engine.case import FLOODS, Stage
from tbus.conformance.engine.harness import given, judging
from tbus.conformance.engine.outcome import Breach, Symptom

from ...harness.bus import KEEP_ALIVE, Bus
from ...harness.client import Client
from ...harness.describe import describe
from ...harness.traffic import REQUEST
from ...registry import Feature, case
from ..client_limit import admit, expect_full, known_limit
from ..connection import check_connack_came_first
from ..steps import answer, ask, deliver, store_response
from .departures import ENDINGS, Ending
from .floods import MIB, flood, stall

_IN_USE = wire.ConnackReason.CLIENT_ID_IN_USE
_TIMER_SECONDS = 1.4
# A broker may read nothing from a stalled client, and so not notice that it has left.
_CUT_OFF_SECONDS = 2 * wire.SLOWEST_READER_SECONDS


@dataclass
class Scenario:
    """`leaver` is about to go. `subscriber` holds the filter `t`."""

    bus: Bus
    ending: Ending
    leaver: Client
    publisher: Client
    subscriber: Client

    async def leave(self) -> None:
        await self.ending.end(self.bus, self.leaver)

    async def go_offline(self) -> None:
        await self.leave()
        await self.leaver.until_noticed(time.monotonic())

    async def successor(self) -> Client:
        """The next holder of the id. Only now does an old socket that was left open close."""
        successor = await self.bus.reconnect(self.leaver)
        check_connack_came_first(successor)
        if self.ending.leaves_the_socket_open:
            self.leaver.link.close()
            await self.leaver.until_noticed(time.monotonic())
        return successor

    async def check_everyone(self, successor: Client) -> None:
        """The successor has nothing of the leaver's, keeps its id, and is served like anyone."""
        publisher, bus = self.publisher, self.bus
        twin, _ = await bus.try_connect("twin", successor.id, clean_start=False)
        with given("CONN-3"):
            await bus.expect_refusal(twin, _IN_USE)
        await deliver(publisher, self.subscriber)
        await successor.expect_nothing(after=publisher, because="it has not subscribed")
        successor.rule_out(wire.Disconnect)
        await successor.subscribe("t")
        sent = await publisher.publish("t")
        for each in (self.subscriber, successor):
            await each.receive(sent)
        await successor.expect_no_copy(after=publisher)
        await self.subscriber.subscribe("last")
        seen = await self.subscriber.receive(await successor.request("last", packet_id=99))
        await answer(self.subscriber, seen, successor)


State = Callable[[Scenario], Awaitable[Client | None]]


def state(
    rule: str,
    *,
    endings: tuple[str, ...] = tuple(ENDINGS),
    floods: bool = False,
    stored: int = 0,
    mesh: bool = False,
) -> Callable[[State], State]:
    """Register a case for each ending. The state gives the successor, if it has made one."""

    def register(play: State) -> State:
        async def script(bus: Bus, ending: Ending) -> None:
            if floods:
                bus.rely_on(Feature.STALLED_READERS)
            publisher, subscriber = await bus.pair("t")
            keep_alive = bus.short_timer if ending.by_timer else KEEP_ALIVE
            leaver = await (
                bus.neighbour() if mesh else bus.client("leaver", keep_alive=keep_alive)
            )
            scenario = Scenario(bus, ending, leaver, publisher, subscriber)
            successor = await play(scenario)
            if not mesh:
                await scenario.check_everyone(successor or await scenario.successor())

        for name in endings:
            ending = ENDINGS[name]
            usual = Stage.HOSTILE if ending.is_hostile else Stage.MESH if mesh else Stage.SHARED
            case(
                rule,
                each={name: ending},
                name=f"leaving-while-{play.__name__.replace('_', '-')}",
                title=play.__doc__ or "",
                stage=Stage.BANDWIDTH if floods else usual,
                clients=5,
                stored=stored,
                seconds=_TIMER_SECONDS * ending.by_timer,
                disruptive=FLOODS * floods,
                mesh=mesh,
                inferred=rule in ("CONN-6", "REQ-6", "MSG-3"),
            )(script)
        return play

    return register


_AT_ONCE = tuple(name for name, ending in ENDINGS.items() if not ending.by_timer)


# Serving a DISCONNECT behind the CONNECT is only a SHOULD, so the socket has to end too.
@state("CONN-6", endings=tuple(name for name in _AT_ONCE if ENDINGS[name].socket != "open"))
async def connecting(scenario: Scenario) -> None:
    """A client leaves right behind its CONNECT, without waiting for the CONNACK."""
    scenario.leaver = leaver = await scenario.bus.socket("hasty")
    await leaver.send(scenario.bus.connect_packet(leaver))
    await scenario.go_offline()


@state("CONN-3", endings=_AT_ONCE)
async def being_refused(scenario: Scenario) -> Client:
    """A second client with a connected id leaves right behind its CONNECT. The first goes on."""
    holder = scenario.leaver
    scenario.leaver = twin = await scenario.bus.socket("twin", holder.id)
    await twin.send(scenario.bus.connect_packet(twin))
    await scenario.leave()
    await asyncio.sleep(0.005 + scenario.bus.target.round_trip)
    twin.link.close()
    return holder


@state("CONN-6", stored=3)
async def subscribing(scenario: Scenario) -> Client:
    """A subscriber leaves right behind one more SUBSCRIBE, and its filters take nothing."""
    bus, leaver = scenario.bus, scenario.leaver
    await leaver.subscribe("t", "old/#")
    await deliver(scenario.publisher, leaver, "old/a")
    await leaver.send(leaver.subscription("new", 9))
    await scenario.go_offline()
    items = [await bus.store(scenario.publisher, topic) for topic in ("old/a", "new", "behind")]
    successor = await scenario.successor()
    await scenario.subscriber.subscribe("old/a", "new", "behind")
    await scenario.subscriber.receive_all(items)
    return successor


@state("CONN-6")
async def receiving(scenario: Scenario) -> None:
    """A subscriber leaves amid a stream of messages, of which another misses none."""
    publisher, count = scenario.publisher, scenario.bus.target.pace.affordable(30, 0.1)
    await scenario.leaver.subscribe("t")
    sent = [publisher.message("t") for _ in range(2 * count)]
    await publisher.send(*sent[:count])
    await scenario.leave()
    await publisher.send(*sent[count:])
    await scenario.subscriber.receive_in_order(sent)


@state("MSG-1")
async def publishing(scenario: Scenario) -> None:
    """A publisher leaves right behind its messages. Unless it resets, they all arrive."""
    leaver, count = scenario.leaver, scenario.bus.target.pace.affordable(30, 0.1)
    await scenario.subscriber.subscribe("words", "unfinished")
    sent = [leaver.message("words") for _ in range(count)]
    await leaver.send(*sent)
    await scenario.leave()
    if scenario.ending.is_orderly:
        await scenario.subscriber.receive_in_order(sent)
    await scenario.subscriber.catch_up(scenario.publisher)
    scenario.subscriber.rule_out(wire.Publish, topic=leaver.topic("unfinished"))


@state("REQ-6", stored=1)
async def requesting(scenario: Scenario) -> Client:
    """A requester leaves with two requests open. Its id gets one response stored, and one live."""
    responder = scenario.subscriber
    await responder.subscribe("service")
    with given("REQ-1"):
        first, second = [await ask(scenario.leaver, responder) for _ in range(2)]
    await scenario.go_offline()
    response = await store_response(scenario.bus, responder, first)
    successor = await scenario.successor()
    await successor.receive(response)
    await answer(responder, second, successor)
    return successor


@state("STORE-1", stored=3)
async def storing(scenario: Scenario) -> Client:
    """A client leaves with items in the store and one on its way there. They stay, and work."""
    bus, leaver, subscriber = scenario.bus, scenario.leaver, scenario.subscriber
    items = [await bus.store(leaver, "kept"), await bus.store(leaver, "kept", kind=REQUEST)]
    if scenario.ending.is_orderly:
        items.append(await leaver.publish("kept", timeout=bus.item_timeout))
    await scenario.leave()
    successor = await scenario.successor()
    await subscriber.subscribe("kept")
    _, request, *_ = await subscriber.receive_all(items)
    await answer(subscriber, request, successor)
    return successor


@state("CONN-6")
async def responding(scenario: Scenario) -> Client:
    """A responder answers one request and leaves. The other is canceled, and is asked again."""
    requester, leaver, other = scenario.publisher, scenario.leaver, scenario.subscriber
    await leaver.subscribe("service")
    sent = [await requester.request("service") for _ in range(2)]
    with given("REQ-1"):
        seen = await leaver.receive_all(sent)
    response = await leaver.respond(seen[0])
    await scenario.leave()
    if scenario.ending.is_orderly:
        await requester.receive(response)
    successor = await scenario.successor()
    await requester.cancel(sent[1])
    await other.subscribe("service")
    await answer(other, await ask(requester, other, sent[1].packet_id), requester)
    return successor


# Each takes a flood, and with data unread the others come to the same.
_OF_A_STALLED_CLIENT = (
    *("disconnect", "disconnect-and-stay", "close", "half-close", "reset"),
    *("reset-in-a-packet", "malformed-packet"),
)


@state("MSG-3", endings=_OF_A_STALLED_CLIENT, floods=True)
async def stalled(scenario: Scenario) -> None:
    """A subscriber that has stopped reading leaves, and the publisher of its flood goes on."""
    bus, leaver, flooder = scenario.bus, scenario.leaver, scenario.publisher
    await leaver.subscribe("flood")
    leaver.link.may_be_closed = True
    stall(leaver)
    await flood(bus, flooder, "flood", (72 if scenario.ending is ENDINGS["close"] else 18) * MIB)
    await scenario.leave()
    patience = bus.wait_seconds(None) + _CUT_OFF_SECONDS * scenario.ending.leaves_the_socket_open
    sent = await flooder.publish("t")
    await bus.poll(lambda: scenario.subscriber.has(sent) or flooder.link.closed or None, patience)
    with judging():
        await scenario.subscriber.receive(sent, within=bus.slack + flooder.link.unsent / MIB)
    if scenario.ending.leaves_the_socket_open:
        probe, _ = await bus.retry_connect(_IN_USE, "probe", leaver.id, longer=_CUT_OFF_SECONDS)
        await probe.leave()


@state("CONN-6", endings=("close", "reset"), floods=True)
async def held_up(scenario: Scenario) -> None:
    """A publisher leaves while its flood waits for a stalled subscriber, which then leaves too."""
    bus = scenario.bus
    reader = await bus.subscriber("flood", name="stalled")
    reader.link.may_be_closed = True
    stall(reader)
    await flood(bus, scenario.leaver, "flood", 18 * MIB)
    await scenario.leave()
    await asyncio.sleep(0.02)
    reader.link.close()
    # What the broker has not read yet comes before the end.
    probe, _ = await bus.retry_connect(
        _IN_USE, "probe", scenario.leaver.id, longer=bus.target.timeout
    )
    await probe.leave()


@state("MESH-10", endings=_AT_ONCE, stored=2, mesh=True)
async def a_neighbour(scenario: Scenario) -> None:
    """A neighbour leaves with requests open both ways. Clients go on, and it can join again."""
    bus, neighbour, publisher, subscriber = (
        scenario.bus,
        scenario.leaver,
        scenario.publisher,
        scenario.subscriber,
    )
    theirs = neighbour.forwarded_request("t")
    await neighbour.send(theirs)
    items = [await bus.store(publisher, "kept"), await bus.store(publisher, "kept", kind=REQUEST)]
    with given("MESH-5"):
        seen = await subscriber.receive(theirs)
        await neighbour.receive_all(items)
    await scenario.go_offline()
    await subscriber.respond(seen)
    await publisher.cancel(items[1])
    await deliver(publisher, subscriber)
    again, connack = await bus.retry_connect(_IN_USE, "neighbour", neighbour.id, as_neighbour=True)
    neighbour.link.close()
    if connack.reason != wire.ConnackReason.SUCCESS:
        raise Breach("the neighbour can join again", describe(connack), Symptom.SILENCE)
    await again.until_noticed(time.monotonic())
    sent = await publisher.publish("t")
    for each in (subscriber, again):
        await each.receive(sent)
    await subscriber.subscribe("kept")
    await subscriber.receive(items[0])


@state("MESH-10", endings=("close", "disconnect-and-reset"), floods=True, mesh=True)
async def a_stalled_neighbour(scenario: Scenario) -> None:
    """A neighbour that has stopped reading leaves, and the publisher of its flood goes on."""
    scenario.leaver.link.may_be_closed = True
    stall(scenario.leaver)
    await flood(scenario.bus, scenario.publisher, "flood", 18 * MIB)
    await scenario.leave()
    await deliver(scenario.publisher, scenario.subscriber)


@case("CONN-5", each=ENDINGS, stage=Stage.CLIENT_LIMIT, inferred=True)
async def every_ending_frees_one_place(bus: Bus, ending: Ending) -> None:
    """However a client of a full broker leaves, one new client is admitted, and no second."""
    await admit(bus, await known_limit(bus) - 1)
    (leaver,) = await admit(bus, 1, bus.short_timer if ending.by_timer else KEEP_ALIVE)
    await leaver.subscribe("t")
    await ending.end(bus, leaver)
    await admit(bus, 1)
    leaver.link.close()
    await asyncio.sleep(0.02)
    await expect_full(bus)
