"""Where a node's signals and requests go, and what becomes of their answers."""

import itertools
from collections import Counter

from ..harness.link import Link
from ..harness.messages import Message, dotted, wire, wrong
from ..harness.peers import Peer
from ..harness.rig import Rig
from ..registry import Feature, case
from .steps import NUMBERS, provider

_GATHERING = 0.3  # seconds for more requests to come, from a node that sends several at once
_OWN_TIMEOUT = 0.5
# The topic and the Priority of the better provider, and of the worse.
_BY_PRIORITY = [
    (("a.b", 1), ("a.b", 0)),
    (("a.b", 0), ("a.b", -1)),
    (("a.*", 256), ("a.*", 255)),
    (("a.b", 32_767), ("a.b", -32_768)),
]
_BY_LENGTH = [
    (("a.b", 0), ("a.*", 0)),
    (("a.b.*", -3), ("a.*", -3)),
    (("a.*", 7), ("*", 7)),
]
_Contest = tuple[tuple[str, int], tuple[str, int]]


def _expect_just(peer: Peer, *owed: tuple[bytes, int]) -> None:
    """Signals with these bodies and SubIDs, and nothing else."""
    left = Counter(owed)
    for _, message in peer.received:
        left[key := (message.body, message.sub_id)] -= 1
        if left[key] < 0 or not isinstance(message, wire.Signal):
            raise wrong("one Signal for each matching signal subscription, and no more", message)


@case("NODE-9", proves=Feature.SIGNALLING)
async def signal_is_sent(rig: Rig) -> None:
    """A signal goes to the subscription's Remote, with its own topic and the SubID."""
    route = rig.add(await rig.peer(), "a.*", sub_id=7)
    await rig.connect()
    await rig.signal("a.b", b"news")
    _, sent = await route.peer.next()
    if not isinstance(sent, wire.Signal) or (dotted(sent.topic), sent.sub_id) != ("a.b", 7):
        raise wrong("a Signal to a.b with SubID 7", sent)
    await route.peer.expect_body(b"news", 7)


@case("NODE-9", each={"exact-answer": "", "wider-answer": "*"}, inferred=True)
async def one_for_each_subscription(rig: Rig, covering: str) -> None:
    """Two peers with the same SubIDs get one Signal for each that matches and is for signals."""
    rig.table.covering = covering
    peers = await rig.peer(), await rig.peer()
    for peer in peers:
        rig.add(peer, "a.b", sub_id=11, request=True, priority=9)
        for sub_id, topic in enumerate(("a", "a.bc", "a.b.c", "a.b.c.*", "A.b", "ab.*"), 20):
            rig.add(peer, topic, sub_id=sub_id)
        for sub_id, topic in zip(NUMBERS, ("a.b", "a.b", "a.*", "a.b.*", "*", "a.b"), strict=True):
            rig.add(peer, topic, sub_id=sub_id, priority=sub_id % 2)
    await rig.connect()
    for body in (bodies := (b"first", b"", b"marker")):
        await rig.signal("a.b", body)
    for peer in peers:
        for body, sub_id in itertools.product(bodies, NUMBERS):
            await peer.expect_body(body, sub_id)
        _expect_just(peer, *itertools.product(bodies, NUMBERS))


@case("NODE-9", inferred=True)
async def in_order_across_a_lookup(rig: Rig) -> None:
    """A signal to a known topic does not overtake one that waits for its Lookup."""
    route = rig.add(await rig.peer(), "a.*")
    await rig.connect()
    await rig.signal("a.known", b"0")
    await route.peer.next()
    for directory in (directories := rig.directories):
        directory.withheld = []
    topics = ["a.new", "a.known", "a.newer", "a.new"] * 5
    for number, topic in enumerate(topics, 1):
        rig.driver.command("signal", topic=topic, payload=b"%d" % number)
    await rig.wait(lambda: route.peer.has_more, _GATHERING)
    for directory in directories:
        directory.release()
    latest: dict[Link, int] = {}  # nothing orders what comes by different connections
    for _ in topics:
        link, sent = await route.peer.next()
        if not sent.body.isdigit() or int(sent.body) <= latest.get(link, 0):
            raise wrong("the signals in the order in which they were given", sent)
        latest[link] = int(sent.body)


