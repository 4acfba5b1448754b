"""The relay, for nodes that cannot be reached."""

import time
from dataclasses import replace

from tbus.conformance.engine.case import Stage
from tbus.conformance.engine.harness import given
from tbus.conformance.engine.outcome import Breach, Skip

from ..harness.bus import Bus
from ..harness.link import Link
from ..harness.messages import Message, describe, elements, wire, wrong
from ..harness.node import ANSWERS, Node
from ..registry import Feature, case
from .steps import SUB_IDS

_EARLY = 0.25  # seconds by which the relay's timer may fire


def _elsewhere(node: Node) -> str:
    """An address that is not the node's, and that leads to no other machine."""
    return "::ffff:127.9.9.9" if ":" in node.ends.suite.host else "127.9.9.9"


async def _offered(bus: Bus) -> tuple[Node, wire.Subscribe]:
    """A node behind a translated address, with a Subscribe that waits for the relay."""
    bus.used |= {Feature.SUBSCRIBE, Feature.RELAY}
    node = await bus.greeted("hidden node")
    node.takes_relay = False
    node.send(await node.listen_message(host=_elsewhere(node)))
    node.send(asked := node.subscribe_message("t.*", request=True))
    node.may_be_closed = True
    with given("DIR-8"):
        patience = bus.wait_seconds(None) + wire.PROBE_SECONDS
        first = await bus.until(node, lambda: next(iter(node.inbox), None), "an answer", patience)
    if not isinstance(first, wire.ReverseRelay):
        raise Skip("the directory does not offer the relay (DIR-27)")
    node.may_be_closed = False
    return node, asked


class _Relayed:
    """A node with a subscription for signals and one for requests, on its relay connection."""

    def __init__(self, bus: Bus, link: Link, remote: wire.Address) -> None:
        self.bus, self.link, self._remote = bus, link, remote
        self._topic = elements(bus.topic("t.u"))

    @classmethod
    async def join(cls, bus: Bus) -> "_Relayed":
        known = [it.remote for it in await bus.check_lookup()]
        node, asked = await _offered(bus)
        with given("DIR-28"):
            link = await node.join_relay()
            await node.acknowledged(asked)
        await node.subscribe("t.*")
        remotes = [it.remote for it in await bus.check_lookup() if it.remote not in known]
        if not remotes or remotes[0].port == node.port:
            raise Breach("an address of the relay as its Remote", "one that leads elsewhere")
        return cls(bus, link, remotes[0])

    async def sender(self) -> Link:
        return await self.bus.call(self._remote, "sender", wire.Reply, wire.NoReply)

    def signal(self, body: bytes) -> wire.Signal:
        return wire.Signal(topic=self._topic, sub_id=2, body=body)

    def request(self, corr_id: int, body: bytes = b"", *, multi: bool = False) -> wire.Request:
        return wire.Request(
            topic=self._topic, sub_id=1, corr_id=corr_id, timeout=6000, multi=multi, body=body
        )

    async def expect(self, sent: Message) -> Message:
        """The next message out of the relay is this one, but for a CorrID."""
        got = await self.link.expect(wire.Signal, wire.Request)
        is_request = isinstance(got, wire.Request) and isinstance(sent, wire.Request)
        if (replace(got, corr_id=sent.corr_id) if is_request else got) != sent:
            raise wrong(describe(sent), got)
        return got

    async def answer(self, sender: Link, passed: wire.Request, answer: Message) -> None:
        """`answer` has the sender's CorrID, and is the next thing that the sender gets."""
        self.link.send(replace(answer, corr_id=passed.corr_id))
        if (got := await sender.expect(wire.Reply, wire.NoReply)) != answer:
            raise wrong(describe(answer), got)


@case("DIR-27", clients=1)
async def translated_address(bus: Bus) -> None:
    """A Listen whose SelfAddr is not where it came from gets a ReverseRelay."""
    node = await bus.greeted()
    await _expect_offer(node, await node.listen_message(host=_elsewhere(node)))


@case("DIR-27", each={"port-0": False, "closed-port": True}, clients=1, inferred=True)
async def no_listener(bus: Bus, has_port: bool) -> None:
    """So does a Listen with a port that accepts no connection."""
    node = await bus.greeted()
    port = bus.ports.refusing(node.ends.suite.host).port if has_port else 0
    await _expect_offer(node, await node.listen_message(port))


async def _expect_offer(node: Node, listen: wire.Listen) -> None:
    node.takes_relay = False
    node.send(listen)
    await node.expect(wire.ReverseRelay, within=wire.PROBE_SECONDS + node.bus.target.timeout)


@case("DIR-28", proves=Feature.RELAY)
async def answered_after_the_relay_hello(bus: Bus) -> None:
    """Subscribes are answered after the RelayHello, and not while others are being served."""
    with bus.before(time.monotonic() + wire.RELAY_SECONDS + bus.target.timeout):
        node, first = await _offered(bus)
        node.send(second := node.subscribe_message("u"))
        await (await bus.node("bystander")).subscribe("marker")
        node.expect_no("no answer before the RelayHello", wire.SubAck)
        await node.join_relay()
        await node.acknowledged(first)
        await node.acknowledged(second)


