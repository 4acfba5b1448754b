"""A node's opening, framing, bad input, the relay, and the loss of the directory."""

import asyncio
import contextlib

from tbus.conformance.engine.harness import judging
from tbus.conformance.engine.outcome import Breach, Skip

from ..harness.damage import MALFORMED, UNFINISHED
from ..harness.directory import CLIENT_ID, RELAY_ID
from ..harness.messages import describe, encode, wire, wrong
from ..harness.peers import request, signal
from ..harness.rig import Rig
from ..registry import Feature, case
from .steps import LARGEST, expect_signals, provider, serving

_OUTAGE = 0.5  # seconds
_MOMENT = 0.5


@case("NODE-1", proves=Feature.HELLO)
async def hello_listen_subscribe(rig: Rig) -> None:
    """A ClientHello and a Listen come before the Subscribes, which say what was asked for."""
    await rig.connect()
    for topic, op in ("a.B_2", "subscribe"), ("c.*", "provide"), ("*", "subscribe"):
        sub_id = await rig.subscribe(topic, op)
        asked = next(
            filter(None, (it.take(wire.Subscribe, sub_id=sub_id) for it in rig.directories))
        )
        if asked.request != (op == "provide"):
            raise wrong("F_request for a provider, and only for one", asked)


@case("NODE-2", each={"bytes": 1, "sevens": 7})
async def from_the_directory_in_pieces(rig: Rig, size: int) -> None:
    """The directory's answers are understood in pieces."""
    rig.table.withholds = True
    routes = [rig.add(await rig.peer(), topic) for topic in ("a", "a.*")]

    async def trickle() -> None:
        while True:
            await asyncio.sleep(0.01)
            for link in rig.directories:
                answers, link.withheld = link.withheld or [], []
                await link.send_in_pieces(*answers, size=size)

    trickling = asyncio.create_task(trickle())
    try:
        with judging():
            await rig.connect()
            await rig.subscribe("b")
            await rig.signal("a", b"news")
        for route in routes:
            await route.peer.expect_body(b"news", route.sub_id)
    finally:
        trickling.cancel()


@case("NODE-2")
async def from_a_caller_in_pieces_and_joined(rig: Rig) -> None:
    """Requests are understood in pieces of any size, and several in one write."""
    caller, sub_id = await serving(rig)
    for size in 1, 5, 29, 1000:
        asked = [request("echo", sub_id, size + n, b"%d" % n) for n in range(3)]
        await caller.send_in_pieces(*asked, size=size)
        for each in asked:
            await caller.expect_echo(each)


@case("NODE-2")
async def from_a_provider_in_pieces(rig: Rig) -> None:
    """So is a Reply."""
    peer = await provider(rig)
    for size in 1, 7:
        tag = await rig.request("ask")
        link, asked = await peer.next()
        await link.send_in_pieces(
            wire.Reply(corr_id=asked.corr_id, last=True, body=b"so"), size=size
        )
        await rig.expect_replies(tag, b"so")


@case("NODE-2", inferred=True)
async def largest_body(rig: Rig) -> None:
    """A Request and a Reply may have a body of the guaranteed size."""
    rig.add(peer := await rig.peer("provider", answers=False), "ask", request=True)
    caller, sub_id = await serving(rig)
    await caller.echo("echo", sub_id, LARGEST)
    tag = await rig.request("ask")
    link, asked = await peer.next()
    link.send(wire.Reply(corr_id=asked.corr_id, last=True, body=LARGEST))
    await rig.expect_replies(tag, LARGEST)


@case("NODE-3", each={"malformed": MALFORMED, "unfinished": UNFINISHED}, inferred=True)
async def bad_caller(rig: Rig, table: dict[str, bytes]) -> None:
    """Bad bytes from a caller disturb neither another caller nor the directory's connection."""
    bystander, sub_id = await serving(rig)
    before = rig.directories
    for number, data in enumerate(table.values()):
        offender = await rig.caller()
        offender.send(data)
        await bystander.echo("echo", sub_id)
        await (await rig.caller()).echo("echo", sub_id)
        offender.close(reset=number % 2 == 1)
    await bystander.echo("echo", sub_id)
    for link in (it for it in before if it.closed):
        raise Breach("that the node stays with the directory", link.ending())


