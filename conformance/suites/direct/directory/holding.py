"""Subscriptions that outlast their node's connection."""

import time

from tbus.conformance.engine.harness import given, judging
from tbus.conformance.engine.outcome import Breach, Inconclusive

from ..harness.bus import Bus
from ..harness.messages import wire, wrong
from ..harness.node import Subscription
from ..registry import Feature, case
from .steps import watch

_SHORT = 0.8  # seconds, for a timer that a case waits out
_EARLY = 0.1  # by which a timer may fire


async def _held(bus: Bus, hold: float, self_id: str | None = None, **flags: bool) -> Subscription:
    """One on the topic `t`. It is held at least for `hold` from before this call."""
    bus.used.add(Feature.HOLDING)
    subscription = await (await bus.node("provider", self_id)).subscribe("t", hold, **flags)
    await bus.lose(subscription.node)
    return subscription


def _not_before(moment: float, what: str) -> None:
    if (early := moment - time.monotonic()) > _EARLY:
        raise Breach(f"{what} when the Timeout has passed", f"that {early:.2f} s sooner")


def _short_hold(bus: Bus) -> float:
    return _SHORT * (5 if bus.careful else 1)


async def _expect_lapse(bus: Bus, subscription: Subscription, since: float) -> None:
    hold = _short_hold(bus)
    bus.end(subscription)
    seen_at = await bus.until_gone(subscription, after=hold)
    _not_before(since + hold, "the subscription's end")
    if seen_at < since + 0.6 * hold:
        raise Inconclusive("the Lookups were too slow to show when the subscription ended")


@case("DIR-15", proves=Feature.HOLDING, inferred=True)
async def held_one_is_listed(bus: Bus) -> None:
    """A Lookup lists a held subscription as it did before."""
    node = await bus.node("provider")
    await node.subscribe(hold=bus.long_hold, priority=3)
    (before,) = await bus.check_lookup()
    with bus.before(await bus.lose(node) + bus.long_hold):
        (after,) = await bus.check_lookup()
    if (after.remote, after.priority) != (before.remote, before.priority):
        raise wrong("its last address and its Priority", after)


@case("DIR-15", each={"close": False, "reset": True}, seconds=1.5 * _SHORT, inferred=True)
async def held_for_its_timeout(bus: Bus, reset: bool) -> None:
    """The Timeout runs from the loss of the connection, and then the topic is free."""
    bus.used.add(Feature.HOLDING)
    node = await bus.node("provider")
    subscription = await node.subscribe(hold=_short_hold(bus), exclusive=True)
    await bus.sleep_until(time.monotonic() + _SHORT / 2)
    await _expect_lapse(bus, subscription, await bus.lose(node, reset=reset))
    newcomer = await bus.node()
    with judging():
        await newcomer.subscribe(exclusive=True)


@case("DIR-15", inferred=True)
async def held_one_keeps_others_out(bus: Bus) -> None:
    """A held subscription is still exclusive, and still allows no subtopic."""
    with bus.before(time.monotonic() + bus.long_hold):
        await _held(bus, bus.long_hold, exclusive=True, no_subtopic=True)
        rival = await bus.node("rival")
        await rival.expect_refusal("conflict", request=True)
        await rival.expect_refusal("subtopic", "t.u", request=True)


@case("DIR-16", each={"plain": False, "exclusive": True}, inferred=True)
async def same_self_id_resumes(bus: Bus, exclusive: bool) -> None:
    """The new subscription takes the place of the held one, again and again."""
    with bus.before(time.monotonic() + bus.long_hold):
        old = await _held(bus, bus.long_hold, exclusive=exclusive)
        for sub_id in 77, 77, 78:
            node = await bus.node("provider", old.node.self_id)
            with judging():
                new = await node.subscribe(hold=bus.long_hold, exclusive=exclusive, sub_id=sub_id)
            if not new.ack.resumed:
                raise wrong("a SubAck with F_resumed", new.ack)
            bus.end(old)
            (listed,) = await bus.check_lookup()
            if not node.offer and listed.remote.port != node.port:
                raise wrong(f"the new port, {node.port}", listed)
            if sub_id == 78:
                node.unsubscribe(new)
            else:
                await bus.lose(node)
            old = new


@case("DIR-16", seconds=2 * _SHORT, inferred=True)
async def resumed_one_outlives_the_old_timeout(bus: Bus) -> None:
    """The timer of the held subscription does not end the one that has resumed it."""
    old = await _held(bus, _short_hold(bus))
    due = time.monotonic() + _short_hold(bus)
    new = await (await bus.node("provider", old.node.self_id)).subscribe(request=True)
    if not new.ack.resumed:
        raise Inconclusive("the subscription was not resumed within its Timeout")
    bus.end(old)
    await bus.wait_for_timer(due + bus.slack)
    await bus.check_lookup()


