"""The other nodes, as the one that is judged meets them: those that it calls, and its callers."""

from collections.abc import Callable

from tbus.common.address import Address

from .link import Link, Owner
from .messages import Message, elements, wire, wrong

ANSWERS = wire.Reply, wire.NoReply


class Peer:
    """A node that is sent to, on any number of connections."""

    address: Address

    def __init__(self, rig: Owner, name: str, *, answers: bool) -> None:
        self.rig, self.name = rig, name
        self.answers = answers  # each Request at once, with its name
        self.received: list[tuple[Link, Message]] = []
        self._taken = 0

    def accept(self) -> Link:
        return _PeerLink(self)

    @property
    def has_more(self) -> bool:
        return self._taken < len(self.received)

    async def next(self) -> tuple[Link, Message]:
        await self.rig.until(None, lambda: self.has_more or None, f"a message for the {self.name}")
        self._taken += 1
        return self.received[self._taken - 1]

    async def expect_body(self, body: bytes, sub_id: int) -> None:
        def has_come() -> bool:
            return any((it.body, it.sub_id) == (body, sub_id) for _, it in self.received)

        expected = f"{body[:20]!r} for the {self.name}, with SubID {sub_id}"
        await self.rig.until(None, lambda: has_come() or None, expected)


class _PeerLink(Link):
    is_incoming = True

    def __init__(self, peer: Peer) -> None:
        super().__init__(peer.rig, peer.name, wire.Signal, wire.Request)
        self._peer = peer

    def receive(self, message: Message) -> None:
        if isinstance(message, wire.Error):
            return
        self._peer.received.append((self, message))
        if isinstance(message, wire.Request) and self._peer.answers:
            self.send(wire.Reply(corr_id=message.corr_id, last=True, body=self._peer.name.encode()))


class Caller(Link):
    """A connection that the node serves."""

    is_served = True

    def __init__(self, rig: Owner, name: str, *more: type) -> None:
        super().__init__(rig, name, *ANSWERS, *more)

    async def expect_echo(self, request: wire.Request) -> None:
        answer = await self.expect(*ANSWERS, corr_id=request.corr_id)
        if getattr(answer, "body", None) != request.body:
            raise wrong("a Reply with the body of the Request", answer)

    async def echo(self, topic: str, sub_id: int, body: bytes = b"marker") -> None:
        self.send(asked := request(topic, sub_id, 4242, body))
        await self.expect_echo(asked)


class RelayLink(Caller):
    is_incoming = True
    is_in_use = False
    hello: wire.RelayHello | None = None

    def __init__(self, rig: Owner, on_hello: Callable[[], None]) -> None:
        super().__init__(rig, "relay", wire.RelayHello)
        self._on_hello = on_hello

    def receive(self, message: Message) -> None:
        if self.hello or not isinstance(message, wire.RelayHello):
            return super().receive(message)
        self.hello = message
        self._on_hello()


def signal(topic: str, sub_id: int, body: bytes) -> wire.Signal:
    return wire.Signal(topic=elements(topic), sub_id=sub_id, body=body)


def request(
    topic: str, sub_id: int, corr_id: int, body: bytes = b"", *, multi: bool = False
) -> wire.Request:
    return wire.Request(
        topic=elements(topic), sub_id=sub_id, corr_id=corr_id, timeout=6000, multi=multi, body=body
    )
