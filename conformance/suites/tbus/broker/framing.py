"""WIRE-2 to WIRE-4, and WIRE-7: segments, lengths and property order."""

from collections.abc import Callable

from tbus.codec import wire
from tbus.conformance.engine.case import Stage
from tbus.conformance.engine.harness import given, judging

from ..harness.bus import Bus
from ..harness.client import Client
from ..harness.traffic import PLAIN_KINDS, REQUEST, Kind
from ..registry import Feature, case
from .mesh_steps import rule_of
from .steps import (
    NON_ASCII,
    answer,
    ask,
    name_of_size,
    open_request,
    padded,
    property_orders,
    service,
)

_LARGEST_BODY = wire.GUARANTEED_PACKET_BYTES - 5  # one header byte and four of length


@case("WIRE-2", clients=1, proves=Feature.JOINED_PACKETS)
async def joined_packets(bus: Bus) -> None:
    """Several packets in one segment are each served."""
    client = await bus.subscriber("first")
    await client.send(*(client.subscription(f"t{number}", number) for number in range(1, 4)))
    for _ in range(3):
        await client.expect(wire.Suback)


@case("WIRE-2", clients=2)
async def many_kinds_joined(bus: Bus) -> None:
    """A segment of many kilobytes that mixes packet types is served to its end."""
    publisher, subscriber = await bus.pair("t")
    sent = [padded(bus, publisher.message("t"), 100 + 37 * number) for number in range(60)]
    extras: list[wire.Packet] = [wire.Pingreq(), publisher.subscription("other")]
    await publisher.send(*sent[:30], *extras, *sent[30:])
    await subscriber.receive_all(sent)
    await publisher.expect(wire.Suback)


_CUT_PUBLISHES: dict[str, Callable[[Bus, Client], wire.Publish]] = {
    "message": lambda bus, client: client.message("t/x"),
    "request": lambda bus, client: client.message("t/x", kind=REQUEST, timeout=bus.item_timeout),
    "non-ascii": lambda bus, client: client.message(f"t/{NON_ASCII}"),
}


@case("WIRE-2", each=_CUT_PUBLISHES, clients=2, seconds=0.7)
async def publish_cut_at_each_byte(bus: Bus, make: Callable[[Bus, Client], wire.Publish]) -> None:
    """A PUBLISH arrives whole wherever its two segments meet."""
    publisher, subscriber = await bus.pair("t/#")
    sent = [make(bus, publisher) for _ in range(1, len(bus.codec.encode(make(bus, publisher))))]
    for cut, packet in enumerate(sent, 1):
        await publisher.send_cut(publisher.encode(packet), [cut])
    await subscriber.receive_all(sent)


@case("WIRE-2", each={"2-bytes": 300, "3-bytes": 20_000}, clients=2)
@case("WIRE-2", each={"4-bytes": 2_100_000}, clients=2, stage=Stage.BANDWIDTH)
async def cut_inside_the_length(bus: Bus, length: int) -> None:
    """A segment may end after the first byte, and after each byte of the length."""
    publisher, subscriber = await bus.pair("t")
    places = range(1, 2 + len(bus.codec.encode_varint(length)))
    for cuts in [places] if length > 1 << 20 else [*([cut] for cut in places), places]:
        packet = padded(bus, publisher.message("t"), length)
        await publisher.send_cut(publisher.encode(packet), cuts, pause=0.03)
        await subscriber.receive(packet)


@case("WIRE-2", clients=2, seconds=0.6)
async def whole_packets_then_a_piece(bus: Bus) -> None:
    """Three whole packets and the first k bytes of a fourth, a pause, the rest: for every k."""
    publisher, subscriber = await bus.pair("t")
    sent = []
    for cut in range(1, len(bus.codec.encode(publisher.message("t")))):
        sent += [publisher.message("t") for _ in range(4)]
        whole = publisher.encode(*sent[-4:-1])
        await publisher.send_cut(whole + publisher.encode(sent[-1]), [len(whole) + cut])
    await subscriber.receive_all(sent)


