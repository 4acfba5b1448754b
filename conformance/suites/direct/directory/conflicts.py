"""Subscriptions that keep others out."""

from tbus.conformance.engine.case import cross
from tbus.conformance.engine.harness import judging

from ..harness.bus import Bus
from ..registry import case
from .steps import ENDINGS, Ending, end

_WHO = {"first": (True, False), "second": (False, True), "both": (True, True)}
# The topic of each, and whether it is for requests.
_PAIRS = {
    "exact-then-wildcard": (("t", True), ("t.*", True)),
    "wildcard-then-exact": (("t.*", False), ("t", False)),
    "signal-then-request": (("t", False), ("t", True)),
    "request-then-signal": (("t.*", True), ("t.*", False)),
}
_PARENTS_AND_CHILDREN = {
    "child": ("t", "t.u"),
    "descendant": ("t", "t.u.v.w"),
    "wildcard-above": ("t.*", "t.u"),
    "wildcard-below": ("t", "t.u.*"),
}
_TWO_ENDINGS = {key: ENDINGS[key] for key in ("unsubscribe", "reset")}
_Pair = tuple[tuple[str, bool], tuple[str, bool]]


async def _expect_conflict(bus: Bus, who: tuple[bool, bool], pair: _Pair) -> None:
    (topic, request), (later_topic, later_request) = pair
    await (await bus.node("owner")).subscribe(topic, request=request, exclusive=who[0])
    rival = await bus.node("rival")
    for _ in range(2):  # a refusal must not change who has the topic
        await rival.expect_refusal("conflict", later_topic, request=later_request, exclusive=who[1])
    await bus.check_lookup()


@case("DIR-11", each=_WHO)
async def same_topic(bus: Bus, who: tuple[bool, bool]) -> None:
    """The later of two subscriptions is refused if either is exclusive."""
    await _expect_conflict(bus, who, (("t", True), ("t", True)))


@case("DIR-11", each=cross(_WHO, _PAIRS), inferred=True)
async def same_place(bus: Bus, row: tuple[tuple[bool, bool], _Pair]) -> None:
    """That holds with and without `*`, and between signals and requests."""
    await _expect_conflict(bus, *row)


@case("DIR-11")
async def other_topics_stay_free(bus: Bus) -> None:
    """Topics above, below and beside an exclusive one can be taken, even exclusively."""
    await (await bus.node("owner")).subscribe("a.b", exclusive=True)
    other = await bus.node()
    with judging():
        for topic in "a.*", "a.b.c", "a.bc", "a.B", "b":
            await other.subscribe(topic, exclusive=True)


@case("DIR-11", each=_TWO_ENDINGS, clients=5)
async def free_once_all_have_ended(bus: Bus, ending: Ending) -> None:
    """A topic is taken for as long as any subscription is on it, and no longer."""
    first, second = [await (await bus.node()).subscribe() for _ in range(2)]
    rival = await bus.node("rival")
    await end(bus, first, ending)
    await rival.expect_refusal("conflict", exclusive=True)
    await end(bus, second, ending)
    with judging():
        exclusive = await rival.subscribe(exclusive=True)
    await end(bus, exclusive, ending)
    newcomer = await bus.node()
    with judging():
        await newcomer.subscribe()


@case("DIR-12")
async def subtopic_is_there(bus: Bus) -> None:
    """`F_nosubtopic` is refused above another node's subscription, however far above."""
    await (await bus.node()).subscribe("t.u.v")
    rival = await bus.node("rival")
    for topic in "t.u", "t", "":
        await rival.expect_refusal("subtopic", topic, no_subtopic=True)
    await bus.check_lookup()


@case("DIR-12", each=_PARENTS_AND_CHILDREN, inferred=True)
async def either_order(bus: Bus, pair: tuple[str, str]) -> None:
    """Whichever of the two comes later is refused, with or without `*`."""
    (parent, child), one, other = pair, await bus.node(), await bus.node()
    await one.subscribe(f"a.{parent}", no_subtopic=True, request=True)
    await other.expect_refusal("subtopic", f"a.{child}", request=True)
    await other.subscribe(f"b.{child}")
    await one.expect_refusal("subtopic", f"b.{parent}", no_subtopic=True)
    await bus.check_lookup(f"a.{child.removesuffix('.*')}")


@case("DIR-12")
async def only_subtopics_are_kept_out(bus: Bus) -> None:
    """The topic itself, and those above and beside it, stay free."""
    await (await bus.node("owner")).subscribe("a.b", no_subtopic=True)
    other = await bus.node()
    with judging():
        for topic in "a.b", "a", "a.bc.d", "a.c", "b.a.b.c":
            await other.subscribe(topic)


@case("DIR-12", each=_TWO_ENDINGS)
async def allowed_once_it_has_ended(bus: Bus, ending: Ending) -> None:
    """Neither the flag nor a subtopic leaves a trace when its subscription ends."""
    for topic, no_subtopic in ("t.u.v", False), ("t", True), ("t.u", False):
        node = await bus.node()
        with judging():
            subscription = await node.subscribe(topic, no_subtopic=no_subtopic)
        await end(bus, subscription, ending)
