"""Every cycle that takes and releases something, whether it succeeds or is refused."""

from tbus.codec import wire
from tbus.conformance.engine.case import Stage
from tbus.conformance.engine.harness import given
from tbus.conformance.engine.outcome import Breach

from ...harness.bus import Bus
from ...harness.describe import describe
from ...harness.peer import about
from ...harness.traffic import MESSAGE, PRIORITY_MESSAGE, REQUEST, Kind
from ...registry import case
from ..small_store import limited
from ..steps import EVICTED, expect_absent
from .cycles import LONG, OLD_TOPIC, Clients, cycle
from .floods import KIB, filled, of_size
from .rounds import PAST, Rounds

_FEW = PAST[1024]
_BURST = wire.GUARANTEED_BURST // 2
_LARGE = 32 * KIB


# Subscriptions


@cycle("SUB-1", goal=LONG, inferred=True)
async def new_filters(clients: Clients, numbers: range) -> None:
    """Ever-new filters are subscribed, work, and are ended."""
    subscriber = clients.subscriber
    names = {n: clients.fresh("s", n) + "/#" * (n % 2) for n in numbers}
    await subscriber.send(*(sent := [subscriber.subscription(names[n], n) for n in numbers]))
    await subscriber.acknowledged(sent)
    topic = names[numbers[-1]].replace("#", "a")
    await subscriber.receive(await clients.publisher.publish(topic))
    await subscriber.send(*(ended := [subscriber.unsubscription(names[n], n) for n in numbers]))
    await subscriber.acknowledged(ended)
    await clients.publisher.publish(topic)
    await subscriber.catch_up(clients.publisher)


@cycle("SUB-6")
async def one_filter(clients: Clients, numbers: range) -> None:
    """One filter is subscribed and ended by turns, while another client holds it."""
    client = clients.publisher
    sent = [
        make("t/#", n) for n in numbers for make in (client.subscription, client.unsubscription)
    ]
    await client.send(*sent)
    await client.acknowledged(sent)
    await clients.subscriber.receive(await client.publish("t/a"))


@cycle("SUB-8")
async def a_held_filter(clients: Clients, numbers: range) -> None:
    """A filter is subscribed again and again, and stays one subscription."""
    subscriber = clients.subscriber
    await subscriber.send(*(sent := [subscriber.subscription("t/#", n) for n in numbers]))
    await subscriber.acknowledged(sent)
    await subscriber.receive(await clients.publisher.publish("t/a"))
    await subscriber.catch_up(clients.publisher)


@cycle("SUB-5")
async def refused_filters(clients: Clients, numbers: range) -> None:
    """Invalid filters are refused, and cost the client nothing."""
    subscriber = clients.subscriber
    sent = [subscriber.subscription(clients.fresh("s", n) + "/#/a", n) for n in numbers]
    await subscriber.send(*sent)
    await subscriber.acknowledged(sent, wire.SubackReason.INVALID_TOPIC_FILTER)
    await clients.take("s/valid", [])


@cycle("SUB-6")
async def filters_not_held(clients: Clients, numbers: range) -> None:
    """Filters that the client does not hold are ended, and it can still subscribe."""
    subscriber = clients.subscriber
    await subscriber.send(
        *(sent := [subscriber.unsubscription(clients.fresh("s", n), n) for n in numbers])
    )
    await subscriber.acknowledged(sent, wire.UnsubackReason.NO_SUBSCRIPTION_EXISTED)
    await clients.take("s/valid", [])


# Messages


async def _pass_on(clients: Clients, sent: list[wire.Publish]) -> None:
    await clients.publisher.send(*sent)
    await clients.subscriber.receive_in_order(sent)


@cycle("MSG-3", goal=LONG, window=_BURST)
async def messages(clients: Clients, numbers: range) -> None:
    """Messages on one topic all arrive, in order."""
    await _pass_on(clients, [clients.publisher.message("t/a") for _ in numbers])


@cycle("MSG-3")
async def priority_messages(clients: Clients, numbers: range) -> None:
    """Priority messages with a Timeout all arrive, in order."""
    publisher, life = clients.publisher, clients.bus.item_timeout
    await _pass_on(
        clients, [publisher.message("t/a", kind=PRIORITY_MESSAGE, timeout=life) for _ in numbers]
    )


@cycle("MSG-1")
async def new_topics(clients: Clients, numbers: range) -> None:
    """Of messages on ever-new topics, those that match arrive, and no others."""
    publisher = clients.publisher
    heard = [publisher.message(clients.fresh("t", n)) for n in numbers]
    await publisher.send(*(publisher.message(clients.fresh("s", n)) for n in numbers), *heard)
    await clients.subscriber.receive_in_order(heard)