@case("WIRE-2", clients=2)
async def whole_packet_is_not_held_back(bus: Bus) -> None:
    """A whole packet is served while the one behind it is still unfinished."""
    bus.rely_on(Feature.UNFINISHED_PACKETS)
    publisher, subscriber = await bus.pair("t")
    first, second = publisher.message("t"), publisher.message("t")
    rest = publisher.encode(second)
    await publisher.send(first, rest[:5])
    await subscriber.receive(first)
    await publisher.send(rest[5:])
    await subscriber.receive(second)


@case("WIRE-2", clients=2, seconds=1.5)
async def long_pause_inside_a_packet(bus: Bus) -> None:
    """The rest of a packet may come more than a second later."""
    bus.rely_on(Feature.UNFINISHED_PACKETS)
    publisher, subscriber = await bus.pair("t")
    packet = publisher.message("t")
    await publisher.send_cut(publisher.encode(packet), [10], pause=1.5)
    await subscriber.receive(packet)


_CONNECT_CUTS = {f"after-{cut}": [cut] for cut in (1, 2, 3, 4, 5, 12)}


@case("WIRE-2", each=_CONNECT_CUTS | {"every-byte": list(range(1, 26))}, clients=1)
async def connect_cut(bus: Bus, cuts: list[int]) -> None:
    """A CONNECT in several segments is accepted."""
    async with bus.target.handshakes:
        client = await bus.socket("client")
        await client.send_cut(
            client.encode(bus.connect_packet(client)), cuts, pause=0.05 / len(cuts)
        )
        bus.check_accepted(client, await client.expect(wire.Connack))


@case("WIRE-2", clients=1, seconds=0.6)
async def control_packets_byte_by_byte(bus: Bus) -> None:
    """SUBSCRIBE, UNSUBSCRIBE and PINGREQ are served when each byte is a segment."""
    client = await bus.client("client")
    for packet, reply in (
        (client.subscription("t"), wire.Suback),
        (client.unsubscription("t"), wire.Unsuback),
        (wire.Pingreq(), wire.Pingresp),
    ):
        data = client.encode(packet)
        await client.send_cut(data, range(1, len(data)))
        await client.expect(reply, within=wire.PING_SECONDS)


@case("WIRE-2", clients=2, seconds=0.8)
async def bulk_byte_by_byte(bus: Bus) -> None:
    """A BULK is served when each byte is a segment."""
    publisher, subscriber = await bus.pair("t")
    sent = [publisher.message("t"), publisher.message("t")]
    data = publisher.encode(wire.Bulk(packets=[*sent]))
    await publisher.send_cut(data, range(1, len(data)))
    await subscriber.receive_all(sent)


@case("WIRE-2")
async def pieces_of_two_clients_interleave(bus: Bus) -> None:
    """Each connection has its own unfinished packet."""
    bus.rely_on(Feature.UNFINISHED_PACKETS)
    one, subscriber = await bus.pair("t")
    other = await bus.client()
    sent = {client: client.message("t") for client in (one, other)}
    for piece in (slice(0, 1), slice(1, 9), slice(9, None)):
        for client, packet in sent.items():
            await client.send_cut(client.encode(packet)[piece], [0])
    await subscriber.receive_all(list(sent.values()))


@case("WIRE-3", each={"200": 200}, clients=2, proves=Feature.LONG_LENGTHS)
@case(
    "WIRE-3", each={str(n): n for n in (127, 128, 255, 256, 16383, 16384, 65535, 65536)}, clients=2
)
@case("WIRE-3", each={str(n): n for n in (2097151, 2097152)}, clients=2, stage=Stage.BANDWIDTH)
async def remaining_length(bus: Bus, length: int) -> None:
    """A message of this Remaining Length arrives, and so does the one behind it."""
    publisher, subscriber = await bus.pair("t")
    for packet in (padded(bus, publisher.message("t"), length), publisher.message("t")):
        await publisher.send(packet)
        await subscriber.receive(packet)


