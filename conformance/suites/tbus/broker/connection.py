"""CONN-1, CONN-3, CONN-6, CONN-7, CONN-12 and CONN-13: opening and ending a connection."""

from tbus.codec import wire
from tbus.conformance.engine.case import Stage, cross
from tbus.conformance.engine.harness import given, judging
from tbus.conformance.engine.outcome import Breach, ServerFull

from ..harness.bus import Bus, together
from ..harness.client import Client
from ..harness.describe import describe
from ..harness.traffic import PLAIN_KINDS, REQUEST, Kind
from ..registry import Feature, case
from .damage import CONNECT_WITH_A_RESERVED_FLAG, MALFORMED
from .steps import DROPS, NON_ASCII, answer, deliver, latest_timeout, open_request

_IN_USE = wire.ConnackReason.CLIENT_ID_IN_USE
_STARTS = {"clean-start": True, "no-clean-start": False}
_ID_ENDINGS = {
    "non-ascii": NON_ASCII,
    "spaces": " a b ",
    "punctuation": "/a:1;#+$%\"'\\",
    "long": "x" * 90,
}


def check_connack_came_first(client: Client) -> None:
    first = client.link.arrivals[0].packet
    if not isinstance(first, wire.Connack):
        raise Breach("CONNACK before any other packet", describe(first), got=first)


@case("CONN-1", clients=1, proves=Feature.CONNECT)
async def accepted(bus: Bus) -> None:
    """A valid CONNECT gets CONNACK 0."""
    await bus.client("client")


@case("CONN-1", each=_STARTS, clients=1)
async def connack_comes_first_and_once(bus: Bus, clean_start: bool) -> None:
    """A new id gets one CONNACK 0, ahead of everything else."""
    client = await bus.client("client", clean_start=clean_start)
    check_connack_came_first(client)
    await client.subscribe("t")
    client.rule_out(wire.Connack)


@case("CONN-1", each={str(n): n for n in (0, 1, 255, 256, 32768, 65535)}, clients=1)
async def any_keep_alive(bus: Bus, seconds: int) -> None:
    """Every `u16` is a valid keep-alive."""
    await bus.client("client", keep_alive=seconds)


@case("CONN-1", each=_ID_ENDINGS, clients=1)
async def any_client_id(bus: Bus, ending: str) -> None:
    """A client id may hold any text."""
    await bus.client("client", bus.client_id(ending))


_NEAR_IDS = {
    "case": ("id", "ID"),
    "prefix": ("id1", "id"),
    "space": ("id", "id "),
    "accent": ("\N{LATIN SMALL LETTER E WITH ACUTE}", "e\N{COMBINING ACUTE ACCENT}"),
    "non-ascii": ("č", "ž"),
    "late-difference": ("x" * 70 + "a", "x" * 70 + "b"),
}


@case("CONN-1", each=_NEAR_IDS, clients=2)
@case("CONN-3", each=_NEAR_IDS, clients=2)
async def similar_ids_are_different(bus: Bus, endings: tuple[str, str]) -> None:
    """Only the very same id counts as connected already."""
    with judging():
        first = await bus.client("first", bus.client_id(endings[0]))
        await bus.client("second", bus.client_id(endings[1]))
    await first.subscribe("t")


@case("CONN-1", stored=1)
async def connack_precedes_a_stored_response(bus: Bus) -> None:
    """CONNACK comes first even when a response is waiting."""
    requester, responder, _, seen = await open_request(bus)
    await requester.go_offline()
    await responder.respond(seen)
    await bus.settle(responder)
    check_connack_came_first(await bus.reconnect(requester))


@case("CONN-3", each=cross(_STARTS, {"ascii": "id", "non-ascii": NON_ASCII}), clients=2)
async def id_in_use(bus: Bus, row: tuple[bool, str]) -> None:
    """A second CONNECT with a live id gets CONNACK 132 and a close."""
    clean_start, ending = row
    first = await bus.client("first", bus.client_id(ending))
    second, _ = await bus.try_connect("second", first.id, clean_start=clean_start)
    await bus.expect_refusal(second, _IN_USE)


async def _refuse_second_connect(bus: Bus, holder: Client) -> None:
    intruder, _ = await bus.try_connect("intruder", holder.id)
    await bus.expect_refusal(intruder, _IN_USE)
    await intruder.go_offline("close")


@case("CONN-3")
async def first_keeps_its_id_and_subscriptions(bus: Bus) -> None:
    """When the refused socket closes, the first client loses nothing."""
    publisher, subscriber = await bus.pair("t")
    for _ in range(2):
        await _refuse_second_connect(bus, subscriber)
        await deliver(publisher, subscriber)
    subscriber.rule_out(wire.Connack)
    subscriber.rule_out(wire.Disconnect)