@case("DIR-16", inferred=True, clients=5)
async def nothing_else_resumes(bus: Bus) -> None:
    """Another SelfID, an empty one, another topic or the other kind makes a new subscription."""
    with bus.before(time.monotonic() + bus.long_hold):
        named, unnamed = await _held(bus, bus.long_hold), await _held(bus, bus.long_hold, "")
        own = named.node.self_id
        tries = (None, "t", True), ("", "t", True), (own, "t", False), (own, "t.u", True)
        news = [named, unnamed]
        for self_id, topic, request in (*tries, (own, "t.u", True)):  # the last one's is not held
            news.append(await (await bus.node(self_id=self_id)).subscribe(topic, request=request))
        for ack in (it.ack for it in news if it.ack.resumed):
            raise wrong("a SubAck without F_resumed", ack)
        await bus.check_lookup()


@case("DIR-17", seconds=_SHORT, inferred=True)
async def unsubscribe_holds_for_its_timeout(bus: Bus) -> None:
    """After an Unsubscribe with a Timeout, the subscription is listed for that long."""
    bus.used.add(Feature.HOLDING)
    node = await bus.node("provider")
    subscription = await node.subscribe(request=True)
    since = time.monotonic()
    node.unsubscribe(subscription, hold=_short_hold(bus))
    await _expect_lapse(bus, subscription, since)


@case("DIR-17", inferred=True)
async def unsubscribed_one_is_resumed(bus: Bus) -> None:
    """A node that restarts after such an Unsubscribe resumes the subscription."""
    bus.used.add(Feature.HOLDING)
    node = await bus.node("provider")
    with bus.before(time.monotonic() + bus.long_hold):
        node.unsubscribe(await node.subscribe(request=True), hold=bus.long_hold)
        await bus.lose(node)
        new = await (await bus.node("provider", node.self_id)).subscribe(request=True)
        if not new.ack.resumed:
            raise wrong("a SubAck with F_resumed", new.ack)


@case("DIR-21", each={"lapses": False, "resumed": True}, seconds=_SHORT, inferred=True)
async def held_one_in_a_cache(bus: Bus, is_resumed: bool) -> None:
    """A cache loses a held subscription when that ends, or gets the one that resumes it."""
    old = await _held(bus, bus.long_hold if is_resumed else _SHORT)
    watcher = await watch(bus)
    bus.end(old)
    if is_resumed:
        await (await bus.node("provider", old.node.self_id)).subscribe(request=True, sub_id=9)
    with given("DIR-16" if is_resumed else "DIR-15"):
        await bus.until_gone(old, after=_SHORT)
    await watcher.expect_current()


@case("DIR-24", inferred=True)
async def held_one_is_not_listed(bus: Bus) -> None:
    """A ReplyExact leaves out a held subscription."""
    await _held(bus, bus.long_hold)
    node = await bus.node()
    await node.subscribe(request=True, sub_id=9)
    _expect_ids(await node.matches(node.ask_exact()), 9)


def _expect_ids(matches: list[wire.Match], *sub_ids: int) -> None:
    if (listed := [it.sub_id for it in matches]) != list(sub_ids):
        raise Breach(f"a ReplyExact with the SubIDs {list(sub_ids)}", f"one with {listed}")


@case("DIR-25", each={"resumed": True, "another-provider": False}, inferred=True)
async def waits_for_a_provider(bus: Bus, is_resumed: bool) -> None:
    """Each waiting ReplyExact comes as soon as there is a subscription to list."""
    with bus.before(time.monotonic() + bus.long_hold):
        old = await _held(bus, bus.long_hold)
        asker = await bus.greeted("asker")
        questions = [asker.ask_exact(wait=3 * bus.long_hold) for _ in range(2)]
        node = await bus.node("provider", old.node.self_id if is_resumed else None)
        await node.subscribe("u", request=True)  # not the one that is waited for
        await node.subscribe(request=True, sub_id=9)
        for asked in questions:
            with judging():
                _expect_ids(await asker.matches(asked), 9)


@case("DIR-25", each={"own-timeout": True, "end-of-holding": False}, seconds=_SHORT)
async def waits_no_longer_than(bus: Bus, is_own: bool) -> None:
    """The ReplyExact comes empty when its Timeout has passed, or nothing is held any more."""
    asker = await bus.greeted("asker")
    due = time.monotonic() + _SHORT
    await _held(bus, bus.long_hold if is_own else _SHORT)
    due = time.monotonic() + _SHORT if is_own else due
    asked = asker.ask_exact(wait=_SHORT if is_own else 3 * bus.long_hold)
    with judging():
        matches = await asker.matches(asked, within=_SHORT + bus.target.timeout)
    _not_before(due, "the ReplyExact")
    with given("DIR-24"):
        _expect_ids(matches)


@case("DIR-25")
async def otherwise_at_once(bus: Bus) -> None:
    """It does not wait if nothing matches, if something can be listed, or with a Timeout of 0."""
    await _held(bus, bus.long_hold)
    node, wait = await bus.node(), 3 * bus.long_hold
    with judging():
        await node.matches(node.ask_exact("nobody", wait))
        await node.matches(node.ask_exact("t", 0))
    await node.subscribe("*", request=True)
    with judging():
        await node.matches(node.ask_exact("t", wait))
