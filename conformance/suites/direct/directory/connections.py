"""Framing, bad input and ids."""

from functools import partial

from tbus.conformance.engine.harness import judging
from tbus.conformance.engine.outcome import Breach

from ..harness.bus import Bus
from ..harness.damage import MALFORMED, UNFINISHED
from ..harness.messages import FLAGS_AT, Message, describe, dotted, elements, encode, wire
from ..harness.node import ANSWERS, Node
from ..registry import Feature, case, hostile
from .steps import INVALID_TOPICS

_NOWHERE = wire.Address(port=0)
_A = elements("a")
_OUT_OF_PLACE = {
    "second-hello": wire.ClientHello(version=wire.VERSION, self_id=""),
    "set-id": wire.SetId(version=wire.VERSION, client_id=_A),
    "reverse-relay": wire.ReverseRelay(relay_address=_NOWHERE, relay_id=1),
    "sub-ack": wire.SubAck(sub_id=1),
    "sub-err": wire.SubErr(sub_id=1, message=""),
    "rpl-sub": wire.RplSub(topic=_A, sub_id=1, priority=0, expire=1, remote=_NOWHERE),
    "rpl-unsub": wire.RplUnsub(topic=_A, sub_id=1, remote=_NOWHERE),
    "cache": wire.Cache(topic=_A, expire=1),
    "reply-exact": wire.ReplyExact(topic=_A, expire=1, corr_id=1, matches=[]),
}
_BAD_OPENINGS = {
    "version-0": wire.ClientHello(version=0, self_id=""),
    "version-2": wire.ClientHello(version=2, self_id=""),
    "version-257": wire.ClientHello(version=0x101, self_id=""),
    "lookup": wire.Lookup(topic=_A),
    "listen": wire.Listen(),
    "unsubscribe": wire.Unsubscribe(topic=_A, sub_id=1, timeout=0),
}
_exact = partial(wire.LookupExact, request=True, corr_id=1, timeout=0, max=0)
_BAD_QUESTIONS = {
    **{f"lookup.{key}": wire.Lookup(topic=it) for key, it in INVALID_TOPICS.items()},
    **{f"exact.{key}": _exact(topic=it) for key, it in INVALID_TOPICS.items()},
}


async def _have_every_answer(bus: Bus) -> None:
    node = await bus.node()
    await node.lookup("t")
    subscription = await node.subscribe(request=True, exclusive=True, priority=-2)
    await node.matches(node.ask_exact())
    node.unsubscribe(subscription)
    await node.lookup("t")
    stranger = await bus.greeted()
    stranger.send(stranger.subscribe_message("u"))
    await stranger.expect(*ANSWERS)


@case("DIR-1")
async def every_message_of_the_run(bus: Bus) -> None:
    """Each message that any case receives is well-formed, and one that a directory may send."""
    await _have_every_answer(bus)


@case("DIR-2", each={"bytes": 1, "fives": 5, "thirty-sevens": 37, "one-write": 1 << 16})
async def any_segmentation(bus: Bus, size: int) -> None:
    """A node's first messages are answered, in pieces of any size or all in one."""
    bus.used |= {Feature.SUBSCRIBE, Feature.LOOKUP}
    node = await bus.open()
    asked = [node.subscribe_message(topic) for topic in ("a", "b.*")]
    opening = node.hello_message(), await node.listen_message()
    await node.send_in_pieces(*opening, *asked, wire.Lookup(topic=asked[0].topic), size=size)
    for each in asked:
        await node.acknowledged(each)
    await node.expect(wire.Cache)


@hostile("DIR-3", each=MALFORMED | UNFINISHED, clients=6)
async def others_are_still_served(bus: Bus, data: bytes) -> None:
    """Bad bytes, before or after a ClientHello, disturb no present node and no later one."""
    bystander = await bus.node("bystander")
    await bystander.subscribe()
    offenders = [await bus.open("offender"), await bus.greeted("offender")]
    for offender in offenders:
        offender.may_be_closed = True
        offender.send(data)
    with judging():
        await bystander.subscribe("u")
        await bus.check_lookup()
        offenders[0].close()
        offenders[1].close(reset=True)
        await (await bus.node("newcomer")).subscribe()
        await bus.check_lookup()
        await bystander.lookup("u")


