"""What a directory says when it is asked."""

from random import Random

from tbus.conformance.engine.harness import given, judging
from tbus.conformance.engine.outcome import Breach

from ..harness.bus import Bus
from ..harness.messages import FRAMES, covers, depth, describe, hosts, wire
from ..harness.node import Subscription
from ..harness.ports import is_this_machine
from ..registry import Feature, case
from .steps import ENDINGS, PRIORITIES, SUB_IDS, TOPICS, TREE, end, plant, watch

_FILTERS = {"signal": (True, False), "request": (False, True), "both": (True, True)}


@case("DIR-18", proves=Feature.LOOKUP)
async def lookup_is_answered(bus: Bus) -> None:
    """A Lookup gets a Cache, and before it a RplSub once there is a subscription."""
    await bus.check_lookup()
    await (await bus.node()).subscribe()
    await bus.check_lookup()


@case("DIR-18")
async def lists_what_matches(bus: Bus) -> None:
    """Whole elements are compared, case matters, and `a.*` matches `a` and all below it."""
    await plant(bus)
    for topic in TOPICS:
        await bus.check_lookup(topic)


@case("DIR-18")
async def asking_again(bus: Bus) -> None:
    """A node that asks again gets the whole answer again, with its own subscriptions."""
    node = await bus.node()
    for _ in range(40):
        await node.subscribe()
    for _ in range(3):
        node.routes.clear()
        await node.lookup("t")
        if len(node.routes) != 40:
            raise Breach("a RplSub for each of 40 subscriptions", f"{len(node.routes)}")


@case("DIR-18", disruptive="subscribes to every topic", inferred=True)
async def wildcard_alone(bus: Bus) -> None:
    """`*` matches every topic."""
    await (await bus.node()).subscribe(".*", sub_id=bus.wildcard_id)
    await bus.check_lookup("")
    await bus.check_lookup("a.b")


@case("DIR-18", each={str(seed): seed for seed in range(3)})
async def after_many_changes(bus: Bus, seed: int) -> None:
    """The answers stay right while nodes subscribe, unsubscribe and leave in a random order."""
    random, nodes = Random(seed), [await bus.node() for _ in range(3)]
    for sub_id in range(30):
        topic = random.choice(TREE[1:7])
        await random.choice(nodes).subscribe(topic, sub_id=sub_id, request=random.random() < 0.5)
        if sub_id % 2:
            ending = random.choice(bus.in_force)
            await end(bus, ending, ENDINGS["unsubscribe" if sub_id % 5 else "close"])
            nodes = [await bus.node() if it.closed else it for it in nodes]
            await bus.check_lookup(random.choice(TOPICS[1:6]))


def _check_description(told: wire.RplSub | wire.Match, truth: Subscription) -> None:
    node, asked = truth.node, truth.asked
    observed = describe(told) if isinstance(told, wire.RplSub) else FRAMES.shown(told)
    names = "priority", "exclusive", "no_subtopic", "request"
    if any(getattr(told, name) != getattr(asked, name) for name in names):
        raise Breach(f"the Priority and the flags of {describe(asked)}", observed)
    if node.offer:
        return  # DIR-29 says what the Remote is
    # Between two machines, the address from which the Listen came may have been translated.
    is_local = is_this_machine(node.ends.subject.host)
    is_right = any(is_this_machine(it) or not is_local for it in hosts(told.remote))
    if told.remote.port != node.port or not is_right or (told.remote.udp and not told.remote.tcp):
        raise Breach(f"the Remote {node.ends.suite.host}, TCP port {node.port}", observed)


async def _varied(bus: Bus) -> list[Subscription]:
    """On topics of their own, with each mixture of flags and with extreme numbers."""
    nodes = await bus.node(), await bus.node()
    return [
        await nodes[n % 2].subscribe(
            f"t{n}" + ".u" * (n % 3) + ".*" * (n > 3),
            sub_id=sub_id,
            priority=priority,
            exclusive=bool(n & 1),
            no_subtopic=bool(n & 2),
            request=bool(n & 4),
        )
        for n, (sub_id, priority) in enumerate(zip(SUB_IDS, PRIORITIES, strict=True))
    ]


@case("DIR-19")
async def answer_describes_it(bus: Bus) -> None:
    """Each RplSub has the numbers and the flags of its Subscribe, and its own node's address."""
    for subscription in await _varied(bus):
        (told,) = await bus.check_lookup(f".{subscription.topic.removesuffix('.*')}")
        _check_description(told, subscription)