@cycle(
    "MSG-3", goal=PAST[2048], reduced_goal=PAST[512], window=8, singles=1, disruptive="sends 64 MiB"
)
async def large_messages(clients: Clients, numbers: range) -> None:
    """Large messages, a few at a time, add up to more than any queue holds."""
    await _pass_on(clients, [of_size(clients.publisher, "t/a", _LARGE) for _ in numbers])


@cycle(
    "SUB-8", goal=PAST[1024], reduced_goal=PAST[256], window=8, singles=1, disruptive="sends 64 MiB"
)
async def large_messages_for_two_filters(clients: Clients, numbers: range) -> None:
    """Copies that are not sent, for a second filter or for nobody, take up no room for good."""
    publisher, subscriber = clients.publisher, clients.subscriber
    await subscriber.send(subscribe := subscriber.subscription("t/a"))
    await subscriber.acknowledged([subscribe])
    await publisher.send(*(of_size(publisher, "unheard", _LARGE) for _ in numbers))
    await _pass_on(clients, [of_size(publisher, "t/a", _LARGE) for _ in numbers])
    await subscriber.catch_up(publisher)
    await subscriber.send(unsubscribe := subscriber.unsubscription("t/a"))
    await subscriber.acknowledged([unsubscribe])


@cycle("MSG-5")
async def bulks(clients: Clients, numbers: range) -> None:
    """The messages of BULK after BULK all arrive, in order."""
    sent = [clients.publisher.message("t/a") for _ in range(2 * len(numbers))]
    pairs = zip(sent[::2], sent[1::2], strict=True)
    await clients.publisher.send(*(wire.Bulk(packets=[*pair]) for pair in pairs))
    await clients.subscriber.receive_in_order(sent)


@cycle("CONN-7", goal=LONG, window=_BURST)
async def pings(clients: Clients, numbers: range) -> None:
    """Each ping is answered."""
    await clients.publisher.send(*[wire.Pingreq()] * len(numbers))
    for _ in numbers:
        await clients.publisher.expect(wire.Pingresp, within=wire.PING_SECONDS)


# Requests


async def _asked(clients: Clients, sent: list[wire.Publish]) -> list[wire.Publish]:
    await clients.publisher.send(*sent)
    return await clients.subscriber.receive_all(sent)


async def _answer(clients: Clients, seen: list[wire.Publish]) -> list[wire.Publish]:
    responses = [clients.subscriber.response(each) for each in seen]
    await clients.subscriber.send(*responses)
    await clients.publisher.receive_all(responses)
    return responses


@cycle("REQ-3", goal=LONG, numbered=True, inferred=True)
async def answered_requests(clients: Clients, numbers: range) -> None:
    """Requests are answered, and their numbers are used again."""
    await _answer(clients, await _asked(clients, clients.requests("t/a", numbers)))


@cycle("REQ-4", goal=LONG, numbered=True)
async def canceled_requests(clients: Clients, numbers: range) -> None:
    """Requests are canceled, and their subscriber is told of each."""
    seen = await _asked(clients, sent := clients.requests("t/a", numbers))
    await clients.publisher.send(
        *(cancels := [clients.publisher.cancellation(each) for each in sent])
    )
    for cancel, request in zip(cancels, seen, strict=True):
        with about(cancel):
            await clients.subscriber.expect_cancel(request)


@cycle("REQ-1", goal=_FEW, singles=1, numbered=True)
async def unheard_requests(clients: Clients, numbers: range) -> None:
    """Requests that nobody takes and nobody stores do not keep later ones from being served."""
    publisher = clients.publisher
    await publisher.send(
        *(publisher.message("unheard", kind=REQUEST, packet_id=n) for n in numbers)
    )
    await _answer(clients, await _asked(clients, clients.requests("t/a", range(0x8000, 0x8001))))


@cycle("REQ-8")
async def unwanted_responses(clients: Clients, numbers: range) -> None:
    """Second responses, and cancels of what has ended, are dropped and cost nothing."""
    publisher, subscriber = clients.publisher, clients.subscriber
    with given("REQ-2"):
        seen = await _asked(clients, sent := clients.requests("t/a", numbers))
        await _answer(clients, seen)
    await subscriber.send(*map(subscriber.response, seen))
    await publisher.catch_up(subscriber)
    await publisher.send(*map(publisher.cancellation, sent))
    await subscriber.catch_up(publisher)


