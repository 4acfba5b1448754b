"""The directory that a node is given. It answers by itself, from the routes that a case sets."""

from dataclasses import dataclass, field
from typing import Any

from tbus.common.address import Address

from .link import Link, Owner
from .messages import Message, covers, depth, dotted, elements, on_wire, overlap, ticks, wire
from .peers import Peer

CLIENT_ID = elements(f"{wire.ID_NAMESPACE}.n7.judged")
RELAY_ID = 0xFEDC_BA98_7654_3210
_FROM_NODE = (
    *(wire.ClientHello, wire.Listen, wire.Subscribe),
    *(wire.Unsubscribe, wire.Lookup, wire.LookupExact),
)


@dataclass(eq=False)
class Route:
    """A subscription of a simulated peer."""

    peer: Peer
    topic: str
    sub_id: int
    request: bool = False
    priority: int = 0

    @property
    def fields(self) -> dict[str, Any]:
        remote = on_wire(self.peer.address)
        return dict(sub_id=self.sub_id, priority=self.priority, request=self.request, remote=remote)


@dataclass
class Table:
    """What outlasts a connection to the directory, and how the directory behaves."""

    relay_address: Address
    routes: list[Route] = field(default_factory=list)
    expire: float = 600  # seconds
    covering: str = ""  # what each Cache covers, if that is more than was asked
    offers_relay: bool = False  # even to a node with a port
    withholds: bool = False  # it leaves it to the case to send its answers


class DirectoryLink(Link):
    """Its inbox keeps all that the node has sent."""

    is_incoming = True

    def __init__(self, rig: Owner, table: Table) -> None:
        super().__init__(rig, "directory", *_FROM_NODE)
        self.table = table
        self.may_be_closed = True
        self.hello: wire.ClientHello | None = None
        self.listen: wire.Listen | None = None
        self.sub_ids: dict[str, int] = {}  # by topic
        self.cached: set[str] = set()  # the topics that get updates
        self.watched: set[str] = set()  # those that never expire, by `F_subsub`
        self.withheld: list[Message] | None = [] if table.withholds else None
        self._awaiting_relay: list[Message] | None = None

    def receive(self, message: Message) -> None:
        super().receive(message)
        if isinstance(message, wire.ClientHello) == bool(self.hello):
            return self.complain(f"a {message.NAME} where a ClientHello is first, and only first")
        match message:
            case wire.ClientHello(version=wire.VERSION):
                self.hello = message
                self._answer(wire.SetId(version=wire.VERSION, client_id=CLIENT_ID))
            case wire.ClientHello(version=version):
                self.complain(f"a ClientHello with Version {version}")
            case wire.Listen():
                self.listen = message
                if message.port == 0 or self.table.offers_relay:
                    self.offer_relay()
            case wire.Subscribe(subsub=True):
                self.watched.add(dotted(message.topic))
                self._answer(
                    *self._watch(dotted(message.topic)), wire.SubAck(sub_id=message.sub_id)
                )
            case wire.Subscribe():
                self._subscribe(message)
            case wire.Lookup():
                covered = self.table.covering or dotted(message.topic)
                cache = wire.Cache(topic=elements(covered), expire=ticks(self.table.expire))
                self._answer(*self._watch(covered), cache)
            case wire.LookupExact():
                self._answer(self._reply_exact(message))

    def _answer(self, *messages: Message) -> None:
        if self.withheld is None:
            self.send(*messages)
        else:
            self.withheld += messages

    def release(self) -> None:
        """Send the answers that were withheld, and withhold no more."""
        answers, self.withheld = self.withheld or [], None
        self.send(*answers)

    def _subscribe(self, asked: wire.Subscribe) -> None:
        if not self.listen:
            return self.complain("a Subscribe before any Listen")
        self.sub_ids[dotted(asked.topic)] = asked.sub_id
        if self._awaiting_relay is None:
            self._answer(wire.SubAck(sub_id=asked.sub_id))
        else:
            self._awaiting_relay.append(wire.SubAck(sub_id=asked.sub_id))

    def offer_relay(self) -> None:
        self._awaiting_relay = self._awaiting_relay or []
        address = on_wire(self.table.relay_address)
        self._answer(wire.ReverseRelay(relay_address=address, relay_id=RELAY_ID))

    def relay_is_joined(self) -> None:
        acks, self._awaiting_relay = self._awaiting_relay or [], None
        self._answer(*acks)

    def _rpl_sub(self, route: Route) -> wire.RplSub:
        expire = ticks(self.table.expire)
        return wire.RplSub(topic=elements(route.topic), expire=expire, **route.fields)

    def _watch(self, covered: str) -> list[wire.RplSub]:
        self.cached |= {covered} if self.table.expire else set()
        return [self._rpl_sub(it) for it in self.table.routes if overlap(it.topic, covered)]

    def _reply_exact(self, asked: wire.LookupExact) -> wire.ReplyExact:
        matches = [
            wire.Match(prefix_n=depth(it.topic), **it.fields)
            for it in self.table.routes
            if covers(it.topic, dotted(asked.topic))
            and (asked.signal == asked.request or it.request == asked.request)
        ]
        if asked.max:  # only then does a node need DIR-26
            matches = sorted(matches, key=lambda it: (-it.priority, -it.prefix_n))[: asked.max]
        return wire.ReplyExact(topic=asked.topic, expire=0, corr_id=asked.corr_id, matches=matches)

    def update(self, route: Route) -> None:
        """The route has begun or ended."""
        if not any(overlap(route.topic, covered) for covered in self.cached | self.watched):
            return
        if route in self.table.routes:
            self._answer(self._rpl_sub(route))
        else:
            topic, remote = elements(route.topic), on_wire(route.peer.address)
            self._answer(wire.RplUnsub(topic=topic, sub_id=route.sub_id, remote=remote))

    def lookups(self, topic: str) -> int:
        return sum(
            isinstance(it, wire.Lookup) and covers(dotted(it.topic), topic) for it in self.inbox
        )
