"""Updates: who gets them, and when."""

import math
import socket
import time
from functools import partial

from tbus.conformance.engine.case import FLOODS, Stage, cross
from tbus.conformance.engine.harness import given, judging
from tbus.conformance.engine.outcome import Breach, Symptom

from ..harness.bus import Bus
from ..harness.link import Link
from ..harness.messages import elements, wire, wrong
from ..harness.node import ANSWERS
from ..registry import Feature, case
from .steps import ENDINGS, Ending, Watcher, end, plant, watch

_ON_ITS_WAY = 0.03  # seconds by which a proxy may let a SubAck overtake an update
_CLOG = 128  # subscriptions of 1 KB, and as many Lookups of them: 16 MB of answers
_SOCKETS_HOLD = 12 << 20  # bytes, at the very most


@case("DIR-21", proves=Feature.UPDATES)
async def empty_answer_is_updated(bus: Bus) -> None:
    """A node that was told of no subscription hears of the first."""
    watcher = await watch(bus)
    await (await bus.node()).subscribe()
    await watcher.expect_current()


@case("DIR-21", each=cross({"exact": "t.u", "wildcard": "t.*"}, ENDINGS), clients=6)
async def every_cache_follows(bus: Bus, row: tuple[str, Ending]) -> None:
    """Two caches follow the ends of an old and a new subscription, and keep their neighbour."""
    (topic, ending), nodes = row, [await bus.node() for _ in range(3)]
    old = await nodes[0].subscribe(topic)
    await nodes[1].subscribe(topic)  # with the same SubID
    watchers = await watch(bus, "t.u"), await watch(bus, "t.u")
    new = await nodes[2].subscribe(topic, request=True)
    for subscription in None, old, new:
        if subscription:
            await end(bus, subscription, ending)
        for watcher in watchers:
            await watcher.expect_current()


@case("DIR-21")
async def several_caches_of_one_node(bus: Bus) -> None:
    """Each of a node's caches is kept current, even after another watcher has left."""
    node, leaver = await bus.node(), await watch(bus, "a")
    first = await watch(bus, "a")
    expiry = first.node.cached_until
    watchers = [first, *[await watch(bus, it, first.node) for it in ("a.b", "c", "a")]]
    first.node.cached_until = expiry
    leaver.node.close()
    for topic in "a", "a.b", "c", "a.*", "*", "a":
        subscription = await node.subscribe(topic)
        for watcher in watchers:
            await watcher.expect_current()
        await end(bus, subscription, ENDINGS["unsubscribe"])
        for watcher in watchers:
            await watcher.expect_current()


@case("DIR-21", seconds=1)
async def updates_last_as_long_as_promised(bus: Bus) -> None:
    """A cache is still kept current after a second, or after most of a shorter Expire."""
    node, watcher = await bus.node(), await watch(bus)
    now = time.monotonic()
    await bus.sleep_until(now + min(1, 0.6 * (watcher.node.cached_until - now)))
    await node.subscribe()
    await watcher.expect_current()


@case("DIR-20", inferred=True)
async def prefix_is_kept_current(bus: Bus) -> None:
    """The Cache of a prefix follows what begins and ends below it and above it."""
    bus.used.add(Feature.UPDATES)
    node = await bus.node()
    with judging():
        watcher = await watch(bus, "a.b.*")
    for subscription in [await node.subscribe(it) for it in ("a.b", "a.b.c.d", "a.*", "a.b.c.*")]:
        await watcher.expect_current()
        await end(bus, subscription, ENDINGS["unsubscribe"])
    await watcher.expect_current()


@case("DIR-22")
async def own_cache_comes_first(bus: Bus) -> None:
    """A subscriber that has a Cache gets its own RplSub before the SubAck."""
    bus.used.add(Feature.UPDATES)
    node = await bus.node()
    await watch(bus, node=node)
    for topic in "t", "t.*", "*":
        node.inbox.clear()
        node.send(node.subscribe_message(topic))
        first = await node.expect(wire.RplSub, wire.SubAck)
        if isinstance(first, wire.SubAck):
            bus.check_in_time(node.cached_until)
            with given("DIR-21"):
                await node.expect(wire.RplSub)
            raise wrong("the RplSub first", first)
        await node.expect(wire.SubAck)


@case("DIR-22", clients=5)
async def other_caches_come_first(bus: Bus) -> None:
    """When the SubAck arrives, each of four caches has its RplSub."""
    node, watchers = await bus.node(), [await watch(bus, f"t.{it}") for it in "aabc"]
    grace = (_ON_ITS_WAY + bus.target.round_trip) * (2 if bus.careful else 1)
    for topic in "t.a", "t.*", "t.c", "*":
        await node.subscribe(topic)
        acknowledged_at = time.monotonic()
        if not await bus.poll(lambda: all(it.is_current() for it in watchers) or None, grace):
            with given("DIR-21"):
                for watcher in watchers:
                    await watcher.expect_current()
            late = f"one {time.monotonic() - acknowledged_at:.2f} s after it"
            raise Breach("every RplSub before the SubAck", late, Symptom.MISTIMED)