# The store


def _items(clients: Clients, numbers: range, kind: Kind = MESSAGE) -> list[wire.Publish]:
    publisher, life = clients.publisher, clients.bus.item_timeout
    return [
        publisher.message(clients.fresh("kept/new", n), kind=kind, timeout=life) for n in numbers
    ]


async def _store(clients: Clients, items: list[wire.Publish]) -> None:
    await clients.bus.store_all(clients.publisher, items, at_once=True)


@cycle("STORE-1", goal=LONG, store=True)
async def stored_messages(clients: Clients, numbers: range) -> None:
    """Messages are stored and delivered."""
    await _store(clients, items := _items(clients, numbers))
    await clients.take("kept/new/#", items)


@cycle("STORE-1", goal=PAST[1024], reduced_goal=PAST[256], window=8, singles=1, store=True)
async def large_stored_messages(clients: Clients, numbers: range) -> None:
    """Large messages are stored and delivered, and add up to more than the store ever holds."""
    await _store(clients, items := [filled(each, 2 * _LARGE) for each in _items(clients, numbers)])
    await clients.take("kept/new/#", items)


@cycle("STORE-1", numbered=True, store=True)
async def stored_requests(clients: Clients, numbers: range) -> None:
    """Requests are stored, delivered and answered."""
    await _store(clients, items := clients.requests("kept/new", numbers))
    await _answer(clients, await clients.take("kept/new", items))


@cycle("REQ-5", numbered=True, store=True)
async def canceled_stored_requests(clients: Clients, numbers: range) -> None:
    """Requests are stored and canceled, and none is delivered."""
    await _store(clients, items := clients.requests("kept/new", numbers))
    await clients.publisher.send(*map(clients.publisher.cancellation, items))
    await clients.subscriber.catch_up(clients.publisher)
    await clients.take("kept/new", [])


@cycle("STORE-5", store=True, evicts=True)
async def evictions(clients: Clients, numbers: range) -> None:
    """Messages push each other out of a small store, and spare its priority items."""
    await clients.bus.set_memory_limit(clients.publisher, len(clients.old_items) + 1)
    await _store(clients, _items(clients, numbers))


@cycle("STORE-6", numbered=True, store=True, evicts=True, inferred=True)
async def evicted_requests(clients: Clients, numbers: range) -> None:
    """Priority messages push requests out of the store, and each is reported."""
    await clients.bus.set_memory_limit(clients.publisher, len(clients.old_items) + len(numbers))
    await _store(clients, requests := clients.requests("kept/evicted", numbers))
    await _store(clients, urgent := _items(clients, numbers, PRIORITY_MESSAGE))
    with given("STORE-5"):
        await clients.take("kept/new/#", urgent)
    for request in requests:
        with about(request):
            await clients.publisher.find(
                wire.Reqack, packet_id=request.packet_id, request_state=EVICTED
            )


async def _leave_responses(clients: Clients, numbers: range) -> tuple[wire.Publish, ...]:
    """A visitor asks and goes offline, and the responses are stored."""
    visitor = clients.others[0]
    await visitor.send(*(sent := clients.requests("t/a", numbers, visitor)))
    seen = await clients.subscriber.receive_all(sent)
    await visitor.go_offline()
    await clients.subscriber.send(
        *(responses := [clients.subscriber.response(each) for each in seen])
    )
    await clients.publisher.catch_up(clients.subscriber)
    return tuple(responses)


@cycle("REQ-6", goal=_FEW, singles=1, store=True, inferred=True)
async def stored_responses(clients: Clients, numbers: range) -> None:
    """Responses are stored, and their requester comes back for them."""
    clients.others = clients.others or [await clients.bus.client("visitor")]
    responses = await _leave_responses(clients, numbers)
    clients.others[0] = await clients.bus.reconnect(clients.others[0])
    await clients.others[0].receive_all(responses)


@cycle("REQ-7", goal=_FEW, window=150, singles=1, store=True)
async def clean_starts(clients: Clients, numbers: range) -> None:
    """CleanStart deletes an id's stored requests and responses, and frees their room."""
    bus = clients.bus
    clients.others = clients.others or [await bus.client("visitor")]
    await bus.set_memory_limit(clients.publisher, len(clients.old_items) + 2 * len(numbers))
    others = range(numbers.start + 0x8000, numbers.stop + 0x8000)
    await bus.store_all(clients.others[0], clients.requests("kept/new", others, clients.others[0]))
    await _leave_responses(clients, numbers)
    clients.others[0] = await bus.reconnect(clients.others[0], clean_start=True)
    await clients.others[0].catch_up(clients.subscriber)
    await clients.take("kept/new", [])


