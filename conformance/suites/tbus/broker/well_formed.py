"""WIRE-1: each case makes the broker send some packets, and judges only their encoding."""

import contextlib
from collections.abc import Iterator

from tbus.codec import wire
from tbus.conformance.engine.case import Stage
from tbus.conformance.engine.harness import given, judging
from tbus.conformance.engine.outcome import Breach

from ..harness.bus import Bus
from ..harness.traffic import KINDS, PRIORITY_MESSAGE, REQUEST, Kind
from ..registry import case
from .steps import NON_ASCII, answer, open_request, padded


@contextlib.contextmanager
def checking_only_encoding(bus: Bus, rule: str) -> Iterator[None]:
    """Whether the packets come at all is for `rule` to say."""
    try:
        with given(rule), judging():
            yield
    except Breach as breach:
        if not bus.wire_faults:
            breach.is_only_setup = True
            raise
    for fault in bus.wire_faults:
        raise Breach("only well-formed packets, with codes from the tables", fault)


@case("WIRE-1", clients=1)
async def every_packet_of_the_run(bus: Bus) -> None:
    """No packet that the broker sent in any case was malformed."""
    with checking_only_encoding(bus, "CONN-1"):
        await bus.client()


@case("WIRE-1", clients=2)
async def refusing_connack(bus: Bus) -> None:
    """The CONNACK for an id that is in use is well-formed."""
    with checking_only_encoding(bus, "CONN-3"):
        first = await bus.client("first")
        await bus.try_connect("second", first.id)


@case("WIRE-1", clients=1)
async def acknowledgements(bus: Bus) -> None:
    """SUBACK and UNSUBACK are well-formed, for success and for failure."""
    with checking_only_encoding(bus, "SUB-1"):
        client = await bus.client("client")
        for topic_filter in ("t", "a/#/b"):
            await client.send(client.subscription(topic_filter))
            await client.expect(wire.Suback)
    with checking_only_encoding(bus, "SUB-6"):
        for _ in range(2):
            await client.send(client.unsubscription("t"))
            await client.expect(wire.Unsuback)


@case("WIRE-1", clients=1)
async def pingresp(bus: Bus) -> None:
    """PINGRESP is well-formed."""
    with checking_only_encoding(bus, "CONN-7"):
        await (await bus.client("client")).ping()


@case("WIRE-1", each=KINDS, clients=2)
async def deliveries_of_each_length(bus: Bus, kind: Kind) -> None:
    """Deliveries are well-formed at each length around the step from one length byte to two."""
    with checking_only_encoding(bus, "WIRE-3"):
        publisher, subscriber = await bus.pair("t")
        sizes = range(64, 132)  # a ResponseDestination of any usual size crosses the step
        sent = [padded(bus, publisher.message("t", kind=kind), size) for size in sizes]
        await publisher.send(*sent)
        await subscriber.receive_all(sent)


@case("WIRE-1", clients=2)
async def non_ascii_strings(bus: Bus) -> None:
    """A topic and a ResponseDestination that are not ASCII have their lengths in bytes."""
    with checking_only_encoding(bus, "MSG-2"):
        responder = await bus.subscriber("#", name="responder")
        requester = await bus.client("requester", bus.client_id(NON_ASCII))
        await responder.receive(await requester.publish(NON_ASCII))
        await answer(
            responder, await responder.receive(await requester.request(NON_ASCII)), requester
        )


@case("WIRE-1", clients=2)
async def response(bus: Bus) -> None:
    """A response is well-formed as the requester gets it."""
    with checking_only_encoding(bus, "REQ-2"):
        requester, responder, _, seen = await open_request(bus)
        await answer(responder, seen, requester)


@case("WIRE-1", clients=2)
async def cancel(bus: Bus) -> None:
    """A cancel is well-formed as the subscriber gets it."""
    with checking_only_encoding(bus, "REQ-4"):
        requester, responder, sent, _ = await open_request(bus)
        await requester.cancel(sent)
        await responder.expect(wire.Reqack)


@case("WIRE-1", clients=1, seconds=1)
async def keep_alive_disconnect(bus: Bus) -> None:
    """The DISCONNECT that ends a keep-alive is well-formed."""
    with checking_only_encoding(bus, "CONN-8"):
        client = await bus.client("client", keep_alive=1)
        await client.expect(wire.Disconnect)


@case("WIRE-1", clients=1, stage=Stage.HOSTILE)
async def refusing_disconnect(bus: Bus) -> None:
    """Whatever answers a second CONNECT is well-formed."""
    with checking_only_encoding(bus, "CONN-1"):
        client = await bus.client("client")
        await bus.send_hostile(client, bus.connect_packet(client))
        await client.pause_for_close(bus.slack)


@case("WIRE-1", stage=Stage.MESH, stored=1)
async def packets_to_a_neighbour(bus: Bus) -> None:
    """CONNACK, SUBSCRIBE, PUBLISH, MSGACK and REQACK are well-formed as a neighbour gets them."""
    with checking_only_encoding(bus, "MESH-4"):
        await bus.neighbour()
        neighbour = await bus.neighbour()
        client = await bus.subscriber("in", name="client")
        await client.publish("out", timeout=bus.item_timeout)
        await neighbour.send(
            neighbour.message("in", packet_id=1), neighbour.forwarded_request("in")
        )
        await client.catch_up(neighbour)
        await neighbour.catch_up(client)


@case("WIRE-1", stage=Stage.STORE, stored=1)
async def eviction_notice(bus: Bus) -> None:
    """The REQACK for an evicted request is well-formed."""
    with checking_only_encoding(bus, "STORE-6"):
        publisher = await bus.client()
        await bus.empty_store(publisher, limit=1)
        await bus.store(publisher, "request", kind=REQUEST)
        await bus.store(publisher, "urgent", kind=PRIORITY_MESSAGE)
        await publisher.catch_up(await bus.witness(publisher))
