"""What a node does with the Signals and the Requests that reach it."""

from tbus.conformance.engine.outcome import Breach
from tbus.conformance.transport.driver import shown

from ..harness.messages import wire, wrong
from ..harness.peers import ANSWERS, Caller, request, signal
from ..harness.rig import Rig
from ..registry import Feature, case
from .steps import NUMBERS, expect_signals, serving


def _unused(*sub_ids: int) -> list[int]:
    """SubIDs that the node does not have, among them some that it has but for their high bits."""
    return sorted({*NUMBERS, *(it ^ 1 << 16 for it in sub_ids)} - {*sub_ids})


def _expect_none_for(rig: Rig, subscription: str, why: str) -> None:
    for event in rig.events("signal", subscription=subscription):
        raise Breach(f"no signal for {why}", shown(event))


@case("NODE-5", proves=Feature.RECEIVING)
async def signal_is_delivered(rig: Rig) -> None:
    """A Signal reaches the handler, with its own topic."""
    await rig.connect()
    sub_id = await rig.subscribe("a.*")
    (await rig.caller()).send(signal("a.b.c", sub_id, b"news"))
    await expect_signals(rig, "a.*", b"news")
    if (event := rig.events("signal")[0]).get("topic", "a.b.c") != "a.b.c":
        raise Breach("the topic a.b.c", shown(event))


@case("NODE-5", inferred=True)
async def once_and_in_order(rig: Rig) -> None:
    """Each of two subscriptions that match gets the Signals with its SubID, and no others."""
    await rig.connect()
    sub_ids = {topic: await rig.subscribe(topic) for topic in ("a.b", "a.*")}
    bodies = [b"", b"twice", b"twice", bytes(range(256)), *(b"%d" % n for n in range(60))]
    caller = await rig.caller()
    caller.send(*(signal("a.b", sub_ids["a.b"], body) for body in bodies))
    caller.send(*(signal("a.b", sub_id, b"last") for sub_id in sub_ids.values()))
    await expect_signals(rig, "a.b", *bodies, b"last")
    await expect_signals(rig, "a.*", b"last")


@case("NODE-5")
async def dropped_for_no_subscription(rig: Rig) -> None:
    """A Signal for a subscription that has ended, or that never was, reaches no handler."""
    await rig.connect()
    ended, kept = await rig.subscribe("a.b"), await rig.subscribe("a.*")
    await rig.do("unsubscribe", topic="a.b")
    caller = await rig.caller()
    caller.send(*(signal("a.b", sub_id, b"stray") for sub_id in (ended, *_unused(kept))))
    caller.send(signal("a.b", kept, b"marker"))
    await expect_signals(rig, "a.*", b"marker")
    _expect_none_for(rig, "a.b", "a subscription that has ended")


@case("NODE-6", proves=Feature.ANSWERING)
async def request_is_answered(rig: Rig) -> None:
    """A Request gets the handler's Reply, whatever its CorrID."""
    caller, sub_id = await serving(rig, "a.*")
    for corr_id in NUMBERS:
        caller.send(asked := request("a.b", sub_id, corr_id, b"%d" % corr_id * (corr_id > 0)))
        await caller.expect_echo(asked)


async def _expect_nothing_more(caller: Caller, sub_id: int) -> None:
    await caller.echo("echo", sub_id)
    caller.expect_no("nothing after the final answer to each Request", *ANSWERS)


@case("NODE-6")
async def each_on_its_own_connection(rig: Rig) -> None:
    """Two callers send many Requests at once, with the same CorrIDs, and each gets its own."""
    first, sub_id = await serving(rig)
    callers = first, await rig.caller()
    for caller in callers:
        caller.send(*(request("echo", sub_id, n, caller.name.encode()) for n in range(30)))
    for caller in callers:
        for corr_id in range(30):
            answer = await caller.expect(*ANSWERS, corr_id=corr_id)
            if isinstance(answer, wire.Reply) and answer.body != caller.name.encode():
                raise wrong("the answer to this caller's Request", answer)
        await _expect_nothing_more(caller, sub_id)


@case("NODE-6")
async def answered_once_whatever_the_handler_does(rig: Rig) -> None:
    """A handler that fails gives one answer, and a Signal gives none."""
    caller, echo = await serving(rig)
    failing, news = await rig.provide("failing", fail=True), await rig.subscribe("news")
    caller.send(signal("news", news, b""), signal("news", _unused(echo, failing, news)[0], b""))
    for corr_id in 1, 2:
        caller.send(request("failing", failing, corr_id))
        await caller.expect(*ANSWERS, corr_id=corr_id)
    await _expect_nothing_more(caller, echo)


@case("NODE-6", inferred=True)
async def several_replies_only_for_multi(rig: Rig) -> None:
    """With `F_multi`, the answers end in `F_last` or a NoReply. Without it there is only one."""
    caller, echo = await serving(rig)
    topics = {
        "echo": echo,
        "parts": await rig.provide("parts", parts=[b"1", b"2"]),
        "failing": await rig.provide("failing", parts=[b"1"], fail=True),
    }
    for corr_id, (topic, sub_id) in enumerate(topics.items()):
        caller.send(request(topic, sub_id, corr_id, multi=True))
        while not getattr(await caller.expect(*ANSWERS, corr_id=corr_id), "last", True):
            pass
        caller.send(request(topic, sub_id, 100 + corr_id))
        await caller.expect(*ANSWERS, corr_id=100 + corr_id)
    await _expect_nothing_more(caller, echo)


async def _expect_no_sub(caller: Caller, topic: str, sub_id: int, *, multi: bool = False) -> None:
    caller.send(request(topic, sub_id, 77, multi=multi))
    if not getattr(answer := await caller.expect(*ANSWERS, corr_id=77), "no_sub", False):
        raise wrong("a NoReply with F_nosub", answer)


@case("NODE-7")
async def no_such_provider(rig: Rig) -> None:
    """A SubID that is unknown, has ended, or is for signals gets a NoReply with `F_nosub`."""
    caller, echo = await serving(rig)
    news, ended = await rig.subscribe("news"), await rig.provide("ended")
    await rig.do("unsubscribe", topic="ended")
    for sub_id in _unused(echo, news, ended):
        await _expect_no_sub(caller, "echo", sub_id, multi=sub_id % 2 == 1)
    await _expect_no_sub(caller, "ended", ended)
    await _expect_no_sub(caller, "news", news)
    await caller.echo("echo", echo)


@case("NODE-8", inferred=True)
async def topic_must_match(rig: Rig) -> None:
    """A Request with a good SubID and another topic is refused, and such a Signal is dropped."""
    caller, provided = await serving(rig, "a.b")
    subscribed = await rig.subscribe("a.b.*")
    for topic in "x", "a", "a.bc", "A.b":
        await _expect_no_sub(caller, topic, provided)
        caller.send(signal(topic, subscribed, b"stray"))
    await _expect_no_sub(caller, "a.b.c", provided)
    caller.send(signal("a.b", subscribed, b"marker"))
    await expect_signals(rig, "a.b.*", b"marker")