@case("NODE-9")
async def dead_subscriber_stops_no_other(rig: Rig) -> None:
    """A Remote that refuses connections does not keep a signal from the others."""
    first, dead, last = [await rig.peer() for _ in range(3)]
    dead.address = rig.ports.refusing(dead.address.host)
    routes = [rig.add(peer, "a") for peer in (first, dead, last)]
    await rig.connect()
    for body in b"1", b"2":
        await rig.signal("a", body)
        for route in routes[::2]:
            await route.peer.expect_body(body, route.sub_id)


@case("NODE-10", proves=Feature.REQUESTING)
async def request_is_sent(rig: Rig) -> None:
    """A request goes to the provider, and not to a subscription for signals."""
    rig.add(await rig.peer("listener"), "a.b", priority=5)
    rig.add(peer := await rig.peer("provider"), "a.*", request=True, sub_id=2**32 - 1)
    await rig.connect()
    tag = await rig.request("a.b", b"question")
    await rig.outcome(tag)
    for _, sent in rig.table.routes[0].peer.received:
        raise wrong("nothing for a subscription to signals", sent)
    _, sent = await peer.next()
    owed = wire.Request, "a.b", 2**32 - 1, b"question"
    if (type(sent), dotted(sent.topic), sent.sub_id, sent.body) != owed:
        raise wrong("a Request to a.b, with the provider's SubID and the payload", sent)


async def _hold_contests(rig: Rig, contests: list[_Contest]) -> None:
    """Each on a topic of its own, with the better provider listed first, and then last."""
    better, worse = await rig.peer("better provider"), await rig.peer("worse provider")
    await rig.connect()
    for number, (contest, order) in enumerate(itertools.product(contests, (1, -1))):
        for peer, (topic, priority) in [*zip((better, worse), contest, strict=True)][::order]:
            rig.add(peer, f"t{number}.{topic}", request=True, priority=priority)
        for _ in range(2):  # equal providers may take turns, and these may not
            await rig.outcome(await rig.request(f"t{number}.a.b"))
            for _, sent in worse.received:
                raise wrong(f"the request for {contest[0]}, and none for {contest[1]}", sent)
            await better.next()
    if better.has_more:
        raise wrong("each request once", (await better.next())[1])


@case("NODE-10", inferred=True)
async def higher_priority_wins(rig: Rig) -> None:
    """Of two providers that differ only in Priority, the higher gets every request."""
    await _hold_contests(rig, _BY_PRIORITY)


@case("NODE-10")
async def longer_topic_wins(rig: Rig) -> None:
    """Of two providers with one Priority, that with the longer topic gets every request."""
    await _hold_contests(rig, _BY_LENGTH)


@case("NODE-11")
async def replies_in_any_order(rig: Rig) -> None:
    """Requests that are answered from last to first each get their own Reply."""
    peer = await provider(rig)
    tags = {body: await rig.request("ask", body) for body in (b"a", b"b", b"c", b"d")}
    left = len(tags)
    while left:  # a node may wait for one answer before it sends the next request
        waiting = [await peer.next()]
        await rig.wait(lambda: len(peer.received) == len(tags), _GATHERING)
        while peer.has_more:
            waiting.append(await peer.next())
        for link, asked in reversed(waiting):
            link.send(wire.Reply(corr_id=asked.corr_id, last=True, body=asked.body.upper()))
        left -= min(left, len(waiting))
    for body, tag in tags.items():
        await rig.expect_replies(tag, body.upper())