@case("DIR-19")
async def update_describes_it(bus: Bus) -> None:
    """So has a RplSub that comes as an update."""
    watcher = await watch(bus)
    flags = {"exclusive": True, "no_subtopic": True, "request": True}
    subscription = await (await bus.node()).subscribe("t.*", priority=-300, **flags)
    with given("DIR-21"):
        await watcher.expect_current()
    _check_description(await watcher.node.expect(wire.RplSub), subscription)


@case("DIR-20", inferred=True)
async def prefix_lists_all_below(bus: Bus) -> None:
    """A Lookup that ends in `*` lists what is at or below it, and the wildcards above it."""
    await plant(bus)
    with judging():
        for prefix in "*", "a.*", "a.b.*", "a.b.c.d.e.*", "b.*", "x.*":
            await bus.check_lookup(prefix)


@case("DIR-24", proves=Feature.EXACT_LOOKUP)
async def exact_lookup_is_answered(bus: Bus) -> None:
    """Each LookupExact gets one ReplyExact with its CorrID."""
    node = await bus.node()
    await node.subscribe(request=True)
    for asked in [node.ask_exact(corr_id=corr_id) for corr_id in SUB_IDS]:
        if len(matches := await node.matches(asked)) != 1:
            raise Breach("a ReplyExact with the one subscription", f"one with {len(matches)}")
    await node.lookup("marker")
    node.expect_no("one ReplyExact for each", wire.ReplyExact)


@case("DIR-24", each=_FILTERS)
async def exact_lists_what_matches(bus: Bus, kinds: tuple[bool, bool]) -> None:
    """It lists the matching subscriptions of the kinds asked for, each with its PrefixN."""
    await plant(bus)
    asker = await bus.greeted("asker")
    for topic in TOPICS:
        asked = asker.ask_exact(topic, signal=kinds[0], request=kinds[1], multi_recipient=True)
        listed = sorted((it.sub_id, it.prefix_n) for it in await asker.matches(asked))
        matching = (it for it in bus.in_force if covers(it.topic, bus.topic(topic)))
        owed = sorted((it.key[1], depth(it.topic)) for it in matching if kinds[it.asked.request])
        if listed != owed:
            raise Breach(f"the SubIDs and PrefixNs {owed} for {describe(asked)}", str(listed))


@case("DIR-24")
async def exact_describes_it(bus: Bus) -> None:
    """Each entry has the numbers and the flags of its Subscribe, and its own node's address."""
    asker = await bus.greeted("asker")
    for subscription in await _varied(bus):
        asked = asker.ask_exact(f".{subscription.topic.removesuffix('.*')}", signal=True)
        if len(matches := await asker.matches(asked)) != 1:
            raise Breach("a ReplyExact with the one subscription", f"one with {len(matches)}")
        _check_description(matches[0], subscription)


@case("DIR-24")
async def max_limits_the_list(bus: Bus) -> None:
    """Max counts only the subscriptions of the kind asked for."""
    node = await bus.node()
    for number in range(8):
        await node.subscribe(request=number % 2 == 1, priority=-(number % 2))
    for most in 1, 3, 4, 5, 256, 65_535:
        matches = await node.matches(node.ask_exact(max=most, multi_recipient=True))
        if (count := len({it.sub_id for it in matches})) != len(matches) or count != min(most, 4):
            raise Breach(f"{min(most, 4)} of 4 subscriptions, with Max {most}", f"{len(matches)}")


@case("DIR-26", inferred=True)
async def best_come_first(bus: Bus) -> None:
    """The order is by Priority and then by PrefixN, and Max keeps its start."""
    node = await bus.node()
    ranked = ("*", 256), ("a.b", 1), ("a.*", 1), ("*", 1), ("a.b.*", 0), ("a.b", -1), ("*", -256)
    for rank in 4, 1, 6, 3, 0, 5, 2:
        await node.subscribe(ranked[rank][0], priority=ranked[rank][1], sub_id=rank, request=True)
    for most in 0, 1, 3:
        listed = [it.sub_id for it in await node.matches(node.ask_exact("a.b", max=most))]
        if listed != (owed := [*range(len(listed))]):
            raise Breach(f"the SubIDs {owed}, with Max {most}", str(listed))


@case("DIR-31", clients=1)
async def expire(bus: Bus) -> str:
    """How long does an answer hold?"""
    seconds = (await (await bus.greeted()).lookup("t")).expire / wire.TICKS_PER_SECOND
    return f"an answer holds for {seconds:g} s" if seconds else "an answer is for one use"
