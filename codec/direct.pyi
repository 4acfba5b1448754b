# Rendered from the schema by `make stubs`. Do not edit.

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar, Final, TypeAlias

from .runtime import Fault as Fault
from .runtime import Framer as Framer
from .runtime import InvalidPacket as InvalidPacket
from .runtime import MalformedPacket as MalformedPacket
from .runtime import PacketTooLarge as PacketTooLarge

VERSION: Final = 1
DEFAULT_PORT: Final = 5055
URL_SCHEME: Final = "direct"
ID_NAMESPACE: Final = "org.testos.bus"
FAREWELL: Final = "closed in good order"
TICKS_PER_SECOND: Final = 100
MAX_TICKS: Final = 4294967295
MAX_TOPIC_ELEMENTS: Final = 64
MAX_TOPIC_BYTES: Final = 1024
MAX_ELEMENT_BYTES: Final = 255
GUARANTEED_BODY_BYTES: Final = 1048576
MAX_BODY_BYTES: Final = 16777216
MAX_CONTROL_BYTES: Final = 262144
MAX_MESSAGE_BYTES: Final = 16779264
REPLY_SECONDS: Final = 2
PROBE_SECONDS: Final = 1
RELAY_SECONDS: Final = 3
UPDATE_SECONDS: Final = 2
RETURN_SECONDS: Final = 5


@dataclass(slots=True, kw_only=True)
class Address:
    # `F_IP4`: an IPv4 address follows.
    has_ipv4: bool = False
    # `F_IP6`: an IPv6 address follows.
    has_ipv6: bool = False
    # `F_UNIX`: the path of a Unix socket follows.
    has_unix: bool = False
    # `F_TCP`: the port takes TCP.
    tcp: bool = False
    # `F_UDP`: the port takes UDP.
    udp: bool = False
    # Always there; 0 if there is no IP address.
    port: int
    # In network order.
    ipv4: bytes | None = None
    # In network order.
    ipv6: bytes | None = None
    # Of use only on the same machine.
    unix_path: str | None = None


@dataclass(slots=True, kw_only=True)
class Match:
    # `F_exclusive`: no other node may subscribe to the same topic.
    exclusive: bool = False
    # `F_nosubtopic`: no other node may subscribe below the topic.
    no_subtopic: bool = False
    # `F_request`: it is for requests. Without this it is for signals.
    request: bool = False
    # The elements of the subscription's topic, without a `*`.
    prefix_n: int
    # Chosen by the subscriber; it tells its subscriptions apart.
    sub_id: int
    # A request goes to the provider with the highest.
    priority: int
    # Where the subscriber is reached.
    remote: Address


@dataclass(slots=True, kw_only=True)
class ClientHello:
    """Opens a node's connection to the directory."""

    NAME: ClassVar[str] = "ClientHello"
    TYPE: ClassVar[int] = 1

    # Of the protocol: 1.
    version: int
    # The name that the node would like. It may be empty.
    self_id: str


@dataclass(slots=True, kw_only=True)
class SetId:
    """Gives a node its id."""

    NAME: ClassVar[str] = "SetID"
    TYPE: ClassVar[int] = 2

    # Of the protocol: 1.
    version: int
    # The id that the directory gave. An empty element ends it.
    client_id: list[str]


@dataclass(slots=True, kw_only=True)
class Listen:
    """Says where a node accepts connections."""

    NAME: ClassVar[str] = "Listen"
    TYPE: ClassVar[int] = 3

    # `F_IP4`: it listens on IPv4.
    ipv4: bool = False
    # `F_IP6`: it listens on IPv6.
    ipv6: bool = False
    # `F_TCP`: the port takes TCP.
    tcp: bool = False
    # `F_UDP`: the port takes UDP.
    udp: bool = False
    # `F_UNIX`: it listens on a Unix socket.
    unix: bool = False
    # The port on which it listens; 0 asks for the relay.
    port: int | None = None
    # Its own end of this connection, as it sees it.
    self_address: Address | None = None
    # The path of its Unix socket.
    unix_path: str | None = None


@dataclass(slots=True, kw_only=True)
class ReverseRelay:
    """Offers the relay to a node that cannot be reached."""

    NAME: ClassVar[str] = "ReverseRelay"
    TYPE: ClassVar[int] = 4

    # Where the node is to connect.
    relay_address: Address
    # A secret by which the relay knows the node.
    relay_id: int


@dataclass(slots=True, kw_only=True)
class RelayHello:
    """Opens a node's connection to the relay."""

    NAME: ClassVar[str] = "RelayHello"
    TYPE: ClassVar[int] = 5

    # The id that the directory gave. An empty element ends it.
    client_id: list[str]
    # A secret by which the relay knows the node.
    relay_id: int