@case("WIRE-3", clients=2, stage=Stage.BANDWIDTH, inferred=True)
async def largest_guaranteed_packet(bus: Bus) -> None:
    """A packet of exactly 4 MiB, header included, arrives."""
    await remaining_length(bus, _LARGEST_BODY)


@case("WIRE-3", each={str(n): n for n in (127, 128, 16383, 16384)}, clients=2)
async def request_and_response_length(bus: Bus, length: int) -> None:
    """A request and a response of this Remaining Length arrive."""
    requester, responder = await service(bus)
    request = padded(
        bus, requester.message("service", kind=REQUEST, timeout=bus.item_timeout), length
    )
    await requester.send(request)
    response = padded(bus, responder.response(await responder.receive(request)), length)
    await responder.send(response)
    await requester.receive(response)


@case("WIRE-3", each={str(n): n for n in (127, 128, 256, 16383, 16384, 70_000)}, clients=2)
async def topic_and_filter_length(bus: Bus, size: int) -> None:
    """A topic and a filter of this many bytes work, and their last byte counts."""
    publisher, subscriber = await bus.clients("publisher", "subscriber")
    name = name_of_size(publisher, size)
    with judging():
        await subscriber.subscribe(name)
    await publisher.publish(name[:-1] + "x")
    await subscriber.receive(await publisher.publish(name))
    await subscriber.expect_nothing(after=publisher)


@case("WIRE-3", each={str(n): n for n in (127, 128, 16384)}, clients=2)
async def client_id_length(bus: Bus, size: int) -> None:
    """A client id of this many bytes connects, and gets its response."""
    responder = await bus.subscriber("service", name="responder")
    with judging():
        requester = await bus.client("requester", bus.client_id("").ljust(size, "i"))
    await answer(responder, await ask(requester, responder), requester)


@case("WIRE-3", each={"2-bytes": 200, "3-bytes": 16400}, clients=2)
async def properties_length(bus: Bus, size: int) -> None:
    """A cancel is understood when its Topic makes the properties this long."""
    requester, responder = await bus.clients("requester", "responder")
    name = name_of_size(requester, size)
    await responder.subscribe(name)
    sent = await requester.request(name)
    seen = await responder.receive(sent)
    await requester.cancel(sent)
    await responder.expect_cancel(seen)


@case("WIRE-3", each={"2-bytes": 200, "3-bytes": 9000}, clients=2)
@case("WIRE-3", each={"4-bytes": 1 << 20}, clients=2, stage=Stage.BANDWIDTH)
async def bulk_length(bus: Bus, each_length: int) -> None:
    """A BULK with a length of this many bytes is served."""
    publisher, subscriber = await bus.pair("t")
    sent = [padded(bus, publisher.message("t"), each_length) for _ in range(2)]
    await publisher.send(wire.Bulk(packets=[*sent]))
    await subscriber.receive_all(sent)


@case("WIRE-3", each=PLAIN_KINDS, clients=2, stored=1)
async def stored_item_length(bus: Bus, kind: Kind) -> None:
    """An item with a length of three bytes comes back from the store."""
    publisher, subscriber = await bus.clients("publisher", "subscriber")
    item = padded(bus, publisher.message("t", kind=kind, timeout=bus.item_timeout), 70_000)
    await bus.store_all(publisher, [item])
    await subscriber.subscribe("t")
    await subscriber.receive(item)


@case("WIRE-4", clients=2)
async def request_properties(bus: Bus) -> None:
    """A request's Timeout and PacketId may come in either order."""
    requester, responder = await service(bus)
    for order in range(2):
        request = requester.message("service", kind=REQUEST, timeout=bus.item_timeout)
        await requester.send(list(property_orders(bus, request))[order])
        with judging():
            await responder.receive(request)


@case("WIRE-4", clients=2, stored=2)
async def stored_request_properties(bus: Bus) -> None:
    """Timeout is heeded whether it comes before or after PacketId."""
    requester, responder = await bus.clients("requester", "responder")
    bus.used |= {Feature.STORAGE, Feature.STORED_REQUESTS}
    sent = [requester.message("t", kind=REQUEST, timeout=bus.item_timeout) for _ in range(2)]
    requester.encode(*sent)
    await requester.send(*(list(property_orders(bus, each))[n] for n, each in enumerate(sent)))
    with judging():
        await bus.settle(requester)
    await responder.subscribe("t")
    await responder.receive_all(sent)


