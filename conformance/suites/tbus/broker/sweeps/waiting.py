"""States that last: each is held in silence past a broker's timers, and must then still work."""

import time

from tbus.codec import wire
from tbus.conformance.engine.case import FLOODS, Stage
from tbus.conformance.engine.harness import given, judging

from ...harness.bus import Bus, together
from ...harness.traffic import KINDS, MESSAGE, REQUEST
from ...registry import Feature, case
from ..keep_alive import expect_timeout, keep_sending
from ..mesh_joining import await_call, joined
from ..small_store import limited
from ..steps import answer, ask, deliver, open_request, store_response, wait_for_expiry
from .floods import KIB, filled, stall

_PAST_SMALL_DEFAULTS = wire.DEFAULT_REQUEST_TIMEOUT + 0.3
_LONG_SILENCE = 11  # past the 10 s that many timeouts and timer wheels have
_PAUSE = wire.SLOWEST_READER_SECONDS / 3


async def _wait(bus: Bus) -> None:
    await bus.sleep_until(time.monotonic() + _PAST_SMALL_DEFAULTS)
    bus.check_in_time(bus.trace.origin + bus.item_timeout - 1)


@case("REQ-6", stored=3, seconds=_PAST_SMALL_DEFAULTS, inferred=True)
async def long_absence(bus: Bus) -> None:
    """A requester is away for over five seconds. Its requests and its stored response stay."""
    requester, responder, _, first = await open_request(bus)
    with given("REQ-1"):
        second = await ask(requester, responder)
    stored = await bus.store(requester, "later", kind=REQUEST)
    await requester.go_offline()
    responses = [await store_response(bus, responder, first)]
    await _wait(bus)
    responses.append(await store_response(bus, responder, second))
    await responder.subscribe("later")
    with given("STORE-3"):
        seen = await responder.receive(stored)
    successor = await bus.reconnect(requester)
    await successor.receive_all(responses)
    await answer(responder, seen, successor)


@case("MESH-7", stage=Stage.MESH, stored=3, seconds=_PAST_SMALL_DEFAULTS)
async def slow_answers_across_the_mesh(bus: Bus) -> None:
    """Requests both ways, a cancel and a MSGACK still work after five silent seconds."""
    client, neighbour = await bus.subscriber("in", name="client"), await bus.neighbour()
    ours = [await client.request("out") for _ in range(2)]
    message = await client.publish("out", timeout=bus.item_timeout)
    await neighbour.send(theirs := neighbour.forwarded_request("in"))
    with given("MESH-5"):
        *seen, seen_message = await neighbour.receive_all([*ours, message])
        handed_over = await client.receive(theirs)
    await neighbour.send(*map(neighbour.acknowledgement, seen))
    await _wait(bus)
    await answer(neighbour, seen[0], client)
    await answer(client, handed_over, neighbour)
    await client.cancel(ours[1])
    with given("MESH-8"):
        await neighbour.expect_cancel(seen[1])
    await neighbour.send(neighbour.acknowledgement(seen_message))
    await client.catch_up(neighbour)
    later = await bus.subscriber("out", name="later")
    with given("MESH-3"):
        await later.expect_nothing(after=client, because="a neighbour acknowledged it")


@case("CONN-8", clients=4, seconds=_LONG_SILENCE, disruptive=f"waits for {_LONG_SILENCE} s")
async def long_silence(bus: Bus) -> None:
    """Clients with long keep-alives stay connected, and subscribed, through a long silence."""
    clients = await together(bus.client("client", keep_alive=each) for each in (45, 600, 65535))
    await together(client.subscribe("t") for client in clients)
    await bus.poll(lambda: any(each.link.closed for each in clients) or None, _LONG_SILENCE)
    sent = await (await bus.client()).publish("t")
    for client in clients:
        await client.receive(sent)


@case("CONN-9", clients=1, seconds=2.8)
async def segments_that_end_inside_packets(bus: Bus) -> None:
    """A client stays connected although each of its writes ends with the start of a packet."""
    bus.rely_on(Feature.UNFINISHED_PACKETS)
    client = await bus.client("client", keep_alive=bus.short_timer)
    packet = client.encode(client.message("t"))
    await client.send(packet[:9])
    await keep_sending(bus, client, lambda: client.send(packet[9:] + packet[:9]))
    await client.send(packet[9:])


@case("STORE-1", clients=2, stored=2, seconds=_PAUSE, disruptive=FLOODS)
async def long_pause_in_reading(bus: Bus) -> None:
    """Large stored messages all come after a pause in reading, with nothing to wake the broker."""
    bus.rely_on(Feature.STALLED_READERS)
    publisher, subscriber = await bus.clients("publisher", "subscriber")
    items = [filled(publisher.message("t", timeout=bus.item_timeout), 3900 * KIB) for _ in range(2)]
    await bus.store_all(publisher, items)
    stall(subscriber)
    await subscriber.send(subscriber.subscription("t"))
    await bus.sleep_until(time.monotonic() + _PAUSE)
    subscriber.link.resume_reading()
    await subscriber.receive_all(items)


@case("STORE-4", stage=Stage.STORE, stored=1, seconds=2.3, clients=4)
async def expired_items_free_their_places(bus: Bus) -> None:
    """Items of every kind expire unasked for, and push out neither an older item nor newer ones."""
    store = await limited(bus, 1 + len(KINDS))
    items = await store.put(MESSAGE)
    for kind in KINDS.values():
        await bus.store(store.publisher, "brief", kind=kind, timeout=1)
    await wait_for_expiry(bus, 1)
    items += await store.put(*[MESSAGE] * len(KINDS))
    await store.expect_count(items, len(items))


@case("CONN-8", each={"in-a-header": 1, "in-a-body": 20}, clients=1, seconds=1.5)
async def silence_inside_a_packet(bus: Bus, count: int) -> None:
    """The timer still runs while a packet is unfinished."""
    bus.rely_on(Feature.UNFINISHED_PACKETS)
    client = await bus.client("client", keep_alive=bus.short_timer)
    connected = client.link.wrote_at
    await client.send(client.encode(client.message("t", bytes(200)))[:count])
    client.link.wrote_at = connected  # no rule says whether those bytes restart it
    await expect_timeout(client, bus.short_timer, time.monotonic())


@case("MESH-10", clients=6, stage=Stage.MESH, own_server=True)
async def members_that_do_not_answer(bus: Bus) -> None:
    """A joining broker serves its clients although one member stays silent and another hangs up."""
    silent, rude = await bus.listener(), await bus.listener()
    await_call(bus, silent, "silent").link.may_be_closed = True
    async with joined(bus, 1, also=[silent.broker_id, rude.broker_id]) as mesh:
        with judging():
            publisher, subscriber = await bus.pair("t")
            await deliver(publisher, subscriber)
            for neighbour in mesh:
                await deliver(neighbour, subscriber)