@dataclass(slots=True, kw_only=True)
class Subscribe:
    """Asks for the signals or the requests of a topic."""

    NAME: ClassVar[str] = "Subscribe"
    TYPE: ClassVar[int] = 6

    # `F_exclusive`: no other node may subscribe to the same topic.
    exclusive: bool = False
    # `F_nosubtopic`: no other node may subscribe below the topic.
    no_subtopic: bool = False
    # `F_request`: it is for requests. Without this it is for signals.
    request: bool = False
    # `F_global`: concerns several directories. One alone ignores it.
    global_: bool = False
    # `F_subsub`: asks for the subscriptions of the topic instead.
    subsub: bool = False
    # That of the subscription. It may end in `*`. An empty element ends it.
    topic: list[str]
    # Chosen by the subscriber; it tells its subscriptions apart.
    sub_id: int
    # A request goes to the provider with the highest.
    priority: int
    # Centiseconds for which it outlasts the node's connection.
    timeout: int


@dataclass(slots=True, kw_only=True)
class SubAck:
    """Says that a subscription is in force, in every cache too."""

    NAME: ClassVar[str] = "SubAck"
    TYPE: ClassVar[int] = 7

    # `F_resumed`: it takes the place of one that was being held.
    resumed: bool = False
    # Chosen by the subscriber; it tells its subscriptions apart.
    sub_id: int


@dataclass(slots=True, kw_only=True)
class SubErr:
    """Refuses a subscription."""

    NAME: ClassVar[str] = "SubErr"
    TYPE: ClassVar[int] = 8

    # `F_conflict`: it, or another on its topic, is exclusive.
    conflict: bool = False
    # `F_subtopic`: it, or another above it, allows no subtopic.
    subtopic: bool = False
    # `F_nolisten`: the node cannot be reached.
    no_listen: bool = False
    # `F_serverfail`: the directory has failed, or is full.
    server_fail: bool = False
    # Chosen by the subscriber; it tells its subscriptions apart.
    sub_id: int
    # The reason, for people.
    message: str


@dataclass(slots=True, kw_only=True)
class Unsubscribe:
    """Ends a subscription. It has no answer."""

    NAME: ClassVar[str] = "Unsubscribe"
    TYPE: ClassVar[int] = 9

    # That of the subscription. It may end in `*`. An empty element ends it.
    topic: list[str]
    # Chosen by the subscriber; it tells its subscriptions apart.
    sub_id: int
    # Centiseconds for which it is still held; 0 ends it now.
    timeout: int


@dataclass(slots=True, kw_only=True)
class Lookup:
    """Asks who subscribes to a topic, and to be told of changes."""

    NAME: ClassVar[str] = "Lookup"
    TYPE: ClassVar[int] = 10

    # What the node wants to send to. It may end in `*`. An empty element ends it.
    topic: list[str]


@dataclass(slots=True, kw_only=True)
class RplSub:
    """Describes a subscription, in an answer or as an update."""

    NAME: ClassVar[str] = "RplSub"
    TYPE: ClassVar[int] = 11

    # `F_exclusive`: no other node may subscribe to the same topic.
    exclusive: bool = False
    # `F_nosubtopic`: no other node may subscribe below the topic.
    no_subtopic: bool = False
    # `F_request`: it is for requests. Without this it is for signals.
    request: bool = False
    # That of the subscription. It may end in `*`. An empty element ends it.
    topic: list[str]
    # Chosen by the subscriber; it tells its subscriptions apart.
    sub_id: int
    # A request goes to the provider with the highest.
    priority: int
    # Centiseconds for which this holds, and is kept current.
    expire: int
    # Where the subscriber is reached.
    remote: Address


@dataclass(slots=True, kw_only=True)
class RplUnsub:
    """Says that a subscription has ended."""

    NAME: ClassVar[str] = "RplUnsub"
    TYPE: ClassVar[int] = 12

    # That of the subscription. It may end in `*`. An empty element ends it.
    topic: list[str]
    # Chosen by the subscriber; it tells its subscriptions apart.
    sub_id: int
    # Where the subscriber is reached.
    remote: Address


@dataclass(slots=True, kw_only=True)
class Cache:
    """Ends the answer to a Lookup, and says how long it holds."""

    NAME: ClassVar[str] = "Cache"
    TYPE: ClassVar[int] = 13

    # What the answer covers. It may end in `*`. An empty element ends it.
    topic: list[str]
    # Centiseconds for which this holds, and is kept current.
    expire: int