@case("WIRE-4", clients=2)
async def response_properties(bus: Bus) -> None:
    """A response's ResponseDestination and PacketId may come in either order."""
    requester, responder = await service(bus)
    for order in range(2):
        with given("REQ-1"):
            response = responder.response(await ask(requester, responder))
        bus.used.add(Feature.RESPONSES)
        await responder.send(list(property_orders(bus, response))[order])
        await requester.receive(response)


@case("WIRE-4", clients=2)
async def cancel_properties(bus: Bus) -> None:
    """A cancel's four properties may come in any of their 24 orders."""
    requester, responder = await service(bus)
    sent = [await requester.request("service") for _ in range(24)]
    with given("REQ-1"):
        seen = await responder.receive_all(sent)
    for order, request in enumerate(sent):
        await requester.send(list(property_orders(bus, requester.cancellation(request)))[order])
    for request in seen:
        await responder.expect_cancel(request)


@case("WIRE-4", stage=Stage.MESH)
async def forwarded_request_properties(bus: Bus) -> None:
    """The three properties of a neighbour's request may come in any order."""
    subscriber, neighbour = await bus.subscriber("t"), await bus.neighbour()
    await subscriber.catch_up(neighbour)
    for order in range(6):
        request = neighbour.forwarded_request("t")
        await neighbour.send(list(property_orders(bus, request))[order])
        await subscriber.receive(request)


@case("WIRE-4", each=PLAIN_KINDS, stage=Stage.MESH, stored=2)
async def acknowledgement_properties(bus: Bus, kind: Kind) -> None:
    """A neighbour's MSGACK or REQACK 2 is heeded with its properties in either order."""
    publisher, subscriber = await bus.clients("publisher", "subscriber")
    neighbour = await bus.neighbour()
    for order in range(2):
        with given(rule_of(kind)):
            item = await bus.store(publisher, f"t{order}", kind=kind)
            acknowledgement = neighbour.acknowledgement(await neighbour.receive(item))
        await neighbour.send(list(property_orders(bus, acknowledgement))[order])
        # The usual order comes first: if that is not heeded, the order is not the cause.
        with given(rule_of(kind)) if order == 0 else judging():
            await subscriber.catch_up(neighbour)
            await subscriber.subscribe(f"t{order}")
            await subscriber.expect_nothing(after=publisher, because="it was acknowledged")


@case("WIRE-7", clients=2)
async def property_order(bus: Bus) -> str:
    """The order in which the broker writes properties."""
    _, responder, _, seen = await open_request(bus)
    is_ascending = bus.codec.encode(seen) in responder.link.arrival_of(seen).frame
    return f"writes properties {'in' if is_ascending else 'in another than'} ascending id order"


@case("WIRE-7", clients=1)
async def reason_string(bus: Bus) -> str:
    """Whether a refusal carries a ReasonString."""
    client = await bus.client("client")
    await client.send(client.subscription("a/#/b"))
    suback = await client.expect(wire.Suback)
    return f"explains an invalid filter with {'a' if suback.reason_string else 'no'} ReasonString"


@case("WIRE-7", clients=2, stage=Stage.BANDWIDTH, disruptive="sends more than a broker must take")
async def largest_packet(bus: Bus) -> str:
    """Whether a packet above 4 MiB is accepted."""
    publisher, witness = await bus.pair("other")
    publisher.link.may_be_closed = True
    await publisher.send(padded(bus, publisher.message("t"), 2 * wire.GUARANTEED_PACKET_BYTES))
    marker = await publisher.publish("other")
    seconds = bus.reply_seconds(publisher.link.bytes_ahead)
    await bus.poll(lambda: publisher.link.closed or witness.has(marker) or None, seconds)
    return f"{'reads' if witness.has(marker) else 'refuses'} a packet of 8 MiB"