@case("NODE-11")
async def other_corr_id_is_not_its_reply(rig: Rig) -> None:
    """A Reply with another CorrID is not taken for the answer."""
    peer = await provider(rig)
    tag = await rig.request("ask")
    link, asked = await peer.next()
    for bit in 1, 1 << 16, 0:
        link.send(wire.Reply(corr_id=asked.corr_id ^ bit, last=True, body=b"stray" * bool(bit)))
    if "error" not in await rig.outcome(tag):  # it may have hung up on such a provider
        await rig.expect_replies(tag, b"")


@case("NODE-11")
async def no_reply_is_an_error(rig: Rig) -> None:
    """A NoReply from the only provider ends the request with an error, whatever its flags."""
    peer = await provider(rig)
    for no_sub, error in (False, True), (False, False), (True, False):
        await _refuse(rig, peer, await rig.request("ask"), no_sub=no_sub, error=error)


async def _refuse(rig: Rig, peer: Peer, tag: int, **flags: bool) -> None:
    def has_news() -> bool | None:
        return peer.has_more or bool(rig.events("outcome", tag=tag)) or None

    for _ in range(10):  # the directory still names this provider, so it may be asked again
        await rig.until(None, has_news, "an error for a request that got a NoReply")
        if peer.has_more:
            link, asked = await peer.next()
            flags["error"] |= asked.multi  # or it could be the plain end of the replies
            link.send(wire.NoReply(corr_id=asked.corr_id, **flags))
    await rig.expect_error(tag)


@case("NODE-11", inferred=True)
async def first_reply_is_final_without_multi(rig: Rig) -> None:
    """A Reply without `F_last` ends a request that did not ask for several."""
    peer = await provider(rig)
    tag = await rig.request("ask")
    link, asked = await peer.next()
    link.send(wire.Reply(corr_id=asked.corr_id, last=asked.multi, body=b"only"))
    await rig.expect_replies(tag, b"only")


@case("NODE-11")
async def several_replies(rig: Rig) -> None:
    """A request with `F_multi` gets each Reply up to `F_last`, or an error after a NoReply."""
    peer = await provider(rig)
    for fails in False, True:
        tag = await rig.request("ask", multi=True)
        link, asked = await peer.next()
        if not getattr(asked, "multi", False):
            raise wrong("a Request with F_multi", asked)
        final: Message = wire.Reply(corr_id=asked.corr_id, last=True, body=b"3")
        link.send(*(wire.Reply(corr_id=asked.corr_id, body=it) for it in (b"1", b"2", b"2")))
        link.send(wire.NoReply(corr_id=asked.corr_id, error=True) if fails else final)
        await (rig.expect_error(tag) if fails else rig.expect_replies(tag, b"1", b"2", b"2", b"3"))


@case("NODE-15", each={"close": False, "reset": True}, inferred=True)
async def lost_connection_is_an_error(rig: Rig, reset: bool) -> None:
    """When the provider's connection ends, each request on it ends too, long before its time."""
    peer = await provider(rig)
    tags = [await rig.request("ask") for _ in range(2)]
    await peer.next()
    await rig.wait(lambda: peer.has_more, _GATHERING)
    rig.ports.close()
    for link, _ in peer.received:
        link.close(reset=reset)
    for tag in tags[: len(peer.received)]:
        await rig.expect_error(tag)


@case("NODE-15", seconds=2 * _OWN_TIMEOUT, inferred=True)
async def time_is_up(rig: Rig) -> None:
    """A request to a provider that is silent, or that is not there, ends when its time is up."""
    rig.add(dead := await rig.peer(), "nobody", request=True)
    dead.address = rig.ports.refusing(dead.address.host)
    await provider(rig)
    for topic in "ask", "nobody":
        tag = await rig.request(topic, timeout=_OWN_TIMEOUT)
        await rig.expect_error(tag, within=_OWN_TIMEOUT + rig.settings.timeout / 2)