@dataclass(slots=True, kw_only=True)
class LookupExact:
    """Asks once who takes a message, for a node that keeps no cache."""

    NAME: ClassVar[str] = "LookupExact"
    TYPE: ClassVar[int] = 14

    # `F_signal`: list the subscriptions for signals.
    signal: bool = False
    # `F_request`: list the subscriptions for requests.
    request: bool = False
    # `F_multircpt`: the node will send to each one listed.
    multi_recipient: bool = False
    # Chosen by whoever asks, and repeated in each answer.
    corr_id: int
    # What the node wants to send to. An empty element ends it.
    topic: list[str]
    # Centiseconds to wait for a held subscription to be resumed.
    timeout: int
    # The most subscriptions to list; 0 for all.
    max: int


@dataclass(slots=True, kw_only=True)
class ReplyExact:
    """Answers a LookupExact."""

    NAME: ClassVar[str] = "ReplyExact"
    TYPE: ClassVar[int] = 15

    # That of the LookupExact. An empty element ends it.
    topic: list[str]
    # Centiseconds for which this may be used again.
    expire: int
    # Chosen by whoever asks, and repeated in each answer.
    corr_id: int
    # The subscriptions.
    matches: list[Match]


@dataclass(slots=True, kw_only=True)
class Error:
    """Says why its sender is about to close the connection."""

    NAME: ClassVar[str] = "Error"
    TYPE: ClassVar[int] = 16

    # The reason, for people.
    message: str


@dataclass(slots=True, kw_only=True)
class Signal:
    """Carries a message that has no answer."""

    NAME: ClassVar[str] = "Signal"
    TYPE: ClassVar[int] = 17

    # What it is sent to. An empty element ends it.
    topic: list[str]
    # Chosen by the subscriber; it tells its subscriptions apart.
    sub_id: int
    # The application's own bytes.
    body: bytes = b""


@dataclass(slots=True, kw_only=True)
class Request:
    """Carries a message that must be answered."""

    NAME: ClassVar[str] = "Request"
    TYPE: ClassVar[int] = 18

    # `F_multi`: the sender takes more than one Reply.
    multi: bool = False
    # What it is sent to. An empty element ends it.
    topic: list[str]
    # Chosen by the subscriber; it tells its subscriptions apart.
    sub_id: int
    # Chosen by whoever asks, and repeated in each answer.
    corr_id: int
    # Centiseconds for which the sender waits; 0 for no limit.
    timeout: int
    # The application's own bytes.
    body: bytes = b""


@dataclass(slots=True, kw_only=True)
class Reply:
    """Answers a Request."""

    NAME: ClassVar[str] = "Reply"
    TYPE: ClassVar[int] = 19

    # `F_last`: no further Reply follows.
    last: bool = False
    # Chosen by whoever asks, and repeated in each answer.
    corr_id: int
    # The application's own bytes.
    body: bytes = b""


@dataclass(slots=True, kw_only=True)
class NoReply:
    """Says that a Request gets no answer, or no further one."""

    NAME: ClassVar[str] = "NoReply"
    TYPE: ClassVar[int] = 20

    # `F_nosub`: the node has no such subscription.
    no_sub: bool = False
    # `F_error`: the node has failed to serve it.
    error: bool = False
    # Chosen by whoever asks, and repeated in each answer.
    corr_id: int


Packet: TypeAlias = (
    ClientHello
    | SetId
    | Listen
    | ReverseRelay
    | RelayHello
    | Subscribe
    | SubAck
    | SubErr
    | Unsubscribe
    | Lookup
    | RplSub
    | RplUnsub
    | Cache
    | LookupExact
    | ReplyExact
    | Error
    | Signal
    | Request
    | Reply
    | NoReply
)


class Codec:
    """Packets to bytes and back."""

    # The field and the offset that a packet's size is blamed on.
    length_field: tuple[str, int]

    def encode(self, packet: Packet) -> bytes:
        """The packet's bytes. Raises InvalidPacket rather than write a malformed one."""

    def decode(self, data: bytes) -> Packet:
        """The one packet that `data` is. Raises MalformedPacket."""

    def decode_at(self, data: bytes, start: int = 0) -> tuple[Packet, int]:
        """The packet that begins at `start`, and the offset at which it ends."""

    def frame_end(self, data: bytes | bytearray, start: int = 0) -> int:
        """Where the packet at `start` will end, or -1 while that is not known."""

    def encode_identifier(self, value: str) -> bytes:
        """A identifier by itself."""

    def decode_identifier(self, data: bytes) -> tuple[str, int]:
        """The identifier that `data` begins with, and how many bytes it takes."""

    def encode_string(self, value: str) -> bytes:
        """A string by itself."""

    def decode_string(self, data: bytes) -> tuple[str, int]:
        """The string that `data` begins with, and how many bytes it takes."""

    def packet_type(self, data: bytes, start: int = 0) -> int:
        """The TYPE of the packet at `start`."""

    def body_start(self, data: bytes, start: int = 0) -> int:
        """Where the fixed header of the packet at `start` ends."""


CODEC: Codec
