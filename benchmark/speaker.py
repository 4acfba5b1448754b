"""What the driver must know of a protocol, so that one driver can load any broker."""

from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple, Protocol


class BrokerFault(Exception):
    """The broker lost, repeated, reordered or damaged something, or stopped. It gets no figure."""


class Signal(Enum):
    ACK = "answers a connection, a subscription or its end"
    NOISE = "may come at any time, and means nothing here"


@dataclass(frozen=True, slots=True)
class Message:
    topic: str | None
    payload: bytes
    marks: tuple[object, ...] = ()  # whatever else must arrive unchanged
    response: bytes = field(default=b"", compare=False)  # echoes a request


class Exchange(NamedTuple):
    """A request and its response, each as sent and as it will probably be delivered."""

    request: bytes
    delivered_request: bytes
    response: bytes
    delivered_response: bytes


class Speaker(Protocol):
    """Each of `connect`, `subscribe` and `unsubscribe` is answered by one `Signal.ACK`."""

    separator: str
    wildcard: str

    def connect(self, client_id: str) -> bytes: ...
    def subscribe(self, topic_filter: str) -> bytes: ...
    def unsubscribe(self, topic_filter: str) -> bytes: ...
    def disconnect(self) -> bytes: ...
    def published(self, topic: str, payload: bytes) -> bytes: ...
    def delivered(self, topic: str, payload: bytes) -> bytes: ...
    def exchange(self, topic: str, reply_topic: str, number: int, payload: bytes) -> Exchange: ...

    def frame_end(self, data: bytes, start: int) -> int:
        """Where the packet at `start` ends, or -1 if `data` does not say yet."""

    def read(self, frame: bytes) -> Message | Signal | bytes:
        """Bytes are the packets that this one encloses. Raises BrokerFault, or CannotDo."""
