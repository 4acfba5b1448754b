# Rendered from the schema by `make stubs`. Do not edit.

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from typing import ClassVar, Final, TypeAlias

from .runtime import Fault as Fault
from .runtime import Framer as Framer
from .runtime import InvalidPacket as InvalidPacket
from .runtime import MalformedPacket as MalformedPacket
from .runtime import PacketTooLarge as PacketTooLarge

DEFAULT_PORT: Final = 5035
LEVEL_SEPARATOR: Final = "/"
WILDCARD: Final = "#"
SYSTEM_TOPIC_PREFIX: Final = "$"
SERVER_REFERENCE_SEPARATOR: Final = ";"
MEMORY_LIMIT_TOPIC: Final = "$memoryLimit"
DEFAULT_MEMORY_LIMIT: Final = 500
STORE_ROOM_TOPIC: Final = "$SYS/store"
WATCH_PREFIX: Final = "$watch/"
WATCHING_REASON: Final = "watching"
LISTEN_PREFIX: Final = "$listen/"
LABELS_FILTER: Final = "$SYS/labels"
LABEL_PREFIX: Final = "$for/"
LABEL_SEPARATOR: Final = ";"
GUARANTEED_PACKET_BYTES: Final = 4194304
DEFAULT_MAX_PACKET: Final = 16777216
MAX_PACKET_REASON: Final = "max-packet="
GUARANTEED_BURST: Final = 2000
SLOWEST_READER_BYTES: Final = 262144
SLOWEST_READER_SECONDS: Final = 4
STALLED_READER_BYTES: Final = 16777216
REPLY_SECONDS: Final = 3
PING_SECONDS: Final = 5
CONNECT_SECONDS: Final = 10
RELEASE_SECONDS: Final = 2
KEEP_ALIVE_FACTOR: Final = 1.5
KEEP_ALIVE_GRACE_SECONDS: Final = 1
EXPIRY_GRACE_SECONDS: Final = 1
CLIENT_REPLY_SECONDS: Final = 5
DEFAULT_REQUEST_TIMEOUT: Final = 5
DEFAULT_KEEP_ALIVE: Final = 60
BULK_WINDOW_SECONDS: Final = 0.05
BULK_GAP_SECONDS: Final = 0.01
BULK_GAP_COUNT: Final = 10
FLUSH_FILTER: Final = "$SYS/flush"
REDIAL_SHORTEST_SECONDS: Final = 0.1
REDIAL_LONGEST_SECONDS: Final = 1.0
REDIAL_OUTAGE_SHARE: Final = 0.1
HOLD_SHORTEST_SECONDS: Final = 1.0
HOLD_LONGEST_SECONDS: Final = 3.0
HOLD_OUTAGE_SHARE: Final = 0.5


class ConnackReason(IntEnum):
    """The broker's answer to a connection attempt."""

    SUCCESS = 0  # The connection is open.
    UNSPECIFIED_ERROR = 128  # A failure that no other code describes.
    MALFORMED_PACKET = 129  # The CONNECT could not be understood.
    CLIENT_LIMIT_REACHED = 131  # Every client place is taken.
    CLIENT_ID_IN_USE = 132  # Another connection has this client id.


class RequestState(IntEnum):
    """What has become of a request."""

    DELIVERED = 2  # A subscriber has it.
    CANCELED = 6  # Its publisher no longer wants the response.
    DELETED_FROM_STORAGE = 10  # It was dropped from a full store.


class SubackReason(IntEnum):
    """The outcome of subscribing."""

    SUCCESS = 0  # Matching messages arrive from now on.
    UNSPECIFIED_ERROR = 128  # A failure that no other code describes.
    INVALID_TOPIC_FILTER = 143  # The filter is empty or has a misplaced wildcard.


class UnsubackReason(IntEnum):
    """The outcome of unsubscribing."""

    SUCCESS = 0  # The subscription has ended.
    NO_SUBSCRIPTION_EXISTED = 17  # The client did not hold that filter.
    UNSPECIFIED_ERROR = 128  # A failure that no other code describes.


class DisconnectReason(IntEnum):
    """Why a connection ends."""

    NORMAL = 0  # The sender has finished.
    NO_SUBSCRIPTION_EXISTED = 17  # No rule calls for it (CONN-13).
    UNSPECIFIED_ERROR = 128  # A failure that no other code describes.
    KEEP_ALIVE_TIMEOUT = 141  # Nothing arrived for a whole keep-alive.


@dataclass(slots=True, kw_only=True)
class Connect:
    """Opens a connection."""

    NAME: ClassVar[str] = "CONNECT"
    TYPE: ClassVar[int] = 1

    # Forget the requests and responses stored for this id.
    clean_start: bool = False
    # The sender is a neighbouring broker, not a client.
    broker_connect: bool = False
    # Seconds of silence that end the connection; 0 for no limit.
    keep_alive: int
    # Unique among the broker's connections.
    client_id: str


@dataclass(slots=True, kw_only=True)
class Connack:
    """Answers a CONNECT."""

    NAME: ClassVar[str] = "CONNACK"
    TYPE: ClassVar[int] = 2

    # Whether the connection is accepted.
    reason: int
    # An explanation for people.
    reason_string: str | None = None
    # Other brokers of the mesh, as ip:port joined by `;`.
    server_reference: str | None = None


@dataclass(slots=True, kw_only=True)
class Publish:
    """Carries a message, a request or a response."""

    NAME: ClassVar[str] = "PUBLISH"
    TYPE: ClassVar[int] = 3

    # This asks for a response.
    request: bool = False
    # Handle and keep this ahead of ordinary traffic.
    priority: bool = False
    # This answers a request.
    response: bool = False
    # Decides which subscribers get it.
    topic: str | None = None
    # Numbers a request, or a stored message sent to a neighbour.
    packet_id: int | None = None
    # Names the requester, so that a response finds it.
    response_destination: str | None = None
    # Seconds for which the broker keeps it if nobody takes it.
    timeout: int | None = None
    # Any bytes, or none.
    payload: bytes = b""


