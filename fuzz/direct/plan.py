"""Scripts in which several nodes use a directory at once, on so few topics that they meet."""

from collections.abc import Iterator
from dataclasses import replace
from random import Random

from tbus.common.address import Address
from tbus.conformance.suites.direct.harness.messages import Message, elements, encode, on_wire, wire
from tbus.conformance.transport.spawn import LOOPBACK
from tbus.spec.protocol import Protocol

from ..generic import packets
from ..generic.plan import Plan
from ..generic.script import Ending, Script, Step
from .player import ITS_OWN, LISTENING, REFUSING, RELAY_OF, SENDER_TO

_NODES = "node 1", "node 2", "node 3"
_BELOW = "", ".*", ".a", ".a", ".a.*", ".a.b", ".a.b.*", ".b", ".a" * 62 + ".*", "." + "x" * 255
_NUMBERS = 1, 1, 2, 2, 3, 4, 0, 2**31, 2**32 - 1
_TICKS = 0, 0, 0, 1, 2, 5, 100, 100, wire.MAX_TICKS  # the short ones end while scripts run
_PRIORITIES = 0, 0, 0, 1, -1, -32_768, 32_767
_BODIES = b"", b"a", b"abc", bytes(range(256)), bytes(5000)
_SHARE = 4  # of the time for each kind, where each of the five that a schema gives has 1


class DirectPlan(Plan):
    def __init__(self, protocol: Protocol, seed: int, *, disruptive: bool) -> None:
        super().__init__(protocol, seed, disruptive=disruptive)
        self._protocol = protocol
        for name, is_relayed in {"nodes": False, "relay": True}.items():
            self.add(name, self._gatherings(Random(f"{seed}/{name}"), is_relayed), _SHARE)

    def possible_probes(self) -> Iterator[Script]:
        """Only the handshake, which leaves nothing behind."""
        yield Script(steps=tuple(Step(data, self._protocol) for data in self._protocol.handshake))

    def _gatherings(self, random: Random, is_relayed: bool) -> Iterator[Script]:
        while True:
            gathering = _Gathering(self._protocol, random)
            if is_relayed:
                gathering.arrive(_NODES[0], is_relayed=True)
            for _ in range(random.choice((4, 8, 16, 24))):
                if is_relayed and random.random() < 0.6:
                    gathering.use_relay(_NODES[0])
                else:
                    gathering.act(random.choice(_NODES))
            yield Script(steps=tuple(gathering.steps), ending=random.choice(list(Ending)))