async def _expect_refusal(bus: Bus, node: Node, bad: Message | bytes) -> None:
    node.may_be_closed = True
    node.send(bad)
    expected = f"an Error and then a close, for {describe(bad)}"
    await bus.until(node, lambda: node.closed or None, expected)
    if [type(it) for it in node.inbox] != [wire.Error]:
        raise Breach(expected, node.ending())


@hostile("DIR-4", each=MALFORMED | _OUT_OF_PLACE | _BAD_QUESTIONS, clients=1)
async def bad_message(bus: Bus, bad: Message | bytes) -> None:
    """A message that is malformed, out of place or about an invalid topic is refused."""
    await _expect_refusal(bus, await bus.greeted(), bad)


@hostile("DIR-4", each=_BAD_OPENINGS, clients=1)
async def bad_first_message(bus: Bus, bad: Message) -> None:
    """A connection that does not begin with a ClientHello of this version is refused."""
    await _expect_refusal(bus, await bus.open(), bad)


@hostile("DIR-5")
async def spare_flags_are_ignored(bus: Bus) -> None:
    """Messages with every spare flag set work as usual."""

    def with_flags(message: Message, spare: int) -> bytes:
        data = bytearray(encode(message))
        data[FLAGS_AT] |= spare
        return bytes(data)

    bus.used |= {Feature.SUBSCRIBE, Feature.LOOKUP}
    node = await bus.open()
    asked = node.subscribe_message("t")
    node.send(with_flags(node.hello_message(), 0xFF), with_flags(await node.listen_message(), 0xE0))
    node.send(with_flags(asked, 0xE0))
    await node.acknowledged(asked)
    node.send(with_flags(wire.Lookup(topic=asked.topic), 0xFF))
    await node.expect(wire.RplSub, sub_id=asked.sub_id)
    node.send(with_flags(_exact(topic=asked.topic, corr_id=7), 0xF8))
    await node.expect(wire.ReplyExact, corr_id=7)


@case("DIR-5", inferred=True)
async def spare_flags_are_not_sent(bus: Bus) -> None:
    """No answer has a spare flag set."""
    await _have_every_answer(bus)
    for data in filter(None, (link.with_spare_flag for link in bus.links)):
        raise Breach("0 in each spare flag", f"one that is set in {describe(data)}", got=data)


@case("DIR-6", proves=Feature.HELLO, clients=1)
async def hello_is_answered(bus: Bus) -> None:
    """A ClientHello gets a SetID."""
    await bus.greeted()


@case("DIR-6", each={"same": "{}", "empty": "", "longest": "{:x<255}"}, clients=6)
async def ids_differ(bus: Bus, form: str) -> None:
    """Nodes that ask with one SelfID get different ids, also after one of them has left."""
    self_id = form.format(bus.namespace)
    nodes = [await bus.greeted(self_id=self_id) for _ in range(3)]
    for leaver in (0, 1, 0):
        nodes.pop(leaver).close()
        nodes.append(await bus.greeted(self_id=self_id))
        ids = [dotted(node.client_id) for node in nodes]
        if len(set(ids)) < len(ids):
            raise Breach("a different ClientID for each", ", ".join(map(ascii, ids)))
    for node in nodes:
        if node.closed:
            raise Breach("that nodes with one SelfID stay connected", node.ending())


@case("DIR-7", each={"named": None, "unnamed": ""}, clients=1)
async def id_is_in_the_namespace(bus: Bus, self_id: str | None) -> None:
    """A ClientID is below the bus's own name."""
    client_id = dotted((await bus.greeted(self_id=self_id)).client_id)
    if not client_id.startswith(f"{wire.ID_NAMESPACE}."):
        raise Breach(f"a ClientID below {wire.ID_NAMESPACE}", ascii(client_id))