@dataclass(slots=True, kw_only=True)
class Msgack:
    """Tells a neighbour that its stored message was delivered."""

    NAME: ClassVar[str] = "MSGACK"
    TYPE: ClassVar[int] = 4

    # The PacketId with which the message was forwarded.
    message_id: int
    # The topic of the message or request that is meant.
    topic: str


@dataclass(slots=True, kw_only=True)
class Reqack:
    """Cancels a request, or reports that it was delivered or evicted."""

    NAME: ClassVar[str] = "REQACK"
    TYPE: ClassVar[int] = 5

    # Numbers a request, or a stored message sent to a neighbour.
    packet_id: int
    # What has become of the request.
    request_state: int
    # Names the requester, so that a response finds it.
    response_destination: str | None = None
    # The topic of the message or request that is meant.
    topic: str | None = None


@dataclass(slots=True, kw_only=True)
class Bulk:
    """Carries several packets as one."""

    NAME: ClassVar[str] = "BULK"
    TYPE: ClassVar[int] = 6
    # The packets that it may not hold.
    EXCLUDED: ClassVar[tuple[str, ...]] = ("BULK", "CONNECT")

    # Whole packets, back to back.
    packets: list[Packet]


@dataclass(slots=True, kw_only=True)
class Subscribe:
    """Asks for the messages and requests that match a filter."""

    NAME: ClassVar[str] = "SUBSCRIBE"
    TYPE: ClassVar[int] = 8

    # Comes back in the acknowledgement.
    packet_id: int
    # A topic, or the first levels of topics followed by `#`.
    topic_filter: str


@dataclass(slots=True, kw_only=True)
class Suback:
    """Answers a SUBSCRIBE."""

    NAME: ClassVar[str] = "SUBACK"
    TYPE: ClassVar[int] = 9

    # The packet id of the packet that is answered.
    packet_id: int
    # An explanation for people.
    reason_string: str | None = None
    # The outcome.
    reason: int


@dataclass(slots=True, kw_only=True)
class Unsubscribe:
    """Ends the subscription to exactly this filter."""

    NAME: ClassVar[str] = "UNSUBSCRIBE"
    TYPE: ClassVar[int] = 10

    # Comes back in the acknowledgement.
    packet_id: int
    # A topic, or the first levels of topics followed by `#`.
    topic_filter: str


@dataclass(slots=True, kw_only=True)
class Unsuback:
    """Answers an UNSUBSCRIBE."""

    NAME: ClassVar[str] = "UNSUBACK"
    TYPE: ClassVar[int] = 11

    # The packet id of the packet that is answered.
    packet_id: int
    # An explanation for people.
    reason_string: str | None = None
    # The outcome.
    reason: int


@dataclass(slots=True, kw_only=True)
class Pingreq:
    """Keeps a quiet connection open, and asks whether the broker is still there."""

    NAME: ClassVar[str] = "PINGREQ"
    TYPE: ClassVar[int] = 12


@dataclass(slots=True, kw_only=True)
class Pingresp:
    """Answers a PINGREQ."""

    NAME: ClassVar[str] = "PINGRESP"
    TYPE: ClassVar[int] = 13


@dataclass(slots=True, kw_only=True)
class Disconnect:
    """Ends a connection, from either side."""

    NAME: ClassVar[str] = "DISCONNECT"
    TYPE: ClassVar[int] = 14

    # Why the connection ends.
    reason: int
    # An explanation for people.
    reason_string: str | None = None


Packet: TypeAlias = (
    Connect
    | Connack
    | Publish
    | Msgack
    | Reqack
    | Bulk
    | Subscribe
    | Suback
    | Unsubscribe
    | Unsuback
    | Pingreq
    | Pingresp
    | Disconnect
)


@dataclass(frozen=True, slots=True)
class Transition:
    """What an event does in a state. `next_state` is None where the state stays."""

    next_state: str | None
    action: str | None
    rule: str


CONNECTION_LIFECYCLE: Final[dict[tuple[str, str], Transition]]


REQUEST_LIFECYCLE: Final[dict[tuple[str, str], Transition]]


class Codec:
    """Packets to bytes and back."""

    destination_separator: str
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

    def encode_varint(self, value: int) -> bytes:
        """A varint by itself."""

    def decode_varint(self, data: bytes) -> tuple[int, int]:
        """The varint that `data` begins with, and how many bytes it takes."""

    def encode_string(self, value: str) -> bytes:
        """A string by itself."""

    def decode_string(self, data: bytes) -> tuple[str, int]:
        """The string that `data` begins with, and how many bytes it takes."""

    def enclose_bulk(self, packets: bytes | bytearray) -> bytes:
        """A BULK around packets that are encoded already. They are not checked."""

    def packet_type(self, data: bytes, start: int = 0) -> int:
        """The TYPE of the packet at `start`."""

    def body_start(self, data: bytes, start: int = 0) -> int:
        """Where the fixed header of the packet at `start` ends."""

    def scan(
        self, data: bytes, start: int, max_packet: int
    ) -> tuple[list[tuple[bytes, int, int]], int]:
        """Runs of whole packets with equal heads, as (head, start, end), and where they stop.

        A head is all of a packet but its length and its payload, and is empty if the packet has
        no payload field. Nothing is validated, but if one packet with a non-empty head decodes,
        so does every other, to the same fields. The scan stops at a packet that is incomplete,
        has a malformed length, or is longer than `max_packet`.
        """


CODEC: Codec