class _Gathering:
    """Writes one script. It remembers what has been sent, so that later steps can refer to it."""

    def __init__(self, protocol: Protocol, random: Random) -> None:
        self.steps: list[Step] = []
        self._protocol, self._random, self._pick = protocol, random, random.choice
        self._root = f"t{random.randrange(1000)}"  # apart from what earlier scripts have left
        self._below = random.sample(_BELOW, random.randint(1, 4))
        self._present: set[str] = set()
        self._subscribes: list[tuple[str, wire.Subscribe]] = []

    def _chance(self, probability: float) -> bool:
        return self._random.random() < probability

    def _send(self, connection: str, message: Message) -> None:
        step = Step(encode(message), self._protocol, connection=connection)
        if self._chance(0.02):
            step = replace(packets.damaged(step, self._random), connection=connection)
        if self._chance(0.02):
            step = replace(step, piece_size=max(1, len(step.data) // 3))
        self.steps.append(replace(step, is_pipelined=self._chance(0.3)))

    def _end(self, connection: str) -> None:
        self._present.discard(connection)
        self.steps.append(
            Step(b"", self._protocol, connection=connection, ending=self._pick([*Ending]))
        )

    def _topic(self, *, is_pattern: bool = True) -> list[str]:
        topic = self._root + self._pick(self._below)
        return elements(topic if is_pattern else topic.removesuffix(".*"))

    def arrive(self, node: str, *, is_relayed: bool = False) -> None:
        self._present.add(node)
        self._send(
            node, wire.ClientHello(version=wire.VERSION, self_id=self._pick(("a", "a", "b", "")))
        )
        if is_relayed or self._chance(0.9):
            self._listen(node, is_relayed=is_relayed)
        if is_relayed:
            for _ in range(self._pick((0, 1, 2))):
                self._subscribe(node)
            self._join_relay(node)

    def _listen(self, node: str, *, is_relayed: bool) -> None:
        unreachable = (LOOPBACK, 0), (LOOPBACK, REFUSING), ("127.9.9.9", LISTENING)
        host, port = self._pick(unreachable) if is_relayed else (LOOPBACK, LISTENING)
        listen = wire.Listen(ipv4=True, tcp=True, port=port, self_address=on_wire(Address(host, 1)))
        if self._chance(0.1):
            listen = replace(self._pick((listen, wire.Listen())), unix=True, unix_path="/nowhere/a")
        self._send(node, listen)

    def _join_relay(self, node: str) -> None:
        self._present.add(relay := RELAY_OF + node)
        self._send(relay, wire.RelayHello(client_id=ITS_OWN, relay_id=int(self._chance(0.1))))

    def _subscribe(self, node: str) -> None:
        asked = wire.Subscribe(
            topic=self._topic(),
            sub_id=self._pick(_NUMBERS),
            priority=self._pick(_PRIORITIES),
            timeout=self._pick(_TICKS),
            request=self._chance(0.7),
            exclusive=self._chance(0.2),
            no_subtopic=self._chance(0.2),
            subsub=self._chance(0.1),
        )
        if self._chance(0.03):
            asked = replace(asked, topic=elements("*"), timeout=min(asked.timeout, 1))
        elif self._subscribes and self._chance(0.25):  # as a node that comes back does
            asked = self._pick(self._subscribes)[1]
        self._subscribes.append((node, asked))
        self._send(node, asked)

    def act(self, node: str) -> None:
        if node not in self._present:
            self.arrive(node)
        choice = self._random.randrange(20)
        if choice < 7 or not self._subscribes:
            self._subscribe(node)
        elif choice < 10:
            owner, it = self._pick(self._subscribes)
            sender = owner if owner in self._present and self._chance(0.8) else node
            timeout = self._pick(_TICKS) if it.topic[0] != "*" else 0
            self._send(sender, wire.Unsubscribe(topic=it.topic, sub_id=it.sub_id, timeout=timeout))
        elif choice < 13:
            self._send(
                node, wire.Lookup(topic=elements("*") if self._chance(0.1) else self._topic())
            )
        elif choice < 16:
            self._look_up_exactly(node)
        elif choice < 19:
            self._end(node)
        else:
            self._listen(node, is_relayed=self._chance(0.5))

    def _look_up_exactly(self, node: str) -> None:
        asked = wire.LookupExact(
            topic=self._topic(is_pattern=self._chance(0.05)),
            corr_id=self._pick(_NUMBERS),
            timeout=self._pick(_TICKS),
            max=self._pick((0, 0, 1, 2, 65_535)),
            signal=self._chance(0.4),
            request=self._chance(0.8),
        )
        self._send(node, asked)

    def use_relay(self, node: str) -> None:
        relay, sender = RELAY_OF + node, self._pick(("first", "second")) + SENDER_TO + node
        if node not in self._present:
            self.arrive(node, is_relayed=True)
        elif relay not in self._present:
            self._join_relay(node)
        number, body, choice = self._pick(_NUMBERS), self._pick(_BODIES), self._random.randrange(20)
        topic, flag = self._topic(is_pattern=False), self._chance(0.5)
        if choice < 3:
            self._send(sender, wire.Signal(topic=topic, sub_id=number, body=body))
        elif choice < 10:
            numbers = {"sub_id": 1, "corr_id": number, "timeout": self._pick(_TICKS)}
            self._send(sender, wire.Request(topic=topic, multi=flag, body=body, **numbers))
        elif choice < 14:
            self._send(relay, wire.Reply(corr_id=number, last=flag, body=body))
        elif choice < 16:
            self._send(relay, wire.NoReply(corr_id=number, no_sub=flag, error=self._chance(0.5)))
        elif choice < 17:
            stray = wire.Error(message="a"), wire.Reply(corr_id=number), wire.Lookup(topic=topic)
            self._send(self._pick((sender, relay)), self._pick(stray))
        else:
            self._end(self._pick((sender, sender, relay)))
