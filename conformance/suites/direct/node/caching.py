"""When a node asks the directory, and what it does with updates."""

import asyncio

from tbus.conformance.engine.outcome import Breach, Skip, Symptom

from ..harness.directory import Route
from ..harness.messages import wrong
from ..harness.rig import Rig
from ..registry import case

_SHORT_EXPIRE = 0.3  # seconds
_LATE = 0.25  # by which a node's timer may fire


async def _reaches(rig: Rig, topic: str, body: bytes, *routes: Route) -> None:
    await rig.signal(topic, body)
    for route in routes:
        await route.peer.expect_body(body, route.sub_id)


def _expect_none_at(route: Route, body: bytes, symptom: Symptom = Symptom.WRONG) -> None:
    """After a later signal has reached the same peer."""
    for _, sent in route.peer.received:
        if (sent.body, sent.sub_id) == (body, route.sub_id):
            raise wrong("nothing for a subscription that has ended", sent, symptom)


@case("NODE-12", inferred=True)
async def signals_follow_each_update(rig: Rig) -> None:
    """The very next signal goes to a subscription that has begun, and not to one that has ended."""
    peer, namesake = await rig.peer(), await rig.peer()
    kept = rig.add(peer, "a.b"), rig.add(namesake, "a.*", sub_id=100)
    await rig.connect()
    await _reaches(rig, "a.b", b"first", *kept)
    for number, topic in enumerate(("a.*", "a.b", "*", "a.b.*") * 3):
        route = rig.add(peer, topic, sub_id=100 + number)
        await _reaches(rig, "a.b", b"with %d" % number, route, *kept)
        rig.remove(route)
        await _reaches(rig, "a.b", b"without %d" % number, *kept)
        await _reaches(rig, "a.b", b"marker %d" % number, *kept)
        _expect_none_at(route, b"without %d" % number)


@case("NODE-12", inferred=True)
async def empty_answer_is_updated(rig: Rig) -> None:
    """A topic that had no subscription gets its first."""
    marker = rig.add(await rig.peer(), "marker")
    await rig.connect()
    await rig.signal("a", b"for nobody")
    await _reaches(rig, "marker", b"", marker)
    await _reaches(rig, "a", b"news", rig.add(marker.peer, "a"))


@case("NODE-12", inferred=True)
async def requests_follow_each_update(rig: Rig) -> None:
    """The very next request goes to the provider that has replaced the old one."""
    peers = await rig.peer("one"), await rig.peer("other")
    route = rig.add(peers[0], "ask", request=True, sub_id=1)
    await rig.connect()
    for number in range(1, 7):
        await rig.expect_replies(await rig.request("ask"), route.peer.name.encode())
        new = rig.add(peers[number % 2], "ask", request=True, sub_id=1, priority=-number)
        rig.remove(route)
        route = new


@case("NODE-13")
async def other_topics_are_asked_for(rig: Rig) -> None:
    """The Cache of one topic says nothing of those above, below and beside it."""
    peer = await rig.peer()
    wide = rig.add(peer, "a.*")
    routes = [rig.add(peer, topic) for topic in ("a.b", "a.b.c", "a", "a.bc", "a.B")]
    await rig.connect()
    for route in routes:
        await _reaches(rig, route.topic, route.topic.encode(), route, wide)


@case("NODE-13", seconds=_SHORT_EXPIRE + _LATE)
async def expired_answer_is_not_used(rig: Rig) -> None:
    """After the Expire, the node finds what has changed with no update, in an empty answer too."""
    await _change_unseen(rig, _SHORT_EXPIRE)


@case("NODE-13", seconds=_LATE, inferred=True)
async def answer_for_one_use(rig: Rig) -> None:
    """An answer with an Expire of 0 is used, and is not kept."""
    await _change_unseen(rig, 0)


async def _change_unseen(rig: Rig, expire: float) -> None:
    rig.table.expire, peer = expire, await rig.peer()
    old = rig.add(peer, "a")
    await rig.connect()
    await rig.signal("b", b"for nobody")
    await _reaches(rig, "a", b"first", old)
    for link in rig.directories:
        link.cached.clear()  # a Lookup from now on gets updates again
    await asyncio.sleep(expire + _LATE)
    rig.remove(old)
    new, first = rig.add(peer, "a"), rig.add(peer, "b")
    await _reaches(rig, "a", b"second", new)
    await _reaches(rig, "b", b"third", first)
    _expect_none_at(old, b"second", Symptom.MISTIMED)


@case("NODE-14", inferred=True)
async def one_lookup_for_many_messages(rig: Rig) -> None:
    """A topic is looked up once: while the answer is on its way, after it, and if it is empty."""
    route = rig.add(await rig.peer(), "a")
    marker = rig.add(route.peer, "marker")
    rig.add(route.peer, "a", request=True)
    await rig.connect()
    await _reaches(rig, "marker", b"start", marker)
    if not (directories := [it for it in rig.directories if it.lookups("marker")]):
        raise Skip("the node does not use Lookup")
    link = directories[0]
    link.withheld = []
    tags = [await rig.request("a") for _ in range(3)]
    await rig.wait(lambda: link.lookups("a") > 1, _LATE)
    link.release()
    for tag in tags:
        await rig.outcome(tag)
    for number in range(3):
        await rig.signal("empty", b"")
        await _reaches(rig, "a", b"%d" % number, route)
    for topic in "a", "empty":
        if (count := link.lookups(topic)) > 1:
            raise Breach(f"one Lookup of {topic!r}", f"{count}")