class _Sleeper(Link):
    """A node that stops reading. It later only looks for some bytes among what it was sent."""

    wanted = b""
    found_at = 0  # how many bytes came before them
    _tail = b""

    def data_received(self, data: bytes) -> None:
        if not self.wanted:
            return super().data_received(data)
        if not self.found_at and self.wanted in self._tail + data:
            self.found_at = self.bytes_read + 1
        self.bytes_read += len(data)
        self._tail = data[-len(self.wanted) :]
        self.owner.heard(self)


async def _subscribe_past_a_sleeper(bus: Bus) -> tuple[_Sleeper, float]:
    """A node whose sockets are full has a Cache of the new subscription until the moment given."""
    bus.used |= {Feature.UPDATES, Feature.SUBSCRIBE}
    node, long = await bus.node(), ".".join(["x" * 250] * 4)
    node.send(*(asked := [node.subscribe_message(long) for _ in range(_CLOG)]))
    with given("DIR-8"):
        for each in asked:
            await node.acknowledged(each)
    await watch(bus)  # skips the case if answers are not cached
    sleeper = _Sleeper(bus, "sleeper", wire.SetId, wire.RplSub, wire.RplUnsub, wire.Cache)
    await bus.connect(sleeper, bus.target.address)
    sleeper.set_option(socket.SO_RCVBUF, 1 << 16)
    asked_at, awaited = time.monotonic(), elements(bus.topic("awaited"))
    sleeper.send(wire.ClientHello(version=wire.VERSION, self_id=""), wire.Lookup(topic=awaited))
    with given("DIR-18"):
        cached_until = asked_at + (await sleeper.expect(wire.Cache)).expire / wire.TICKS_PER_SECOND
    sleeper.may_be_closed, sleeper.wanted = True, b"\7awaited"
    sleeper.transport.pause_reading()
    sleeper.send(*[wire.Lookup(topic=asked[0].topic)] * _CLOG)
    await bus.sleep_until(time.monotonic() + 3 * bus.slack)  # nothing says when it is clogged
    node.send(last := node.subscribe_message("awaited"))
    with given("DIR-23"):
        await node.answer_to(last, within=wire.UPDATE_SECONDS + 2 * bus.target.timeout)
    return sleeper, cached_until


_clogging = partial(case, stage=Stage.BANDWIDTH, disruptive=FLOODS, inferred=True)


@_clogging("DIR-22")
async def waits_for_a_node_that_does_not_read(bus: Bus) -> None:
    """No SubAck comes while its update is still in the directory, for a node that stays."""
    try:
        sleeper, cached_until = await _subscribe_past_a_sleeper(bus)
    except Breach as breach:
        if breach.setup_rule == "DIR-23":
            return  # it is still waiting, which this rule allows
        raise
    bus.check_in_time(cached_until)
    if not sleeper.closed:
        sleeper.transport.resume_reading()
    with given("DIR-21"):
        await bus.until(sleeper, lambda: sleeper.found_at or sleeper.closed or None, "a RplSub")
    if sleeper.found_at > _SOCKETS_HOLD and not await bus.poll(lambda: sleeper.closed or None, 1):
        behind = f"the SubAck while the RplSub waited behind {sleeper.found_at >> 20} MiB"
        raise Breach("a SubAck only when the RplSub has been written", behind)


@_clogging("DIR-23")
async def sleeper_does_not_hold_up_a_subscriber(bus: Bus) -> None:
    """The SubAck comes although a node with a Cache has stopped reading."""
    await _subscribe_past_a_sleeper(bus)


@case("DIR-30", inferred=True)
async def subscriptions_are_reported(bus: Bus) -> None:
    """`F_subsub` gets what is there, a SubAck and then updates, and is in no answer itself."""
    await plant(bus)
    bus.used |= {Feature.LOOKUP, Feature.UPDATES}
    node, other = await bus.greeted("watcher"), await bus.node()
    node.send(asked := node.subscribe_message("a.b.*", subsub=True, sub_id=999))
    if isinstance(answer := await node.expect(*ANSWERS), wire.SubErr):
        raise wrong("a SubAck", answer)
    node.cached_until, watcher = math.inf, Watcher(node, bus.topic("a.b.*"))
    if not watcher.is_current():
        raise Breach("a RplSub for each subscription before the SubAck", f"{len(node.routes)}")
    await bus.check_lookup("a.b")
    new = await other.subscribe("a.b.new", exclusive=True)
    await watcher.expect_current()
    await end(bus, new, ENDINGS["unsubscribe"])
    await watcher.expect_current()
    node.send(wire.Unsubscribe(topic=asked.topic, sub_id=asked.sub_id, timeout=0))
    await node.matches(node.ask_exact())
    node.inbox.clear()
    await other.subscribe("a.b.late")
    await node.matches(node.ask_exact())
    node.expect_no("no update after the Unsubscribe", wire.RplSub)
