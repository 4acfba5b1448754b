"""What the directory's tables hold."""

from dataclasses import dataclass, field
from ipaddress import IPv4Address, IPv6Address

from tbus.codec import direct as wire
from tbus.codec.direct_stream import IP, address
from tbus.spec.protocols.direct.topics import Topic

from ...core.timers import Timer
from .connection import Connection


@dataclass(frozen=True, slots=True)
class Place:
    """Where a node is reached."""

    ip: IP | None  # None for the relay, and for a node with only a Unix socket
    port: int  # 0 if it has no TCP port
    unix_path: str | None = None
    is_local: bool = True  # on the directory's machine

    @classmethod
    def of(cls, listen: wire.Listen, connection: Connection) -> "Place":
        ip, port = connection.link.peer_ip, listen.port or 0
        if listen.udp and not listen.tcp:
            port = 0
        if ip is None or (ip.is_loopback and not (listen.ipv4 if ip.version == 4 else listen.ipv6)):
            ip = IPv4Address("127.0.0.1") if listen.ipv4 or not port else IPv6Address("::1")
        return cls(ip, port, listen.unix_path, connection.is_local)

    def seen_from(self, asker: Connection) -> wire.Address:  # DIR-19
        is_near = self.is_local if asker.is_local else self.ip == asker.link.peer_ip
        ip = self.ip if self.ip and (is_near or not self.ip.is_loopback) else asker.link.own_ip
        return address(ip if self.port else None, self.port, self.unix_path if is_near else None)


@dataclass(eq=False, slots=True)
class Node:
    connection: Connection
    self_id: str
    id: Topic
    place: Place | None = None  # once it is known to be reachable
    subscriptions: "dict[int, Subscription]" = field(default_factory=dict)  # in force, by SubID
    watches: "dict[Topic | int, Watch]" = field(default_factory=dict)  # by topic, or by SubID
    waiting_lookups: "set[WaitingLookup]" = field(default_factory=set)


@dataclass(eq=False, slots=True)
class Subscription:
    node: Node | None  # None while it is held
    self_id: str
    topic: Topic
    asked: wire.Subscribe
    place: Place
    timer: Timer | None = None

    def belongs_to(self, node: Node) -> bool:
        return self.node is node or (not self.node and "" != self.self_id == node.self_id)

    def announcement(self, asker: Connection, expire: int) -> wire.RplSub:
        asked = self.asked
        return wire.RplSub(
            exclusive=asked.exclusive,
            no_subtopic=asked.no_subtopic,
            request=asked.request,
            topic=asked.topic,
            sub_id=asked.sub_id,
            priority=asked.priority,
            expire=expire,
            remote=self.place.seen_from(asker),
        )

    def withdrawal(self, asker: Connection) -> wire.RplUnsub:
        remote = self.place.seen_from(asker)
        return wire.RplUnsub(topic=self.asked.topic, sub_id=self.asked.sub_id, remote=remote)

    def match(self, asker: Connection) -> wire.Match:
        asked = self.asked
        return wire.Match(
            exclusive=asked.exclusive,
            no_subtopic=asked.no_subtopic,
            request=asked.request,
            prefix_n=len(self.topic.key),
            sub_id=asked.sub_id,
            priority=asked.priority,
            remote=self.place.seen_from(asker),
        )


@dataclass(eq=False, slots=True)
class Watch:
    """A promise to send a node the changes of a topic: a cached answer, or an `F_subsub`."""

    node: Node
    key: Topic | int  # in the node's `watches`
    topic: Topic
    expires: float
    timer: Timer | None = None


@dataclass(eq=False, slots=True)
class WaitingLookup:
    node: Node
    topic: Topic
    asked: wire.LookupExact
    timer: Timer | None = None