@case("CONN-3", stored=1)
async def first_keeps_its_requests(bus: Bus) -> None:
    """The CleanStart of a refused CONNECT cancels nothing."""
    requester, responder, _, seen = await open_request(bus)
    stored = await bus.store(requester, "later", kind=REQUEST)
    await _refuse_second_connect(bus, requester)
    await answer(responder, seen, requester)
    await responder.subscribe("later")
    await responder.receive(stored)


@case("CONN-3")
async def refused_connection_is_not_served(bus: Bus) -> None:
    """What a refused connection sends behind its CONNECT is not acted on."""
    publisher, subscriber = await bus.pair("t")
    intruder = await bus.socket("intruder", publisher.id)
    await intruder.send(bus.connect_packet(intruder), intruder.message("t"))
    await intruder.pause_for_close(bus.slack)
    await subscriber.expect_nothing(after=publisher, because="its sender was refused")


@case("CONN-3", clients=2)
async def simultaneous_connects(bus: Bus) -> None:
    """Of two CONNECTs with one id at the same moment, one is accepted."""
    answers = await together(bus.try_connect("twin", bus.client_id("twin")) for _ in range(2))
    reasons = sorted(connack.reason for _, connack in answers)
    if wire.ConnackReason.CLIENT_LIMIT_REACHED in reasons:
        raise ServerFull
    if reasons != [wire.ConnackReason.SUCCESS, _IN_USE]:
        raise Breach("one CONNACK 0 and one CONNACK 132", f"the reasons {reasons}")


@case("CONN-6", each={"disconnect": "disconnect", **DROPS}, clients=1, inferred=True)
async def id_is_free_again(bus: Bus, how: str) -> None:
    """An id can connect again within 2 s of its connection's end, time after time."""
    client = await bus.client("client")
    for clean_start in (False, True):
        await client.leave(how)
        client = await bus.reconnect(client, clean_start=clean_start)


@case("CONN-6", each={"normal": 0, "error": 128}, clients=2, inferred=True)
async def disconnect_alone_frees_the_id(bus: Bus, reason: int) -> None:
    """DISCONNECT ends the connection even if the client leaves its socket open."""
    client = await bus.client("client")
    client.link.may_be_closed = True
    await client.send(wire.Disconnect(reason=reason, reason_string=NON_ASCII * 9))
    successor = await bus.reconnect(client)
    # The old socket's close must not be taken for the end of the new connection.
    await successor.subscribe("t")
    await client.go_offline("close")
    publisher = await bus.client()
    await deliver(publisher, successor)


@case("CONN-6", clients=1, stage=Stage.HOSTILE, inferred=True)
async def id_is_free_after_a_drop_inside_a_packet(bus: Bus) -> None:
    """A socket that drops in the middle of a packet frees its id."""
    client = await bus.client("client")
    await bus.send_hostile(client, client.encode(client.message("t"))[:9])
    await client.leave("close")
    await bus.reconnect(client)


@case("CONN-6", clients=2, stage=Stage.HOSTILE, inferred=True)
async def nothing_is_left_after_a_refusal(bus: Bus) -> None:
    """A connection that ends over a malformed packet frees its id and its subscriptions."""
    publisher, subscriber = await bus.pair("t")
    await bus.send_hostile(subscriber, MALFORMED["type-15"](bus, subscriber))
    await subscriber.leave("close")
    await _is_unsubscribed(publisher, await bus.reconnect(subscriber), "t")


@case("CONN-6", clients=2, seconds=1.3, inferred=True)
async def nothing_is_left_after_a_keep_alive_timeout(bus: Bus) -> None:
    """A connection that the keep-alive ends frees its id and its subscriptions."""
    subscriber = await bus.client("subscriber", keep_alive=bus.short_timer)
    await subscriber.subscribe("t")
    subscriber.link.may_be_closed = True
    await subscriber.pause_for_close(latest_timeout(bus.short_timer) + bus.slack)
    await subscriber.leave("close")
    await _is_unsubscribed(await bus.client(), await bus.reconnect(subscriber), "t")


async def _is_unsubscribed(publisher: Client, successor: Client, *topics: str) -> None:
    for topic in topics:
        await publisher.publish(topic)
    await successor.expect_nothing(after=publisher, because="it has not subscribed again")


@case("CONN-6", each=cross({"disconnect": "disconnect"}, _STARTS), clients=2)
@case("CONN-6", each=cross(DROPS, _STARTS), clients=2, inferred=True)
async def subscriptions_are_gone(bus: Bus, row: tuple[str, bool]) -> None:
    """The next connection of an id has none of its old subscriptions, and can make them anew."""
    how, clean_start = row
    publisher, subscriber = await bus.pair("t", "a/#", "u")
    with given("MSG-1"):
        await deliver(publisher, subscriber)
    await subscriber.leave(how)
    successor = await bus.reconnect(subscriber, clean_start=clean_start)
    await _is_unsubscribed(publisher, successor, "t", "a/b", "u")
    await successor.send(successor.unsubscription("u"))
    with given("SUB-6"):
        await successor.expect(wire.Unsuback, reason=wire.UnsubackReason.NO_SUBSCRIPTION_EXISTED)
    await successor.subscribe("t")
    await deliver(publisher, successor)
    await successor.expect_no_copy(after=publisher)