# The mesh


@cycle("MESH-3", store=True, mesh=True)
async def acknowledged_messages(clients: Clients, numbers: range) -> None:
    """Stored messages are forwarded and acknowledged, beside an old one on their topic."""
    publisher, neighbour, life = clients.publisher, clients.neighbour, clients.bus.item_timeout
    await publisher.send(*(sent := [publisher.message(OLD_TOPIC, timeout=life) for _ in numbers]))
    await neighbour.send(*map(neighbour.acknowledgement, await neighbour.receive_all(sent)))
    await clients.subscriber.catch_up(neighbour)


@case("MESH-3", stage=Stage.STORE, stored=1, mesh=True, repeats=LONG)
async def numbers_run_out(bus: Bus) -> None:
    """More messages are stored and evicted than there are PacketIds, while an old one stays."""
    _, publisher, collector = await limited(bus, 3)
    neighbour, life = await bus.neighbour(), bus.item_timeout + 60
    sent = await bus.store(publisher, "t", kind=PRIORITY_MESSAGE, timeout=life)
    old = await neighbour.receive(sent)

    async def turn(numbers: range) -> None:
        passing, last = (publisher.message("t", timeout=life) for _ in range(2))
        await publisher.send(publisher.encode(passing) * (len(numbers) - 1), last)
        for seen in (await neighbour.receive(last), *neighbour.unread(wire.Publish)):
            if seen.packet_id == old.packet_id:
                expected = "a PacketId that no other stored message on its topic has"
                raise Breach(expected, f"{describe(seen)}, like the old one", got=seen)

    # Of all the counters in a broker this is the likeliest to wrap, so it is worth a longer wait.
    await Rounds(bus, LONG, "times").run(turn, window=_BURST, further={PAST[4096]: 3})
    await bus.set_memory_limit(publisher, 4)
    new = await bus.store(publisher, "u")
    await neighbour.send(*map(neighbour.acknowledgement, (old, await neighbour.receive(new))))
    await collector.catch_up(neighbour)
    await collector.subscribe("t", "u")
    await expect_absent(collector, [sent, new], after=publisher, because="it was acknowledged")


@cycle("MESH-4", numbered=True, mesh=True)
async def messages_from_a_neighbour(clients: Clients, numbers: range) -> None:
    """A neighbour's numbered messages are delivered, and each is acknowledged."""
    neighbour, life = clients.neighbour, clients.bus.item_timeout
    sent = [neighbour.message("t/a", timeout=life, packet_id=number) for number in numbers]
    await neighbour.send(*sent)
    await clients.subscriber.receive_in_order(sent)
    for message in sent:
        with about(message):
            await neighbour.find(wire.Msgack, message_id=message.packet_id)


@cycle("MESH-7", numbered=True, store=True, mesh=True)
async def forwarded_requests(clients: Clients, numbers: range) -> None:
    """Requests are forwarded, and a neighbour acknowledges and answers them."""
    neighbour = clients.neighbour
    await clients.publisher.send(*(sent := clients.requests("kept/new", numbers)))
    seen = await neighbour.receive_all(sent)
    responses = [neighbour.response(each) for each in seen]
    await neighbour.send(*map(neighbour.acknowledgement, seen), *responses)
    await clients.publisher.receive_all(responses)


@cycle("MESH-7", numbered=True, mesh=True)
async def requests_from_a_neighbour(clients: Clients, numbers: range) -> None:
    """A neighbour's requests are delivered, and the responses go back to it."""
    neighbour, subscriber = clients.neighbour, clients.subscriber
    await neighbour.send(
        *(sent := [neighbour.forwarded_request("t/a", packet_id=n) for n in numbers])
    )
    responses = [subscriber.response(each) for each in await subscriber.receive_all(sent)]
    await subscriber.send(*responses)
    await neighbour.receive_all(responses)


@cycle("MESH-8", numbered=True, mesh=True)
async def cancels_from_a_neighbour(clients: Clients, numbers: range) -> None:
    """A neighbour's requests are delivered and canceled."""
    neighbour, subscriber = clients.neighbour, clients.subscriber
    await neighbour.send(
        *(sent := [neighbour.forwarded_request("t/a", packet_id=n) for n in numbers])
    )
    seen = await subscriber.receive_all(sent)
    await neighbour.send(*map(neighbour.cancellation, sent))
    for request in seen:
        await subscriber.expect_cancel(request)