@case("DIR-28", each={"low-bit": 1, "high-bit": 1 << 63})
async def other_relay_id_does_not_count(bus: Bus, bit: int) -> None:
    """A RelayHello with another RelayID releases no Subscribe, and the right one still does."""
    with bus.before(time.monotonic() + wire.RELAY_SECONDS):
        node, asked = await _offered(bus)
        assert node.offer
        impostor = await node.join_relay(relay_id=node.offer.relay_id ^ bit)
        impostor.may_be_closed = True
        await (await bus.node("bystander")).subscribe("marker")
        node.expect_no("no answer after a RelayHello with another RelayID", *ANSWERS)
        await node.join_relay()
        await node.acknowledged(asked)


@case("DIR-28", seconds=wire.RELAY_SECONDS, inferred=True)
async def refused_without_a_relay_hello(bus: Bus) -> None:
    """When the time for the RelayHello is up, the Subscribe gets a SubErr with `F_nolisten`."""
    due = time.monotonic() + wire.RELAY_SECONDS
    node, asked = await _offered(bus)
    answer = await node.answer_to(asked, within=wire.RELAY_SECONDS + bus.target.timeout)
    if not getattr(answer, "no_listen", False) or time.monotonic() < due - _EARLY:
        raise wrong(f"a SubErr with no_listen, after {wire.RELAY_SECONDS} s", answer)
    await bus.check_lookup()


@case("DIR-29", inferred=True)
async def passed_on_in_order(bus: Bus) -> None:
    """Signals and Requests come out unchanged, in the order in which they were sent."""
    node = await _Relayed.join(bus)
    sender = await node.sender()
    bodies = [b"", bytes(range(256)), *(b"%d" % n for n in range(30))]
    sent = [
        node.signal(body) if n % 3 else node.request(n, body, multi=n % 2 == 0)
        for n, body in enumerate(bodies)
    ]
    await sender.send_in_pieces(*sent, size=333)
    for message in sent:
        await node.expect(message)


@case("DIR-29", inferred=True, clients=5)
async def answers_find_their_senders(bus: Bus) -> None:
    """Senders use the same CorrIDs, and are answered in the opposite order."""
    node = await _Relayed.join(bus)
    senders, waiting = [await node.sender() for _ in range(2)], []
    for corr_id in SUB_IDS:
        for sender in senders:
            sender.send(request := node.request(corr_id, sender.name.encode()))
            waiting.append((sender, corr_id, await node.expect(request)))
    for number, (sender, corr_id, passed) in enumerate(reversed(waiting)):
        reply = wire.Reply(corr_id=corr_id, last=True, body=passed.body)
        refusal = wire.NoReply(corr_id=corr_id, no_sub=number % 2 == 0, error=number % 2 == 1)
        await node.answer(sender, passed, reply if number % 3 else refusal)


@case("DIR-29", inferred=True, clients=5)
async def many_replies_and_a_sender_that_leaves(bus: Bus) -> None:
    """Each Reply to `F_multi` goes back, and one for a sender that has left harms nobody."""
    node = await _Relayed.join(bus)
    leaver, sender = await node.sender(), await node.sender()
    leaver.send(request := node.request(5))
    orphan = await node.expect(request)
    leaver.close(reset=True)
    for final in wire.Reply(corr_id=5, last=True), wire.NoReply(corr_id=5, error=True):
        sender.send(request := node.request(5, multi=True))
        passed = await node.expect(request)
        if isinstance(final, wire.Reply) and passed.corr_id != orphan.corr_id:
            node.link.send(wire.Reply(corr_id=orphan.corr_id, last=True, body=b"too late"))
        for answer in (*(wire.Reply(corr_id=5, body=b"%d" % n) for n in range(3)), final):
            await node.answer(sender, passed, answer)


@case("DIR-29", inferred=True, clients=7)
async def two_nodes_are_kept_apart(bus: Bus) -> None:
    """Of two relayed nodes with the same topics and SubIDs, each gets what is sent to it."""
    nodes = [await _Relayed.join(bus) for _ in range(2)]
    senders = [await node.sender() for node in nodes]
    for number in range(4):
        node, sender = nodes[number % 2], senders[number % 2]
        sender.send(signal := node.signal(b"%d" % number))
        await node.expect(signal)


@case("DIR-29", inferred=True, stage=Stage.BANDWIDTH)
async def largest_body(bus: Bus) -> None:
    """A body of the guaranteed size passes, both ways."""
    node, body = await _Relayed.join(bus), bytes(range(256)) * (wire.GUARANTEED_BODY_BYTES // 256)
    sender = await node.sender()
    sender.send(request := node.request(1, body))
    passed = await node.expect(request)
    await node.answer(sender, passed, wire.Reply(corr_id=1, last=True, body=body))