@case("CONN-6", each=cross({"disconnect": "disconnect"}, PLAIN_KINDS), stored=2)
@case("CONN-6", each=cross(DROPS, PLAIN_KINDS), stored=2, inferred=True)
@case("STORE-1", each=cross({"disconnect": "disconnect"}, PLAIN_KINDS), stored=2)
async def departed_subscriber_takes_nothing(bus: Bus, row: tuple[str, Kind]) -> None:
    """What only a departed subscriber would have got is stored."""
    how, kind = row
    publisher, subscriber = await bus.pair("t", "a/#")
    await subscriber.go_offline(how)
    later = await bus.client("later")
    items = [await bus.store(publisher, topic, kind=kind) for topic in ("t", "a/b")]
    await later.subscribe("t", "a/b")
    await later.receive_all(items)


@case("CONN-6", each={"disconnect": "disconnect"})
@case("CONN-6", each=DROPS, inferred=True)
async def others_keep_the_same_filter(bus: Bus, how: str) -> None:
    """A departure ends that client's subscriptions only."""
    leaver = await bus.subscriber("t", "a/#", name="leaver")
    publisher, subscriber = await bus.pair("t", "a/#")
    await leaver.go_offline(how)
    for topic in ("t", "a/b"):
        await deliver(publisher, subscriber, topic)


@case("CONN-7", clients=1, proves=Feature.PING)
async def ping(bus: Bus) -> None:
    """PINGREQ gets PINGRESP."""
    await (await bus.client("client")).ping()


@case("CONN-7", clients=1)
async def every_ping_is_answered(bus: Bus) -> None:
    """Pings get one answer each, one by one and back to back."""
    client = await bus.client("client")
    for count in (1, 1, 1, 12):
        await client.send(*[wire.Pingreq()] * count)
        for _ in range(count):
            await client.expect(wire.Pingresp, within=wire.PING_SECONDS)


@case("CONN-7", clients=2)
async def ping_amid_traffic(bus: Bus) -> None:
    """A busy publisher and a busy subscriber get their PINGRESP."""
    publisher, subscriber = await bus.pair("t")
    await publisher.send(*(publisher.message("t") for _ in range(20)))
    await together([publisher.ping(), subscriber.ping()])


@case("CONN-7", clients=1, stage=Stage.MESH)
async def ping_from_a_neighbour(bus: Bus) -> None:
    """The neighbour that connected gets PINGRESP too."""
    await (await bus.neighbour()).ping()


@case("CONN-12", clients=1, stage=Stage.HOSTILE)
async def empty_client_id(bus: Bus) -> None:
    """An empty client id gets CONNACK 129."""
    client = await bus.socket("client", "")
    await bus.send_hostile(client, bus.connect_packet(client))
    connack = await client.expect(wire.Connack)
    if connack.reason == wire.ConnackReason.CLIENT_LIMIT_REACHED:
        raise ServerFull
    if connack.reason != wire.ConnackReason.MALFORMED_PACKET:
        raise Breach("CONNACK reason=129 (MalformedPacket)", describe(connack))


@case("CONN-12", each={"whole": 0, "and-a-piece": 5}, clients=2)
async def packets_behind_connect(bus: Bus, held_back: int) -> None:
    """Packets in the same segment as CONNECT are served."""
    subscriber = await bus.subscriber("t")
    async with bus.target.handshakes:
        eager = await bus.socket("eager")
        message = eager.message("t")
        data = eager.encode(
            bus.connect_packet(eager), eager.subscription("u"), wire.Pingreq(), message
        )
        await eager.send(data[: len(data) - held_back])
        bus.check_accepted(eager, await eager.expect(wire.Connack))
    await eager.send(data[len(data) - held_back :])
    await eager.expect(wire.Suback)
    await eager.expect(wire.Pingresp, within=wire.PING_SECONDS)
    await subscriber.receive(message)


@case("CONN-12", each={"normal": 0, "error": 128}, clients=1)
async def close_after_disconnect(bus: Bus, reason: int) -> None:
    """The broker closes the socket after a client's DISCONNECT."""
    client = await bus.client("client")
    await client.send(wire.Disconnect(reason=reason))
    await client.expect_close()


@case("CONN-13", clients=1, stage=Stage.HOSTILE)
async def reserved_connect_flag(bus: Bus) -> str:
    """The answer to a CONNECT with a reserved flag."""
    client = await bus.socket("client")
    await bus.send_hostile(client, CONNECT_WITH_A_RESERVED_FLAG(bus, client))
    await bus.poll(lambda: client.link.closed or client.link.inbox or None, 3 * bus.slack)
    reasons = [f"CONNACK {connack.reason}" for connack in client.unread(wire.Connack)]
    reaction = [*reasons, "a close" if client.link.closed else "silence"][0]
    return f"answers a CONNECT with a reserved flag with {reaction}"