@case("NODE-3", inferred=True)
async def bad_provider(rig: Rig) -> None:
    """Bad bytes in place of a Reply do not disturb a request to another provider."""
    rig.add(offender := await rig.peer("offender", answers=False), "bad", request=True)
    peer = await provider(rig)
    await rig.request("bad")
    bad_link, _ = await offender.next()
    tag = await rig.request("ask")
    await rig.wait(lambda: peer.has_more, _MOMENT)  # a node may send one request at a time
    bad_link.send(MALFORMED["type-255"], encode(wire.Reply(corr_id=0))[:7])
    await rig.wait(lambda: bad_link.closed, _MOMENT)
    bad_link.close()
    link, asked = await peer.next()
    link.send(wire.Reply(corr_id=asked.corr_id, last=True, body=b"still"))
    await rig.expect_replies(tag, b"still")


@case("NODE-4")
async def relay_is_joined_and_served(rig: Rig) -> None:
    """The RelayHello has the node's ids, and Requests and Signals from the relay are served."""
    rig.used |= {Feature.RECEIVING, Feature.ANSWERING}
    rig.table.offers_relay = True
    with judging():
        await rig.connect()
        provided, subscribed = await rig.provide("echo"), await rig.subscribe("news")
    relay = await rig.relay()
    if relay.hello != (owed := wire.RelayHello(client_id=CLIENT_ID, relay_id=RELAY_ID)):
        raise wrong(describe(owed), relay.hello)
    relay.send(signal("news", subscribed, b"relayed"))
    await relay.echo("echo", provided)
    await expect_signals(rig, "news", b"relayed")


def _kill_directory(rig: Rig, *, reset: bool) -> None:
    rig.is_down = True
    for link in rig.directories:
        link.close(reset=reset)


@case("NODE-16", seconds=_OUTAGE, inferred=True)
async def goes_on_without_the_directory(rig: Rig) -> None:
    """It still serves its callers, and still uses a route that it has cached."""
    rig.add(await rig.peer(), "ask", request=True)
    caller, sub_id = await serving(rig)
    await rig.expect_replies(await rig.request("ask"), b"peer")
    has_cache = any(it.cached for it in rig.directories)
    _kill_directory(rig, reset=True)
    await asyncio.sleep(_OUTAGE)
    await caller.echo("echo", sub_id)
    if has_cache:
        await rig.expect_replies(await rig.request("ask"), b"peer")


@case("NODE-16", seconds=2 * wire.RETURN_SECONDS, inferred=True)
async def registers_again(rig: Rig) -> None:
    """After each of two outages it is back with its SelfID and the subscriptions that it has."""
    await serving(rig)
    await rig.subscribe("news.*")
    await rig.subscribe("old")
    await rig.do("unsubscribe", topic="old")
    first = rig.directories[0].hello
    for outage in _OUTAGE, 0:
        _kill_directory(rig, reset=not outage)
        await asyncio.sleep(outage)
        rig.is_down = False
        await rig.until(
            None,
            lambda: None not in (rig.sub_id("echo"), rig.sub_id("news.*")) or None,
            "both Subscribes again",
            wire.RETURN_SECONDS + rig.settings.timeout / 2,
        )
        if (hello := rig.directories[0].hello) != first:
            raise wrong("the same SelfID as before", hello)
        with contextlib.suppress(Skip):  # its old relay connection is still open
            await (await rig.caller()).echo("echo", rig.sub_id("echo") or 0)
    if rig.sub_id("old") is not None:
        raise Breach("no Subscribe for a subscription that has ended", "one for 'old'")
