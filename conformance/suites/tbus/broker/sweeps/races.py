"""Two clients act on one thing at the same moment, again and again. Either may come first."""

from collections.abc import Awaitable, Callable

from tbus.codec import wire
from tbus.conformance.engine.case import Stage
from tbus.conformance.engine.harness import given
from tbus.conformance.engine.outcome import Breach, ServerFull

from ...harness.bus import Bus, together
from ...harness.client import Client
from ...harness.describe import describe
from ...registry import case
from ..steps import deliver
from .rounds import PAST, Rounds

Race = Callable[[Bus, Client, Client, Client], Awaitable[None]]


def race(rule: str, *, stored: int = 0, disruptive: str = "") -> Callable[[Race], Race]:
    """Register a case that repeats it, with a publisher and two subscribers."""

    def register(play: Race) -> Race:
        async def script(bus: Bus) -> None:
            clients = await bus.clients("publisher", "first", "second")
            for client in clients[1:]:
                await client.prepare_markers()
            rounds = Rounds(bus, PAST[64], "times")
            await rounds.run(lambda numbers: play(bus, *clients), window=1, share=0.3)

        name = f"racing-{play.__name__.replace('_', '-')}"
        case(
            rule,
            name=name,
            title=play.__doc__ or "",
            stage=Stage.BANDWIDTH,
            clients=5,
            repeats=PAST[64],
            stored=stored,
            disruptive=disruptive,
        )(script)
        return play

    return register


@race("STORE-1", stored=6)
async def publish_and_subscribe(bus: Bus, publisher: Client, first: Client, _: Client) -> None:
    """Messages with a Timeout cross a SUBSCRIBE. Each arrives once, live or from the store."""
    sent = [publisher.message("t", timeout=bus.item_timeout) for _ in range(6)]
    await publisher.send(*sent[:3])
    await first.send(subscribe := first.subscription("t"))
    await publisher.send(*sent[3:])
    await first.acknowledged([subscribe])
    await first.receive_all(sent)
    await first.unsubscribe("t")


@race("STORE-1", stored=4)
async def two_subscribers(bus: Bus, publisher: Client, first: Client, second: Client) -> None:
    """Two clients subscribe to stored messages, and each message goes to one of them."""
    await bus.store_all(
        publisher, sent := [publisher.message("t", timeout=bus.item_timeout) for _ in range(4)]
    )
    await together(each.subscribe("t") for each in (first, second))
    for item in sent:

        def taker(item: wire.Publish = item) -> Client | None:
            return next((each for each in (first, second) if each.has(item)), None)

        await (await bus.until(first.link, taker, f"either gets {describe(item)}")).receive(item)
    await together(each.unsubscribe("t") for each in (first, second))


@race("SUB-6")
async def subscribe_and_unsubscribe(
    bus: Bus, publisher: Client, first: Client, second: Client
) -> None:
    """One client ends a filter just as another subscribes to it, which then works."""
    await first.subscribe("a/b/#")
    await together([first.unsubscribe("a/b/#"), second.subscribe("a/b/#")])
    await deliver(publisher, second, "a/b/c")
    await second.unsubscribe("a/b/#")


@race("MSG-1")
async def messages_and_churn(bus: Bus, publisher: Client, first: Client, second: Client) -> None:
    """A subscriber misses nothing while another client subscribes and unsubscribes."""
    await first.subscribe("t")
    churn = [
        make("t", n) for n in range(1, 5) for make in (second.subscription, second.unsubscription)
    ]
    second.link.may_be_closed = True  # whatever it gets is right
    await publisher.send(*(sent := [publisher.message("t") for _ in range(8)]))
    await second.send(*churn)
    await first.receive_in_order(sent)
    with given("SUB-6"):
        await second.acknowledged(churn)
    await first.unsubscribe("t")


@race("REQ-3")
async def response_and_cancel(bus: Bus, requester: Client, responder: Client, _: Client) -> None:
    """A response crosses a cancel. Whichever wins, the number then serves a new request."""
    await responder.subscribe("service")
    seen = await responder.receive(sent := await requester.request("service", packet_id=7))
    crossing = await responder.respond(seen)
    await requester.cancel(sent)
    await together([requester.catch_up(responder), responder.catch_up(requester)])
    if requester.has(crossing):
        await requester.receive(crossing)
    seen = await responder.receive(await requester.request("service", packet_id=7))
    await requester.receive(await responder.respond(seen))
    await responder.unsubscribe("service")


@race("CONN-3", disruptive="opens connections by the hundred")
async def two_connects(bus: Bus, *_: Client) -> None:
    """Two sockets send a CONNECT with one id, and one of them is accepted."""
    twins = await together(bus.socket("twin", bus.client_id(bus.round_tag)) for _ in range(2))
    for twin in twins:
        await twin.send(bus.connect_packet(twin))
    reasons = sorted([(await twin.expect(wire.Connack)).reason for twin in twins])
    if wire.ConnackReason.CLIENT_LIMIT_REACHED in reasons:
        raise ServerFull
    if reasons != [wire.ConnackReason.SUCCESS, wire.ConnackReason.CLIENT_ID_IN_USE]:
        raise Breach("one CONNACK 0 and one CONNACK 132", f"the reasons {reasons}")
    for twin in twins:
        twin.link.close()


@race("CONN-6", disruptive="opens connections by the hundred")
async def leave_and_return(bus: Bus, publisher: Client, *_: Client) -> None:
    """A client returns at once under its id, and the end of its old connection does no harm."""
    old = await bus.client("returning", bus.client_id(bus.round_tag))
    await old.subscribe("t")
    old.link.may_be_closed = True
    old.link.close()
    new = await bus.reconnect(old)
    await new.subscribe("t")
    await deliver(publisher, new)
    await new.leave()
